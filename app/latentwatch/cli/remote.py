"""Call a running service from a command."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from latentwatch.core.errors import LatentwatchError, option, spell
from latentwatch.core.proxies import REQUEST_ERRORS, open_http
from latentwatch.fit_options import FitOptions

_TIMEOUT_SECONDS = 120  # Chosen by hand, to leave time for the upload of a large reference.


@contextmanager
def connect(url: str, token: str | None) -> Iterator[httpx.Client]:
    """Open a client for the service at `url`, and turn any failure to reach it into a `LatentwatchError`."""
    if token and not (token.isascii() and token.isprintable()):
        raise LatentwatchError("a token may contain only printable ASCII characters")
    headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
    try:
        with open_http(httpx.Client, url, base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS) as client:
            yield client
    except REQUEST_ERRORS as error:
        raise LatentwatchError(f"cannot reach the service ({error}); is it running, and is --url right?") from None


def call(url: str, token: str | None, method: str, path: str, **options: Any) -> dict[str, Any]:
    """Send one request and return the reply's JSON, or raise the service's error. `options` are passed to httpx."""
    with connect(url, token) as client:
        reply = client.request(method, path, **options)
    if reply.is_success and (document := document_of(reply)):
        return document
    hint = "; pass --token, or set LATENTWATCH_TOKEN" if reply.status_code == 401 and not token else ""
    raise LatentwatchError(describe_refusal(reply) + hint)


def document_of(reply: httpx.Response) -> dict[str, Any]:
    """Return the reply's JSON object, or an empty dict if it has none, as when a proxy answers."""
    try:
        document = reply.json()
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def describe_refusal(reply: httpx.Response) -> str:
    """Return the service's error message, or the status if the reply has no message."""
    return with_flags(str(document_of(reply).get("error") or f"the service answered with status {reply.status_code}"))


def with_flags(message: str) -> str:
    """Spell the options of `fit` in a message from the service as flags.

    The service spells them in JSON, and stores a failed fit's error before it knows who will read it. It quotes a
    user's values with single quotes, so `--type` in place of `"types"` does not change those.
    """
    names = "|".join(FitOptions.__struct_fields__)
    if not (found := re.search(rf'(?<![^\s(])"({names})"', message)):
        return message
    value, rest = None, message[found.end() :]
    if rest.startswith(": "):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(rest, 2)
            rest = rest[end:]
    return message[: found.start()] + spell(option(found[1], value), "cli") + with_flags(rest)
