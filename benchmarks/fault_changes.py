"""The changes of reference that faults.py makes among its faults: a publish, a refit and a roll-back."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import httpx

import latentwatch
from fault_site import MONITORS, Site
from latentwatch.service.registry.archive import pack
from latentwatch.service.registry.location import open_repository

CHANGED = MONITORS[0]  # the other monitors keep their references
KINDS = "publish", "refit", "rollback"
REFIT_ROWS = 1000


class Changes:
    """`served` has the versions that the monitor must have served, in order, and `references` has them by version."""

    def __init__(self, site: Site, first: latentwatch.Reference, published: latentwatch.Reference) -> None:
        self.site, self.published, self.served = site, published, [first.manifest.version]
        self.references = {first.manifest.version: first}

    def make(self, kind: str, meanwhile: Callable[[], object]) -> None:
        """Ask for a change, call `meanwhile` while it is under way, and wait until the new version has judged rows."""
        site = self.site
        if kind == "refit":  # An incident that opens or ends would rightly abort it.
            site.calm.set()
            self.await_windows(20)
            site.wait(lambda: self.call("GET").get("incidents") == [], "the incidents to end")
        request = {
            "publish": lambda: self.call("PUT", "?wait=0", content=self.archive()),
            "refit": lambda: self.call("POST", "/refit", json={"rows": REFIT_ROWS}),
            "rollback": lambda: self.call("POST", "/rollback?wait=0", json={"version": self.served[-2]}),
        }[kind]
        site.wait(request, f"the {kind} to be accepted")
        meanwhile()
        site.wait(lambda: self.call("GET", "/change").get("state") in ("done", "failed", "cancelled"), f"the {kind}")
        site.calm.clear()
        site.wait(
            lambda: (change := self.call("GET", "/change")) and self.record(kind, change), f"the {kind}'s outcome"
        )
        self.await_windows(5)

    def record(self, kind: str, change: dict) -> bool:
        assert (change["kind"], change["state"]) == (kind, "done"), change
        (path, *_) = open_repository(self.site.models).version_paths(CHANGED, change["version"])
        self.references[change["version"]] = latentwatch.load(path, "cpu")
        assert change["version"] != self.served[-1], change
        self.served.append(change["version"])
        return True

    def audit(self) -> Iterator[str]:
        """Check that the repository ends with the last version, and has kept each of the others."""
        models = open_repository(self.site.models)
        if (current := models.get(CHANGED).manifest.version) != self.served[-1]:
            yield f"the repository has version {current}, and not {self.served[-1]}"
        kept = [manifest.version for _, manifest in models.versions(CHANGED)]
        if kept != list(dict.fromkeys(reversed(self.served))):
            yield f"the repository keeps {kept}, after {self.served} were served"

    def await_windows(self, count: int) -> None:
        self.site.await_rows("rows around a change")
        wanted = self.site.count("windows")[0] + count
        self.site.wait(lambda: self.site.count("scored")[0] >= wanted, "verdicts around a change")

    def archive(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.published.save(folder)
            pack(Path(folder), archive := io.BytesIO())
        return archive.getvalue()

    def call(self, method: str, route: str = "", **options) -> dict:
        """Ask either API. The reply is empty if the request is to be repeated."""
        time.sleep(0.1)
        url = f"http://127.0.0.1:{self.site.rng.choice(self.site.ports)}/v1/monitors/{CHANGED}{route}"
        with suppress(httpx.TransportError):
            if (reply := self.site.http.request(method, url, timeout=60, **options)).status_code != 503:
                assert reply.is_success, reply.text
                return reply.json()
        return {}
