"""The ASGI middleware around a FastAPI app."""

import json

import anyio
import httpx
import pytest
from fastapi import FastAPI, Request, Response

from latentwatch_client import AsyncClient, Mirror
from support.bodies import binary, rows_total, strings

ROW = {"age": 41, "plan": "basic"}


@pytest.fixture(autouse=True)
def patient_shutdown(monkeypatch):
    monkeypatch.setattr("latentwatch_client.middleware.EXIT_SECONDS", 120)


def mirror(client, requests, **options):
    """Sends the requests to a mirrored app, and shuts it down."""
    app = FastAPI()
    app.add_middleware(Mirror, client=client, paths="/predict", **options)

    @app.post("/{path}")
    async def echo(request: Request):
        return Response(await request.body(), int(request.headers.get("x-status", 200)))

    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://model") as http:
            for path, body, headers in requests:
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                assert (await http.post(path, content=content, headers=headers)).content == content
        events = [{"type": "lifespan.shutdown"}, {"type": "lifespan.startup"}]
        await app({"type": "lifespan"}, lambda: anyio.to_thread.run_sync(events.pop), lambda _: anyio.sleep(0))
        await client.aclose(0)

    anyio.run(run)
    return client.stats()


def test_the_middleware_mirrors_the_models_requests_and_nothing_else(service, relay):
    before, secret = rows_total(service, "churn"), {"authorization": "Bearer theirs", "cookie": "a=b"}
    tensors, length = binary(("age", [1], "UINT8", b"\x29"), ("plan", [1], "BYTES", strings([b"pro"])))
    requests = [
        ("/predict", ROW, {"x-request-id": "r7"}),
        ("/predict", [ROW] * 2, {"x-status": "500"}),
        ("/predict", {"instances": [ROW] * 4}, secret),
        ("/predict", tensors, length),
        ("/predict", ROW, {"x-status": "422"}),
        ("/login", ROW, {}),
        ("/predict", b"not a row", {}),
        ("/predict", [ROW] * 100, {}),
    ]
    stats = mirror(AsyncClient("churn", relay.url, interval=600), requests, max_body_bytes=1000)
    assert (stats.sent, stats.queued, stats.dropped) == (8, 0, {"refused": 1, "too_large": 1})
    assert rows_total(service, "churn") == before + 8
    assert json.loads(relay.accepted[-1])["ids"] == ["r7", None, None]
    assert not any(name in headers for headers in relay.heard for name in secret)


def test_the_middleware_samples_and_picks_rows(relay):
    requests = [("/predict", {"customer": ROW}, {})] * 400
    stats = mirror(AsyncClient("churn", relay.url), requests, sample=0.25, rows=lambda body: body["customer"])
    assert 48 <= stats.sent <= 152  # six standard deviations
    assert relay.rows() == [ROW] * stats.sent
    assert mirror(AsyncClient("churn", relay.url), requests[:1], rows=lambda body: 1 / 0).dropped == {"unreadable": 1}
