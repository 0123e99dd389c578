"""Table 1 of Jiang et al., the findings around it, and our default on the same pairs."""

import math

import numpy as np
import torch
from torch import Tensor

import latentwatch
from datasets import images
from latentwatch.detection.preprocessing import Latents
from latentwatch.flows import FLOWS, Trainer
from latentwatch.flows.autoencoder import Autoencoder
from latentwatch.flows.training import hold_out
from papers.protocol import METHODS, Contest, separation, verdict_scores
from papers.recipes import DEVICE, JIANG, Run, train

SIZES = 5, 10, 20
DIRECTIONS = 1, 2, 5, 10, 20, 50, 100, 200, 400
CODES = 10, 50, 200
STUDIED = {"Fashion-MNIST": "MNIST", "CIFAR-10": "SVHN"}
_SINGLE_IMAGES = 1000
_OFFICIAL_SVHN = (0.4377, 0.4438, 0.4728), (0.1980, 0.2010, 0.1970)  # mean and s.d. of red, green and blue


def load(run: Run, name: str) -> dict[str, np.ndarray]:
    recipe = JIANG["images"][name]
    files = {"train": recipe["train"], "test": recipe["test"], **recipe["strangers"]}
    return {role: images(run.data, file) for role, file in files.items()}


def _inputs(sets: dict[str, np.ndarray], kind: str) -> dict[str, Tensor]:
    """Nine tenths of the training set train the flow, and are the reference."""
    rng, inputs = np.random.default_rng(0), {}
    for role, pixels in sets.items():
        rows = rng.permutation(pixels)[: len(pixels) * 9 // 10] if role == "train" else pixels
        rows = rows.reshape(len(rows), -1).astype(np.float32)
        rows = (rows + rng.random(rows.shape, np.float32)) / 256 - 0.5 if JIANG[kind]["dequantise"] else rows / 255
        inputs[role] = torch.from_numpy(rows).to(DEVICE)
    return inputs


def _encoded(run: Run, sets: dict[str, np.ndarray], kind: str, recipe: dict) -> dict[str, Latents]:
    inputs = _inputs(sets, kind)
    flow = train(run, kind, recipe, inputs["train"], sets["train"].shape[1:])
    return {role: Latents.of(flow, rows) for role, rows in inputs.items()}


def _like_the_official_svhn(run: Run) -> dict[str, np.ndarray]:
    """Our crops with each photo's together, as in the official files; and those with the official contrast too."""
    file = np.load(run.data / "images" / "svhn.npz")
    crops, (mean, spread) = file["x"][np.argsort(file["photo"], kind="stable")], _OFFICIAL_SVHN
    matched = 255 * ((crops - crops.mean((0, 1, 2))) / crops.std((0, 1, 2)) * spread + mean)
    return {"by photo": crops, "matched": matched.clip(0, 255).round()}


def _contest(latents: dict[str, Latents], strangers: str, **options: bool) -> Contest:
    return Contest(latents["train"], latents["test"], latents[strangers], **options)


def _bits(latents: Latents) -> float:
    """Per value of a held-out image."""
    return float(latents.loss.mean()) / latents.values.shape[1] / math.log(2) + 8


@torch.no_grad()
def table_rows(run: Run, name: str) -> dict:
    sets, recipe, found = load(run, name), JIANG["images"][name], {"bits": {}}
    sets |= _like_the_official_svhn(run) if "SVHN" in sets else {}
    for kind in "glow", "realnvp":
        latents, count = _encoded(run, sets, kind, recipe["flows"][kind]), JIANG[kind]["projections"]
        contests = {strangers: _contest(latents, strangers) for strangers in recipe["strangers"]}
        found["bits"][kind] = _bits(latents["test"])
        found[kind] = {
            strangers: {size: {method: contest.result(method, size, count) for method in METHODS} for size in SIZES}
            for strangers, contest in contests.items()
        }
    if "SVHN" in sets:
        copies = [
            _contest(latents, role, in_order=order)
            for role, order in [("matched", False), ("by photo", True), ("matched", True)]
        ]
        found["svhn"] = {size: [copy.result("GOD2KS", size, count)[0] for copy in copies] for size in SIZES[:2]}
    inputs = _inputs(sets, "realnvp")
    pixels = {role: Latents.of(FLOWS["identity"](rows.shape[1]), rows) for role, rows in inputs.items()}
    found["pixels"] = {
        strangers: {size: _contest(pixels, strangers).result("GOD2KS", size, count)[0] for size in SIZES}
        for strangers in recipe["strangers"]
    }
    if strangers := STUDIED.get(name):
        contest, variants = contests[strangers], [f"GOD{n}{kind}" for n in (1, 2) for kind in ("KS", "CvM", "JS")]
        found["distances"] = {size: [contest.result(variant, size, count)[0] for variant in variants] for size in SIZES}
        found["directions"] = [[contest.result("GOD2KS", size, k)[0] for size in SIZES[:2]] for k in DIRECTIONS]
        found["codes"] = [_autoencoded(inputs, sets["train"].shape[1:], strangers, code) for code in CODES]
    return found


def _autoencoded(inputs: dict[str, Tensor], shape: tuple[int, ...], strangers: str, code: int) -> list[float]:
    model = Autoencoder(shape, code).to(DEVICE)
    model.fit(*hold_out(inputs["train"]), Trainer(torch.Generator().manual_seed(0)))
    latents = {
        role: Latents.of(FLOWS["identity"](code), model.encode(inputs[role])) for role in ("train", "test", strangers)
    }
    return [_contest(latents, strangers, axes=True).result("GOD2KS", size, code)[0] for size in SIZES[:2]]


@torch.no_grad()
def complex_flows(run: Run, _: str) -> dict:
    sets, found = load(run, "CIFAR-10"), {}
    del sets["CIFAR-100"]
    for kind, recipe in JIANG["images"]["CIFAR-10"]["complex"].items():
        latents = _encoded(run, sets, kind, recipe)
        contest = _contest(latents, "SVHN")
        results = {method: contest.result(method, 10, JIANG[kind]["projections"]) for method in METHODS}
        found[kind] = {"bits": _bits(latents["test"]), **results}
    return found


def default_rows(run: Run, name: str) -> dict:
    """`fit` with nothing but the window set. It sees the training images alone."""
    sets = load(run, name)
    reference = latentwatch.fit(sets.pop("train"), window=10)
    scores = {role: {size: verdict_scores(reference, rows, size) for size in SIZES} for role, rows in sets.items()}
    single_scores = {
        role: [-reference.novelty(rows[:_SINGLE_IMAGES], copies=copies) for copies in (False, True)]
        for role, rows in sets.items()
    }
    members, single_members = scores.pop("test"), single_scores["test"]
    return {
        "flow": reference.manifest.flow,
        "flagged": {size: float((members[size] >= 2).mean()) for size in SIZES},
        "singles flagged": [float((p >= -0.05).mean()) for p in single_members],
        "batches": {role: {size: separation(members[size], by[size]) for size in SIZES} for role, by in scores.items()},
        "singles": {
            role: [separation(*pair)[0] for pair in zip(single_members, single_scores[role], strict=True)]
            for role in scores
        },
    }
