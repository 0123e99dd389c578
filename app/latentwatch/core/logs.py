"""Set up the service's log, which must never hold the values of rows or URLs."""

import logging
import traceback
from pathlib import Path


def start_logging() -> None:
    """Log latentwatch's messages from INFO up, and those of other libraries from WARNING up."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("latentwatch").setLevel(logging.INFO)


def describe_error(error: BaseException) -> str:
    """Describe an unexpected error by its type and location. Its message is left out, as it may quote a row."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(__file__).parents[1] in Path(frame.filename).parents][-3:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(ours))
    return f"{type(error).__name__} at {places}" if places else type(error).__name__
