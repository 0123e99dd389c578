"""The tensor keys of format 1 stay as they are, whatever the classes and their fields are called."""

import json
from dataclasses import dataclass

import pytest
import torch

import latentwatch.detection  # noqa: F401 (it defines the stored classes)
from latentwatch.detection.preprocessing.stored import Stored, stored
from latentwatch.flows import FLOWS
from support import FIXTURES

RELEASED = json.loads((FIXTURES / "format-1" / "tensor-keys.json").read_text())


def stored_classes(base=Stored):
    for subclass in base.__subclasses__():
        if "stored_as" in vars(subclass) and subclass.__module__.startswith("latentwatch"):
            yield subclass
        yield from stored_classes(subclass)


@pytest.mark.parametrize("group", RELEASED["groups"])
def test_exactly_one_class_reads_each_released_group_with_its_keys(group):
    (reader,) = [kind for kind in stored_classes() if kind.stored_as == group]
    assert set(reader.attributes_by_key()) == set(RELEASED["groups"][group])


@pytest.mark.parametrize("name", RELEASED["flows"])
def test_each_flow_keeps_the_names_of_its_weights(name):
    assert set(FLOWS[name]((8, 8, 1) if name == "glow" else 4).state_dict()) == set(RELEASED["flows"][name])


def test_a_renamed_class_with_renamed_and_reordered_fields_reads_what_was_saved():
    @dataclass(frozen=True)
    class Before(Stored):
        stored_as = "Limits"
        low: torch.Tensor = stored("low")
        high: torch.Tensor = stored("high")

    @dataclass(frozen=True)
    class After(Stored):
        stored_as = "Limits"
        maximum: torch.Tensor = stored("high")
        minimum: torch.Tensor = stored("low")

    restored = After.restore({Before.stored_as: Before(torch.tensor(1), torch.tensor(2)).tensors()})
    assert (restored.minimum, restored.maximum) == (1, 2)
