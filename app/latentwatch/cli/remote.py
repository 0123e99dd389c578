"""Call a running service from a command."""

from typing import Any

import httpx

from latentwatch.core.errors import LatentwatchError
from latentwatch.core.proxies import REQUEST_ERRORS, open_http


def call(url: str, token: str | None, method: str, path: str, **options: Any) -> Any:
    """Send one request and return the reply's JSON, or raise the service's refusal. `options` are passed to httpx."""
    if token and not (token.isascii() and token.isprintable()):
        raise LatentwatchError("a token has only printable ASCII characters")
    headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
    options.setdefault("timeout", 120)
    try:
        with open_http(httpx.Client, url) as client:
            reply = client.request(method, url.rstrip("/") + path, headers=headers, **options)
    except REQUEST_ERRORS as error:
        raise LatentwatchError(f"cannot reach the service ({error}); is it running, and is --url right?") from None
    try:
        document = reply.json()
    except ValueError:
        document = None
    if reply.is_success and document is not None:
        return document
    reason = document.get("error") if isinstance(document, dict) else None
    hint = "; pass --token, or set LATENTWATCH_TOKEN" * (reply.status_code == 401 and not token)
    raise LatentwatchError(f"{reason or f'the service answered with status {reply.status_code}'}{hint}")
