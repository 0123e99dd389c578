"""Write LLVM's vector instructions with Python's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from llvmlite import ir

INDEX = ir.IntType(64)  # The type of sizes, strides and addresses.
TYPES = {
    torch.float32: ir.FloatType(),
    torch.float64: ir.DoubleType(),
    torch.int32: ir.IntType(32),
    torch.int64: ir.IntType(64),
    torch.uint8: ir.IntType(8),
    torch.bool: ir.IntType(1),
}
_LANE = ir.IntType(32)


def _arithmetic(of_floats: str, of_integers: str, *, swapped: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        instruction = getattr(self.builder, of_floats if self.dtype.is_floating_point else of_integers)
        return Vector(self.builder, instruction(*self.aligned(other)[:: -1 if swapped else 1]), self.dtype)

    return method


def _comparison(sign: str) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        of_floats = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        of_integers = self.builder.icmp_signed if self.dtype.is_signed else self.builder.icmp_unsigned
        compare = of_floats if self.dtype.is_floating_point else of_integers
        return Vector(self.builder, compare(sign, *self.aligned(other)), torch.bool)

    return method


@dataclass(eq=False, slots=True)
class Vector:
    """Values that generated code computes side by side. A vector of width 1, or a number, is repeated as needed."""

    builder: Any
    value: Any
    dtype: torch.dtype

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    @classmethod
    def of(cls, builder: Any, numbers: Sequence[float], dtype: torch.dtype) -> "Vector":
        """Return a constant."""
        return cls(builder, ir.VectorType(TYPES[dtype], len(numbers))(list(map(TYPES[dtype], numbers))), dtype)

    @classmethod
    def of_index(cls, builder: Any, index: Any) -> "Vector":
        """Return a vector of one integer."""
        return cls(builder, builder.bitcast(index, ir.VectorType(INDEX, 1)), torch.int64)

    @classmethod
    def load(cls, builder: Any, address: Any, dtype: torch.dtype, width: int) -> "Vector":
        """Read adjacent values."""
        stored = torch.uint8 if dtype == torch.bool else dtype
        pointer = builder.inttoptr(address, ir.VectorType(TYPES[stored], width).as_pointer())
        return cls(builder, builder.load(pointer, align=1), stored).to(dtype)

    @classmethod
    def gather(cls, builder: Any, addresses: Sequence[Any], dtype: torch.dtype) -> "Vector":
        """Read one value from each address."""
        stored = torch.uint8 if dtype == torch.bool else dtype
        value = ir.VectorType(TYPES[stored], len(addresses))(ir.Undefined)
        for lane, address in enumerate(addresses):
            element = builder.load(builder.inttoptr(address, TYPES[stored].as_pointer()))
            value = builder.insert_element(value, element, _LANE(lane))
        return cls(builder, value, stored).to(dtype)

    def store(self, address: Any) -> None:
        """Write the values side by side."""
        value = self.to(torch.uint8).value if self.dtype == torch.bool else self.value
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    @property
    def width(self) -> int:
        """Return the number of values."""
        return self.value.type.count

    def lane(self, position: int) -> Any:
        """Return one of the values."""
        return self.builder.extract_element(self.value, _LANE(position))

    def lanes(self, positions: Sequence[int]) -> "Vector":
        """Return a vector of the values at these positions."""
        mask = Vector.of(self.builder, positions, torch.int32).value
        return Vector(self.builder, self.builder.shuffle_vector(self.value, self.value, mask), self.dtype)

    def repeated(self, width: int) -> "Vector":
        """Return the vector at this width."""
        return self if self.width == width else self.lanes([0] * width)

    def aligned(self, *others: Any) -> list[Any]:
        """Return the LLVM values of this vector and of other vectors or numbers, all at one width."""
        vectors = [self, *(one if isinstance(one, Vector) else self.constant(one) for one in others)]
        width = max(vector.width for vector in vectors)
        return [vector.repeated(width).value for vector in vectors]

    def constant(self, number: float) -> "Vector":
        """Return a constant of this vector's type and width."""
        return Vector.of(self.builder, [number] * self.width, self.dtype)

    def unless(self, condition: "Vector", other: Any) -> "Vector":
        """Return these values, but those of `other` where the condition holds."""
        otherwise, chosen, mask = self.aligned(other, condition)
        return Vector(self.builder, self.builder.select(mask, chosen, otherwise), self.dtype)

    def call(self, intrinsic: str, *others: Any) -> "Vector":
        """Apply one of LLVM's functions, such as "sqrt", whose arguments and result have one type."""
        values, module = self.aligned(*others), self.builder.module
        kind = values[0].type
        name = f"llvm.{intrinsic}.v{kind.count}{kind.element.intrinsic_name}"
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * len(values)), name)
        return Vector(self.builder, self.builder.call(function, values), self.dtype)

    def view(self, dtype: torch.dtype) -> "Vector":
        """Return the same bits as another type."""
        return Vector(self.builder, self.builder.bitcast(self.value, ir.VectorType(TYPES[dtype], self.width)), dtype)

    def to(self, dtype: torch.dtype) -> "Vector":
        """Convert the values to another type, as torch does."""
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        narrows, is_signed = dtype.itemsize < self.dtype.itemsize, self.dtype.is_signed
        if self.dtype.is_floating_point:
            name = ("fptrunc" if narrows else "fpext") if dtype.is_floating_point else "fptosi"
        elif dtype.is_floating_point:
            name = "sitofp" if is_signed else "uitofp"
        else:
            name = "trunc" if narrows else "sext" if is_signed else "zext"
        converted = getattr(self.builder, name)(self.value, ir.VectorType(TYPES[dtype], self.width))
        return Vector(self.builder, converted, dtype)
