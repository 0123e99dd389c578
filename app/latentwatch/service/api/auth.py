"""Check the token of each request. A route that is neither for senders nor a GET needs the admin right."""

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

Permission = Literal["ingest", "read", "admin", "url"]
PERMISSIONS: tuple[Permission, ...] = "ingest", "read", "admin", "url"

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")
_OPEN = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
_CHALLENGE = {"www-authenticate": 'Basic realm="latentwatch: any user name, and a token as the password"'}


class Tokens:
    """The rights of each token. Only digests are compared, so the time of a comparison reveals no token."""

    def __init__(self, tokens: Mapping[Permission, Sequence[str]]) -> None:
        self._rights: dict[bytes, set[Permission]] = {}
        for right, secrets in tokens.items():
            for secret in secrets:
                if not _TOKEN.fullmatch(secret):
                    problem = "needs 16 or more letters, digits or ._~+/=-; make one with `openssl rand -hex 24`"
                    raise BadInput(f"`{right}_token` {problem}")
                self._rights.setdefault(_digest(secret.encode()), set()).add(right)
        if any("url" in rights and len(rights) > 1 for rights in self._rights.values()):
            raise BadInput("`url_token` must differ from the other tokens, since URLs get logged")

    def __bool__(self) -> bool:
        return bool(self._rights)

    def rights_of(self, scope: Scope) -> set[Permission]:
        """Return the rights of the request's tokens. A token in the URL can give only the `url` right."""
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        rights = self._rights.get(_digest(_token_in(header)), set())
        if not scope["query_string"]:
            return rights
        for token in parse_qs(scope["query_string"].decode("latin-1").replace("+", "%2B")).get("token", ())[:1]:
            rights = rights | (self._rights.get(_digest(token.encode()), set()) & {"url"})
        return rights


class AccessGuard:
    """Middleware that answers 401 or 403 to a request without the right that its route needs."""

    def __init__(
        self, app: ASGIApp, *, tokens: Tokens, for_senders: Sequence[BaseRoute], count_refusal: Callable[[], None]
    ) -> None:
        self._app, self._tokens, self._count_refusal = app, tokens, count_refusal
        self._for_senders = [(one.methods or (), one.path_regex) for one in for_senders if isinstance(one, Route)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in _OPEN:
            rights, enough = self._tokens.rights_of(scope), self._enough(scope)
            if "admin" not in rights and rights.isdisjoint(enough):
                self._count_refusal()
                refusal = {"error": f"this needs a token with the {enough[0]} right"}
                app = JSONResponse(refusal, 403) if rights else JSONResponse(refusal, 401, _CHALLENGE)
        await app(scope, receive, send)

    def _enough(self, scope: Scope) -> tuple[Permission, ...]:
        """Return the rights that open this route. A token needs only one of them."""
        method, path = scope["method"], scope["path"]
        reads = method in ("GET", "HEAD")
        if not any(method in methods and pattern.match(path) for methods, pattern in self._for_senders):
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
