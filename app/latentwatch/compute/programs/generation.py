"""Provide what the generators of loops and of products share.

An instruction becomes a *kernel*, which is all that its code depends on, and *entries* of integers, which hold its
sizes, addresses and strides. If a size is no multiple of the vectors' width, the last vector overlaps the one before.
"""

from collections.abc import Callable, Sequence
from typing import Any

from latentwatch.compute.programs.instructions import View
from latentwatch.compute.programs.vectors import INDEX, Vector

WIDTHS = 16, 4, 1  # A loop uses the largest that its length allows.

Entry = list[int | View]  # A view stands for its address.
Field = Callable[[], Any]  # It generates the code that reads the next integer of an entry.


def moved_along(view: View, axes: Sequence[int], indices: Sequence[int]) -> View:
    """Return the view that starts at these indices along these axes."""
    offset = sum(view.strides[axis] * index for axis, index in zip(axes, indices, strict=True))
    return view._replace(offset=view.offset + offset) if offset else view


def advance(builder: Any, address: Any, count: Any, stride: Any) -> Any:
    """Generate the address that lies `count` strides further."""
    return builder.add(address, builder.mul(count, stride))


def smaller(builder: Any, first: Any, second: Any) -> Any:
    """Generate the smaller of two integers."""
    return builder.select(builder.icmp_signed("<", first, second), first, second)


def repeat(builder: Any, start: Any, stop: Any, step: int, body: Callable, *initial: Vector) -> Sequence[Vector]:
    """Generate a loop that runs at least once. Its body takes the counter and some vectors, and updates them."""
    before, first = builder.block, builder.append_basic_block()
    builder.branch(first)
    builder.position_at_end(first)
    counter, carried = builder.phi(INDEX), [Vector(builder, builder.phi(one.value.type), one.dtype) for one in initial]
    updated = body(counter, *carried) or []
    following = builder.add(counter, INDEX(step))
    counter.add_incoming(start, before)
    counter.add_incoming(following, builder.block)
    for vector, at_first, afterwards in zip(carried, initial, updated, strict=True):
        vector.value.add_incoming(at_first.value, before)
        vector.value.add_incoming(afterwards.value, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, stop), first, after)
    builder.position_at_end(after)
    return updated


def strided_addresses(builder: Any, address: Any, stride: Any, count: int) -> list[Any]:
    """Generate `count` addresses that lie a stride apart."""
    return [advance(builder, address, INDEX(lane), stride) for lane in range(count)]
