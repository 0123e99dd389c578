"""The report's parts for text, the model's quality and batches, in a real browser."""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

import latentwatch
from latentwatch.backtest import join_backtests, replay, replay_batches
from latentwatch.cli.report import write_report
from support import hostile
from support.browser import check_looks, chromium, open_page
from support.contents import prompts
from support.labels import loan_reference, loans


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "report.html"
    with chromium() as browser, open_page(browser, "", None) as page:

        def show(reference, backtest, *files):
            write_report(path, "monitor", reference, backtest, *files)
            page.goto(path.as_uri())
            return page

        yield show


def test_a_prompt_stays_text(show):
    known = pd.DataFrame({"prompt": prompts(600, 0)})
    reference = latentwatch.fit(known, window=64, types={"prompt": "text"}, encoder="none")
    rows = [f"{hostile.SCRIPT} {hostile.LINK} {place} {'w' * 300}" for place in range(192)]
    page = show(reference, replay(reference, pd.DataFrame({"prompt": rows})), "prompts.csv")
    shown = page.locator(".incident .texts bdi").all_inner_texts()
    assert len(set(shown) & {f"{row[:200]}…" for row in rows}) == 5
    assert page.locator("main script, .texts a").count() == 0
    check_looks(page)


def test_the_cost_has_its_own_line_and_measured_quality_falls_where_the_labels_do(show):
    reference, rows = loan_reference(), pd.concat([loans(2000, 1), loans(2000, 2, wrong=0.8), loans(1000, 3)])
    rows.iloc[4000:, rows.columns.get_loc("debt")] = None
    backtest = replay(reference, rows)
    page = show(reference, backtest, "loans.csv")
    broken = next(one for one in backtest.incidents if one.kind == "data")
    card = page.locator(f"#incident-{broken.id}")
    assert f"{card.locator('h2').inner_text()}; {broken.cost}" == broken.summary
    expect(card.locator(".cost")).to_contain_text("unknown")
    measured = json.loads(page.locator("#chart-quality-accuracy").get_attribute("data-figure"))["data"][-1]
    right = ((rows.score >= 0.5) == (rows.late == "yes")).to_numpy().reshape(10, 500).mean(1)
    assert [y for _, y in sorted(zip(measured["x"], measured["y"], strict=True))] == pytest.approx(right)


def test_a_batch_is_named_by_its_file(show):
    batches = [hostile.rows(1000, seed, broken=seed == 2) for seed in (1, 2, 3)]
    backtest = join_backtests(replay_batches(hostile.reference(), batches))
    page = show(hostile.reference(), backtest, "monday.csv", "<b>tuesday.csv", "wednesday.csv")
    card = page.locator(".incident").first
    expect(card.locator(".began")).to_have_text("Began in <b>tuesday.csv")
    expect(card.locator(".legend")).to_contain_text("Batch of 1,000 rows")
    expect(card.locator(".facts")).to_contain_text("wednesday.csv")
    expect(card.locator(".counter")).to_have_text("1 batch")
