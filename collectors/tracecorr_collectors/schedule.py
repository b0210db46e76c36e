"""Which steps are timed, when only one in so many can be."""

from __future__ import annotations

_MASK = (1 << 64) - 1


def is_timed(step: int, period: int) -> bool:
    """A period is a power of two.

    A block's timed step is that of one of its halves, drawn by a hash. So ranks with different
    periods share the steps of the longer one, and no fault can keep to their rhythm.
    """
    first, size = step - step % period, period
    while size > 1:
        size //= 2
        first += size * _coin(first + size)
        if not first <= step < first + size:
            return False
    return True


def _coin(middle: int) -> int:
    """No two blocks have the same middle. The mixing is SplitMix64's."""
    value = middle * 0x9E3779B97F4A7C15 & _MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    return ((value ^ value >> 27) * 0x94D049BB133111EB & _MASK) >> 63
