"""Derivatives, transposes and batches of graphs, against differences of plain NumPy functions."""

import copy

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from support import programs
from support.accuracy import random_array
from support.graphs import EAGER_GPU, layouts_of, traced_call
from support.jobs import JOBS, arguments_of

import fusefft
from fusefft.graph.batching import batched
from fusefft.graph.evaluate import evaluate
from fusefft.graph.gradient import as_function, jvp, linearize, transpose, with_number_arrays
from fusefft.graph.nodes import Constant, Elementwise, Take, Transform, in_order
from fusefft.graph.partition import partition
from fusefft.ir import trace_complex, trace_real


def graph_of(function, *arguments):
    traced, leaves = traced_call(function, *arguments)
    values = [leaves[x.operation.position] for x in traced.graph.inputs]
    return as_function(traced.graph), values


def run(graph, *arguments):
    return evaluate(graph.outputs, dict(enumerate(arguments)))


def like(x, seed):
    return random_array(np.shape(x), "c16" if np.iscomplexobj(x) else "f8", seed)


def dot(first, second):
    return sum(np.vdot(a, b).real for a, b in zip(first, second, strict=True))


def backward(graph, wrt, arguments, cotangents, conjugate=True):
    forward, linear, residuals, _ = linearize(graph, wrt)
    values = [*arguments, *run(forward, *arguments)]
    last = transpose(linear, range(len(residuals), len(linear.inputs)), conjugate=conjugate)
    return run(last, *(values[n] for n in residuals), *cotangents), last


def check(function, *arguments, plain=None, step=1e-5, tolerance=1e-7):
    """Compare the forward rule with central differences, and the transposes with that rule."""
    graph, values = graph_of(function, *arguments)
    wrt = [n for n, x in enumerate(arguments) if np.asarray(x).dtype.kind in "fc"]
    tangents = [like(arguments[n], 50 + n) for n in wrt]

    def moved(distance):
        shifted = copy.deepcopy(list(arguments))
        for n, tangent in zip(wrt, tangents, strict=True):
            shifted[n] = shifted[n] + distance * tangent
        results = (plain or function)(*shifted)
        return list(results) if isinstance(results, tuple | list) else [results]

    found = run(jvp(graph, wrt), *values, *tangents)
    for tangent, after, before in zip(found, moved(step), moved(-step), strict=True):
        if np.asarray(after).dtype.kind in "fc":
            expected = (after - before) / (2 * step)
            limit = tolerance * max(1, np.abs(expected).max(), np.abs(after).max())
            np.testing.assert_allclose(tangent, expected, rtol=0, atol=limit)
    return check_transposes(graph, wrt, values, tangents, found)


def check_transposes(graph, wrt, values, tangents, found):
    cotangents = [like(y, 70 + n) for n, y in enumerate(found)]
    expected = pytest.approx(dot(cotangents, found), abs=1e-11 * (1 + dot(found, found) ** 0.5))
    gradients, last = backward(graph, wrt, values, cotangents)
    assert [np.shape(x) for x in gradients] == [np.shape(x) for x in tangents]
    assert dot(gradients, tangents) == expected
    bilinear, _ = backward(graph, wrt, values, list(map(np.conj, cotangents)), conjugate=False)
    assert dot(list(map(np.conj, bilinear)), tangents) == expected
    return last


UFUNCS = [(name, "f8") for name in trace_real.REAL] + [(n, "c16") for n in trace_complex.COMPLEX]


@pytest.mark.parametrize(("name", "dtype"), UFUNCS)
def test_every_ufunc_as_a_node_and_in_a_callback(name, dtype):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    line = np.linspace(0.13, 0.83, 6) + (name == "arccosh")
    a, b = (x * np.exp(1j * line * 7) if dtype == "c16" else x for x in (line, line[::-1] * 1.1))
    if dtype == "c16":
        a[0], a[1] = abs(a[0]), 1j * a[1].imag  # where the formulas have their seams

    def plain(a, b):
        return ufunc(*(a, b)[: ufunc.nin]) * 1.0

    check(plain, a, b)
    called = lambda a, b: fusefft.fftn(a, axes=(), store=plain, params={"b": b})  # noqa: E731
    check(called, a, b, plain=plain)


def test_kinks_have_pytorchs_derivatives():
    def function(x, z):
        return (
            abs(x)
            + abs(z)
            + np.angle(z)
            + np.maximum(x, 0)
            + x.max()
            + np.prod(x + np.arange(0, 3, 2))
        )

    graph, values = graph_of(function, np.zeros(2), np.zeros(2, complex))
    (dx, dz), _ = backward(graph, [0, 1], values, [np.ones(2)])
    np.testing.assert_array_equal(dx, [0.5 + 1 + 4, 0.5 + 1])
    np.testing.assert_array_equal(dz, 0)


def test_sinc_and_norms_at_zero():
    x = np.array([0.0, 0.3])
    check(np.sinc, x)
    check(lambda x: fusefft.fftn(x, axes=(), store=np.sinc), x, plain=np.sinc)
    graph, values = graph_of(lambda x: np.linalg.norm(x) + x.std(), np.zeros(3))
    np.testing.assert_array_equal(backward(graph, [0], values, [1.0])[0], 0)


TRANSFORMS = [
    *[(name, {}) for name in ("fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn")],
    *[("fftn", {"center": True}), ("ifftn", {"center": True, "scale": 0.3})],
    *[
        (name, {"type": kind, "orthogonalize": is_orthogonal})
        for name in ("dctn", "idstn")
        for kind in (1, 2, 3, 4)
        for is_orthogonal in (False, True)
    ],
]


@pytest.mark.parametrize(("name", "options"), TRANSFORMS)
def test_transforms_that_pad_and_crop(name, options):
    for s, norm, dtype in [
        ((3, 8), None, "f8"),
        ((6, 3), "ortho", "c16"),
        ((2, 7), "forward", "f8"),
    ]:
        x = random_array((5, 2, 4), "f8" if name in ("rfftn", "ihfftn") else dtype, 1)
        graph, values = graph_of(
            lambda x, s=s, norm=norm: getattr(fusefft, name)(
                x, s=s, axes=(2, 0), norm=norm, **options
            ),
            x,
        )
        check_transposes(graph, [0], values, [x], run(graph, *values))


def test_filters_parameters_tables_and_numbers():
    def fused(x, taps, table, gain):
        y = fusefft.fftfilter(
            x,
            lambda z, table, index: z * table[index[1] // 2] + table[(z.real > 0) * 1],
            s=(12,),
            axes=(1,),
            load=lambda v, gain, index: np.tanh(v * gain) + index[0],
            params={"table": fusefft.Table(table), "gain": gain},
        )
        return fusefft.fftconvolve(y, taps, "same", axes=1, scale=gain)

    def plain(x, taps, table, gain):
        z = np.fft.rfft(np.tanh(x * gain) + np.arange(3)[:, None], 12)
        y = np.fft.irfft(z * table[np.arange(7) // 2] + table[(z.real > 0) * 1])[:, :9]
        return np.array([np.convolve(row, taps[0], "same") for row in y]) * gain

    x, taps, table = (random_array(shape, "f8", 1) for shape in [(3, 9), (1, 4), (4,)])
    traced, leaves = traced_call(fused, x, taps, table, 0.7)
    graph = as_function(traced.graph)
    numbers = {n: x.dtype for n, x in enumerate(graph.inputs) if n > 2}
    graph, values = (
        with_number_arrays(graph, numbers),
        [leaves[x.operation.position] for x in traced.graph.inputs],
    )
    wrt = range(len(values))
    tangents = [like(x, 1), like(taps, 2), like(table, 3), *[1.0] * len(numbers)]
    after, before = (
        plain(*(v + step * t for v, t in zip(values[:4], tangents, strict=False)))
        for step in (1e-6, -1e-6)
    )
    found = run(jvp(graph, wrt), *values, *tangents)
    np.testing.assert_allclose(found[0], (after - before) / 2e-6, atol=1e-7)
    check_transposes(graph, wrt, values, tangents, found)


VIEWS = {
    "frames": lambda x: sliding_window_view(np.pad(x, [(0, 0), (8, 8)], "reflect"), 16, 1)[:, ::5],
    "reversed frames": lambda x: sliding_window_view(x, 7, 1)[:, ::-3],
    "roll": lambda x: np.fft.fftshift(x),
    "reshape": lambda x: x.T.reshape(8, 5, 3).transpose(2, 0, 1),
    "edges": lambda x: np.pad(x, 3, "edge"),
    "tiles": lambda x: np.tile(np.repeat(x, 3, 0), 20),
    "diagonal": lambda x: x.diagonal(1),
    "strided reshape": lambda x: x.ravel()[5::7],
}


@pytest.mark.parametrize("name", VIEWS)
def test_common_views_are_transposed_without_a_table(name):
    last = check(VIEWS[name], random_array((4, 30), "f8", 0))
    assert not any(isinstance(node.operation, Take) for node in in_order(last.outputs))


def test_tables_stay_small_if_one_place_has_most_terms():
    index = np.r_[np.arange(300), [7] * 3000]
    last = check(lambda x: x[:, index], random_array((2, 300), "f8", 0))
    tables = [x for x in in_order(last.outputs) if isinstance(x.operation, Constant)]
    assert 0 < sum(x.operation.array.size for x in tables) < 10 * index.size


def test_indices_that_are_only_known_at_run_time():
    rows, columns = np.array([[0], [-1], [2], [0]]), np.array([4, 4, -5])
    check(lambda x, i, j: (x[i, j], x[:, j]), random_array((3, 5), "c16", 0), rows, columns)
    graph, _ = graph_of(lambda x, i: x[i], np.ones(1 << 17), np.zeros(1 << 17, int))
    with pytest.warns(RuntimeWarning, match="capture the indices"):
        transpose(graph, [0])


@pytest.mark.parametrize("name", JOBS)
def test_the_jobs(name):
    arguments = [
        x.astype(np.result_type(x, "f8")) if x.dtype.kind in "fc" else x for x in arguments_of(name)
    ]
    graph, values = graph_of(JOBS[name][0], *arguments)
    wrt = [n for n, x in enumerate(values) if x.dtype.kind in "fc"]
    check_against_evaluation(graph, wrt, values)


def check_against_evaluation(graph, wrt, values):
    """Use differences of the graph's own values, which are in double whatever its types."""
    tangents = [like(values[n], n) for n in wrt]

    def moved(distance):
        steps = dict(zip(wrt, tangents, strict=True))
        return run(
            graph, *(x + distance * steps[n] if n in steps else x for n, x in enumerate(values))
        )

    found = run(jvp(graph, wrt), *values, *tangents)
    for tangent, after, here, before in zip(
        found, moved(1e-7), moved(0), moved(-1e-7), strict=True
    ):
        if here.dtype.kind in "fc":
            ahead, behind = (after - here) / 1e-7, (here - before) / 1e-7
            limit = 1e-4 * max(1, np.abs(here).max(), np.abs(tangent).max())
            if np.abs(ahead - behind).max() < limit:  # otherwise it is at a kink
                np.testing.assert_allclose(tangent, (ahead + behind) / 2, rtol=0, atol=limit)
    return check_transposes(graph, wrt, values, tangents, found)


def check_program(seed):
    program = programs.Program(seed)
    graph, values = graph_of(program, *program.arguments)
    if any(node.dtype.scalar.is_narrow for node in in_order(graph.outputs)):
        return  # differences cannot see through rounding to 16 bits
    wrt = [n for n, x in enumerate(values) if x.dtype.kind in "fc"]
    values = [x.astype(np.result_type(x, "f8")) if n in wrt else x for n, x in enumerate(values)]
    last = check_against_evaluation(graph, wrt, values)

    # The backward graph can itself be partitioned, and transposed.
    given = [random_array(x.shape, str(x.dtype), n) for n, x in enumerate(last.inputs)]
    parted = last._replace(outputs=partition(last.outputs, layouts_of(given), EAGER_GPU))
    for found, expected in zip(run(parted, *given), run(last, *given), strict=True):
        np.testing.assert_allclose(
            found, expected, atol=1e-5 * np.abs(np.nan_to_num(expected)).max(initial=1)
        )

    batch = [np.stack([x, np.flip(x), x], -1) for x in values]
    axes = [x.ndim if seed % 3 != n else None for n, x in enumerate(values)]
    together = run(
        batched(graph, axes, 3),
        *(x if a is None else b for x, b, a in zip(values, batch, axes, strict=True)),
    )
    alone = run(graph, *(x if a is None else np.flip(x) for x, a in zip(values, axes, strict=True)))
    for found, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(found[1], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    check_program(seed)


def test_a_reversed_axis_may_be_reshaped_in_a_backward_pass():
    check_program(962)  # its index has huge terms that cancel


@pytest.mark.full
@pytest.mark.parametrize("seed", range(60, 1500))
def test_many_random_programs(seed):
    check_program(seed)


def test_only_a_linear_graph_is_transposed():
    with pytest.raises(TypeError, match="linear"):
        transpose(graph_of(np.square, np.ones(3))[0], [0])


def test_values_are_saved_or_recomputed_by_their_bytes():
    def saved(function, *shapes):
        graph, _ = graph_of(function, *(np.ones(shape, "f4") for shape in shapes))
        forward, _, residuals, _ = linearize(graph, range(len(shapes)))
        return [(*graph.inputs, *forward.outputs)[n] for n in residuals]

    assert saved(lambda x: np.fft.rfft(x), (64, 512)) == []
    (signal,) = saved(lambda x: abs(np.fft.rfft(sliding_window_view(x, 512)[::128])), (9999,))
    assert signal.shape == (9999,)
    corner, _ = sorted(
        saved(lambda x, w: np.fft.irfft2(np.fft.rfft2(x)[:, :8, :8] * w), (9, 256, 256), (8, 8)),
        key=lambda x: -x.layout.nbytes,
    )
    assert corner.shape == (9, 8, 8) and not isinstance(corner.operation, Transform)

    def gated(x, gate):
        return gate * (np.fft.irfft(np.fft.rfft(x, 1024))[:, :512] + x)

    assert Elementwise("add") in [x.operation for x in saved(gated, (9, 512), (9, 512))]

    def mixed(x, w):
        return np.einsum("bik,iok->bok", np.fft.rfft(x)[..., :4], w)

    shapes = [x.shape for x in saved(mixed, (9, 5, 256), (5, 6, 4))]
    assert sorted(shapes) == [(5, 6, 4), (9, 5, 4)]


def test_work_on_a_transposed_spectrum_is_saved_and_summed_in_the_spectrums_order():
    def masked(x, mask):
        return np.fft.irfft((abs(np.fft.rfft(x).T) ** 2 * mask).T)

    last = check(masked, random_array((3, 8), "f8", 0), random_array((5, 1), "f8", 1))
    computed = [x for x in in_order(last.outputs) if isinstance(x.operation, Elementwise)]
    assert {x.shape for x in computed} == {(3, 5)}


def test_a_backward_pass_transforms_only_the_columns_that_were_read():
    def corners(x):
        z = np.fft.rfft2(x)
        return z[:2, :3] * z[-2:, :3]

    x = random_array((8, 32), "f8", 0)
    last = check(corners, x)
    given = [random_array(x.shape, str(x.dtype), n) for n, x in enumerate(last.inputs)]
    (result,) = partition(last.outputs, layouts_of(given), EAGER_GPU)
    assert result.args[0].shape == (8, 3)
    np.testing.assert_allclose(evaluate([result], dict(enumerate(given))), run(last, *given))
