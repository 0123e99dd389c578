import asyncio
import sys

import msgspec

from latentwatch.logs import start_logging
from latentwatch.scorer.job import Job
from latentwatch.scorer.loop import run

start_logging()
asyncio.run(run(msgspec.json.decode(sys.stdin.buffer.read(), type=Job)))
