import asyncio
import sys

import msgspec

from latentwatch.errors import ERROR_STATUS, BadInput
from latentwatch.logs import start_logging
from latentwatch.reference.fitted import choose_device
from latentwatch.scorer.job import Job
from latentwatch.scorer.loop import run

start_logging()
job = msgspec.json.decode(sys.stdin.buffer.read(), type=Job)
try:
    choose_device(job.device)
except BadInput as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(ERROR_STATUS)
asyncio.run(run(job))
