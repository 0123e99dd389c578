"""Keep the decoded messages of this replica's partitions, from the stored position on."""

from latentwatch.data.manifest import Manifest
from latentwatch.service.sources.decoding import Decoder
from latentwatch.service.sources.kafka import KafkaClient
from latentwatch.service.sources.messages import Messages
from latentwatch.service.sources.progress import Progress

# These sizes of messages were chosen by hand, to bound the memory and the time of one call to Redis.
_BUFFER_BYTES = 32 << 20  # The partitions share this. Beyond its share, a partition is paused.
_LEAST_BUFFER_BYTES = 512 << 10
_STEP_BYTES = 2 << 20  # About this much is stored at once from one replica.
_LEAST_STEP_BYTES = 32 << 10


class PartitionBuffers:
    """Read ahead of the stored position. Nothing here is lasting state: whatever is in doubt is fetched again."""

    def __init__(self, client: KafkaClient, decoder: Decoder) -> None:
        self._client, self._decoder = client, decoder
        self._buffers: dict[int, Messages] = {}
        self._read_under: tuple[str, int] | None = None

    def fill(self, progress: Progress, manifest: Manifest, seconds: float) -> dict[int, Messages]:
        """Fetch and decode for up to `seconds`, and return the next messages of each partition."""
        client = self._client
        client.use_generation(progress.generation)
        if self._read_under != (manifest.version, client.rebalances):
            self._buffers = {}
        self._read_under = manifest.version, client.rebalances
        self._move_to(progress.offsets)
        self._pause_full_ones()
        fetched, ends = client.fetch(progress.offsets, seconds)
        if self._read_under != (manifest.version, client.rebalances):
            return {}
        for partition, before in self._buffers.items():
            messages, stop = [], before.stop
            for message in fetched[partition]:
                if (offset := message.offset()) >= stop:  # Earlier ones come again after a pause or a reset.
                    messages.append(message)
                    stop = offset + 1
            # The end may lie past the last message, because the markers of transactions have offsets too.
            if (stop := max(stop, ends.get(partition, 0))) > before.stop:
                self._buffers[partition] = before.then(self._decoder.decode(messages, stop, before, manifest))
        sizes = {partition: buffer.size for partition, buffer in self._buffers.items()}
        share = _STEP_BYTES / max(_STEP_BYTES, sum(sizes.values()))
        return {p: buffer.first_bytes(share * sizes[p] + _LEAST_STEP_BYTES) for p, buffer in self._buffers.items()}

    def wait(self, seconds: float) -> None:
        """Drop what was read, and stay in the group for a time without fetching."""
        self._buffers = {}
        self._client.wait(seconds)

    def _move_to(self, offsets: dict[int, int]) -> None:
        """Drop what is stored. Read again from the position if it has gone back, as it does with an old snapshot."""
        for partition in offsets.keys() & self._client.assigned:
            offset, buffer = offsets[partition], self._buffers.pop(partition, None)
            if buffer is not None and buffer.start <= offset:
                self._buffers[partition] = buffer.from_offset(offset)
                continue
            # A resumed partition goes on from where it was paused, so it must be resumed before it is moved.
            self._client.pause_only(set(self._client.paused - {partition}))
            if self._client.seek(partition, offset):
                self._buffers[partition] = Messages(offset, offset)

    def _pause_full_ones(self) -> None:
        limit, paused = max(_LEAST_BUFFER_BYTES, _BUFFER_BYTES / max(1, len(self._buffers))), self._client.paused
        full = {p for p, buffer in self._buffers.items() if buffer.size > (limit / 2 if p in paused else limit)}
        self._client.pause_only(full)
