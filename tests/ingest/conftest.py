"""One live service for all of these tests."""

import shutil

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.runtime.local import LocalService


@pytest.fixture(scope="package")
def service(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("ingest")
    rng = np.random.default_rng(0)
    tables = {
        "churn": pd.DataFrame({"age": rng.integers(18, 80, 600), "plan": rng.choice(["basic", "pro"], 600)}),
        "cases": pd.DataFrame({"tier": rng.choice(["gold", "2", "1"], 600), "calls": rng.integers(0, 40, 600)}),
        "four": rng.normal(size=(600, 4)),
        "wide": rng.normal(size=(600, 64)),
    }
    for name, table in tables.items():
        reference = latentwatch.fit(table, window=50, detector="god2ks", flow="identity", projections=8)
        reference.save(folder / "models" / name)
    shutil.copytree(models / "churn", folder / "models" / "customers")
    for name in "fuzzed", "doomed":
        shutil.copytree(folder / "models" / "churn", folder / "models" / name)
    with LocalService(folder / "models", folder / "state") as service:
        yield service
