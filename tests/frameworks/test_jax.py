"""Calls under JAX's transformations, on its default device, against JAX's own functions."""

import random
import threading
from functools import partial

import numpy as np
import pytest
import scipy.fft
from support.accuracy import assert_close, assert_within, gate, random_array, reference
from support.functions import ALL, FROM_REAL, TRIGONOMETRIC

import fusefft

jax = pytest.importorskip("jax")
jnp = jax.numpy

X, WINDOW = random_array((6, 20), "f4"), random_array(20, "f4", 1)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def assert_same(ours, theirs, limit=1e-11):
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        scale = max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=limit * scale)


def derivatives(function, *arguments):
    """Give a function's results, a forward derivative and a backward one, all under one `jit`."""

    def like(tree, seed):
        return jax.tree.map(lambda x: random_array(x.shape, x.dtype, seed), tree)

    def everything(*arguments):
        results, backward = jax.vjp(function, *arguments)
        return jax.jvp(function, arguments, like(arguments, 1)), backward(like(results, 2))

    return jax.jit(everything)(*arguments)


def quick_or_full(values, quick):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.full) for x in values]


@pytest.mark.parametrize("name", quick_or_full(ALL, ["ifft2", "rfft", "hfftn", "dst"]))
def test_a_transform_under_jit_passes_the_gate(name):
    x = random_array((4, 30, 35), "f4" if name in FROM_REAL + TRIGONOMETRIC else "c8")
    found = jax.jit(getattr(fusefft, name))(x)
    assert_within(found, reference(name, x), gate("f4", [30, 68]))


def test_it_is_one_native_call_that_never_returns_to_python(counts):
    function = jax.jit(lambda x: fusefft.rfft(2 * x) + 1)
    text = function.lower(X).as_text()
    assert text.count("custom_call @fusefft") == 1 and "callback" not in text
    function(X).block_until_ready()
    before = counts.native_calls, counts.traces
    assert_close(function(X + 1), reference("rfft", 2 * (X + 1)) + 1)
    assert (counts.native_calls - 1, counts.traces) == before


FFTS = [name for name in ALL if hasattr(np.fft, name)]


@pytest.mark.parametrize("name", quick_or_full(FFTS, ["ifft", "rfft2", "irfft"]))
def test_derivatives_follow_jaxs_convention(name, x64):
    x = random_array((3, 5, 6), "f8" if name in FROM_REAL else "c16")
    lengths = 8 if name.endswith("t") else (4, 7)
    axes = 1 if name.endswith("t") else (0, 2)
    ours, theirs = (
        derivatives(lambda x, f=f: f(x, lengths, axes, "ortho"), x)
        for f in (getattr(fusefft, name), getattr(jnp.fft, name))
    )
    assert_same(ours, theirs)


def test_callbacks_and_their_parameters_have_derivatives(x64):
    def ours(x, window, gain, scale):
        return fusefft.fft(
            x,
            load=lambda v, window: v * window,
            store=lambda z, gain: np.log(1 + gain * abs(z) ** 2),
            params={"window": window, "gain": gain},
            scale=scale,
        )

    def theirs(x, window, gain, scale):
        return jnp.log(1 + gain * abs(scale * jnp.fft.fft(x * window)) ** 2)

    arguments = X.astype(float), WINDOW.astype(float), np.array(0.7), np.array(0.3)
    assert_same(derivatives(ours, *arguments), derivatives(theirs, *arguments))
    assert_same(jax.jit(lambda s: ours(*arguments[:2], 0.7, s))(0.3), theirs(*arguments))


def test_filters_have_derivatives(x64):
    x, taps = X.astype(float), WINDOW[None, :5].astype(float)
    assert_same(
        derivatives(lambda x, taps: fusefft.fftconvolve(x, taps, axes=1), x, taps),
        derivatives(jax.scipy.signal.convolve, x, taps),
    )

    def filtered(response):
        return fusefft.fftfilter(x, lambda z, h: z * h, axes=1, params={"h": response})

    response = random_array(11, "c16")
    assert_same(
        derivatives(filtered, response),
        derivatives(lambda h: jnp.fft.irfft(jnp.fft.rfft(x) * h), response),
    )


STEPS = [
    lambda xp, r, x, y: xp.fft.fft(x, r.choice([None, 7, 12]), r.randrange(x.ndim)),
    lambda xp, r, x, y: xp.fft.rfft(x.real, r.choice([None, 9]), r.randrange(x.ndim), "ortho"),
    lambda xp, r, x, y: xp.fft.irfft(x, r.choice([6, 11]), r.randrange(x.ndim)),
    lambda xp, r, x, y: xp.fft.ifft2(x),
    lambda xp, r, x, y: x * xp.flip(x, 0).conj(),
    lambda xp, r, x, y: x * y.mean() + y.imag.sum(),
    lambda xp, r, x, y: xp.exp(1j * x.real) / (2 + abs(x) ** 2),
    lambda xp, r, x, y: xp.where(x.real > 0.1, x, xp.tanh(x.real)),
    lambda xp, r, x, y: x - x.mean(r.randrange(x.ndim), keepdims=True) / 2,
    lambda xp, r, x, y: xp.pad(x, ((1, 0), (0, 2)), r.choice(["constant", "wrap", "edge"])),
    lambda xp, r, x, y: xp.roll(x, 2, 1)[::-1, :: r.choice([1, 2])].T,
    lambda xp, r, x, y: xp.concatenate([x, xp.sin(x.real)], r.randrange(x.ndim)),
    lambda xp, r, x, y: x[np.array([0, -1, 0])],
    lambda xp, r, x, y: x @ x.T / x.size,
]


def random_program(seed, xp):
    def program(x, y):
        r, values = random.Random(seed), [x, y]
        for step in r.choices(STEPS, k=4):
            values.append(step(xp, r, values[-1], r.choice(values)))
        return values[-1], values[-3]

    return program


@pytest.mark.parametrize("seed", quick_or_full(range(60), range(2)))
def test_a_random_program_agrees_with_jax(seed, x64):
    ours, theirs = fusefft.fuse(random_program(seed, np)), random_program(seed, jnp)
    x, y = random_array((3, 2, 5), "c16", seed), random_array((4, 6), "f8", seed)
    in_axes = random.Random(seed).choice([(0, None), (1, None)])
    assert_same(*(derivatives(jax.vmap(f, in_axes), x, y) for f in (ours, theirs)), 1e-9)


def spectral_loss(xp, x, window, gain):
    return xp.log1p(abs(xp.fft.rfft(x * window * xp.sqrt(gain / 2))) ** 2).sum()


COMPOSED = {
    "hessian": lambda f: jax.hessian(f, 1),
    "backward twice": lambda f: jax.jacrev(jax.grad(f, 2)),
    "each row's": lambda f: jax.vmap(jax.grad(jax.checkpoint(f), 2), (0, None, None)),
}


@pytest.mark.parametrize("name", quick_or_full(COMPOSED, ["hessian"]))
def test_transformations_compose(name, x64):
    ours, theirs = fusefft.fuse(partial(spectral_loss, np)), partial(spectral_loss, jnp)
    arguments = X[:2, :6].astype(float), WINDOW[:6].astype(float), 0.5
    assert_same(COMPOSED[name](ours)(*arguments), jax.jit(COMPOSED[name](theirs))(*arguments))


@pytest.mark.full
def test_a_transform_can_be_transposed_and_looped_over():
    cotangent = random_array((6, 11), "c8")
    ours, theirs = (jax.linear_transpose(f, X)(cotangent) for f in (fusefft.rfft, jnp.fft.rfft))
    assert_same(ours, theirs, 1e-6)

    def looped(dct):
        step = lambda x, _: (jnp.tanh(dct(x, norm="ortho")), None)  # noqa: E731
        return jax.grad(lambda x: jax.lax.scan(step, x, length=3)[0].sum())(X)

    assert_same(looped(fusefft.dct), looped(jax.scipy.fft.dct), 1e-5)


def test_a_traced_float_keeps_pythons_rules_and_compiles_once(counts, x64):
    def step(x, dt, phase):
        return np.fft.ifft(np.fft.fft(x) * np.exp(-0.5j * dt * phase)) * (1 - np.sqrt(dt))

    fused = fusefft.fuse(step)
    jitted = jax.jit(fused)
    for first_call in (
        lambda dt: jitted(X, dt, WINDOW),
        lambda dt: fused(jnp.asarray(X), dt, WINDOW),
    ):
        assert first_call(0.5).dtype == step(X, 0.5, WINDOW).dtype
    before = counts.traces, counts.compiles
    assert_close(jitted(X, 0.25, WINDOW), step(X.astype(float), 0.25, WINDOW), "f4")
    assert (counts.traces, counts.compiles) == before


def test_a_float_that_jax_does_not_trace_keeps_all_its_digits(counts):
    @fusefft.fuse
    def turned(x, phase):
        return np.fft.fft(x * np.exp(1j * (phase + x.astype(float))).astype("c8"))

    for phase in (1e8 + 0.25, 1e8 + 0.5):
        expected = reference("fft", X * np.exp(1j * (phase + X.astype(float))))
        before = counts.traces, counts.compiles
        assert_close(jax.jit(lambda x, phase=phase: turned(x, phase))(X), expected)
    assert (counts.traces, counts.compiles) == before


@pytest.mark.full
def test_double_precision_inside_has_a_gradient_without_x64():
    def function(xp, x):
        z = xp.fft.rfft(xp.fft.irfft(xp.exp(1j * xp.fft.rfft(x.astype(float)).real))[:, ::2] ** 2)
        return (abs(z) ** 2).sum(0).max().astype("f4")

    with jax.enable_x64(True):
        expected = np.asarray(jax.grad(lambda x: function(jnp, x))(X))
    gradient = jax.grad(fusefft.fuse(lambda x: function(np, x)))
    assert_close(gradient(X), expected)
    assert_close(jax.jit(gradient)(X), expected)


def test_integer_results_and_arguments_have_no_gradient():
    @fusefft.fuse
    def peak(counts, gains):
        power = abs(np.fft.rfft(counts.astype("f4") * gains))
        return power.max(1).sum(), {"place": power.argmax(1), "nothing": power[:0]}

    samples = random_array(X.shape, "i2")
    (_, rest), gradient = jax.jit(jax.value_and_grad(peak, 1, has_aux=True))(samples, WINDOW)
    assert rest["place"].dtype == "i4" and rest["nothing"].shape == (0, 11)
    assert (rest["place"] == abs(np.fft.rfft(samples * WINDOW)).argmax(1)).all()
    expected = jax.grad(lambda w: abs(jnp.fft.rfft(samples * w)).max(1).sum())(WINDOW)
    assert_same(gradient, expected, 1e-5)


def test_a_result_that_nothing_reads_is_not_computed():
    both = fusefft.fuse(lambda x, y, gain: (np.fft.fft(x), gain * np.fft.rfft(y)))
    function = jax.jit(lambda x, y: both(x, y, 2.0)[1])
    assert "tensor<6x20xcomplex" not in function.lower(X, WINDOW).as_text()
    assert_close(function(X, WINDOW), 2 * reference("rfft", WINDOW))


def test_types_are_those_of_a_call_outside_jit():
    samples = jnp.asarray(random_array((6, 10, 2), "i2"))
    for call in (
        fusefft.dct,
        lambda x: fusefft.fft(fusefft.Pairs(x), out_dtype="complex32", scale=0.5).array,
        lambda x: fusefft.fft(fusefft.Planar(x[..., 0], x[..., 1]), center=True),
        lambda x: fusefft.dct(x.astype("bfloat16"), out_dtype="bfloat16", on_overflow="ignore"),
        lambda x: fusefft.dst(
            jnp.asarray(X), load=lambda v, t: t[3] * v, params={"t": fusefft.Table(x[0, :, 0])}
        ),
        fusefft.fftshift,
    ):
        found, wanted = jax.jit(call)(samples), call(samples)
        assert found.dtype == wanted.dtype
        is_narrow = found.dtype in (jnp.float16, jnp.bfloat16)
        limit = jnp.finfo(found.dtype).eps if is_narrow else 8 * np.finfo("f4").eps
        assert_within(np.asarray(found, complex), np.asarray(wanted, complex), float(limit))


def test_overflow_is_an_error():
    narrow = jax.jit(lambda x: fusefft.dct(x, out_dtype="float16"))
    assert_close(narrow(X), reference("dct", X))
    with pytest.raises(Exception, match=r"RangeError.* does not fit float16"):
        narrow(1e4 * X).block_until_ready()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: fusefft.dct(x, out=x), ValueError, "out cannot be used"),
        (lambda x: fusefft.dct(x, out_dtype="f2", scale="auto"), TypeError, "pass a number"),
        (lambda x: fusefft.dct(x, precision="double"), TypeError, "jax_enable_x64"),
        (lambda x: fusefft.dct(x, axis=2), (ValueError, IndexError), "axis"),
        (lambda x: fusefft.dct(x, scale=1e-60), ValueError, "single precision cannot hold"),
        (lambda x: fusefft.fuse(lambda y: y * x)(X), TypeError, "pass it as an argument"),
        (lambda x: fusefft.fuse(lambda y: y.fill(0))(x), ValueError, "read-only"),
        (fusefft.fuse(lambda x: jnp.sin(x)), TypeError, "in NumPy, not jax.numpy"),
        (lambda x: fusefft.plan(fusefft.dct, X)(x), TypeError, "nor given to a plan"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        jax.jit(call)(X)


def test_scipys_back_end_serves_traced_arrays_and_declines_symbolic_shapes():
    served = jax.jit(lambda x: fusefft.__ua_function__(scipy.fft.rfft, (x,), {}))
    assert_close(served(X), reference("rfft", X))

    def declined(x):
        assert fusefft.__ua_function__(scipy.fft.rfft, (x,), {}) is NotImplemented
        with pytest.raises(TypeError, match="symbolic"):
            fusefft.rfft(x)

    jax.eval_shape(declined, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), "f4"))


def test_a_rebound_name_is_seen():
    fused = fusefft.fuse(lambda x: np.fft.fft(x * window))
    for window in (WINDOW, WINDOW[::-1]):
        assert_close(jax.vmap(fused)(X), reference("fft", X * window))


def test_threads_share_a_pass_and_a_program():
    x = jnp.asarray(random_array((16, 128, 128), "c8"))
    function, expected = jax.jit(lambda x: fusefft.fft2(x, workers=3)), fusefft.fft2(x, workers=1)
    results = [function(x)]
    threads = [threading.Thread(target=lambda: results.append(function(x))) for _ in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(results) == 7 and all((each == expected).all() for each in results)


ACROSS_PROCESSES = """
import gc, pickle, sys, pathlib, jax, numpy as np, pytest, fusefft
from jax.experimental import serialize_executable
folder, x = pathlib.Path(sys.argv[1]), np.arange(32, dtype="f4").reshape(4, 8)
jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
if is_second := (folder / "saved").exists():
    jax.jit(fusefft.ifft)(x)  # another program comes first this time
    loaded = serialize_executable.deserialize_and_load(
        *pickle.loads((folder / "saved").read_bytes()), execution_devices=jax.devices()[:1]
    )
    with pytest.raises(Exception, match="has not lowered this computation"):
        loaded(x).block_until_ready()
compiled = jax.jit(lambda x: fusefft.fft(x)).lower(x).compile()
assert any(hits) == is_second
(folder / "saved").write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
sys.modules["fusefft.frameworks.jax.programs"].foreign_call.cache_clear()
jax.clear_caches(), gc.collect()
assert np.allclose(compiled(x), np.fft.fft(x), atol=1e-5)
"""

ON_TWO_DEVICES = """
import jax, numpy as np, fusefft
x = np.arange(32, dtype="f4").reshape(4, 8)
mesh = jax.sharding.Mesh(jax.devices(), "rows")
rows, whole = jax.sharding.PartitionSpec("rows"), jax.sharding.PartitionSpec()
fused = fusefft.fuse(lambda x, w: abs(np.fft.rfft(x * w)))
mapped = jax.shard_map(fused, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
sharded = jax.device_put(x, jax.NamedSharding(mesh, rows))
assert fusefft.__ua_function__(np.fft.fft, (sharded,), {}) is NotImplemented
found, spread, wanted = (
    jax.jit(jax.grad(lambda w, x: (f(x, w) ** 2).sum()))(x[1], sharded)
    for f in (mapped, fused, lambda x, w: abs(jax.numpy.fft.rfft(x * w)))
)
assert np.allclose(found, wanted, 1e-5) and np.allclose(spread, wanted, 1e-5)
with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))):
    found = jax.jit(jax.grad(lambda x: fusefft.rfft(x).real.sum()))(jax.device_put(x, rows))
assert found.sharding.spec[0] == "rows"
assert np.allclose(found, [5, 0, 1, 0, 1, 0, 1, 0], atol=1e-6)
"""


@pytest.mark.full
def test_executables_hold_no_address(python, tmp_path):
    for _ in range(2):
        python("-c", ACROSS_PROCESSES, tmp_path, JAX_PLATFORMS="cpu")


@pytest.mark.full
def test_sharded_arrays_have_gradients(python):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    python("-c", ON_TWO_DEVICES, **flags)
