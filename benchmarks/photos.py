"""Photos through the default encoder: CIFAR-10 against CIFAR-100, and faults in the TrashNet photos."""

import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from scipy.stats import mannwhitneyu

import datasets
import latentwatch
from common import parser, print_header, print_row
from encoded import at_the_other_precision, mixed, remembering
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.data.encoder_cache import IMAGE_ENCODER
from latentwatch.data.sources import batch_from
from latentwatch.detection.content.kind import DescribedBatch

WINDOW, TRIALS, FAULTY_WINDOWS = 256, 10, 12
PARTS = "cifar", "trashnet"


def tester(reference: latentwatch.Reference, photos) -> Callable[[list], list]:
    """Describe the photos once, and return a function that tests windows of their positions."""
    kind = reference.fitted.preprocessor.kind
    (described,) = kind.to_items(batch_from(reference.manifest.schema, photos)).descriptions

    def window(rows: np.ndarray) -> DescribedBatch:
        blank = np.empty((len(rows), 0))
        return DescribedBatch(blank, blank.astype(object), descriptions=(described.take(rows),))

    return lambda windows: reference.test_many(list(map(window, windows)))


def cifar(data: Path, rng: np.random.Generator) -> None:
    reference = latentwatch.fit(datasets.images(data, "cifar10_train")[:4000], encoder="auto", window=10)
    sets = [datasets.images(data, name)[:2000] for name in ("cifar10_test", "cifar100_test")]
    testers = [tester(reference, photos) for photos in sets]
    print_header("CIFAR-10 against CIFAR-100, batch", "AUROC", "Healthy batches with p ≤ 0.01")
    for size in 5, 10:
        healthy, strangers = (
            np.array([one.score for one in test([rng.choice(2000, size, replace=False) for _ in range(1000)])])
            for test in testers
        )
        print_row(size, f"{mannwhitneyu(strangers, healthy)[0] / 1e6:.3f}", f"{np.mean(healthy >= 2):.1%}")


def changed(file: bytes, change: Callable[[Image.Image], Image.Image]) -> bytes:
    change(Image.open(io.BytesIO(file))).save(saved := io.BytesIO(), "PNG", compress_level=1)
    return saved.getvalue()


def replayed(
    name: str, test: Callable, healthy: int, others: np.ndarray, share: float, rng: np.random.Generator
) -> None:
    """Print how often a fault pages after four healthy windows. The first `healthy` photos are the healthy ones."""
    runs = []
    for _ in range(TRIALS):
        windows = [rng.choice(healthy, WINDOW, replace=False) for _ in range(4 + FAULTY_WINDOWS)]
        windows[4:] = [mixed(window, others, share, rng) for window in windows[4:]]
        scored = (ScoredWindow(window=i - 3, time=None, verdict=one) for i, one in enumerate(test(windows)))
        runs.append(
            [one for one in evaluate(AlarmState(), scored, FalseAlarmBudget.parse(None)).changes if one.is_open]
        )
    paged = [pages[0] for run in runs if (pages := [one for one in run if one.severity == "critical"])]
    delay = f"{np.median([one.opened_window for one in paged]):g}" if paged else ""
    first = next(iter(paged or [one for run in runs for one in run]), None)
    print_row(name, len(paged), sum(map(bool, runs)) - len(paged), delay, f"`{first.summary}`" if first else "")


def trashnet(data: Path, rng: np.random.Generator) -> None:
    with zipfile.ZipFile(data / "images" / "trashnet_192x256.zip") as archive:
        names = rng.permutation(sorted(name for name in archive.namelist() if name.endswith(".jpg")))
        files, classes = (
            np.array(list(map(archive.read, names)), object),
            np.array([Path(n).parent.name for n in names]),
        )
    print_header("TrashNet", f"Paged, of {TRIALS}", "Only warned", "Windows to page", "First message")
    for withheld in np.unique(classes):
        others = files[classes != withheld]
        reference, healthy = latentwatch.fit(list(others[:1200]), encoder="auto", window=WINDOW), len(others) - 1200
        test = tester(reference, [*others[1200:], *files[classes == withheld]])
        replayed(f"10% {withheld}, withheld", test, healthy, np.arange(healthy, len(files) - 1200), 0.1, rng)
    reference, healthy = latentwatch.fit(list(files[:1200]), encoder="auto", window=WINDOW), len(files) - 1200
    faults = {
        "Blur of radius 2": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
        "Red and blue swapped": lambda image: Image.merge("RGB", image.split()[::-1]),
    }
    test = tester(reference, [*files[1200:], *(changed(one, f) for f in faults.values() for one in files[1200:1600])])
    for number, name in enumerate(faults):
        replayed(name, test, healthy, healthy + 400 * number + np.arange(400), 1, rng)
    replayed("Healthy", test, healthy, np.arange(healthy), 0, rng)
    with tempfile.TemporaryDirectory() as folder:
        print(at_the_other_precision(reference, Path(folder), files[1200 : 1200 + 4 * WINDOW]))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--cache", type=Path, help="a folder that keeps the embeddings between runs")
    given = options.parse_args()
    with remembering(IMAGE_ENCODER, "image", given.cache):
        for part in given.parts:
            {"cifar": cifar, "trashnet": trashnet}[part](given.data, np.random.default_rng(1))


if __name__ == "__main__":
    main()
