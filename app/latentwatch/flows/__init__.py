"""Provide normalising flows, which are invertible maps from rows to latents that are close to N(0, I)."""

from latentwatch.flows.affine import Whiten
from latentwatch.flows.base import Flow
from latentwatch.flows.selection import FLOWS, TrainedFlow, train_flow
from latentwatch.flows.training import Schedule, Trainer

__all__ = ["FLOWS", "Flow", "Schedule", "TrainedFlow", "Trainer", "Whiten", "train_flow"]
