"""Read one cell of a text column. Requests use this, so it avoids pandas. No error repeats the text."""

import math
from numbers import Real
from typing import Any

import numpy as np

from latentwatch.data.schema.coerce import is_null

MAX_TEXT_LENGTH = 1_000_000  # In characters. It was chosen by hand, above the prompts that models take.
MESSAGES = "messages"  # Chat APIs give a conversation under this key.


def as_text(cell: object) -> str | None:
    """Return the cell's text, or None if it is missing. The text of a conversation is its last user message.

    Raises:
        ValueError: The cell is not text, or is too long.
    """
    if isinstance(cell, dict) and MESSAGES in cell:
        cell = cell[MESSAGES]
    if is_conversation(cell):
        cell = _last_user_message(cell)
    if is_null(cell) or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return None
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if not isinstance(cell, str | Real):  # A spreadsheet turns the prompt "42" into a number.
        raise ValueError(f"expected text or a list of chat messages, got a value of type {type(cell).__name__}")
    if len(text := str(cell)) > MAX_TEXT_LENGTH:
        raise ValueError(f"a text may have {MAX_TEXT_LENGTH:,} characters, and this has {len(text):,}")
    return text if text.isascii() else text.encode(errors="replace").decode()  # Half a surrogate pair cannot be stored.


def is_conversation(cell: object) -> bool:
    """Tell whether the cell is a list of chat messages, each of which has a role."""
    return isinstance(cell, list | tuple | np.ndarray) and all(isinstance(one, dict) and "role" in one for one in cell)


def _last_user_message(messages: Any) -> object:
    content = next((one.get("content") for one in reversed(messages) if one["role"] == "user"), None)
    if not isinstance(content, list | np.ndarray):
        return content
    # A message may have parts, of which some are pictures or the results of tools.
    return "\n".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))
