"""False alarms across the shapes that `fit` accepts: widths, lengths of reference, window sizes and kinds of rows.

Each reference is fitted several times, and each fit meets healthy windows of every size. The run fails if a share of
flagged windows is above twice its alpha by more than three standard errors, or if the alarm rule opens an incident.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import datasets
import latentwatch
from common import cut, parser, print_header, print_row
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.data.sources import batch_from

SIZES = 2, 5, 20, 100, 256, 1000
ALPHAS = 0.05, 0.01
SINGLE_ROWS = 500
# The cost of a row is about its width plus the 200 directions. Wide rows and large windows get fewer windows.
VALUES_PER_SIZE, FEWEST_WINDOWS, MOST_WINDOWS = 6_000_000, 8, 300

Rng = np.random.Generator


def correlated(rows: int, width: int, rng: Rng) -> np.ndarray:
    loadings = np.random.default_rng(0).normal(size=(4, width))
    return rng.normal(size=(rows, 4)) @ loadings + rng.normal(scale=0.5, size=(rows, width))


def sparse(rows: int, width: int, rng: Rng) -> np.ndarray:
    return rng.lognormal(size=(rows, width)) * (rng.random((rows, width)) < np.geomspace(0.3, 0.002, width))


def categories(rows: int, width: int, rng: Rng) -> pd.DataFrame:
    values, weights = np.array([f"v{rank}" for rank in range(30)], object), 1 / np.arange(1, 31) ** 2
    return pd.DataFrame(rng.choice(values, (rows, width), p=weights / weights.sum())).add_prefix("c")


SOURCES: dict[str, Callable[[int, int, Rng], np.ndarray | pd.DataFrame]] = {
    "gaussian": lambda rows, width, rng: rng.standard_normal((rows, width), np.float32),
    "lognormal": lambda rows, width, rng: rng.lognormal(0, 1.5, (rows, width)),
    "correlated": correlated,
    "sparse": sparse,
    "gaps": lambda rows, width, rng: np.where(rng.random((rows, width)) < 0.004, np.nan, rng.random((rows, width))),
    "categories": categories,
    "autocorrelated": lambda rows, width, rng: datasets.autoregressive(rows, width, 0.8, rng),
}


@dataclass(frozen=True)
class Shape:
    source: str  # one of SOURCES, or a file of images
    width: int
    rows: int
    window: int  # the one that `fit` is given
    refits: int = 3
    detector: str = "auto"
    flow: str = "auto"

    def __str__(self) -> str:
        options = [option for option in (self.detector, self.flow) if option != "auto"]
        return ", ".join([f"{self.source} {self.rows} × {self.width}", *options])


# Not the full grid: each width meets a short and a long reference, and each kind of row a shape that is hard for it.
SHAPES = [
    Shape("gaussian", 3072, 600, 256),
    Shape("mnist_test", 784, 6000, 20),
    Shape("gaussian", 1, 40, 2, refits=6),
    Shape("gaussian", 1, 20_000, 1000),
    Shape("gaussian", 8, 400, 256, refits=4),
    Shape("gaussian", 32, 40, 20, refits=4),
    Shape("gaussian", 64, 20_000, 100),
    Shape("gaussian", 512, 40, 5),
    Shape("gaussian", 1024, 5000, 20, flow="whiten"),
    Shape("lognormal", 4, 100, 5, refits=4),
    Shape("lognormal", 200, 300, 20),
    Shape("correlated", 128, 1000, 100),
    Shape("sparse", 200, 600, 20),
    Shape("gaps", 100, 200, 5),
    Shape("categories", 40, 300, 100),
    Shape("autocorrelated", 8, 100, 5, refits=6),
    Shape("autocorrelated", 3, 5000, 100, refits=6),
    Shape("autocorrelated", 200, 1000, 20, refits=6),
    Shape("fashion_mnist_train", 784, 200, 5, flow="whiten"),
    Shape("cifar10_train", 3072, 2000, 100, flow="whiten"),
    # Where windows are larger than the bank, one refit flags nearly all of them or none, so a rate needs many refits.
    Shape("lognormal", 100, 200, 20, refits=30, detector="god2ks", flow="identity"),
    Shape("gaussian", 100, 200, 20, refits=30, detector="tytest", flow="whiten"),
    Shape("gaussian", 100, 200, 20, refits=30, detector="rdks", flow="identity"),
    Shape("gaussian", 3, 200, 20, refits=30, detector="ddks", flow="identity"),
]


def measure(shape: Shape, data: Path | None, seed: int) -> tuple[dict[int, np.ndarray], int]:
    """Fit once. Return the p-values of healthy windows by their size, with single rows as 1, and the incidents."""
    rng = np.random.default_rng([seed, shape.width, shape.rows])
    if shape.source in SOURCES:

        def draw(rows: int) -> np.ndarray | pd.DataFrame:
            return SOURCES[shape.source](rows, shape.width, rng)

        rows = draw(shape.rows)
    else:
        assert data is not None
        rows, others = np.split(rng.permutation(datasets.images(data, shape.source)), [shape.rows])

        def draw(rows: int) -> np.ndarray | pd.DataFrame:
            return others[rng.permutation(len(others))[:rows]]  # no image twice, so there may be fewer

    reference = latentwatch.fit(rows, shape.window, shape.detector, shape.flow, seed=seed)
    p_values, incidents = {1: reference.novelty(draw(SINGLE_ROWS))}, 0
    for size in SIZES:
        count = int(np.clip(VALUES_PER_SIZE // (size * (shape.width + 200)), FEWEST_WINDOWS, MOST_WINDOWS))
        verdicts = reference.test_many(cut(batch_from(reference.manifest.schema, draw(count * size)), size))
        p_values[size] = np.array([verdict.p_value for verdict in verdicts])
        windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
        incidents += len(evaluate(AlarmState(), windows, FalseAlarmBudget()).incidents)
    return p_values, incidents


def is_too_high(p_values: np.ndarray, alpha: float) -> bool:
    """Judge p-values of shape (refits, windows). The windows of a refit share its bank, and so its luck."""
    rates, limit = (p_values <= alpha).mean(1), 2 * alpha
    error = max(rates.std(ddof=1) / len(rates) ** 0.5, (limit * (1 - limit) / p_values.size) ** 0.5)
    return bool(rates.mean() > limit + 3 * error)


def report(shape: Shape, data: Path | None, first_seed: int) -> bool:
    """Print one line for the shape, and return whether it holds."""
    refits = [measure(shape, data, first_seed + refit) for refit in range(shape.refits)]
    by_size = [np.stack([p_values[size] for p_values, _ in refits]) for size in (1, *SIZES)]
    incidents, pooled = sum(count for _, count in refits), np.concatenate(by_size[1:], axis=1)
    too_high = [any(is_too_high(p_values, alpha) for alpha in ALPHAS) for p_values in by_size]
    cells = [
        f"{(p <= ALPHAS[0]).mean():.1%}{' **too high**' * high}" for p, high in zip(by_size, too_high, strict=True)
    ]
    print_row(shape, shape.refits, *cells, f"{pooled.size:,}", f"{(pooled <= ALPHAS[1]).mean():.1%}", incidents)
    return not any(too_high) and not incidents


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--data", type=Path, help="the folder that docs/benchmarks.md describes; images need it")
    options.add_argument("--only", default="", help="a regular expression for the names of shapes, as they are printed")
    options.add_argument("--seed", type=int, default=100)
    arguments = options.parse_args()
    shapes = [s for s in SHAPES if re.search(arguments.only, str(s)) and (arguments.data or s.source in SOURCES)]
    if not shapes:
        options.error("no shape matches --only; images also need --data")
    print_header("Reference", "Refits", "Single rows", *map(str, SIZES), "Windows", "At alpha 0.01", "Incidents")
    failed = [str(shape) for shape in shapes if not report(shape, arguments.data, arguments.seed)]
    print(f"\n{len(shapes) - len(failed)} of {len(shapes)} shapes hold.", *failed, sep="\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
