"""Turn the bytes and headers of a request into stored rows. Nothing here knows of a web framework.

To add a wire format, write a module with a `WireFormat`, and list it in `registry.py`. `seldon.py` is a short example.
"""
