"""What the tests of the service share."""

import httpx
import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

import latentwatch
from latentwatch.core.monitor_settings import MonitorSettings, SettingsByMonitor
from latentwatch.service.scorer.config import ScorerConfig
from support.samples import records

SMALL = 20  # rows in a window of a cheap reference


def gauges(rows, seed, shift=0.0):
    return pd.DataFrame(np.random.default_rng(seed).normal([shift, 0], size=(rows, 2)), columns=["flow", "heat"])


def cheap_reference(rows, **options):
    options = {"window": SMALL, "detector": "god2ks", "flow": "identity", "projections": 4} | options
    return latentwatch.fit(rows, **options)


def scorer_job(url, models, policy, device="cpu", **settings):
    queue = {"max_window_age": policy.max_age, "keep_rows": policy.keep_rows, "keep_rows_for": policy.keep_for}
    return ScorerConfig(
        redis=url,
        cluster=False,
        models=str(models),
        settings=SettingsByMonitor(MonitorSettings(**queue, **settings)),
        lease=policy.lease,
        device=device,
        worker_count=1,
    )


def post_apart(service, path, **request):
    """For threads. A client that they shared could close a connection which one of them has just taken."""
    with httpx.Client(base_url=service.url, timeout=300, trust_env=False, verify=False) as http:
        return http.post(path, **request)


def post(service, name, frame):
    reply = post_apart(service, f"/v1/monitors/{name}/rows", json={"rows": records(frame)})
    assert (reply.status_code, reply.json()) == (202, {"accepted": len(frame)})


def metric(service, name, **labels):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == f"latentwatch_{name}")
    return next((sample.value for sample in samples if labels.items() <= sample.labels.items()), None)


def verdicts(service, name):
    """Oldest first, once there is none to wait for."""
    service.settled(name)
    return service.get(name, "/windows?limit=10000")["windows"][::-1]
