"""Run the sources of one replica. They have a process of their own, so that decoding never delays a request."""

import gc
import sys
from dataclasses import dataclass

import uvloop
from pydantic import TypeAdapter

from latentwatch.core.errors import ERROR_STATUS, BadInput
from latentwatch.core.logs import start_logging
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.parent_watchdog import end_with_parent
from latentwatch.service.registry.location import open_repository
from latentwatch.service.runtime.api_worker import stop_on_signals, until_one_ends
from latentwatch.service.runtime.settings import Settings
from latentwatch.service.store import Store

# Chosen by hand. One step keeps thousands of parsed rows alive, and Python's default of 700 would walk them many times.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceWorkerConfig:
    """Hold what the process needs."""

    settings: Settings
    redis: str
    cluster: bool


async def _run(config: SourceWorkerConfig) -> None:
    from latentwatch.service.sources.source import Source  # `serve` imports this module without the extra `kafka`.

    settings, store = config.settings, Store(config.redis, cluster=config.cluster)
    monitors = MonitorCache(open_repository(settings.models), store, settings.by_monitor())
    sources = [Source(one, store, monitors) for one in settings.sources]
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    await until_one_ends(stop_on_signals().wait(), *(source.run() for source in sources))


if __name__ == "__main__":
    start_logging()
    end_with_parent()
    try:
        uvloop.run(_run(TypeAdapter(SourceWorkerConfig).validate_json(sys.stdin.buffer.read())))
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
