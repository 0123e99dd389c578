"""Describe the bodies of requests and replies for the OpenAPI spec.

The schemas come from msgspec, because it is msgspec that parses the requests and encodes the replies.
"""

import re
from typing import Any

import msgspec

from latentwatch.service.ingest.json_schema import TEXT, JsonSchema, object_of

COMPONENTS: dict[str, JsonSchema] = {}  # The named types that the schemas refer to.
REFUSAL = object_of("error", error=TEXT, row={"type": "integer"}, column=TEXT, problem=TEXT)


def schema_of(shape: Any) -> JsonSchema:
    """Return the JSON Schema of a type, or of an object that is written as a dict with a type for each key."""
    if isinstance(shape, dict):
        return object_of(*shape, **{key: schema_of(kind) for key, kind in shape.items()})
    (schema,), components = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    COMPONENTS.update(components)
    return schema


def json_body(schema: JsonSchema, description: str = "") -> dict[str, Any]:
    """Return the description of a JSON body."""
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def spec(reply: Any, options: type | None = None, statuses: tuple[int, ...] = (200,), **more: Any) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that answers with JSON.

    Args:
        reply: The shape of the reply, as `schema_of` takes it.
        options: The type that the route gives to `read_options`, if it has a body.
        statuses: The statuses of a request that succeeds.
        **more: Other fields of the OpenAPI operation.
    """
    if options:
        more["requestBody"] = json_body(schema_of(options))
    return {"responses": {str(status): json_body(schema_of(reply), "Success.") for status in statuses}, **more}


def path_parameters(path: str) -> list[dict[str, Any]]:
    """Return the description of each `{parameter}` in a path."""
    return [{"name": name, "in": "path", "required": True, "schema": TEXT} for name in re.findall(r"{(\w+)}", path)]
