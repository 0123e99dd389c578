"""Time `fit` on wide rows and on images, in this checkout and in another. Each fit runs in a fresh process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import ROOT, as_time, bent_rows, parser, print_header, print_row
from datasets import images

# The first, small fit compiles the loops, which a user's machine does only once.
FIT = """
import sys, time
import numpy, latentwatch, common
common.use_one_core()
latentwatch.fit(numpy.random.default_rng(0).normal(size=(400, 64)).astype("float32"), flow="whiten", device="cpu")
rows, started = numpy.load(sys.argv[1]), time.perf_counter()
latentwatch.fit(rows, device="cpu")
print(time.perf_counter() - started)
"""


def seconds_to_fit(checkout: Path, rows: Path) -> float:
    folders = checkout / "app", checkout / "client", ROOT / "benchmarks"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    return float(subprocess.check_output([sys.executable, "-P", "-c", FIT, rows], env=environment))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--against", type=Path, required=True, help="the root of the other checkout")
    given = options.parse_args()
    if not (given.against / "app" / "latentwatch").is_dir():
        options.error(f"{given.against} is not a checkout of latentwatch")
    cases = {
        "10,000 × 3,072": bent_rows(10_000, 3072, np.random.default_rng(0)),
        "6,000 images of 32 × 32 × 3": images(given.data, "cifar10_train")[:6000],
    }
    print_header("Reference", "`fit` there", "`fit` here", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in cases.items():
            np.save(path := Path(folder) / "rows.npy", rows)
            there, here = (seconds_to_fit(checkout, path) for checkout in (given.against.resolve(), ROOT))
            print_row(name, as_time(there), as_time(here), f"{there / here:.2f}×")


if __name__ == "__main__":
    main()
