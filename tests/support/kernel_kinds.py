"""A few small calls that between them make every kind of kernel, each with its right answer."""

from dataclasses import dataclass, field

import numpy as np
import scipy.fft

import fusefft

NOISE = np.random.default_rng(0)


def real(*shape, dtype=np.float32):
    return (NOISE.random(shape) - 0.5).astype(dtype)


def complex_(*shape, dtype=np.float32):
    return real(*shape, 2, dtype=dtype).view(np.dtype(dtype).char.upper())[..., 0]


def widened(x):
    if isinstance(x, fusefft.Pairs):
        return x.array.astype(float).view(complex)[..., 0]
    if isinstance(x, fusefft.Planar):
        return widened(x.real) + 1j * widened(x.imag)
    return x.astype(np.result_type(x, float))


@dataclass
class Call:
    """Without `answer`, SciPy's function of the same name gives it."""

    function: str
    x: object
    options: dict = field(default_factory=dict)
    answer: object = None
    tolerance: float = 1e-6

    @property
    def is_double(self):
        return self.tolerance < 1e-10

    def plan(self, device):
        return fusefft.plan(getattr(fusefft, self.function), self.x, device=device, **self.options)

    def check(self, device):
        result = getattr(fusefft, self.function)(self.x, device=device, **self.options)
        result, factor = result if isinstance(result, tuple) else (result, 1)
        if self.answer:
            wanted = self.answer(widened(self.x))
        else:
            wanted = getattr(scipy.fft, self.function)(widened(self.x), **self.options)
        error = np.linalg.norm(widened(result) / factor - wanted) / np.linalg.norm(wanted)
        assert error <= self.tolerance, error


WINDOW, RESPONSE = real(400), complex_(256)
PICKS = NOISE.integers(-5, 70, 60)

SMALL = {
    "rows": Call("fft", complex_(5, 1000)),
    "short rows": Call("ifft", complex_(37, 12)),
    "columns": Call("fft", complex_(96, 19), {"axis": 0}),
    "image": Call("fft2", complex_(2, 32, 40)),
    "volume": Call("ifftn", complex_(12, 20, 36)),
    "four-step": Call("fft", complex_(20480)),
    "small prime": Call("fft", complex_(9, 19 * 4)),
    "rader": Call("fft", complex_(3, 127)),
    "bluestein": Call("fft", complex_(2, 719)),
    "double": Call("fft", complex_(3, 360, dtype=float), tolerance=2e-15),
    "real, even": Call("rfft", real(3, 256)),
    "real, odd": Call("irfft", complex_(3, 53), {"n": 105}),
    "real image": Call("irfft2", complex_(48, 33)),
    "long real": Call("rfft", real(24576)),
    "cosine": Call("dctn", real(24, 30)),
    "sine": Call("dst", real(3, 64), {"type": 4}),
    "padded and reversed": Call("fft", complex_(3, 50)[:, ::-1], {"n": 64}),
    "planar": Call("fft", fusefft.Planar(real(3, 64), real(3, 64))),
    "centred": Call(
        "fft",
        complex_(3, 45),
        {"center": True},
        lambda x: np.fft.fftshift(np.fft.fft(np.fft.ifftshift(x, -1)), -1),
    ),
    "callbacks": Call(
        "rfft",
        real(3, 400),
        {"load": lambda v, w: v * w, "store": lambda z: np.log1p(abs(z)), "params": {"w": WINDOW}},
        lambda x: np.log1p(abs(np.fft.rfft(x * WINDOW))),
    ),
    "table": Call(
        "fft",
        complex_(2, 60),
        {
            "load": lambda v, pick, table: v * table[pick],
            "params": {"pick": PICKS, "table": fusefft.Table(WINDOW[:64])},
        },
        lambda x: np.fft.fft(x * np.where((PICKS >= 0) & (PICKS < 64), WINDOW[PICKS], 0)),
    ),
    "filter": Call(
        "fftfilter",
        complex_(3, 256),
        {"spectral": lambda z, h: z * h, "axes": (-1,), "params": {"h": RESPONSE}},
        lambda x: np.fft.ifft(np.fft.fft(x) * RESPONSE),
    ),
    "real filter": Call(
        "fftfilter",
        real(70, 90),
        {"spectral": lambda z: z * z, "s": (96, 128)},
        lambda x: np.fft.irfft2(np.fft.rfft2(x, (96, 128)) ** 2)[:70, :90],
    ),
    "half": Call(
        "fft",
        fusefft.Pairs(real(3, 120, 2, dtype=np.float16)),
        {"out_dtype": "complex32"},
        np.fft.fft,
        3e-4,
    ),
    "rescaled": Call(
        "fft",
        fusefft.Pairs((real(3, 128, 2) * 60000).astype(np.int16)),
        {"out_dtype": "complex32", "scale": "auto"},
        np.fft.fft,
        3e-4,
    ),
}


def blank(*shape, dtype=np.complex64):
    """Never touched, so it takes no memory."""
    return np.empty(shape, dtype)


LARGE = {
    "cluster": Call("fft2", blank(512, 256, 256)),
    "long cluster": Call("fft", blank(512, 65536)),
    "two passes in one launch": Call("fft2", blank(64, 1024, 1024)),
    "long prime": Call("fft", blank(256, 65537)),
}
"""For compiling only: the schedules that need a large device and a large batch."""
