from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import latentwatch
from latentwatch.flows import FLOWS
from latentwatch.flows.autoencoder import Autoencoder
from latentwatch.service.runtime.embedded_redis import private_redis
from support.samples import WINDOW, customers

settings.register_profile(
    "quick",
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
# Even derandomised, it draws on the literals of whichever of our modules earlier tests have imported.
providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def churn():
    return latentwatch.fit(customers(4000, seed=0), window=WINDOW, ignore=["churned"])


@pytest.fixture(scope="session")
def models(tmp_path_factory, churn):
    folder = tmp_path_factory.mktemp("models")
    churn.save(folder / "churn")
    return folder


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with private_redis(tmp_path_factory.mktemp("state")) as (url, _):
        yield url


@pytest.fixture
def brief_training(monkeypatch):
    """For tests of what must hold however well a model is trained."""
    for model in *FLOWS.values(), Autoencoder:
        if model.schedule:
            monkeypatch.setattr(model, "schedule", replace(model.schedule, steps=25))
