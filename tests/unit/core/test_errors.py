"""An error names an option as data, and each interface spells it in its own way."""

import pickle
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.core.errors import BadInput, option, spell


@pytest.mark.parametrize(
    ("name", "value", "python", "cli", "http"),
    [
        ("false_alarm_every", None, "false_alarm_every=", "--false-alarm-every", '"false_alarm_every"'),
        ("slices", None, "slices=", "--slice", '"slices"'),
        ("header", 0, "header=0", "--header 0", '"header": 0'),
        ("keep", ["a b", "c"], "keep=['a b', 'c']", "--keep 'a b' --keep c", '"keep": ["a b", "c"]'),
        ("types", {"c": "id"}, "types={'c': 'id'}", "--type c=id", '"types": {"c": "id"}'),
    ],
)
def test_each_interface_spells_an_option(name, value, python, cli, http):
    error = BadInput("give " + option(name, value) + ".", row=3)
    for copy in error, pickle.loads(pickle.dumps(error)), BadInput(error.message):
        assert str(copy) == f"row 3: give {python}."
        assert spell(copy, "cli") == f"row 3: give {cli}."
        assert spell(copy, "http") == f"row 3: give {http}."


@given(st.text() | st.sampled_from(["keep=", "--keep", "{keep}", "$(ls)", "it's"]))
def test_a_users_text_stays_text(text):
    assert spell(BadInput(text + option("keep")), "cli") == f"{text}--keep"
    assert shlex.split(spell(option("keep", [text]), "cli")) == ["--keep", text]
