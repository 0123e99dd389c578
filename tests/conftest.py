"""Give every test a time limit, make property tests repeatable, and share a few fixtures."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import latentwatch
from latentwatch.flows import FLOWS
from latentwatch.flows.autoencoder import Autoencoder
from latentwatch.service.runtime.embedded_redis import private_redis
from support import ROOT
from support.buckets import bucket_url, s3  # noqa: F401
from support.samples import WINDOW, customers

# Seconds for one test with its fixtures. They catch a hang, so they allow for a busy machine and for numba's compiling.
TIME_LIMITS = {"unit": 120, "integration": 400, "e2e": 600}

settings.register_profile(
    "quick",
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
# Hypothesis draws on the literals of the modules that earlier tests have imported, and has no setting against that.
# pyproject.toml bounds its version, and this line stops the run if the private function is gone.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", providers.Constants)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(TIME_LIMITS[item.path.relative_to(ROOT / "tests").parts[0]]))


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
