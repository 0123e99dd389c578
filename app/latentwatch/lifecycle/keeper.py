"""Carry out changes of reference: those that were asked for, and those that turn up in the models folder.

Every replica that scores has a keeper. A change is leased to one of them, and passes on if that one dies.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from latentwatch.errors import LatentwatchError, Unavailable
from latentwatch.lifecycle.errand import Errand, Outcome, Worker
from latentwatch.lifecycle.shelf import Entry, Shelf
from latentwatch.manifest import read_manifest
from latentwatch.store import MonitorStore, Store
from latentwatch.store.connection import STATE_FORMAT
from latentwatch.store.monitor import BACKLOG_BYTES
from latentwatch.store.nodes import Nodes
from latentwatch.store.snapshot import LEARNING, Change, Progress

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 60

_Result = TypeVar("_Result")


def poll_seconds(monitors: int) -> float:
    """So that looking costs about the same share of a core, however many there are."""
    return max(0.3, 0.004 * monitors)


async def adopt(shelf: Shelf, kept: MonitorStore) -> None:
    """Serve what the folder holds, for a monitor that Redis does not know: there is no older reference to protect."""
    entry = await asyncio.to_thread(shelf.look, kept.name)  # afresh, for the monitor may have just been removed
    if entry and entry.manifest and await kept.activate(entry.manifest) and entry.manifest.version != LEARNING:
        await asyncio.to_thread(shelf.keep, kept.name, shelf.models / kept.name, entry.manifest.version)


class Keeper:
    def __init__(self, shelf: Shelf, store: Store, errand: Callable[..., Errand], lease: float) -> None:
        """`errand` makes one from a monitor and a change."""
        self._shelf, self._store, self._errand, self._lease = shelf, store, errand, lease
        self._nodes = Nodes(store)
        self._checker, self._fitter = Worker(), Worker()  # so that a long fit holds up no roll-back
        self._tasks: dict[str, tuple[Change, asyncio.Task[None]]] = {}
        self._offered: dict[str, object] = {}  # a folder is offered once, or replicas with different ones would fight

    async def catch_up(self) -> None:
        """Before serving: swap in what was refitted while the service was down."""
        await self._look()
        if checks := [task for change, task in self._tasks.values() if change.version]:
            await asyncio.wait(checks, timeout=_CATCH_UP_SECONDS)

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(poll_seconds(len(self._offered)))
            with suppress(LatentwatchError):  # /readyz and the status report it
                await self._look()

    def stop(self) -> None:
        for _, task in self._tasks.values():
            task.cancel()
        self._checker.stop()
        self._fitter.stop()

    async def _look(self) -> None:
        # Redis first: if the folder turns out to be newer, the change's token will have moved on.
        states = await self._nodes.states(await asyncio.to_thread(self._shelf.folders), Progress)
        entries = await asyncio.to_thread(self._shelf.scan)
        self._tasks = {name: held for name, held in self._tasks.items() if not held[1].done()}
        self._offered = {name: stamp for name, stamp in self._offered.items() if name in entries}
        states = {name: state for name, state in states.items() if state.format == STATE_FORMAT}
        new = [name for name, state in states.items() if state.reference is None and name in entries]
        await asyncio.gather(*(adopt(self._shelf, MonitorStore(self._store, name)) for name in new))
        for name, state in states.items():
            kept, change = MonitorStore(self._store, name), state.change
            if state.reference and (entry := entries.get(name)):
                change = await self._follow_folder(kept, entry, state) or change
            if change and name not in self._tasks and self._is_ready(name, change, state):
                self._tasks[name] = change, asyncio.create_task(self._attempt(kept, change))

    async def _follow_folder(self, kept: MonitorStore, entry: Entry, state: Progress) -> Change | None:
        """The change that the folder calls for, if any."""
        change, wanted = state.change, entry.manifest
        is_new = wanted is not None and wanted.version not in (state.reference, LEARNING)
        in_hand = change if change and wanted and change.version == wanted.version else None
        error = entry.error or (in_hand.error if is_new and in_hand else None)
        if error != state.folder_error:
            await kept.set_folder_error(error)
            if error:
                log.error("%s: version %s goes on being served: %s", kept.name, state.reference, error)
        if wanted and is_new and self._offered.get(kept.name) != entry.stamp:
            if in_hand and in_hand.is_pending:
                if in_hand.in_place:  # another replica has offered it
                    self._offered[kept.name] = entry.stamp
                return None
            if kept.name not in self._offered and change and change.is_pending and change.time > entry.written:
                return None  # it is new only to this replica, which has just started
            new = Change(kind="publish", version=wanted.version, in_place=True)
        elif wanted and state.reference == wanted.version == LEARNING and _lacks_lesson(change):
            rows = len(state.rows_from(0))
            if rows < wanted.rows and state.backlog_bytes < BACKLOG_BYTES // 2:
                return None
            new = Change(kind="learn", rows=min(rows, wanted.rows), first_row=state.layout_from)
        else:
            self._offered[kept.name] = entry.stamp
            return None
        if not await kept.replace_change(change, new):
            return None
        self._offered[kept.name] = entry.stamp
        return new

    def _is_ready(self, name: str, change: Change, state: Progress) -> bool:
        if not change.is_pending:
            return False
        if change.version:  # another replica may have the files of a change that it found in its own folder
            return not change.in_place or self._shelf.models / name in self._shelf.places(name, change.version)
        return len(state.rows_from(change.first_row)) >= change.rows or _objection(change, state) is not None

    async def _attempt(self, kept: MonitorStore, seen: Change) -> None:
        worker, change = self._checker if seen.version else self._fitter, seen.step(state="running")
        with suppress(Unavailable):  # the lease lapses, and the change is taken up again
            if error := _objection(seen, await kept.snapshot()):
                return await self._finish(kept, seen, Outcome(error=error))
            async with worker.turn:
                if not await kept.replace_change(seen, change, idle=self._lease * (seen.state == "running")):
                    return
                errand = self._errand(monitor=kept.name, change=change)
                outcome = await self._hold_during(kept, change, worker.ask(errand))
            if outcome and not outcome.again:
                await self._finish(kept, change, outcome)

    async def _hold_during(self, kept: MonitorStore, change: Change, step: Awaitable[_Result]) -> _Result | None:
        """None if the change was overtaken."""
        work = asyncio.ensure_future(step)
        try:
            while not (await asyncio.wait([work], timeout=min(1, self._lease / 4)))[0]:
                with suppress(Unavailable):
                    if not await kept.replace_change(change, change):
                        return None
            return work.result()
        finally:
            work.cancel()

    async def _finish(self, kept: MonitorStore, running: Change, outcome: Outcome) -> None:
        name, place, state = kept.name, Path(outcome.place), await kept.snapshot()
        error = outcome.error or _objection(running, state)
        change = running.step(version=outcome.version or running.version)
        if not await kept.replace_change(running, change):
            return
        if error is None:
            try:
                manifest = await asyncio.to_thread(read_manifest, place)
                if manifest.version != change.version:  # it was replaced once more, which is the next change
                    await kept.replace_change(change, change.step(state="cancelled"))
                    return
                # The folder first: after a crash in between, the change is still pending, and is done again.
                save = self._shelf.keep if change.in_place else partial(self._shelf.install, served=state.reference)
                await self._hold_during(kept, change, asyncio.to_thread(save, name, place, outcome.version))
            except LatentwatchError as failure:
                error = str(failure)
            else:
                if await kept.activate(manifest, change):
                    log.info("%s: serving version %s (%s)", name, change.version, change.kind)
        if error is not None:
            await kept.replace_change(change, change.step(state="failed", error=error))
            log.error("%s: the %s failed; the monitor's status says why", name, change.kind)  # it may quote a row
        if change.version:
            await asyncio.to_thread(self._shelf.discard_incoming, name, change.version)


def _objection(change: Change, state: Progress) -> str | None:
    incident = state.alarm.incident.id if state.alarm.incident else ""
    if change.kind != "refit" or change.version or change.incident in (None, incident):
        return None
    if incident:
        return "an incident opened meanwhile; refit again if that traffic is the new normal"
    return "the incident ended meanwhile, so the traffic is no longer what was to be accepted"


def _lacks_lesson(change: Change | None) -> bool:
    return change is None or (change.kind != "learn" and not change.is_pending)
