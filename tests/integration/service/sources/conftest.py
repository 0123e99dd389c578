import asyncio

import pytest

from latentwatch.service.runtime.harness_kafka import LocalKafka
from latentwatch.service.sources import source
from support.serving import cheap_reference, gauges
from support.topics import Topic


@pytest.fixture(scope="module")
def brokers():
    with LocalKafka() as running:
        yield running


@pytest.fixture(scope="package")
def reference():
    return cheap_reference(gauges(2000, seed=0), window=200)


@pytest.fixture
def run(brokers, redis_url, tmp_path, reference, monkeypatch):
    """Run a scenario on a new topic, whose monitor serves `served`."""

    def run(scenario, served=reference, late=0, **keys):
        monkeypatch.setattr(source, "LATE_SECONDS", late)
        monkeypatch.setattr(source, "_ASK_SECONDS", 0.1)

        async def main():
            topic = Topic(brokers, redis_url, tmp_path, **keys)
            if served:
                topic.add_monitor(served)
            try:
                await scenario(topic)
            finally:
                await topic.store.close()

        asyncio.run(main())

    return run
