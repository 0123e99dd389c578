"""One live service for all of these tests."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.service.runtime.harness import LocalService
from support.serving import post_apart


@pytest.fixture(scope="package")
def service(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("ingest")
    rng = np.random.default_rng(0)
    tables = {
        "churn": pd.DataFrame({"age": rng.integers(18, 80, 600), "plan": rng.choice(["basic", "pro"], 600)}),
        "cases": pd.DataFrame({"tier": rng.choice(["gold", "2", "1"], 600), "calls": rng.integers(0, 40, 600)}),
        "four": rng.normal(size=(600, 4)),
        "wide": rng.normal(size=(600, 64)),
        "numbered": pd.DataFrame({2: rng.choice(["a", "b"], 600), 0: rng.normal(size=600), 1: rng.normal(size=600)}),
    }
    for name, table in tables.items():
        reference = latentwatch.fit(table, window=50, detector="god2ks", flow="identity", projections=8)
        reference.save(folder / "models" / name)
    shutil.copytree(models / "churn", folder / "models" / "customers")
    for name in "fuzzed", "doomed":
        shutil.copytree(folder / "models" / "churn", folder / "models" / name)
    with LocalService(folder / "models", folder / "state") as service:
        yield service


@pytest.fixture
def relay(service):
    """In front of the service. `faults` befall the next requests; `accepted` has the bodies that the service took."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.heard.append(self.headers)
            server.open.wait()
            fault = server.faults.pop(0) if server.faults else None
            if isinstance(fault, int):
                status, content = fault, b"<html>"
            else:
                reply = post_apart(service, self.path, content=body, headers=dict(self.headers))
                status, content = reply.status_code, reply.content
                server.accepted += [body] * reply.is_success
            if fault != "reply lost":
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = False  # so that no request in hand adds rows during a later test
        server.faults, server.heard, server.accepted, server.open = [], [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.rows = lambda: [row for body in server.accepted for row in json.loads(body)["rows"]]
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()
