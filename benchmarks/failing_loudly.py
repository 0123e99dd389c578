"""The thirty shifts of Failing Loudly (Rabanser, Günnemann and Lipton), against the default monitor of images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import latentwatch
from common import parser, print_header, print_row

ALPHA, SIZES, SHARES = 0.05, (10, 20, 50, 100), (0.1, 0.5, 1.0)
WINDOWS = {10: 40, 20: 20, 50: 8, 100: 5}  # For each shift and share. Larger windows cost more, and vary less.
# The most rotation in degrees, translation and zoom, and the number of axes that may be mirrored.
MOVES = {"small": (10, 0.05, 0.1, 0), "medium": (40, 0.2, 0.2, 1), "large": (90, 0.4, 0.4, 2)}
FGSM_STEPS = {"MNIST": 0.1, "CIFAR-10": 8 / 255}


def load(data: Path, name: str) -> tuple[np.ndarray, ...]:
    """The reference's images and labels, and those of the traffic, with a last axis for the channels."""
    if name == "MNIST":
        file = np.load(data / "images" / "mnist_test.npz")
        order = np.random.default_rng(0).permutation(len(file["y"]))
        x, y = file["x"][order, ..., None], file["y"][order]
        return x[:7000], y[:7000], x[7000:], y[7000:]
    train, test = (np.load(data / "images" / f"cifar10_{part}.npz") for part in ("train", "test"))
    return train["x"][:7000], train["y"][:7000], test["x"], test["y"]


def as_floats(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def as_bytes(images: torch.Tensor) -> np.ndarray:
    return (255 * images.detach().clamp(0, 1)).round().byte().permute(0, 2, 3, 1).numpy()


def moved(images: np.ndarray, degrees: float, shift: float, zoom: float, mirrored: int) -> np.ndarray:
    """Rotate, translate, zoom and mirror each image at random. The border is continued, as Keras does it."""
    angle, *draws = 2 * torch.rand(7, len(images)) - 1
    angle, shifts, scales, signs = angle * np.radians(degrees), *torch.stack(draws).T.split(2, 1)
    scales = (1 + zoom * scales) * torch.where((torch.arange(2) < mirrored) & (signs < 0), -1, 1)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    matrix, floats = torch.cat([turn * scales[:, None], 2 * shift * shifts[..., None]], 2), as_floats(images)
    grid = functional.affine_grid(matrix, floats.shape, align_corners=False)
    return as_bytes(functional.grid_sample(floats, grid, padding_mode="border", align_corners=False))


def adversarial(x: np.ndarray, y: np.ndarray, images: np.ndarray, labels: np.ndarray, step: float) -> np.ndarray:
    """Train a small classifier on the reference, and move each image one step along the sign of its gradient."""
    layers = nn.Conv2d(x.shape[3], 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()
    model, inputs, targets = nn.Sequential(*layers, nn.LazyLinear(10)), as_floats(x), torch.tensor(y).long()
    model(inputs[:1])
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for rows in torch.cat([torch.randperm(len(x)) for _ in range(6)]).split(64):
        optimiser.zero_grad()
        functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
        optimiser.step()
    floats = as_floats(images).requires_grad_()
    functional.cross_entropy(model(floats), torch.tensor(labels).long()).backward()
    return as_bytes(floats + step * floats.grad.sign())


def shifts(images: np.ndarray, labels: np.ndarray, attacked: np.ndarray, rng: np.random.Generator) -> Iterator[tuple]:
    """Yield each shift's name, and a function that draws a window in which a share of the rows has it."""
    medium = moved(images, *MOVES["medium"])

    def draw(others: np.ndarray, size: int, share: float, weight_of_zero: float = 1.0, only_zero: bool = False):
        weights = np.where(labels == 0, weight_of_zero, float(not only_zero))
        rows = rng.choice(len(images), size, replace=False, p=weights / weights.sum())
        return np.where((rng.random(size) < share)[:, None, None, None], others[rows], images[rows])

    floats = as_floats(images)
    changes = {f"Noise of s.d. {sd}": as_bytes(floats + sd / 255 * torch.randn_like(floats)) for sd in (1, 10, 100)}
    changes |= {f"A {name} move": moved(images, *move) for name, move in MOVES.items()} | {"FGSM": attacked}
    for name, others in changes.items():
        yield name, lambda size, share, others=others: draw(others, size, share)
    yield "Class 0 removed", lambda size, share: draw(images, size, 0, 1 - share)
    yield "Half moved, and class 0 removed", lambda size, share: draw(medium, size, 0.5, 1 - share)
    yield "Only class 0, and moved", lambda size, share: draw(medium, size, share, only_zero=True)
    yield "None", lambda size, share: draw(images, size, 0)


def main() -> None:
    data, rng, found = parser(__doc__).parse_args().data, np.random.default_rng(0), {}
    torch.manual_seed(0)
    for name, step in FGSM_STEPS.items():
        x, y, images, labels = load(data, name)
        attacked = adversarial(x, y, images, labels, step)
        reference = latentwatch.fit(x, window=max(SIZES), alpha=ALPHA)
        for shift, draw in shifts(images, labels, attacked, rng):
            for size in SIZES:
                windows = np.array([draw(size, share) for share in SHARES for _ in range(WINDOWS[size])])
                found[name, shift, size] = np.mean([verdict.drift for verdict in reference.test_many(windows)])
    names = list(dict.fromkeys(shift for _, shift, _ in found))

    def mean(sets, some: list[str], size: int) -> str:
        return f"{np.mean([found[one, shift, size] for one in sets for shift in some]):.2f}"

    print_header("Share of shifts detected, at rows", *map(str, SIZES))
    for title, sets in {"Both": FGSM_STEPS, **{name: [name] for name in FGSM_STEPS}}.items():
        print_row(title, *(mean(sets, names[:-1], size) for size in SIZES))
    print_row("False alarms", *(mean(FGSM_STEPS, names[-1:], size) for size in SIZES))
    print_header("Share of each shift detected, at 10 rows", *FGSM_STEPS)
    for shift in names[:-1]:
        print_row(shift, *(mean([one], [shift], SIZES[0]) for one in FGSM_STEPS))


if __name__ == "__main__":
    main()
