"""Every way in which the CPU lays a pass out, against SciPy in higher precision."""

import numpy as np
import pytest
from support.accuracy import assert_within, gate, random_array, reference
from support.problems import NAMES, make_case, relative_error, run
from support.processors import WIDTHS, processor

import fusefft
from fusefft.engine.build import build, describe
from fusefft.runtime.cpu.compiler import Target, compile_source
from fusefft.runtime.cpu.device import cpu_limits

LAYOUTS = {
    "lane by lane": ((3, 30), (1,)),
    "rows, with a last vector that steps back": ((37, 30), (1,)),
    "columns": ((30, 37), (0,)),
    "along a line": ((2, 1024), (1,)),
    "along a line, with no factor that fills a vector": ((2, 1155), (1,)),
    "odd rows": ((37, 105), (1,)),
    "long columns, fetched a few rows ahead": ((400, 700), (0,)),
    "interleaved channels": ((2025, 3), (0,)),
    "lines that merge": ((15, 5, 7), (0, 1, 2)),
}


def check(device, name, shape, axes=None, lengths=None, dtype=np.float32):
    case = make_case(name, shape, axes, lengths, dtype)
    executable = build(case.problem, device)
    error = relative_error(run(executable, case), case.expected)
    assert error < 4 * np.finfo(dtype).eps, executable.explain()
    return executable.explain()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_transform_in_each_layout(name, layout):
    dtype = (np.float32, np.float64)[(NAMES.index(name) + list(LAYOUTS).index(layout)) % 2]
    check(processor(), name, *LAYOUTS[layout], dtype=dtype)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "dct2", "dst3", "centered"])
@pytest.mark.parametrize(("shape", "axes"), [((2803, 11), (1,)), ((12, 2803), (0,))])
def test_short_lines_are_unrolled(name, shape, axes):
    assert "unrolled" in check(processor(), name, shape, axes, dtype=np.float64)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1101, 16), (1,)),
        ((13, 1301), (0,)),
        ((90, 301), (0,)),
        ((301, 64), (1,)),
        ((67, 256), (1,)),
    ],
)
def test_fused_stages_and_tiles_of_several_lines_in_place(width, shape, axes):
    x = random_array(shape, np.complex64)
    expected = reference("ifftn", x, axes=axes)
    fusefft.ifftn(x, axes=axes, out=x, device=processor(width))
    assert_within(x, expected, gate(x.dtype, [shape[axes[0]]]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("fft", (1101, 16), np.complex128),
        ("ifft", (301, 64), np.complex64),
        ("fft", (1400, 120), np.complex64),
        ("ifft2", (3, 70, 128), np.complex128),
    ],
)
def test_short_rows_stay_in_pairs(width, name, shape, dtype):
    x, function, device = random_array(shape, dtype), getattr(fusefft, name), processor(width)
    assert "in pairs" in fusefft.plan(function, x, device=device).explain()
    expected = reference(name, x)
    for out in (None, x):
        assert_within(function(x, out=out, device=device), expected, gate(dtype, shape[1:]))


@pytest.mark.parametrize(("width", "length"), [(16, 32), (32, 40), (64, 128)])
def test_short_rows_of_real_data_become_pairs(width, length):
    x = random_array((1101, length), np.float32)
    plan = fusefft.plan(fusefft.fft, x, device=processor(width))
    assert "in pairs" in plan.explain()
    assert_within(plan(x), reference("fft", x), gate(x.dtype, [length]))


@pytest.mark.full
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_every_short_row_of_small_factors(width, dtype):
    for length in sorted({a * b for a in range(2, 33) for b in range(a, 33)}):
        x = random_array((1 + 20_000 // length, length), dtype)
        result = fusefft.ifft(x, device=processor(width))
        assert_within(result, reference("ifft", x), gate(dtype, [length]))


@pytest.mark.parametrize("width", WIDTHS[1:])
@pytest.mark.parametrize(("name", "length"), [("ifft", 124), ("fft", 748), ("irfft", 1400)])
def test_lines_with_few_rows_share_the_lanes(width, name, length):
    assert "4, turn" in check(processor(width), name, (43, length), (1,))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_vector_width(width, dtype):
    device, lanes = processor(width), width // np.dtype(dtype).itemsize
    assert f"{lanes} lanes across" in check(device, "rfft", (37, 20), (1,), dtype=dtype)
    assert f"{lanes} lanes across" in check(device, "dct3", (26, 37), (0,), dtype=dtype)
    assert f"{lanes} lanes along" in check(device, "ifft", (1, 1024), (1,), dtype=dtype)
    assert f"{lanes} lanes along" in check(device, "dct2", (1, 2 * 25 * 27), (1,), dtype=dtype)


@pytest.mark.full
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", NAMES)
def test_each_transform_at_each_width(width, name):
    for dtype in (np.float32, np.float64):
        for layout in LAYOUTS.values():
            check(processor(width), name, *layout, dtype=dtype)
        check(processor(width, 8192), name, (2, 4200), (1,), dtype=dtype)


@pytest.mark.parametrize(
    ("target", "width", "machine"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1"), 16, b"\xb7\x00"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512"), 64, b"\x3e\x00"),
    ],
)
def test_other_processors_compile(target, width, machine):
    for name, shape, axes in [("rfft", (37, 26), (1,)), ("fft", (2, 521), (1,))]:
        problem = make_case(name, shape, axes, dtype=np.float32).problem
        for source in describe(problem, cpu_limits(width), "llvm")[1]:
            assert compile_source(source, target).code[18:20] == machine  # in the ELF header


@pytest.mark.parametrize("name", ["fft", "centered", "rfft", "irfft", "dct2", "real filter"])
def test_lines_longer_than_the_cache(name):
    assert "pass 2" in check(processor(None, 8192), name, (2, 4200), (1,), dtype=np.float64)


@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_a_mix_longer_than_the_cache_is_streamed(name):
    assert "streamed" in check(processor(None, 16384), name, (2, 2 * 10007), (1,))


@pytest.mark.parametrize("length", [1000, 1023, 1024, 1025, 1031, 2048])
def test_padding_that_ends_anywhere_in_a_vector(length):
    check(processor(), "centered", (2, length), (1,), (1600,))
    check(processor(), "centered", (19, length // 32), (1,), (48,))


@pytest.mark.parametrize("name", ["fftn", "ifftn"])
@pytest.mark.parametrize(
    ("shape", "keywords"),
    [
        ((5, 1024), {"axes": (1,)}),
        ((40, 105), {"axes": (1,), "s": (111,)}),
        ((2, 2100), {"axes": (0,)}),
        ((70, 139), {}),
        ((6, 16, 512), {"axes": (1, 2)}),
        ((21, 18, 40), {"s": (24, 15, 40), "norm": "ortho"}),
        ((2, 8400), {"axes": (1,), "device": processor(None, 8192)}),
        ((4200, 42), {"device": processor(None, 8192)}),
    ],
)
def test_real_data_has_half_its_spectrum_computed(name, shape, keywords):
    x, function = random_array(shape, np.float64), getattr(fusefft, name)
    assert "complete" in fusefft.plan(function, x, **keywords).explain()
    expected = reference(name, x, **{k: v for k, v in keywords.items() if k != "device"})
    assert_within(function(x, **keywords), expected, gate(x.dtype, expected.shape))
    weights = 1 + np.arange(expected.shape[-1]) % 2
    result = function(x, store=lambda z, index: z * (1 + index[-1] % 2), **keywords)
    assert_within(result, expected * weights, gate(x.dtype, expected.shape))


def test_a_short_last_factor_in_place_merges_its_digits_only_as_it_stores():
    x = random_array((2, 15016, 2), np.complex64)
    keywords = {"s": (30032, 3), "axes": (1, 2)}
    expected = reference("irfftn", x, **keywords)
    result = fusefft.fuse(lambda x: np.fft.irfftn(np.fft.ifft(x, axis=1), **keywords))
    assert_within(
        result(np.fft.fft(x.astype(complex), axis=1).astype(x.dtype)),
        expected,
        2 * gate(x.dtype, (30032, 3)),
    )


def test_real_data_needs_no_workspace_for_its_half_spectrum():
    assert not fusefft.plan(fusefft.fftn, np.zeros((40, 50, 60))).workspace_bytes


def test_planes_in_the_cache_take_an_axis_at_a_time():
    assert "pass 2" in check(processor(), "fft", (70, 16, 16), (1, 2))


def test_several_axes_in_one_tile():
    assert "pass 2" not in check(processor(), "fft", (19, 6, 10), (1, 2))


@pytest.mark.parametrize("prime", [2, 3, 5, 7, 11, 13, 17, 19, 23, 31, 61, 127])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_prime_as_first_and_as_later_stage(prime, dtype):
    x = random_array((prime * prime, 1 + 4096 // prime**2), dtype)
    assert "chirp" not in fusefft.plan(fusefft.fft, x, axis=0).explain()
    assert_within(fusefft.fft(x, axis=0), reference("fft", x, axis=0), gate(dtype, [prime**2]))


@pytest.mark.parametrize(
    "shape", [(1400, 3), (300, 15), (40, 127), (16, 17 * 19), (1, 23 * 29 * 9), (1, 11**4)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_odd_real_lines_take_half_stages_both_ways(shape, dtype):
    x, length = random_array(shape, dtype), shape[1]
    assert f"real dft {length}" in fusefft.plan(fusefft.rfft, x).explain()
    spectrum = fusefft.rfft(x)
    assert_within(spectrum, reference("rfft", x), gate(dtype, [length]))
    spectrum = random_array(spectrum.shape, spectrum.dtype)
    expected = reference("irfft", spectrum, n=length)
    assert_within(fusefft.irfft(spectrum, length), expected, gate(dtype, [length]))


def test_lines_merge_only_where_no_operation_tells_them_apart():
    x = random_array((20, 5, 7), np.complex64)
    assert "35 lines a tile" in fusefft.plan(fusefft.fftn, x).explain()
    shaped = fusefft.fftn(x, store=lambda z, index: z * (1 + index[1] + 5 * index[2]))
    expected = reference("fftn", x) * (1 + np.arange(35).reshape(7, 5).T)
    assert_within(shaped, expected, gate(x.dtype, x.shape))


@pytest.mark.parametrize("shape", [(300, 512), (515, 301), (40, 50, 70), (600, 700)])
def test_looking_ahead_in_place(shape):
    x = random_array(shape, np.complex64)
    expected = reference("fftn", x)
    assert any("prefetch" in text for text in fusefft.plan(fusefft.fftn, x, out=x).sources())
    assert_within(fusefft.fftn(x, out=x), expected, gate(x.dtype, shape))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint32])
@pytest.mark.parametrize("shape", [(3, 1024), (37, 60)])
def test_a_parameter_of_integers_is_read_in_whole_vectors(dtype, shape):
    limits = np.iinfo(dtype)
    counts = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)
    x, keywords = random_array(shape, np.float64), {"params": {"counts": counts}}
    plan = fusefft.plan(fusefft.rfft, x, load=lambda value, counts: value * counts, **keywords)
    assert not any("masked.gather" in text for text in plan.sources())
    assert_within(plan(x, **keywords), reference("rfft", x * counts), gate(x.dtype, shape[1:]))


@pytest.mark.parametrize("hop", [37, 64, 131])
@pytest.mark.parametrize("axis", [0, 1])
def test_positions_that_wrap_many_times(hop, axis):
    x, table = random_array((6, 1500), np.float64), random_array((50, 140), np.float64, 1)

    def weighted(value, index, table):
        return value * table[(index[1] + 5) // hop, (index[1] + 5) % hop]

    result = fusefft.rfft(x, axis=axis, load=weighted, params={"table": fusefft.Table(table)})
    expected = reference("rfft", x * table[divmod(np.arange(1500) + 5, hop)], axis=axis)
    assert_within(result, expected, gate(x.dtype, [x.shape[axis]]))


@pytest.mark.parametrize(("rows", "terms", "columns"), [(301, 201, 83), (5, 64, 300), (40, 33, 9)])
def test_a_matrix_product_keeps_several_sums_in_registers(rows, terms, columns):
    a, b = (random_array(shape, np.float32) for shape in [(rows, terms), (terms, columns)])
    product = fusefft.fuse(lambda a, b: a @ b)
    assert "unroll" in fusefft.plan(product, a, b).explain()
    assert_within(product(a, b), a.astype(float) @ b, 4 * np.finfo(a.dtype).eps)


AT_THE_EDGE = """
import ctypes, mmap
import numpy as np, scipy.fft
import fusefft

def fenced(values, at_end):
    pages = -(-values.nbytes // mmap.PAGESIZE)
    block = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        address = ctypes.c_void_p(block.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - values.nbytes if at_end else mmap.PAGESIZE
    array = np.ndarray(values.shape, values.dtype, block, start)
    array[...] = values
    return array

for name, dtype, shape, axis, step in [
    ("fft", "F", (37, 30), 1, 1), ("fft", "F", (30, 37), 0, -1), ("fft", "F", (1155,), 0, 1),
    ("fft", "f", (2047,), 0, 2), ("rfft", "f", (3070,), 0, -3), ("dct", "f", (1024,), 0, 1),
    ("irfft", "D", (513,), 0, 1), ("fft", "D", (521,), 0, 1), ("idst", "d", (37, 30), 1, 1),
    ("rfft", "f", (1155,), 0, 1), ("rfft", "d", (37, 45), 1, 1), ("fft", "D", (400, 301), 0, 1),
    ("fft", "F", (301, 100), 1, 1), ("fft", "f", (301, 64), 1, 1),
]:
    values = np.random.default_rng(0).random(shape).astype(dtype)
    expected = getattr(scipy.fft, name)(values[..., ::step], axis=axis)
    for at_end in (False, True):
        out = fenced(np.zeros_like(expected), at_end)
        getattr(fusefft, name)(fenced(values, at_end)[..., ::step], axis=axis, out=out)
        assert np.linalg.norm(out - expected) < 1e-6 * np.linalg.norm(expected)
"""


def test_no_access_passes_either_end_of_an_array(python):
    python("-c", AT_THE_EDGE)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_a_large_prime_factor_is_convolved_apart(name):
    assert "pad to 288," in check(processor(), name, (139 * 126,))


def test_a_long_convolution_in_columns_is_not_one_tile():
    assert "pass 2" in check(processor(None, 1 << 16), "fft", (2003, 17), (0,))
