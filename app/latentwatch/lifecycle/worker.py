"""The process that loads a new reference to check it, or fits one. If it dies, only that change fails."""

import asyncio
import sys
from contextlib import redirect_stdout
from pathlib import Path

import msgspec

from latentwatch import reference as references
from latentwatch.errors import BadInput, LatentwatchError, Unavailable
from latentwatch.lifecycle.errand import Errand, Outcome
from latentwatch.lifecycle.learning import as_lesson_rows, read_lesson
from latentwatch.lifecycle.opening import open_version
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.logs import describe
from latentwatch.manifest import Manifest
from latentwatch.orphans import end_with_parent
from latentwatch.schema import Batch
from latentwatch.schema.columns import fold
from latentwatch.store import MonitorStore, Store


def _carry_out(errand: Errand) -> tuple[str, Path]:
    shelf, name, version = Shelf(Path(errand.models)), errand.monitor, errand.change.version
    if version is None:
        reference = _fit(errand)
        version = reference.manifest.version
        reference.save(shelf.incoming(name, version))
    places = [shelf.models / name] if errand.change.in_place else list(shelf.places(name, version))
    # A new copy must itself pass. A roll-back may be there to mend the first copy, so it takes any.
    return version, open_version(version, places if errand.change.kind == "rollback" else places[:1], errand.device)[1]


def _fit(errand: Errand) -> references.Reference:
    manifest, batch = asyncio.run(_read_rows(errand))
    if errand.change.kind == "refit":
        return references.refit(manifest, batch, errand.device)
    options = msgspec.structs.asdict(read_lesson(Path(errand.models, errand.monitor)))
    del options["rows"]
    options["window"] = manifest.window
    rows = as_lesson_rows(batch)
    if isinstance(rows[0], dict):  # a column that never came is no reason to throw the rows away
        sent = set(map(fold, set().union(*rows)))
        for option in "ignore", "keep":
            options[option] = [name for name in options[option] if fold(name) in sent]
    return references.fit(rows, device=errand.device, **options)


async def _read_rows(errand: Errand) -> tuple[Manifest, Batch]:
    """One unbroken run, in whole segments: the first rows for a new monitor, and the last for a refit."""
    store, change = Store(errand.redis, cluster=errand.cluster), errand.change
    kept = MonitorStore(store, errand.monitor)
    try:
        manifest, state = await kept.served_manifest(), await kept.snapshot()
        first, batch = await kept.rows(state.rows_from(change.first_row).start)
    finally:
        await store.close()
    if manifest is None or batch is None or len(batch) < change.rows:
        raise BadInput("the rows are no longer in Redis")
    if change.kind == "learn":
        return manifest, batch[: change.rows]
    stop = len(batch) - (first + len(batch) - state.reference_from) % manifest.segment
    count = min(stop, change.most_rows or stop) // manifest.segment * manifest.segment
    return manifest, batch[stop - count : stop]


def main() -> None:
    """One errand a line, and one outcome for each."""
    end_with_parent()
    for line in sys.stdin.buffer:
        try:
            with redirect_stdout(sys.stderr):
                version, place = _carry_out(msgspec.json.decode(line, type=Errand))
            outcome = Outcome(version=version, place=str(place))
        except LatentwatchError as error:
            outcome = Outcome(error=str(error), again=isinstance(error, Unavailable))
        except Exception as error:
            outcome = Outcome(error=describe(error))
        sys.stdout.buffer.write(msgspec.json.encode(outcome) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
