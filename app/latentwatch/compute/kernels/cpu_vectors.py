"""Give compiled loops the vector operations that LLVM does not find by itself. All arrays must be contiguous."""

from functools import cache
from itertools import product
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

LANES = 16  # A vector of 512 bits holds this many floats. LLVM splits it on a processor with shorter ones.
GROUP = 4  # One lane multiplies and adds this many bytes at once.
# A tile's 16 sums stay in registers, and are enough to keep two multipliers busy.
TILE_ROWS, TILE_COLUMNS = 8, 2 * LANES

_INT, _FLOAT = ir.IntType(32), ir.FloatType()
_INTS, _FLOATS = ir.VectorType(_INT, LANES), ir.VectorType(_FLOAT, LANES)


@cache
def can_multiply_bytes() -> bool:
    """Tell whether numba compiles for AVX-512 VNNI. If it does not, compiling `multiply_tile` ends the process."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return {"+avx512f", "+avx512vnni"} <= set(features.split(","))


class _Arrays:
    """Emit the loads and stores of an intrinsic's arguments, which are named by their positions."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder, self._kinds = builder, signature.args
        self._arrays = {
            position: context.make_array(kind)(context, builder, arguments[position])
            for position, kind in enumerate(signature.args)
            if isinstance(kind, types.Array)
        }
        self._context = context

    def length(self, array: int, axis: int) -> Any:
        return self._builder.extract_value(self._arrays[array].shape, axis)

    def load(self, kind: Any, array: int, *index: Any) -> Any:
        return self._builder.load(self._pointer(kind, array, index), align=1)

    def store(self, value: Any, array: int, *index: Any) -> None:
        self._builder.store(value, self._pointer(value.type, array, index), align=1)

    def _pointer(self, kind: Any, array: int, index: tuple) -> Any:
        places = [cgutils.intp_t(one) if isinstance(one, int) else one for one in index]
        item = cgutils.get_item_pointer(self._context, self._builder, self._kinds[array], self._arrays[array], places)
        return self._builder.bitcast(item, kind.as_pointer())


def _repeated(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT, lanes)(None))


@intrinsic
def multiply_tile(
    _: Any, rows: Any, starts: Any, factors: Any, columns: Any, affine: Any, tile: Any, results: Any
) -> Any:
    """Multiply `TILE_ROWS` rows of signed bytes by one tile of columns of unsigned bytes.

    A result is (the row's start + the product) × the row's factor × the column's factor + the column's bias.

    Args:
        _: Numba's typing context.
        rows: The signed bytes, with shape (`TILE_ROWS`, groups × `GROUP`).
        starts: An int32 for each row.
        factors: A float32 for each row.
        columns: The unsigned bytes, with shape (tiles, groups, `TILE_COLUMNS`, `GROUP`).
        affine: The factors and the biases of all the columns, with shape (2, tiles × `TILE_COLUMNS`).
        tile: The tile to multiply.
        results: Where to write, with shape (`TILE_ROWS`, tiles × `TILE_COLUMNS`).
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays, own = _Arrays(context, builder, signature, arguments), arguments[5]
        rows, starts, factors, columns, affine, results = 0, 1, 2, 3, 4, 6
        kind = ir.FunctionType(_INTS, [_INTS] * 3)
        add_products = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
        lanes = range(0, TILE_COLUMNS, LANES)
        sums = {
            (row, lane): cgutils.alloca_once_value(builder, _repeated(builder, arrays.load(_INT, starts, row)))
            for row, lane in product(range(TILE_ROWS), lanes)
        }
        with cgutils.for_range(builder, arrays.length(columns, 1)) as loop:
            first = builder.mul(loop.index, cgutils.intp_t(GROUP))
            for (row, lane), total in sums.items():
                unsigned = arrays.load(_INTS, columns, own, loop.index, lane, 0)
                signed = _repeated(builder, arrays.load(_INT, rows, row, first))
                builder.store(builder.call(add_products, [builder.load(total), unsigned, signed]), total)
        for lane in lanes:
            column = builder.add(builder.mul(own, cgutils.intp_t(TILE_COLUMNS)), cgutils.intp_t(lane))
            factor, bias = (arrays.load(_FLOATS, affine, part, column) for part in range(2))
            for row in range(TILE_ROWS):
                scaled = builder.fmul(builder.sitofp(builder.load(sums[row, lane]), _FLOATS), factor)
                scaled = builder.fmul(scaled, _repeated(builder, arrays.load(_FLOAT, factors, row)), flags=["contract"])
                arrays.store(builder.fadd(scaled, bias, flags=["contract"]), results, row, column)

    return types.void(rows, starts, factors, columns, affine, types.intp, results), generate


@intrinsic
def put_lane_minima(_: Any, values: Any, row: Any, minima: Any) -> Any:
    """Write the least of `values[row, lane::LANES]` for each lane. A row must be whole tiles of float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = _Arrays(context, builder, signature, arguments)

        def lesser(one: Any, other: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", one, other), one, other)

        least = cgutils.alloca_once_value(builder, _repeated(builder, _FLOAT(float("inf"))))
        tiles = cgutils.intp_t(0), arrays.length(0, 1), cgutils.intp_t(TILE_COLUMNS)
        with cgutils.for_range_slice(builder, *tiles) as (start, _):
            second = builder.add(start, cgutils.intp_t(LANES))
            halves = (arrays.load(_FLOATS, 0, arguments[1], column) for column in (start, second))
            builder.store(lesser(lesser(*halves), builder.load(least)), least)
        arrays.store(builder.load(least), 2, 0)

    return types.void(values, types.intp, minima), generate


@intrinsic
def bits_below(_: Any, values: Any, row: Any, start: Any, limit: Any) -> Any:
    """Return one bit for each float32 of `values[row, start : start + TILE_COLUMNS]`, which is set below the limit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile = ir.VectorType(_FLOAT, TILE_COLUMNS)
        some = _Arrays(context, builder, signature, arguments).load(tile, 0, *arguments[1:3])
        is_below = builder.fcmp_ordered("<", some, _repeated(builder, arguments[3], TILE_COLUMNS))
        return builder.zext(builder.bitcast(is_below, ir.IntType(TILE_COLUMNS)), ir.IntType(64))

    return types.int64(values, types.intp, types.intp, types.float32), generate
