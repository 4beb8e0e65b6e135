"""How a fused function takes its arguments, when it is traced, what it refuses, and its plans."""

import collections
import dataclasses
import functools
import math
import pickle
import types
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.special
from support.accuracy import assert_close, random_array, reference
from support.resident import to_device, to_host

import fusefft
from fusefft.counters import COUNTERS
from fusefft.jit.traced import trace

X, W = random_array((4, 16), "f4"), random_array(16, "f4", 1)
GAIN = 2.0


def counted(name, call):
    before = getattr(COUNTERS, name)
    call()
    return getattr(COUNTERS, name) - before


def amplified(x):
    return x * GAIN


@fusefft.fuse
def spectrum(x, window, gain=1.0):
    """Windowed magnitudes."""
    return abs(np.fft.rfft(x * window)) * gain


def expected_spectrum(gain=1.0):
    return abs(reference("rfft", X * W.astype(float))) * gain


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "low high")

    @fusefft.fuse
    def split(data, *, edge):
        x, (scale, offset) = data["x"], data["affine"]
        y = x * scale + offset
        return {"parts": Pair(y[:, :edge], [y[:, edge:]]), "rest": (None, "text", len(x), 0.5)}

    result = split({"x": X, "affine": [2.0, W]}, edge=3)
    assert result["rest"] == (None, "text", 4, 0.5)
    assert_close(np.hstack([result["parts"].low, *result["parts"].high]), X * 2 + W)


def test_new_values_neither_trace_nor_compile_and_launch_once():
    spectrum(X, W, 1.5)
    for name, count in (("traces", 0), ("compiles", 0), ("launches", 1)):
        assert counted(name, lambda: spectrum(X + 1, window=W * 2, gain=math.pi)) == count
    assert_close(spectrum(X, W, 0.25), expected_spectrum(0.25))
    assert spectrum(X, W, np.float64(0.25)).dtype == np.float64
    assert (
        spectrum.__doc__ == "Windowed magnitudes."
        and pickle.loads(pickle.dumps(spectrum)) is spectrum
    )


def test_static_arguments_are_told_apart_by_type_and_sign():
    fused = fusefft.fuse(lambda x, a: x / a if a else np.copysign(x, a), static="a")
    for a in (0.0, -0.0, 2, 2.0, True):
        n = np.int16([4, -6])
        np.testing.assert_array_equal(fused(n, a), fused.__wrapped__(n, a), strict=True)
    assert counted("traces", lambda: fused(n, a=2.0)) == 0
    with pytest.raises(ValueError, match="static names 'b'"):
        fusefft.fuse(amplified, static=["b"])


def test_tracing_again_and_again_warns_once():
    fused = fusefft.fuse(lambda x, step: x[: step * 0])
    with pytest.warns(RuntimeWarning, match="values of 'step'") as caught:
        for step in range(20):
            fused(W, step)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_rebound_name_is_seen_but_a_change_inside_an_array_is_not(monkeypatch):
    offset, helpers = W.copy(), types.ModuleType("helpers")
    helpers.amplified = amplified
    fused = fusefft.fuse(lambda x: helpers.amplified(x) + offset)
    assert_close(fused(X), X * 2 + W)
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert_close(fused(X), X * 3 + W)
    offset[:] = 0
    assert counted("traces", lambda: assert_close(fused(X), X * 3 + W)) == 0
    offset = -W
    assert_close(fused(X), X * 3 - W)


def test_methods_partials_and_nested_functions(monkeypatch):
    inner = fusefft.fuse(amplified)

    @dataclasses.dataclass
    class Filter:
        window: np.ndarray

        def weighted(self, x):
            return inner(x) * self.window

        @fusefft.fuse
        def __call__(self, x):
            return spectrum(self.weighted(x), 1)

    first, second = Filter(W), Filter(3 * W)
    assert_close(first(X), expected_spectrum(2))
    assert_close(second(X), expected_spectrum(6))
    assert fusefft.plan(first.__call__, X).passes == 1
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert_close(first(X), expected_spectrum(5))
    assert_close(fusefft.fuse(functools.partial(spectrum, window=W))(X), expected_spectrum())
    assert_close(fusefft.fuse(scipy.fft.dct)(X, norm="ortho"), reference("dct", X, norm="ortho"))


def test_an_update_is_in_place_and_returns_the_callers_array(device):
    @fusefft.fuse(device=device)
    def update(x, w):
        x *= w
        x[1] += 1
        x[::2, 3:9] -= w[:6]
        return x

    x = np.zeros((4, 32), "f4")[:, ::2]
    x[...] = X
    assert update(x, W) is x and not x.base[:, 1::2].any()
    assert_close(x, update.__wrapped__(X.copy(), W))
    plan = fusefft.plan(update, x, W)
    assert (plan.passes, plan.workspace_bytes) == (1, 0)


def test_a_write_reaches_an_array_in_the_other_byte_order():
    x = X.astype(">f4")
    fusefft.fuse(lambda x: x.fill(3))(x)
    assert (x == 3).all()


def test_a_write_that_cannot_be_right_is_refused():
    add = fusefft.fuse(lambda x, y: np.add(x, y, out=x))
    x = X.copy()
    with pytest.raises(ValueError, match=r"'x' is written to, and shares memory with .*'y'"):
        add(x, x[::-1])
    with pytest.raises(TypeError, match="cannot write complex64"):
        add(x, X * 1j)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add(x, X)
    assert (x == X).all()


def fills_a_plain_array(x):
    np.zeros(16)[0] = x[0, 0]


def adds_to_a_plain_array(x):
    total = np.zeros(16)
    total += x[0]


def writes_to_a_view_or_a_copy(x):
    y = x.T * 2
    y.reshape(-1)[0] = 1
    return y


def scatters(x):
    x[x.argmax(0)] = 0


REFUSED = {
    "if, while": lambda x: x if x.sum() > 0 else -x,
    "numpy.sort": lambda x: np.sort(x),
    r"\.cumsum": lambda x: x.cumsum(),
    "add.accumulate": lambda x: np.add.accumulate(x),
    "depends on data": lambda x: x[x > 0],
    "numpy.where of one": lambda x: np.where(x > 0),
    "Python number": lambda x: math.sqrt(x.sum()),
    "to a plain one": lambda x: scipy.signal.hilbert(x),
    "like=x": lambda x: W[x.argmax()],
    "initial": lambda x: x.sum(initial=1),
    "mode='median'": lambda x: np.pad(x, 1, "median"),
    "ufunc modf": lambda x: np.modf(x),
    "gamma of float32": lambda x: scipy.special.gamma(x),
    "maximum of complex": lambda x: np.fft.fft(x).max(),
    "of uint64": lambda x: x.astype("u1").sum() // 2,
    "may be negative": lambda x: 2 ** x.argmax(),
    'scale="auto"': lambda x: fusefft.fft(x, scale="auto"),
    "captures a traced": lambda x: fusefft.fft(x, load=lambda v: x[0, 0] * v),
    "an array to fill": fills_a_plain_array,
    "into a plain array": adds_to_a_plain_array,
    "with out=": lambda x: fusefft.dct(x, out=X.copy()),
    "traced indices": scatters,
    "a view or a copy": writes_to_a_view_or_a_copy,
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_modelled_names_the_line_and_the_way_out(words):
    function, before = REFUSED[words], COUNTERS.launches
    with pytest.raises(TypeError, match=words) as caught:
        fusefft.fuse(function)(X.copy())
    lines = {line for _, _, line in function.__code__.co_lines()}
    assert any(f"{__file__}:{line} " in str(caught.value) for line in lines)
    assert "Instead, " in str(caught.value) and COUNTERS.launches == before


@pytest.mark.parametrize(
    "argument", [np.ma.array(X), types.SimpleNamespace(x=X), fusefft.distribute(X, ["cpu"])]
)
def test_an_argument_that_is_no_plain_array_is_refused(argument):
    with pytest.raises(TypeError, match=f"a {type(argument).__name__} in the argument 'x'"):
        spectrum(argument, W)


def test_an_array_of_an_unknown_library_is_read_through_dlpack():
    shared = SimpleNamespace(__dlpack__=X.__dlpack__, __dlpack_device__=X.__dlpack_device__)
    assert_close(
        np.from_dlpack(fusefft.fuse(lambda x: np.fft.rfft(2 * x))(shared)), np.fft.rfft(2 * X)
    )


def test_a_stand_in_cannot_outlive_its_trace():
    kept = []
    fusefft.fuse(lambda x: kept.append(x))(X)
    for use in (lambda: kept[0] + 1, lambda: fusefft.fuse(lambda x: x + kept[0])(X)):
        with pytest.raises(TypeError, match="kept from another run"):
            use()


def test_a_scalar_cannot_change_its_type():
    root = fusefft.fuse(lambda x, a: x * a**0.5)
    assert_close(root(X, 4.0), 2 * X)
    with pytest.raises(TypeError, match="was a float"):
        root(X, -4.0)


def test_a_runaway_loop_is_refused(monkeypatch):
    def forever(x):
        while True:
            x = x + 1

    monkeypatch.setattr(trace, "MOST_OPERATIONS", 500)
    with pytest.raises(ValueError, match=r"at most 500 operations.*fuse one step"):
        fusefft.fuse(forever)(X)


def test_a_plan_runs_into_out_and_a_workspace():
    fused = fusefft.fuse(lambda x, gain: (y := np.fft.fft(x) * gain, abs(y).max(1)))
    plan = fusefft.plan(fused, X, 1.0)
    out = np.empty((4, 16), "c8"), np.empty(4, "f4")
    workspace = np.empty(plan.workspace_bytes + 256, np.uint8)
    assert counted("traces", lambda: plan(X, gain=2.0, out=out, workspace=workspace)) == 0
    assert_close(out[0], 2 * reference("fft", X))
    assert_close(out[1], abs(2 * reference("fft", X)).max(1))
    assert (
        counted("launches", lambda: plan(X, 3.0)) == plan.passes == plan.explain().count("\npass ")
    )
    for arguments in ((X[1:], 1.0), (X, 1j), (X, 1)):
        with pytest.raises(ValueError, match="does not match the plan's example"):
            plan(*arguments)
    with pytest.raises(ValueError, match="out holds 1 arrays"):
        plan(X, 1.0, out=out[0])


def test_work_before_and_after_a_transform_costs_no_pass():
    plan = fusefft.plan(spectrum, X, W)
    assert (plan.passes, plan.workspace_bytes) == (1, 0) and plan.sources()
    assert plan.traffic_bytes == X.nbytes + W.nbytes + plan(X, W).nbytes


def test_explain_gives_lines_and_bytes_and_says_why_a_value_is_stored():
    def function(x, w):
        spectrum = np.fft.rfft(x * w)
        smooth = np.fft.irfft(spectrum * 0.5)
        return smooth, abs(spectrum).max()

    x, w = np.ones((3, 8), "f4"), np.ones(8, "f4")
    plan = fusefft.plan(fusefft.fuse(function), x, w)
    lines = plan.explain().splitlines()
    assert "`spectrum = np.fft.rfft(x * w)`" in lines[0]
    assert lines[1].startswith("pass 1: ") and lines[1].endswith(f"; {96 + 32 + 120} bytes")
    assert lines[2] == "  stored because it is used more than once"
    assert "`smooth = " in lines[3] and "`return smooth" in lines[5]
    passes = [line for line in lines if line.startswith("pass")]
    assert len(passes) == plan.passes
    assert sum(int(line.split()[-2]) for line in passes) == plan.traffic_bytes


def test_a_plan_for_an_absent_target_explains_itself_but_does_not_run():
    z = np.broadcast_to(np.complex64(0), (2**20, 4096))  # larger than this machine's memory
    loop = fusefft.fuse(lambda z, target=2.0: np.fft.ifft(np.fft.fft(z) * target))
    for function in loop, fusefft.fft:
        plan = fusefft.plan(function, z, target="sm_90")
        assert (plan.passes, plan.workspace_bytes, plan.traffic_bytes) == (1, 0, z.nbytes + 8)
        assert "__global__" in plan.sources()[0] and "radices" in plan.explain()
        with pytest.raises(fusefft.DeviceError, match="absent sm_90"):
            plan(z)
    with pytest.raises(ValueError, match="sm_90, gfx90a"):
        fusefft.plan(loop, z, target="H100")
    with pytest.raises(ValueError, match="measured"):
        fusefft.plan(loop, z, target="sm_90", effort="measure")
    assert_close(fusefft.plan(loop, X, target=W)(X, target=W), np.fft.ifft(np.fft.fft(X) * W))


def test_explain_points_out_what_made_a_transform_double():
    assert "note" not in fusefft.plan(spectrum, X, W).explain()
    note = fusefft.plan(spectrum, X, np.hanning(16)).explain().split("\n")[-1]
    assert note.startswith("note: rfft at") and "double precision" in note and "x * window" in note


def test_single_precision_needs_no_fp64(new_opencl):
    new_opencl.limits = dataclasses.replace(new_opencl.limits, fp64=False)

    def function(x, n, step):
        y = np.fft.ifft(np.pad(x, 1) * np.exp(-1j * step / 3).astype("c8")).real * (1 - step)
        return y.std(0) + np.float32(2) * n.max(), y.argmax()

    arguments = X, np.int16([3, 9]), 0.3
    found = fusefft.fuse(function, device=new_opencl)(*arguments)
    assert_close(found[0], function(*arguments)[0])
    assert found[1] == function(*arguments)[1]


def test_each_distinct_kernel_of_a_loop_is_compiled_once():
    def steps(z, w):
        for _ in range(30):
            z = np.fft.ifft(np.fft.fft(z) * w) * w.conj()
        return z

    assert counted("compiles", lambda: fusefft.fuse(steps)(X[:3] * 1j, np.exp(1j * W))) <= 4


def test_checking_passes_a_right_result(monkeypatch):
    monkeypatch.setenv("FUSEFFT_CHECK", "1")
    fused = fusefft.fuse(lambda x, a: (np.log(abs(np.fft.fft(x * (a / 2)))).argmax(1), x.var()))
    assert fused(np.ones((3, 35), "f4"), 0.2)[0].tolist() == [0] * 3


def test_tensors_come_back_as_tensors_and_captured_gradients_are_refused():
    torch = pytest.importorskip("torch")
    x, w = torch.tensor(X), torch.tensor(W)
    result = fusefft.fuse(lambda x: spectrum(w * x, 1))(x)
    assert isinstance(result, torch.Tensor)
    assert_close(result.numpy(), expected_spectrum())
    assert_close(fusefft.fuse(lambda x: (w - x) @ (w / x).T)(x).numpy(), (W - X) @ (W / X).T)
    w = w.clone().requires_grad_()
    assert spectrum(x, w).requires_grad
    with pytest.raises(TypeError, match="captured tensor that needs a gradient"):
        fusefft.fuse(lambda x: x * w)(x)


def test_jax_arrays_get_positions_that_jax_can_hold():
    jnp = pytest.importorskip("jax.numpy")
    w = jnp.asarray(W)
    place = fusefft.fuse(lambda x: (w * x).argmax(1))(jnp.asarray(X))
    assert isinstance(place, jnp.ndarray) and place.tolist() == (W * X).argmax(1).tolist()


def test_measuring_copes_with_integers_and_with_nan():
    fused = fusefft.fuse(lambda x: (np.log(np.fft.fft(x).real), x.argmin(0)), effort="measure")
    logarithm, place = fused(X[:3])
    assert place.tolist() == X[:3].argmin(0).tolist()
    assert (np.isnan(logarithm) == (np.fft.fft(X[:3]).real < 0)).all()


def test_device_arrays_stay_on_their_device(accelerator):
    x = to_device(X, accelerator)
    captured = to_device(W, accelerator)
    result = fusefft.fuse(lambda x, w: spectrum(x * captured, w))(x, np.ones(16, "f4"))
    assert type(result) is type(x)
    assert_close(to_host(result), expected_spectrum())
