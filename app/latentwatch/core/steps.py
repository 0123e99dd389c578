"""Compare the last few windows of each statistic with the windows before them.

The alarm rule applies this to live windows, and `fit` applies it to the reference to learn its null.
"""

from functools import cache

import numpy as np

BEFORE = 8  # This many windows make up the recent past. It was set by hand on the replay's tuning streams.
LONGEST = 6  # A step is tested over at most this many windows.
HISTORY = BEFORE + 1 + LONGEST  # One window lies between the two sides, because a fault may start inside it.


@cache
def sides(lengths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, with shape (lengths, HISTORY), that average the windows before and after each step."""
    before, after = np.zeros((2, len(lengths), HISTORY), np.float32)
    for row, length in enumerate(lengths):
        before[row, -length - 1 - BEFORE : -length - 1] = 1 / BEFORE
        after[row, -length:] = 1 / length
    return before, after


@cache
def standard_errors(lengths: tuple[int, ...]) -> np.ndarray:
    """Return the standard deviation of each step, with shape (lengths, 1), for independent windows of variance 1."""
    return np.sqrt(1 / np.array(lengths, np.float32)[:, None] + 1 / BEFORE)


def measure_steps(history: np.ndarray, lengths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean before each step, the step, and its standard error as a two-sample t-test has it.

    `history` has shape (..., HISTORY, statistics), and each result (..., lengths, statistics). A ramp, a burst
    and a noisy stream all have a large standard error, so none of them is taken for a step.
    """
    first, second = sides(lengths)
    count = np.array(lengths, np.float32)[:, None]
    before, after, squares = first @ history, second @ history, np.square(history)
    scatter = BEFORE * (first @ squares - before**2) + count * (second @ squares - after**2)
    return before, after - before, np.sqrt(scatter.clip(0) / (BEFORE + count - 2)) * standard_errors(lengths)


@cache
def _shapes(lengths: tuple[int, ...]) -> np.ndarray:
    """Return a step and a ramp from each earlier window, with shape (lengths, 1 + ramps, HISTORY).

    Each has mean 0 and norm 1 over the windows on the two sides of the step.
    """
    first, second = sides(lengths)
    shapes = []
    for length, is_used, is_after in zip(lengths, first + second > 0, second > 0, strict=True):
        starts = HISTORY - length - 1.5 - np.arange(BEFORE)[:, None]
        some = np.vstack([is_after, (np.arange(HISTORY) - starts).clip(0)])
        some = (some - some[:, is_used].mean(1, keepdims=True)) * is_used
        shapes.append(some / np.linalg.norm(some, axis=1, keepdims=True))
    return np.array(shapes, np.float32)


def step_against_ramp(history: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
    """Return how much more of the sum of squares a step explains than the best ramp does.

    `history` has shape (HISTORY, statistics), and the result (lengths, statistics).
    """
    explained = np.square(_shapes(lengths) @ history)
    return explained[:, 0] - explained[:, 1:].max(1)
