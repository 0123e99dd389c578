"""Describe the columns that hold *content*: text, photos and long vectors.

An encoder turns a text or a photo into an embedding, and a long vector is one already. Each row is then described by
its distance to the nearest rows of the reference, by the group that those belong to, and by a few plain measures.
"""
