"""Compare the estimates of a model's quality with NannyML's CBPE and DLE, and with assuming that nothing has changed.

An error is |estimate − truth| in a window of 1,000 rows, over the metric's standard error in the reference. Where
latentwatch says that it cannot know, it is charged the error of assuming no change.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import ROOT, as_time, cut, fastest, parser, print_header, print_row
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.sources import batch_from
from latentwatch.detection.fitting.dataset import read_reference
from latentwatch.detection.quality import QualityModel, fit_quality
from latentwatch.fit_options import FitOptions
from quality_pairs import CASES, REGRESSIONS, WINDOW, Case

TIMED = "census-shipped", "wind-boosted", "bike-boosted"


def run_peer(data: Path, folder: Path, *arguments: str) -> str:
    python = Path(os.environ.get("PEERS", ROOT / ".tools" / "peers"), "nannyml", "bin", "python")
    command = [python, "-I", Path(__file__).with_name("quality_nannyml.py"), data, folder, *arguments]
    one_core = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    return subprocess.run(command, check=True, env=one_core, stdout=subprocess.PIPE, text=True).stdout


def prepare(data: Path, folder: Path, cases: list[Case]) -> None:
    """Train the models and ask NannyML, for the cases that the folder does not hold yet."""
    folder.mkdir(parents=True, exist_ok=True)
    if lacking := [case.name for case in cases if not (folder / f"{case.name}.json").exists()]:
        run_peer(data, folder, *lacking)


def read_part(folder: Path, case: Case, part: str) -> pd.DataFrame:
    """Return rows in which a classifier has only its scores."""
    rows = pd.read_parquet(folder / f"{case.name}.{part}.parquet")
    return rows if case.table in REGRESSIONS else rows.drop(columns="prediction")


def fit_model(rows: pd.DataFrame) -> QualityModel:
    """Fit what `latentwatch.fit` would fit about the model, without the drift detector."""
    options = FitOptions(prediction=[name for name in rows if name.startswith(("score", "prediction"))], label="label")
    schema, batch, order = read_reference(rows, options, ReadOptions())
    return fit_quality(schema, batch, options, ordered=order.kind == "time")


def measure(folder: Path, case: Case) -> list[dict]:
    """Return one line for each stream and metric."""
    model, lines = fit_model(read_part(folder, case, "reference")), []
    answers = json.loads((folder / f"{case.name}.json").read_text())
    for stream in case.streams:
        rows = batch_from(model.schema, read_part(folder, case, stream).drop(columns="label"))
        estimates = model.estimate(cut(rows, WINDOW))
        for metric, unchanged in answers["reference"].items():
            if not answers["standard_errors"][metric]:  # A model that never predicts the positive class has F1 = 0.
                continue
            true, peer = (np.array(answers[stream][side][metric], float) for side in ("true", "nannyml"))
            own = np.array([(one[metric].estimate, one[metric].low, one[metric].high) for one in estimates], float)
            (value, low, high), true, peer = own[np.isfinite(true)].T, true[np.isfinite(true)], peer[np.isfinite(true)]
            known, error = np.isfinite(value), answers["standard_errors"][metric]
            guesses = {"latentwatch": value, "nannyml": peer, "unchanged": unchanged}
            line = {
                name: np.abs(np.nan_to_num(one, nan=unchanged) - true).mean() / error for name, one in guesses.items()
            }
            line["covered"] = ((low <= true) & (true <= high))[known].mean() if known.any() else np.nan
            line |= {"unknown": 1 - known.mean(), "pair": f"{case.name} {stream}", "metric": metric}
            lines.append(line | {"held_out": case.held_out, "concept": case.concept_changes})
    return lines


def print_group(name: str, lines: pd.DataFrame) -> None:
    if len(lines):
        pairs = lines.groupby("pair").mean(numeric_only=True)
        mean = pairs.mean()
        errors = (f"{mean[side]:.2f}" for side in ("latentwatch", "nannyml", "unchanged"))
        wins = f"{(pairs.latentwatch < pairs.nannyml).sum()} of {len(pairs)}"
        print_row(name, *errors, wins, f"{mean.covered:.0%}", f"{mean.unknown:.1%}")


def print_errors(lines: pd.DataFrame, each: bool) -> None:
    print_header("Pairs", "latentwatch", "NannyML", "No change", "Pairs below NannyML", "Covered", "Cannot know")
    shifted = lines[~lines.concept]
    print_group("Covariate shift", shifted)
    print_group("… used in tuning", shifted[~shifted.held_out])
    print_group("… held out", shifted[shifted.held_out])
    worst = shifted.groupby("pair").nannyml.mean().nlargest(2).index
    print_group("… without NannyML's two worst", shifted[~shifted.pair.isin(worst)])
    for metric, own in shifted.groupby("metric", sort=False):
        print_group(f"… `{metric}`", own)
    print_group("Concept change", lines[lines.concept])
    print_group("All", lines)
    for pair, own in lines.groupby("pair", sort=False) if each else ():
        print_group(pair, own)


def print_speed(data: Path, folder: Path) -> None:
    """Time windows of 256 rows. Both sides start from a DataFrame."""
    prepare(data, folder, cases := [case for case in CASES if case.name in TIMED])
    print_header("Model", "Windows in a call", "latentwatch, a window", "NannyML", "Ratio")
    for case, line in zip(cases, run_peer(data, folder, "--time", *TIMED).splitlines(), strict=True):
        model, live = fit_model(read_part(folder, case, "reference")), read_part(folder, case, "tilted")
        for count, theirs in zip((1, 64), json.loads(line), strict=True):
            rows = live[: 256 * count].drop(columns="label")
            (ours,) = fastest(lambda m=model, rows=rows: m.estimate(cut(batch_from(m.schema, rows), 256)))
            print_row(case.name, count, as_time(ours / count), as_time(theirs), f"{theirs * count / ours:.0f}×")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cache", type=Path, help="a folder that keeps the models' output and NannyML's answers")
    options.add_argument("--tuning", action="store_true", help="leave out the held-out pairs")
    options.add_argument("--each", action="store_true", help="print every pair too")
    options.add_argument("--speed", action="store_true", help="time a window instead")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.cache or Path(temporary)
        if given.speed:
            return print_speed(given.data, folder)
        prepare(given.data, folder, cases := [case for case in CASES if not (given.tuning and case.held_out)])
        print_errors(pd.DataFrame(line for case in cases for line in measure(folder, case)), given.each)


if __name__ == "__main__":
    main()
