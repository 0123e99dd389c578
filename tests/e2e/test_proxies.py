"""Commands, receivers and the client package under the proxy variables. Every server here is on loopback."""

import os
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest

from latentwatch.service.runtime.harness import LocalReceiver
from latentwatch_client import Client

REMOTE = "http://service.invalid"  # only ever named to our own proxy, which forwards nothing
DOCUMENT = b'{"monitors": [], "broken": [], "schema": null, "accepted": 1}'
REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(DOCUMENT), DOCUMENT)


@contextmanager
def server(socks=False):
    """Answer any request as the service would, after a SOCKS5 handshake if `socks`. `heard` has the requests."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in [b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)] if socks else []:
                self.request.recv(1000)
                self.request.sendall(answer)
            listener.heard.append(self.request.recv(10_000))
            self.request.sendall(REPLY)
            while self.request.recv(10_000):
                pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads, listener.heard = True, []
        listener.address = f"127.0.0.1:{listener.server_address[1]}"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield listener
        listener.shutdown()


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "latentwatch", *arguments], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks4")])
def test_a_command_a_receiver_and_the_client_reach_loopback_directly(monkeypatch, variable, scheme):
    with server() as proxy, server() as service, LocalReceiver() as receiver:
        monkeypatch.setenv(variable, f"{scheme}://{proxy.address}")
        assert command("monitors", "list", f"--url=http://{service.address}", "--token=secret").returncode == 0
        assert command("notify", "test", f"--webhook={receiver.url}").returncode == 0
        with Client("churn", f"http://{service.address}", token="secret") as client:
            client.log([1.0])
            assert client.flush()
    assert proxy.heard == []
    assert [b"Bearer secret" in request for request in service.heard] == [True, True]
    assert len(receiver.events) == 1


def test_send_reaches_loopback_directly(monkeypatch, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    with server() as proxy, server() as service:
        monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
        assert command("send", "churn", tmp_path / "rows.csv", f"--url=http://{service.address}").returncode == 0
    assert (len(proxy.heard), len(service.heard)) == (0, 2)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_another_machine_is_reached_through_the_proxy(monkeypatch, scheme):
    with server(socks=scheme == "socks5") as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy.address}")
        assert command("monitors", "list", f"--url={REMOTE}").returncode == 0
        assert command("notify", "test", f"--webhook={REMOTE}").returncode == 0
    assert [request.split()[0] for request in proxy.heard] == [b"GET", b"POST"]


@pytest.mark.parametrize(
    "arguments", [("monitors", "list", f"--url={REMOTE}"), ("notify", "test", f"--webhook={REMOTE}")]
)
@pytest.mark.parametrize("scheme", ["socks4", "socks5"], ids=["unsupported", "does not speak SOCKS"])
def test_an_unusable_proxy_gives_one_line_without_its_password(monkeypatch, arguments, scheme):
    with server() as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://ada:hunter2@{proxy.address}")
        result = command(*arguments)
    (line,) = (result.stdout + result.stderr).strip().splitlines()
    assert result.returncode != 0
    assert "hunter2" not in line
    assert scheme == "socks5" or "ALL_PROXY" in line


def test_both_packages_know_every_name_of_this_machine():
    from latentwatch.core import proxies
    from latentwatch_client import proxies as client_proxies

    local = ["localhost", "LOCALHOST.", "api.localhost", "127.0.0.1", "127.8.9.1", "127.1", "0.0.0.0"]
    local += ["[::1]", "[::]", "[::ffff:127.0.0.1]"]
    others = ["localhost.example.com", "notlocalhost", "192.0.2.1", "127.0.0.1.example.com", "[2001:db8::1]"]
    for package in proxies, client_proxies:
        assert [host for host in local + others if package._is_local(httpx.URL(f"http://{host}").host)] == local
