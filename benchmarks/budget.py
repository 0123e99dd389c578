"""Incidents on long runs of healthy windows, and how soon a lasting fault pages. The rows are synthetic."""

from collections.abc import Callable, Iterator

import numpy as np

import latentwatch
from common import in_parallel, parser, print_header, print_row
from datasets import autoregressive
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate

WIDTH, WINDOW = 4, 128
MIXING = np.eye(WIDTH) + 0.5

Source = Callable[[int, np.random.Generator], np.ndarray]


def seasonal(rows: int, rng: np.random.Generator) -> np.ndarray:
    phase = 2 * np.pi * (np.arange(rows) + rng.integers(1000)) / 1000
    return rng.normal(size=(rows, WIDTH)) + 2 * np.sin(phase[:, None] + np.arange(WIDTH))


def bursts(rows: int, rng: np.random.Generator) -> np.ndarray:
    """Customers send about 20 rows at a time, each around a level of their own."""
    customer = (rng.random(rows) < 1 / 20).cumsum()
    return rng.normal(size=(customer[-1] + 1, WIDTH))[customer] + 0.5 * rng.normal(size=(rows, WIDTH))


def ties(rows: int, rng: np.random.Generator) -> np.ndarray:
    sparse = rng.lognormal(size=rows) * (rng.random(rows) < 0.05)
    return np.stack([sparse, rng.poisson(2, rows), rng.random(rows) < 0.1, rng.normal(size=rows).round()], 1)


SOURCES: dict[str, tuple[Source, int]] = {
    "independent": (lambda rows, rng: rng.normal(size=(rows, WIDTH)) @ MIXING, 10_000),
    "short reference": (lambda rows, rng: rng.normal(size=(rows, WIDTH)) @ MIXING, 400),
    "heavy tails": (lambda rows, rng: rng.standard_t(2, size=(rows, WIDTH)) @ MIXING, 4000),
    "ties and zeros": (ties, 4000),
    "AR(1), 0.95": (lambda rows, rng: autoregressive(rows, WIDTH, 0.95, rng), 10_000),
    "seasonal": (seasonal, 10_000),
    "bursts": (bursts, 10_000),
}


def scored(reference: latentwatch.Reference, rows: np.ndarray) -> Iterator[ScoredWindow]:
    for number, verdict in enumerate(reference.test_many(rows.reshape(-1, WINDOW, WIDTH))):
        yield ScoredWindow(window=number, time=None, verdict=verdict)


def windows_to_page(reference: latentwatch.Reference, rows: np.ndarray) -> float:
    changes = evaluate(AlarmState(), scored(reference, rows), FalseAlarmBudget()).changes
    return changes[0].opened_window + 1 if changes else np.inf


def measure(name: str, refits: int, windows: int, first_seed: int) -> list:
    source, size = SOURCES[name]
    incidents = flagged = 0
    delays = []
    for seed in range(first_seed, first_seed + refits):
        rng = np.random.default_rng(seed)
        rows = source(size, rng)
        reference = latentwatch.fit(rows, window=WINDOW, seed=seed)
        alarm_run = evaluate(AlarmState(), scored(reference, source(windows * WINDOW, rng)), FalseAlarmBudget())
        incidents += len(alarm_run.incidents)
        flagged += sum(window.verdict.drift for window in alarm_run.windows)
        first = np.eye(WIDTH)[0]
        shifts = (2 * np.ptp(rows[:, 0]), rows[:, 0].std(), 0.3 * rows[:, 0].std())
        delays.append([windows_to_page(reference, source(200 * WINDOW, rng) + shift * first) for shift in shifts])
    gross, *medians = np.max(delays, axis=0)[0], *np.median(delays, axis=0)[1:]
    shown = (f"{delay:.0f}" if np.isfinite(delay) else "over 200" for delay in (gross, *medians))
    return [
        name,
        f"{size:,}",
        f"{refits * windows:,}",
        f"{flagged / (refits * windows):.1%}",
        incidents,
        *shown,
    ]


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--only", nargs="+", default=list(SOURCES), choices=list(SOURCES))
    options.add_argument("--refits", type=int, default=20)
    options.add_argument("--windows", type=int, default=5000, help="healthy ones, for each refit")
    options.add_argument("--seed", type=int, default=100)
    arguments = options.parse_args()
    print_header(
        "Traffic",
        "Reference rows",
        "Healthy windows",
        "Flagged",
        "Incidents",
        "Gross fault",
        "1 s.d.",
        "0.3 s.d.",
    )
    settings = arguments.refits, arguments.windows, arguments.seed
    for row in in_parallel(measure, [(name, *settings) for name in arguments.only]):
        print_row(*row)


if __name__ == "__main__":
    main()
