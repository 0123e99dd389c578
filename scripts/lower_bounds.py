"""Print pip constraints that pin each dependency to the oldest release that pyproject.toml allows.

A pin in constraints.txt wins, so torch stays at the tested release: another one means gigabytes of CUDA libraries.
"""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def lower_bounds() -> dict[str, str]:
    """Return the oldest allowed version of each dependency, by name."""
    bounds = {}
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        found = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
        if not found:
            raise SystemExit(f"{requirement!r} in pyproject.toml has no lower bound")
        bounds[found[1]] = found[2]
    return bounds


if __name__ == "__main__":
    pinned = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    for name, version in (lower_bounds() | pinned).items():
        print(f"{name}=={version}")
