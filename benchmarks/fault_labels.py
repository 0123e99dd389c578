"""The labels of the fault run: two monitors of a model whose quality drops now and then, and their audit.

`ORDERLY` gets its labels late, in the order of the rows, and some twice or never. So its incidents must be those of
`check`. `MIXED` also gets them before their rows, in any order, corrected, and for ids that no row has.
"""

import itertools
import json
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import msgspec
import numpy as np
import pandas as pd

import latentwatch
from fault_site import BUDGET, Site
from latentwatch.alarms.performance import PerformanceState
from latentwatch.backtest import replay
from latentwatch.core.errors import Unavailable
from latentwatch.data.label_ids import hash_ids
from latentwatch.service.registry.location import open_repository
from latentwatch.service.scorer.prediction_table import ENTRY, NO_ROW
from latentwatch.service.store.connection import key

LABELLED = ORDERLY, MIXED = "west", "centre"
WINDOW = 200
CYCLE, DROP = 6000, 1500  # In each cycle of so many rows, the scores of the first ones are much too sure.


def scored_rows(first: int, count: int, rng: np.random.Generator, *, drops: bool = True) -> pd.DataFrame:
    numbers, debt = np.arange(first, first + count), rng.normal(size=count)
    score = 1 / (1 + np.exp(-4 * debt - rng.normal(size=count)))
    late = rng.random(count) < np.where(drops & (numbers % CYCLE < DROP), 0.25 + score / 2, score)
    return pd.DataFrame({"debt": debt, "score": score, "late": late.astype(int)}, numbers)


def fit_model(seed: int) -> latentwatch.Reference:
    rows = scored_rows(0, 4000, np.random.default_rng(seed), drops=False)
    options = {"projections": 4, "device": "cpu", "prediction": "score", "label": "late"}
    return latentwatch.fit(rows, WINDOW, "god2ks", "identity", **options)


class Ledger:
    """One monitor's sender, with its record of what was acknowledged. A row's id is its number."""

    def __init__(self, site: Site, name: str, seed: int) -> None:
        self.site, self.name, self.rng = site, name, np.random.default_rng([seed, LABELLED.index(name)])
        self.parts, self.rows, self.labels, self.counts = [], 0, {}, Counter()

    def send(self, stop: threading.Event) -> None:
        rng, waiting, keys = self.rng, [], map(str, itertools.count())
        with httpx.Client(timeout=0.7, trust_env=False) as http:

            def post(route: str, body: dict) -> None:
                self.site.post(http, rng, f"{self.name}/{route}", body, next(keys))

            def post_labels(labels: pd.Series) -> None:
                post("labels", {"ids": labels.index.tolist(), "labels": labels.tolist()})
                for one, label in labels.items():
                    outcome = "repeated" if self.labels.get(one) == label else "corrected"
                    self.counts.update(["received", outcome] if one in self.labels else ["received"])
                    self.labels[one] = label

            while not (is_last := stop.wait(0.25)) or self.rows % WINDOW or self.rows < 2 * DROP:
                size = WINDOW - self.rows % WINDOW if is_last else int(rng.integers(1, 150))  # No window stays open.
                part = scored_rows(self.rows, size, rng)
                labels = part["late"][rng.random(len(part)) < 0.9]
                if self.name == MIXED and rng.random() < 0.2:
                    post_labels(labels)
                post("rows", {"rows": part[["debt", "score"]].to_dict("records"), "ids": list(map(str, part.index))})
                self.parts.append(part)
                self.rows += len(part)
                waiting.append(labels)
                if len(waiting) > 5:
                    post_labels(labels := waiting.pop(rng.integers(5) if self.name == MIXED else 0))
                    if (chance := rng.random()) < 0.2:
                        post_labels(labels)
                    elif self.name == MIXED and chance < 0.4:
                        post_labels(pd.concat([1 - labels[:2], labels[:2].rename(lambda one: -1 - one)]))

    def audit(self, reference: latentwatch.Reference) -> Iterator[str]:
        """Compare the counts, each row's label, the rule's rows and the incidents with this record."""
        site, state = self.site, key(self.name, "state")

        def summary() -> dict:
            return json.loads(site.client.hget(state, "labels") or "{}")

        with suppress(Unavailable):
            site.wait(lambda: summary().get("kept_predictions") == self.rows, "the predictions", 60)
            site.wait(lambda: sum(summary()["outcomes"].values()) >= self.counts["received"], "the labels", 60)
        matched = {one: label for one, label in self.labels.items() if one >= 0}
        counts = Counter(summary()["outcomes"], received=int(site.client.hget(state, "labels_received")))
        expected = self.counts + Counter(matched=len(matched), unmatched=len(self.labels) - len(matched))
        incidents = map(json.loads, site.client.zrange(key(self.name, "incidents"), 0, -1))
        incidents = [one for one in incidents if one["kind"] == "performance"]
        told = ", ".join(f"{count:,} {outcome}" for outcome, count in expected.items())
        print(f"{self.name}: {self.rows:,} rows, {len(incidents)} performance incidents, and labels: {told}")
        if counts != expected:
            yield f"the service counts {dict(counts)}"

        fields = site.client.hgetall(key(self.name, "predictions"))
        entries = np.frombuffer(b"".join(value for name, value in fields.items() if name.isdigit()), ENTRY)
        entries, numbers = np.sort(entries[entries["row"] != NO_ROW], order="row"), range(self.rows)
        labels = np.array([matched.get(one, np.nan) for one in numbers])
        if not np.array_equal(entries["id"], hash_ids(map(str, numbers))):
            yield f"{self.rows:,} rows have {len(entries):,} predictions, or have them under other ids"
        elif not np.array_equal(entries["label"], labels, equal_nan=True):
            yield "some rows do not have their latest label"
        weighed = msgspec.msgpack.decode(fields[b"rule"], type=PerformanceState).rows
        if len(set(weighed["row"])) < len(weighed) or (weighed["label"] != labels[weighed["row"]]).any():
            yield "the rule has weighed a row twice, or with another label"

        if self.name == ORDERLY:
            offline = replay(reference, pd.concat(self.parts).assign(late=labels), BUDGET).incidents
            checked = [(one.summary, one.ending) for one in offline if one.kind == "performance"]
            if not checked or sorted(checked, key=str) != sorted(
                ((one["summary"], one["ending"]) for one in incidents), key=str
            ):
                yield "there are no performance incidents, or others than `check` gives"
        owed = {(one["id"], "drift.started") for one in incidents}
        owed |= {(one["id"], "drift.resolved") for one in incidents if one["state"] != "open"}

        def heard() -> set[tuple[str, str]]:
            events = (one for one in site.receiver.events if one["data"].get("kind") == "performance")
            return {(one["data"]["incident"], one["type"]) for one in events if one["data"]["monitor"] == self.name}

        with suppress(Unavailable):
            site.wait(lambda: heard() >= owed, "the receiver", 60)
        if heard() != owed:
            yield f"the receiver heard {len(heard())} events about performance for the {len(owed)} that it was owed"


class Labels:
    """The two monitors. They are put in `models` at once, so make this before the site."""

    def __init__(self, models: str, seed: int) -> None:
        self.reference, self.seed = fit_model(seed), seed
        for name in LABELLED:
            with open_repository(models).replacing(name) as place:
                self.reference.save(place)

    def start(self, stack: ExitStack, site: Site, stop: threading.Event) -> None:
        self.site, pool = site, stack.enter_context(ThreadPoolExecutor(len(LABELLED)))
        stack.callback(stop.set)
        ledgers = [Ledger(site, name, self.seed) for name in LABELLED]
        self.senders = {ledger: pool.submit(ledger.send, stop) for ledger in ledgers}

    def audit(self) -> Iterator[str]:
        for ledger, sender in self.senders.items():
            self.site.wait(sender.done, "the senders of labels")
            sender.result()
            yield from (f"{ledger.name}: {error}" for error in ledger.audit(self.reference))
