"""Send a model's inputs to latentwatch, without slowing the model."""

from latentwatch_client.backlog import Stats
from latentwatch_client.client import AsyncClient, Client
from latentwatch_client.gate import NoAnswer
from latentwatch_client.middleware import Mirror

__all__ = ["AsyncClient", "Client", "Mirror", "NoAnswer", "Stats"]
