"""Defines a problem: transforms in a row, with every argument resolved and with no address."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout

if TYPE_CHECKING:
    from fusefft.ir.callback import Callback
    from fusefft.ir.integer import Int
    from fusefft.model.sizes import OpenAxis


class Kind(StrEnum):
    """Says what happens along the axes. Nothing here is normalised: that is all in the scale."""

    COMPLEX = "complex"
    """A DFT along each axis. The source may be real. With no axes, it is a converting copy."""
    REAL = "real"
    """Real to the first n // 2 + 1 bins along the last of the axes, then COMPLEX on the rest."""
    HERMITIAN = "hermitian"
    """COMPLEX on all but the last of the axes, then n // 2 + 1 bins to n reals along it."""
    COSINE = "dct"
    """SciPy's DCT of `trig_type` at norm="backward". Complex data is transformed part by part."""
    SINE = "dst"
    FILTER = "filter"
    """COMPLEX, `spectral`, inverse COMPLEX, then the window that `starts` and the target give."""
    REAL_FILTER = "real filter"
    """The same between REAL and inverse HERMITIAN."""


class Aliasing(StrEnum):
    """Says how the target's memory relates to the source's."""

    NONE = "none"
    SAME_START = "same start"
    """Element (0, ..., 0) of both is at one address, plane by plane."""
    OTHER = "other"
    """They may overlap in any other way, or the target overlaps an array parameter."""


class Overflow(StrEnum):
    """Says what is done about values too large for a target of 16-bit floats or float32."""

    IGNORE = "ignore"
    RAISE = "raise"
    RESCALE = "rescale"


class Combination(NamedTuple):
    """Says which elements along `axis` the store callback reads under the slot COMBINED.

    The positions are in terms of the result's coordinate. There may be such a list for each of two
    axes, and the result has no more elements than the source. If `axis` is open, `length` is
    the result's true extent along it.
    """

    axis: int
    positions: tuple[Int, ...]
    length: Int | None = None


class Flattening(NamedTuple):
    """Says that the lines along the axis `inner` are laid end to end, in the order of `outer`.

    The result has them along `inner`, from `start` on, and has one element along `outer`.
    If `outer` is open, `length` is the result's true extent along `inner`.
    """

    outer: int
    inner: int
    start: int
    length: Int | None = None


@dataclass(frozen=True)
class Problem:
    """Asks for target = store(scale * transform(pad_or_crop(load(source)))). No extent is zero.

    Attributes:
        precision: FLOAT32 or FLOAT64, for arithmetic and scratch.
        axes: Distinct and not negative. Along every other axis source and target are equally long.
        lengths: The transform's length along each of `axes`; for real data, the real length.
        inverse: The exponent's sign is positive. For the DFT kinds only.
        orthogonalize: The weights on the end points that SciPy's option of that name applies.
        center: Element n // 2 is the origin on both sides. For COMPLEX only.
        starts: The first element kept along each of `axes`. The target says how many are, and
            they wrap round at the end.
        scaled: Whether a run passes a SCALE; otherwise it is the constant `factor`.
        parameters: By slot, an array parameter's own layout, or None for a scalar.
        combination, flattenings: Only where there are no `axes`. The latter come before `load`.
        earlier: What runs first on the source, each on the result of the one before. Those results
            need never be in memory. They use this problem's parameters.
        open_axes: Only in a template, whose layouts are nominal there: see planning.opening.
    """

    kind: Kind
    source: Layout
    target: Layout
    precision: Scalar
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    inverse: bool = False
    trig_type: int = 0
    orthogonalize: bool = False
    center: bool = False
    starts: tuple[int, ...] = ()
    scaled: bool = False
    load: Callback | None = None
    spectral: Callback | None = None
    store: Callback | None = None
    parameters: tuple[Layout | None, ...] = ()
    aliasing: Aliasing = Aliasing.NONE
    overflow: Overflow = Overflow.IGNORE
    factor: float = 1.0
    combination: tuple[Combination, ...] = ()
    earlier: tuple[Problem, ...] = ()
    flattenings: tuple[Flattening, ...] = ()
    open_axes: tuple[OpenAxis, ...] = ()

    @property
    def transforms(self) -> list[Problem]:
        """Its transforms in order, each with the shape that it is given."""
        given = self.earlier[-1].target if self.earlier else self.source
        return [*self.earlier, replace(self, source=given, earlier=())]

    @property
    def is_update(self) -> bool:
        """Whether the target overlaps nothing but parameters that it updates: see Layout."""
        return any(layout.is_updated for layout in self.parameters if layout)

    @property
    def callbacks(self) -> list[Callback | None]:
        return [c for each in (*self.earlier, self) for c in (each.load, each.spectral, each.store)]
