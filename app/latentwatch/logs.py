"""The service's log. It never holds row values or URLs."""

import logging


def start_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("latentwatch").setLevel(logging.INFO)
