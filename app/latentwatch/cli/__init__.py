"""The command line: a thin front door that loads what a command needs only when it runs."""

import os
import sys
import traceback

from latentwatch.core.errors import ERROR_STATUS, LatentwatchError, spell


def main() -> None:
    from latentwatch.cli.commands import app

    # torch's threads spin while they wait, which is many times slower than one thread on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        app(prog_name="latentwatch")
    except (LatentwatchError, OSError, MemoryError) as error:
        print(f"error: {' '.join(spell(error, 'cli').split()) or type(error).__name__}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except Exception:
        # A fault of ours. Python's own status for it is 1, which from `check` would mean an alarm.
        traceback.print_exc()
        sys.exit(ERROR_STATUS)
