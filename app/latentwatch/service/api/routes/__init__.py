"""Declare the HTTP routes. They translate requests, and leave the work to the service.

Each module has a function `routes(service)`, and `app.py` lists the modules. A route that answers with JSON describes
its reply with `openapi_extra=spec(...)`.
"""
