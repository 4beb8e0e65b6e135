"""An array in bricks, over the devices of one process or over the ranks of a communicator.

The package imports this file, so all that does the work is imported only when it is needed.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from fusefft.arrays.host_copies import host_dtype
from fusefft.jit.handlers import HANDLERS
from fusefft.runtime.fork import delaying_forks
from fusefft.sharded.bricks import Brick, Bricks, assemble


class DistributedArray(Bricks):
    """An array whose bricks lie on several devices, on several MPI ranks, or both.

    Every transform and `fftfilter` takes one, and returns one. With a communicator, creating it and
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

    def __init__(self, shape: Sequence[int], bricks: Iterable[Brick], comm: Any = None) -> None:
        self._spec, self._bricks = _creation().from_bricks(shape, bricks, comm)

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
        """Make an array whose elements are not set, in the bricks that `distribute` would give.

        It takes either one `device` for this process, or a list of `devices`.

        Examples:
            >>> xd = fusefft.DistributedArray.empty((5, 4), "float32", devices=["cpu", "cpu"])
            >>> xd.shape, xd.dtype, [brick.lower for brick in xd.bricks]
            ((5, 4), dtype('float32'), [(0, 0), (3, 0)])
        """
        parts = _creation().empty_array(shape, dtype, comm, layout, device, devices)
        return assemble(DistributedArray, *parts)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        return self._spec.distribution.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of what `gather` returns."""
        return host_dtype(self._spec.dtype)

    @property
    def bricks(self) -> list[Brick]:
        """The bricks of this process. Some may be empty."""
        return list(self._bricks)

    def gather(self) -> np.ndarray[Any, Any]:
        """Collect the whole array as NumPy, on every rank. Types that NumPy lacks are widened.

        Examples:
            >>> fusefft.distribute(np.arange(3.0), ["cpu", "cpu"]).gather()
            array([0., 1., 2.])
        """
        whole: np.ndarray[Any, Any] = _creation().gather_array(self)
        return whole

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "a DistributedArray serves as the input of a transform or of fftfilter, and as that "
            "call's out or parameter; for anything else use its bricks, or gather() it"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> DistributedArray:
        """Copy the bricks, onto the same devices and communicator."""
        return assemble(DistributedArray, self._spec, copy.deepcopy(self._bricks, memo))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DistributedArray cannot be pickled; save its bricks, or gather() it")

    def __repr__(self) -> str:
        group, distribution, element, *_ = self._spec
        ranks = f" on {group.size} ranks" if group.size > 1 else ""
        return f"<{element} of shape {self.shape} in {len(distribution.boxes)} bricks{ranks}>"


def distribute(
    x: Any, devices: Sequence[Any] | None = None, comm: Any = None, layout: str = "slab"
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
    return assemble(DistributedArray, *_creation().distribute_array(x, comm, layout, devices))


@delaying_forks()
def _creation() -> Any:
    from fusefft.sharded import creation

    return creation


def _handle(*call: Any) -> Any:
    with delaying_forks():
        from fusefft.sharded.calls import handle

    return handle(*call)


HANDLERS[DistributedArray] = _handle
