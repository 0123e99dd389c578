"""alibi-detect, Evidently and MLServer, on one core each, from the environments that scripts/peers makes."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from common import ROOT
from latentwatch.service.runtime.harness import free_port

_ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_ENVIRONMENT = {**os.environ, **_ONE_CORE, "PYTHONPATH": "", "PYTHONWARNINGS": "ignore", "DO_NOT_TRACK": "1"}
_SAVE_DETECTOR = """
import sys, numpy
from alibi_detect.cd import KSDrift
from alibi_detect.saving import save_detector
save_detector(KSDrift(numpy.load(sys.argv[1]), p_val=0.01), sys.argv[2])
"""


def _program(peer: str, name: str = "python") -> Path:
    path = Path(os.environ.get("PEERS", ROOT / ".tools" / "peers"), peer, "bin", name)
    if not path.exists():
        raise SystemExit(f"{path} is missing; scripts/peers installs it")
    return path


@contextmanager
def detector(peer: str, name: str, reference: np.ndarray, window: np.ndarray) -> Iterator[Callable[[], None]]:
    """A function that has the peer test the window once."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as rows:
        np.savez(rows.name, reference=reference, window=window)
        command = [_program(peer), "-P", Path(__file__).with_name("peer.py"), name, rows.name]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=_ENVIRONMENT
        ) as child:

            def test() -> None:
                child.stdin.write(b"\n")
                if not child.stdout.readline():
                    raise SystemExit(f"{name} failed")

            test()
            yield test


@contextmanager
def scorer(peer: str, function: str, **arrays: object) -> Iterator[Callable]:
    """A function that passes a list to one of the functions of embedding_peer.py, and returns its answer."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as rows:
        np.savez(rows.name, **arrays)
        command = [_program(peer), "-P", Path(__file__).with_name("embedding_peer.py"), function, rows.name]
        environment = _ENVIRONMENT | {"HF_HUB_DISABLE_TELEMETRY": "1", "RAYON_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        ) as child:

            def ask(cells: object) -> np.ndarray:
                print(json.dumps(np.asarray(cells).tolist()), file=child.stdin, flush=True)
                return np.array(json.loads(child.stdout.readline()))

            yield ask


@contextmanager
def mlserver(reference: np.ndarray, window: int) -> Iterator[tuple[int, int]]:
    """Its process id and port. The model `rows` gathers a window for KSDrift, and `windows` is sent one."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        np.save(folder / "rows.npy", reference)
        saving = [_program("mlserver"), "-c", _SAVE_DETECTOR, folder / "rows.npy", folder / "detector"]
        subprocess.run(saving, env=_ENVIRONMENT, check=True)
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        (folder / "settings.json").write_text(
            json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports})
        )
        for model, extra in ("rows", {"batch_size": window}), ("windows", {}):
            settings = {"name": model, "implementation": "mlserver_alibi_detect.AlibiDetectRuntime"}
            settings["parameters"] = {"uri": str(folder / "detector"), "extra": extra}
            (folder / model).mkdir()
            (folder / model / "model-settings.json").write_text(json.dumps(settings))
        command = [_program("mlserver", "mlserver"), "start", folder]
        with subprocess.Popen(command, cwd=folder, env=_ENVIRONMENT, stdout=subprocess.DEVNULL) as server:
            try:
                yield server.pid, port
            finally:
                server.kill()
