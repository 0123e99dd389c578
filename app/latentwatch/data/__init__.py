"""Read users' files, frames and records into typed batches, and describe a saved reference.

`schema` converts rows that are in memory. `readers` opens files and depends on `schema`. The top-level modules depend
on both, and load rows from any source.
"""
