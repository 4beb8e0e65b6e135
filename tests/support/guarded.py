"""Arrays of any layout inside a larger block of known bytes, which shows any stray write."""

import numpy as np

GUARD_BYTES = 256
FILL = 0xA5


class Guarded:
    """`array` has the given values, laid out with its axes in `order` and `steps` apart.

    `offset` is its distance, in real numbers, from an aligned address.
    """

    def __init__(self, values, order=None, steps=None, offset=0):
        values = np.asarray(values)
        strides, span = [0] * values.ndim, values.itemsize
        steps = steps or [1] * values.ndim
        start = GUARD_BYTES + offset * values.real.itemsize
        for axis in reversed(range(values.ndim) if order is None else order):
            strides[axis] = span * steps[axis]
            span *= abs(steps[axis]) * max(1, values.shape[axis])
            start += max(0, -strides[axis] * max(0, values.shape[axis] - 1))
        self.block = np.full(span + 3 * GUARD_BYTES, FILL, np.uint8)
        self.start = start
        self.array = self.view_of(self.block, values.shape, values.dtype, strides)
        self.array[...] = values
        self._before = self.block.copy()

    def view_of(self, block, shape, dtype, strides):
        return np.ndarray(shape, dtype, block, self.start, strides)

    def assert_unchanged(self):
        assert np.array_equal(self.block, self._before), "an input was written to"

    def assert_only_elements_changed(self):
        expected = self._before.copy()
        array = self.array
        self.view_of(expected, array.shape, array.dtype, array.strides)[...] = array
        assert np.array_equal(self.block, expected), "a gap or a guard byte was written to"
