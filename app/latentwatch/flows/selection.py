"""List the flows by name, and choose the best one for some rows."""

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

_WORTHWHILE_NATS = 0.02  # For each row. Chosen by hand: a smaller gain is not worth slower scoring.


@dataclass(frozen=True, slots=True)
class TrainedFlow:
    """The flow that was chosen, with the losses of all that were tried."""

    name: str
    flow: Flow
    losses: dict[str, float]  # The mean negative log-likelihood of held-out rows, by the flow's name.


def _candidates(shape: Shape) -> list[str]:
    """Return the flows that "auto" tries for this shape, the simplest first."""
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
    """Train a flow. For "auto", train those that suit the shape and keep the best by held-out likelihood.

    Args:
        name: A key of `FLOWS`, or "auto".
        rows: The flow's inputs, with shape (rows, width).
        seed: Fixes the initial weights and the minibatches.
        progress: Is called with the share of a flow's training that is done.
        shape: The grid on which a row's values lie. By default a row is flat.
        seconds: A budget in time for all candidates together. By default each has a budget in steps.
    """
    shape, started = shape or rows.shape[1], time.monotonic()
    training, held_out = hold_out(rows)
    losses: dict[str, float] = {}
    best = whiten = None
    for candidate in _candidates(shape) if name == "auto" else [name]:
        flow = FLOWS[candidate](shape).to(rows.device)
        left = seconds and max(1e-3, seconds - (time.monotonic() - started))
        trainer = Trainer(torch.Generator().manual_seed(seed), progress, left)
        try:
            if isinstance(flow, RealNVP):
                flow.fit(training, held_out, trainer, whiten)
            else:
                flow.fit(training, held_out, trainer)
            if not math.isfinite(loss := mean_loss(flow, held_out)):
                raise Diverged(f"the {candidate} flow gives some held-out rows no finite likelihood")
        except Diverged:
            if best is None:
                raise
            continue
        losses[candidate], whiten = loss, flow if isinstance(flow, Whiten) else whiten
        if best is None or loss < losses[best.name] - _WORTHWHILE_NATS:
            best = TrainedFlow(candidate, flow.requires_grad_(False), losses)
    assert best is not None
    return best
