"""Write numbers that appear together in a text, with enough digits to tell them apart."""

from collections.abc import Callable, Sequence
from itertools import pairwise

_MOST_DIGITS = 17  # This many digits tell any two floats apart.


def write_numbers(*values: float, digits: int = 3, tolerance: float = 0.0) -> list[str]:
    """Write the values with at least `digits` digits. Any two that differ by more than `tolerance` read differently."""
    return _write_apart(values, _number, digits, tolerance)


def write_shares(*shares: float) -> list[str]:
    """Write the shares as percentages. Shares that differ read differently, and only 0 and 1 read as 0% and 100%."""
    # The tolerance is above the rounding of float32, in which the reference's shares are kept.
    return _write_apart([*shares, 0.0, 1.0], _percentage, 0, 1e-6)[: len(shares)]


def _write_apart(
    values: Sequence[float], write: Callable[[float, int], str], least: int, tolerance: float
) -> list[str]:
    neighbours = [(low, high) for low, high in pairwise(sorted(values)) if high - low > tolerance]

    def read(value: float, digits: int) -> float:
        return float(write(value, digits).replace(",", "").rstrip("%"))

    enough = (d for d in range(least, _MOST_DIGITS) if all(read(low, d) < read(high, d) for low, high in neighbours))
    digits = next(enough, _MOST_DIGITS)
    return [write(value, digits) for value in values]


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits / 10 <= abs(value) < 1e15 else f"{value:z,.{digits}g}"


def _percentage(share: float, decimals: int) -> str:
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{share:.{decimals if 0.02 <= round(share, 7) <= 0.98 else max(1, decimals)}%}"
