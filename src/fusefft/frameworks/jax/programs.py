"""Compiles a graph for XLA's devices, and lays out its launches for the handler's frame."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import jax

from fusefft.arrays.gpus import gpu
from fusefft.arrays.jax_arrays import LIBRARY, note_arena
from fusefft.arrays.library import ArraySpec
from fusefft.engine.executable import Executable
from fusefft.frameworks.jax.handler import add_program, sharing_function
from fusefft.graph.lower import WORKSPACE, Lowered
from fusefft.graph.nodes import UNREAD, Graph, Number
from fusefft.jit.arguments import NumberSpec
from fusefft.jit.compile import build_problems
from fusefft.jit.linking import LinkedProgram, link, place_workspaces
from fusefft.jit.overflow import run_watched
from fusefft.jit.signature import Signature
from fusefft.model.layout import whole_regions
from fusefft.runtime.device import Argument, Launch
from fusefft.runtime.driver import DriverDevice
from fusefft.runtime.fork import delaying_forks
from fusefft.runtime.launcher import SCRATCH, DriverFunctions, launch_table, native_loop

_MESSAGE_BYTES = 512
_FrameFunction = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)

_added: set[int] = set()


class ForeignCall(NamedTuple):
    """The key by which the handler finds a program, and the bytes of its last result."""

    key: int
    workspace_bytes: int


@lru_cache(512)
@delaying_forks()
def foreign_call(graph: Graph, platform: str, workers: int, effort: str, x64: bool) -> ForeignCall:
    """Compile and load a graph. XLA chooses the GPU only when it runs, so every one gets it.

    Args:
        graph: Its arguments are numbered in the order of its inputs, and its results are new.
        platform: "cpu" or "cuda".
        workers: The most of XLA's threads to use on the CPU.
        x64: Whether `jax_enable_x64` is set.
    """
    built = {}
    for place in [None] if platform == "cpu" else jax.local_devices(backend=platform):
        ordinal, device = 0, None
        if place is not None:
            ordinal, device = place.local_hardware_id, gpu(place.local_hardware_id)
            note_arena(device, place)
        specs = [
            NumberSpec(x.dtype)
            if isinstance(x.operation, Number)
            else ArraySpec(x.layout, device, LIBRARY)
            for x in (*graph.inputs, UNREAD)  # a last array names the device, as there may be none
        ]
        signature = Signature(graph, specs, [len(specs) - 1], None if device else "cpu")
        signature.buffers = []  # XLA allocates the results
        built[ordinal] = signature, *build_problems(signature, effort, {})

    _, lowered, executables = next(iter(built.values()))
    tiles_start = whole_regions(max(place_workspaces(*each[1:])[1] for each in built.values()))
    workspace_bytes = tiles_start
    if platform == "cpu":
        kernels = [c.launches[0].kernel for each in executables for c in each.compiled_passes]
        workspace_bytes += max((_threads_bytes(kernel, workers) for kernel in kernels), default=0)
    key = _key(graph, lowered, executables, platform, workers, workspace_bytes, x64)
    if key not in _added:
        for ordinal, (signature, lowered, executables) in built.items():
            linked = link(lowered, executables, signature.formats, signature.device)
            _add(key + ordinal, signature, linked, tiles_start, workers, x64)
        _added.add(key)
    return ForeignCall(key, workspace_bytes)


def _key(graph: Graph, lowered: Lowered, executables: Sequence[Executable], *settings: Any) -> int:
    """Hash what a program computes, to a number that is the same in every process."""
    arguments = [(type(x.operation).__name__, x.shape, x.dtype) for x in graph.inputs]
    digest = hashlib.sha256(repr((arguments, len(graph.outputs), settings)).encode())
    for (problem, bindings), executable in zip(lowered.problems, executables, strict=True):
        digest.update(repr((problem, bindings, executable.sources())).encode())
        for compiled in executable.compiled_passes if executable.device.limits.is_cpu else ():
            kernel = compiled.launches[0].kernel
            digest.update(repr(kernel.words(range(len(kernel.routines)), 0)).encode())
    digest.update(lowered.constants)
    return int.from_bytes(digest.digest()[:8]) >> 2


def _frame_formats(signature: Signature) -> dict[Hashable, str]:
    """Order a program's values as the handler does: operands, results, workspace, scalars."""
    arrays: dict[Hashable, str] = {}
    scalars: dict[Hashable, str] = {}
    for key, letter in signature.formats.items():
        position = cast(tuple[int, int], key)[0]
        if isinstance(signature.specs[position], NumberSpec):
            scalars[key] = letter
        elif position != signature.lead:
            arrays[key] = letter
    return {**arrays, WORKSPACE: "q", **scalars}


def _add(
    key: int, signature: Signature, linked: LinkedProgram, tiles_start: int, workers: int, x64: bool
) -> None:
    device, formats = signature.device, _frame_formats(signature)
    message = ctypes.create_string_buffer(b"fusefft could not launch a kernel", _MESSAGE_BYTES)
    # Without double precision, JAX's own results in single precision overflow unchecked too.
    if any(x64 or each.problem.target.scalar.is_narrow for each, _ in linked.watched):
        checked = _checking_overflow(linked, formats, device.limits.is_cpu, workers, message)
        add_program(key, ctypes.cast(checked, ctypes.c_void_p).value or 0, 0, message, checked)
        return
    launches = [launch for compiled in linked.program.passes for launch in compiled.launches]
    if device.limits.is_cpu:
        shared = [_on_xlas_threads(launch, tiles_start, workers) for launch in launches]
        table = launch_table(shared, formats, DriverFunctions())
    else:
        table = launch_table(launches, formats, cast(DriverDevice, device).driver_functions)
    loop = native_loop()
    add_program(key, loop.address, table.ctypes.data, message, (table, loop, linked))


def _threads_bytes(kernel: Any, workers: int) -> int:
    """Count the scratch of all the threads of a CPU pass, with room to align it."""
    return int(min(workers, kernel.most_threads) * whole_regions(kernel.scratch_bytes) + 64)


def _on_xlas_threads(launch: Launch, tiles_start: int, workers: int) -> Launch:
    """Have a CPU pass shared among XLA's threads, whose scratch starts at this workspace offset."""
    kernel, blocks, (words, _threads, _scratch, *rest) = launch
    head = kernel.native[0], whole_regions(kernel.scratch_bytes), len(launch.arguments)
    arguments = [
        Argument.of(SCRATCH, "q"),  # the frame's second word, where the handler puts XLA's frame
        *(Argument("q", None, word) for word in head),
        words,
        Argument("q", None, min(workers, kernel.most_threads)),
        Argument("q", WORKSPACE, tiles_start + 63),
        *rest,
    ]
    return Launch(SimpleNamespace(native=(sharing_function(), 1, 0)), blocks, arguments)


def _checking_overflow(
    linked: LinkedProgram, formats: Mapping[Hashable, str], is_cpu: bool, workers: int, message: Any
) -> Any:
    """Make the function for a program that has to wait for its peaks. It comes back to Python."""
    words = struct.Struct("2q" + "".join(formats.values()))

    def run(frame: int) -> int:
        try:
            _, stream, *values = words.unpack(ctypes.string_at(frame, words.size))
            by_key = dict(zip(formats, values, strict=True))
            ordered = [by_key.get(key, 0) for key in linked.program.formats]
            run_watched(linked, ordered, None if is_cpu else stream, workers)
        except BaseException as error:  # ctypes would print it, and XLA go on
            message.value = f"{type(error).__name__}: {error}".encode()[: _MESSAGE_BYTES - 1]
            return 1
        return 0

    return _FrameFunction(run)
