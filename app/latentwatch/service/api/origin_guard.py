"""Refuse requests from other web pages. Any page can make a browser call a service on the visitor's machine."""

import re

import httpx
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOCAL_HOST = re.compile(rb"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


class OriginGuard:
    """Middleware that answers 403 to a request that another web page has made.

    Args:
        app: The app to guard.
        check_host: Whether to refuse a Host header that is a name other than localhost.
        public_url: The address of the service behind a proxy. Its host is accepted too.
    """

    def __init__(self, app: ASGIApp, *, check_host: bool, public_url: str | None) -> None:
        self._app, self._check_host = app, check_host
        self._public_host = httpx.URL(public_url).netloc if public_url else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = headers.get(b"host"), headers.get(b"origin")
        app = self._app
        if origin is not None and origin.partition(b"://")[2] not in (host, self._public_host):
            app = JSONResponse({"error": "requests from a web page of another origin are refused"}, 403)
        # A page can point its own name at 127.0.0.1, and so become the same origin (DNS rebinding).
        elif self._check_host and host not in (None, self._public_host) and not _LOCAL_HOST.fullmatch(host or b""):
            app = JSONResponse({"error": "without tokens, the Host header must be localhost or an address"}, 403)
        await app(scope, receive, send)
