"""Decode Avro values, whose schemas come from a registry with Confluent's API."""

import io
import json
import time
from typing import Any
from urllib.parse import quote

import fastavro
import httpx
import msgspec

from latentwatch.core.errors import MalformedBody, Unavailable

_PREFIX_BYTES = 5  # A value starts with a zero, and then has the id of its schema in four bytes.
_UNKNOWN_SCHEMA = 40403  # This is the registry's own error code. A proxy's 404 does not have it.
# These were chosen by hand.
_TIMEOUT_SECONDS = 5
_NEW_SCHEMA_SECONDS = 10  # A node of the registry gets this long to learn of a schema that another node has accepted.
_RECHECK_SECONDS = 1  # An id that is unknown is asked for again after this time.


class AvroReader:
    """Read values with the schema that each one names. Only a value's own fault is a `MalformedBody`."""

    def __init__(self, url: str) -> None:
        self._http = httpx.Client(base_url=url, timeout=_TIMEOUT_SECONDS)
        self._schemas: dict[int, Any] = {}  # None stands for a schema that is not Avro.
        self._unknown: dict[int, tuple[float, float]] = {}  # When each id was first and last found to be unknown.

    def read(self, value: bytes) -> Any:
        """Return the record in a value. Raise `Unavailable` if the registry cannot tell its schema at the moment."""
        if len(value) < _PREFIX_BYTES or value[0]:
            raise MalformedBody("the value does not start with the id of a schema")
        schema_id = int.from_bytes(value[1:_PREFIX_BYTES])
        if schema_id not in self._schemas:
            self._load(schema_id)
        if (schema := self._schemas.get(schema_id)) is None:
            raise MalformedBody("the registry has no Avro schema with the value's id")
        stream = io.BytesIO(value[_PREFIX_BYTES:])
        try:
            record: Any = fastavro.schemaless_reader(stream, schema)
        except Exception:  # The reader has many ways to fail on bytes that do not follow the schema.
            raise MalformedBody("the value does not follow its schema") from None
        if stream.read(1):
            raise MalformedBody("the value is longer than its schema says")
        return msgspec.to_builtins(record["value"], builtin_types=(bytes,))  # Times, decimals and UUIDs become text.

    def _load(self, schema_id: int) -> None:
        now = time.monotonic()
        first, last = self._unknown.get(schema_id, (now, None))
        if last is not None and last - first >= _NEW_SCHEMA_SECONDS and now - last < _RECHECK_SECONDS:
            return
        try:
            if (document := self._get(f"schemas/ids/{schema_id}")) is not None:
                is_avro = document.get("schemaType", "AVRO") == "AVRO"
                self._schemas[schema_id] = self._parse(document, {}, set()) if is_avro else None
                return
        except httpx.HTTPStatusError as error:
            raise Unavailable(f"the schema registry answers with status {error.response.status_code}") from None
        except httpx.HTTPError as error:  # Its text may hold the URL, and so a password.
            raise Unavailable(f"the schema registry cannot be reached ({type(error).__name__})") from None
        except Exception:
            raise Unavailable(f"the schema registry's answer for the id {schema_id} is not a usable schema") from None
        self._unknown[schema_id] = first, now
        if now - first < _NEW_SCHEMA_SECONDS:
            raise Unavailable(f"the schema registry does not know the id {schema_id} yet")

    def _get(self, path: str) -> Any:
        reply = self._http.get(path)
        is_json = "json" in reply.headers.get("content-type", "")
        if reply.status_code == 404 and is_json and reply.json().get("error_code") == _UNKNOWN_SCHEMA:
            return None
        return reply.raise_for_status().json()

    def _parse(self, document: dict[str, Any], named: dict[str, Any], seen: set[str]) -> Any:
        """Parse a schema, after those that it refers to. `named` collects their types, and `seen` their paths."""
        for reference in document.get("references") or ():
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if path not in seen:
                seen.add(path)
                self._parse(self._get(path), named, seen)
        # fastavro keeps the types of references only with a record. A record of one field is written as that field is.
        fields = [{"name": "value", "type": json.loads(document["schema"])}]
        return fastavro.parse_schema({"type": "record", "name": f"_Value{len(named)}", "fields": fields}, named)
