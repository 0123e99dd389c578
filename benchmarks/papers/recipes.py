"""The recipes in models/, and training a flow by one."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from common import ROOT
from latentwatch.compute.devices import choose_device
from latentwatch.flows import FLOWS, Flow, Schedule, Trainer

JIANG, HAGEN = (tomllib.loads((ROOT / "models" / f"{name}.toml").read_text()) for name in ("jiang_2022", "hagen_2020"))
DEVICE = choose_device("auto")


@dataclass(frozen=True)
class Run:
    data: Path
    setting: str


def train(run: Run, kind: str, recipe: dict, rows: Tensor, shape: int | tuple[int, ...]) -> Flow:
    """`kind` is realnvp or glow."""
    batch, effort = JIANG[kind]["batch"], recipe[run.setting]
    steps = effort.get("steps") or effort["epochs"] * len(rows) // batch
    schedule = Schedule(steps=steps, batch=batch, rate=effort["rate"], weight_decay=1e-6, check_every=500, plain=True)
    flow = FLOWS[JIANG[kind]["flow"]](shape, **recipe["layers"]).to(DEVICE)
    flow.fit(rows, rows[:batch], Trainer(torch.Generator().manual_seed(0), schedule=schedule))
    return flow.requires_grad_(False)
