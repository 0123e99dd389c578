import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from latentwatch.cli.check import check_files
from latentwatch.cli.fit import fit_and_save
from latentwatch.service.runtime.harness import free_port
from support import ROOT
from support.samples import WINDOW, broken_customers, customers


def latentwatch(*arguments, cwd, input=None):
    command = [sys.executable, "-m", "latentwatch", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True, timeout=300)


@pytest.fixture
def files(tmp_path, models):
    customers(4 * WINDOW, seed=1).to_csv(tmp_path / "healthy.csv", index=False)
    pd.concat([customers(2 * WINDOW, seed=2), broken_customers(350, seed=3)]).to_csv(
        tmp_path / "faulty.csv", index=False
    )
    customers(10, seed=1).drop(columns="plan").to_csv(tmp_path / "short.csv", index=False)
    (tmp_path / "models").symlink_to(models)
    return tmp_path


def test_fit_says_how_it_read_each_column(tmp_path):
    customers(300, seed=1).rename(columns={"score": "[red]\x1b[2J"}).to_csv(tmp_path / "rows.csv", index=False)
    options = "--ignore=churned", "--type=version=category", "--missing", "refund=0", "--flow=whiten"
    result = latentwatch("fit", "rows.csv", "--name=m", *options, cwd=tmp_path)
    assert result.returncode == 0
    for line in (
        "request_id +left out",
        "plan +category +3 values",
        r"\[red]\\x1b\[2J +number",
        "churned +left out",
        "version +category",
        r"refund +number .*, 2\d\d missing",
        "rows would do",
    ):
        assert re.search(line, result.stdout)
    assert "Calibrating" in result.stderr
    assert json.loads((tmp_path / "models/m/manifest.json").read_text())["format_version"] == 2


def test_check_tells_what_would_have_paged(files):
    assert latentwatch("check", "churn", "healthy.csv", cwd=files).returncode == 0
    told = latentwatch("check", "churn", "-", cwd=files, input=(files / "faulty.csv").read_text() + "\nBy our shop\n")
    assert (told.returncode, told.stderr) == (1, "Skipped line 553, which is a note below the table.\n")
    assert re.search(r"(?s)would have paged at window [23] .*age × 1[12], .*id r3-", told.stdout)


def test_check_reads_standard_input_and_writes_a_report(files):
    saved = "Export of March\n" + pd.read_csv(files / "faulty.csv").to_csv(sep=";", decimal=",", index=False)
    options = "--json", "--report=report.html", "--header=2", "--decimal=comma"
    lines = latentwatch("check", "churn", "-", *options, cwd=files, input=saved).stdout.splitlines()
    assert lines == latentwatch("check", "churn", "faulty.csv", "--json", cwd=files).stdout.splitlines()
    lines = list(map(json.loads, lines))
    assert [line["rows"] for line in lines] == [100] * 5 + [50]
    assert (lines[0]["alarm"], lines[-1]["alarm"], lines[-1]["features"][0]["name"]) == (False, True, "age")
    assert "1 critical incident in standard input" in (files / "report.html").read_text()


def test_check_names_the_first_row_of_a_signals_oddest_segment(tmp_path, capsys):
    rng = np.random.default_rng(0)
    fit_and_save(rng.normal(size=4000), tmp_path, "hum", segment=8, flow="whiten", projections=10)
    assert "500 segments of 8 rows" in capsys.readouterr().out
    np.save(tmp_path / "a.npy", rng.normal(size=512) * np.where(np.arange(512) % 128 // 8 == 5, 50, 3))
    assert check_files(tmp_path, "hum", [str(tmp_path / "a.npy")], None, "cpu", as_json=False, report=None)
    assert int(re.search(r"Oddest +row (\d+)", capsys.readouterr().out)[1]) % 128 == 40


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --name=m", "cannot read absent.csv"),
        ("fit healthy.csv --name=../m", "cannot name a monitor"),
        ("check nope healthy.csv", "no reference"),
        ("check churn short.csv", "--ignore plan"),
        ("serve --port=0 --webhook=secret-token", "--webhook takes a URL"),
        ("serve --port=0 --redis=redis://:secret-token@127.0.0.1:{port}", "Redis is unavailable"),
        ("serve --max-window-age=soon", "length of time"),
        ("send churn healthy.csv --url=http://127.0.0.1:{port}", "cannot reach"),
    ],
)
def test_errors_are_one_line(files, command, message):
    result = latentwatch(*command.format(port=free_port()).split(), cwd=files)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert message in result.stderr
    assert "secret-token" not in result.stderr


def test_serve_stops_when_its_scorer_cannot_run(files):
    result = latentwatch("serve", "--port=0", "--device=cuda:99", cwd=files)
    assert result.returncode == 2
    assert "no such GPU" in result.stderr
    assert "Traceback" not in result.stderr


def test_demo(tmp_path):
    result = latentwatch("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(
        r"(?s)started \(warning\):\s+table.*started \(critical\):\s+cut = Good: price × .*resolved \(critical",
        result.stdout,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/statistics.md"])
def test_the_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), {})
