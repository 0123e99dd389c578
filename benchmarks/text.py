"""Banking77 from raw text: what pages and in which words, the gate, and the rows needed beside two peers."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import latentwatch
import peers
from common import parser, print_header, print_row
from encoded import at_the_other_precision, incidents, mixed, remembering
from latentwatch.cli.send import send_rows
from latentwatch.data.encoder_cache import ENGLISH_ENCODER
from latentwatch.data.sources import batch_from
from latentwatch.detection.content.kind import DescribedBatch
from latentwatch.service.runtime.harness import LocalService

WINDOW, REFERENCE_ROWS = 256, 5000
SIZES = 8, 16, 32, 64, 128, 256, 512, 1024, 2048
FALSE_ALARMS, POWER = 0.05, 0.8
PARTS = "pages", "gate", "precision", "peers", "served"


class Texts:
    """The reference, and a pool of texts: the healthy ones first, and then those that faults are made of."""

    def __init__(self, data: Path, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        bank = pd.read_csv(data / "text" / "banking77.csv").sample(frac=1, random_state=seed)
        self.known, rest = bank[["text"]][:REFERENCE_ROWS], bank[REFERENCE_ROWS:]
        others = pd.read_parquet(data / "text" / "xsid_13_languages.parquet").query("language != 'en'")
        sources = {
            "healthy": rest.text,
            "out of scope": pd.read_csv(data / "text" / "clinc150_out_of_scope.csv").iloc[:, 0],
            "foreign": others.text.sample(1000, random_state=seed),
            "cut": rest.text[:1000].str[:20],
            "empty": [""],
        }
        self.pool = np.concatenate([np.array(texts, object) for texts in sources.values()])
        ends = np.cumsum([len(texts) for texts in sources.values()])
        self.parts = dict(zip(sources, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        self._intents = [np.flatnonzero(rest.label == name) for name in rng.permutation(rest.label.unique())]

    def faults(self) -> dict[str, Callable[[int], np.ndarray]]:
        """Each draws the positions of some rows in the pool. Every call for an intent takes the next of the 77."""

        def one_intent(rows: int) -> np.ndarray:
            self._intents.append(members := self._intents.pop(0))
            usual = len(members) / len(self.parts["healthy"])
            return mixed(self.healthy(rows), members, (0.15 - usual) / (1 - usual), self.rng)

        def share_of(part: str, share: float) -> Callable[[int], np.ndarray]:
            return lambda rows: mixed(self.healthy(rows), self.parts[part], share, self.rng)

        return {
            "5% out of scope": share_of("out of scope", 0.05),
            "One intent rises to 15%": one_intent,
            "10% in another language": share_of("foreign", 0.1),
            "10% cut to 20 characters": share_of("cut", 0.1),
            "10% empty": share_of("empty", 0.1),
        }

    def healthy(self, rows: int) -> np.ndarray:
        return self.rng.choice(self.parts["healthy"], rows, replace=False)


def pages(reference: latentwatch.Reference, texts: Texts, trials: int) -> None:
    quiet = incidents(reference, texts.pool[texts.parts["healthy"]])
    print(f"\n{len(quiet)} incidents in {len(texts.parts['healthy']) // WINDOW} healthy windows.")
    print_header("Fault", "Paged within three windows", "Other incidents", "First message")
    for name, draw in texts.faults().items():
        runs = [
            incidents(reference, texts.pool[np.append(texts.healthy(WINDOW), draw(6 * WINDOW))]) for _ in range(trials)
        ]
        paged = [run[0] for run in runs if run and run[0].severity == "critical" and 1 <= run[0].opened_window <= 3]
        others = sum(max(0, len(run) - 1) for run in runs)
        print_row(name, f"{len(paged)} of {trials}", others, f"`{paged[0].summary}`" if paged else "")


def served(reference: latentwatch.Reference, texts: Texts, folder: Path) -> None:
    """One monitor for each fault, so they also share one encoder. Each gets three healthy windows first."""
    faults = texts.faults()
    for number in range(len(faults)):
        reference.save(folder / "models" / f"prompts-{number}")
    print_header("Fault, served", "Incidents while healthy", "Windows to page", "Message")
    with LocalService(folder / "models", folder / "state") as service:
        for number, (name, draw) in enumerate(faults.items()):
            found = []
            for rows in texts.healthy(3 * WINDOW), draw(3 * WINDOW):
                send_rows(service.url, f"prompts-{number}", pd.DataFrame({"text": texts.pool[rows]}))
                found.append(service.settled(f"prompts-{number}")["incidents"])
            paged = [(one["opened_window"] - 2, one["summary"]) for one in found[1] if one["severity"] == "critical"]
            print_row(name, len(found[0]), *(paged[0] if paged else ("none", "")))


def gate(reference: latentwatch.Reference, texts: Texts) -> None:
    healthy, strangers = (
        reference.novelty(list(texts.pool[texts.parts[part]])) for part in ("healthy", "out of scope")
    )
    print(
        f"\np ≤ 0.01 rejects {np.mean(strangers <= 0.01):.1%} out of scope and {np.mean(healthy <= 0.01):.2%} healthy."
    )
    print(f"At 1% of the healthy rows it rejects {np.mean(strangers < np.quantile(healthy, 0.01)):.1%}.")


def rows_needed(power: dict[int, float]) -> float:
    """Interpolate, on a logarithmic scale, the size at which the power first reaches `POWER`."""
    sizes, powers = list(power), list(power.values())
    if max(powers) < POWER:
        return np.inf
    last = next(place for place, one in enumerate(powers) if one >= POWER)
    return float(
        np.exp(np.interp(POWER, powers[max(0, last - 1) : last + 1], np.log(sizes[max(0, last - 1) : last + 1])))
    )


def compare(reference: latentwatch.Reference, texts: Texts, encoder, trials: int) -> None:
    """Every method scores windows of the same embeddings, and gets the threshold of its own healthy windows."""
    kind = reference.fitted.preprocessor.kind
    (described,) = kind.to_items(batch_from(reference.manifest.schema, list(texts.pool))).descriptions

    def ours(windows: np.ndarray) -> np.ndarray:
        blank = np.empty((windows.shape[1], 0))
        batches = [DescribedBatch(blank, blank.astype(object), descriptions=(described.take(w),)) for w in windows]
        return np.array([verdict.score for verdict in reference.test_many(batches)])

    arrays = {"reference": encoder(texts.known.text.tolist()), "pool": encoder(list(texts.pool))}
    with (
        peers.scorer("alibi", "mmd_scores", **arrays) as mmd,
        peers.scorer("evidently", "embedding_scores", **arrays) as classifier,
    ):
        # Evidently trains a classifier for each window, so it gets fewer windows and sizes.
        methods = {"latentwatch": (ours, SIZES, trials), "alibi-detect MMD": (mmd, SIZES, trials)}
        methods["Evidently"] = classifier, SIZES[4::2], trials // 10
        needed = {}
        for method, (score, sizes, count) in methods.items():
            power: dict[str, dict[int, float]] = {name: {} for name in texts.faults()}
            for size in sizes:
                if not (left := [name for name in power if max(power[name].values(), default=0) < POWER]):
                    break
                limit = np.quantile(score(np.array([texts.healthy(size) for _ in range(3 * count)])), 1 - FALSE_ALARMS)
                for name in left:
                    power[name][size] = np.mean(
                        score(np.array([texts.faults()[name](size) for _ in range(count)])) > limit
                    )
            needed[method] = {name: rows_needed(curve) for name, curve in power.items()}
    print_header("Rows needed", *methods)
    for name in texts.faults():
        print_row(
            name, *(f"{one[name]:,.0f}" if one[name] < np.inf else f"over {SIZES[-1]:,}" for one in needed.values())
        )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--cache", type=Path, help="a folder that keeps the embeddings between runs")
    options.add_argument("--seed", type=int, default=1)
    given = options.parse_args()
    texts = Texts(given.data, given.seed)
    with remembering(ENGLISH_ENCODER, "text", given.cache) as encoder, tempfile.TemporaryDirectory() as folder:
        reference = latentwatch.fit(texts.known, window=WINDOW)
        parts = {
            "pages": lambda: pages(reference, texts, trials=20),
            "gate": lambda: gate(reference, texts),
            "precision": lambda: print(
                at_the_other_precision(reference, Path(folder, "one"), texts.pool[: 12 * WINDOW])
            ),
            "peers": lambda: compare(reference, texts, encoder, trials=200),
            "served": lambda: served(reference, texts, Path(folder)),
        }
        for part in given.parts:
            parts[part]()


if __name__ == "__main__":
    main()
