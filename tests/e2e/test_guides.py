"""Follow each guide from its page, as its reader would, until the webhook has the alert."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from latentwatch.service.runtime.harness import LocalReceiver, free_port, wait_for
from support import ROOT

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))


def without_figures(text):
    """Estimates may differ in their last digit, and a table pads its cells."""
    return re.sub(r"\d[\d.,]*", "#", " ".join(text.split()))


class Reader:
    """Two terminals in one folder. The second one runs the service."""

    def __init__(self, folder, stack, webhook):
        self.folder, self.stack, self.exports, self.service = folder, stack, "", None
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "500",
            "LATENTWATCH_PORT": str(port),
            "LATENTWATCH_URL": self.url,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "300",
            "WEBHOOK_URL": webhook,
            "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}",
        }

    def run(self, script):
        script, place = script.replace("http://127.0.0.1:8000", self.url), {"cwd": self.folder, "env": self.environment}
        printed = ""
        if script.startswith("latentwatch serve"):
            self.service = self.stack.enter_context(subprocess.Popen(["sh", "-c", f"exec {script}"], **place))
            self.stack.callback(self.service.terminate)
        else:
            printed = subprocess.check_output(["sh", "-ec", self.exports + script], text=True, **place)
            self.exports += "".join(re.findall(r"(?m)^export .*\n", script))
        wait_for(lambda: not self.service or self.service_is_idle(), "the service")
        return printed

    def service_is_idle(self):
        assert self.service.poll() is None
        with suppress(httpx.TransportError):
            for one in httpx.get(f"{self.url}/v1/monitors", trust_env=False).json()["monitors"]:
                assert not (one["change"] or {}).get("error")
                if one["backlog_windows"] or (one["learning"] and one["rows_total"]):
                    return False
            return True
        return False


@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.stem)
def test_a_guide_leads_to_the_alert_that_it_shows(guide, tmp_path):
    page = guide.read_text()
    file_names = iter(re.findall(r"Save this[^`]* as `(\w+\.py)`", page))
    with LocalReceiver() as receiver, ExitStack() as stack:
        reader = Reader(tmp_path, stack, receiver.url)
        for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
            if language == "python":
                (tmp_path / next(file_names)).write_text(block)
            elif language == "sh" and not block.startswith("make install"):
                print(printed := reader.run(block))
            elif language == "text":
                assert without_figures(shown := block) in without_figures(printed)
        alert = receiver.event(0)
        assert alert["type"] == "drift.started"
        assert without_figures("{severity}: {summary}".format(**alert["data"])).startswith(without_figures(shown))
