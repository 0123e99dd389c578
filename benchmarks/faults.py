"""Two API and two scorer replicas under load, through random faults. Then the books must balance by row id.

`--without fencing`, `label-fencing`, `idempotency` or `rewrite` runs a copy without that guard, which must fail.
`--s3` keeps the models in a bucket, so that the replicas share no folder. `--changes` adds changes of reference.
`--kafka` sends the rows through Kafka, and makes every fault a kill or a rebalance.

To add a source of rows, give `main` a sender like `send`, which returns the acknowledged rows by monitor and id. To add
a fault, list it in `Site.faults`. An audit is a generator of what is wrong.
"""

import asyncio
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np

import latentwatch
from common import parser
from fault_changes import CHANGED, KINDS, Changes
from fault_kafka import KafkaFaults
from fault_labels import Labels
from fault_site import BUDGET, MONITORS, Site
from latentwatch.backtest import replay
from latentwatch.core.errors import Unavailable
from latentwatch.service.registry.location import open_repository
from latentwatch.service.runtime.embedded_redis import find_server
from latentwatch.service.runtime.harness_s3 import BUCKET, LocalS3
from latentwatch.service.store import MonitorStore, Store

WINDOW = 64
SENDERS = 4
REFUSED = "east"  # a monitor whose requests are all refused, from before the first fault until after the last
GUARDS = {  # by file in store/: the text that is replaced, and with what
    "fencing": {
        "lua/commit.lua": (" or stored_fence ~= tonumber(fence) or state.scored ~= tonumber(first)", ""),
        "lua/renew_lease.lua": (" or claim.fence ~= tonumber(fence)", ""),
    },
    "label-fencing": {"lua/commit_join.lua": ("(redis.call('HGET', table_key, 'token') or '') ~= token", "false")},
    "idempotency": {"lua/append.lua": ("if #seen > 0 then return seen end", "")},
    "rewrite": {"handshake.py": ("while _may_be_torn(", "while False and _may_be_torn(")},
}


def send(site: Site, sender: int, seed: int, stop: threading.Event) -> dict[str, dict[str, list]]:
    """By monitor and id, the rows that were acknowledged. A request is retried, under its key, until it is."""
    rng, acknowledged = np.random.default_rng([seed, sender]), {name: {} for name in MONITORS}
    with httpx.Client(timeout=0.7, trust_env=False) as http:
        for request in itertools.takewhile(lambda _: not stop.wait(0.04), itertools.count()):
            name, drifting = MONITORS[rng.integers(2)], time.monotonic() % 6 < 1.5 and not site.calm.is_set()
            rows = rng.normal([9 * drifting, 0], size=(rng.integers(1, 30), 2)).tolist()
            ids = [f"{sender}-{request}-{row}" for row in range(len(rows))]
            site.post(http, rng, f"{name}/rows", {"rows": rows, "ids": ids}, ids[0])
            acknowledged[name].update(zip(ids, rows, strict=True))
    return acknowledged


def send_refused(site: Site, fixed: threading.Event, stop: threading.Event) -> None:
    """Send rows that lack a column, and whole ones once `fixed` is set."""
    rng = np.random.default_rng(0)
    with httpx.Client(timeout=0.7, trust_env=False) as http:
        while not stop.wait(0.05 if fixed.is_set() else 0.5):
            url = f"http://127.0.0.1:{rng.choice(site.ports)}/v1/monitors/{REFUSED}/rows"
            with suppress(httpx.TransportError):
                http.post(url, json={"rows": rng.normal(size=(1, 1 + fixed.is_set())).tolist()})


def problems_told(site: Site) -> dict[tuple[str, str], list[str]]:
    """By monitor and id, each problem's events. Each stands once, in the order in which they first came."""
    told: dict[tuple[str, str], list[str]] = {}
    for event in site.receiver.events:
        if event["type"].startswith("problem."):
            kinds = told.setdefault((event["data"]["monitor"], event["data"]["incident"]), [])
            kinds += [event["type"]] * (event["type"] not in kinds)
    return told


def audit_problems(site: Site, *, provoked: bool) -> Iterator[str]:
    """Check that each problem that started is resolved, and that the provoked one was told as a single episode."""
    whole = ["problem.started", "problem.resolved"]
    with suppress(Unavailable):
        site.wait(lambda: all(kinds == whole for kinds in problems_told(site).values()), "the problems to end")
    told = problems_told(site)
    print(f"{len(told)} problems were told")
    yield from (f"{name}: problem {one} was told as {kinds}" for (name, one), kinds in told.items() if kinds != whole)
    if provoked and (episodes := sum(name == REFUSED for name, _ in told)) != 1:
        yield f"{REFUSED}: its one run of refusals was told as {episodes} episodes"


async def read_back(url: str, name: str) -> tuple:
    kept = MonitorStore(store := Store(url), name)
    state = await kept.snapshot()
    windows = [await kept.window_rows(number) for number in range(state.windows)]
    _, pending = await kept.rows(state.cut_rows)
    documents = [[json.loads(one) for one in await read(10**6)][::-1] for read in (kept.windows, kept.incidents)]
    await store.close()
    return windows, [] if pending is None else list(pending.ids), *documents


def audit_verdicts(
    references: list[latentwatch.Reference], rows: list, verdicts: list, incidents: list
) -> Iterator[str]:
    """Compare the verdicts and incidents with those of `check`, for each reference in turn. `rows` is by window."""
    runs = [(version, list(run)) for version, run in itertools.groupby(verdicts, lambda verdict: verdict["reference"])]
    if [version for version, _ in runs] != [reference.manifest.version for reference in references]:
        yield f"the windows were judged by other versions than were asked for: {[version for version, _ in runs]}"
        return
    spans = []
    for reference, (_, run) in zip(references, runs, strict=True):
        first, stop = run[0]["window"], run[-1]["window"] + 1
        offline = replay(reference, np.concatenate(rows[first:stop]), BUDGET)
        for served, expected in zip(run, offline.window_documents(), strict=True):
            same = all(served[field] == expected[field] for field in ("rows", "status", "drift", "alarm"))
            if not same or abs(served["score"] - expected["score"]) > 1e-3:
                yield f"window {served['window']} has another verdict than `check` gives"
        replaced = stop if stop < len(verdicts) else None  # A new reference ends the open incidents.
        for one in offline.incidents:
            spans.append((first + one.opened_window, replaced if one.is_open else first + one.resolved_window))
    if not spans or spans != [(one["opened_window"], one["resolved_window"]) for one in incidents]:
        yield "there are no incidents, or others than `check` gives"


def audit(site: Site, references: list[latentwatch.Reference], name: str, acknowledged: dict) -> Iterator[str]:
    """What is wrong with the books of one monitor, which served these references in turn."""
    windows, pending, verdicts, incidents = asyncio.run(read_back(site.url, name))
    cut = [one for window in windows if window and window.ids is not None for one in window.ids]
    stored = Counter(cut + pending)
    print(f"{name}: {len(acknowledged):,} rows acknowledged, {len(windows):,} windows, {len(incidents)} incidents")
    if lost := acknowledged.keys() - stored.keys():
        yield f"{len(lost):,} acknowledged rows are lost"
    if strays := stored.keys() - acknowledged.keys():
        yield f"{len(strays):,} rows are stored that were never acknowledged"
    if twice := [one for one, count in stored.items() if count > 1]:
        yield f"{len(twice):,} rows are stored twice"
    if [verdict["window"] for verdict in verdicts] != list(range(len(windows))):
        yield f"{len(windows):,} windows have {len(verdicts):,} verdicts, or have them out of order"
        return
    if lost or strays:
        return

    rows = [[acknowledged[one] for one in window.ids] for window in windows]
    yield from audit_verdicts(references, rows, verdicts, incidents)

    def told() -> list[tuple]:
        """Each once, in the order in which they first came."""
        events = [event for event in site.receiver.events if event["data"]["monitor"] == name]
        pairs = ((event["data"]["incident"], event["type"]) for event in events if event["type"].startswith("drift."))
        return list(dict.fromkeys(pairs))

    # Incidents overlap. Within one window, the resolutions come before the start.
    starts = [(one["opened_window"], "drift.started", one["id"]) for one in incidents]
    ends = [(one["resolved_window"], "drift.resolved", one["id"]) for one in incidents if one["state"] != "open"]
    owed = [(id, kind) for _, kind, id in sorted(starts + ends, key=lambda event: event[:2])]
    with suppress(Unavailable):
        site.wait(lambda: len(told()) >= len(owed), "the receiver")
    if told() != owed:
        yield f"the receiver heard {len(told())} events for the {len(owed)} that it was owed, or out of order"


def cut_out(guard: str, folder: Path) -> None:
    """The replicas import the copy, while this process keeps the original."""
    copy = shutil.copytree(Path(latentwatch.__file__).parent, folder / "latentwatch")
    for file, (text, replacement) in GUARDS[guard].items():
        source = (path := copy / "service" / "store" / file).read_text()
        assert text in source, f"{file} has changed"
        path.write_text(source.replace(text, replacement))
    os.environ["PYTHONPATH"] = str(folder)


def use_server(program: Path, folder: Path) -> None:
    """Put `program` where the private Redis is looked for first."""
    folder.mkdir()
    (folder / "redis-server").symlink_to(program.resolve(strict=True))
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def use_s3(stack: ExitStack, folder: Path) -> LocalS3:
    """Start an S3 server. Its variables replace all others of AWS, so that nobody's own account is used."""
    s3 = stack.enter_context(LocalS3(folder / "s3"))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(s3.environment, XDG_CACHE_HOME=str(folder / "cache"))
    return s3


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--faults", type=int, default=200, help="each kind comes once in every 16, or 17 with --s3")
    options.add_argument(
        "--server", type=Path, help="the redis-server or valkey-server to run; by default the one on PATH"
    )
    options.add_argument("--no-problem", action="store_true", help="provoke no problem, which saves two minutes")
    options.add_argument("--s3", action="store_true", help="keep the models on SeaweedFS, and pause that too")
    options.add_argument("--kafka", action="store_true", help="send the rows through librdkafka's test brokers")
    options.add_argument("--changes", action="store_true", help="publish, refit and roll back, each during a fault")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--without", choices=GUARDS)
    asked = options.parse_args()
    rng, stop, met, errors = random.Random(asked.seed), threading.Event(), Counter(), []
    reference, second = (
        latentwatch.fit(rows, WINDOW, "god2ks", "identity", projections=4, device="cpu")
        for rows in np.random.default_rng(asked.seed).normal(size=(2, 4000, 2))
    )
    due = {asked.faults * (step + 1) // 4: kind for step, kind in enumerate(KINDS)} if asked.changes else {}
    if asked.changes and asked.faults < 4:
        options.error("--changes needs at least 4 faults")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        s3 = use_s3(stack, folder) if asked.s3 else None
        models = f"s3://{BUCKET}/faults" if s3 else str(folder / "models")
        for name in *MONITORS, REFUSED:
            with open_repository(models).replacing(name) as place:
                reference.save(place)
        labels = Labels(models, asked.seed)
        if asked.without:
            cut_out(asked.without, folder / "copy")
        if asked.server:
            use_server(asked.server, folder / "bin")
        print(subprocess.check_output([find_server(), "--version"], text=True).partition(" sha=")[0], flush=True)
        kafka = KafkaFaults(stack, folder) if asked.kafka else None
        site = Site(stack, folder, rng, models, s3, kafka.api_options if kafka else ())
        faults = partial(kafka.faults, site) if kafka else site.faults
        pool = stack.enter_context(ThreadPoolExecutor(SENDERS + 1))
        stack.callback(stop.set)
        fixed, changes = threading.Event(), Changes(site, reference, second)
        labels.start(stack, site, stop)
        if not asked.no_problem:
            pool.submit(send_refused, site, fixed, stop)
            site.wait(lambda: problems_told(site), "the problem to be told")
        senders = [
            pool.submit(kafka.send if kafka else send, site, sender, asked.seed, stop) for sender in range(SENDERS)
        ]
        site.wait(lambda: site.count("scored").all(), "the first verdicts")
        kinds = (kind for _ in itertools.count() for kind in rng.sample(list(faults()), len(faults())))
        started = time.monotonic()
        try:
            for number, kind in enumerate(itertools.islice(kinds, asked.faults)):
                if number in due:
                    changes.make(due[number], meanwhile=faults()[kind])
                    print(f"The {due[number]} met the fault '{kind}', and gave version {changes.served[-1]}.")
                else:
                    faults()[kind]()
                met[kind] += 1
                site.rest(0.2, 1.2)
            print(f"The faults took {time.monotonic() - started:.0f} s.")
            fixed.set()
            site.await_scoring()
            errors += audit_problems(site, provoked=not asked.no_problem)
            stop.set()
            site.wait(lambda: all(sender.done() for sender in senders), "the senders")
            site.wait(lambda: not kafka or kafka.is_read(site), "the last messages")
            site.wait(lambda: (site.count("windows") == site.count("scored")).all(), "the last verdicts")
        except Unavailable as stuck:
            stop.set()
            errors.append(str(stuck))
        print(f"{met.total()} faults: " + ", ".join(f"{kind} × {count}" for kind, count in sorted(met.items())))
        print(f"{site.count('duplicates').sum():,} retried requests were recognised")
        for name in MONITORS:
            acknowledged = {one: row for sender in senders for one, row in sender.result()[name].items()}
            references = [changes.references[one] for one in changes.served] if name == CHANGED else [reference]
            errors += [f"{name}: {error}" for error in audit(site, references, name, acknowledged)]
            errors += [f"{name}: {error}" for error in kafka.audit(site, name)] if kafka else []
        errors += labels.audit()
        errors += [f"{CHANGED}: {error}" for error in changes.audit()] if asked.changes else []
    print("\n".join(f"FAILED {error}" for error in errors[:20]) or "The books balance.")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
