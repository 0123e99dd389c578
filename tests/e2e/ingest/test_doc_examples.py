"""The examples in docs/integrations, run from the pages themselves."""

import re
import subprocess
import sys

import pytest
import yaml

from latentwatch.service.ingest import limits
from support import ROOT
from support.bodies import LOGGED, post, rows_total

from .test_client import ENVIRONMENT

PAGES = ROOT / "docs" / "integrations"
ROWS_SENT = {"contents": 0, "client": 3, "model-servers": 13, "bulk": 4}
TESTED_ELSEWHERE = "kafka", "opentelemetry"  # These need a service of their own.
RUN_HERE = [page for page in sorted(PAGES.glob("*.md")) if page.stem not in TESTED_ELSEWHERE]
CALL_THE_APP = """
from fastapi.testclient import TestClient
with TestClient(app) as model:
    assert model.post("/predict", json={"age": 41, "plan": "basic"}).json() == {"churn": 0.12}
"""


def run_examples(page, service):
    text = page.read_text().replace("localhost:8000", service.url.removeprefix("http://"))

    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)

    if program := "\n".join(blocks("python")):
        program += CALL_THE_APP * ("app = " in program)
        subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, check=True, timeout=120)
    for script in blocks("sh"):
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], check=True, timeout=120)
    for block in blocks("yaml"):
        settings = yaml.safe_load(block)
        logger = (settings.get("graph") or settings["spec"]["predictor"])["logger"]
        route = logger["url"].removeprefix("http://latentwatch:8000")
        assert route.startswith("/")
        post(service, route, "", {"instances": [[41, "pro"]]}, LOGGED).raise_for_status()


@pytest.mark.parametrize(
    ("page", "rows"),
    [*((page, ROWS_SENT[page.stem]) for page in RUN_HERE), (ROOT / "client" / "README.md", 1)],
    ids=lambda value: getattr(value, "stem", ""),
)
def test_a_pages_examples_deliver_their_rows(service, page, rows):
    before = rows_total(service, "churn")
    run_examples(page, service)
    assert rows_total(service, "churn") == before + rows


def test_the_stated_limits_are_the_real_ones():
    page = (PAGES / "bulk.md").read_text()
    assert [name for name, value in vars(limits).items() if name[:4] == "MAX_" and f"| {value:,} " not in page] == []
