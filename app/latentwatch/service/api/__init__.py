"""The HTTP service. It never imports torch, and scores nothing."""

from latentwatch.service.api.app import create_app
from latentwatch.service.api.service import Service

__all__ = ["Service", "create_app"]
