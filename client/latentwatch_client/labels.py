"""Queue labels beside rows, and send both in an order that lets each label find its row."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from latentwatch_client.delivery import Encoded, Route
from latentwatch_client.rows import plain


class Label(NamedTuple):
    """A label, which takes the place of a row in the queue."""

    value: Any


def as_label(id: Any, label: Any) -> tuple[Label, str]:
    """Return the entry of a label, or raise an error if it has no id or is not a single value."""
    if id is None:
        raise ValueError("a label needs the id of its row")
    if isinstance(value := plain(label), dict | list):
        raise TypeError(f"a label must be a single value, not a {type(label).__name__}")
    return Label(value), str(plain(id))


def group_by_route(entries: Iterable[tuple[Route, Encoded]]) -> Iterator[tuple[Route, list[Encoded]]]:
    """Yield the rows and then the labels. A label goes to the latest row with its id, so no such row overtakes it."""
    groups: dict[Route, list[Encoded]] = {"rows": [], "labels": []}
    labelled: set[str] = set()
    for route, encoded in entries:
        if route == "labels":
            labelled.add(encoded[1])
        elif encoded[1] in labelled:
            yield from groups.items()
            groups, labelled = {"rows": [], "labels": []}, set()
        groups[route].append(encoded)
    yield from groups.items()
