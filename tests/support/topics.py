"""A topic on librdkafka's brokers, its monitor on a real Redis, and replicas of its source in this process."""

import asyncio
import json
import time
import uuid
from contextlib import asynccontextmanager, suppress

import msgspec

from latentwatch.core.monitor_settings import MonitorSettings, SettingsByMonitor
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.sources.progress import Progress
from latentwatch.service.sources.settings import KafkaSettings
from latentwatch.service.sources.source import Source
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.sources import SourceStore

QUICK_REBALANCE = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 200}


class Topic:
    def __init__(self, brokers, url, models, partitions=3, settings=None, **keys):
        self.brokers, self.store, self.repository = brokers, Store(url), FolderRepository(models)
        self.name, self.models, self.limits = uuid.uuid4().hex, models, settings or MonitorSettings()
        keys = {"options": QUICK_REBALANCE, "topic": self.name, "monitor": self.name} | keys
        self.settings = KafkaSettings(type="kafka", bootstrap_servers=brokers.servers, **keys)
        self.monitor, self.producer = MonitorStore(self.store, self.name), brokers.producer(linger_ms=50)
        self.stored = SourceStore(self.store, self.name, self.settings.name)
        brokers.create_topic(self.name, partitions)

    def add_monitor(self, reference):
        reference.save(self.models / self.name)

    def produce(self, values, partitions=None, per_ms=1, **options):
        """The messages are a minute old, as those of a backlog are."""
        began = round(time.time() * 1000) - 60_000
        for index, value in enumerate(values):
            encoded = value if value is None or isinstance(value, bytes) else json.dumps(value)
            partition = 0 if partitions is None else int(partitions[index])
            self.producer.produce(self.name, encoded, partition=partition, timestamp=began + index // per_ms, **options)
        assert not self.producer.flush(60)

    def source(self):
        monitors = MonitorCache(self.repository, self.store, SettingsByMonitor(self.limits))
        return Source(self.settings, self.store, monitors)

    @asynccontextmanager
    async def running(self, *sources):
        tasks = [asyncio.create_task(source.run()) for source in sources or [self.source()]]
        try:
            yield
        finally:
            while [task for task in tasks if task.cancel()]:
                await asyncio.wait(tasks, timeout=5)
            for task in tasks:
                with suppress(asyncio.CancelledError):
                    task.result()

    async def progress(self):
        position = (await self.stored.read())[1]
        return msgspec.json.decode(position, type=Progress) if position else None

    async def has_read(self, messages):
        async def done():
            return (progress := await self.progress()) and progress.messages >= messages and progress

        return await until(done)

    async def report(self, suits):
        async def done():
            report = (await self.monitor.snapshot()).source_reports.get(self.settings.name)
            return report and suits(report) and report

        return await until(done)

    async def rows(self):
        return (await self.monitor.rows(0))[1]


async def until(done):
    async with asyncio.timeout(90):
        while not (result := await done()):
            await asyncio.sleep(0.05)
    return result
