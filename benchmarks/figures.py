"""Run the benchmarks that need the public data or measure detection, and write their tables into the docs."""

import subprocess
import sys

from common import ROOT, fill_page, parser

# The page and the command of each block. DIR stands for the data folder.
BLOCKS = {
    "limits": ("benchmarks.md", "replay_limits.py --data DIR"),
    "false alarms": ("benchmarks.md", "false_alarms.py --data DIR"),
    "recorded halves": ("benchmarks.md", "false_alarms.py --data DIR --recorded"),
    "shapes": ("benchmarks.md", "shapes.py --data DIR"),
    "rows needed": ("benchmarks.md", "power.py --data DIR --plot ../docs/power.png"),
    "incidents": ("benchmarks.md", "budget.py --refits 10 --windows 10000"),
    "estimates": ("benchmarks.md", "quality.py --data DIR"),
    "labels": ("benchmarks.md", "labels.py --data DIR"),
    "label bounds": ("benchmarks.md", "label_bounds.py --data DIR"),
    "failing loudly": ("papers.md", "failing_loudly.py --data DIR"),
    "encoding": ("performance.md", "encoding.py --data DIR"),
    "estimating": ("performance.md", "quality.py --data DIR --speed"),
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=list(BLOCKS), choices=list(BLOCKS))
    options.epilog = "Other options, such as --refits 5, are passed on to each script."
    arguments, others = options.parse_known_args()
    for name in arguments.only:
        page, command = BLOCKS[name]
        words = [str(arguments.data.resolve()) if word == "DIR" else word for word in command.split()]
        output = subprocess.check_output([sys.executable, *words, *others], cwd=ROOT / "benchmarks", text=True)
        note = f"With `{' '.join(others)}`:\n\n" if others else ""
        fill_page(ROOT / "docs" / page, {name: note + output.strip()})
        print(output, flush=True)


if __name__ == "__main__":
    main()
