"""An array in bricks, over the devices of one process or over the ranks of a communicator.

The package imports this file, so all that does the work is imported only when it is needed.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import add, index
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fusefft.api.arrays.operands import operand_of

if TYPE_CHECKING:
    from fusefft.api.distributed.spreads import Spread


@dataclass(frozen=True, eq=False)
class Brick:
    """A box of a distributed array.

    Attributes:
        lower: The index of its first element in the whole array.
        array: Its elements: any supported array, with any strides. It is not copied.

    Examples:
        >>> fusefft.Brick((4, 0), np.zeros((2, 8))).slices
        (slice(4, 6, None), slice(0, 8, None))
    """

    lower: tuple[int, ...]
    array: Any

    def __post_init__(self) -> None:
        with suppress(TypeError):  # DistributedArray refuses it, on every rank
            object.__setattr__(self, "lower", tuple(map(index, self.lower)))

    @property
    def slices(self) -> tuple[slice, ...]:
        """Its place in the whole array."""
        shape = operand_of(self.array).form.layout.shape
        return tuple(map(slice, self.lower, map(add, self.lower, shape)))


class DistributedArray:
    """An array whose bricks lie on several devices, on several MPI ranks, or both.

    Every transform and `fftfilter` takes one, and returns one. With a communicator, making it and
    every call on it are collective: all ranks make the same calls in the same order.

    Args:
        shape: That of the whole array.
        bricks: This process's, none or many. Those of all ranks cover each index just once.
        comm: An mpi4py communicator, or None for one process.

    Raises:
        ValueError: On every rank, if bricks overlap or leave a gap, or the ranks disagree.

    Examples:
        >>> top, bottom = np.ones((1, 2)), np.ones((3, 2))
        >>> bricks = [fusefft.Brick((0, 0), top), fusefft.Brick((1, 0), bottom)]
        >>> fusefft.fft(fusefft.DistributedArray((4, 2), bricks), axis=0).gather()[0]
        array([4.+0.j, 4.+0.j])
    """

    _spread: Spread
    _bricks: tuple[Brick, ...]

    def __init__(self, shape: Sequence[int], bricks: Iterable[Brick], comm: Any = None) -> None:
        from fusefft.api.distributed.making import from_bricks

        self._spread, self._bricks = from_bricks(shape, bricks, comm)

    @staticmethod
    def empty(
        shape: Sequence[int],
        dtype: Any,
        comm: Any = None,
        layout: str = "slab",
        device: Any = None,
        *,
        devices: Sequence[Any] | None = None,
    ) -> DistributedArray:
        """A new array whose elements are not set, in the bricks that `distribute` would give.

        It takes either one `device` for this process, or a list of `devices`.

        Examples:
            >>> xd = fusefft.DistributedArray.empty((5, 4), "float32", devices=["cpu", "cpu"])
            >>> xd.shape, xd.dtype, [brick.lower for brick in xd.bricks]
            ((5, 4), dtype('float32'), [(0, 0), (3, 0)])
        """
        from fusefft.api.distributed.making import unset

        return unset(shape, dtype, comm, layout, device, devices)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole array."""
        return self._spread.distribution.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of what `gather` returns."""
        from fusefft.api.distributed.hosting import host_dtype

        return host_dtype(self._spread.element)

    @property
    def bricks(self) -> list[Brick]:
        """Those of this process. Some may be empty."""
        return list(self._bricks)

    def gather(self) -> np.ndarray[Any, Any]:
        """The whole array as NumPy, on every rank. Types that NumPy lacks are widened to single.

        Examples:
            >>> fusefft.distribute(np.arange(3.0), ["cpu", "cpu"]).gather()
            array([0., 1., 2.])
        """
        from fusefft.api.distributed.making import gathered

        return gathered(self)

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "a DistributedArray serves as the input of a transform or of fftfilter, and as that "
            "call's out or parameter; for anything else use its bricks, or gather() it"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> DistributedArray:
        """New bricks, on the same devices and communicator."""
        twin = object.__new__(DistributedArray)
        twin._spread, twin._bricks = self._spread, copy.deepcopy(self._bricks, memo)
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DistributedArray cannot be pickled; save its bricks, or gather() it")

    def __repr__(self) -> str:
        team, distribution, element, *_ = self._spread
        ranks = f" on {team.size} ranks" * (team.size > 1)
        return f"<{element} of shape {self.shape} in {len(distribution.boxes)} bricks{ranks}>"


def distribute(
    x: Any,
    devices: Sequence[Any] | None = None,
    comm: Any = None,
    layout: str = "slab",
) -> DistributedArray:
    """Copy an array into bricks: one for each device of each rank.

    Args:
        x: Any supported array. With a communicator, every rank passes the whole of it.
        devices: This process's, in order. They may repeat, and be of different back ends. By
            default there is one: that of `x`, or for a host array $FUSEFFT_DEVICE or the CPU.
        comm: An mpi4py communicator. The ranks of one machine then take its GPUs in turn where a
            device's name has no number, such as "cuda" or "gpu".
        layout: "slab" cuts axis 0, and "pencil" axes 0 and 1, as evenly as can be.

    Examples:
        >>> xd = fusefft.distribute(np.ones((5, 4, 4)), devices=["cpu", "cpu"])
        >>> [brick.array.shape for brick in xd.bricks]
        [(3, 4, 4), (2, 4, 4)]
        >>> [brick.array.shape for brick in fusefft.rfftn(xd).bricks]
        [(5, 2, 3), (5, 2, 3)]
    """
    from fusefft.api.distributed.making import cut_up

    return cut_up(x, comm, layout, devices)
