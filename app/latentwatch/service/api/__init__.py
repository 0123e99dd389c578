"""Serve the HTTP API. This package never imports torch, and it scores nothing.

`routes/` imports the modules here, and never the reverse. Start reading at `routes/app.py`.
"""
