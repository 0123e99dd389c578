from dataclasses import replace

import pytest
from hypothesis import settings

import latentwatch
from latentwatch.flows import FLOWS
from latentwatch.flows.autoencoder import Autoencoder
from samples import WINDOW, customers

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def churn():
    return latentwatch.fit(customers(4000, seed=0), window=WINDOW, ignore=["churned"])


@pytest.fixture(scope="session")
def models(tmp_path_factory, churn):
    folder = tmp_path_factory.mktemp("models")
    churn.save(folder / "churn")
    return folder


@pytest.fixture
def brief_training(monkeypatch):
    """For tests of what must hold however well a model is trained."""
    for model in *FLOWS.values(), Autoencoder:
        if model.schedule:
            monkeypatch.setattr(model, "schedule", replace(model.schedule, steps=25))
