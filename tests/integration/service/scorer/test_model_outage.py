"""Windows whose version cannot be fetched wait for it."""

import asyncio
import json

import pytest

from latentwatch.core.errors import Unavailable
from latentwatch.service.scorer import monitor
from latentwatch.service.scorer.model_cache import ModelCache
from latentwatch.service.store import Store
from support.labels import Stepped
from support.serving import SMALL, cheap_reference, gauges


def test_an_outage_of_the_models_parks_no_window_of_an_earlier_version(redis_url, tmp_path, monkeypatch):
    reference, load = cheap_reference(gauges(500, 0), device="cpu"), ModelCache.load
    old, is_down = reference.manifest.version, True

    def load_during_outage(cache, version):
        """The served version is in the cache, and the old one is only in the bucket."""
        if version == old and is_down:
            raise Unavailable("cannot reach the bucket")
        return load(cache, old) if version == old else reference

    monkeypatch.setattr(ModelCache, "load", load_during_outage)
    monkeypatch.setattr(monitor, "_RELOAD_SECONDS", 0)

    async def scenario():
        nonlocal is_down
        stepped = Stepped(store := Store(redis_url), redis_url, tmp_path, reference)
        await stepped.rows(gauges(2 * SMALL, 1))
        for _ in range(12):
            with pytest.raises(Unavailable):
                await stepped.scorer.run_time_slice("a later version", 10)
        is_down = False
        await stepped.score()
        windows = await stepped.monitor.windows(10)
        await store.close()
        return [json.loads(window)["status"] for window in windows]

    assert asyncio.run(scenario()) == ["judged"] * 2
