"""Give the tensors of a saved reference explicit keys, so that renaming a class or a field changes no file."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from torch import Tensor


def stored(key: str) -> Any:
    """Declare a tensor field that is saved under `key`. A key never changes once it is released."""
    return field(metadata={"key": key})


@dataclass(frozen=True)
class Stored:
    """A dataclass whose `stored` fields are saved together, as the tensors `GROUP/KEY`."""

    stored_as: ClassVar[str]  # The group's key. Each concrete subclass sets its own.

    @classmethod
    def attributes_by_key(cls) -> dict[str, str]:
        """Return the name of the attribute that each key is saved from."""
        return {one.metadata["key"]: one.name for one in fields(cls) if one.metadata}

    def tensors(self) -> dict[str, Tensor]:
        """Return the stored fields by their keys."""
        return {key: getattr(self, name) for key, name in self.attributes_by_key().items()}

    @classmethod
    def restore(cls, groups: dict[str, dict[str, Tensor]], *unstored: Any) -> Self:
        """Build an instance from its group of saved tensors, and the values of its other fields."""
        return cls(*unstored, **{name: groups[cls.stored_as][key] for key, name in cls.attributes_by_key().items()})
