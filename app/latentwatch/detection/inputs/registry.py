"""List the kinds of input, and choose the one that suits a reference."""

from latentwatch.data.schema import Schema
from latentwatch.detection.inputs.base import InputKind
from latentwatch.detection.inputs.image import ImageInput
from latentwatch.detection.inputs.signal import SignalInput
from latentwatch.detection.inputs.table import TableInput

# The first kind that accepts the rows is used. A table accepts any rows, so it stays last.
INPUT_KINDS: tuple[type[InputKind], ...] = (
    SignalInput,
    ImageInput,
    TableInput,
)


def input_kind(schema: Schema, segment: int = 1) -> InputKind:
    """Return the kind of input for rows of this schema, of which `segment` in succession are tested as one."""
    return next(kind for kind in INPUT_KINDS if kind.accepts(schema, segment))(schema, segment)
