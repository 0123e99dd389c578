"""Hold all that a reference knows about the user's model, and add it to verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from latentwatch.alarms.cost import with_dependence
from latentwatch.core.array_encoding import load_array, save_array
from latentwatch.core.quality import ModelFacts, Performance
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.quality.estimator import Estimator, make_records, slice_codes
from latentwatch.detection.quality.inputs import Inputs
from latentwatch.detection.quality.outputs import read_outputs
from latentwatch.detection.quality.surrogate import Surrogate

STORED_AS = "Quality"  # This group has one tensor, "model", which holds the bytes of a `QualityModel`.


@dataclass(frozen=True, eq=False)
class QualityModel:
    """Describe the user's model. The names of the fields, at every level, are stored.

    Attributes:
        schema: The schema of the rows that it reads.
        outputs: The monitored values that hold the model's output.
        inputs: The inputs that the other parts read.
        surrogate: An imitation of the model.
        estimator: What was fitted on labels, if the reference had them.
    """

    schema: Schema
    outputs: tuple[str, ...]
    inputs: Inputs
    surrogate: Surrogate
    estimator: Estimator | None = None

    def to_array(self) -> np.ndarray:
        """Return the bytes that are saved. They are MessagePack, and cannot hold code."""
        return np.frombuffer(bytearray(msgspec.msgpack.encode(self, enc_hook=_stored)), np.uint8)

    @classmethod
    def from_array(cls, saved: np.ndarray) -> Self:
        """Build the model from what `to_array` returned."""
        return msgspec.msgpack.decode(saved.tobytes(), type=cls, dec_hook=load_array)

    def for_schema(self, schema: Schema) -> Self:
        """Return this model for a refit, which may have left some inputs out."""
        return replace(self, schema=schema, inputs=self.inputs.for_schema(schema))

    @cached_property
    def facts(self) -> ModelFacts:
        """Return what the alarm rule needs to know."""
        dependence = dict(zip(self.inputs.names, self.surrogate.dependence.round(4).tolist(), strict=True))
        spreads = self.estimator.spreads if self.estimator else {}
        return ModelFacts(self.outputs, dependence, self.surrogate.explained, spreads)

    def estimate(self, windows: Sequence[Batch]) -> list[Performance]:
        """Estimate the metrics of each window. The reference must have had labels."""
        assert self.estimator is not None
        batch = Batch.join(windows)
        bins, beyond = self.inputs(batch)
        odd = (coverage := self.estimator.coverage).unseen(bins, beyond)
        if not self.inputs.left_out[coverage.relevant].any():  # A stand-in would not go with the other inputs.
            odd |= coverage.unusual(bins) | self.surrogate.disagrees(self.schema, batch, bins)
        return self.estimator(read_outputs(self.estimator.task, self.schema, batch), bins, odd, list(map(len, windows)))

    def add_to(self, verdicts: Sequence[Verdict], windows: Sequence[Batch]) -> list[Verdict]:
        """Give each judged verdict its estimates, and say how much the prediction depends on each changed input."""
        judged = [position for position, verdict in enumerate(verdicts) if verdict.status == "judged"]
        estimates = self.estimate([windows[position] for position in judged]) if self.estimator and judged else []
        by_position, results = dict(zip(judged, estimates, strict=False)), list(verdicts)
        for position in judged:
            verdict = verdicts[position]
            if self.estimator and verdict.gross and not self._reads_all(verdict):
                by_position[position] = self.estimator.unknown("most rows lie far outside the reference")
            features = tuple(with_dependence(feature, self.facts) for feature in verdict.features)
            results[position] = replace(
                verdict, features=features, performance=by_position.get(position), model=self.facts
            )
        return results

    def _reads_all(self, verdict: Verdict) -> bool:
        """Say whether the coverage can see every column that changed. It cannot see text or photos, for example."""
        changed = [one.name for one in verdict.features if one.change] or [one.name for one in verdict.features[:1]]
        return all(name in self.facts.dependence or name in self.outputs for name in changed)

    def records(
        self, windows: Sequence[Batch], first_row: int, first_window: int, times: Sequence[float | None]
    ) -> np.ndarray:
        """Return what to keep of each row of successive windows until its label arrives, as an array of `RECORD`.

        Args:
            windows: The rows of each window. The reference must have had labels.
            first_row: The number of the first row in the monitor's traffic.
            first_window: The number of the first window.
            times: The time of each window, in Unix seconds or None.
        """
        assert self.estimator is not None
        task, labels, batch = self.estimator.task, self.estimator.labels, Batch.join(windows)
        outputs, own = read_outputs(task, self.schema, batch), np.arange(len(windows)).repeat(list(map(len, windows)))
        records = make_records(task, labels, outputs, labels(task, outputs, self.inputs(batch)[0]), own)
        records["row"], records["window"] = first_row + np.arange(len(batch)), first_window + own
        records["time"] = np.array(times, np.float64)[own]
        records["slices"] = slice_codes(self.estimator.baseline.slices, self.schema.categorical, batch)
        return records


def _stored(value: np.ndarray | str) -> bytes | str:
    """Encode what msgspec cannot: an array, or a column's note that names an option, which is a subclass of str."""
    return str(value) if isinstance(value, str) else save_array(value)
