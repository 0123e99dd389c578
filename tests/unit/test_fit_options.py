"""Test the options that `fit`, `learn` and `refit` share."""

import inspect
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

import latentwatch
from latentwatch import fit_options
from latentwatch.cli.commands import monitors
from latentwatch.core.errors import BadInput
from latentwatch.data.manifest import read_manifest
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.fit_options import FitOptions
from latentwatch.flows import FLOWS
from latentwatch.service.registry.warmup import WarmupOptions, read_warmup_options
from support import ROOT


def test_the_names_and_limits_that_are_repeated_without_torch_are_right():
    assert set(fit_options.FLOW_NAMES) == {"auto", *FLOWS}
    assert fit_options.MAX_SEGMENT == MAX_WIDTH


def test_fit_takes_every_option_and_keeps_its_positional_order():
    parameters = inspect.signature(latentwatch.fit).parameters
    positional = [name for name, one in parameters.items() if one.kind == one.POSITIONAL_OR_KEYWORD]
    assert positional == ["rows", "window", "detector", "flow", "alpha", "seed", "device"]
    assert FitOptions().keywords().keys() <= parameters.keys()


@pytest.mark.parametrize(
    "bad",
    [
        {"window": 1},
        {"window": 200_000, "segment": 8},
        {"segment": 0},
        {"alpha": 1.0},
        {"detector": "mmd"},
        {"flow": "own"},
        {"order": "random"},
        {"types": {"zip": "word"}},
        {"encoder": {"prompt": ""}},
        {"projections": 0},
        {"seed": -1},
        {"context": ["region"], "detector": "ddks"},
        {"slices": ["region"], "segment": 8},
        {"train_for": "soon"},
        {"false_alarm_every": 3},
    ],
)
def test_python_and_http_refuse_the_same_options_in_the_same_words(bad):
    with pytest.raises(BadInput) as in_python:
        latentwatch.fit("no such file", **bad)
    with pytest.raises(msgspec.ValidationError) as over_http:
        msgspec.json.decode(json.dumps(bad), type=WarmupOptions)
    assert str(in_python.value) == str(over_http.value)


def test_python_may_give_one_column_any_iterable_and_numpy_integers():
    options = FitOptions(ignore="label", keep=iter(["a", "b"]), missing=-200, window=np.int64(8))
    assert (options.ignore, options.keep, options.missing) == (("label",), ("a", "b"), (-200,))
    assert type(options.manifest_fields()["window"]) is int


def test_the_learn_command_sends_every_option_as_the_api_reads_it(monkeypatch):
    sent = []
    monkeypatch.setattr("latentwatch.cli.monitors.MonitorsClient.learn", lambda self, name, body: sent.append(body))
    flags = (
        "--rows=4000 --window=10 --segment=2 --detector=ddks --flow=whiten --train-for=1m --alpha=0.05 --time=at "
        "--order=time --ignore=a --ignore=b --keep=c --type=zip=category --missing=d=-1 --false-alarm-every=90d "
        "--projections=7 --seed=3 --encoder=none --encoder=prompt=auto"
    )
    assert CliRunner().invoke(monitors.app, ["learn", "m", *flags.split()]).exit_code == 0
    options = msgspec.convert(sent[0], WarmupOptions)
    assert CliRunner().invoke(monitors.app, ["learn", "m", "--context=region", "--slice=a", "--slice=b"]).exit_code == 0
    assert sent[1] == {"rows": None, "context": ("region",), "slices": ("a", "b")}
    unchanged = {name for name, value in options.keywords().items() if value == getattr(FitOptions(), name)}
    assert unchanged == {"context", "slices", "prediction", "label", "threshold"}  # These exclude segments.
    assert options.encoder == {"*": "none", "prompt": "auto"}
    assert (options.rows, options.ignore, options.types) == (4000, ("a", "b"), {"zip": "category"})


def test_a_learn_file_of_format_1_opens(tmp_path):
    (tmp_path / "learn.json").write_text(
        '{"rows":390,"window":50,"segment":1,"alpha":0.01,"order":"auto","ignore":["label"],"keep":[],'
        '"false_alarm_every":null}'
    )
    assert read_warmup_options(tmp_path) == WarmupOptions(rows=390, window=50, ignore=("label",))


def test_learn_drops_only_the_options_for_columns_that_were_never_sent():
    names = "Age", "user.zip", "user.typo", "typo"
    options = WarmupOptions(
        ignore=names, types=dict.fromkeys(names, "id"), missing=(-1, "age=0", "typo=0"), time="typo"
    ).keywords_for([{"age": 3, "user": {"zip": 1}}])
    assert options["ignore"] == list(options["types"]) == ["Age", "user.zip"]
    assert (options["missing"], options["time"]) == ([-1, "age=0"], None)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"order_reason": "as asked"}, "time"),  # Format 1 has no `order_option`.
        ({"order_reason": "neighbouring rows resemble each other"}, "auto"),
        ({"order_reason": "in any other words", "order_option": "time"}, "time"),
    ],
)
def test_a_refit_keeps_an_order_that_was_given_and_finds_any_other_again(fields, expected):
    manifest = replace(read_manifest(ROOT / "tests/fixtures/format-1/parcels"), order="time", **fields)
    assert FitOptions.for_refit(manifest).order == expected
