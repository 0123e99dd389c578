"""Clients that send nothing, send slowly or never read must not keep other clients or the pages out."""

import json
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support.serving import SMALL, cheap_reference, gauges, post, post_apart

MIB = 1 << 20
# The real command, under a limit of 1,024 files.
FEW_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from latentwatch.cli import main
main()
"""
SHORT_DEADLINES = """
from latentwatch.service.api import connections
connections.DEADLINE_SECONDS.update({state: 2 for state in connections.State if state.name != "SERVICE"})
from latentwatch.cli import main
main()
"""


@contextmanager
def serve(folder, program, *options):
    reference = cheap_reference(gauges(600, seed=0))
    for name in "one", "two":
        reference.save(folder / "models" / name)
    service = LocalService(folder / "models", folder / "state", *options)
    settings = f"--models={folder}/models", f"--state={folder}/state", f"--port={port_of(service)}", *options
    service.child = SupervisedProcess("serve", [sys.executable, "-P", "-c", program, "serve", *settings])
    with service:
        yield service


@pytest.fixture(scope="module")
def receiver():
    with LocalReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def service(tmp_path_factory, receiver):
    with serve(tmp_path_factory.mktemp("few"), FEW_FILES, f"--webhook={receiver.url}") as service:
        yield service


@pytest.fixture
def sockets():
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 4096), most))
    with ExitStack() as stack:
        yield stack


def port_of(service):
    return int(service.url.rpartition(":")[2])


def connect(sockets, service, sent=b""):
    client = sockets.enter_context(socket.create_connection(("127.0.0.1", port_of(service)), timeout=120))
    with suppress(ConnectionError):  # the service may already have closed it
        client.sendall(sent)
    return client


def upload(length, monitor="one"):
    return f"POST /v1/monitors/{monitor}/rows HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n".encode()


def get(path="/healthz"):
    return f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()


def read_to_end(client):
    received = b""
    with suppress(ConnectionResetError):
        while part := client.recv(MIB):
            received += part
    return received


def has_closed(client):
    """Send one more byte, which fails once the service has closed the connection."""
    try:
        client.send(b"x")
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(
    "sent", [b"", upload(100) + b"[[1,", upload(32 * MIB), get()], ids=["nothing", "half", "announced", "idle"]
)
def test_a_good_client_gets_in_among_more_silent_ones_than_there_are_files(service, sockets, sent):
    for _ in range(1100):
        connect(sockets, service, sent)
    post(service, "one", gauges(1, seed=1))
    assert post_apart(service, "/v1/monitors/one/rows", content=b"[[0, 0]]".ljust(MIB)).status_code == 202


def test_a_scorer_restarts_and_pages_during_a_flood_and_a_kept_connection_survives(service, receiver, sockets):
    kept = connect(sockets, service, get())
    assert b"200 OK" in kept.recv(MIB)
    for _ in range(1100):
        connect(sockets, service)
    post(service, "two", gauges(1, seed=1))
    (scorer,) = service.pids("latentwatch.service.scorer")
    os.kill(scorer, signal.SIGKILL)
    kept.sendall(b"GET /v2 HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
    assert b"binary_tensor_data" in read_to_end(kept)
    post(service, "two", gauges(10 * SMALL, seed=2, shift=100))
    wait_for(lambda: any(event["type"].startswith("drift") for event in receiver.events), "the page")


@pytest.mark.parametrize("monitor", ["one", "two"])
def test_stalled_uploads_give_their_memory_to_a_request_that_waits(service, sockets, monitor):
    stalled = [connect(sockets, service, upload(32 * MIB) + b" " * 16 * MIB) for _ in range(4)]
    assert post_apart(service, f"/v1/monitors/{monitor}/rows", content=b"[[0, 0]]".ljust(MIB)).status_code == 202
    for client in stalled:
        client.shutdown(socket.SHUT_WR)
    assert any(read_to_end(client).startswith(b"HTTP/1.1 408") for client in stalled)


def test_endless_headers_are_cut_off(service, sockets):
    client = connect(sockets, service, b"GET / HTTP/1.1\r\n")
    with pytest.raises(ConnectionError):
        client.sendall(b"x-filler: %b\r\n" % (b"x" * 1000) * 64_000)


def test_every_wait_for_a_client_has_a_deadline(tmp_path, sockets):
    with serve(tmp_path, SHORT_DEADLINES) as service:
        silent, headers = connect(sockets, service), connect(sockets, service, b"GET / HTTP/1.1\r\nhost")
        body, refused = connect(sockets, service, upload(100) + b"["), connect(sockets, service, upload(100, "none"))
        idle, deaf = connect(sockets, service, get() + b"\r\n"), connect(sockets, service, get("/openapi.json") * 1000)
        trickles = [connect(sockets, service, start) for start in (b"GET / HTTP/1.1\r\nx: ", upload(100_000))]
        wait_for(lambda: all([has_closed(client) for client in trickles]), "the trickles to end")  # noqa: C419
        assert read_to_end(silent) == b""
        for client, part in (headers, "headers"), (body, "body"):
            head, _, reply = read_to_end(client).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 408")
            assert json.loads(reply) == {"error": f"the request's {part} did not arrive within 2 s"}
        assert [read_to_end(client).count(b"HTTP/1.1") for client in (refused, idle)] == [1, 1]
        wait_for(lambda: has_closed(deaf), "the client that never reads to be dropped")
        assert service.get("one")["rows_total"] == 0
