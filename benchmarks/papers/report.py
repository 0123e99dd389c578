"""The results as Markdown tables, by the name of their place in docs/papers.md."""

from collections.abc import Iterable
from pathlib import Path

from papers import plots
from papers.flow_choice import COMPARED
from papers.images import SIZES, STUDIED
from papers.orthant_tests import SEARCHED
from papers.protocol import METHODS
from papers.recipes import HAGEN, JIANG, Run

PAIRS = [(own, other) for own, recipe in JIANG["images"].items() for other in recipe["strangers"]]
_FLOWS = {"realnvp": "RealNVP", "glow": "Glow"}


def build(results: dict, folder: Path, run: Run) -> dict[str, str]:
    """Return the tables whose jobs all have results, and draw such plots into `folder`."""
    paper, default = set(JIANG["images"]), {f"default {own}" for own in JIANG["images"]}
    if paper <= results.keys():
        plots.saturation(results, folder / "projections.png")
    if {"cones", "hypersphere", "small_shift"} <= results.keys():
        plots.power(results, folder / "ddks-power.png")
    sections = {
        "setting": (paper | default, lambda: f"The figures below are from the `{run.setting}` setting."),
        "default": (default, lambda: _default(results)),
        "realnvp": (paper, lambda: _table_one(results, "realnvp")),
        "glow": (paper, lambda: _table_one(results, "glow")),
        "svhn": (paper, lambda: _svhn(results)),
        "complex": ({"CIFAR-10", "complex"}, lambda: _complex(results)),
        "sample space": (paper, lambda: _sample_space(results)),
        "distances": (paper, lambda: _distances(results)),
        "signals": ({"signals"}, lambda: _table(["Reference", "Strangers", *METHODS, "Default"], results["signals"])),
        "singles": (default, lambda: _singles(results)),
        "flows": ({"flows"}, lambda: _flows(results["flows"])),
        "sample sizes": ({"sample sizes"}, lambda: _sample_sizes(results["sample sizes"])),
    }
    return {name: write() for name, (jobs, write) in sections.items() if jobs <= results.keys()}


def _table(header: list[str], rows: Iterable[list]) -> str:
    lines = ([f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _published(own: str, other: str, size: int) -> list[str]:
    return JIANG["published"][own].get(other, {}).get(str(size), [])


def _default(results: dict) -> str:
    def row(own: str, other: str) -> list:
        best = max(
            (figure.lstrip("~") for figure in _published(own, other, 5) if "?" not in figure), default="near 0.5"
        )
        ours = results[f"default {own}"]["batches"][other].values()
        return [f"{own} / {other}", best, *(f"{auroc:.3f} / {aupr:.3f}" for auroc, aupr in ours)]

    table = _table(
        ["Reference / strangers", "Best published, 5", *(f"Batch {size}" for size in SIZES)],
        (row(*pair) for pair in PAIRS),
    )
    flagged = [share for own in JIANG["images"] for share in results[f"default {own}"]["flagged"].values()]
    return (
        f"{table}\n\nAt alpha 0.01 it flagged {min(flagged):.1%} to {max(flagged):.1%} of the batches of test images."
    )


def _table_one(results: dict, flow: str) -> str:
    def row(own: str, other: str, size: int) -> list:
        cells = ["{:.2f} / {:.2f}".format(*results[own][flow][other][str(size)][method]) for method in METHODS]
        if flow == "realnvp" and (published := _published(own, other, size)):
            cells = [f"{ours} ({theirs})".replace("~", "\\~") for ours, theirs in zip(cells, published, strict=True)]
        return [f"{own} / {other}" if size == SIZES[0] else "", size, *cells]

    return _table(["Reference / strangers", "Batch", *METHODS], (row(*pair, size) for pair in PAIRS for size in SIZES))


def _svhn(results: dict) -> str:
    rows = (
        [own, size, results[own]["realnvp"]["SVHN"][size]["GOD2KS"][0], *copies, _published(own, "SVHN", size)[1]]
        for own in JIANG["images"]
        for size, copies in results[own].get("svhn", {}).items()
    )
    return _table(["Reference", "Batch", "Our copy", "Official contrast", "In photo order", "Both", "Published"], rows)


def _complex(results: dict) -> str:
    rows, simple = [], results["CIFAR-10"]
    for flow, name in _FLOWS.items():
        for size, found in (
            ("simple", simple[flow]["SVHN"]["10"] | {"bits": simple["bits"][flow]}),
            ("complex", results["complex"][flow]),
        ):
            rows.append([f"{name}, {size}", found["bits"], *(found[method][0] for method in METHODS)])
    return _table(["Flow", "Bits per value", *METHODS], rows)


def _sample_space(results: dict) -> str:
    def row(own: str, other: str) -> list:
        latent = (results[own][flow][other]["10"]["GOD2KS"][0] for flow in _FLOWS)
        return [f"{own} / {other}", results[own]["pixels"][other]["10"], *latent]

    return _table(["Reference / strangers", "Pixels", *_FLOWS.values()], (row(*pair) for pair in PAIRS))


def _distances(results: dict) -> str:
    rows = (
        [
            f"{own} / {other}" if size == SIZES[0] else "",
            size,
            *(f"{auroc:.3f}" for auroc in results[own]["distances"][str(size)]),
        ]
        for own, other in STUDIED.items()
        for size in SIZES
    )
    return _table(
        ["Reference / strangers", "Batch", *(f"GOD{n}{kind}" for n in (1, 2) for kind in ("KS", "CvM", "JS"))], rows
    )


def _singles(results: dict) -> str:
    rows = ([f"{own} / {other}", *results[f"default {own}"]["singles"][other]] for own, other in PAIRS)
    shares = zip(*(results[f"default {own}"]["singles flagged"] for own in JIANG["images"]), strict=True)
    healthy = ["Test images with p ≤ 0.05", *(f"{min(some):.1%} to {max(some):.1%}" for some in shares)]
    return _table(["Reference / strangers", "`novelty`", "`novelty(copies=True)`"], [*rows, healthy])


def _flows(found: dict) -> str:
    def cell(case: dict, flow: str) -> str:
        text = "{:.3f} / {:.2f}".format(*case[flow]).replace("-", "−")
        return f"**{text}**" if flow == case["auto"] else text

    rows = ([name, *(cell(case, flow) for flow in COMPARED)] for name, case in found.items())
    return _table(["Reference / strangers", *(f"`{flow}`" for flow in COMPARED)], rows)


def _sample_sizes(found: dict) -> str:
    rows = (
        [
            name,
            *(
                "{:.1f} ± {:.1f} ({} ± {})".format(*ours, *theirs)
                for ours, theirs in zip(found[name], published, strict=True)
            ),
        ]
        for name, published in HAGEN["searches"]["published"].items()
    )
    return _table(["Distributions", *SEARCHED], rows)
