"""Check the token of each request. A route needs the `admin` permission unless it is a GET or is for senders."""

import base64
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal
from urllib.parse import parse_qs

from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from latentwatch.core.errors import BadInput
from latentwatch.service.api.page_replies import login_reply
from latentwatch.service.api.responses import otlp_reply
from latentwatch.service.ingest import otlp

Permission = Literal["ingest", "read", "admin", "url"]
PERMISSIONS: tuple[Permission, ...] = "ingest", "read", "admin", "url"

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")
_PUBLIC_PATHS = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
_CHALLENGE = {"www-authenticate": 'Basic realm="latentwatch: any user name, and a token as the password"'}


class Tokens:
    """The permissions of each token. Only digests are compared, so timing reveals nothing about a token."""

    def __init__(self, tokens: Mapping[Permission, Sequence[str]]) -> None:
        self._permissions: dict[bytes, set[Permission]] = {}
        for permission, secrets in tokens.items():
            for secret in secrets:
                if not _TOKEN.fullmatch(secret):
                    problem = "needs 16 or more letters, digits or ._~+/=-; make one with `openssl rand -hex 24`"
                    raise BadInput(f"`{permission}_token` {problem}")
                self._permissions.setdefault(_digest(secret.encode()), set()).add(permission)
        if any("url" in granted and len(granted) > 1 for granted in self._permissions.values()):
            raise BadInput("`url_token` must differ from the other tokens, since URLs get logged")

    def __bool__(self) -> bool:
        return bool(self._permissions)

    def permissions_of(self, scope: Scope) -> set[Permission]:
        """Return the permissions of the request's tokens. A token in the URL can give only the `url` permission."""
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        granted = self._permissions.get(_digest(_token_in(header)), set())
        if not scope["query_string"]:
            return granted
        for token in parse_qs(scope["query_string"].decode("latin-1").replace("+", "%2B")).get("token", ())[:1]:
            granted = granted | (self._permissions.get(_digest(token.encode()), set()) & {"url"})
        return granted


class AccessGuard:
    """Middleware that answers 401 or 403 to a request without the permission that its route needs."""

    def __init__(
        self, app: ASGIApp, *, tokens: Tokens, sender_routes: Sequence[BaseRoute], count_refusal: Callable[[], None]
    ) -> None:
        self._app, self._tokens, self._count_refusal = app, tokens, count_refusal
        self._senders = [(one.methods or (), one.path_regex) for one in sender_routes if isinstance(one, Route)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in _PUBLIC_PATHS:
            granted, accepted = self._tokens.permissions_of(scope), self._accepted(scope)
            if "admin" not in granted and granted.isdisjoint(accepted):
                self._count_refusal()
                refusal = {"error": f"this request needs a token with the {accepted[0]} right"}
                app = JSONResponse(refusal, 403) if granted else JSONResponse(refusal, 401, _CHALLENGE)
                if scope["method"] == "GET" and b"text/html" in dict(scope["headers"]).get(b"accept", b""):
                    app = login_reply(_CHALLENGE, has_token=bool(granted))
                elif otlp.PATH.fullmatch(scope["path"]):
                    status = 403 if granted else 401
                    app = otlp_reply(otlp.refusal(BadInput(refusal["error"]), status), status, scope)
                    app.headers.update({} if granted else _CHALLENGE)
        await app(scope, receive, send)

    def _accepted(self, scope: Scope) -> tuple[Permission, ...]:
        """Return the permissions that open this route. A token needs only one of them."""
        method, path = scope["method"], scope["path"]
        reads = method in ("GET", "HEAD")
        if not any(method in methods and pattern.match(path) for methods, pattern in self._senders):
            return ("read",) if reads else ("admin",)
        if reads:
            return "ingest", "read"
        return ("ingest", "url") if path.endswith("/events") else ("ingest",)


def _token_in(header: bytes) -> bytes:
    """Return the bearer token, or the password of basic authentication."""
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
