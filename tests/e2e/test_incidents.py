"""Follow two incidents that overlap through a real service, its metrics, its page and a receiver."""

import numpy as np

import latentwatch
from latentwatch.backtest import replay
from latentwatch.service.runtime.harness import LocalReceiver, LocalService
from support.samples import WINDOW, customers, records
from support.serving import metric, post

COLUMNS = ["age", "score", "height", "weight", "plan"]


def traffic(windows, seed, score=0.0, age=1.0):
    """Return rows with `score` added to the score, which has a spread of 1, and with the age multiplied by `age`."""
    frame = customers(windows * WINDOW, seed)[COLUMNS]
    return frame.assign(score=frame.score + score, age=frame.age * age)


def test_a_creep_is_a_warning_and_a_later_break_is_a_second_and_critical_incident(tmp_path):
    reference = latentwatch.fit(traffic(50, seed=0), window=WINDOW, flow="whiten")
    reference.save(tmp_path / "models" / "shop")
    creep, broken = ("warning", "score"), ("critical", "age")
    stages = [
        (traffic(60, seed=1, score=np.linspace(0, 1, 60 * WINDOW)), [creep]),
        (traffic(6, seed=2, score=1, age=1.6), [broken, creep]),
        (traffic(15, seed=3, score=1), [creep]),
        (traffic(40, seed=4), []),
    ]
    with (
        LocalReceiver() as receiver,
        LocalService(tmp_path / "models", tmp_path / "state", f"--webhook={receiver.url}") as service,
    ):
        for stage, (rows, expected) in enumerate(stages):
            post(service, "shop", rows)
            status = service.settled("shop")
            assert [(one["severity"], one["features"][0]["name"]) for one in status["incidents"]] == expected
            assert status["incident"] == next(iter(status["incidents"]), None)
            assert metric(service, "alarm", monitor="shop") == bool(expected)
            for severity, column in creep, broken:
                labels, is_open = {"monitor": "shop", "severity": severity}, (severity, column) in expected
                assert metric(service, "open_incidents", **labels) == is_open
                assert bool(metric(service, "incident_feature_score", feature=column, **labels)) == is_open
            page = service.http.get("/", params={"monitor": "shop"}).text
            for incident in status["incidents"]:
                column = incident["features"][0]["name"]
                assert f'id="chart-{incident["id"]}-1" role="img" aria-label="{column}:' in page
            receiver.event(stage)

        assert metric(service, "incidents_total", monitor="shop") == 2
        served = service.get("shop", "/incidents")["incidents"][::-1]

    first, second = (one["id"] for one in served)
    assert [(event["type"], event["data"]["incident"], event["data"]["severity"]) for event in receiver.events] == [
        ("drift.started", first, "warning"),
        ("drift.started", second, "critical"),
        ("drift.resolved", second, "critical"),
        ("drift.resolved", first, "warning"),
    ]
    checked = replay(reference, [row for rows, _ in stages for row in records(rows)]).incidents
    fields = "severity", "summary", "began_window", "opened_window", "resolved_window"
    assert [[one[name] for name in fields] for one in served] == [
        [getattr(one, name) for name in fields] for one in checked
    ]
