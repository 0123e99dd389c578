"""The status page and the report, in a real browser."""

import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService
from support import hostile
from support.samples import WINDOW

READ, ADMIN = "read-0123456789abcdef", "admin-0123456789abcdef"
OFFLINE = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in "shop", "live", "idle":
        hostile.reference().save(folder / name)
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory, models):
    with LocalService(
        models, tmp_path_factory.mktemp("state"), f"--read-token={READ}", f"--admin-token={ADMIN}"
    ) as one:
        one.http.headers["authorization"] = f"Bearer {ADMIN}"
        hostile.send(one, "shop", 5, seed=1)
        hostile.send(one, "shop", 3, seed=2, broken=True)
        yield one


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome") or "chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """`complaints` must end up empty: it gathers console errors, alert boxes and requests to anywhere else."""
    with browser.new_context(http_credentials={"username": "", "password": READ}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.complaints = complaints = []
        ours = "http://127.0.0.1:", "file:", "data:"
        page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: request.url.startswith(ours) or complaints.append(request.url))
        page.on(
            "dialog", lambda box: box.accept(ADMIN) if box.type == "prompt" else (complaints.append(box), box.dismiss())
        )
        yield page
    assert complaints == []


def check_the_incident_is_shown_as_text(page):
    expect(page.locator(".summary")).to_contain_text(f"{hostile.SCRIPT} × ")
    names = page.locator("figcaption b").all_inner_texts()
    assert (names[0], hostile.MENTION in names) == (hostile.SCRIPT, True)
    for chart in page.locator(".chart").all():
        expect(chart.locator("svg .trace").first).to_be_attached()
    expect(page.locator(".chart .xtick", has_text=hostile.LINK)).to_have_count(1)
    expect(page.locator(".rows tbody tr").first).to_contain_text("r2-")
    assert page.locator("main script, .chart a").count() == 0


def test_from_the_fleet_to_the_faulty_column(page, service):
    policy = page.goto(service.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    expect(page.locator(".fleet tbody tr").first).to_contain_text(hostile.SCRIPT)
    expect(page.locator(".fleet tr", has_text="idle")).to_contain_text("waiting")
    page.get_by_role("link", name="shop").click()
    check_the_incident_is_shown_as_text(page)
    expect(page.locator("#next")).to_contain_text("latentwatch monitors refit shop")

    light = page.locator("#chart-scores .js-line").first.evaluate("line => line.style.stroke")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#chart-scores .js-line").first).not_to_have_css("stroke", light)
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    check_the_incident_is_shown_as_text(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_follows_the_service_and_says_when_it_cannot(page, service):
    page.clock.install()
    page.goto(f"{service.url}/?monitor=live")

    def state_becomes(state):
        page.clock.fast_forward(5000)
        expect(page.locator("#head .pill")).to_have_text(state)

    hostile.send(service, "live", 2, seed=1)
    state_becomes("ok")
    expect(page.locator("#chart-scores .scatterlayer .trace").first.locator(".point")).to_have_count(2)
    incident = hostile.send(service, "live", 3, seed=2, broken=True)["incident"]["id"]
    state_becomes("alarm")
    expect(page.locator("#chart-scores .scatterlayer .trace").first.locator(".point")).to_have_count(5)
    check_the_incident_is_shown_as_text(page)

    page.get_by_role("button", name="4h", exact=True).click()
    expect(page.locator("#silence")).to_contain_text("Silenced until")
    assert "403" in page.complaints.pop(), "a reader is asked for the admin token"
    assert service.get("live")["silence"]

    page.context.set_offline(True)
    page.clock.fast_forward(5000)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)

    hostile.send(service, "live", 10, seed=3)
    page.goto(f"{service.url}/?monitor=live&incident={incident}")
    expect(page.locator(".incident")).to_contain_text("Recovered")
    page.complaints[:] = [complaint for complaint in page.complaints if "DISCONNECTED" not in str(complaint)]
    check_the_incident_is_shown_as_text(page)


def test_what_is_not_there_is_said_so(service):
    assert service.http.get("/", params={"monitor": hostile.SCRIPT}).status_code == 404
    gone = service.http.get("/", params={"monitor": "shop", "incident": hostile.SCRIPT}).text
    assert ("no longer kept" in gone, hostile.SCRIPT in gone) == (True, False)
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


def test_the_report_is_the_same_view_in_one_file(page, models, tmp_path):
    traffic = [hostile.rows(4 * WINDOW, seed=1), hostile.rows(3 * WINDOW, seed=2, broken=True)]
    (tmp_path / "<b>.csv").write_text(traffic[0].to_csv(index=False) + traffic[1].to_csv(index=False, header=False))
    arguments = "check", "shop", "<b>.csv", f"--models={models}", "--report=report.html"
    assert subprocess.run([sys.executable, "-m", "latentwatch", *arguments], cwd=tmp_path).returncode == 1
    page.goto((tmp_path / "report.html").as_uri())
    check_the_incident_is_shown_as_text(page)
    expect(page.locator("#head")).to_contain_text("1 incident in <b>.csv")
