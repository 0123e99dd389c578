"""What a service's processes use. It reads /proc, so it needs Linux."""

import os
from pathlib import Path

from latentwatch.service.runtime.harness import LocalService


def processes(service: LocalService) -> dict[str, list[int]]:
    """By role. The API's decoding workers count as part of it."""
    api = [service.child.process.pid, *service.pids("ingest.worker")]
    return {"API": api, "scorer": service.pids("latentwatch.service.scorer"), "Redis": service.pids("-server")}


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_of(pid: int) -> float:
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(service: LocalService) -> dict[str, float]:
    return {role: sum(map(cpu_of, pids)) for role, pids in processes(service).items()}


def resident_mib(service: LocalService) -> dict[str, float]:
    pages = {role: sum(int(_stat(pid)[21]) for pid in pids) for role, pids in processes(service).items()}
    return {role: count * os.sysconf("SC_PAGE_SIZE") / 2**20 for role, count in pages.items()}
