"""Run the command line. A command imports what it needs only when it runs, so that the others start quickly."""

import atexit
import gc
import logging
import os
import sys
import traceback

from latentwatch.core.errors import ERROR_STATUS, LatentwatchError, spell


def main() -> None:
    """Run the command, and print an error as one line."""
    from latentwatch.cli.commands import app

    # torch's threads spin while they wait, which is many times slower than one thread on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    atexit.register(gc.freeze)  # Otherwise Python takes half a second to collect torch's objects at exit.
    logging.getLogger("latentwatch.data.readers.formats").addFilter(_spell_options)
    try:
        app(prog_name="latentwatch")
    except (LatentwatchError, OSError, MemoryError) as error:
        print(f"error: {' '.join(spell(error, 'cli').split()) or type(error).__name__}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except Exception:
        # This is a bug in latentwatch. Python would exit with 1, which for `check` means an alarm.
        traceback.print_exc()
        sys.exit(ERROR_STATUS)


def _spell_options(record: logging.LogRecord) -> bool:
    """Rewrite a logged note so that it names options as command-line flags."""
    record.msg = spell(record.msg, "cli")
    return True
