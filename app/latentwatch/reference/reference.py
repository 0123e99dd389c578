"""A fitted reference, and the testing of windows against it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import BadInput
from latentwatch.flows import FLOWS, Flow
from latentwatch.manifest import Manifest, read_manifest
from latentwatch.records import MIN_WINDOW, Verdict
from latentwatch.reference import storage
from latentwatch.reference.calibration import Calibration
from latentwatch.reference.detectors import DETECTORS
from latentwatch.reference.encoding import Encoder, Latents, Scaling
from latentwatch.reference.explain import Explainer
from latentwatch.reference.levels import Leveller
from latentwatch.reference.panel import Panel
from latentwatch.schema import Batch
from latentwatch.schema.cells import read_ids
from latentwatch.schema.frames import batch_from

P_FLOOR = 1e-12

_CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 26}  # rows × (columns + directions): the cache, or the card


class Reference:
    """Made by `latentwatch.fit` or `latentwatch.load`."""

    def __init__(
        self,
        manifest: Manifest,
        encoder: Encoder,
        flow: Flow,
        panel: Panel,
        calibration: Calibration,
        leveller: Leveller,
    ) -> None:
        self.manifest = manifest
        self._encoder, self._flow, self._panel, self._calibration = encoder, flow, panel, calibration
        self._plain = manifest.flow == "identity" and DETECTORS[manifest.detector].is_plain
        self._leveller = leveller
        self._explainer = Explainer(encoder, panel)

    def __repr__(self) -> str:
        m = self.manifest
        return f"<Reference {m.version}: {m.rows:,} rows, detector {m.detector}, flow {m.flow}, window {m.window}>"

    def test(self, rows: Any, ids: Iterable[Any] | None = None) -> Verdict:
        """Test any number of rows as one window. `ids` name them in `Verdict.unusual_rows`."""
        batch = batch_from(self.manifest.schema, rows)
        if ids is not None:
            batch = Batch(batch.numbers, batch.categories, read_ids(list(ids), len(batch)))
        return self.test_many([batch])[0]

    @torch.inference_mode()
    def test_many(self, windows: Iterable[Any]) -> list[Verdict]:
        """Test a list of windows, or one array of shape (windows, rows, ...), in one batch."""
        if isinstance(windows, str | Path) or hasattr(windows, "columns"):
            raise BadInput("test_many takes a list of windows; use test for a single one")
        batches = [batch_from(self.manifest.schema, window) for window in windows]
        by_size = defaultdict(list)
        for position, batch in enumerate(batches):
            by_size[len(batch)].append(position)
        verdicts = {}
        chunk_rows = _CHUNK_CELLS.get(self._encoder.device.type, 1 << 24) // (
            self.manifest.schema.width + 200
        )
        for size, positions in by_size.items():
            step = max(1, chunk_rows // max(1, size))
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                verdicts.update(
                    zip(some, self._test_equal([batches[position] for position in some]), strict=True)
                )
        return [verdicts[position] for position in range(len(batches))]

    def _test_equal(self, batches: list[Batch]) -> list[Verdict]:
        size, version = len(batches[0]), self.manifest.version
        if size < MIN_WINDOW:
            return [Verdict(rows=size, reference=version, status="too_small")] * len(batches)
        rows = self._encoder(Batch.join(batches), size)
        latents = Latents(*self._flow(self._encoder.flow_inputs(rows, plain=self._plain)))
        measured = self._panel.measure(rows, latents)
        readings = self._panel.read(measured)
        judgement = self._calibration.judge(readings, size)
        grossness = self._panel.grossness(measured)
        # Ranks stop at the edge of the reference. Beyond it, even a Cauchy tail thins as fast as this.
        surprise, gross = judgement.surprise + grossness, grossness > 0
        p_values = np.exp(-surprise).clip(P_FLOOR, 1)
        drift = p_values <= self.manifest.alpha
        suspect = drift | gross | (judgement.evidence > 0)
        levels = self._leveller(rows)
        explanations = self._explainer(batches, rows, measured, judgement.channels, readings.spans, suspect)
        return [
            Verdict(
                rows=size,
                reference=version,
                score=float(surprise[i]) / math.log(10),
                p_value=float(p_values[i]),
                drift=bool(drift[i]),
                effect=float(judgement.effect[i]),
                approximate=bool(judgement.approximate),
                features=explanation.features,
                summary=explanation.summary,
                unusual_rows=explanation.unusual_rows,
                evidence=float(judgement.evidence[i]),
                weight=judgement.weight,
                gross=bool(gross[i]),
                levels=levels[i],
            )
            for i, explanation in enumerate(explanations)
        ]

    def save(self, folder: str | Path) -> None:
        """Write a manifest and a safetensors file into `folder`, replacing any reference there."""
        storage.write(Path(folder), self.manifest, self.tensors())

    def tensors(self) -> dict[str, Tensor]:
        groups: dict[str, dict[str, Any]] = {
            "scaling": vars(self._encoder.scaling),
            "flow": self._flow.state_dict(),
            "null": {name: torch.from_numpy(array) for name, array in self._calibration.arrays.items()},
        }
        for part in *self._panel.parts, self._leveller:
            groups[type(part).__name__] = {
                f.name: getattr(part, f.name) for f in fields(part) if f.name != "encoder"
            }
        return {
            f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()
        }


def load(folder: str | Path, device: str = "auto") -> Reference:
    """Open a reference that `Reference.save` or `latentwatch fit` wrote."""
    manifest, target = read_manifest(Path(folder)), choose_device(device)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in storage.read_tensors(Path(folder), manifest).items():
        group, name = key.split("/")
        groups[group][name] = tensor if group == "null" else tensor.to(target)
    encoder = Encoder(
        manifest.schema, manifest.vocabularies, Scaling(**groups["scaling"]), bursty=manifest.order == "time"
    )
    flow = FLOWS[manifest.flow](manifest.schema.width).to(target).requires_grad_(False)
    flow.load_state_dict(groups["flow"])
    detector = DETECTORS[manifest.detector]
    parts = [part(encoder, **groups[part.__name__]) for part in detector.parts(encoder)]
    panel = Panel(parts, detector.deciding, manifest.rows, manifest.bank_rows)
    calibration = Calibration({name: tensor.numpy() for name, tensor in groups["null"].items()})
    return Reference(manifest, encoder, flow, panel, calibration, Leveller(encoder, **groups["Leveller"]))


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise BadInput(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise BadInput(f"device {name!r} was asked for, but torch finds no such GPU")
    return device
