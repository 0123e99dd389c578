"""The plots of docs/papers.md."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from papers.images import CODES, DIRECTIONS, SIZES, STUDIED
from papers.recipes import HAGEN

_STYLES = {
    "ddKS": "C0o-",
    "subspace ddKS": "C3o-",
    "vdKS": "C9s-",
    "rdKS": "C2^-",
    "subsampled ddKS": "C4v-",
    "ks-1d": "C7x--",
    "ks-diag": "C1+--",
    "histogram KL": "C5d--",
    "coarse KL": "C8.--",
}


def _dress(axes: Axes, title: str, label: str, ticks: list[int] | tuple[int, ...]) -> None:
    axes.set(title=title, xlabel=label, xscale="log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _save(figure: Figure, path: Path) -> None:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines if line.get_label()[0] != "_"}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)


def saturation(results: dict, path: Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    for axes, (own, other) in zip(figure.subplots(1, 2, sharey=True), STUDIED.items(), strict=True):
        for i, size in enumerate(SIZES[:2]):
            axes.plot(
                DIRECTIONS,
                [pair[i] for pair in results[own]["directions"]],
                f"C{i}o-",
                label=f"projections, batch {size}",
            )
            axes.plot(CODES, [pair[i] for pair in results[own]["codes"]], f"C{i}s:", label=f"autoencoder, batch {size}")
        _dress(axes, f"{own} against {other}", "projections, or the code's length", DIRECTIONS)
    figure.axes[0].set_ylabel("AUROC of GOD2KS")
    _save(figure, path)


def power(results: dict, path: Path) -> None:
    figure, sphere, shift = Figure((10, 7.4), layout="constrained"), HAGEN["hypersphere"], HAGEN["small_shift"]
    panels = [
        ("Cone against its shuffled columns", "rows", HAGEN["cone"]["rows"], results["cones"]["cone"]),
        (
            "Cones of 15° and 20°, half background",
            "rows",
            HAGEN["cone_with_background"]["rows"],
            results["cones"]["cone_with_background"],
        ),
        (f"Hyperspheres, {sphere['rows']:,} rows", "dimensions", sphere["widths"], results["hypersphere"]),
        (
            f"Gaussians 0.25 apart in each column, {shift['rows']} rows",
            "dimensions",
            shift["widths"],
            results["small_shift"],
        ),
    ]
    for axes, (title, label, ticks, curves) in zip(figure.subplots(2, 2, sharey=True).flat, panels, strict=True):
        for name, shares in curves.items():
            axes.plot(ticks, np.array(shares, float), _STYLES[name], label=name, markersize=5)
        axes.axhline(0.05, color="black", linewidth=0.6)
        _dress(axes, title, label, ticks)
    figure.supylabel("share of trials with p ≤ 0.05", fontsize="medium")
    _save(figure, path)
