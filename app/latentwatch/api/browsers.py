"""Keep web pages out. Any page can make its visitor's browser call a service on that visitor's machine."""

import re

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOCAL_HOST = re.compile(rb"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


class BrowserGuard:
    def __init__(self, app: ASGIApp, *, on_loopback: bool) -> None:
        self._app, self._on_loopback = app, on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = headers.get(b"host"), headers.get(b"origin")
        app = self._app
        if origin is not None and origin.partition(b"://")[2] != host:
            app = JSONResponse({"error": "requests from a web page of another origin are refused"}, 403)
        # A page can point its own name at 127.0.0.1, and so become the same origin.
        elif self._on_loopback and host is not None and not _LOCAL_HOST.fullmatch(host):
            app = JSONResponse({"error": "on loopback, the Host header must be localhost or an address"}, 403)
        await app(scope, receive, send)
