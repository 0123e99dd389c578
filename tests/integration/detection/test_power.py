"""The default detector sees a wild value, a change of mix and a shift in a curved relation in small windows."""

import numpy as np
import pytest

import latentwatch
from latentwatch.detection.detectors.builtin.denoising import Denoising

WINDOWS, ALPHA = 200, 0.01


def customers(count, rng, share=0.5):
    """Two groups that differ a little in four columns, and a fifth column that is a wave of the sixth."""
    rows = rng.normal(size=(count, 6))
    rows[:, :4] += 2.0 * (rng.random((count, 1)) < share)
    rows[:, 5] = rng.uniform(-2, 2, count)
    rows[:, 4] = np.cos(3 * rows[:, 5]) + 0.1 * rows[:, 4]
    return rows


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """It is saved and loaded, so that the tests also cover what is stored."""
    folder = tmp_path_factory.mktemp("power")
    latentwatch.fit(customers(6000, np.random.default_rng(0)), window=32, flow="whiten", alpha=ALPHA).save(folder)
    return latentwatch.load(folder, "cpu")


def flagged(reference, rows, size):
    return np.mean([verdict.drift for verdict in reference.test_many(rows.reshape(-1, size, rows.shape[1]))])


@pytest.mark.parametrize("size", [8, 32, 256])
def test_healthy_windows_are_seldom_flagged(reference, size):
    # One refit's rate may be twice alpha. The rest of the limit is four standard errors of that rate.
    limit = 2 * ALPHA + 4 * np.sqrt(2 * ALPHA / WINDOWS)
    assert flagged(reference, customers(WINDOWS * size, np.random.default_rng(1)), size) < limit


@pytest.mark.parametrize("value", [25, -25])
def test_one_wild_value_flags_a_small_window(reference, value):
    rows = customers(WINDOWS * 16, np.random.default_rng(2))
    rows[::16, 0] = value
    assert flagged(reference, rows, 16) > 0.9


def test_a_value_just_beyond_a_bounded_column_is_not_wild(reference):
    rows = customers(WINDOWS * 16, np.random.default_rng(3))
    rows[::16, 5], rows[::16, 4] = 2.05, np.cos(3 * 2.05)
    assert flagged(reference, rows, 16) < 0.1


def test_one_wild_value_does_not_flag_a_window_that_the_reference_cannot_speak_for(reference):
    """A window of 1,024 rows holds a value beyond 6,000 others one time in seven, if the tail is heavy enough."""
    rows = customers(20 * 1024, np.random.default_rng(4))
    rows[::1024, 0] = 25
    assert flagged(reference, rows, 1024) < 0.5


def test_a_change_of_mix_is_seen_nearly_as_soon_as_by_one_who_knows_the_groups(reference):
    """Counting the groups' true members would give a power of 0.995 here."""
    assert flagged(reference, customers(WINDOWS * 256, np.random.default_rng(5), share=2 / 3), 256) > 0.75


def test_the_noise_that_is_found_follows_the_gradient_of_the_log_density(reference):
    """In the first column that gradient is x − 2·P(second group | row), which is known exactly."""
    rows = customers(2000, np.random.default_rng(6))
    gradient = rows[:, 0] - 2 / (1 + np.exp(8 - 2 * rows[:, :4].sum(1)))
    prepared, latents = reference._encode(reference._batches([rows])[0], len(rows))
    noise, _ = reference.fitted.ensemble.find(Denoising).row_features(prepared, latents)
    assert np.corrcoef(noise[0], gradient)[0, 1] > 0.8


def test_a_small_shift_in_a_curved_relation_is_seen_in_few_rows(reference):
    rows = customers(WINDOWS * 32, np.random.default_rng(7))
    rows[:, 4] += 0.3 * rows[:, 4].std()
    assert flagged(reference, rows, 32) > 0.9
