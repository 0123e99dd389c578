"""Rebuild the tables and plots of docs/papers.md from the recipes in models/."""

import json
from pathlib import Path

from common import ROOT, fill_page, in_parallel, parser
from papers import flow_choice, images, orthant_tests, report, signals
from papers.recipes import Run

# The longest first, so that the cores finish together.
JOBS = {
    "complex": images.complex_flows,
    "CIFAR-10": images.table_rows,
    "flows": flow_choice.compare_flows,
    "hypersphere": orthant_tests.power_by_width,
    "CIFAR-100": images.table_rows,
    "Fashion-MNIST": images.table_rows,
    "default CIFAR-10": images.default_rows,
    "default CIFAR-100": images.default_rows,
    "default Fashion-MNIST": images.default_rows,
    "cones": orthant_tests.cone_power,
    "sample sizes": orthant_tests.sample_sizes,
    "small_shift": orthant_tests.power_by_width,
    "signals": signals.signal_pairs,
}


def run_job(run: Run, name: str, path: Path) -> str:
    path.write_text(json.dumps(JOBS[name](run, name.removeprefix("default "))))
    return name


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--setting", choices=["quick", "full"], default="quick", help="full is the papers' own")
    options.add_argument("--only", nargs="*", choices=JOBS, help="run these, and keep the other results and tables")
    options.add_argument("--results", type=Path, default=ROOT / "build" / "papers", help="where each job's figures go")
    asked = options.parse_args()
    run, folder = Run(asked.data, asked.setting), asked.results / asked.setting
    if not (asked.data / "images").is_dir():
        options.error(f"{asked.data} has no images/ folder; docs/papers.md lists the files")
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.json" for name in JOBS}
    for name in in_parallel(
        run_job, [(run, name, paths[name]) for name in (JOBS if asked.only is None else asked.only)]
    ):
        print("Done:", name, flush=True)
    page = ROOT / "docs" / "papers.md"
    results = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    fill_page(page, sections := report.build(results, page.parent, run))
    print(f"Wrote these tables of {page}:", ", ".join(sections) or "none")


if __name__ == "__main__":
    main()
