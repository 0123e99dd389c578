"""Put the monitors that the replay benchmark compares behind one interface."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, ks_2samp

import latentwatch
from latentwatch import alarms
from replay_streams import Stream


@dataclass(frozen=True)
class Opened:
    """Describe an incident as it opened."""

    window: int
    columns: list[str]
    severity: str = "critical"  # A monitor without severities pages for everything.
    slice: dict[str, str] | None = None
    summary: str = ""


class Monitor(Protocol):
    """Define what the replay needs of a monitor. Its first state is None."""

    def measure(self, windows: list[pd.DataFrame]) -> list[Any]:
        """Return one result for each window. Windows do not affect each other."""

    def advance(self, state: Any, number: int, result: Any) -> tuple[Any, list[Opened], int]:
        """Return the next state, the incidents that opened, and a count that is above 0 while any is open."""


class Latentwatch:
    """Run the latentwatch that is on the path. To measure the first release, put its `app` folder on PYTHONPATH."""

    def __init__(self, stream: Stream) -> None:
        self.reference = latentwatch.fit(stream.reference, window=stream.window, time=stream.time)
        is_first_release = not hasattr(alarms, "evaluate")  # It has other names for the same two things.
        self.evaluate = alarms.fold if is_first_release else alarms.evaluate
        self.budget = alarms.Budget() if is_first_release else alarms.FalseAlarmBudget()

    def measure(self, windows: list[pd.DataFrame]) -> list[Any]:
        return self.reference.test_many(windows)

    def advance(self, state: Any, number: int, result: Any) -> tuple[Any, list[Opened], int]:
        scored = alarms.ScoredWindow(window=number, time=None, verdict=result)
        run = self.evaluate(state or alarms.AlarmState(), [scored], self.budget)
        return run.state, [as_opened(incident) for incident in run.changes if incident.is_open], int(run.alarms[-1])


def as_opened(incident: Any) -> Opened:
    """Convert an incident of any release. The first release has no severities or slices."""
    columns = [feature.name for feature in incident.features]
    severity, where = getattr(incident, "severity", "critical"), getattr(incident, "slice", None)
    return Opened(incident.opened_window, columns, severity, where, incident.summary)


class PerColumnAlerts:
    """Open an incident for each column that is flagged in `needed` successive windows."""

    needed = 1

    def advance(self, state: Any, number: int, result: list[str]) -> tuple[Any, list[Opened], int]:
        runs = {column: (state or {}).get(column, 0) + 1 for column in result}
        opened = [Opened(number, [column], summary=column) for column, run in runs.items() if run == self.needed]
        return runs, opened, sum(run >= self.needed for run in runs.values())


class Ks(PerColumnAlerts):
    """Test numbers by KS and categories by chi-squared, at 1% with Bonferroni's correction."""

    needed = 3

    def __init__(self, stream: Stream) -> None:
        columns = stream.reference.drop(columns="time", errors="ignore")
        self.numbers = {name: np.sort(cells.dropna()) for name, cells in columns.select_dtypes("number").items()}
        self.counts = {name: columns[name].value_counts() for name in columns if name not in self.numbers}
        self.alpha = 0.01 / columns.shape[1]

    def measure(self, windows: list[pd.DataFrame]) -> list[list[str]]:
        names = [*self.numbers, *self.counts]
        return [[name for name in names if self._p_value(name, rows[name].dropna()) < self.alpha] for rows in windows]

    def _p_value(self, name: str, cells: pd.Series) -> float:
        if cells.empty:
            return 1.0
        if name in self.numbers:
            return ks_2samp(self.numbers[name], cells.to_numpy(), method="asymp").pvalue
        return chi2_contingency(pd.concat([self.counts[name], cells.value_counts()], axis=1).fillna(0)).pvalue


class NannyMl(PerColumnAlerts):
    """Run NannyML's univariate drift, with its default methods and thresholds, in its own environment."""

    def __init__(self, stream: Stream) -> None:
        python = Path(os.environ.get("PEERS", ".tools/peers")) / "nannyml" / "bin" / "python"
        self.peer = subprocess.Popen(
            [python, "-I", Path(__file__).with_name("replay_nannyml.py"), str(stream.window)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"},
        )
        self._send(stream.reference)

    def _send(self, rows: pd.DataFrame) -> None:
        print(json.dumps(rows.drop(columns="time", errors="ignore").to_dict("list")), file=self.peer.stdin, flush=True)

    def measure(self, windows: list[pd.DataFrame]) -> list[list[str]]:
        self._send(pd.concat(windows))
        return json.loads(self.peer.stdout.readline())

    def __del__(self) -> None:
        self.peer.communicate()


MONITORS = {"latentwatch": Latentwatch, "ks": Ks, "nannyml": NannyMl}
