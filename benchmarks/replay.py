"""Replay recorded streams with pipeline faults, and count those that a new incident names within six windows.

A fault is named if the incident has its column among the first two. Each fault starts at eight random windows.
"""

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from replay_monitors import MONITORS, Monitor, Opened
from replay_streams import (
    HELD_OUT_FAULTS,
    HELD_OUT_STREAMS,
    TUNING_STREAMS,
    Stream,
    faults_of,
    faulty_slice,
    load_stream,
    with_drift,
    with_fault,
)

STARTS, HORIZON = 8, 6
DRIFT_WINDOWS = 30


def cut(rows: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def run(monitor: Monitor, results: list, state: object = None, first: int = 0) -> tuple[list, list[Opened], list[int]]:
    """Return the state before each window, the incidents, and the number that are open before each window."""
    states, incidents, open_counts = [state], [], [0]
    for number, result in enumerate(results, first):
        state, opened, count = monitor.advance(state, number, result)
        states.append(state)
        incidents += opened
        open_counts.append(count)
    return states, incidents, open_counts


def trials(stream: Stream, faults: list[str], seed: int) -> Iterator[tuple[str, str, int, np.random.Generator]]:
    """Yield each trial's fault, column, first window and generator. Every monitor gets the same ones."""
    for fault in faults:
        rng = np.random.default_rng([seed, zlib.crc32(f"{stream.name} {fault}".encode())])
        for start in rng.choice(len(stream.live) // stream.window - HORIZON + 1, STARTS, replace=False).tolist():
            column = stream.hour if fault == "hour + 6" else rng.choice(stream.targets)
            yield fault, str(column), start, np.random.default_rng([seed, start])


def replay(stream: Stream, monitor: Monitor, faults: list[str], seed: int) -> tuple[list[dict], list[Opened]]:
    """Return a record of each trial, and the incidents of the untouched stream."""
    records, untouched, size = [], [], stream.window
    for drift, live in (False, stream.live), (True, with_drift(stream, DRIFT_WINDOWS)):
        states, incidents, open_counts = run(monitor, monitor.measure(cut(live, size)))
        untouched = untouched if drift else incidents
        for fault, column, start, rng in trials(stream, faults, seed):
            if drift and start < DRIFT_WINDOWS:
                continue
            rows = with_fault(stream, live[start * size : (start + HORIZON) * size], fault, column, rng)
            opened = run(monitor, monitor.measure(cut(rows, size)), states[start], start)[1]
            naming = [incident for incident in opened if column in incident.columns[:2]]
            first = naming[0] if naming else None
            in_slice = first is not None and fault == "× 1.609 in a slice"
            records.append(
                {"stream": stream.name, "fault": fault, "column": column, "start": start, "drift": drift}
                | {
                    "was_open": open_counts[start] > 0,
                    "delay": first.window - start + 1 if first else np.inf,
                    "critical": float(first.severity == "critical") if first else np.nan,
                    "right_slice": float(first.slice == faulty_slice(stream)) if in_slice else np.nan,
                    "false_slice": float(first.slice is not None) if first and not in_slice else np.nan,
                    "incidents": len(opened),
                    "by_chance": any(column in i.columns[:2] and 0 <= i.window - start < HORIZON for i in incidents),
                }
            )
    return records, untouched


def report(records: pd.DataFrame) -> None:
    held_out_stream, held_out_fault = records.stream.isin(HELD_OUT_STREAMS), records.fault.isin(HELD_OUT_FAULTS)
    tuned = records[~held_out_stream & ~held_out_fault]
    groups = {
        **dict(list(records[~held_out_fault].groupby("stream", sort=False))),
        **dict(list(records.groupby("fault", sort=False))),
        "**Tuned on**": tuned,
        "**Held-out streams**": records[held_out_stream & ~held_out_fault],
        "**Held-out faults**": records[held_out_fault],
        "**All**": records,
    }
    titles = "", "Trials", "Named in 6", "In 3", "Critical", "Right slice", "False slice", "Named with no fault"
    titles += "Late starts: named", "With a drift", "Incident was open"
    print("\n| " + " | ".join(titles) + " |\n|" + " --- |" * len(titles))
    for name, group in groups.items():
        plain, drifted = group[~group.drift], group[group.drift]
        shares = [plain.delay <= HORIZON, plain.delay <= 3, plain.critical, plain.right_slice, plain.false_slice]
        shares += [
            plain.by_chance,
            plain.delay[plain.start >= DRIFT_WINDOWS] <= HORIZON,
            drifted.delay <= HORIZON,
            drifted.was_open,
        ]
        if len(plain):
            cells = (f"{share.mean():.0%}" if share.notna().any() else "" for share in shares)
            print(f"| {name} | {len(plain)} | " + " | ".join(cells) + " |")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    options.add_argument("--monitor", default="latentwatch", choices=list(MONITORS))
    options.add_argument("--only", nargs="+", default=TUNING_STREAMS + HELD_OUT_STREAMS)
    options.add_argument("--tuning", action="store_true", help="leave out the held-out streams and faults")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--save", type=Path, help="a CSV file for the trials")
    arguments = options.parse_args()
    records, left_out = [], HELD_OUT_STREAMS + HELD_OUT_FAULTS if arguments.tuning else []
    for name in (name for name in arguments.only if name not in left_out):
        stream = load_stream(arguments.data, name)
        faults = [fault for fault in faults_of(stream) if fault not in left_out]
        some, incidents = replay(stream, MONITORS[arguments.monitor](stream), faults, arguments.seed)
        records += some
        critical = sum(incident.severity == "critical" for incident in incidents)
        print(f"{name}, untouched: {critical} critical, {len(incidents) - critical} warnings", flush=True)
        for incident in incidents[:12]:
            when = f" ({stream.live.time[incident.window * stream.window]:%Y-%m-%d})" if stream.time else ""
            print(f"  window {incident.window}{when}, {incident.severity}: {incident.summary[:150]}")
    if arguments.save:
        pd.DataFrame(records).to_csv(arguments.save, index=False)
    report(pd.DataFrame(records))


if __name__ == "__main__":
    main()
