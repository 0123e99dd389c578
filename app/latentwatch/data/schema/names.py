"""Compare the names of columns."""

import re
import unicodedata
from collections.abc import Sequence

_WHOLE_FLOAT = re.compile(r"-?\d+\.0")


def normalize_name(name: object) -> str:
    """Return the form in which labels are compared: without regard to type, letter case, padding or spaces."""
    text = "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text


def compact_name(name: object) -> str:
    """Return a form of the name that is the same for studyName, study_name and study-name."""
    return normalize_name(name).replace("_", "").replace("-", "")


def are_positions(names: Sequence[object]) -> bool:
    """Tell whether the names count from 0, as pandas' default labels do."""
    return all(str(name) == str(position) for position, name in enumerate(names))


def left_over(names: Sequence[object], positions: dict[str, int]) -> list[str]:
    """Return the names that `Schema.locate` did not match to a column."""
    used = set(positions.values())
    return [str(name) for position, name in enumerate(names) if position not in used]
