"""Declare the HTTP routes. They translate requests, and leave the work to the service."""
