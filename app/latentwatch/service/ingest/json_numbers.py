"""Parse the numbers of a JSON body straight into an array, with no Python object for each of them.

This takes only what it is sure to read as `parse_json` does. That function reads the rest, and explains every error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import simdjson

from latentwatch.service.ingest.request import check_json_size, count_containers

# The formats that come here need no more. The limits bound the work on a body that is of another kind.
_MOST_KEYS = 16
_MOST_DEPTH = 4

# It is given an object and a key, or None and "" for the whole document. It returns the number of axes of the array
# that the list there is to become, or 0 if it is to stay a list.
Axes = Callable[[simdjson.Object | None, str], int]


def parse_with_arrays(text: bytes, axes_of: Axes) -> Any:
    """Return the document with some of its lists as arrays of float64, or None if it is left to `parse_json`."""
    check_json_size(text)
    reader = _Reader(axes_of)
    try:
        document = reader.read(simdjson.Parser().parse(text), axes_of(None, ""), 0)
    except (ValueError, TypeError, RuntimeError):
        return None
    # simdjson flattens nested lists without notice, so only the count of brackets shows that there were none.
    return document if reader.containers == count_containers(text) else None


class _Reader:
    """Convert a parsed document, and count the lists and objects that it is taken to have."""

    def __init__(self, axes_of: Axes) -> None:
        self._axes_of, self.containers = axes_of, 0

    def read(self, node: Any, axes: int, depth: int) -> Any:
        """Return the value of a node. Raise ValueError or TypeError if it does not have the expected form."""
        is_object = isinstance(node, simdjson.Object)
        if not is_object and not isinstance(node, simdjson.Array):
            return node
        self.containers += 1
        if depth > _MOST_DEPTH or (is_object and len(node) > _MOST_KEYS):
            raise ValueError("the document is too complex")
        if is_object:
            fields = {key: self.read(node[key], self._axes_of(node, key), depth + 1) for key in node}
            if len(fields) < len(node):
                raise ValueError("a key is repeated")
            return fields
        if axes:
            return self._array(node, axes)
        if len(node) and isinstance(node[0], simdjson.Object):
            return [self.read(one, 0, depth + 1) for one in node]
        return node.as_list()

    def _array(self, node: Any, axes: int) -> np.ndarray:
        numbers = np.frombuffer(node.as_buffer(of_type="d"))
        if axes == 1:
            return numbers
        self.containers += len(node)
        (width,) = set(map(len, node))
        return numbers.reshape(len(node), width)
