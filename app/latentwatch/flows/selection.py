"""The flows by name, and the choice among them."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from latentwatch.flows.affine import Identity, Whiten
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.couplings import RealNVP, Spline
from latentwatch.flows.glow import Glow
from latentwatch.flows.paper_realnvp import PaperRealNVP
from latentwatch.flows.training import Diverged, Progress, Trainer, hold_out, mean_loss

FLOWS: dict[str, type[Flow]] = {
    "identity": Identity,
    "whiten": Whiten,
    "realnvp": RealNVP,
    "spline": Spline,
    "glow": Glow,
    "paper-realnvp": PaperRealNVP,
}

_WORTHWHILE_NATS = 0.02  # per row: a smaller gain does not pay for slower scoring


@dataclass(frozen=True, slots=True)
class TrainedFlow:
    name: str
    flow: Flow
    losses: dict[str, float]  # held-out negative log-likelihood per row, for each flow tried


def _candidates(shape: Shape) -> list[str]:
    """Simplest first."""
    return ["identity", "whiten", "realnvp"] if isinstance(shape, int) else ["whiten", "glow"]


def train_flow(
    name: str,
    rows: Tensor,
    seed: int,
    progress: Progress = lambda done: None,
    *,
    shape: Shape | None = None,
    seconds: float | None = None,
) -> TrainedFlow:
    """Train the named flow, or for "auto" those that suit the shape, keeping the best by held-out likelihood."""
    shape, started = shape or rows.shape[1], time.monotonic()
    training, held_out = hold_out(rows)
    losses: dict[str, float] = {}
    best = None
    for candidate in _candidates(shape) if name == "auto" else [name]:
        flow = FLOWS[candidate](shape).to(rows.device)
        left = seconds and max(1e-3, seconds - (time.monotonic() - started))
        try:
            flow.fit(training, held_out, Trainer(torch.Generator().manual_seed(seed), progress, left))
            if not math.isfinite(loss := mean_loss(flow, held_out)):
                raise Diverged(f"the {candidate} flow gives some held-out rows no finite likelihood")
        except Diverged:
            if best is None:
                raise
            continue
        losses[candidate] = loss
        if best is None or loss < losses[best.name] - _WORTHWHILE_NATS:
            best = TrainedFlow(candidate, flow.requires_grad_(False), losses)
    assert best is not None
    return best
