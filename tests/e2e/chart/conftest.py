"""A real kube-apiserver with etcd, on loopback. Nothing schedules or starts a pod."""

import json
import os
import secrets
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from latentwatch.service.runtime.harness import free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support import ROOT


class Cluster:
    """Runs commands with a kubeconfig that names only this server."""

    def __init__(self, folder, port, token):
        self.folder, self.port, self.token = folder, port, token
        self.use("default")

    def use(self, namespace):
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": f"{self.folder}/apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(yaml.safe_dump(config))

    def run(self, *command, document=None, cwd=ROOT, check=True):
        environment = {"PATH": os.environ["PATH"], "HOME": self.folder, "KUBECONFIG": self.folder / "kubeconfig"}
        text = document and json.dumps(document)
        result = subprocess.run(command, input=text, env=environment, cwd=cwd, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def create(self, document, *options, check=True):
        return self.run("kubectl", "create", *options, "--filename=-", document=document, check=check)

    def get(self, kinds):
        """The objects of these kinds as the server stored them, by name."""
        items = json.loads(self.run("kubectl", "get", kinds, "--output=json").stdout)["items"]
        return {item["metadata"]["name"]: item for item in items}


def operator_definition(kind):
    """The Prometheus Operator's definition from the folder $OPERATOR_CRDS, or else one that takes any fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    if folder := os.environ.get("OPERATOR_CRDS"):
        return yaml.load(Path(folder, f"{group}_{plural}.yaml").read_text(), yaml.CSafeLoader)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    folder, token, port = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16), free_port()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    commands = {
        "etcd": f"--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} "
        f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}",
        "kube-apiserver": f"--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --cert-dir=. --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 "
        "--token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=test --allow-privileged "
        "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key",
    }
    with ExitStack() as stack:
        for program, options in commands.items():
            script = f"cd '{folder}' && exec {program} {options} >{program}.log 2>&1"
            stack.callback(stack.enter_context(SupervisedProcess(program, ["sh", "-c", script])).process.kill)
        cluster = Cluster(folder, port, token)
        wait_for(lambda: cluster.run("kubectl", "get", "--raw=/readyz", check=False).stdout == "ok", "the server", 120)
        for kind in "ServiceMonitor", "PrometheusRule":
            cluster.create(operator_definition(kind))
        cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        yield cluster


@pytest.fixture
def cluster(api_server):
    """The cluster, in a new namespace that enforces the restricted level."""
    name, labels = uuid.uuid4().hex, {"pod-security.kubernetes.io/enforce": "restricted"}
    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    api_server.use(name)
    api_server.run("kubectl", "create", "serviceaccount", "default")  # A controller would make it.
    return api_server
