"""Run the gate process. It gets a connection for each monitor on its standard input, and ends when that closes.

Each monitor has its own thread, so one that is loading, or that encodes photos, does not hold up the others.
"""

import gc
import logging
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from latentwatch.core.errors import LatentwatchError
from latentwatch.core.logs import describe_error, start_logging
from latentwatch.data.schema import Batch
from latentwatch.data.schema.from_numpy import blank_batch
from latentwatch.detection import Reference
from latentwatch.service.gate.messages import LENGTH, Load, Reply, Score, frame
from latentwatch.service.registry.loader import load_version

log = logging.getLogger("latentwatch.service.gate")

_decode = msgspec.msgpack.Decoder(Load | Score).decode


def _load(request: Load) -> Reference:
    # For a few rows, a GPU costs more in waiting than it saves.
    reference, _ = load_version(request.version, map(Path, request.folders), "cpu")
    # The first call builds the tables of ranks, which a caller should not wait for.
    reference.novelty(blank_batch(reference.manifest.schema, reference.manifest.segment))
    return reference


def _serve(connection: socket.socket) -> None:
    """Answer one monitor's requests until the API closes its connection."""
    reference = None
    with suppress(OSError), connection, connection.makefile("rb") as requests:
        while head := requests.read(LENGTH.size):
            try:
                request = _decode(requests.read(*LENGTH.unpack(head)))
                if isinstance(request, Load):
                    reference, reply = _load(request), Reply()
                    gc.collect()  # The version before it has reference cycles.
                else:
                    assert reference
                    reply = Reply(reference.novelty(Batch.unpack(request.rows)).tolist())
            except LatentwatchError as error:
                reply = Reply(error=str(error))
            except Exception as error:
                reply = Reply(error=describe_error(error))
                log.error("the gate cannot answer: %s", reply.error)
            connection.sendall(frame(reply))
    del reference
    gc.collect()


start_logging()
gc.freeze()  # Otherwise each full collection walks every imported object while a caller waits.
with suppress(OSError), socket.socket(fileno=0) as control:
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_serve, args=(socket.socket(fileno=descriptors[0]),), daemon=True).start()
os._exit(0)  # A thread may be inside torch, where the interpreter cannot stop it cleanly.
