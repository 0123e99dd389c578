"""Does anything grow without bound? Many windows with ever-new categories and a dead receiver; then many monitors."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import redis

import latentwatch
from common import parser, print_header, print_row
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService, free_port, wait_for
from usage import cpu_seconds, resident_mib

WINDOW = 8
WINDOWS_PER_REQUEST = 20
CHECKPOINTS = 10
ENOUGH_WINDOWS = 80_000  # by half of this, the verdicts, incidents and events have all reached their limits
GROWTH = 1.05  # over the last half of the run


def traffic(rows: int, rng: np.random.Generator, *, broken: bool = False) -> pd.DataFrame:
    shops = [f"new-{code}" for code in rng.integers(0, 2**62, rows)] if broken else rng.choice(["a", "b", "c"], rows)
    return pd.DataFrame({"amount": rng.normal(9 * broken, 1, rows), "shop": shops})


def post(service: LocalService, name: str, rows: pd.DataFrame, key: str) -> None:
    body, headers = {"rows": rows.to_dict("records")}, {"idempotency-key": key}
    service.http.post(f"/v1/monitors/{name}/rows", json=body, headers=headers).raise_for_status()


def series(service: LocalService) -> int:
    return sum(not line.startswith("#") for line in service.http.get("/metrics").text.splitlines())


def levels_off(folder: Path, windows: int, rng: np.random.Generator) -> bool:
    """Every other request is broken, so incidents come as fast as they can, and the outbox fills."""
    with (
        private_redis(folder) as (url, _),
        LocalService(
            folder / "models", folder, f"--redis={url}", f"--webhook=http://127.0.0.1:{free_port()}/"
        ) as service,
        redis.Redis.from_url(url, protocol=2) as client,
    ):
        print_header("Windows", "Incidents", "API, MiB", "Scorer, MiB", "Redis data, MiB", "Series")
        readings, requests = [], windows // WINDOWS_PER_REQUEST
        for request in range(1, requests + 1):
            post(service, "shop", traffic(WINDOW * WINDOWS_PER_REQUEST, rng, broken=request % 2 == 1), str(request))
            wait_for(lambda: service.get("shop")["backlog_windows"] < 200, "the scorer")
            if request % (requests // CHECKPOINTS) == 0:
                scored, resident = service.settled("shop")["windows_total"], resident_mib(service)
                held = sum(client.memory_usage(name, samples=0) or 0 for name in client.scan_iter()) / 2**20
                readings.append([resident["API"], resident["scorer"], held, series(service)])
                incidents = (int(client.hget("lw:{shop}:state", "events") or 0) + 1) // 2
                print_row(f"{scored:,}", f"{incidents:,}", *(f"{one:.1f}" for one in readings[-1][:3]), readings[-1][3])
    if windows < ENOUGH_WINDOWS:
        print(f"\nGrowth is judged only in a run of {ENOUGH_WINDOWS:,} windows or more.")
        return True
    return bool((np.array(readings[-1]) <= GROWTH * np.array(readings[CHECKPOINTS // 2 - 1])).all())


def many_monitors(folder: Path, count: int, rng: np.random.Generator) -> bool:
    """Each gets four windows, and every tenth is broken."""
    names = [f"shop-{number}" for number in range(count)]
    for name in names:
        shutil.copytree(folder / "models" / "shop", folder / "many" / name)
    started = time.monotonic()
    with LocalService(folder / "many", folder / "state", f"--webhook=http://127.0.0.1:{free_port()}/") as service:
        ready = time.monotonic() - started
        for number, name in enumerate(names):
            post(service, name, traffic(4 * WINDOW, rng, broken=number % 10 == 0), name)
        states = [service.settled(name)["state"] for name in names]
        started, before = time.monotonic(), sum(cpu_seconds(service).values())
        time.sleep(6)
        idle = (sum(cpu_seconds(service).values()) - before) / (time.monotonic() - started)
        started, lines = time.monotonic(), series(service)
        scrape, resident = time.monotonic() - started, resident_mib(service)
    print_header("Monitors", "In alarm", "Ready after", "Idle cores", "Scrape", "Series", "API, MiB", "Scorer, MiB")
    figures = f"{ready:.0f} s", f"{idle:.2f}", f"{scrape:.2f} s", f"{lines:,}"
    print_row(count, states.count("alarm"), *figures, *(f"{resident[role]:.0f}" for role in ("API", "scorer")))
    return states == ["alarm" if number % 10 == 0 else "ok" for number in range(count)]


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--windows", type=int, default=100_000, help="0 skips this")
    options.add_argument("--monitors", type=int, default=500, help="0 skips this")
    asked, rng, failures = options.parse_args(), np.random.default_rng(0), []
    reference = latentwatch.fit(traffic(2000, rng), WINDOW, "god2ks", "identity", projections=4, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        reference.save(Path(folder, "models", "shop"))
        if asked.monitors and not many_monitors(Path(folder), asked.monitors, rng):
            failures.append("some monitor is in the wrong state")
        if asked.windows and not levels_off(Path(folder), asked.windows, rng):
            failures.append(f"something grew by more than {GROWTH - 1:.0%} over the last half")
    sys.exit("; ".join(failures) or None)


if __name__ == "__main__":
    main()
