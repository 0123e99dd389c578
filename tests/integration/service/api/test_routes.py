"""Call the app in this process, with a real Redis and a scorer that the test runs by hand."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import httpx
import jsonschema_rs
import pytest

from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.fit_options import FitOptions
from latentwatch.service.api.auth import Tokens
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.api.routes import rows
from latentwatch.service.api.routes.app import create_app
from latentwatch.service.api.service import Service
from latentwatch.service.ingest.json_schema import TEXT
from latentwatch.service.ingest.payload import RowList
from latentwatch.service.ingest.wire_format import WireFormat
from latentwatch.service.notify import Notifier, NotifySettings
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.store import Store
from latentwatch.service.store.work import QueueConfig
from support.samples import records
from support.serving import SMALL, cheap_reference, gauges, scorer_job


@pytest.fixture(scope="module")
def reference():
    return cheap_reference(gauges(500, 0), device="cpu")


@pytest.fixture
def name(reference, tmp_path):
    """Save a monitor, and return its name."""
    reference.save(tmp_path / (name := f"m{uuid.uuid4().hex}"))
    return name


@asynccontextmanager
async def serving(redis_url, models, sections=()):
    """Yield a client of the app, and a function that lets a scorer work on one monitor."""
    store = Store(redis_url)
    notifier = Notifier(store, NotifySettings(), monitors=list, url="")
    service = Service(
        store,
        MonitorCache(FolderRepository(models), store, SettingsByMonitor(sections=dict(sections))),
        notifier,
        None,
        has_scorers=True,
    )
    await service.start()
    config = scorer_job(redis_url, models, QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=600))

    async def score(name):
        await Scorer(store, name, config).run_time_slice(service.find(name).manifest.version, 600)

    transport = httpx.ASGITransport(create_app(service, Tokens({}), None))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        yield http, score
    await store.close()


def test_replies_about_a_monitor_in_alarm_match_the_spec(redis_url, tmp_path, name):
    """schemathesis calls every route, but it never opens an incident, so it meets only nulls and empty lists."""

    async def scenario():
        async with serving(redis_url, tmp_path) as (http, score):
            spec = (await http.get("/openapi.json")).json()

            async def call(method, path, status=200, monitor=name, **request):
                reply = await http.request(method, path.format(name=monitor), **request)
                assert reply.status_code == status, reply.text
                responses = spec["paths"][path][method]["responses"]
                schema = responses["4XX" if status >= 400 else str(status)]["content"]["application/json"]["schema"]
                jsonschema_rs.validate(schema | {"components": spec["components"]}, reply.json())
                return reply.json()

            traffic = records(gauges(4 * SMALL, 1, shift=9).assign(extra=1))
            await call("post", "/v1/monitors/{name}/rows", 202, json={"rows": traffic})
            await call("post", "/v1/monitors/{name}/rows", 422, json={"rows": [{"flow": "x", "heat": 1}]})
            await score(name)
            await call("put", "/v1/monitors/{name}/silence", json={"for": "1h"})
            await call("put", "/v1/monitors/{name}/silence", json={"for": "1h", "columns": ["flow", "heat"]})
            await call("delete", "/v1/monitors/{name}/silence", params={"column": "heat"})
            (incident,) = (await call("get", "/v1/monitors/{name}/refit"))["incidents"]
            await call("post", "/v1/monitors/{name}/refit", 409, json={"accept": ["another"]})
            await call("post", "/v1/monitors/{name}/refit", 202, json={"accept": [incident["id"]]})
            await call("post", "/v1/monitors/{name}/learn", 202, monitor=f"{name}-new")
            await call("get", "/v1/silences")
            await call("get", "/v1/monitors/{name}/columns")
            status = (await call("get", "/v1/monitors"))["monitors"][0]
            assert {key for key, value in status.items() if value is None} == {
                "learning",
                "reference_error",
                "labels",
                "quality",
            }
            assert [status["incident"]] == (await call("get", "/v1/monitors/{name}/incidents"))["incidents"]
            assert status["latest"] == (await call("get", "/v1/monitors/{name}/windows"))["windows"][0]

    asyncio.run(scenario())


def test_refit_and_learn_state_every_option_of_fit_with_its_limits(redis_url, tmp_path):
    async def read_schemas():
        async with serving(redis_url, tmp_path) as (http, _):
            return (await http.get("/openapi.json")).json()["components"]["schemas"]

    schemas = asyncio.run(read_schemas())
    for schema in schemas["Refit"], schemas["WarmupOptions"]:
        assert schema["properties"].keys() >= set(FitOptions.__struct_fields__)
        bodies = {"window": 2, "flow": "spline"}, {"window": 1}, {"alpha": 1}, {"flow": "x"}, {"types": {"a": "x"}}
        assert [jsonschema_rs.is_valid(schema, body) for body in bodies] == [True, False, False, False, False]


def test_a_monitors_own_backlog_limit_refuses_its_rows_but_does_not_stop_learning(redis_url, tmp_path, name):
    async def scenario():
        async with serving(redis_url, tmp_path, {"*": {"max_backlog": 100}}) as (http, _):
            await http.post(f"/v1/monitors/{name}-new/learn")
            body, paths = {"rows": records(gauges(SMALL, 1))}, [name, name, f"{name}-new", f"{name}-new"]
            return [(await http.post(f"/v1/monitors/{path}/rows", json=body)).status_code for path in paths]

    assert asyncio.run(scenario()) == [202, 429, 202, 202]


def test_every_reply_of_every_route_has_a_schema(redis_url, tmp_path):
    async def read_paths():
        async with serving(redis_url, tmp_path) as (http, _):
            return (await http.get("/openapi.json")).json()["paths"]

    undescribed = [
        (method, path, status)
        for path, operations in asyncio.run(read_paths()).items()
        for method, operation in operations.items()
        for status, reply in operation["responses"].items()
        if not all(body["schema"] for body in reply["content"].values())
    ]
    assert undescribed == []


def test_the_service_is_not_ready_if_no_reference_can_be_loaded(redis_url, tmp_path, name):
    async def scenario():
        async with serving(redis_url, tmp_path) as (http, score):
            for tensors in tmp_path.rglob("*.safetensors"):
                tensors.write_bytes(b"damaged")
            await score(name)
            for path in "/readyz", "/v2/health/ready":
                reply = await http.get(path)
                assert reply.status_code == 503
                assert reply.json() == {"error": "no scorer can load the reference of any monitor"}

    asyncio.run(scenario())


def test_a_wire_format_needs_only_its_place_in_the_registry(redis_url, tmp_path, name, monkeypatch):
    words = WireFormat(
        summary="One row, with spaces between its numbers",
        paths=("/v1/monitors/{name}/words",),
        bodies={"text/plain": TEXT},
        example=None,
        decode=lambda request: RowList([[float(word) for word in request.utf8().split()]]),
        reply=lambda receipt: {"stored": receipt.accepted},
    )
    monkeypatch.setattr(rows, "FORMATS", (*rows.FORMATS, words))

    async def scenario():
        async with serving(redis_url, tmp_path) as (http, _):
            assert (await http.post(f"/v1/monitors/{name}/words", content="1 2")).json() == {"stored": 1}
            assert (await http.get(f"/v1/monitors/{name}")).json()["rows_total"] == 1
            assert words.paths[0] in (await http.get("/openapi.json")).json()["paths"]

    asyncio.run(scenario())


def test_rows_may_come_with_the_names_of_their_columns(redis_url, tmp_path, name):
    async def scenario():
        async with serving(redis_url, tmp_path) as (http, _):
            path, body = f"/v1/monitors/{name}/rows", {"columns": ["heat", "flow"], "rows": [[1, 2]], "ids": ["a"]}
            assert (await http.post(path, json=body)).json() == {"accepted": 1}
            refusal = (await http.post(path, json=body | {"rows": [["warm", 2]]})).json()
            assert (refusal["row"], refusal["column"]) == (0, "heat")
            assert refusal["error"].endswith(refusal["problem"])

    asyncio.run(scenario())
