"""Rows needed to see seven kinds of fault with 80% power, at a measured false-alarm rate of 1%.

Each method's threshold, at each window size, is the 99th percentile of its scores on healthy held-out rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import latentwatch
from baselines import Mmd, PerColumn
from common import cut, in_parallel, parser, print_header, print_row
from datasets import Population, population
from latentwatch.data.sources import batch_from

TUNING = ["adult", "magic_gamma", "winequality", "bike_hour", "banking77"]
HELD_OUT = ["california_housing", "gas_sensor_drift"]
ONE_COLUMN = ["one column shifted", "one column shuffled", "unit bug"]
FAULTS = [*ONE_COLUMN, "all columns shifted", "added noise", "change of mix", "new source"]
SIZES = [4, 8, 16, 32, 64, 128, 256, 512, 1024]
MISSED = 2048
HEALTHY_WINDOWS, FAULTY_WINDOWS = 1000, 200

Scorer = Callable[[pd.DataFrame, int], np.ndarray]


@dataclass
class Trial:
    """A random half of a data set is the reference; windows come from the other half."""

    reference: pd.DataFrame
    pool: Population
    column: str  # the faulty one, drawn at random
    seed: int

    @classmethod
    def draw(cls, everyone: Population, seed: int) -> "Trial":
        rng = np.random.default_rng(seed)
        first, second = np.array_split(rng.permutation(len(everyone.rows)), 2)
        numbers = everyone.rows.select_dtypes("number")
        varied = [name for name, cells in numbers.items() if cells.value_counts(normalize=True).max() < 0.5]
        pool = Population(everyone.rows.iloc[second], everyone.in_group[second], everyone.strangers)
        return cls(everyone.rows.iloc[first], pool, str(rng.choice(varied)), seed)

    def windows(self, fault: str | None, size: int, count: int, first: int = 0) -> pd.DataFrame:
        """`count` windows from number `first` on, end to end. Every method gets the same ones."""
        rng = np.random.default_rng([self.seed, size, [None, *FAULTS].index(fault)])
        pool, chances = self.pool.rows, None
        if fault == "change of mix":  # the group's odds double
            chances = (1.0 + self.pool.in_group) / (1.0 + self.pool.in_group).sum()
        chosen = [rng.choice(len(pool), size, replace=False, p=chances) for _ in range(first + count)]
        rows = pool.iloc[np.concatenate(chosen[first:])].reset_index(drop=True)
        spread = self.reference.select_dtypes("number").std()
        rows = rows.astype(dict.fromkeys(spread.index, float)).copy()
        match fault:
            case "one column shifted":
                rows[self.column] += 0.3 * spread[self.column]
            case "one column shuffled":
                rows[self.column] = rng.choice(pool[self.column], len(rows))
            case "unit bug":
                rows[self.column] *= np.where(rng.random(len(rows)) < 0.05, 10, 1)
            case "all columns shifted":
                rows[spread.index] += 0.1 * spread
            case "added noise":
                rows[spread.index] += 0.2 * spread.to_numpy() * rng.normal(size=(len(rows), len(spread)))
            case "new source":
                strange = np.flatnonzero(rng.random(len(rows)) < 0.1)
                strangers = self.pool.strangers.sample(len(strange), replace=True, random_state=rng)
                rows = pd.concat([rows.drop(strange), strangers.set_axis(strange)]).sort_index()
        return rows


def rows_needed(trial: Trial, scorer: Scorer) -> dict[str, float]:
    """Interpolated between the last size that falls short of 80% power and the first that reaches it."""
    needed: dict[str, float] = {}
    previous: dict[str, float] = {}
    for size in SIZES:
        if len(needed) == len(FAULTS):
            break
        firsts = range(0, HEALTHY_WINDOWS, FAULTY_WINDOWS)  # all at once, embeddings would take ten gigabytes
        healthy = [scorer(trial.windows(None, size, FAULTY_WINDOWS, first), size) for first in firsts]
        threshold = np.quantile(np.concatenate(healthy), 0.99)
        for fault in (fault for fault in FAULTS if fault not in needed):
            power = float(np.mean(scorer(trial.windows(fault, size, FAULTY_WINDOWS), size) > threshold))
            if power >= 0.8:
                needed[fault] = size / 2 ** ((power - 0.8) / (power - previous[fault])) if fault in previous else size
            previous[fault] = power
    return {fault: needed.get(fault, MISSED) for fault in FAULTS}


def verdicts_of(reference: latentwatch.Reference, rows: pd.DataFrame, size: int) -> list[latentwatch.Verdict]:
    return reference.test_many(cut(batch_from(reference.manifest.schema, rows), size))


def named_first(trial: Trial, reference: latentwatch.Reference, fault: str) -> tuple[int, int]:
    """Of the flagged windows of 256 rows: how many rank the faulty column first, and how many there are."""
    flagged = [v for v in verdicts_of(reference, trial.windows(fault, 256, FAULTY_WINDOWS), 256) if v.drift]
    return sum(verdict.features[0].name == trial.column for verdict in flagged), len(flagged)


def measure(data: Path, name: str, seed: int) -> list[dict]:
    trial = Trial.draw(population(data, name), seed)
    reference = latentwatch.fit(trial.reference, seed=seed)
    ours = rows_needed(trial, lambda rows, size: np.array([v.score for v in verdicts_of(reference, rows, size)]))
    ks = rows_needed(trial, PerColumn(trial.reference).scores)
    mmd = rows_needed(trial, Mmd(trial.reference, np.random.default_rng(seed)).scores)
    return [
        {
            "data": name,
            "fault": fault,
            "column": trial.column,
            "ours": ours[fault],
            "ks": ks[fault],
            "mmd": mmd[fault],
        }
        | {"named": named_first(trial, reference, fault) if fault in ONE_COLUMN else (0, 0)}
        for fault in FAULTS
    ]


def report(cases: pd.DataFrame) -> None:
    print_header("Data", "Cases", "latentwatch", "KS", "MMD", "Better of the two ÷ ours", "Worst case", "Named first")
    groups = {
        **dict(list(cases.groupby("data", sort=False))),
        "**Tuned on**": cases[cases.data.isin(TUNING)],
        "**Held out**": cases[cases.data.isin(HELD_OUT)],
        "**All**": cases,
        **dict(list(cases.groupby("fault", sort=False))),
    }
    for name, group in groups.items():
        if len(group):
            gain = np.minimum(group.ks, group.mmd) / group.ours
            right, flagged = np.sum(group.named.tolist(), axis=0)
            rows = (f"{gmean(group[method]):,.0f}" for method in ("ours", "ks", "mmd"))
            named = f"{right / flagged:.1%}" if flagged else ""
            print_row(name, len(group), *rows, f"{gmean(gain):.1f}×", f"{gain.min():.2f}×", named)


def plot(cases: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    for fault, marker in zip(FAULTS, "osD^vPX", strict=True):
        group = cases[cases.fault == fault]
        axes.scatter(np.minimum(group.ks, group.mmd), group.ours, marker=marker, alpha=0.75, label=fault)
    axes.plot([4, MISSED], [4, MISSED], color="grey", label="as many rows")
    axes.plot([32, MISSED], [4, MISSED / 8], color="grey", linestyle=":", label="8× fewer")
    axes.set(xscale="log", yscale="log", title="Rows needed for 80% power at 1% false alarms")
    axes.set(xlabel="The better of per-column KS and MMD", ylabel="latentwatch")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_ticks([4, 16, 64, 256, MISSED], ["4", "16", "64", "256", "missed"])
    axes.minorticks_off()
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=TUNING + HELD_OUT, choices=TUNING + HELD_OUT)
    options.add_argument("--seeds", nargs="+", type=int, default=[100, 101], help="a split and a column each")
    options.add_argument("--plot", type=Path)
    arguments = options.parse_args()
    trials = [(arguments.data, name, seed) for name in arguments.only for seed in arguments.seeds]
    cases = [case for some in in_parallel(measure, trials) for case in some]
    report(pd.DataFrame(cases))
    if arguments.plot:
        plot(pd.DataFrame(cases), arguments.plot)


if __name__ == "__main__":
    main()
