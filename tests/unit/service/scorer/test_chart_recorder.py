"""When a gap between windows counts as a pause, after which the latest window is drawn."""

import pytest

from latentwatch.service.scorer.chart_recorder import quiet_seconds


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        ([0, 3], 0.5),  # Someone is trying the service out.
        ([0, 0.1, 0.2, 0.3, 0.4], 0.5),
        ([0, 2, 4, 6.5, 8], 3),  # The feed is steady, so its usual gap is no pause.
        ([0, 0.1, 5, 5.1, 10], 0.5),  # It comes in bursts.
    ],
)
def test_only_a_steady_feed_needs_a_longer_pause(times, seconds):
    assert quiet_seconds(times) == seconds
