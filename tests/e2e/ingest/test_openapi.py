"""Send good and bad requests that schemathesis makes from the OpenAPI spec, and check the replies against it."""

import subprocess
import sys

# Random names would only ever meet a 404.
SETTINGS = """
hooks = "raw_bodies.py"
parameters = {"path.name" = "fuzzed", "query.wait" = 0}

[[operations]]
include-name = "DELETE /v1/monitors/{name}"
parameters = {"path.name" = "doomed"}

[[operations]]
include-name = "POST /v1/monitors/{name}/learn"
parameters = {"path.name" = "doomed"}
"""
HOOKS = """
import schemathesis
schemathesis.serializer.alias(["application/zip", "application/x-npy"], "application/octet-stream")
schemathesis.serializer.alias("application/x-protobuf", "application/octet-stream")
schemathesis.serializer.alias(["application/x-ndjson", "text/csv"], "text/plain")
"""


def test_every_made_up_request_gets_a_reply_that_matches_the_spec_and_no_5xx(service, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    (tmp_path / "raw_bodies.py").write_text(HOOKS)
    options = "--checks=not_a_server_error,status_code_conformance,response_schema_conformance"
    options += " --phases=examples,fuzzing --max-examples=20 --seed=0 --request-timeout=60"
    options += " --max-redirects=0 --suppress-health-check=all --generation-database=none --no-shrink"
    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    status = service.get("fuzzed")
    assert min(status["rows_total"], status["rejected_requests_total"]) > 0
