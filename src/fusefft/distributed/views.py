"""Renumbers a box's elements, so that an exchange can also reshape, rotate and mirror.

An exchange has an index space of its own. Each box on either side shows up there as a few views,
and data moves wherever two views meet. Most exchanges see every box just as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fusefft.distributed.boxes import Box, Shape, replaced


class BoxView(NamedTuple):
    """Maps a box of the exchange's space to an array's own elements.

    Attributes:
        origin: The array's own index of the element at `box.lower`.
        steps: For each axis of the exchange, the array's axis that it runs along, and how fast.
    """

    box: Box
    origin: Shape
    steps: tuple[tuple[int, int], ...]
    conjugated: bool = False
    negated: bool = False

    @classmethod
    def plain(cls, box: Box) -> BoxView:
        return cls(box, box.lower, tuple((axis, 1) for axis in range(len(box.lower))))

    def cut(self, box: Box) -> BoxView:
        """Return the part of it that lies in the smaller `box`."""
        origin = list(self.origin)
        for (axis, step), new, old in zip(self.steps, box.lower, self.box.lower, strict=True):
            origin[axis] += step * (new - old)
        return BoxView(box, tuple(origin), self.steps, self.conjugated, self.negated)


class Numbering(Protocol):
    """Maps a box of an array to its views in the exchange's space."""

    def views(self, box: Box) -> list[BoxView]: ...


def views_of(box: Box, numbering: Numbering | None) -> list[BoxView]:
    return [BoxView.plain(box)] if numbering is None else numbering.views(box)


class Window(NamedTuple):
    """Shows a line's elements from `first` on, by `step`, at `count` positions from `start` on."""

    start: int
    count: int  # type: ignore[assignment]
    first: int
    step: int = 1
    conjugated: bool = False
    negated: bool = False

    def showing(self, lower: int, upper: int) -> range:
        """Return the positions that show the line's elements from `lower` up to `upper`."""
        near, far = (lower, upper - 1) if self.step > 0 else (upper - 1, lower)
        begin, end = -((self.first - near) // self.step), (far - self.first) // self.step + 1
        return range(self.start + max(0, begin), self.start + min(self.count, end))


@dataclass(frozen=True)
class DigitNumbering:
    """Sees `axis` through windows, and each position there as two digits: coarse * base + fine."""

    axis: int
    base: int
    windows: tuple[Window, ...]
    fine_first: bool = False

    def views(self, box: Box) -> list[BoxView]:
        axis, order, found = self.axis, -1 if self.fine_first else 1, []
        plain = BoxView.plain(box).steps
        for window in self.windows:
            own = ((axis, window.step * self.base), (axis, window.step))[::order]
            steps = (*plain[:axis], *own, *plain[axis + 1 :])
            for block in _blocks(window.showing(box.lower[axis], box.upper[axis]), self.base):
                position = block.lower[0] * self.base + block.lower[1]
                first = window.first + window.step * (position - window.start)
                seen = Box(
                    replaced(box.lower, axis, *block.lower[::order]),
                    replaced(box.upper, axis, *block.upper[::order]),
                )
                origin = replaced(box.lower, axis, first)
                found.append(BoxView(seen, origin, steps, window.conjugated, window.negated))
        return found


def _blocks(positions: range, base: int) -> Iterator[Box]:
    """Cut a range into the end of one row of `base`, whole rows, and the start of another."""
    at = positions.start
    while at < positions.stop:
        row, column = divmod(at, base)
        rows = 0 if column else (positions.stop - at) // base
        width = min(base - column, positions.stop - at)
        yield Box((row, column), (row + (rows or 1), column + width))
        at += (rows or 1) * width


@dataclass(frozen=True)
class MirrorNumbering:
    """Completes a spectrum of real data, in the digits of k = row + rows * column.

    Rows 0 to rows // 2 are there, along `axis`. X[k] is the conjugate of X[rows * columns - k],
    and so the negative of it where only the imaginary parts were kept.
    """

    axis: int
    rows: int
    columns: int
    negated: bool = False

    def views(self, box: Box) -> list[BoxView]:
        axis, plain = self.axis, BoxView.plain(box)
        first, last = max(1, box.lower[axis]), min(box.upper[axis] - 1, (self.rows - 1) // 2)
        if first > last:
            return [plain]
        left, right = box.lower[axis + 1], box.upper[axis + 1]
        seen = box.along(axis, self.rows - last, self.rows - first + 1)
        seen = seen.along(axis + 1, self.columns - right, self.columns - left)
        origin = replaced(replaced(box.lower, axis, last), axis + 1, right - 1)
        steps = tuple((own, -1 if own in (axis, axis + 1) else 1) for own, _ in plain.steps)
        return [plain, BoxView(seen, origin, steps, conjugated=True, negated=self.negated)]
