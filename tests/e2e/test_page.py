"""The status page and the report, in a real browser. All tests share one service, and each has its own monitor."""

import json
import re
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime

import pandas as pd
import pytest
from playwright.sync_api import expect

from latentwatch.backtest import replay
from latentwatch.cli.report import write_report
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService, wait_for
from support import hostile
from support.browser import check_looks, chromium, excuse, open_page
from support.labels import loan_reference, loans
from support.samples import WINDOW, records

READ, ADMIN, INGEST = (f"{name}-0123456789abcdef" for name in ("read", "admin", "ingest"))
LONG_NAME = "idle_" + "w" * 59
SHOWN_CHARTS = "main > section:not(.on-demand) .chart:not(details:not([open]) *), :target .chart"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in "shop", "live", "burst", "many", "quiet", "accept", "bins", LONG_NAME:
        hostile.reference().save(folder / name)
    loan_reference().save(folder / "loans")
    (folder / "damaged").mkdir()
    (folder / "damaged" / "manifest.json").write_text("{")
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory, models):
    tokens = f"--read-token={READ}", f"--admin-token={ADMIN}", f"--ingest-token={INGEST}"
    with LocalService(models, tmp_path_factory.mktemp("state"), *tokens) as one:
        one.http.headers["authorization"] = f"Bearer {ADMIN}"
        hostile.send(one, "shop", 5, seed=1)
        hostile.send(one, "shop", 3, seed=2, broken=True)
        yield one


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser, READ, ADMIN) as page:
        yield page


def send(service, monitor, rows):
    service.http.post(f"/v1/monitors/{monitor}/rows", json={"rows": records(rows)}).raise_for_status()
    return service.settled(monitor)


def run_as_shown(code, **placeholders):
    program, *words = shlex.split(code.inner_text())
    words = [str(placeholders.get(word, word)) for word in words]
    subprocess.run([sys.executable, "-m", program, *words, f"--token={ADMIN}"], check=True)


def figure_of(chart):
    expect(chart.locator("svg .trace").first).to_be_attached()
    return json.loads(chart.get_attribute("data-figure"))


def check_the_incident_is_shown_as_text(page):
    expect(page.locator(".incident .summary")).to_contain_text(f"{hostile.SCRIPT} × ")
    names = page.locator(".incident figcaption b").all_inner_texts()
    assert (names[0], hostile.MENTION in names) == (hostile.SCRIPT, True)
    for chart in page.locator(SHOWN_CHARTS).all():
        figure_of(chart)
    expect(page.locator(".incident .xtick", has_text=hostile.LINK)).to_have_count(1)
    expect(page.locator(".rows tbody tr").first).to_contain_text("r2-")
    assert page.locator("main script, .chart a").count() == 0


def check_the_history_of_the_broken_column(page, healthy, broken):
    strip = page.locator("a.strip", has_text=hostile.SCRIPT)
    share = int(strip.locator("rect.critical").get_attribute("width")) / 240
    assert share == pytest.approx(broken / (healthy + broken), abs=1 / 240)
    assert page.locator("a.strip", has_text="weight").locator("rect.critical").count() == 0
    strip.click()
    values = figure_of(page.locator(".history:visible .chart").first)["data"][0]["y"]
    assert [value > 200 for value in values] == [False] * healthy + [True] * broken, "ages of about 48 were × 12"


def test_from_the_fleet_to_the_history_of_the_faulty_column(page, service):
    policy = page.goto(service.url).headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    expect(page.locator(".fleet tr", has_text="shop")).to_contain_text(hostile.SCRIPT)
    expect(page.locator(".fleet tr", has_text=LONG_NAME)).to_contain_text("waiting")
    check_looks(page)
    page.get_by_role("link", name="1 broken").click()
    expect(page.locator(".fleet tbody a")).to_have_text(["damaged"])

    page.goto(f"{service.url}/?search=SHO")
    page.locator(".fleet a").click()
    check_the_incident_is_shown_as_text(page)
    check_looks(page)
    line = page.locator(".incident .js-line").first
    light = line.evaluate("line => line.style.stroke")
    page.emulate_media(color_scheme="dark")
    expect(line).not_to_have_css("stroke", light)

    wait_for(lambda: "Newer windows" not in service.http.get("/?monitor=shop").text, "the latest window")
    page.get_by_role("link", name="Month").click()
    expect(page.locator("rect.critical").first).to_have_attribute("x", "239")
    page.get_by_role("link", name="Windows").click()
    check_the_history_of_the_broken_column(page, 5, 3)
    check_looks(page)


def test_it_follows_the_service_and_says_why_it_cannot(page, service):
    page.clock.install()
    page.goto(f"{service.url}/?monitor=live")

    def state_becomes(state):
        page.clock.fast_forward(5000)
        expect(page.locator("#head .pill")).to_have_text(state)

    hostile.send(service, "live", 2, seed=1)
    state_becomes("ok")
    opened = hostile.send(service, "live", 3, seed=2, broken=True)["incident"]["opened_window"]
    state_becomes("critical")
    check_the_incident_is_shown_as_text(page)

    page.locator(".incident .scroll").focus()
    hostile.send(service, "live", 1, seed=3, broken=True)
    page.clock.fast_forward(5000)
    expect(page.locator(".incident .counter")).to_contain_text(f"({6 - opened} windows)")
    expect(page.locator(".incident .scroll")).to_be_focused()

    page.context.set_offline(True)
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    page.context.set_extra_http_headers({"authorization": f"Bearer {INGEST}"})
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("no longer accepts your token")
    excuse(page, "DISCONNECTED", "403")


def test_the_charts_catch_up_with_a_burst_and_the_counts_are_shown(page, service):
    send(service, "burst", hostile.rows(10 * WINDOW + 17, seed=1))
    wait_for(lambda: "Window 9," in service.http.get("/?monitor=burst").text, "the latest window")
    page.goto(f"{service.url}/?monitor=burst")
    expect(page.locator("#latest .current")).to_have_text(f"Window 9, {WINDOW} rows")
    assert page.locator(".figures div").all_inner_texts()[1::2] == ["Windows judged\n10", "Rows waiting\n17"]


def test_a_fault_that_begins_early_in_a_slow_window_lies_in_the_range(page, service):
    hostile.send(service, "bins", 3, seed=1)
    rows = hostile.rows(3 * WINDOW, seed=2).assign(refund=-5, plan=lambda f: f.plan.str.upper())
    send(service, "bins", rows[:10])
    began = time.time()
    time.sleep(1.1)  # This is the slow window. The page writes times to the second.
    send(service, "bins", rows[10:])
    page.goto(f"{service.url}/?monitor=bins")
    day, first, last = re.search(
        r"between (\S+) (\S+) and (.+) UTC", page.locator(".began").first.inner_text()
    ).groups()
    first, last = (
        datetime.fromisoformat(f"{day} {one}"[-19:]).replace(tzinfo=UTC).timestamp() for one in (first, last)
    )
    assert first <= began < last

    for name, labels in ("refund", {"-5"}), ("plan", set("abdABD")):
        chart = page.locator(".incident figure", has=page.locator(f"b:text-is('{name}')")).locator(".chart")
        figure_of(chart)
        assert labels <= set(chart.locator("svg text").all_text_contents())


def test_many_incidents_are_paged_and_an_old_one_names_the_open_one(page, service):
    healthy, broken = hostile.rows(12 * WINDOW, seed=1), hostile.rows(3 * WINDOW, seed=2, broken=True)
    status = send(service, "many", pd.concat([healthy, broken] * 24))
    total = len(service.get("many", "/incidents")["incidents"])
    assert total >= 24
    page.goto(f"{service.url}/?monitor=many")
    expect(page.locator("#incidents .pager")).to_contain_text(f"1–20 of {total}")
    page.locator("#timeline").get_by_role("link", name="Older").click()
    expect(page.locator("#timeline").get_by_role("link", name="Newer")).to_be_visible()
    page.locator("#incidents").get_by_role("link", name="Older").click()
    expect(page.locator("#incidents .pager")).to_contain_text(f"21–{min(40, total)} of {total}")
    page.locator(".incidents a").last.click()
    expect(page.locator(".incident .facts")).to_contain_text(
        re.compile(r"Recovered.*Lasted\s*\d+ seconds? \(\d+ windows?\)", re.DOTALL)
    )
    expect(page.locator("#open-now")).to_contain_text(status["incident"]["summary"][:50])
    check_the_incident_is_shown_as_text(page)
    check_looks(page)


def test_a_silence_is_confirmed_where_it_was_asked_for(page, service):
    hostile.send(service, "quiet", 3, seed=1)
    hostile.send(service, "quiet", 3, seed=2, broken=True)
    page.goto(f"{service.url}/?monitor=quiet")
    control = page.locator(".incident .control")
    control.get_by_role("button", name="4h", exact=True).click()
    expect(control.get_by_role("status")).to_contain_text("Silenced until")
    expect(control.get_by_role("status")).to_be_in_viewport()
    status = service.get("quiet")
    assert (status["silence"], list(status["silenced_incidents"])) == (None, [status["incident"]["id"]])
    assert hostile.SCRIPT in status["column_silences"]
    control.get_by_role("button", name="End the silence").click()
    expect(control).to_contain_text("Other columns still alert")
    assert service.get("quiet")["column_silences"] == {}

    page.locator("#silence-monitor").get_by_role("button", name="1h").click()
    expect(page.locator("#silence-monitor").get_by_role("status")).to_be_in_viewport()
    check_looks(page)
    run_as_shown(page.locator("#next code").first)
    assert service.get("quiet")["silence"]["until"] > time.time() + 3 * 3600
    excuse(page, "403")  # A reader is asked for the admin token.


def test_accepting_shows_what_it_accepts_and_nothing_else_is_accepted(page, service):
    hostile.send(service, "accept", 3, seed=1)
    first = hostile.send(service, "accept", 3, seed=2, broken=True)["incident"]
    page.goto(f"{service.url}/?monitor=accept")
    control = page.locator("#accept")
    control.get_by_text("Accept the new normal").click()
    expect(control.locator("li")).to_contain_text([first["summary"][:50]])
    assert service.get("accept")["change"] is None

    assert len(send(service, "accept", hostile.rows(4 * WINDOW, 3, broken=True).assign(weight=None))["incidents"]) == 2
    control.get_by_role("button", name="Accept and refit").click()
    expect(control.locator("output")).to_contain_text("That did not work")
    expect(control.locator("li")).to_have_count(2)
    assert service.get("accept")["change"] is None

    control.get_by_text("Accept the new normal").click()
    control.get_by_role("button", name="Accept and refit").click()
    expect(control.get_by_role("status")).to_contain_text("A refit is waiting")
    control.get_by_role("button", name="Cancel it").click()
    expect(control).to_contain_text("Accept the new normal")
    assert service.get("accept")["change"]["state"] == "cancelled"
    excuse(page, "403", "409")


def test_quality_is_estimated_then_measured_and_a_drop_has_its_own_card(page, service):
    rows = loans(1500, seed=1, wrong=0.7)
    estimate = send(service, "loans", rows.drop(columns="late"))["quality"]["estimated"]["accuracy"]
    page.goto(f"{service.url}/?monitor=loans")
    accuracy = page.locator("#quality figure", has_text="Accuracy")
    expect(accuracy.locator("dd b")).to_have_text([f"{estimate[name]:.3f}" for name in ("reference", "estimate")])
    expect(page.locator("#quality")).to_contain_text("No labels have come")

    labels = {"ids": [*rows.loan_id, "stranger"], "labels": [*rows.late, "no"]}
    service.http.post("/v1/monitors/loans/labels", json=labels).raise_for_status()
    wait_for(lambda: service.get("loans")["labels"]["queued"] == 0, "the join")
    page.reload()
    expect(page.locator("#quality")).to_contain_text("1,501 labels received: 1,500 matched, 1 unmatched")
    right = ((rows.score >= 0.5) == (rows.late == "yes")).mean()
    expect(accuracy.locator("dd b").last).to_have_text(f"{right:.3f}")
    assert figure_of(accuracy.locator(".chart"))["data"][-1]["y"][0] == pytest.approx(right)
    expect(page.locator(".incident .worse").first).to_be_visible()
    expect(page.locator("a.strip", has_text="Measured quality").locator("rect.critical")).to_be_attached()
    assert (page.get_by_text("There are no charts").count(), page.locator("#accept").count()) == (0, 0)
    check_looks(page)

    send(service, "loans", loans(100, seed=2).drop(columns="late").assign(debt=lambda f: f.debt + 50))
    page.reload()
    expect(accuracy).to_contain_text("cannot know")
    expect(page.locator("#quality .caveat")).to_contain_text("outside what the labelled reference covers")


def test_a_broken_monitor_has_a_remedy_that_works_and_a_new_reference_is_named(page, service, models):
    assert page.goto(f"{service.url}/?monitor=damaged").status == 503
    expect(page.locator(".banner")).to_contain_text("manifest.json")
    check_looks(page)
    run_as_shown(page.locator("code", has_text="publish"), FOLDER=models / LONG_NAME)
    page.reload()
    expect(page.locator(".headline")).to_contain_text("A new reference is in use. The first window under it has 0 of")
    excuse(page, "503")


@pytest.mark.parametrize(("token", "cause"), [(INGEST, "can only send rows"), ("x" * 20, "needs a valid token")])
def test_a_wrong_login_is_explained_and_asked_for_again(browser, service, token, cause):
    with open_page(browser, token, None) as page:
        reply = page.goto(service.url)
        assert (reply.status, reply.headers["www-authenticate"][:5]) == (401, "Basic")
        expect(page.locator("h1")).to_contain_text(cause)
        excuse(page, "401")


def test_the_api_docs_need_no_internet(page, service):
    page.goto(f"{service.url}/docs")
    expect(page.locator(".opblock", has_text="/v1/monitors/{name}/rows").first).to_be_visible()


def test_what_is_not_there_is_said_so(service):
    assert service.http.get("/", params={"monitor": hostile.SCRIPT}).status_code == 404
    for parameter, words in ("incident", "no longer kept"), ("column", "does not watch a column"):
        gone = service.http.get("/", params={"monitor": "shop", parameter: "<b>gone"}).text
        assert (words in gone, "<b>gone" in gone) == (True, False)
    assert service.http.get("/", headers={"authorization": ""}).status_code == 401


def test_without_redis_nothing_looks_healthy(tmp_path):
    with (
        private_redis(tmp_path / "redis") as (url, redis),
        LocalService(tmp_path / "models", tmp_path, f"--redis={url}", "--role=api") as service,
    ):
        assert "There are no monitors yet" in service.http.get("/").text
        service.http.post("/v1/monitors/new/learn", json={}).raise_for_status()
        assert "learning its reference. It has 0 of" in service.http.get("/", params={"monitor": "new"}).text
        redis.__exit__()
        page, metrics = service.http.get("/"), service.http.get("/metrics").text
        assert (page.status_code, "cannot be read" in page.text) == (503, True)
        assert ("latentwatch_redis_up 0" in metrics, "latentwatch_alarm" in metrics) == (True, False)


def test_the_report_is_the_same_view_in_one_file(page, tmp_path):
    traffic = pd.concat([hostile.rows(4 * WINDOW, seed=1), hostile.rows(3 * WINDOW, seed=2, broken=True)])
    write_report(tmp_path / "report.html", "shop", hostile.reference(), replay(hostile.reference(), traffic), "<b>.csv")
    page.goto((tmp_path / "report.html").as_uri())
    check_the_incident_is_shown_as_text(page)
    expect(page.locator("#head")).to_contain_text("1 critical incident in <b>.csv")
    expect(page.locator(".began")).to_contain_text(f"rows {4 * WINDOW}–{5 * WINDOW - 1}")
    check_the_history_of_the_broken_column(page, 4, 3)
    check_looks(page)
