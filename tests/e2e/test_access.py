"""Settings, tokens and rights."""

import subprocess
import sys

import pytest
import redis

from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService
from support.serving import cheap_reference, gauges, metric

TOKENS = {right: f"{right}+0123456789abcdef" for right in ("ingest", "read", "admin", "url")}
SECRET = "hunter2hunter2"
ROWS = {"rows": [[0, 0]]}
EVENT = {
    "ce-id": "1",
    "ce-source": "model",
    "ce-specversion": "1.0",
    "ce-type": "org.kubeflow.serving.inference.request",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with private_redis(tmp_path_factory.mktemp("redis")) as (url, _):
        yield url


@pytest.fixture(scope="module")
def service(tmp_path_factory, server):
    """Each source gives one token and tries to give the admin's; the file's port loses to the flag."""
    folder = tmp_path_factory.mktemp("access")
    cheap_reference(gauges(200, 0)).save(folder / "models" / "pump")
    (folder / "url").write_text(TOKENS["url"] + "\n")
    (folder / "serve.toml").write_text(
        f'role = "api"\nworkers = 2\nport = 1\nredis = "{server}"\ningest-token = ["{TOKENS["ingest"]}"]\n'
        f'url_token = {{ file = "{folder / "url"}" }}\nread_token = "file-{TOKENS["read"]}"\n'
        f'admin_token = "file-{TOKENS["admin"]}"\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATENTWATCH_READ_TOKEN", TOKENS["read"])
        patch.setenv("LATENTWATCH_ADMIN_TOKEN", f"environment-{TOKENS['admin']}")
        options = f"--config={folder}/serve.toml", f"--admin-token={TOKENS['admin']}"
        with LocalService(folder / "models", folder, *options) as service:
            patch.undo()
            yield service


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("POST", "/v1/monitors/pump/rows", "ingest"),
        ("POST", "/v2/models/pump/infer", "ingest"),
        ("POST", "/v1/monitors/pump/events", "ingest url"),
        ("GET", "/v1/monitors/pump/columns", "ingest read"),
        ("GET", "/v1/monitors/pump/windows", "read"),
        ("GET", "/v1/monitors/events", "read"),
        ("GET", "/metrics", "read"),
        ("GET", "/", "read"),
        ("POST", "/v1/monitors/pump/refit", ""),
        ("PUT", "/v1/monitors/pump/silence", ""),
        ("DELETE", "/v1/monitors/events", ""),
    ],
)
def test_each_right_opens_only_its_own_routes(service, method, path, allowed):
    assert service.http.request(method, path).status_code == 401
    for right, token in TOKENS.items():
        status = service.http.request(method, path, json=ROWS, headers=bearer(token)).status_code
        assert (status == 403) == (right not in ("admin", *allowed.split())), right
        assert status not in (401, 500)


def test_no_route_is_left_open(service):
    paths = service.http.get("/openapi.json", headers=bearer(TOKENS["read"])).json()["paths"]
    asked = {(method, path): service.http.request(method, path) for path in paths for method in paths[path]}
    assert {path for (_, path), reply in asked.items() if reply.status_code != 401} == {
        "/healthz",
        "/readyz",
        "/v2/health/live",
        "/v2/health/ready",
    }


def test_flags_beat_the_environment_which_beats_the_file(service):
    for token in f"file-{TOKENS['read']}", f"file-{TOKENS['admin']}", f"environment-{TOKENS['admin']}":
        assert service.http.get("/v1/monitors", headers=bearer(token)).status_code == 401


def test_a_browser_is_asked_for_the_token_as_a_password(service):
    assert service.http.get("/").headers["www-authenticate"].startswith("Basic ")
    signed_in = {"auth": ("anyone", TOKENS["admin"])}
    assert service.http.get("/", **signed_in, headers={"host": "monitor.example"}).status_code == 200
    forged = service.http.delete("/v1/monitors/pump", **signed_in, headers={"origin": "http://page.example"})
    assert forged.status_code == 403
    assert service.http.get("/", headers={"authorization": b"Basic \xff="}).status_code == 401


def test_only_the_url_token_works_in_a_url_and_only_for_events(service):
    def send(route, right):
        path = f"/v1/monitors/pump/{route}?token={TOKENS[right]}"
        return service.http.post(path, json={"instances": [[0, 0]]}, headers=EVENT).status_code

    assert [send("events", "url"), send("rows", "url"), send("events", "admin")] == [200, 403, 401]


def test_the_workers_behind_one_port_count_refusals_together(service):
    service.http.headers.update(bearer(TOKENS["read"]) | {"connection": "close"})
    try:
        before = metric(service, "unauthorized_requests_total")
        for refused in range(1, 11):
            service.http.delete("/v1/monitors/pump")
            assert metric(service, "unauthorized_requests_total") == before + refused
    finally:
        del service.http.headers["authorization"]


def refusal(tmp_path, *options):
    command = [sys.executable, "-m", "latentwatch", "serve", "--port=0", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("\n"), SECRET in result.stderr) == (2, 1, False)
    return result.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--host=0.0.0.0", "needs tokens"),
        (f"--read-token={SECRET}", "`read_token` needs 16"),
        ("--role=api", "--redis"),
    ],
)
def test_unsafe_settings_are_refused_at_start(tmp_path, option, cause):
    assert cause in refusal(tmp_path, option)


def test_a_redis_that_refuses_us_or_would_drop_rows_is_refused(tmp_path):
    with private_redis(tmp_path) as (url, _), redis.Redis.from_url(url, protocol=2) as client:
        client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        assert "noeviction" in refusal(tmp_path, f"--redis={url}")
        client.config_set("requirepass", "another")
        assert "password" in refusal(tmp_path, f"--redis={url}?password={SECRET}")
