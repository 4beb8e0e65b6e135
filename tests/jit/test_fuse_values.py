"""A fused function gives the plain function's values, shapes and dtypes, and makes its writes."""

import numpy as np
import pytest
import scipy.fft
import scipy.special
from support.accuracy import assert_within, random_array, widened
from support.graphs import evaluated
from support.jobs import JOBS, arguments_of
from support.programs import Program, assert_agrees

import fusefft

X, Z = random_array((4, 6), "f4"), random_array((4, 6), "c8", 1)
D, H = random_array((3, 4, 5), "f8", 2), random_array((4, 6), "f2", 3)
N, U = random_array((4, 6), "i2", 4), random_array((4, 6), "u1", 5)
SPECIAL = np.float32([0, -0.0, 1.5, np.inf, -np.inf, np.nan, -2.5])
LARGE = np.array([2**64 - 1, 2**63, 2**53 + 1, 7, 0], np.uint64)
TABLE = random_array(6, "f4", 6)


def on(device):
    return lambda function, *arguments: fusefft.fuse(function, device=device)(*arguments)


def write_parts(z, x):
    z.real *= 2
    z.imag[1:] = x[:-1]
    z.view(np.float32)[:, ::5] = 7
    return z.T[::2] + 0


def write_overlapping(x):
    before, row = x.copy(), x[1]
    x[1:] = x[:-1]
    x[:, ::-1] += x
    x.reshape(-1)[3::4] = 0
    return before, row * 1


def write_by_mask(x, z):
    z[abs(x) < 0.5] = 0
    x[x[:, 0] > 0] = -1
    z[[0, 2, 0], 1:3] = x[:3, :2]
    return np.divide(x, x[0], out=np.ones_like(x), where=x > 0)


def swap(x, y):
    x[...], y[...] = y.copy(), x.copy()


def update_integers(n, big):
    n[1:] += n[:-1]
    big[::-1] += np.uint64(3)
    return n.copy()


def keep_scalars(x):
    first = total = x[0, 0]
    total += x.sum(dtype=np.float64)
    cell = np.zeros((), x.dtype, like=x)
    alias = cell
    cell += total
    return first, total, alias


def copy_or_view(x):
    merged, same = x.T.reshape(-1), (x + 0).reshape(2, -1)
    merged *= 2
    part = same.ravel()[::2]
    part += 1
    return merged, same


def use_namespace(x):
    xp = x.__array_namespace__()
    made = xp.zeros((5, 6), dtype=x.dtype, device=x.device)
    made[1:] = xp.cos(x) + xp.arange(6, dtype=xp.float32)
    return xp.fft.rfft(xp.concat([made, xp.permute_dims(x.mT, (1, 0))]))


def write_transforms(z, x, pairs):
    fusefft.fft(z, out=z)
    fusefft.ifft(fusefft.Planar(x, -x), out=fusefft.Pairs(pairs))
    np.fft.irfft(z[:, :4], out=x)
    return ()


CASES = {
    "weak scalars": (
        lambda x, n: (x * 0.1, n + 1, n * 0.5, x + 1j, n < 10**6, True & (x > 0)),
        X,
        N,
    ),
    "strong scalars": (lambda x, n: (x * np.float64(2), n * np.float32(2), n + np.int64(1)), X, N),
    "scalar arguments": (
        lambda x, a, b, c: (x * a, x * b, x * c, x * np.sqrt(a)),
        X,
        0.3,
        np.float32(2),
        1j,
    ),
    "scalars keep their digits": (
        lambda x, a: (x * (1 - a), x * ((a > 0) + (a > 0)), a * 2),
        X,
        1 - 1e-9,
    ),
    "integers wrap": (
        lambda n, u: (n * n * n, u - 200, -u, u << 3, abs(n) // 7, n % -5, u**u, 3**u, n**70),
        N,
        U,
    ),
    "int64": (lambda n: (n * 2**40 * 2**40 + n, n.sum(), n.max(), n // 3), LARGE[2:].astype("i8")),
    "uint64": (lambda v, u: (v + 1, v > 2**60, v.max(), v.argmin(), v / 3, u.sum(0)), LARGE, U),
    "truth values": (
        lambda x: ((x > 0) + (x > 1), (x > 0).sum(), (x > 0).mean(), ~(x > 0), (x > 0) ** 2),
        X,
    ),
    "half": (lambda h: (h * h + h, h.sum(), h.var(), np.fft.fft(h), np.fft.irfft(h), h == h[0]), H),
    "casts": (lambda x: (x.astype("f2").astype("f4"), (x * 9).astype("i1"), x.astype(bool)), X),
    "special values": (
        lambda s: (np.nan_to_num(s, posinf=9), np.sign(s), s.max(), s.argmin(), s[:5].argmax()),
        SPECIAL,
    ),
    "functions": (
        lambda x, z: (
            np.angle(z),
            np.angle(x, True),
            np.round(x, 1),
            np.sinc(x),
            np.polyval([1, 2], x),
        ),
        X,
        Z,
    ),
    "choices": (
        lambda x, u: (np.select([x > 1, x > 0], [x, 2], -1), u.clip(-3, 50), np.where(u, 1, 2.0)),
        X,
        U,
    ),
    "scipy.special": (
        lambda x, n: (scipy.special.erf(x), scipy.special.expit(x), *divmod(n, 7)),
        X,
        N,
    ),
    "double phase": (
        lambda z, t: np.fft.fft(z * np.exp(1j * t * 1e6).astype(z.dtype)),
        Z,
        D[0, :, :1],
    ),
    "creation": (
        lambda x: (np.full_like(x, 2, "i2"), np.arange(3, like=x), np.array([x[0], x[1]], like=x)),
        X,
    ),
    "views": (
        lambda d: (np.moveaxis(d, 0, -1), np.rot90(d), d.diagonal(1), np.atleast_3d(d[0]), *d),
        D,
    ),
    "joins": (
        lambda x, n: (
            np.vstack([x, n]),
            np.hstack([x, x]),
            np.append(x, 1),
            *np.split(x, [1, 3], 1),
        ),
        X,
        N,
    ),
    "many pieces": (lambda x: np.stack([x[k % 4] * k for k in range(70)], -1), X),
    "repeats": (
        lambda x: (x.repeat([1, 0, 2, 3], 0), np.tile(x[0], (2, 2)), *np.meshgrid(x[0], x[:, 0])),
        X,
    ),
    "pads": (
        lambda x: [np.pad(x[:2], (5, 1), mode) for mode in ("wrap", "reflect", "symmetric")],
        X,
    ),
    "traced pad": (lambda x: (np.pad(x, 1, constant_values=x.max()), np.diff(x, prepend=0)), X),
    "shifts": (
        lambda d: (fusefft.fftshift(d), scipy.fft.ifftshift(d, 2), np.roll(d, (1, -7), (0, 2))),
        D,
    ),
    "gathers": (
        lambda d, n: (d[n % 3, :, n % 5 - 5], d[:, n % 4], d.take(n, 1, mode="wrap")),
        D,
        N,
    ),
    "captured table": (lambda n, i: (np.asarray(TABLE, like=n)[n % 6], n[i]), N, np.int64(-2)),
    "reductions": (
        lambda d: (d.std((0, 2), ddof=1), d.prod(1), d.argmax(), np.add.reduce(d), (d > 2).any(0)),
        D,
    ),
    "norms": (
        lambda z: (
            [np.linalg.norm(z, p) for p in (None, "fro", 1, -np.inf)] + [np.linalg.norm(z, 3, 0)]
        ),
        Z,
    ),
    "contractions": (
        lambda d, z: (d @ d[0].T, d[0, 0] @ d.mT, np.tensordot(d, z, (1, 0)), np.outer(z[0], d[0])),
        D,
        Z,
    ),
    "einsum": (
        lambda x, n: (np.einsum("ii", x[:, :4]), np.einsum("ab,cb,cd", x, x, x), n.dot(n.T)),
        X,
        N,
    ),
    "empty": (
        lambda x: (x[:0] + 1, x[:0].sum(0), np.fft.fft(x[:0], 3, 0), (x[:0] > 0).all(), x[:0]),
        X,
    ),
    "no axes": (lambda s: (s + 1, s.sum(), s[None], np.fft.fft(s[None])), np.array(2.5, "f4")),
    "repeated results": (lambda x, n: (y := np.fft.fft(x), y, y, x, n, n, TABLE), X, N),
    "a maximum is an element": (
        lambda x: ((y := x * x[::-1] + 0.1) == y.max(1)[:, None]).sum(1),
        X,
    ),
    "numpy.fft": (
        lambda z, n: (np.fft.hfft(z), np.fft.ihfft(n), np.fft.irfft2(z * 2, (5, 9))),
        Z,
        N,
    ),
    "scipy.fft": (
        lambda x: (
            scipy.fft.dctn(x + 1, 3, norm="ortho"),
            scipy.fft.hfftn(x),
            x * scipy.fft.dst(TABLE),
        ),
        X,
    ),
    "keywords": (
        lambda n, gain: fusefft.fft(n + 1, 9, center=True, precision="single", scale=gain / 3),
        *(N, 0.7),
    ),
    "callbacks": (
        lambda x, gain: (
            1
            + fusefft.fftfilter(
                x * 2,
                lambda z, h, gain, k: z * h * gain + k,
                store=lambda v, index, t: v * t[index[1] - 1],
                params={
                    "h": np.fft.rfft2(x),
                    "gain": gain * 2,
                    "k": 3,
                    "t": fusefft.Table(x[0] + 1),
                },
            )
        ),
        *(X, 0.7),
    ),
    "a load of a captured array": (
        lambda x: fusefft.rfft(TABLE, load=lambda v, w: v * w, params={"w": x[0]}),
        X,
    ),
    "convolution": (lambda x: abs(fusefft.fftconvolve(TABLE[None, :3], x**2, axes=1)), X),
    "pairs": (
        lambda n: fusefft.fft(fusefft.Pairs(n.reshape(4, 3, 2)), out_dtype="complex32").array,
        N,
    ),
    "namespace": (use_namespace, X),
    "writes to parts": (write_parts, Z, X),
    "overlapping writes": (write_overlapping, X),
    "writes by mask": (write_by_mask, X, Z),
    "writes by transforms": (write_transforms, Z, X, np.zeros((4, 6, 2), "f4")),
    "swap": (lambda x, y: swap(x, y) or (), X, X[::-1].copy()),
    "integer updates": (update_integers, N, LARGE),
    "scalars are not updated": (keep_scalars, X),
    "copy or view": (copy_or_view, X),
}


def quick(names, *chosen):
    """Leave all but the chosen names to the exhaustive suite."""
    return [n if n in chosen else pytest.param(n, marks=pytest.mark.full) for n in names]


@pytest.mark.parametrize("run", [evaluated, on("cpu")], ids=["evaluated", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_operation(name, run):
    assert_agrees(run, *CASES[name])


@pytest.mark.parametrize("name", quick(CASES, "special values", "integer updates", "callbacks"))
def test_each_kind_of_operation_on_accelerators(name, accelerator):
    assert_agrees(on(accelerator), *CASES[name])


def check_programs(run, seeds):
    for seed in seeds:
        program = Program(seed)
        try:
            assert_agrees(run, program, *program.arguments, tolerance=program.tolerance)
        except Exception as error:
            error.add_note(f"in the program of seed {seed}")
            raise


def test_random_programs_evaluated():
    check_programs(evaluated, range(150))


def test_random_programs_on_the_cpu():
    check_programs(on("cpu"), range(300, 325))


def test_random_programs_on_each_device(device):
    check_programs(on(device), range(400, 402))


@pytest.mark.full
def test_many_random_programs(device):
    check_programs(on(device), range(1000, 1300))


def check_job(name, device):
    """Hold a job to NumPy's dtypes, and to its values one precision up."""
    function = JOBS[name][0]
    wide = [widened(x) if x.dtype.kind in "fc" else x for x in arguments_of(name)]
    runs = fusefft.fuse(function, device=device)(*arguments_of(name)), function(*arguments_of(name))
    results = [x if isinstance(x, tuple) else (x,) for x in (*runs, function(*wide))]
    for found, plain, exact in zip(*results, strict=True):
        assert found.dtype == plain.dtype
        assert_within(
            found, exact, 16 * np.finfo(found.dtype).eps if found.dtype.kind != "i" else 0
        )


@pytest.mark.parametrize("name", JOBS)
def test_jobs(name):
    check_job(name, "cpu")


@pytest.mark.parametrize("name", quick(JOBS, "spectral_gate"))
def test_jobs_on_accelerators(name, accelerator):
    check_job(name, accelerator)


def test_an_index_out_of_range_gives_nan_or_zero(device):
    index = np.array([0, -6, 6, -7, 2**62, -(2**63)])
    reals, integers = on(device)(lambda x, n, i: (x[i], n.take(i)), TABLE, N[0], index)
    np.testing.assert_array_equal(reals, [TABLE[0]] * 2 + [np.nan] * 4)
    assert integers.tolist() == [N[0, 0]] * 2 + [0] * 4


def test_a_long_sum_is_as_accurate_as_a_pairwise_one_and_repeats_its_bits(device):
    x = np.full((100_003, 2), 0.1, np.float32)
    total = fusefft.fuse(lambda x: x.sum(0), device=device)
    assert_within(total(x), widened(x).sum(0), 2 * np.finfo(np.float32).eps)
    x += random_array(x.shape, "f4")
    assert total(x).tobytes() == total(x).tobytes()


def test_half_precision_computes_in_single():
    h = np.float16([300, 400])
    assert fusefft.fuse(lambda h: np.sqrt((h * h).sum()))(h) == np.float16(500)


def test_long_chains_need_no_recursion():
    def chains(x, n):
        for _ in range(170):
            x, n = 0.5 * (x + x * 0.25) + 1, n * 3 + 1
        for _ in range(12):
            x = np.roll(x, 1, 1)[::-1].reshape(6, 4).T
        for _ in range(200):
            n = np.roll(n, 1, 1)
        return x, n

    assert_agrees(evaluated, chains, X, N)
    assert_agrees(on("cpu"), chains, X, N)


def test_integers_wrap_as_in_numpy(device):
    def hashes(i):
        small = i % 5
        product, shifted = small * 6364136223846793005 * 6364136223846793005, small << (i % 3 + 61)
        square = (abs(i) + 1) * (small + 2**62)
        return product >> 33 < 5, shifted < 0, square >> 62, (small + (2**63 - 3) < 0).astype(int)

    i = np.arange(-30, 90)
    for found, expected in zip(fusefft.fuse(hashes, device=device)(i), hashes(i), strict=True):
        np.testing.assert_array_equal(found, expected)
