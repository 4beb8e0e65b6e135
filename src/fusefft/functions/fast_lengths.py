"""The lengths that SciPy calls fast. Programs store them, so the answers are SciPy's."""

from __future__ import annotations

import operator
import sys
from functools import lru_cache

from fusefft.arrays.autograd import is_compiling


def next_fast_len(target: int, real: bool = False) -> int:
    """The smallest length from `target` up with no prime factor over 11, or over 5 if `real`.

    Examples:
        >>> fusefft.next_fast_len(1021), fusefft.next_fast_len(1025, real=True)
        (1024, 1080)
    """
    return _nearest(_checked(target), bool(real), upwards=True)


def prev_fast_len(target: int, real: bool = False) -> int:
    """The largest length up to `target` with no prime factor over 11, or over 5 if `real`.

    Examples:
        >>> fusefft.prev_fast_len(1021), fusefft.prev_fast_len(1021, real=True)
        (1008, 1000)
    """
    return _nearest(_checked(target), bool(real), upwards=False)


def _checked(target: int) -> int:
    target = operator.index(target)
    if target < 0:
        raise ValueError("Target length must be positive")
    if target > sys.maxsize:
        raise OverflowError(f"Target length is too large for an index: {target}")
    if target - 1 > 2 * sys.maxsize // 11:
        raise ValueError(f"Target length is too large to perform an FFT: {target}")
    return target


def _nearest(target: int, real: bool, upwards: bool) -> int:
    """Search through a cache, but not under `torch.compile`, which warns of every cache."""
    return (_search if is_compiling() else _remembered)(target, real, upwards)


def _search(target: int, real: bool, upwards: bool) -> int:
    """Try every odd part, with the power of two that brings it closest."""
    if target == 0:
        return 0
    limit = 2 * target if upwards else target
    odd_parts = [1]
    for prime in (3, 5) if real else (3, 5, 7, 11):
        for part in odd_parts:  # it grows as it is walked, which gives the prime's higher powers
            if part * prime <= limit:
                odd_parts.append(part * prime)
    if upwards:
        return min(part << (-(-target // part) - 1).bit_length() for part in odd_parts)
    return max(part << (target // part).bit_length() - 1 for part in odd_parts)


_remembered = lru_cache(maxsize=256)(_search)
