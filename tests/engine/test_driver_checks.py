"""A miscompile is planted in a real device. It must be worked round or refused, never returned."""

import re

import numpy as np
import pytest
from support.kernel_kinds import SMALL, Call, complex_, real

import fusefft
from fusefft.checks.device_buffers import to_device
from fusefft.errors import DeviceError
from fusefft.runtime.cpu import CpuDevice, cpu_device
from fusefft.runtime.device import TooManyThreadsError

DOCTOR = r"cannot be trusted: .* `fusefft doctor --device "
ROWS = Call("fft", complex_(5, 120))


@pytest.fixture(autouse=True)
def nothing_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path / "tuning"))


def miscompile(device, pattern, replacement, when=lambda source: "self_test" not in source):
    compile_ = device.compile

    def edited(source):
        return compile_(re.sub(pattern, replacement, source) if when(source) else source)

    device.compile = edited


def count_launches(device):
    """Return a list that gains the name of each kernel that is launched on a stream of its own."""
    load, names = device.load, []

    def counting(binary, entry):
        launch = load(binary, entry)

        def counted(blocks, arguments, stream):
            names.extend([entry.name] * (stream not in (None, device.queue)))
            launch(blocks, arguments, stream)

        return counted

    device.load = counting
    return names


def twin_of(device):
    """The same device as a new process would find it."""
    import pyopencl

    from fusefft.runtime.opencl import device_for_queue

    return device_for_queue(pyopencl.CommandQueue(pyopencl.Context([device.handle])))


def make_sound(device):
    """Whatever its real driver does, it now compiles ordinary kernels rightly."""
    miscompile(device, r"\((__local|__global) ", r"(volatile \1 ", when=lambda source: True)


def test_a_sound_driver_gets_ordinary_kernels(new_opencl):
    make_sound(new_opencl)
    ROWS.check(new_opencl)
    assert "volatile" not in "".join(ROWS.plan(new_opencl).sources())


@pytest.mark.parametrize("spared", ["nothing at all", "self_test"])
def test_the_safe_form_is_used_where_only_it_is_right(new_opencl, spared):
    make_sound(new_opencl)
    miscompile(
        new_opencl, r"barrier\(CLK.*;", "", lambda s: "volatile" not in s and spared not in s
    )
    if new_opencl.is_gpu:
        pytest.skip("on a GPU the race may go either way")
    ROWS.check(new_opencl)
    assert "volatile" in "".join(ROWS.plan(new_opencl).sources())


def test_a_driver_that_fails_the_self_test_is_refused_until_it_passes(new_opencl):
    miscompile(new_opencl, r" - v", " + v", when=lambda source: "self_test" in source)
    out = np.zeros((5, 120), np.complex64)
    with pytest.raises(DeviceError, match=DOCTOR):
        fusefft.fft(ROWS.x, out=out, device=new_opencl)
    assert not out.any()
    ROWS.check(twin_of(new_opencl))


def test_a_cpu_that_fails_the_self_test_is_refused():
    class Faulty(CpuDevice):
        def compile(self, source):
            return super().compile(source.replace("%reversed)", "%x)"))

    with pytest.raises(DeviceError, match=DOCTOR + "cpu"):
        fusefft.fft(np.ones(4), device=Faulty(cpu_device().target, cpu_device().limits))


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("double", r"(v\d+) - (v\d+);", r"\1 - (float)\2;"),
        ("callbacks", r"log1p\(", "log("),
        ("table", r"\(param0 \+", "(param0 + 1 +"),
        ("short rows", r"\n}\n$", "\n  target[-1] = 0;\n}\n"),
        ("columns", r"get_group_id\(0\)", "0"),
        ("planar", r"\(source_imag \+", "(source +"),
        ("rescaled", r"atomic_max", "atomic_min"),
        ("half", r"vstore_half_rte\(b", "vstore_half_rte(a"),
    ],
    ids=lambda value: value if value in SMALL else "",
)
def test_a_wrong_kernel_is_refused(new_opencl, name, pattern, replacement):
    miscompile(new_opencl, pattern, replacement)
    with pytest.raises(DeviceError, match=DOCTOR):
        SMALL[name].check(new_opencl)


def test_a_kernel_that_is_wrong_only_in_place_is_refused(new_opencl):
    x = to_device(complex_(5, 120), new_opencl)
    spoiler = "*target = 0; barrier(CLK_GLOBAL_MEM_FENCE); int thread ="
    miscompile(new_opencl, r"int thread =", f"if (get_group_id(0) == 0) {spoiler}")
    with pytest.raises(DeviceError, match=DOCTOR):
        fusefft.fft(x, out=x)


def test_a_wrong_reduction_is_refused(new_opencl):
    miscompile(new_opencl, r"fmax\(maximum", "fmin(maximum")
    with pytest.raises(DeviceError, match=DOCTOR):
        fusefft.value_range(to_device(real(1000), new_opencl))


@pytest.mark.parametrize(
    "store",
    [
        lambda z: np.sin(1e7 * z.real),
        lambda z: np.exp(40 * z.real),
        lambda z: np.log(np.exp(-4 * abs(z) ** 2)),
        lambda z, index: np.where((z.real * 0 + index[-1]) * 0.1 * 10 <= index[-1], z.imag, 0),
        lambda z: 1 / ((z.real + 1e4) - 1e4 - z.real),
        lambda z: np.sin(1e15 * z.real.astype(np.float64)).astype(np.float32) * 3.3,
    ],
    ids=["huge phase", "overflow", "underflow", "threshold", "cancellation", "mixed"],
)
def test_a_callback_that_magnifies_rounding_is_no_miscompile(new_opencl, store):
    assert fusefft.fft(ROWS.x, store=store, device=new_opencl).shape == (5, 120)


def test_a_comparison_of_exact_numbers_hides_no_miscompile(new_opencl):
    miscompile(new_opencl, r"(v\d+) - (v\d+);", r"\1 - \2 * 1.01f;")
    with pytest.raises(DeviceError, match=DOCTOR):
        fusefft.fft(ROWS.x, store=lambda z, index: z * (index[-1] >= 3.0), device=new_opencl)


def test_each_check_runs_once_and_on_a_stream_of_its_own(new_opencl):
    checks = count_launches(new_opencl)
    ROWS.check(new_opencl)
    assert set(checks) == {"self_test", "transform"} and checks.count("transform") == 1
    later = twin_of(new_opencl)
    checks = count_launches(later)
    ROWS.check(later)
    Call("fft", ROWS.x[::-1].copy(), {"norm": "backward"}).check(later)
    assert checks == []


def test_another_driver_is_tested_anew(new_opencl):
    ROWS.check(new_opencl)
    updated = twin_of(new_opencl)
    updated.facts = lambda: new_opencl.facts() | {"driver": "the next release"}
    miscompile(updated, r" - v", " + v")
    with pytest.raises(DeviceError, match=DOCTOR):
        ROWS.check(updated)


def test_a_kernel_that_spans_much_memory_is_not_checked(new_opencl):
    checks, allocated = count_launches(new_opencl), []
    allocate = new_opencl.allocate
    new_opencl.allocate = lambda nbytes, *rest: allocated.append(nbytes) or allocate(nbytes, *rest)
    fusefft.plan(fusefft.fft, np.empty((8, 1 << 21), np.complex64), axis=0, device=new_opencl)
    assert set(checks) == {"self_test"} and max(allocated) < 1 << 20


@pytest.mark.parametrize(
    ("allowed", "spared", "effort"),
    [(32, "", "estimate"), (24, "self_test", "estimate"), (1, "", "estimate"),
     (32, "self_test", "measure")],
)  # fmt: skip
def test_a_kernel_that_is_allowed_fewer_threads_is_planned_again(
    new_opencl, allowed, spared, effort
):
    load, refused = new_opencl.load, []

    def strict(binary, entry):
        if entry.threads > allowed and entry.name != spared:
            refused.append(entry.name)
            raise TooManyThreadsError(new_opencl, entry.threads, allowed)
        return load(binary, entry)

    new_opencl.load = strict
    x = complex_(70, 12)
    plan = fusefft.plan(fusefft.fft, x, device=new_opencl, effort=effort)
    np.testing.assert_allclose(plan(x), np.fft.fft(x.astype(complex)), atol=2e-6)
    assert fusefft.value_range(to_device(np.arange(99, dtype="f4"), new_opencl)) == (0, 98)
    assert set(refused) == ({"transform", "maxima"} if spared else {"self_test"})
