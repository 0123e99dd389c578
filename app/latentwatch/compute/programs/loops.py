"""Generate the machine code of a `Loop`."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import torch

from latentwatch.compute.programs.functions import FUNCTIONS, REDUCTIONS, neutral
from latentwatch.compute.programs.generation import (
    WIDTHS,
    Entry,
    Field,
    advance,
    moved_along,
    repeat,
    smaller,
    strided_addresses,
)
from latentwatch.compute.programs.instructions import Loop, View, substitute
from latentwatch.compute.programs.vectors import INDEX, Vector


class _Operand(NamedTuple):
    """Say which of a loop's views a value comes from, and how that view runs along the vectorised axis."""

    position: int
    dtype: torch.dtype
    layout: Literal["same", "adjacent", "strided"]


class LoopKernel(NamedTuple):
    """Describe the code of a `Loop`: for each line and each vector along it, reduce over a third axis or not at all."""

    expression: Any
    operands: int
    width: int
    reduction: str | None
    along_vectors: bool  # The vectorised axis is the reduced one.
    overlaps: bool  # The last vector has values that a sum has already counted.

    @classmethod
    def of(cls, loop: Loop) -> tuple["LoopKernel", Iterator[Entry]]:
        """Return the kernel and the entries of a loop."""
        operands = list(dict.fromkeys(loop.reads()))
        views, shape, inner = [loop.out, *operands], list(loop.out.shape), loop.vectorised
        along_vectors = loop.reduced == inner
        outer = [axis for axis, size in enumerate(shape) if size > 1 and axis not in (inner, loop.reduced)]
        for axis in sorted(outer, key=loop.out.strides.__getitem__) if shape[inner] > 1 and not along_vectors else ():
            if all(view.strides[axis] == view.strides[inner] * shape[inner] for view in views):
                shape[inner] *= shape[axis]  # The two axes are one longer axis.
                outer.remove(axis)
        line = max(outer, key=shape.__getitem__, default=None)
        axes = line, inner, None if along_vectors else loop.reduced
        is_adjacent = along_vectors or loop.out.strides[inner] == loop.out.dtype.itemsize
        width = next(width for width in WIDTHS if width <= shape[inner]) if is_adjacent else 1

        def as_operand(view: View) -> _Operand:
            layouts: Any = {0: "same", view.dtype.itemsize: "adjacent"}
            return _Operand(operands.index(view) + 1, view.dtype, layouts.get(view.strides[inner], "strided"))

        def entries() -> Iterator[Entry]:
            rest = [axis for axis in outer if axis != line]
            for indices in product(*(range(shape[axis]) for axis in rest)):
                entry: Entry = [1 if axis is None else shape[axis] for axis in axes]
                for view in views:
                    entry += (
                        moved_along(view, rest, indices),
                        *(0 if axis is None else view.strides[axis] for axis in axes),
                    )
                yield entry

        overlaps = along_vectors and loop.reduction == "sum" and shape[inner] % width > 0
        expression = substitute(loop.expression, as_operand)
        return cls(expression, len(operands), width, loop.reduction, along_vectors, overlaps), entries()

    def generate(self, builder: Any, field: Field) -> None:
        """Generate the code that runs one entry."""
        lines, length, depth = field(), field(), field()
        views = [[field() for _ in range(4)] for _ in range(1 + self.operands)]
        dtype, width, last = self.expression.dtype, self.width, builder.sub(length, INDEX(self.width))

        def for_line(line: Any) -> None:
            starts = [advance(builder, address, line, stride) for address, stride, _, _ in views]
            # What is the same all along a line is computed once, before its loop.
            shared: dict[Any, Vector] = {}
            for part in _same_along_line(self.expression) if self.along_vectors or not self.reduction else ():
                _Evaluation(builder, starts, views, INDEX(0), width, shared)(part)

            def value_at(position: Any, addresses: list[Any] = starts) -> Vector:
                return _Evaluation(builder, addresses, views, position, width, dict(shared))(self.expression).repeated(
                    width
                )

            def for_vector(position: Any, *totals: Vector) -> Sequence[Vector]:
                start = smaller(builder, position, last)
                if self.along_vectors:
                    value = value_at(start)
                    if self.overlaps:
                        counted = Vector.of_index(builder, builder.sub(position, start))
                        value = value.unless(Vector.of(builder, range(width), torch.int64) < counted, 0)
                    return [combine(totals[0], value)]

                def for_layer(layer: Any, total: Vector) -> list[Vector]:
                    moved = [advance(builder, one, layer, view[3]) for one, view in zip(starts, views, strict=True)]
                    return [combine(total, value_at(start, moved))]

                value = repeat(builder, INDEX(0), depth, 1, for_layer, *initial)[0] if initial else value_at(start)
                value.store(advance(builder, starts[0], start, views[0][2]))
                return []

            totals = repeat(builder, INDEX(0), length, width, for_vector, *(initial if self.along_vectors else ()))
            for total in totals:
                while (half := total.width // 2) > 0:
                    total = combine(total.lanes(range(half)), total.lanes(range(half, 2 * half)))
                total.store(starts[0])

        combine = REDUCTIONS[self.reduction or "sum"]
        initial = [Vector.of(builder, [neutral(self.reduction, dtype)] * width, dtype)] if self.reduction else []
        repeat(builder, INDEX(0), lines, 1, for_line)


class _Evaluation(NamedTuple):
    """Generate the code of expressions at one position of a line. `known` holds those that already have code."""

    builder: Any
    starts: list[Any]
    views: list[list[Any]]
    position: Any
    width: int
    known: dict[Any, Vector]

    def __call__(self, expression: Any) -> Vector:
        if expression not in self.known:
            if isinstance(expression, _Operand):
                value = self._read(expression)
            elif expression.name == "take":
                value = self._read(expression.arguments[0], self(expression.arguments[1]))
            elif expression.name == "to":
                value = self(expression.arguments[0]).to(expression.dtype)
            else:
                value = FUNCTIONS[expression.name](*map(self.__call__, expression.arguments))
            self.known[expression] = value
        return self.known[expression]

    def _read(self, operand: _Operand, offsets: Vector | None = None) -> Vector:
        builder, layout, address = self.builder, operand.layout, self.starts[operand.position]
        stride = self.views[operand.position][2] if layout == "strided" else INDEX(operand.dtype.itemsize)
        if layout != "same":
            address = advance(builder, address, self.position, stride)
        if offsets and offsets.width == 1:
            address, offsets = builder.add(address, builder.sext(offsets.lane(0), INDEX)), None
        if layout != "strided" and not offsets:
            return Vector.load(builder, address, operand.dtype, 1 if layout == "same" else self.width)
        addresses = (
            [address] * self.width if layout == "same" else strided_addresses(builder, address, stride, self.width)
        )
        if offsets:
            addresses = [builder.add(one, builder.zext(offsets.lane(i), INDEX)) for i, one in enumerate(addresses)]
        return Vector.gather(builder, addresses, operand.dtype)


def _same_along_line(expression: Any) -> list[Any]:
    """Return the largest parts of an expression that do not change along a line."""
    if isinstance(expression, _Operand):
        return [expression] if expression.layout == "same" else []
    parts = [part for argument in expression.arguments for part in _same_along_line(argument)]
    if parts == list(expression.arguments):
        return [expression]
    return [part for part in parts if expression.name != "take" or part != expression.arguments[0]]
