"""The data of a distributed array. The package imports this file, so it imports little itself."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import add, index
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fusefft.arrays.operands import operand_of
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device

if TYPE_CHECKING:
    from fusefft.distributed.boxes import Distribution
    from fusefft.distributed.group import ProcessGroup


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
        """Where the brick lies in the whole array."""
        shape = operand_of(self.array).spec.layout.shape
        return tuple(map(slice, self.lower, map(add, self.lower, shape)))


class DistributedSpec(NamedTuple):
    """All that a distributed array is, but for its bricks' arrays.

    Attributes:
        devices: This rank's, by their numbers.
        stays_half: Whether it is of a library whose half-precision results are so too.
        is_gapless: Whether every brick, on every rank, is one block of memory.
        is_table: Whether it is a parameter that came as a Table.
    """

    group: ProcessGroup
    distribution: Distribution
    dtype: DType
    devices: Mapping[int, Device]
    stays_half: bool = False
    is_gapless: bool = True
    is_table: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.distribution.shape

    def usual_scalar(self, precision: Scalar) -> Scalar:
        return Scalar.FLOAT16 if self.stays_half else precision

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape} in the bricks {self.distribution.digest}"


class Bricks:
    """A spec with this process's bricks. `DistributedArray` adds the public methods."""

    _spec: DistributedSpec
    _bricks: tuple[Brick, ...]


Array = TypeVar("Array", bound=Bricks)


def spec_of(array: Bricks) -> DistributedSpec:
    return array._spec


def bricks_of(array: Bricks) -> tuple[Brick, ...]:
    return array._bricks


def assemble(kind: type[Array], spec: DistributedSpec, bricks: tuple[Brick, ...]) -> Array:
    """Make an array of this class from parts that are known to fit, without communicating."""
    array = object.__new__(kind)
    array._spec, array._bricks = spec, bricks
    return array
