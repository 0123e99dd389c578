"""The sections of the config file that override the service's settings for some monitors."""

import re

import msgspec
import pytest
from pydantic import TypeAdapter

from latentwatch.alarms.feed import FeedHistory
from latentwatch.alarms.problems import HOLD_SECONDS, ProblemState
from latentwatch.core.errors import BadInput
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.service.notify.sender import build_receivers
from latentwatch.service.notify.watcher import MonitorWatch
from latentwatch.service.runtime.settings import Settings, read_settings
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.store.state import MonitorState
from support import ROOT

RECEIVERS = """
receivers = [
    { name = "team", type = "slack", url = "http://localhost/a" },
    { name = "on-call", type = "webhook", url = "http://localhost/b", monitors = ["fraud"], min_severity = "critical" },
]
"""
SECTIONS = """
keep_rows = 5
[monitors.eu-churn]
max-window-age = "1d"
[monitors."*"]
keep_rows_for = "1h"
[monitors."eu-*"]
max_window_age = 30
keep_rows_for = "2h"
false_alarm_every = 5000
receivers = ["on-call"]
[monitors."churn.v2"]
receivers = []
max_backlog = "2mb"
[monitors.fraud]
min_severity = "critical"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **flags):
        (file := tmp_path / "latentwatch.toml").write_text(RECEIVERS + text)
        return read_settings(file, flags)

    return read


def test_a_name_beats_a_later_pattern_which_beats_an_earlier_one_and_the_flags(read):
    by_monitor = read(SECTIONS, max_window_age="2m", keep_rows_for="9d").by_monitor()
    found = {name: by_monitor.of(name) for name in ("eu-churn", "eu-fraud", "us-churn")}
    assert [(one.max_window_age, one.keep_rows_for, one.keep_rows, one.sections) for one in found.values()] == [
        (86_400, 7200, 5, ("*", "eu-*", "eu-churn")),
        (30, 7200, 5, ("*", "eu-*")),
        (120, 3600, 5, ("*",)),
    ]
    assert (by_monitor.shortest_window_age(), by_monitor.of("churn.v2").max_backlog) == (30, 2 << 20)
    assert by_monitor.unmatched(["eu-fraud", "fraud"]) == ["eu-churn", "churn.v2"]


def test_the_defaults_of_the_file_and_of_the_code_agree():
    assert Settings().by_monitor().of("churn") == MonitorSettings()


def test_api_workers_and_scorers_are_sent_the_same_settings(read):
    settings = read(SECTIONS)
    worker = Settings.model_validate_json(settings.model_dump_json(exclude_unset=True))
    assert worker.by_monitor() == settings.by_monitor()
    config = ScorerConfig(
        redis="", cluster=False, models="", settings=settings.by_monitor(), lease=10, device="cpu", worker_count=1
    )
    sent = msgspec.json.decode(TypeAdapter(ScorerConfig).dump_json(config, exclude_unset=True), type=ScorerConfig)
    own = sent.for_monitor("eu-churn")
    assert (own.queue.max_age, own.queue.keep_for, own.false_alarm_every) == (86_400, 7200, "5000")
    assert sent.for_monitor("fraud").false_alarm_every is None


def test_a_monitors_own_receivers_replace_the_receivers_patterns(read):
    settings = read(SECTIONS)
    team, on_call = receivers = build_receivers(settings, [], settings.by_monitor())
    told = [[one.name for one in receivers if one.follows(name)] for name in ("eu-x", "us-x", "fraud", "churn.v2")]
    assert told == [["on-call"], ["team"], ["team", "on-call"], []]
    wanted = team.subscription("us-x"), team.subscription("fraud"), on_call.subscription("eu-x")
    assert [one.warnings for one in wanted] == [True, False, False]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[monitors.a]\nmax_windows_age = 5", "no key `monitors.a.max_windows_age`; did you mean `max_window_age`?"),
        ("[monitors.a]\nzzz = 5", "a monitor's keys are max_window_age"),
        ("[monitors.a]\nport = 5", "applies to the whole service"),
        ("[monitors.a]\nwindow = 5", "an option of `fit`"),
        ("[monitors.a.v2]\nkeep_rows = 5", '[monitors."a.v2"]'),
        ("[monitor.a]\nkeep_rows = 5", "did you mean `monitors`?"),
        ("[monitors]\nkeep_rows = 5", "under [monitors.NAME]"),
        ("[[monitors]]\nname = 'a'", "under [monitors.NAME]"),
        ("min_severity = 'critical'", "under [monitors.NAME]"),
        ("[monitors.'a b']", "neither a monitor's name nor a pattern"),
        ("[monitors.a]\nreceivers = ['oncall']", "did you mean `on-call`?"),
        ("[monitors.a]\nreceivers = ['http://localhost/secret']", "does not define; the receivers are: team, on-call"),
        ("[monitors.a]\nsilent_after = 'off'", '`monitors.a.silent_after`: give "auto", "never"'),
        ("[monitors.a]\nmax_backlog = 100", "like 512mb"),
        ("[monitors.a]\nkeep-rows = 1\nkeep_rows = 2", "given twice"),
    ],
)
def test_a_mistake_is_named(read, text, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        read(text)


@pytest.mark.parametrize(
    ("limit", "hours", "told"), [(3600, 0.9, 0), (3600, 1.1, 1), ("auto", 1.1, 0), ("never", 999, 0)]
)
def test_a_feed_is_silent_after_the_monitors_own_limit(limit, hours, told):
    state = MonitorState(rows=5, scored_rows=5, watch=ProblemState(feed=FeedHistory(rows=5, first_at=1, last_at=1)))
    watch = MonitorWatch(state, MonitorSettings(silent_after=limit), 1)
    watch.check(state, hours * 3600)
    changes = watch.check(state, hours * 3600 + HOLD_SECONDS + 1).changes
    assert [one.kind for one in changes] == ["silent_feed"] * told


def test_the_manuals_example_is_valid(read):
    (example,) = re.findall(r"```toml\n(\[monitors.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    settings = read(example).by_monitor().of("nightly-fraud")
    assert (settings.receivers, settings.stale_after) == (("team", "on-call"), 26 * 3600)
