"""The speed of the default text encoder beside sentence-transformers, and of `novelty` beside the bare encoder."""

import os
import time
from collections.abc import Callable

import pandas as pd

import latentwatch
import peers
from common import as_time, parser, print_header, print_row
from latentwatch.data.encoder_cache import ENGLISH_ENCODER

ROWS, SINGLE_ROWS = 1024, 100


def cpu_seconds(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"  # The tokenizer has threads of its own.
    data = parser(__doc__).parse_args().data
    texts = pd.read_csv(data / "text" / "banking77.csv").text.drop_duplicates().sample(frac=1, random_state=0).tolist()
    reference = latentwatch.fit(texts[-5000:], encoder=ENGLISH_ENCODER)
    encoder = reference.fitted.contents.columns[0].encoder
    encoder.most_recent = 0  # Otherwise every repeat would be answered from memory.
    encoder.recent.clear()
    with peers.scorer("sentence-transformers", "sentence_transformers", name=ENGLISH_ENCODER) as peer:
        jobs = (
            lambda: encoder(texts[:ROWS]),
            lambda: [reference.test(texts[start : start + 256]) for start in range(0, ROWS, 256)],
            lambda: [encoder([text]) for text in texts[:SINGLE_ROWS]],
            lambda: [reference.novelty([text]) for text in texts[:SINGLE_ROWS]],
        )
        rounds = [[float(peer(texts[:ROWS])), *map(cpu_seconds, jobs)] for _ in range(3)]
    theirs, at_once, in_windows, bare, gate = map(min, zip(*rounds, strict=True))
    print_header("On one core", "Rows a second", "Against sentence-transformers")
    times = {"sentence-transformers": theirs, f"Our encoder, in {encoder.dtype}": at_once, "`test`": in_windows}
    for name, seconds in times.items():
        print_row(name, f"{ROWS / seconds:,.0f}", f"{theirs / seconds:.1f}×")
    print(f"\nOne prompt: {as_time(bare / SINGLE_ROWS)} to encode, and {gate / bare:.2f}× that through `novelty`.")


if __name__ == "__main__":
    main()
