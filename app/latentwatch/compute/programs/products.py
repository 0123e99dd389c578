"""Generate the machine code of a `Product`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from latentwatch.compute.programs.functions import FUNCTIONS, neutral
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
from latentwatch.compute.programs.instructions import Product
from latentwatch.compute.programs.vectors import INDEX, Vector

# A product keeps the sums of this many rows of the weight in registers, each for at most this many bytes of columns.
# With AVX-512 they fill 24 of the 32 registers.
BLOCK_ROWS, PANEL_BYTES = 6, 256


class ProductKernel(NamedTuple):
    """Describe the code of a `Product`: copy some columns to the panel, and multiply it by each block of rows."""

    dtype: torch.dtype
    width: int
    is_adjacent: bool
    finish: str

    @classmethod
    def of(cls, instruction: Product, panel_bytes: int) -> tuple["ProductKernel", Iterator[Entry]]:
        """Return the kernel and the entries of a product."""
        out, weight, columns, bias = instruction.out, instruction.weight, instruction.columns, instruction.bias
        (groups, rows, depth), length, item = weight.shape, columns.shape[2], out.dtype.itemsize
        is_adjacent = columns.strides[2] == item
        width = next(width for width in (panel_bytes // item, *WIDTHS) if width <= min(length, panel_bytes // item))

        def entry(group: int) -> Entry:
            views = [
                part
                for view in (out, weight, bias, columns)
                for part in (moved_along(view, [0], [group]), view.strides[1])
            ]
            return [rows, depth, length, *views, columns.strides[2], instruction.spans, instruction.panel]

        return cls(out.dtype, width, is_adjacent, instruction.finish), map(entry, range(groups))

    def generate(self, builder: Any, field: Field) -> None:
        """Generate the code that runs one entry."""
        rows, depth, length = field(), field(), field()
        out, weight, bias, columns = ((field(), field()) for _ in range(4))
        column_stride, spans, panel = field(), field(), field()
        dtype, width, item = self.dtype, self.width, INDEX(self.dtype.itemsize)
        last_row, last, panel_stride = (
            builder.sub(rows, INDEX(1)),
            builder.sub(length, INDEX(width)),
            INDEX(width * dtype.itemsize),
        )

        def at(view: tuple[Any, Any], row: Any) -> Any:
            return advance(builder, view[0], row, view[1])

        def for_columns(position: Any) -> None:
            start = smaller(builder, position, last)

            def copy_to_panel(k: Any) -> None:
                address = at((at(columns, k), column_stride), start)
                if self.is_adjacent:
                    values = Vector.load(builder, address, dtype, width)
                else:
                    values = Vector.gather(builder, strided_addresses(builder, address, column_stride, width), dtype)
                values.store(at((panel, panel_stride), k))

            def for_block(first: Any, *least: Vector) -> Sequence[Vector]:
                # A last block that is not full repeats the last row.
                block = [smaller(builder, builder.add(first, INDEX(i)), last_row) for i in range(BLOCK_ROWS)]
                weights = [at(weight, row) for row in block]

                def for_term(k: Any, *sums: Vector) -> list[Vector]:
                    values = Vector.load(builder, at((panel, panel_stride), k), dtype, width)
                    factors = (Vector.load(builder, at((address, item), k), dtype, 1) for address in weights)
                    return [values.call("fmuladd", *pair) for pair in zip(factors, sums, strict=True)]

                span = Vector.load(
                    builder, at((spans, INDEX(16)), builder.udiv(first, INDEX(BLOCK_ROWS))), torch.int64, 2
                )
                biases = (Vector.load(builder, at(bias, row), dtype, 1).repeated(width) for row in block)
                for row, total in zip(
                    block, repeat(builder, span.lane(0), span.lane(1), 1, for_term, *biases), strict=True
                ):
                    if least:
                        least = (FUNCTIONS["clamp_max"](total, least[0]),)
                    else:
                        total = FUNCTIONS["relu"](total) if self.finish == "relu" else total
                        total.store(at((at(out, row), item), start))
                return least

            repeat(builder, INDEX(0), depth, 1, copy_to_panel)
            initial = [Vector.of(builder, [neutral("amin", dtype)] * width, dtype)] * (self.finish == "amin")
            for least in repeat(builder, INDEX(0), rows, BLOCK_ROWS, for_block, *initial):
                least.store(at((out[0], item), start))

        repeat(builder, INDEX(0), length, width, for_columns)
