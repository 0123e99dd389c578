"""Which of a new monitor's first rows it learns from."""

from latentwatch.service.registry.warmup import as_lesson_rows, as_typed, as_untyped
from samples import records
from serving import cheap_reference, gauges


def test_a_feed_that_leaves_out_its_nulls_is_learned_whole():
    rows = records(gauges(300, 0).assign(load=gauges(300, 1).flow))
    for number, row in enumerate(rows):
        row.pop(["heat", "load", None][number % 3], None)
    assert as_lesson_rows(untyped := as_untyped(rows, None)) == rows
    assert len(as_typed(untyped, cheap_reference(as_lesson_rows(untyped)).manifest.schema)) == 300


def test_strays_add_no_column_and_make_none_optional():
    rows = records(gauges(300, 0))
    sent = [rows[0] | {"debug": 1}, *rows[1:], *[{"other": 1}] * 30, [1, 2]]
    assert as_lesson_rows(as_untyped(sent, None)) == rows
