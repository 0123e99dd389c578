"""Describe each kind of input: tables, images and signals."""
