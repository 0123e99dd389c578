"""Install the example of docs/kubernetes.md, and run the containers that the server stored as local processes."""

import base64
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import httpx

from latentwatch.service.registry.location import open_repository
from latentwatch.service.runtime.harness import LocalReceiver, free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support import ROOT
from support.pages import example
from support.servers import on_loopback
from support.serving import cheap_reference, gauges


class LocalPod:
    """Does a kubelet's work for one container. Only its addresses and the places of its volumes are changed."""

    def __init__(self, cluster, workload, folder, ports):
        self.spec, self.folder, self.ports = workload["spec"]["template"]["spec"], folder, ports
        (self.container,) = self.spec["containers"]
        self.mounts = [mount["mountPath"] for mount in self.container["volumeMounts"]]
        self.secrets = {
            name: {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            for name, secret in cluster.get("secrets").items()
        }
        volumes, maps = {one["name"]: one for one in self.spec["volumes"]}, cluster.get("configmaps")
        for mount in self.container["volumeMounts"]:
            (place := folder / mount["mountPath"][1:]).mkdir(parents=True)
            if source := volumes.get(mount["name"], {}).get("configMap"):
                for name, text in maps[source["name"]]["data"].items():
                    (place / name).write_text(self.local_script(text) if name == "start-redis" else text)

    def local_script(self, text):
        return on_loopback(text, self.ports["redis"])

    def local(self, text):
        text = re.sub(f"(^|=)({'|'.join(self.mounts)})", rf"\1{self.folder}\2", text)
        text = text.replace("@latentwatch-redis:6379", f"@127.0.0.1:{self.ports['redis']}")
        text = text.replace("redis-cli", f"redis-cli -p {self.ports['redis']}")
        return text.replace("--port=8000", f"--port={self.ports['api']}")

    def environment(self):
        found = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        for source in self.container.get("envFrom", ()):
            found |= self.secrets[source["secretRef"]["name"]]
        for variable in self.container["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                value = self.secrets[reference["name"]][reference["key"]]
            elif "valueFrom" in variable:
                value = self.container["resources"]["limits"]["cpu"]
            else:
                value = self.local(re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], variable["value"]))
            found[variable["name"]] = value
        return found

    def process(self):
        words = self.container.get("command", [sys.executable, "-P", "-m", "latentwatch"]) + self.container.get(
            "args", []
        )
        variables = [f"{name}={value}" for name, value in self.environment().items()]
        directory = shlex.quote(self.local(self.container.get("workingDir", "/var/lib/latentwatch")))
        command = ["sh", "-c", f'cd {directory} && exec env -i "$@"', "sh", *variables, *map(self.local, words)]
        return SupervisedProcess(self.container["name"], command)

    def passes(self, probe):
        if "exec" in probe:
            command = list(map(self.local, probe["exec"]["command"]))
            return subprocess.run(command, env=self.environment(), capture_output=True).returncode == 0
        try:
            return httpx.get(
                f"http://127.0.0.1:{self.ports['api']}{probe['httpGet']['path']}", trust_env=False
            ).is_success
        except httpx.TransportError:
            return False


def test_the_example_installs_and_its_containers_raise_an_alert(cluster, s3, bucket_url, tmp_path):
    ports = {"api": free_port(), "redis": free_port()}
    with ExitStack() as stack:
        receiver = stack.enter_context(LocalReceiver())
        variables = s3.environment | {"SLACK_URL": receiver.url}
        (tmp_path / "secrets.env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        (tmp_path / "values.yaml").write_text(example("kubernetes.md", "yaml"))
        (tmp_path / "docker").symlink_to(ROOT / "docker")
        cluster.run("sh", "-ec", example("kubernetes.md", "sh"), cwd=tmp_path)
        with open_repository("s3://models/production").replacing("pump") as folder:
            (reference := cheap_reference(gauges(2000, 0), device="cpu")).save(folder)

        workloads, children = cluster.get("deployments,statefulsets"), []
        for role in "redis", "api", "scorer":
            pod = LocalPod(cluster, workloads[f"latentwatch-{role}"], tmp_path / role, ports)
            children.append(stack.enter_context(pod.process()))
            for probe in (value for key, value in pod.container.items() if key.endswith("Probe")):
                wait_for(lambda pod=pod, probe=probe: pod.passes(probe), f"a probe of {role}", 120)

        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{ports['api']}", trust_env=False))
        headers = {key: {"authorization": f"Bearer {value}"} for key, value in pod.secrets["latentwatch"].items()}
        body = {"rows": gauges(6 * reference.manifest.window, 1, shift=9).to_dict("records")}
        assert http.post("/v1/monitors/pump/rows", json=body).status_code == 401
        http.post("/v1/monitors/pump/rows", json=body, headers=headers["ingest-token"]).raise_for_status()
        assert "pump" in str(receiver.event(0))
        assert 'latentwatch_alarm{monitor="pump"} 1.0' in http.get("/metrics", headers=headers["read-token"]).text
        assert [child.process.poll() for child in children] == [None] * 3
