"""What a real API server makes of the chart."""

import copy
import json

import pytest
import yaml

from support import ROOT
from support.pages import example

EXAMPLE = yaml.safe_load(example("kubernetes.md", "yaml"))
ON = {"enabled": True}
VALUES = {
    "example": {},
    "own-redis-and-a-volume": {"redis": {"enabled": False}, "models": {"existingClaim": "m"}, "api": {"replicas": 1}},
    "gpu": {"scorer": {"gpu": ON | {"runtimeClassName": "nvidia"}, "tolerations": [{"operator": "Exists"}]}},
    "monitoring-under-the-longest-name-that-helm-allows-xx": {
        **dict.fromkeys(("serviceMonitor", "rules", "dashboards"), ON),
        "image": {"repository": "example", "pullSecrets": ["registry"]},
        "serviceAccount": {"annotations": {"example.com/role": "a: b"}},
        "podLabels": {"team": "1"},
        "podAnnotations": {"note": "{{ x }}"},
        "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
        "volumes": [{"name": "key", "secret": {"secretName": "key"}}],
        "volumeMounts": [{"name": "key", "mountPath": "/key"}],
    },
}


def install(cluster, release, values, check=True):
    return cluster.run("helm", "install", release, "docker/chart", "--values=-", document=EXAMPLE | values, check=check)


def pod_of(workload):
    """The Pod that the workload's controller would ask for."""
    pod = copy.deepcopy(workload["spec"]["template"]) | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"]["name"] = workload["metadata"]["name"] + "-0"
    for claim in workload["spec"].get("volumeClaimTemplates", ()):
        pod["spec"]["volumes"].append({"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "x"}})
    return pod


@pytest.mark.parametrize("release", VALUES)
def test_the_chart_and_its_pods_are_admitted_and_unsafe_pods_are_not(cluster, release):
    if release == "gpu":
        cluster.create(
            {
                "apiVersion": "node.k8s.io/v1",
                "kind": "RuntimeClass",
                "metadata": {"name": "nvidia"},
                "handler": "nvidia",
            }
        )
    assert "warning" not in install(cluster, release, VALUES[release]).stderr.lower()
    workloads = cluster.get("deployments,statefulsets")
    assert len(workloads) == 2 + ("redis" not in release)
    assert not any(secret["type"] == "Opaque" for secret in cluster.get("secrets").values())
    for name, workload in workloads.items():
        (container,) = (pod := pod_of(workload))["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        has_gpu = release == "gpu" and name.endswith("scorer")
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == container["image"].endswith("-gpu") == has_gpu
        cluster.create(pod)
        del container["securityContext"]["capabilities"]
        pod["metadata"]["name"] += "-unsafe"
        assert 'violates PodSecurity "restricted' in cluster.create(pod, check=False).stderr
    for name, service in cluster.get("services").items():
        selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
        chosen = cluster.run("kubectl", "get", "pods", f"--selector={selector}", "--output=name").stdout.split()
        assert chosen == [f"pod/{name}-0" if name.endswith("-redis") else f"pod/{name}-api-0"]


def test_values_that_ask_for_root_give_pods_that_are_refused(cluster):
    install(cluster, "root", {"podSecurityContext": {"runAsUser": 0}})
    for workload in cluster.get("deployments").values():
        assert "runAsUser=0" in cluster.create(pod_of(workload), check=False).stderr


def test_the_rules_and_dashboards_of_a_packaged_chart_are_those_of_compose(cluster, tmp_path):
    cluster.run("helm", "package", "docker/chart", f"--destination={tmp_path}")
    values = EXAMPLE | dict.fromkeys(("serviceMonitor", "rules", "dashboards"), ON)
    cluster.run("helm", "install", "a", *tmp_path.glob("*.tgz"), "--values=-", document=values)
    (rules,), (monitor,) = (cluster.get(kind).values() for kind in ("prometheusrules", "servicemonitors"))
    assert rules["spec"] == yaml.safe_load((ROOT / "docker/prometheus/rules.yml").read_text())
    dashboards = {f"latentwatch-{one.name}": one.read_text() for one in (ROOT / "docker/grafana/dashboards").iterdir()}
    assert cluster.get("configmaps")["a-latentwatch-dashboards"]["data"] == dashboards
    wanted, services = monitor["spec"]["selector"]["matchLabels"].items(), cluster.get("services")
    # The Service's name becomes the job, which the rules expect to hold "latentwatch".
    assert [name for name in services if wanted <= services[name]["metadata"]["labels"].items()] == ["a-latentwatch"]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"existingSecret": ""}, "existingSecret"),
        ({"image": {}}, "repository"),
        ({"models": {}}, "models.url or models.existingClaim"),
        ({"models": {"url": "s3://a/b", "existingClaim": "c"}}, "models.url or models.existingClaim"),
        ({"models": {"url": "/models"}}, "models/url"),
        ({"api": {"replica": 3}}, "replica"),
    ],
    ids=json.dumps,
)
def test_wrong_values_are_refused_by_name(api_server, values, named):
    assert named in install(api_server, "wrong", values, check=False).stderr
