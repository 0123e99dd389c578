"""Which of a new monitor's first rows it learns from."""

from latentwatch.service.registry.warmup import decode_raw_rows, encode_raw_rows, training_rows
from support.samples import records
from support.serving import cheap_reference, gauges


def test_a_feed_that_leaves_out_its_nulls_is_learned_whole():
    rows = records(gauges(300, 0).assign(load=gauges(300, 1).flow))
    for number, row in enumerate(rows):
        row.pop(["heat", "load", None][number % 3], None)
    assert training_rows(untyped := encode_raw_rows(rows, None)) == rows
    assert len(decode_raw_rows(untyped, cheap_reference(training_rows(untyped)).manifest.schema)) == 300


def test_rare_keys_add_no_column_and_make_none_optional():
    rows = records(gauges(300, 0))
    sent = [rows[0] | {"debug": 1}, *rows[1:], *[{"other": 1}] * 30, [1, 2]]
    assert training_rows(encode_raw_rows(sent, None)) == rows
