"""`check` reports each of several incidents with its severity and its slice, in text, in JSON and in a report."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch import backtest
from latentwatch.cli.check import check_files

WINDOW = 200
BREAK, FIXED, WINDOWS = 90, 100, 120


def parcels(rows, seed):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(10, 1, rows) for name in ("weight", "distance", "price")}
    return pd.DataFrame(numbers | {"carrier": rng.choice(list("ABCDE"), rows)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Hold a reference, and traffic in which the weight creeps up and one carrier's distance later breaks."""
    folder = tmp_path_factory.mktemp("check")
    latentwatch.fit(parcels(8000, seed=0), window=WINDOW, flow="whiten", projections=8).save(folder / "parcels")
    traffic = parcels(WINDOWS * WINDOW, seed=1)
    window = traffic.index // WINDOW
    traffic["weight"] += 0.6 * np.minimum(1, window / 70)
    traffic.loc[(window >= BREAK) & (window < FIXED) & (traffic.carrier == "B"), "distance"] += 2.5
    traffic.to_parquet(folder / "traffic.parquet")
    return folder


def check(folder, capsys, *, as_json=False, report=None):
    assert check_files(
        folder, "parcels", [str(folder / "traffic.parquet")], None, "cpu", as_json=as_json, report=report
    )
    return capsys.readouterr().out


def test_the_text_gives_each_incident_its_severity_and_slice(folder, capsys):
    _, creep, broken = check(folder, capsys).split("\nIncident ")
    assert re.search(r"(?s)would have warned .*Severity warning\n +What +weight.*not by the end of the file", creep)
    assert re.search(
        r"(?s)would have paged .*Severity critical\n.*distance.*Slice +carrier = B\n.*Ended +window", broken
    )
    assert "Slice" not in creep


def test_a_fault_that_begins_early_in_a_slow_window_lies_in_the_range_that_is_printed(tmp_path, capsys):
    rows = parcels(18 * WINDOW, seed=2).assign(sent=pd.date_range("2024-01-01", periods=18 * WINDOW, freq="h"))
    reference = latentwatch.fit(rows[: 12 * WINDOW], window=WINDOW, time="sent", flow="whiten", projections=8)
    reference.save(tmp_path / "parcels")
    began = 15 * WINDOW + 5
    rows.loc[began:, "price"] = None
    rows[12 * WINDOW :].to_parquet(tmp_path / "traffic.parquet")
    first, last = re.search(r"Began .*between (.+) and (.+) UTC", check(tmp_path, capsys)).groups()
    assert pd.Timestamp(first) <= rows.sent[began] <= pd.Timestamp(last) <= rows.sent[began + WINDOW]


def test_each_line_of_json_lists_the_open_incidents_however_the_file_is_cut(folder, capsys, monkeypatch):
    def open_incidents():
        lines = [json.loads(line) for line in check(folder, capsys, as_json=True).splitlines()]
        assert [line["alarm"] for line in lines] == [bool(line["incidents"]) for line in lines]
        return [[(one["id"], one["severity"], one["slice"]) for one in line["incidents"]] for line in lines]

    found = open_incidents()
    (creep,) = found[BREAK - 1]
    assert (found[0], creep[1:], found[-1]) == ([], ("warning", None), [creep])
    assert [one[1:] for one in found[FIXED - 1]] == [("critical", {"carrier": "B"}), creep[1:]]
    monkeypatch.setattr(backtest, "_CHUNK_WINDOWS", 1)
    assert open_incidents() == found


def test_the_report_has_charts_for_each_incident_with_the_critical_one_first(folder, capsys, monkeypatch):
    views = []
    monkeypatch.setattr("latentwatch.cli.report.report", lambda view: views.append(view) or "")
    monkeypatch.setattr(backtest, "_CHUNK_WINDOWS", 7)
    check(folder, capsys, report=folder / "report.html")
    (view,) = views
    assert view.headline == "1 critical incident and 1 warning in traffic.parquet."
    assert [(panel.incident.severity, panel.chart_data.window) for panel in view.panels] == [
        (incident.severity, incident.unusual_window) for incident in view.history[0].items[::-1]
    ]
