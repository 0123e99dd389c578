"""The speed of the default text encoder beside sentence-transformers, and of `novelty` beside the bare encoder."""

import os

import pandas as pd

import latentwatch
import peers
from common import as_time, fastest, parser, print_header, print_row
from latentwatch.detection.fitting.contents import ENGLISH_ENCODER

ROWS, SINGLE_ROWS = 1024, 100


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"  # The tokenizer has threads of its own.
    data = parser(__doc__).parse_args().data
    texts = pd.read_csv(data / "text" / "banking77.csv").text.drop_duplicates().sample(frac=1, random_state=0).tolist()
    reference = latentwatch.fit(texts[-5000:], encoder=ENGLISH_ENCODER)
    encoder = reference.fitted.contents.columns[0].encoder
    encoder.most_recent = 0  # Otherwise every repeat would be answered from memory.
    encoder.recent.clear()
    with peers.scorer("sentence-transformers", "sentence_transformers", name=ENGLISH_ENCODER) as peer:
        theirs, at_once, in_windows, bare, gate = fastest(
            lambda: peer(texts[:ROWS]),
            lambda: encoder(texts[:ROWS]),
            lambda: [reference.test(texts[start : start + 256]) for start in range(0, ROWS, 256)],
            lambda: [encoder([text]) for text in texts[:SINGLE_ROWS]],
            lambda: [reference.novelty([text]) for text in texts[:SINGLE_ROWS]],
            repeats=3,
        )
    print_header("On one core", "Rows a second", "Against sentence-transformers")
    jobs = {"sentence-transformers": theirs, f"Our encoder, in {encoder.dtype}": at_once, "`test`": in_windows}
    for name, seconds in jobs.items():
        print_row(name, f"{ROWS / seconds:,.0f}", f"{theirs / seconds:.1f}×")
    print(f"\nOne prompt: {as_time(bare / SINGLE_ROWS)} to encode, and {gate / bare:.2f}× that through `novelty`.")


if __name__ == "__main__":
    main()
