"""Use each dependency once. `make lower-bounds` runs this with the oldest releases that pyproject.toml allows."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from packaging.version import Version
from PIL import Image

import latentwatch
from support import ROOT
from support.samples import customers

SCRIPT = ROOT / "scripts" / "lower_bounds.py"
# The oldest releases that work, where older ones are known to fail.
NEEDED = {
    "pandas": "2.2.2",  # the first for NumPy 2
    "safetensors": "0.4.4",  # 0.4.0 does not load a reference
    "typer": "0.18",  # with click 8.5, 0.16 gives a traceback for a missing argument
}


def command(*arguments, cwd):
    program = [sys.executable, "-m", "latentwatch", *arguments]
    return subprocess.run(program, cwd=cwd, capture_output=True, text=True, timeout=300)


def test_every_dependency_has_a_lower_bound_that_excludes_the_releases_known_to_fail():
    bounds = runpy.run_path(str(SCRIPT))["lower_bounds"]()
    assert [name for name, version in NEEDED.items() if Version(bounds[name]) < Version(version)] == []


def test_a_missing_argument_is_named(tmp_path):
    result = command("fit", cwd=tmp_path)
    assert (result.returncode, "Missing argument" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize(("suffix", "flow"), [("csv", "realnvp"), ("parquet", "whiten"), ("xlsx", "identity")])
def test_a_file_is_fitted_saved_and_loaded(tmp_path, suffix, flow):
    frame, path = customers(400, seed=0), tmp_path / f"rows.{suffix}"
    getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    reference = latentwatch.fit(path, window=20, flow=flow)
    reference.save(tmp_path / "saved")
    assert latentwatch.load(tmp_path / "saved").test(frame[:20]).p_value == reference.test(frame[:20]).p_value


def test_the_commands_fit_a_file_in_an_old_charset_and_draw_a_report(tmp_path):
    frame = customers(400, seed=0).assign(plan=["crème brûlée", "pâté à l'été"] * 200)
    frame.to_csv(tmp_path / "rows.csv", index=False, encoding="cp1252")
    frame.assign(age=frame.age * 12).to_csv(tmp_path / "faulty.csv", index=False)
    assert command("fit", "rows.csv", "--name=m", "--flow=whiten", "--window=20", cwd=tmp_path).returncode == 0
    assert command("check", "m", "faulty.csv", "--report=report.html", cwd=tmp_path).returncode == 1
    assert "Plotly" in (tmp_path / "report.html").read_text()


def test_a_folder_of_images_is_fitted(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (200, 8, 8), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    assert latentwatch.fit(tmp_path, window=4, flow="whiten").manifest.schema.image[:2] == (8, 8)


def test_fitting_and_scoring_import_no_slow_module_that_they_do_not_need():
    script = (
        "import sys, numpy, latentwatch; rows = numpy.random.default_rng(0).normal(size=(200, 2)); "
        "latentwatch.fit(rows, projections=4).test(rows); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"scipy.special", "scipy.stats", "torch._dynamo"} & set(imported) == {"scipy.special"}
