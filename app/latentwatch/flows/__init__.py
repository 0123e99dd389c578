"""Invertible maps from rows to latents that are close to N(0, I), and their training."""

from latentwatch.flows.affine import Identity, Whiten
from latentwatch.flows.base import Flow
from latentwatch.flows.choice import FLOWS, TrainedFlow, train_flow
from latentwatch.flows.realnvp import RealNVP

__all__ = ["FLOWS", "Flow", "Identity", "RealNVP", "TrainedFlow", "Whiten", "train_flow"]
