"""Join instructions, so that values which only one instruction reads are never written to memory."""

from collections import defaultdict
from collections.abc import Sequence

from latentwatch.compute.programs.instructions import (
    Apply,
    Buffer,
    Expression,
    Instruction,
    Loop,
    Product,
    View,
    substitute,
)

_MOST_OPERANDS = 24  # Chosen by hand. More would not fit the registers, and would take long to compile.


def fuse(instructions: Sequence[Instruction], results: Sequence[View]) -> list[Instruction]:
    """Return fewer instructions that give the same results."""
    needed = _needed(instructions, results)
    readers: dict[Buffer, set[Instruction | None]] = defaultdict(set)
    writers: dict[Buffer, list[Instruction]] = defaultdict(list)
    for view in results:
        readers[view.buffer].add(None)
    for instruction in needed:
        for view in instruction.reads():
            readers[view.buffer].add(instruction)
        for view in instruction.writes():
            writers[view.buffer].append(instruction)

    def only_reader(instruction: Loop | Product) -> Loop | None:
        (reader, *others), is_whole = readers[instruction.out.buffer], len(writers[instruction.out.buffer]) == 1
        return reader if is_whole and not others and isinstance(reader, Loop) else None

    kept: list[Instruction] = []
    for instruction in needed:
        if isinstance(instruction, Product) and (reader := only_reader(instruction)) and _finish(instruction, reader):
            needed.remove(reader)
    for instruction in reversed(needed):
        if isinstance(instruction, Loop) and (reader := only_reader(instruction)) and _inline(instruction, reader):
            for view in instruction.reads():
                readers[view.buffer] = readers[view.buffer] - {instruction} | {reader}
        else:
            kept.append(instruction)
    return kept[::-1]


def _needed(instructions: Sequence[Instruction], results: Sequence[View]) -> list[Instruction]:
    """Return the instructions on which the results depend."""
    read, needed = {view.buffer for view in results}, []
    for instruction in reversed(instructions):
        if any(view.buffer in read for view in instruction.writes()):
            read.update(view.buffer for view in instruction.reads())
            needed.append(instruction)
    return needed[::-1]


def _finish(product: Product, reader: Loop) -> bool:
    """Let a product do the work of its reader, if that is a ReLU or the least of each column. Say whether it does."""
    expression, out = reader.expression, product.out
    is_relu = isinstance(expression, Apply) and expression.name == "relu" and not reader.reduction
    read = expression.arguments[0] if isinstance(expression, Apply) and is_relu else expression
    if not isinstance(read, View) or _layout(read) != _layout(out) or reader.out.offset:
        return False
    if is_relu and reader.out.strides == read.strides:
        product.out, product.finish = out._replace(buffer=reader.out.buffer), "relu"
    elif reader.reduction == "amin" and out.shape[0] == 1 and read.strides[reader.reduced or 0] == out.strides[1]:
        product.out, product.finish = out._replace(buffer=reader.out.buffer, strides=(0, 0, out.strides[2])), "amin"
    return product.finish != "none"


def _layout(view: View) -> tuple:
    return view.dtype, view.offset, {axis for axis in zip(view.shape, view.strides, strict=True) if axis[0] > 1}


def _inline(writer: Loop, reader: Loop) -> bool:
    """Put the writer's expression in place of its result in the reader, if that saves work. Say whether it did."""
    out, reads = writer.out, reader.reads()
    if writer.reduction or len(set(reads + writer.reads())) > _MOST_OPERANDS or _takes_from(reader.expression, out):
        return False
    inlined: dict[View, Expression | None] = {
        view: _as_seen_by(view, writer, reader.vectorised) for view in reads if view.buffer is out.buffer
    }
    if len(inlined) > 1 or None in inlined.values():
        return False
    reader.expression = substitute(reader.expression, lambda view: inlined.get(view, view))
    return True


def _takes_from(expression: Expression, view: View) -> bool:
    if isinstance(expression, View):
        return False
    is_table = expression.name == "take" and expression.arguments[0].buffer is view.buffer
    return is_table or any(_takes_from(argument, view) for argument in expression.arguments)


def _as_seen_by(view: View, writer: Loop, vectorised: int) -> Expression | None:
    """Return the writer's expression for a view of its result, such as a slice or a transposition.

    It is None if values would be computed repeatedly or along another axis, or if an axis of the view spans two axes.
    """
    out = writer.out
    if view.dtype != out.dtype or (view.shape[vectorised] > 1 and view.strides[vectorised] != view.dtype.itemsize):
        return None
    axes = sorted((axis for axis, size in enumerate(out.shape) if size > 1), key=lambda axis: -out.strides[axis])

    def as_indices(offset: int) -> list[int]:
        indices = [0] * len(out.shape)
        for axis in axes:
            indices[axis], offset = divmod(offset, out.strides[axis])
        return indices

    start, steps = as_indices(view.offset - out.offset), list(map(as_indices, view.strides))
    if any(size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)):
        return None
    for axis in axes:
        if (
            start[axis] + sum((size - 1) * step[axis] for size, step in zip(view.shape, steps, strict=True))
            >= out.shape[axis]
        ):
            return None

    def moved(operand: View) -> View:
        offset, *strides = (sum(map(int.__mul__, indices, operand.strides)) for indices in (start, *steps))
        return operand._replace(offset=operand.offset + offset, shape=view.shape, strides=tuple(strides))

    return substitute(writer.expression, moved)
