"""Try changes near the limits of the alarm rule, in every numeric column of the recorded streams.

The changes are the shift that `fit` promises to find, a small shift among a column's own values, creeps, and harmless
changes of coding. Incidents that the untouched stream opens in the same window are not counted.
"""

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from replay import HORIZON, cut, run
from replay_monitors import Latentwatch
from replay_streams import HELD_OUT_STREAMS, TUNING_STREAMS, Stream, load_stream

STARTS = 4
FEWEST_VALUES = 10  # A column with fewer values is a code, which is neither shifted nor rounded.
LONGEST_TRIAL = 30


def to_own_values(cells: np.ndarray, usual: pd.Series) -> np.ndarray:
    """Round each cell within the reference's range to the nearest value that the reference has."""
    known = np.unique(usual.dropna())
    nearest = known[np.searchsorted((known[1:] + known[:-1]) / 2, cells)]
    return np.where((known[0] <= cells) & (cells <= known[-1]), nearest, cells)


def changes(
    cells: np.ndarray, usual: pd.Series, window: int, promised: float | None, sign: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each change, and the changed cells for as many windows as its trial lasts."""
    spread, first, elapsed = usual.std(), cells[: HORIZON * window], np.arange(len(cells)) / window
    if promised:
        yield (
            "The promised shift, among the column's own values",
            to_own_values(first + sign * promised * spread, usual),
        )
    yield "+ 0.5 s.d., among the column's own values", to_own_values(first + 0.5 * spread, usual)
    for windows in 30, 90:
        yield f"A creep of 2 s.d. in {windows} windows", cells + sign * 2 * spread * elapsed / windows
    yield "+ 0.02 s.d.", first + 0.02 * spread
    yield "Rounded to at most 0.1 s.d.", first.round(int(np.ceil(-np.log10(spread / 10))))


def trials(stream: Stream, seed: int) -> Iterator[dict]:
    monitor, size = Latentwatch(stream), stream.window
    states, untouched, _ = run(monitor, monitor.measure(cut(stream.live, size)))
    rng = np.random.default_rng([seed, zlib.crc32(stream.name.encode())])
    for column, promised in monitor.reference.manifest.smallest_shifts.items():
        if column == stream.hour or stream.reference[column].nunique() < FEWEST_VALUES:
            continue
        for trial, start in enumerate(rng.choice(len(states) - LONGEST_TRIAL, STARTS, replace=False).tolist()):
            rows = stream.live[start * size : (start + LONGEST_TRIAL) * size]
            cells, usual = rows[column].to_numpy(float), stream.reference[column]
            for name, changed in changes(cells, usual, size, promised, (-1) ** trial):
                faulty = rows[: len(changed)].assign(**{column: changed})
                opened = run(monitor, monitor.measure(cut(faulty, size)), states[start], start)[1]
                opened = [one for one in opened if one.window not in {other.window for other in untouched}]
                critical = [one for one in opened if one.severity == "critical"]
                yield {"change": name, "stream": stream.name, "column": column, "start": start} | {
                    "Any incident": bool(opened),
                    "A critical one": bool(critical),
                    "One that names the column": any(column in one.columns[:2] for one in opened),
                    "A critical one that does": any(column in one.columns[:2] for one in critical),
                }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    options.add_argument("--only", nargs="+", default=TUNING_STREAMS + HELD_OUT_STREAMS)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--save", type=Path, help="a CSV file for the trials")
    arguments = options.parse_args()
    streams = (load_stream(arguments.data, name) for name in arguments.only)
    records = pd.DataFrame([record for stream in streams for record in trials(stream, arguments.seed)])
    if arguments.save:
        records.to_csv(arguments.save, index=False)
    outcomes = list(records.select_dtypes(bool))
    print("| Change | Trials | " + " | ".join(outcomes) + " |\n|" + " --- |" * (2 + len(outcomes)))
    for name, group in records.groupby("change", sort=False):
        print(f"| {name} | {len(group)} | " + " | ".join(f"{share:.0%}" for share in group[outcomes].mean()) + " |")


if __name__ == "__main__":
    main()
