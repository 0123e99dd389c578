"""Open HTTP clients that use the environment's proxy for other machines, and never for this one."""

import ipaddress
import socket
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from socksio import SOCKSError

from latentwatch.core.errors import BadInput

# A request can raise these. httpx does not translate the error of a proxy that does not speak SOCKS.
REQUEST_ERRORS = httpx.HTTPError, httpx.InvalidURL, SOCKSError

_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)


def open_http(kind: type[_Client], url: str, **options: Any) -> _Client:
    """Return a client for requests to the host of `url`.

    Args:
        kind: `httpx.Client` or `httpx.AsyncClient`.
        url: Where the requests will go. A proxy cannot reach our loopback, and must not see a token meant for it.
        options: Passed to `kind`.
    """
    if _is_local(httpx.URL(url).host):
        # A client with its own transport ignores the proxy variables, but still reads SSL_CERT_FILE.
        transport: Any = httpx.HTTPTransport() if kind is httpx.Client else httpx.AsyncHTTPTransport()
        return kind(transport=transport, **options)
    try:
        return kind(**options)
    except (ValueError, httpx.InvalidURL):  # The error is not quoted, as a proxy's URL may hold a password.
        raise BadInput(
            "the proxy settings cannot be used: HTTP_PROXY, HTTPS_PROXY and ALL_PROXY take an http://, https:// or "
            "socks5:// URL, and NO_PROXY takes host names and addresses"
        ) from None


def _is_local(host: str) -> bool:
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # This expands short forms such as 127.1.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
