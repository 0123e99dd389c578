"""A monitor whose column names would do harm if they were not kept as text."""

import functools

import latentwatch
from support.samples import WINDOW, customers, records

SCRIPT, MENTION, QUOTES = "<script>alert(1)</script>", "<!channel>", 'a"b\\c{{7*7}}'
LINK = '<a href="/x">b</a>'  # a category; Plotly would make a link of it


def rows(count, seed, broken=False):
    frame = customers(count, seed).drop(columns="churned")
    if broken:
        frame = frame.assign(age=frame.age * 12, score=frame.score + 2, plan=frame.plan.replace("b", LINK))
    return frame.rename(columns={"age": SCRIPT, "score": MENTION, "height": QUOTES})


@functools.cache
def reference():
    return latentwatch.fit(rows(3000, seed=0), window=WINDOW, flow="whiten")


def send(service, monitor, windows, seed, broken=False):
    """Returns the monitor's status once they are scored."""
    body = {"rows": records(rows(windows * WINDOW, seed, broken))}
    service.http.post(f"/v1/monitors/{monitor}/rows", json=body).raise_for_status()
    return service.settled(monitor)
