"""The share of healthy windows flagged at alpha 0.01, over many refits, and the power on time-ordered tables."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import datasets
import latentwatch
from baselines import Mmd, PerColumn
from common import cut, in_parallel, parser, print_header, print_row
from latentwatch.backtest import replay
from power import verdicts_of

WINDOW, ALPHA = 256, 0.01
SHUFFLED = [
    "adult",
    "magic_gamma",
    "winequality",
    "california_housing",
    "gas_sensor_drift",
    "banking77",
    "fashion_mnist",
]
TIMED = ["bike_hour", "beijing_pm25", "elec2", "noaa_weather"]
EVERYTHING = [*TIMED, "ar1", *SHUFFLED]
MOST_REFITS = {"fashion_mnist": 8}  # Each of its fits trains a flow on images.


def draw(data: Path, name: str, windows: int, rng: np.random.Generator) -> tuple:
    """A reference, and so many healthy windows that share no row with it."""
    if name == "ar1":
        rows = pd.DataFrame(datasets.autoregressive(20_000 + windows * WINDOW, 8, 0.95, rng)).add_prefix("x")
        return rows[:20_000], rows[20_000:]
    if name in TIMED:
        series = datasets.series(data, name)
        first, second = np.array_split(rng.permutation(np.unique(series.period)), 2)
        rounds = 3 * windows * WINDOW // len(series.rows) + 1
        traffic = series.shuffled(np.concatenate([rng.permutation(second) for _ in range(rounds)]))
        return series.shuffled(first), traffic[: windows * WINDOW]
    rows = datasets.images(data, f"{name}_train") if name == "fashion_mnist" else datasets.population(data, name).rows
    first, second = np.array_split(rng.permutation(len(rows)), 2)
    chosen = np.concatenate([rng.choice(second, WINDOW, replace=False) for _ in range(windows)])
    return rows.take(first, axis=0), rows.take(chosen, axis=0)


def baseline_flags(rows, traffic, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    rows, traffic = (
        pd.DataFrame(t.reshape(len(t), -1), dtype=float) if isinstance(t, np.ndarray) else t for t in (rows, traffic)
    )
    yield "ks", PerColumn(rows).p_values(traffic, WINDOW) <= ALPHA
    mmd = Mmd(rows, rng)
    yield "mmd", mmd.scores(traffic, WINDOW) > mmd.threshold(rows, WINDOW, ALPHA, rng)


def measure(data: Path, name: str, refits: int, windows: int, first_seed: int) -> list:
    flags, refits = defaultdict(list), min(refits, MOST_REFITS.get(name, refits))
    for seed in range(first_seed, first_seed + refits):
        rng = np.random.default_rng(seed)
        rows, traffic = draw(data, name, windows, rng)
        reference = latentwatch.fit(rows, seed=seed)
        flags["ours"] += [verdict.drift for verdict in verdicts_of(reference, traffic, WINDOW)]
        for method, flagged in baseline_flags(rows, traffic, rng):
            flags[method] += list(flagged)
        for column in datasets.series(data, name).measurements if name in TIMED else []:
            faulty = traffic[: 30 * WINDOW].copy()
            faulty[column] += rows[column].std()
            flags["power"] += [verdict.drift for verdict in verdicts_of(reference, faulty, WINDOW)]
    shares = (f"{np.mean(flags[key]):.1%}" if flags[key] else "" for key in ("ours", "ks", "mmd", "power"))
    return [name, f"{len(flags['ours']):,}", *shares]


def as_recorded(data: Path) -> None:
    print_header("First half against second", "Windows", "latentwatch", "KS", "MMD", "Critical", "Warnings")
    for name in TIMED:
        everything = datasets.series(data, name).rows.drop(columns=["yr", "year"], errors="ignore")
        half = len(everything) // 2 // WINDOW * WINDOW
        rows, traffic = cut(everything, half)
        backtest = replay(latentwatch.fit(rows), traffic)
        flags = [[window.verdict.drift for window in backtest.windows]]
        flags += [flagged for _, flagged in baseline_flags(rows, traffic, np.random.default_rng(0))]
        critical = sum(incident.severity == "critical" for incident in backtest.incidents)
        shares = (f"{np.mean(flagged):.0%}" for flagged in flags)
        print_row(name, half // WINDOW, *shares, critical, len(backtest.incidents) - critical)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=EVERYTHING, choices=EVERYTHING)
    options.add_argument("--refits", type=int, default=20)
    options.add_argument("--windows", type=int, default=200, help="for each refit")
    options.add_argument("--seed", type=int, default=100)
    options.add_argument("--recorded", action="store_true", help="test each series' second half against its first")
    arguments = options.parse_args()
    if arguments.recorded:
        as_recorded(arguments.data)
        return
    print_header("Data", "Windows", "latentwatch", "KS", "MMD", "Power at 1 s.d.")
    settings = arguments.refits, arguments.windows, arguments.seed
    for row in in_parallel(measure, [(arguments.data, name, *settings) for name in arguments.only]):
        print_row(*row)


if __name__ == "__main__":
    main()
