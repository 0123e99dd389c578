"""The example of docs/object-stores.md, and then the life cycle and an outage on its service."""

import os
import shlex
import signal
import subprocess
import sys

from latentwatch.cli.monitors import MonitorsClient
from latentwatch.service.runtime.harness import LocalService, wait_for
from latentwatch.service.runtime.settings import read_settings
from support.pages import example
from support.serving import gauges


def test_the_example_runs_and_its_service_learns_restores_and_outlasts_an_outage(s3, bucket_url, tmp_path):
    gauges(600, 0).to_csv(tmp_path / "train.csv", index=False)
    text = example("object-stores.md", "sh").replace("s3://models/production", bucket_url)
    fit, check, serve = map(shlex.split, text.splitlines())
    for command in [*fit, "--flow=identity", "--detector=god2ks", "--window=20"], check:
        result = subprocess.run([sys.executable, "-P", "-m", *command], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    assert serve == ["latentwatch", "serve", "--models", bucket_url]

    with LocalService(bucket_url, tmp_path / "state") as service:

        def send(name, rows):
            body = {"rows": gauges(rows, 1).to_dict("records")}
            service.http.post(f"/v1/monitors/{name}/rows", json=body).raise_for_status()

        client = MonitorsClient(service.url, None)
        client.learn("new", {"rows": 200, "window": 20, "flow": "identity", "detector": "god2ks"})
        send("new", 200)
        wait_for(lambda: service.get("new")["change"] and service.get("new")["change"]["state"] == "done", "the fit")
        learned = service.get("new")["reference"]
        client.remove("new")
        client.publish("churn", f"{bucket_url}/.removed/new")
        assert service.get("churn")["reference"] == learned
        client.roll_back("churn", None)
        send("churn", 20)
        assert service.settled("churn")["latest"]["reference"] != learned

        os.kill(s3.child.process.pid, signal.SIGSTOP)
        try:
            refusal = service.http.delete("/v1/monitors/churn")
            send("churn", 20)
            assert service.settled("churn")["windows_total"] == 2
            assert service.is_ready()
        finally:
            os.kill(s3.child.process.pid, signal.SIGCONT)
        assert (refusal.status_code, refusal.json()["error"].startswith(f"cannot reach {bucket_url}")) == (503, True)


def test_a_url_in_the_config_file_is_not_taken_for_a_folder(tmp_path):
    (tmp_path / "serve.toml").write_text('models = "gs://bucket/models"')
    assert read_settings(tmp_path / "serve.toml", {}).models == "gs://bucket/models"
