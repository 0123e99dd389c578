"""The flows by name, and the choice among them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentwatch.flows.affine import Identity, Whiten
from latentwatch.flows.base import Flow, Progress
from latentwatch.flows.realnvp import RealNVP
from latentwatch.flows.training import hold_out, mean_loss

FLOWS: dict[str, type[Flow]] = {"identity": Identity, "whiten": Whiten, "realnvp": RealNVP}  # simplest first


_WORTHWHILE_NATS = 0.02  # per row: a smaller gain does not pay for slower scoring


@dataclass(frozen=True, slots=True)
class TrainedFlow:
    name: str
    flow: Flow
    losses: dict[str, float]  # held-out negative log-likelihood per row, for each flow tried


def train_flow(name: str, rows: Tensor, seed: int, progress: Progress = lambda done: None) -> TrainedFlow:
    """Train the named flow, or for "auto" all of them, keeping the best by held-out likelihood."""
    training, held_out = hold_out(rows)
    losses: dict[str, float] = {}
    best = None
    for candidate in FLOWS if name == "auto" else [name]:
        flow = FLOWS[candidate](rows.shape[1]).to(rows.device)
        flow.learn(training, held_out, torch.Generator().manual_seed(seed), progress)
        losses[candidate] = mean_loss(flow, held_out)
        if best is None or losses[candidate] < losses[best.name] - _WORTHWHILE_NATS:
            best = TrainedFlow(candidate, flow.requires_grad_(False), losses)
    assert best is not None
    return best
