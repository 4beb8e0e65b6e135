"""Seeded random NumPy programs, and a comparison of any two ways of running a function."""

import copy
import random
import warnings

import numpy as np
import scipy.fft
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from support.accuracy import random_array

LENGTHS = (1, 2, 3, 4, 5, 7, 8, 17, 33, 70)
DTYPES = ("f4", "f4", "f4", "c8", "c8", "f8", "c16", "i2", "i8", "u1", "?", "f2")
LARGEST = 5000


def _axis(r, x):
    return r.randrange(-x.ndim, x.ndim)


def _axes(r, x):
    return tuple(r.sample(range(x.ndim), r.randint(1, x.ndim)))


def _slice(r, n):
    ends = [r.choice([None, r.randint(-n, n)]) for _ in range(2)]
    return slice(*ends, r.choice([None, None, 2, 3, -1, -2]))


def _key(r, x):
    key = [r.choice([slice(None), _slice(r, n), _slice(r, n), r.randrange(-n, n)]) for n in x.shape]
    if r.random() < 0.3:
        start = r.randint(0, len(key))
        key[start : r.randint(start, len(key))] = [...]
    if r.random() < 0.2:
        key.insert(r.randint(0, len(key)), None)
    return tuple(key)


def _fancy_key(r, x):
    generator, shape = np.random.default_rng(r.randrange(99)), r.choice([(3,), (2, 1), (1, 4)])
    key = [r.choice([_slice(r, n), 0, generator.integers(-n, n, shape)]) for n in x.shape]
    axis = _axis(r, x)
    n = x.shape[axis]
    key[axis] = r.choice([generator.integers(-n, n, shape[-1]), generator.random(n) < 0.5])
    return tuple(key)


def _reshaped(r, x, y):
    lengths = [n for n in LENGTHS if x.size % n == 0]
    return x.reshape(r.choice([(-1,), (r.choice(lengths), -1), (*x.shape[:1], -1), x.shape[::-1]]))


def _padded(r, x, y):
    mode = r.choice(["constant", "edge", "reflect", "symmetric", "wrap"])
    values = {"constant_values": r.choice([0, (1, 2)])} if mode == "constant" else {}
    return np.pad(x, [(r.randint(0, 4), r.randint(0, 9)) for _ in x.shape], mode, **values)


def _transformed(r, x, y):
    norm = r.choice([None, "ortho", "forward"])
    name = r.choice(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "dct", "idst"])
    module = r.choice([scipy.fft, np.fft]) if "fft" in name and "h" not in name else scipy.fft
    options = {"norm": norm} if "fft" in name else {"type": r.randint(1, 4)}
    if r.random() < 0.6:
        n = r.choice([None, None, r.choice(LENGTHS)])
        return getattr(module, name)(x, n=n, axis=_axis(r, x), **options)
    axes = _axes(r, x)
    s = r.choice([None, [r.choice(LENGTHS[1:7]) for _ in axes]])
    return getattr(module, name + "n")(x, s=s, axes=axes, **options)


def _reduced(names, part=np.copy):
    def reduce(r, x, y):
        axis = r.choice([None, _axis(r, x), _axes(r, x)])
        return getattr(np, r.choice(names))(part(x), axis=axis, keepdims=r.random() < 0.5)

    return reduce


def _operand(r, x, y):
    line = random_array(x.shape[-1:] or 1, r.choice(DTYPES), r.randrange(99))
    return r.choice([y, y, y, np.flip(x), 2, 0.5, 1.5j, True, np.float32(3), np.int8(2), line])


def _assigned(r, x, y):
    key = r.choice([_key, _key, _key, _fancy_key])(r, x)
    x[key] = r.choice([1, y, np.flip(x[key]), x[key] + x[key]])
    return x


def _updated(r, x, y):
    key = _key(r, x)
    if r.random() < 0.5:
        x[key] *= r.choice([2, y])
    else:
        x += _operand(r, x, y)
    return x


MOVING = [
    lambda r, x, y: x[_key(r, x)],
    lambda r, x, y: x[_key(r, x)],
    lambda r, x, y: x[_fancy_key(r, x)],
    _reshaped,
    _padded,
    lambda r, x, y: x.transpose(r.sample(range(x.ndim), x.ndim)),
    lambda r, x, y: r.choice([x.ravel, x.copy, x.flatten, x.squeeze, x.conj])(),
    lambda r, x, y: r.choice([np.real, np.imag, np.fft.fftshift, np.fft.ifftshift, np.flip])(x),
    lambda r, x, y: np.roll(x, r.randint(-9, 9), r.choice([None, _axis(r, x)])),
    lambda r, x, y: np.broadcast_to(x, (2, *x.shape)),
    lambda r, x, y: sliding_window_view(x, r.randint(1, 4), _axis(r, x)),
    lambda r, x, y: np.concatenate([x, r.choice([y, np.flip(x)]), x], _axis(r, x)),
    lambda r, x, y: np.stack([x, r.choice([y, np.ones_like(x)])], _axis(r, x)),
    lambda r, x, y: np.array_split(x, 3, _axis(r, x))[r.randrange(3)],
    lambda r, x, y: np.tile(x, r.choice([2, (2, 1), (1, 3)])),
    lambda r, x, y: np.repeat(x, r.randint(1, 3), r.choice([None, _axis(r, x)])),
    lambda r, x, y: x.view({"f": "c8", "d": "c16", "F": "f4", "D": "f8"}[x.dtype.char]),
    lambda r, x, y: np.take(x, [0, -1, 0], _axis(r, x)),
]
"""These keep a value exact."""

DECIDING = [
    lambda r, x, y: r.choice([np.less, np.equal, np.greater_equal])(x.real, _operand(r, x, y).real),
    lambda r, x, y: np.where(x.real > 0.3, x, _operand(r, x, y)),
    lambda r, x, y: r.choice([np.floor, np.sign, np.invert, np.logical_not, np.round])(x),
    lambda r, x, y: (x * 8).astype(r.choice(["i4", "i8", "?"])),
    lambda r, x, y: r.choice([np.floor_divide, np.remainder, np.bitwise_xor])(x, r.choice([4, -2])),
    _reduced(["argmax", "argmin", "any", "all"], np.real),
    lambda r, x, y: np.take_along_axis(x, x.real.argmax(axis := _axis(r, x), keepdims=True), axis),
]
"""These jump at a threshold, so they are given exact values only."""

ROUNDING = [
    *[lambda r, x, y: r.choice([np.add, np.subtract, np.multiply])(x, _operand(r, x, y))] * 4,
    lambda r, x, y: r.choice([np.maximum, np.minimum, np.hypot])(x.real, y.real),
    lambda r, x, y: x / (1.5 + abs(y * 1.0)),
    lambda r, x, y: r.choice([np.abs, np.negative, np.square, scipy.special.expit])(x),
    lambda r, x, y: r.choice([np.sin, np.exp, np.tanh, np.sinc])(x / (1.0 + abs(x * 1.0))),
    lambda r, x, y: x.astype(np.result_type(x, r.choice(["f4", "c8", "f8"]))),
    lambda r, x, y: x.astype("c8" if x.dtype.kind == "c" else "f4"),
    lambda r, x, y: np.clip(x.real, 0, r.choice([None, 1, 0.5])),
    lambda r, x, y: np.diff(x, r.randint(1, 2), _axis(r, x)),
    *[_transformed] * 5,
    *[_reduced(["sum", "sum", "mean", "var"])] * 2,
    _reduced(["max", "min"], np.real),
    lambda r, x, y: np.linalg.norm(x, r.choice([None, 1, np.inf]), _axis(r, x)),
    lambda r, x, y: x @ r.choice([y, x.T, np.ones(x.shape[-1:], "f4")]),
    lambda r, x, y: np.einsum(r.choice(["i...,i...->...", "...i,...j", "ij,kj->ki"]), x, x),
]

WRITING = [_assigned, _updated] * 2


class Program:
    """A random function of `arguments`. Each step takes earlier values, and makes one more.

    Attributes:
        tolerance: For absolute errors, from the coarsest precision and the largest value met.
    """

    def __init__(self, seed, length=9, is_double=False):
        """With `is_double` the arguments are, and no step narrows a float."""
        r = random.Random(seed)
        shape = tuple(r.choices(LENGTHS[: r.choice([6, 10])], k=r.choice([1, 2, 2, 3])))
        shape = shape[: 2 if np.prod(shape) > LARGEST else 3]
        shapes = [shape, r.choice([shape, shape[1:]])]
        dtypes, self._is_double = ("f8", "c16") if is_double else DTYPES, is_double
        self.arguments = [random_array(s, r.choice(dtypes), r.randrange(99)) for s in shapes]
        if r.random() < 0.3:
            self.arguments[0] = np.asfortranarray(self.arguments[0])
        self._steps, exact, self.tolerance = [], [True, True], 0
        while len(self._steps) < length:
            step = r.choice([*MOVING, *DECIDING, *ROUNDING, *WRITING])
            picks = r.choice([len(exact) - 1, r.randrange(len(exact))]), r.randrange(len(exact))
            is_exact = exact[picks[0]] and exact[picks[1]]
            self._steps.append((step, r.random(), *picks))
            if (step in DECIDING and not is_exact) or not self._is_sound():
                self._steps.pop()
            elif step in WRITING:  # any value may be a view of the one that has changed
                exact = [False] * (len(exact) + 1)
            else:
                exact.append(is_exact and step not in ROUNDING)

    def _is_sound(self):
        """Tell whether NumPy runs the steps so far, without a warning or extreme values."""
        try:
            with warnings.catch_warnings(action="error"):
                values = self._values(*copy.deepcopy(self.arguments))
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, Warning):
            return False
        step, _, first, second = self._steps[-1]
        if (
            step in WRITING
            and values[first].dtype.kind in "biu"
            and values[second].dtype.kind in "fc"
        ):
            return False  # that truncates, which is a threshold too
        if self._is_double and values[-1].dtype.char in "efF":
            return False
        largest = max(np.abs(x.astype(complex)).max(initial=1) for x in values)
        if not (0 < values[-1].size <= LARGEST and largest < 1e4):
            return False
        coarsest = max((np.finfo(x.dtype).eps for x in values if x.dtype.kind in "fc"), default=0)
        self.tolerance = max(self.tolerance, min(64 * float(coarsest), 0.004) * largest)
        return True

    def _values(self, *arguments):
        values = list(arguments)
        for step, seed, first, second in self._steps:
            values.append(step(random.Random(seed), values[first], values[second]))
        return values

    def __call__(self, x, y):
        return self._values(x, y)[-4:]


def assert_agrees(run, function, *arguments, tolerance=None):
    """Compare `run(function, *arguments)` with the plain call: results, and writes to arguments.

    By default floats may differ by 64 roundings of the largest finite value of their array.
    """
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        expected = function(*theirs)
    found = run(function, *ours)
    found, expected = (list(x) if isinstance(x, tuple | list) else [x] for x in (found, expected))
    for actual, wanted in zip([*found, *ours], [*expected, *theirs], strict=True):
        actual, wanted = np.asarray(actual), np.asarray(wanted)
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
            continue
        largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        limit = tolerance or min(32 * float(np.finfo(wanted.dtype).eps), 0.004) * largest
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit)
