"""A live service with its receivers, the shipped Prometheus rules, Alertmanager, and the dashboards' queries."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from latentwatch.alarms.silences import named_columns
from latentwatch.service.runtime.harness import LocalService, free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support import ROOT, hostile
from support.labels import loan_reference, loans
from support.receivers import PATH, ROUTING_KEY, SECRET, Endpoint, PagerDuty, SignedWebhook, Slack
from support.samples import WINDOW, records

DOCKER = ROOT / "docker"
READ, ADMIN = "read-0123456789abcdef", "admin-0123456789abcdef"
CONFIG = """
public_url = "http://localhost:8000"
read_token = "{read}"
admin_token = "{admin}"
receivers = [
    {{ name = "hook", type = "webhook", url = "{hook.url}", secret = "{secret}", monitors = ["quiet"] }},
    {{ name = "chat", type = "slack", url = "{slack.url}", monitors = ["chain"] }},
    {{ name = "pager", type = "pagerduty", url = "{pagerduty.url}", routing_key = "{key}", monitors = ["chain"] }},
]

[monitors."sl*"]
max_window_age = "1s"
keep_rows = 0
receivers = ["chat"]
"""


def start_alertmanager(stack, folder, receivers):
    """With the shipped config, made quick and given an endpoint for each of its receivers."""
    config = yaml.safe_load((DOCKER / "alertmanager/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": receivers[receiver["name"].replace("-", "_")].url}]
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address, program = f"127.0.0.1:{free_port()}", shutil.which("alertmanager") or "prometheus-alertmanager"
    options = f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}", f"--web.listen-address={address}"
    stack.enter_context(
        SupervisedProcess(program, [program, *options, "--cluster.listen-address=", "--log.level=error"])
    )
    return address


def start_prometheus(stack, folder, service, alertmanager):
    """With the shipped config and rules. It scrapes the service twice, which is how two replicas look."""
    config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DOCKER / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
    replicas = [{"targets": [service.url.removeprefix("http://")], "labels": {"instance": name}} for name in "ab"]
    config["scrape_configs"][0] |= {"static_configs": replicas, "authorization": {"credentials": READ}}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb", "--log.level=error"
    stack.enter_context(SupervisedProcess("prometheus", ["prometheus", *options, f"--web.listen-address={address}"]))
    return stack.enter_context(httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    for name in "chain", "quiet", "drawn", "idle", "shop", "slow":
        hostile.reference().save(folder / "models" / name)
    loan_reference().save(folder / "models" / "loans")
    with ExitStack() as stack:
        kinds = {"hook": SignedWebhook, "slack": Slack, "pagerduty": PagerDuty, "team": Endpoint, "on_call": Endpoint}
        ends = {name: stack.enter_context(kind()) for name, kind in kinds.items()}
        config = folder / "latentwatch.toml"
        config.write_text(CONFIG.format(read=READ, admin=ADMIN, secret=SECRET, key=ROUTING_KEY, **ends))
        service = LocalService(folder / "models", folder / "state", f"--config={config}")
        prometheus = start_prometheus(stack, folder, service, start_alertmanager(stack, folder, ends))
        stack.enter_context(service).http.headers["authorization"] = f"Bearer {ADMIN}"
        yield SimpleNamespace(service=service, prometheus=prometheus, config=config, **ends)


def post(service, monitor, rows):
    service.http.post(f"/v1/monitors/{monitor}/rows", json={"rows": records(rows)}).raise_for_status()


def query(site, expression):
    try:
        reply = site.prometheus.get("query", params={"query": expression})
    except httpx.TransportError:
        return []
    assert reply.status_code in (200, 503), reply.text
    return reply.json()["data"]["result"] if reply.is_success else []


def samples(site, name, **labels):
    families = text_string_to_metric_families(site.service.http.get("/metrics").text)
    every = (sample for family in families for sample in family.samples)
    return [one for one in every if one.name == f"latentwatch_{name}" and labels.items() <= one.labels.items()]


def run(site, *arguments, token=ADMIN):
    environment = os.environ | {"LATENTWATCH_URL": site.service.url, "LATENTWATCH_TOKEN": token}
    command = [sys.executable, "-m", "latentwatch", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def alerts(route, monitor, status):
    """Return the alerts that one of Alertmanager's receivers was sent, by incident."""
    every = (alert for group in route.taken for alert in group["alerts"])
    return {
        one["labels"]["incident"]: one
        for one in every
        if (one["labels"]["alertname"], one["labels"].get("monitor"), one["status"])
        == ("LatentwatchDrift", monitor, status)
    }


def test_drift_and_its_end_reach_alertmanagers_receiver_slack_and_pagerduty(site):
    assert hostile.send(site.service, "chain", 3, seed=1)["state"] == "ok"
    (incident,) = hostile.send(site.service, "chain", 3, seed=2, broken=True)["incidents"]
    wait_for(lambda: alerts(site.on_call, "chain", "firing"), "the alert")
    words = alerts(site.on_call, "chain", "firing")[incident["id"]]["annotations"]
    assert (hostile.SCRIPT in incident["summary"], alerts(site.on_call, "chain", "resolved")) == (True, {})
    assert words["summary"] == f"Critical: {incident['summary'].replace('<', '[').replace('>', ']')} (chain)"
    assert words["link"] == f"http://localhost:8000/?monitor=chain&incident={incident['id']}"
    assert site.slack.wait(1)[0]["text"] == f"Critical: {html.escape(incident['summary'], quote=False)} (chain)"
    wait_for(lambda: site.pagerduty.open, "the page")

    assert hostile.send(site.service, "chain", 10, seed=3)["state"] == "ok"
    wait_for(lambda: alerts(site.on_call, "chain", "resolved") and not site.pagerduty.open, "the resolution")
    assert site.slack.wait(2)[1]["text"].startswith("Resolved")


def test_a_warning_and_a_critical_incident_take_different_routes_and_resolve_separately(site):
    def send(windows, seed, creep=0.0, factor=1.0):
        rows = hostile.rows(windows * WINDOW, seed)
        rows[hostile.MENTION] += creep
        rows[hostile.SCRIPT] *= factor
        post(site.service, "shop", rows)
        return [(one["severity"], one["id"]) for one in site.service.settled("shop")["incidents"]]

    def told(status):
        return [list(alerts(route, "shop", status)) for route in (site.team, site.on_call)]

    # The broken column is silenced at first, which must hold back its incident and no other.
    assert "did you mean 'plan'?" in run(site, "silence", "shop", "--for=1h", "--column=plam").stderr
    assert (
        f"{hostile.SCRIPT} is silenced" in run(site, "silence", "shop", "--for=1h", f"--column={hostile.SCRIPT}").stdout
    )
    send(60, seed=1, creep=np.linspace(0, 1, 60 * WINDOW))
    (_, critical), (_, warning) = both = send(6, seed=2, creep=1, factor=1.6)
    assert [severity for severity, _ in both] == ["critical", "warning"]
    assert list(site.service.get("shop")["silenced_incidents"]) == [critical]
    wait_for(lambda: query(site, f'latentwatch_incident_info{{incident="{critical}"}} offset 2s'), "some scrapes")
    wait_for(lambda: told("firing")[0], "the warning")
    assert told("firing") == [[warning], []]

    site.service.http.delete("/v1/monitors/shop/silence", params={"column": hostile.SCRIPT}).raise_for_status()
    wait_for(lambda: told("firing")[1], "the page")
    assert send(15, seed=3, creep=1) == [("warning", warning)]
    wait_for(lambda: told("resolved")[1], "the end of the critical incident")
    assert told("resolved") == [[], [critical]]
    assert send(40, seed=4) == []
    wait_for(lambda: told("resolved")[0], "the end of the warning")
    assert told("firing") == told("resolved") == [[warning], [critical]]
    assert samples(site, "incident_info", monitor="shop") == []


def test_a_monitors_own_settings_reach_the_api_and_the_scorer(site):
    post(site.service, "slow", hostile.rows(WINDOW // 2, seed=8))
    wait_for(lambda: site.service.get("slow")["windows_total"], "the window to close by its age")
    wait_for(lambda: site.service.get("slow")["kept_rows"] == 0, "the rows to be dropped")
    shown = [site.service.get(name)["settings"] for name in ("slow", "quiet")]
    assert [(one["max_window_age"], one["receivers"], one["sections"]) for one in shown] == [
        (1, ["chat"], ["sl*"]),
        (900, ["hook"], []),
    ]
    assert re.search(r"max_window_age +1s .*max_backlog +512mb", run(site, "monitors", "settings", "slow").stdout, re.S)


def test_a_silence_by_the_command_line_holds_the_page_until_it_is_ended(site):
    assert run(site, "silence", "quiet", "--for", "1h", token=READ).returncode == 2
    assert "no monitor matches" in run(site, "silence", "quiet", "queit", "--for", "1h").stderr
    assert "quiet is silenced until" in run(site, "silence", "qu*", "--for", "1h", "--reason", "a release").stdout
    assert re.fullmatch(r"quiet is silenced until .* UTC: a release\n", run(site, "silence", token=READ).stdout)
    status = hostile.send(site.service, "quiet", 3, seed=4, broken=True)
    assert status["silence"]["until"] == pytest.approx(time.time() + 3600, abs=600)
    wait_for(lambda: query(site, 'latentwatch_alarm{monitor="quiet"} offset 2s == 1'), "some scrapes")
    assert (site.hook.taken, query(site, 'ALERTS{monitor="quiet", alertstate="firing"}')) == ([], [])

    assert run(site, "silence", "quiet", "--end").stdout == "quiet is not silenced.\n"
    data = site.hook.wait(1)[0]["data"]
    assert data["features"][0]["name"] == hostile.SCRIPT
    assert data["url"] == f"http://localhost:8000/?monitor=quiet&incident={status['incident']['id']}"
    wait_for(lambda: query(site, 'ALERTS{monitor="quiet", alertstate="firing"}'), "the alert")


@pytest.mark.parametrize(
    "body",
    [{}, {"for": "soon"}, {"for": "1y"}, {"for": "0.0001s"}, {"for": "1h", "until": 1}, {"for": "1h", "columns": []}],
)
def test_a_silence_needs_a_sensible_end_and_scope(site, body):
    assert site.service.http.put("/v1/monitors/idle/silence", json=body).status_code == 422
    assert site.service.get("idle")["silence"] is None


def test_notify_test_names_the_receiver_that_fails_and_leaves_no_alert_open(site):
    site.slack.replies = [404]
    served = run(site, "notify", "test", "chat", "pager")
    assert served.stdout == "chat (slack): FAILED: status 404 Not Found\npager (pagerduty): delivered\n"
    assert served.returncode == 1
    assert [event["event_action"] for event in site.pagerduty.taken[-2:]] == ["trigger", "resolve"]
    assert run(site, "notify", "test", "--config", str(site.config), token="").returncode == 0
    assert (site.hook.taken.pop()["type"], "A test" in site.slack.taken.pop()["text"]) == ("drift.test", True)


def test_metrics_pass_promtool_keep_names_as_text_and_hold_no_secret(site):
    latest = hostile.send(site.service, "drawn", 3, seed=5, broken=True)["latest"]
    text = site.service.http.get("/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert not any(secret in text for secret in (PATH, SECRET, ROUTING_KEY, READ, ADMIN))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in re.findall(r"# TYPE latentwatch_(\w+)", text) if f"`{name}" not in manual] == []

    scraped = 'latentwatch_feature_drift_score{monitor="drawn", instance="a"}'
    expected = {feature["name"]: feature["score"] for feature in latest["features"]}
    assert {hostile.SCRIPT, hostile.MENTION, hostile.QUOTES} <= expected.keys()
    wait_for(
        lambda: {one["metric"]["feature"]: float(one["value"][1]) for one in query(site, scraped)} == expected,
        "a scrape",
    )


def test_an_incident_is_silenced_only_with_all_its_columns(site):
    incident = hostile.send(site.service, "drawn", 3, seed=9, broken=True)["incident"]
    first, *others = named_columns(incident)
    path = "/v1/monitors/drawn/silence"
    partly = site.service.http.put(path, json={"for": "1h", "columns": [first]}).json()
    assert (partly["silenced_incidents"], partly["unsilenced_columns"][incident["id"]]) == ({}, others)
    wholly = site.service.http.put(path, json={"for": "2h", "columns": others}).json()
    assert wholly["silenced_incidents"][incident["id"]] == partly["silence"]["until"]
    assert site.service.http.get("/v1/silences").json()["column_silences"]["drawn"].keys() == {first, *others}
    assert site.service.http.delete(path).json() == {"silence": None, "column_silences": {}}
    assert site.service.get("drawn")["silenced_incidents"] == {}


def test_a_monitor_that_has_judged_nothing_has_no_score_and_is_not_ok(site):
    assert samples(site, "drift_score", monitor="idle") == []
    assert [one.labels["state"] for one in samples(site, "state", monitor="idle") if one.value] == ["waiting"]


def test_every_panel_gets_data_and_counts_replicas_once(site):
    hostile.send(site.service, "drawn", 3, seed=6, broken=True)
    rows = loans(300, seed=1)
    post(site.service, "loans", rows.drop(columns="late"))
    labels = {"ids": rows.loan_id.tolist(), "labels": rows.late.tolist()}
    site.service.http.post("/v1/monitors/loans/labels", json=labels).raise_for_status()
    answers = {}
    for file in (DOCKER / "grafana/dashboards").glob("*.json"):
        board = json.loads(file.read_text())
        asked = [(panel["title"], target["expr"]) for panel in board["panels"] for target in panel["targets"]]
        asked += [(one["name"], one["expr"]) for one in board["annotations"].get("list", ())]
        for title, expression in asked:
            filled = expression.replace("$monitor", "loans" if re.search("quality|labels", expression) else "drawn")
            filled = filled.replace("$metric", "accuracy").replace("$__rate_interval", "1m").replace("$__range", "1h")
            filled = filled.replace('"warning"', '"critical"')  # This monitor has no warning.
            wait_for(lambda filled=filled: query(site, filled), f"data for {title!r}: {filled}")
            answers[title] = filled
    in_alarm = sum(one["state"] == "alarm" for one in site.service.http.get("/v1/monitors").json()["monitors"])
    # After a scrape that has timed out, there is no answer until the next.
    wait_for(lambda: [one["value"][1] for one in query(site, answers["In alarm"])] == [str(in_alarm)], "the count")
    wait_for(lambda: len(query(site, answers["States"])) == 7, "one state for each monitor")


def test_the_rules_pass_their_tests_and_use_metrics_that_exist(site):
    subprocess.run(["promtool", "test", "rules", "rules.test.yml"], cwd=DOCKER / "prometheus", check=True)
    rules, tests = ((DOCKER / "prometheus" / name).read_text() for name in ("rules.yml", "rules.test.yml"))
    assert [name for name in re.findall(r"- alert: (\w+)", rules) if f"alertname: {name}\n" not in tests] == []
    hostile.send(site.service, "drawn", 3, seed=7, broken=True)
    site.service.http.post("/v1/monitors/drawn/rows", json={"rows": [{"plan": "a"}]})  # a problem
    exported = set(re.findall(r"# TYPE (\w+)", site.service.http.get("/metrics").text))
    exported.add("latentwatch_source_lag_messages")  # This site has no source. test_kafka.py finds the metric.
    assert set(re.findall(r"latentwatch_\w+", rules)) <= exported


def test_the_dashboards_are_those_that_the_code_generates(tmp_path):
    subprocess.run([sys.executable, DOCKER / "grafana/generate.py", tmp_path], check=True)
    shipped = DOCKER / "grafana/dashboards"
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {f.name: f.read_text() for f in shipped.iterdir()}
