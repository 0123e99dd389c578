"""Run one scorer process. `serve` starts it, and sends its configuration on standard input."""

import gc
import os
import sys

import msgspec
import torch
import uvloop

from latentwatch.compute.devices import choose_device
from latentwatch.core.errors import ERROR_STATUS, BadInput
from latentwatch.core.logs import start_logging
from latentwatch.service.parent_watchdog import end_with_parent
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.scorer.scheduler import Scheduler

_NICENESS = 10  # Ingest comes first, but on a busy core about a tenth of the time is left for scoring.

os.nice(_NICENESS)
start_logging()
end_with_parent()
config = msgspec.json.decode(sys.stdin.buffer.read(), type=ScorerConfig)
try:
    choose_device(config.device)
except BadInput as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(ERROR_STATUS)
torch.set_num_threads(max(1, torch.get_num_threads() // config.worker_count))
gc.freeze()
uvloop.run(Scheduler(config).run())
