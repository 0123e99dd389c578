"""Open HTTP clients that use the environment's proxy for other machines, and never for this one.

The service has the same rule in `latentwatch.core.proxies`. This package is installed without it.
"""

import ipaddress
import socket
import ssl
from contextlib import suppress
from typing import Any

import httpx


def open_http(base_url: str, verify: ssl.SSLContext | bool, **options: Any) -> httpx.Client:
    """Return a client for `base_url`. A proxy cannot reach our loopback, and must not see a token meant for it."""
    # A client with its own transport ignores the proxy variables.
    transport = httpx.HTTPTransport(verify=verify) if _is_local(httpx.URL(base_url).host) else None
    return httpx.Client(base_url=base_url, verify=verify, transport=transport, **options)


def _is_local(host: str) -> bool:
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # This expands short forms such as 127.1.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
