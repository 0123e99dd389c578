"""One call to a running service, with its refusal as an error."""

from typing import Any

import httpx

from latentwatch.errors import LatentwatchError


def call(url: str, token: str | None, method: str, path: str, **options: Any) -> Any:
    """The reply's JSON. `options` are httpx's."""
    if token and not (token.isascii() and token.isprintable()):
        raise LatentwatchError("a token has only printable ASCII characters")
    headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
    options.setdefault("timeout", 120)
    try:
        reply = httpx.request(method, url.rstrip("/") + path, headers=headers, **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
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
