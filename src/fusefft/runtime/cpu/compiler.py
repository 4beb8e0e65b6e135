"""LLVM IR to machine code, and machine code into this process."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from fusefft.errors import DeviceError
from fusefft.runtime import disk_cache
from fusefft.runtime.cpu import symbols
from fusefft.runtime.device import Binary
from fusefft.runtime.fork import delaying_forks

_OPTIMISATION = 2

# LLVM's schedulers undo the printer's order, and a large butterfly then spills three times as much.
_SKIPPED = ("enable-misched", "enable-post-misched")
_LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
COMPILER = f"LLVM {_LLVM_VERSION} -O{_OPTIMISATION}, through llvmlite {llvmlite.__version__}"

_using_llvm = threading.RLock()


@dataclass(frozen=True)
class Target:
    """A processor, in LLVM's terms.

    Attributes:
        is_for_linker: Whether the code is for a system's linker, and not for this process.
    """

    triple: str
    name: str
    features: str = ""
    is_for_linker: bool = False

    @property
    def vector_bytes(self) -> int:
        features = set(self.features.split(","))
        return 64 if "+avx512f" in features else 32 if {"+avx2", "+f16c"} <= features else 16


@cache
def host() -> Target:
    with _using_llvm:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every system; the name then implies the features
            features = ""
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def compile_source(source: str, target: Target) -> Binary:
    """Compile an object file, through the disk cache."""

    def produce() -> Binary:
        with _using_llvm, llvm.create_context() as context:
            machine = _compiling_machine(target)
            try:
                with llvm.parse_assembly(source, context) as module:
                    module.triple, module.data_layout = target.triple, str(machine.target_data)
                    module.verify()
                    with _without(_SKIPPED):
                        return Binary(machine.emit_object(module))
            except RuntimeError as error:
                raise DeviceError(f"LLVM could not compile a routine: {error}") from error

    key = [COMPILER, *_SKIPPED, repr(target), source]
    return disk_cache.fetch(key, produce)


@contextmanager
def _without(options: Sequence[str]) -> Iterator[None]:
    """Turn passes off, and on again: the options are the process's, and Numba may share them."""
    for option in options:
        llvm.set_option("fusefft", f"-{option}=false")
    try:
        yield
    finally:
        for option in options:
            llvm.set_option("fusefft", f"-{option}=true")


class Code:
    """A function that stays loaded as long as this object lives."""

    def __init__(self, binary: Binary, name: str) -> None:
        with _using_llvm:
            empty, machine = llvm.parse_assembly(""), _machine(Target(host().triple, ""))
            engine = llvm.create_mcjit_compiler(empty, machine)  # it owns both
            weakref.finalize(self, _unload, engine).atexit = False
            self._engine = engine  # at exit the finalizers are dropped, but a thread may spin here
            symbols.resolve(binary.code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(binary.code))
            engine.finalize_object()
            self.address: int = engine.get_function_address(name)
        if not self.address:
            raise DeviceError(f"the compiled code has no function {name!r}")


def _unload(engine: Any) -> None:
    with delaying_forks(), _using_llvm:
        engine.close()


@cache
def _start_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _start_llvm()
    placing = {"reloc": "pic", "codemodel": "small"} if target.is_for_linker else {"jit": True}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.name, features=target.features, opt=_OPTIMISATION, **placing
    )


_compiling_machine = cache(_machine)
