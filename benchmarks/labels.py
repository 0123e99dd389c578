"""Simulate labels that come late, and count the rule's false alarms and the labels that it needs for a real drop.

The rows are drawn, with replacement, from those of a table that its reference lacks. Twenty windows make a day.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from common import parser, print_header, print_row
from latentwatch.alarms import Incident
from latentwatch.alarms.performance import LabelRule, PerformanceState, update_performance, with_labels
from latentwatch.alarms.performance.records import in_scope, losses_of
from latentwatch.data.sources import batch_from
from quality import fit_model, prepare, read_part
from quality_pairs import CASES

WINDOW, DAY, BUDGET = 256, 20 * 256, 100_000
NAMES = "census-shipped", "adult-forest", "bank-boosted", "wind-boosted", "bike-boosted"

Days = list[tuple[int, str]]  # These are numbers of days, each with the change that they have.
# Each gives the delay of every label in days, from whether its outcome is the rarer class or a high amount.
Delays = Callable[[np.ndarray, np.random.Generator], np.ndarray]
DELAYS: dict[str, Delays] = {
    "a day late": lambda high, rng: np.ones(len(high)),
    "random, a day on average": lambda high, rng: rng.exponential(1, len(high)),
    "positives in an hour, negatives in a week": lambda high, rng: np.where(high, 1 / 24, 7),
    "90% of positives, 10% of negatives": lambda high, rng: np.where(
        rng.random(len(high)) < np.where(high, 0.9, 0.1), 1, np.inf
    ),
}


class Traffic:
    """Hold the records and the labels of the rows that a case's reference lacks."""

    def __init__(self, folder: Path, name: str) -> None:
        case = next(case for case in CASES if case.name == name)
        self.model = model = fit_model(read_part(folder, case, "reference"))
        self.batch = batch = batch_from(model.schema, read_part(folder, case, "rest"))
        self.rule = LabelRule(model.estimator.baseline, "", BUDGET)
        self.task = task = self.rule.baseline.task
        self.rows = with_labels(model.records([batch], 0, 0, [None]), task.read_labels(batch.labels))
        self.losses = losses_of(task, self.rows)
        self.rise = 0.2 * self.losses.mean() if task.kind == "regression" else 0.05
        self.choices = self.rows["label"] if task.kind == "regression" else np.arange(len(task.classes))

    def draw(self, first: int, count: int, change: str, rng: np.random.Generator) -> np.ndarray:
        """Return rows whose accuracy is five points lower, or whose mean error is 20% larger, unless `change` is ""."""
        if change in ("harder rows", "more of the same errors"):
            rows = self.rows[rng.choice(len(self.rows), count, p=self.chances_of_rows(change))]
        else:
            rows = self.rows.take(rng.integers(len(self.rows), size=count))
        if change in ("labels change at random", "labels change in a slice"):
            scope, factor = (0, 1) if change.endswith("random") else (self.slice, 4)
            share = self.share_to_spoil(scope, factor * self.rise, rng)
            is_hit = in_scope(rows, scope) & (rng.random(len(rows)) < share)
            rows["label"][is_hit] = rng.choice(self.choices, is_hit.sum())
        rows["row"] = first + np.arange(count)
        rows["window"] = rows["row"] // WINDOW
        leans = rows["lean"].astype(float).reshape(-1, WINDOW)
        rows["lean"] = (leans - leans.mean(1, keepdims=True)).ravel()
        return rows

    @property
    def slice(self) -> int:
        """Return the scope of the slice that is nearest to a tenth of the rows."""
        return int(np.abs(self.rule.baseline.shares - 0.1).argmin())

    def chances_of_rows(self, change: str) -> np.ndarray:
        """Return each row's chance of being drawn. A share is drawn in proportion to its expected or its real loss."""
        weights = self.rows["expected"].astype(float) if change == "harder rows" else self.losses
        share = self.rise / (np.average(self.losses, weights=weights) - self.losses.mean())
        return share * weights / weights.sum() + (1 - share) / len(weights)

    def share_to_spoil(self, scope: int, rise: float, rng: np.random.Generator) -> float:
        """Return the share of a scope that needs a random class, or another row's amount, to lose `rise` more."""
        spoilt = self.rows[inside := in_scope(self.rows, scope)]
        spoilt["label"] = rng.choice(self.choices, len(spoilt))
        share = rise / (losses_of(self.task, spoilt).mean() - self.losses[inside].mean())
        assert 0 < share < 1
        return share

    def are_positive(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that have the rarest class, or a high amount."""
        if self.task.kind == "regression":
            return rows["label"] > np.quantile(self.rows["label"], 0.7)
        return rows["label"] == np.bincount(self.rows["label"].astype(int)).argmin()

    def arrivals(self, days: Days, delays: Delays, every: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the labels that have come, after `every` so many rows of traffic."""
        waiting, due, first = self.rows[:0], np.zeros(0), 0
        for count, change in days:
            rows = self.draw(first, count * DAY, change, rng)
            high = self.are_positive(rows)
            waiting, due = np.concatenate([waiting, rows]), np.concatenate([due, rows["row"] + DAY * delays(high, rng)])
            order = np.argsort(due, kind="stable")[: np.isfinite(due).sum()]
            ends = np.searchsorted(due[order], first + np.arange(every, len(rows) + 1, every))
            *arrived, waiting = np.split(waiting.take(order), ends)
            first, due = first + len(rows), due[order[ends[-1] :]]
            yield from arrived

    def incidents(self, days: Days, delays: Delays, every: int, seed: int) -> Iterator[tuple[Incident, int]]:
        """Yield each incident that opens, with the number of labels that had come from the changed days."""
        state, changed = PerformanceState(), 0
        healthy = DAY * sum(count for count, change in days if not change)
        for labelled in self.arrivals(days, delays, every, np.random.default_rng(seed)):
            state, changes = update_performance(state, self.rule, labelled)
            changed += int((labelled["row"] >= healthy).sum())
            yield from ((one, changed) for one in changes if one.is_open)


def labels_needed(traffic: Traffic, change: str, delays: Delays, trials: int) -> str:
    """Return the median and the 90th percentile, and how often the first incident named the wrong rows."""
    if change.endswith("slice") and not traffic.slice:
        return "no slices"
    days = [(2, ""), *[(1, change)] * 12]
    found = [next(traffic.incidents(days, delays, WINDOW, seed), (None, np.inf)) for seed in range(trials)]
    median, most = (f"{one:,.0f}" for one in np.quantile([n for _, n in found], [0.5, 0.9], method="nearest"))
    expected = dict([traffic.rule.baseline.slices[traffic.slice - 1]]) if change.endswith("slice") else None
    wrong = sum(one is not None and one.slice != expected for one, _ in found)
    return f"{median} ({most})".replace("inf", "never") + (f", {wrong} misplaced" if wrong else "")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cache", type=Path, help="the folder that benchmarks/quality.py keeps its models in")
    options.add_argument("--windows", type=int, default=BUDGET, help="the healthy windows for each kind of delay")
    options.add_argument("--trials", type=int, default=20)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        prepare(given.data, folder := given.cache or Path(temporary), [one for one in CASES if one.name in NAMES])
        models = {name: Traffic(folder, name) for name in NAMES}
    if given.trials:
        print_header("Change", "Labels", *NAMES)
        changes = "labels change at random", "harder rows", "more of the same errors", "labels change in a slice"
        late, *others = DELAYS
        for change, kind in [*((one, late) for one in changes), *((changes[0], one) for one in others)]:
            print_row(
                change, kind, *(labels_needed(one, change, DELAYS[kind], given.trials) for one in models.values())
            )
    if given.windows:
        print_header(f"Incidents in {given.windows // len(NAMES):,} healthy windows of each model", *NAMES)
        days = [(10, "")] * (given.windows // len(NAMES) * WINDOW // DAY // 10)
        for seed, (kind, delays) in enumerate(DELAYS.items()):
            print_row(kind, *(len(list(one.incidents(days, delays, DAY // 2, seed))) for one in models.values()))


if __name__ == "__main__":
    main()
