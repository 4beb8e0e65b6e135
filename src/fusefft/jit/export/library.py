"""Writes out a program: its kernels, its tables and its launches, for `templates/library.c`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.executable import Executable
from fusefft.graph.lower import CONSTANTS, WORKSPACE, Lowered
from fusefft.graph.nodes import in_order
from fusefft.jit.export.folder import as_words, blob, entries, filled
from fusefft.jit.export.interface import Interface
from fusefft.jit.export.scalars import literal
from fusefft.jit.linking import bound_passes, place_workspaces, watched_problems
from fusefft.jit.numbers import single_reads
from fusefft.model import peak
from fusefft.render import llvm_driver
from fusefft.render.llvm import ENTRY
from fusefft.runtime.cpu.compiler import Target, compile_source
from fusefft.runtime.device import Argument, Launch

_X86_LEVELS = {
    64: ("x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"),
    32: ("x86-64-v3", "avx2 fma bmi bmi2"),
    16: ("x86-64", "sse2"),
}
"""By the bytes of a vector, the processors that the code is for, and what `create` asks of them."""

_FINITE_KEYS = 0x7F800000
"""The key of infinity in single precision, which stands for a huge number in double."""

_QUEUES = {
    "cuda": ("a CUDA stream", "the calling thread's current device"),
    "hip": ("a HIP stream", "the calling thread's current device"),
    "opencl": ("a cl_command_queue", "the queue's context and device"),
    "llvm": ("NULL", "this process, and keeps to the count of threads that OpenMP has now"),
}


@dataclass(frozen=True)
class _Symbol:
    """The address of something in the C, to which bytes can be added."""

    name: str
    offset: int = 0

    def __add__(self, nbytes: int) -> _Symbol:
        return _Symbol(self.name, self.offset + nbytes)

    def __str__(self) -> str:
        return f"(intptr_t){self.name}" + (f" + {self.offset}" if self.offset else "")


class Library:
    """The files of one library. Whatever several passes share is written once."""

    def __init__(
        self,
        name: str,
        interface: Interface,
        lowered: Lowered,
        executables: Sequence[Executable],
        workers: int | None,
    ) -> None:
        self._name, self._interface, self._workers = name, interface, workers
        self._device: Any = interface.signature.device
        self._data: dict[bytes | str, tuple[str, str]] = {}
        self._objects: dict[str, bytes] = {}
        self._codes: dict[tuple[Any, ...], int] = {}
        self._workspace_bytes = place_workspaces(lowered, executables)[1]
        self._blocks = {("NULL", self._workspace_bytes): 0}
        self._values = {**interface.values, WORKSPACE: ("plan->memory[WORKSPACE]", 0)}
        if lowered.constants:
            self._values[CONSTANTS] = self._block(lowered.constants), 0
        self._peaks = [_peak(*watched) for watched in watched_problems(lowered, executables)]
        self._most_arguments = 1
        passes = bound_passes(lowered, executables)
        self._launches = [self._launch(each, launch) for each in passes for launch in each.launches]

    def files(self) -> dict[str, str | bytes]:
        interface, device = self._interface, self._device
        is_cpu, scales = (
            device.limits.is_cpu,
            single_reads(in_order(interface.signature.graph.outputs)),
        )
        checks = [
            f"CHECK_SCALE(fabs({self._values[read.position, 0][0]} * {literal(read.factor)}));"
            for read in scales
            if read.is_scale
        ]
        statements = [*interface.statements, *checks, *self._launches]
        extents = [
            (x.start, x.plane.low, x.plane.high, x.spec.layout.alignment, int(x.is_written))
            for x in interface.pointers
        ]
        overflow = (
            "On the CPU, NAME_run returns that itself." if is_cpu else "Kernels store infinity."
        )
        fields = {
            **self._back_end(),
            "queue": _QUEUES[device.dialect][0],
            "owner": _QUEUES[device.dialect][1],
            "array_type": "typedef struct _cl_mem *cl_mem;" * (device.dialect == "opencl"),
            "overflow": overflow if self._peaks else "This plan has no such result.",
            "workspace_bytes": self._workspace_bytes,
            "arguments": interface.documentation(),
            "parameters": "".join(f",\n    {each}" for each in interface.declarations),
            "passed": "".join(f", {name}" for name in interface.names),
            "arrays": "".join(f"{pointer.name}, " for pointer in interface.pointers),
            "math": "tgmath" if interface.statements else "math",
            "codes": entries(self._codes),
            "blocks": entries(self._blocks),
            "extents": entries(extents),
            "overlaps": entries(interface.overlaps()),
            "peaks": entries(self._peaks),
            "peak_slots": peak.PEAK_SLOTS,
            "statements": "\n".join(f"  {statement}" for statement in statements),
            "checks_at_once": int(is_cpu),
            "has_driver": int(not is_cpu),
            "is_cpu": "ON" if is_cpu else "OFF",
            "objects": " ".join(self._objects),
        }
        return {
            "CMakeLists.txt": filled("CMakeLists.txt", **fields),
            "NAME.h": filled("library.h", **fields),
            "NAME.c": filled("library.c", **fields),
            "NAME_device.h": filled("device.h", **fields),
            "NAME_data.h": "".join(text for _, text in self._data.values()),
            **self._objects,
        }

    def _back_end(self) -> dict[str, str]:
        """Fill in the device's own template, and name the devices that the library is for."""
        device, most = self._device, self._most_arguments
        if device.limits.is_cpu:
            self._object("tile_loop", llvm_driver.SOURCE)
            target, features = self._processor()
            test = " && ".join(f'HAS("{feature}")' for feature in features.split()) or "1"
            text = filled("cpu.h", has_features=test, most_arguments=most)
            return {"back_end": text, "device": f"a CPU ({target.triple}, {target.name})"}
        if device.dialect == "opencl":
            platform = device.platform_name
            text = filled("opencl.h", platform=as_words(platform.encode()))
            where = "the OpenCL platform that it was exported on" if platform else "OpenCL"
            return {"back_end": text, "device": f"a large enough device of {where}"}
        is_cuda, architecture = device.dialect == "cuda", device.architecture
        capability = architecture.removeprefix("sm_") if is_cuda else 0
        text = filled("gpu.h", is_cuda=int(is_cuda), capability=capability, most_arguments=most)
        return {"back_end": text, "device": f"a GPU of the architecture {architecture}"}

    def _launch(self, compiled: CompiledPass, launch: Launch) -> str:
        kernel, blocks, arguments = launch
        if kernel is None:
            memory, start = self._values[arguments[0].key]
            return f"CLEAR({memory}, {start + arguments[0].constant}, {blocks});"
        if self._device.limits.is_cpu:
            code, arguments = self._cpu_code(kernel), arguments[len(kernel.on_one_thread) :]
        else:
            code = self._gpu_code(compiled)
        self._most_arguments = max(self._most_arguments, len(arguments))
        given = ", ".join(self._argument(compiled, argument) for argument in arguments)
        return f"LAUNCH({self._codes.setdefault(code, len(self._codes))}, {blocks}, {given});"

    def _argument(self, compiled: CompiledPass, argument: Argument) -> str:
        letter, key, constant = argument
        kind = {"f": "SINGLE", "d": "REAL"}.get(letter, "WHOLE")
        if key is None and letter == "P":
            tables: Any = compiled.tables
            assert constant == tables.address, (
                "a kernel's one constant address is that of its tables"
            )
            contents = np.empty(compiled.table_bytes, np.uint8)
            self._device.download(contents, constant)
            return f"AT({self._block(contents.tobytes())}, 0)"
        if key is None:
            return f"{kind}({literal(constant)})"
        value, start = self._values[key]
        if argument.is_real:
            return f"{kind}({value} * {literal(constant)})"
        is_address = key in (WORKSPACE, CONSTANTS) or value in (
            x.name for x in self._interface.pointers
        )
        return f"AT({value}, {start + constant})" if is_address else f"WHOLE({value} + {constant})"

    def _gpu_code(self, compiled: CompiledPass) -> tuple[Any, ...]:
        (text,), entry = compiled.sources, compiled.entry
        assert entry is not None
        code = (
            text.encode() if self._device.dialect == "opencl" else self._device.compile(text).code
        )
        launch = entry.threads, entry.shared_bytes, entry.cluster, int(entry.starts_early)
        return self._blob(code), f'"{entry.name}"', *launch

    def _cpu_code(self, kernel: Any) -> tuple[Any, ...]:
        routines = [self._routine(source) for source, _ in kernel.routines]
        words = kernel.words(routines, _Symbol(self._blob(kernel.tables.memory.bytes.tobytes())))
        text = ", ".join(str(x) if isinstance(x, _Symbol) else f"{x}LL" for x in words)
        name = f"pass{len(self._data)}"
        name = self._data.setdefault(
            text, (name, f"static const int64_t {name}[] = {{{text}}};\n")
        )[0]
        threads = min(kernel.most_threads, self._workers or kernel.most_threads)
        return name, "NULL", threads, kernel.scratch_bytes, 1, 0

    def _routine(self, source: str) -> _Symbol:
        if source not in self._data:
            name = self._object(f"routine{len(self._objects)}", source)
            self._data[source] = name, f"void {name}(void);\n"
        return _Symbol(self._data[source][0])

    def _object(self, suffix: str, source: str) -> str:
        """Compile a routine to an object file, under a symbol of its own, and return that."""
        renamed = source.replace(f"@{ENTRY}(", f"@{self._name}_{suffix}(")
        self._objects[f"NAME_{suffix}.o"] = compile_source(renamed, self._processor()[0]).code
        return f"NAME_{suffix}"

    def _processor(self) -> tuple[Target, str]:
        """Choose the plainest processor that has this one's vectors."""
        triple, name, features = self._device.target.triple, "generic", ""
        if triple.startswith("x86_64"):
            name, features = _X86_LEVELS[self._device.limits.vector_bytes]
        return Target(triple, name, is_for_linker=True), features

    def _blob(self, contents: bytes) -> str:
        if contents not in self._data:
            name = f"data{len(self._data)}"
            self._data[contents] = name, blob(name, contents)
        return self._data[contents][0]

    def _block(self, contents: bytes) -> str:
        """Give the C for the address of memory on the device that holds these bytes."""
        block = self._blob(contents), len(contents)
        return f"plan->memory[{self._blocks.setdefault(block, len(self._blocks))}]"


def _peak(executable: Executable, start: int) -> tuple[int, str, str]:
    """Give the place of a problem's peak, and the least key of each kind that overflows."""
    problem, offset = executable.problem, start + executable.regions[peak.PEAK]
    limit = peak.OVERFLOWS_AT[problem.target.scalar]
    size = partial(peak.peak_of, precision=problem.precision)
    single, double = (
        first + bisect_left(range(first, first + _FINITE_KEYS), limit, key=size)
        for first in (0, peak.DOUBLE_KEY)
    )
    return offset, hex(single), hex(double)
