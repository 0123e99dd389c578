"""The counts of labels must not depend on when their rows are scored."""

from itertools import pairwise, product

import numpy as np

from latentwatch.core.labels import LabelOutcomes
from latentwatch.service.scorer.label_join import QUEUED_LABEL, hold_back, join
from latentwatch.service.scorer.prediction_table import ENTRY


def test_labels_that_wait_for_an_open_window_are_counted_as_they_came():
    row = np.zeros(1, ENTRY)
    row["id"], row["label"] = 7, np.nan
    for sequence in product([0.0, 1.0, 2.0], repeat=5):
        # The first label comes before its row, and the others while the row's window is open.
        labels = np.array([(7, label, min(position, 1)) for position, label in enumerate(sequence)], QUEUED_LABEL)
        outcomes = LabelOutcomes()
        ready, held = hold_back(labels, {0: 7}, outcomes)
        assert len(held) <= 2
        joined = join(
            row[:0], row, np.ones(1, bool), np.concatenate([ready, held]), outcomes, sure_share=1, room=1, now=0
        )
        changes = sum(old != new for old, new in pairwise(sequence))
        assert outcomes == LabelOutcomes(matched=1, repeated=4 - changes, corrected=changes)
        assert joined.entries["label"].tolist() == [sequence[-1]]
