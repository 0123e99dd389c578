"""Run every timing, each in a process of its own, and write the tables of docs/performance.md."""

import subprocess
import sys
from pathlib import Path

import torch

from common import ROOT, fill_page, parser

PAGE = ROOT / "docs" / "performance.md"

# By their place in the page.
ON_ANY_MACHINE = {
    "scoring": "speed.py",
    "requests": "requests_served.py",
    "growth": "growth.py",
    "features": "features.py",
    "formats": "ingest.py",
    "client": "client.py",
    "files": "files.py",
    "fleet": "fleet.py",
    "sizing": "sizing.py",
    "gate": "gate.py",
    "kafka": "kafka_ingest.py --requests 4000",
}
ON_A_GPU = {f"gpu {name}": f"{ON_ANY_MACHINE[name]} --device cuda" for name in ("scoring", "growth", "features")}


def main() -> None:
    scripts = ON_ANY_MACHINE | (ON_A_GPU if torch.cuda.is_available() else {})
    options = parser(__doc__, data=False)
    options.add_argument("--only", nargs="+", default=list(scripts), choices=list(scripts))
    for name in options.parse_args().only:
        output = subprocess.check_output([sys.executable, *scripts[name].split()], cwd=Path(__file__).parent, text=True)
        card = f"On one {torch.cuda.get_device_name()}.\n\n" if name in ON_A_GPU else ""
        if name in ON_A_GPU and f"<!-- {name} -->" not in PAGE.read_text():
            PAGE.write_text(f"{PAGE.read_text()}\n<!-- {name} -->\n<!-- end -->\n")
        fill_page(PAGE, {name: card + output.strip()})
        print(output, flush=True)


if __name__ == "__main__":
    main()
