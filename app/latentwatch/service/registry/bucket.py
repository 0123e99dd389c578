"""Read and write the objects under one prefix of S3, Google Cloud Storage or Azure Blob Storage, through obstore."""

import logging
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from obstore import exceptions
from obstore.store import ObjectStore, from_url

from latentwatch.core.errors import BadInput, Conflict, Unavailable

if TYPE_CHECKING:
    from obstore import UpdateVersion

log = logging.getLogger(__name__)

# These were chosen by hand. obstore's own defaults retry for three minutes, which would hide an outage.
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=5)}
_SMALL_OBJECTS = {"timeout": "10s", "connect_timeout": "3s"}
_LARGE_OBJECTS = {"timeout": "1h", "connect_timeout": "3s", "read_timeout": "60s"}
_REST_SECONDS = 1  # After a failure, requests fail at once for this long.
_PARALLEL_PARTS = 4

# The rest of an error's body is never shown, because S3 may quote a session token in it.
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>|status code: (\d+[ A-Za-z]*)")


class Bucket:
    """Make blocking requests, and turn their failures into errors that name the cause.

    A missing object raises FileNotFoundError, and a refused write raises `Conflict`. Any other failure raises
    `Unavailable`. While the store is failing, one request at a time tries it, and the others fail at once.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._small, self._large = _connect(url, _SMALL_OBJECTS), _connect(url, _LARGE_OBJECTS)
        self.failure: str | None = None
        self._recorded_at, self._has_answered, self._trying = 0.0, False, threading.Lock()

    def read(self, key: str, known: "UpdateVersion | None" = None) -> "tuple[bytes, UpdateVersion] | None":
        """Return a small object and its revision, or None if that revision is the `known` one."""
        with self._request(may_be_missing=True), suppress(exceptions.NotModifiedError):
            reply = self._small.get(key, options={"if_none_match": known["e_tag"]} if known else None)
            revision = _revision(reply.meta)
            return bytes(reply.bytes()), revision
        return None

    def replace(self, key: str, contents: bytes, revision: "UpdateVersion | None") -> "UpdateVersion | None":
        """Write a small object if it still has this revision, or is absent for None. Return its new one, or None."""
        with self._request(writes=True), suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
            return _revision(self._small.put(key, contents, mode=revision or "create", use_multipart=False))
        return None

    def has(self, key: str) -> bool:
        """Return whether an object exists."""
        with suppress(FileNotFoundError), self._request(may_be_missing=True):
            return bool(self._small.head(key))
        return False

    def times(self, prefix: str) -> dict[str, float]:
        """Return the keys under a prefix, each with the time at which its object was written."""
        with self._request():
            return {one["path"]: one["last_modified"].timestamp() for one in self._small.list(prefix).collect()}

    def upload(self, key: str, file: Path) -> None:
        """Write an object of any size."""
        with file.open("rb") as contents, self._request(writes=True):
            self._large.put(key, contents, max_concurrency=_PARALLEL_PARTS)

    def download(self, key: str) -> Iterator[memoryview]:
        """Yield an object of any size, piece by piece."""
        with self._request(may_be_missing=True):
            for piece in self._large.get(key).stream():
                yield memoryview(piece)

    def delete(self, keys: Iterable[str]) -> None:
        """Delete the objects that exist."""
        for key in keys:
            with suppress(FileNotFoundError), self._request(writes=True, may_be_missing=True):
                self._small.delete(key)

    def require_conditional_writes(self, prefix: str) -> None:
        """Raise `Conflict` unless the store refuses a write whose condition is false. Some servers ignore it."""
        key = f"{prefix}/probe-{uuid.uuid4().hex}"
        first = self.replace(key, b"1", None)
        try:
            if not (first and self.replace(key, b"2", first)):
                raise Unavailable(f"{self.url} refused a conditional write whose condition was true")
            if self.replace(key, b"3", first) or self.replace(key, b"4", None):
                raise Conflict(f"{self.url} ignores conditional writes, so updates could be lost; upgrade that server")
        finally:
            with suppress(Conflict, Unavailable):
                self.delete([key])

    @contextmanager
    def _request(self, *, writes: bool = False, may_be_missing: bool = False) -> Iterator[None]:
        failure = self.failure
        if failure and (
            time.monotonic() < self._recorded_at + _REST_SECONDS or not self._trying.acquire(blocking=False)
        ):
            raise Unavailable(failure)
        try:
            yield
            self._record(None)
        except (exceptions.BaseError, OSError) as error:
            code = _error_code(error)
            is_missing = isinstance(error, FileNotFoundError) or code.startswith("404")
            is_refused = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
            if code in ("NoSuchBucket", "ContainerNotFound") or (is_missing and not may_be_missing):
                message = f"the bucket of {self.url} does not exist; create it, or correct its name"
            elif is_missing:
                self._record(None)
                raise FileNotFoundError from None
            elif is_refused and writes:
                raise Conflict(f"these credentials may not write to {self.url} ({code})") from None
            elif is_refused:
                message = f"{self.url} refused the credentials ({code}); check them and their permissions"
            elif code:
                message = f"{self.url} answered with an error ({code})"
            else:
                cause = _first_line(error)
                message = f"cannot reach {self.url}; check its endpoint, region and credentials ({cause})"
            self._record(message)
            raise Unavailable(message) from None
        finally:
            if failure:
                self._trying.release()

    def _record(self, failure: str | None) -> None:
        """Record a request's outcome, and log when an outage starts or ends. The service's polls report nothing."""
        if self._has_answered and failure and not self.failure:
            log.error("%s", failure)
        elif self._has_answered and self.failure and not failure:
            log.info("%s answers again", self.url)
        self.failure, self._recorded_at = failure, time.monotonic()
        self._has_answered |= failure is None


def _connect(url: str, timeouts: dict[str, str]) -> ObjectStore:
    # Plain HTTP is used only if the user's endpoint starts with http://.
    options: Any = {"client_options": timeouts | {"allow_http": True}, "retry_config": _RETRIES}
    try:
        return from_url(url, **options)
    except (exceptions.BaseError, ValueError) as error:
        raise BadInput(f"cannot use {url}: {_first_line(error)}") from None


def _revision(reply: Any) -> "UpdateVersion":
    """Return what identifies a write. S3 and Azure compare the ETag, and Google the version. obstore refuses a None."""
    return cast("UpdateVersion", {field: reply[field] for field in ("e_tag", "version") if reply[field]})


def _error_code(error: Exception) -> str:
    """Return the store's name for an error, or else its HTTP status. It is empty if the store did not answer."""
    found = _ERROR_CODE.findall(str(error).partition("Debug source")[0])
    return "".join(found[-1]).strip() if found else ""


def _first_line(error: Exception) -> str:
    """Return obstore's message without what changes from one try to the next, and without a URL's query."""
    return re.sub(r"\?\S+| in [\d.]+\w?s\b.*(?= - )", "", str(error).partition("\n")[0])
