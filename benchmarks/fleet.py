"""What watching many monitors costs: a scrape, the status page, and paging for all of them at once."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import latentwatch
from common import fastest, parser, print_header, print_row
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for

WINDOW, COLUMNS = 32, 12


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--monitors", type=int, default=500)
    count, rng = options.parse_args().monitors, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, LocalReceiver() as receiver:
        models, names = Path(scratch, "models"), [f"m{number}" for number in range(count)]
        latentwatch.fit(rng.normal(size=(1000, COLUMNS)), window=WINDOW, flow="whiten").save(models / names[0])
        for name in names[1:]:
            shutil.copytree(models / names[0], models / name)
        with LocalService(models, Path(scratch, "state"), f"--webhook={receiver.url}") as service:
            for name in names:
                rows = rng.normal(size=(2 * WINDOW, COLUMNS)) + 20 * np.eye(COLUMNS)[0]
                service.http.post(f"/v1/monitors/{name}/rows", json={"rows": rows.tolist()}).raise_for_status()
            sent = time.perf_counter()
            wait_for(lambda: len(receiver.events) == count, "every page", 600)
            print(f"All {count} monitors had paged {time.perf_counter() - sent:.1f} s after the last rows were sent.")
            print_header(f"Request, with {count} monitors in alarm", "ms", "kB")
            for path in "/metrics", "/", "/?monitor=m0":
                (seconds,) = fastest(lambda path=path: service.http.get(path).raise_for_status())
                print_row(f"`{path}`", f"{1000 * seconds:.0f}", f"{len(service.http.get(path).content) / 1000:,.0f}")


if __name__ == "__main__":
    main()
