"""Launches a list of kernels with one native call, on CUDA, HIP and the CPU.

The list is a table of 64-bit words, which a small loop compiled by LLVM walks:

    the count of launches, the address of the counters, and the words of `DriverFunctions`;
    for each launch: its function, blocks, threads, on-chip bytes, and count of arguments;
    for each of its arguments: a rule, a position in the frame, and a constant.

The frame is the loop's one argument. It holds the table's address, the stream (on the CPU, the
thread's scratch), and then the values of this run.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fusefft.counters import COUNTERS
from fusefft.errors import DeviceError
from fusefft.runtime.builtin import builtin
from fusefft.runtime.cpu.compiler import Code, compile_source, host
from fusefft.runtime.device import Argument, Launch
from fusefft.runtime.host import HostArray

MOST_ARGUMENTS = 512

SCRATCH = "thread's scratch"
"""The key by which a CPU kernel asks for the frame's second word."""

OTHER_DEVICE, CAPTURED = -1, -2
"""What the loop returns, besides zero and a driver's status: that it launched nothing because
another device is current, or that it launched everything into a graph that is being captured."""

STARTS_EARLY = 1 << 32
"""Added to a launch's on-chip bytes if its kernel waits for the one before it by itself."""

_PROGRAMMATIC_STREAM_SERIALIZATION = 6

_CONSTANT, _SUM, _DOUBLE_PRODUCT, _FLOAT_PRODUCT = range(4)
_RULES = {"P": _SUM, "q": _SUM, "d": _DOUBLE_PRODUCT, "f": _FLOAT_PRODUCT}
_FORMATS = {"P": "q", "q": "q", "d": "d", "f": "f4x"}


class DriverFunctions(NamedTuple):
    """The addresses of the driver's functions that the loop calls. On the CPU all are zero.

    Attributes:
        expected: What `get_current` must give: CUDA's context, or HIP's number of the device.
        can_capture_default: Whether stream 0 is each thread's own, and so can be captured.
        launch_early: `cuLaunchKernelEx`, if kernels may start before the last one has ended.
    """

    launch_kernel: int = 0
    fill_words: int = 0
    is_capturing: int = 0
    get_current: int = 0
    expected: int = 0
    can_capture_default: int = 0
    launch_early: int = 0


def native_launcher(
    launches: Sequence[Launch], formats: Mapping[Hashable, str], driver: DriverFunctions
) -> Callable[[int, list[Any]], int]:
    """Make ``launch(stream, values)``, which returns zero, a driver's status, or one of ours.

    `formats` has the key of each of the values, in order, with "q" or "d" for its type.
    """
    table = launch_table(launches, formats, driver)
    owners = table, launches, native_loop()
    return builtin(native_loop().address, table.ctypes.data, "".join(formats.values()), owners)


def launch_table(
    launches: Sequence[Launch], formats: Mapping[Hashable, str], driver: DriverFunctions
) -> HostArray:
    """Make the table that `native_loop` walks. It does not keep the launches' kernels alive."""
    positions = {key: position for position, key in enumerate([SCRATCH, *formats], 1)}
    words = [len(launches), ctypes.addressof(COUNTERS), *driver]
    for kernel, blocks, arguments in launches:
        if len(arguments) > MOST_ARGUMENTS and driver.launch_kernel:
            raise DeviceError(
                f"the callbacks have too many params: a kernel takes at most {MOST_ARGUMENTS} "
                "arguments. A fusefft.Table holds many numbers in one"
            )
        function, threads, shared_bytes = (0, 0, 0) if kernel is None else kernel.native
        words += function, blocks, threads, shared_bytes, len(arguments)
        for argument in arguments:
            words += _words_of(argument, positions)
    return np.array(words, np.int64)


def _words_of(argument: Argument, positions: Mapping[Hashable, int]) -> tuple[int, int, int]:
    letter, key, constant = argument
    if key is None:
        return _CONSTANT, 0, _bits(_FORMATS[letter], constant)
    return _RULES[letter], positions[key], _bits("d" if argument.is_real else "q", constant)


def _bits(code: str, number: Any) -> int:
    return number if code == "q" else int(struct.unpack("q", struct.pack(code, number))[0])


@cache
def native_loop() -> Code:
    return Code(compile_source(_SOURCE, host()), "launch")


def load_word(name: str, array: str, index: int | str, kind: str = "i64") -> str:
    """Write the LLVM instructions that load a word of `array` into the variable `name`."""
    address = f"%{name}.at = getelementptr i64, ptr %{array}, i64 {index}"
    return f"{address}\n  %{name} = load {kind}, ptr %{name}.at"


_SOURCE = f"""\
%CUlaunchConfig = type {{[7 x i32], ptr, ptr, i32}}
@early = private constant [9 x i64] [i64 {_PROGRAMMATIC_STREAM_SERIALIZATION}, i64 1{", i64 0" * 7}]

define i32 @launch(ptr %frame) nounwind {{
entry:
  %current = alloca i64
  %capture = alloca i32
  %config = alloca %CUlaunchConfig
  store i64 0, ptr %current
  store i32 0, ptr %capture
  {load_word("table", "frame", 0, "ptr")}
  {load_word("stream", "frame", 1, "ptr")}
  {load_word("count", "table", 0)}
  {load_word("native_calls", "table", 1, "ptr")}
  {load_word("launch_kernel", "table", 2, "ptr")}
  {load_word("fill_words", "table", 3, "ptr")}
  {load_word("is_capturing", "table", 4, "ptr")}
  {load_word("get_current", "table", 5, "ptr")}
  {load_word("expected", "table", 6)}
  {load_word("can_capture_default", "table", 7)}
  {load_word("launch_early", "table", 8, "ptr")}
  %first = getelementptr i64, ptr %table, i64 9
  %launches = getelementptr i64, ptr %native_calls, i64 1
  %is_cpu = icmp eq ptr %launch_kernel, null
  br i1 %is_cpu, label %start, label %check_device
check_device:
  call i32 %get_current(ptr %current)
  %found = load i64, ptr %current
  %is_current = icmp eq i64 %found, %expected
  br i1 %is_current, label %check_stream, label %other_device
other_device:
  ret i32 {OTHER_DEVICE}
check_stream:
  %handle = ptrtoint ptr %stream to i64
  %either = or i64 %handle, %can_capture_default
  %can_capture = icmp ne i64 %either, 0
  br i1 %can_capture, label %check_capture, label %start
check_capture:
  call i32 %is_capturing(ptr %stream, ptr %capture)
  br label %start
start:
  atomicrmw add ptr %native_calls, i64 1 monotonic
  br label %next_launch
next_launch:
  %done = phi i64 [0, %start], [%next_done, %launched]
  %launch = phi ptr [%first, %start], [%argument, %launched]
  %is_finished = icmp eq i64 %done, %count
  br i1 %is_finished, label %finished, label %read_launch
read_launch:
  {load_word("function", "launch", 0, "ptr")}
  {load_word("blocks", "launch", 1)}
  {load_word("threads", "launch", 2)}
  {load_word("shared", "launch", 3)}
  {load_word("arity", "launch", 4)}
  %first_argument = getelementptr i64, ptr %launch, i64 5
  %stack = call ptr @llvm.stacksave.p0()
  %words = alloca i64, i64 %arity
  %pointers = alloca ptr, i64 %arity
  br label %next_argument
next_argument:
  %number = phi i64 [0, %read_launch], [%next_number, %read_argument]
  %argument = phi ptr [%first_argument, %read_launch], [%following, %read_argument]
  %is_complete = icmp eq i64 %number, %arity
  br i1 %is_complete, label %choose, label %read_argument
read_argument:
  {load_word("rule", "argument", 0)}
  {load_word("position", "argument", 1)}
  {load_word("constant", "argument", 2)}
  {load_word("value", "frame", "%position")}
  %sum = add i64 %value, %constant
  %is_constant = icmp eq i64 %rule, {_CONSTANT}
  %is_real = icmp uge i64 %rule, {_DOUBLE_PRODUCT}
  %is_float = icmp eq i64 %rule, {_FLOAT_PRODUCT}
  ; An address read as a real is subnormal, and multiplying those is slow.
  %value.real = select i1 %is_real, i64 %value, i64 0
  %constant.real = select i1 %is_real, i64 %constant, i64 0
  %left = bitcast i64 %value.real to double
  %right = bitcast i64 %constant.real to double
  %product = fmul double %left, %right
  %double = bitcast double %product to i64
  %rounded = fptrunc double %product to float
  %rounded.bits = bitcast float %rounded to i32
  %float = zext i32 %rounded.bits to i64
  %real = select i1 %is_float, i64 %float, i64 %double
  %whole = select i1 %is_constant, i64 %constant, i64 %sum
  %word = select i1 %is_real, i64 %real, i64 %whole
  %word.at = getelementptr i64, ptr %words, i64 %number
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %number
  store i64 %word, ptr %word.at
  store ptr %word.at, ptr %pointer.at
  %next_number = add i64 %number, 1
  %following = getelementptr i64, ptr %argument, i64 3
  br label %next_argument
choose:
  %is_fill = icmp eq ptr %function, null
  br i1 %is_fill, label %fill, label %kernel
fill:
  %address = load i64, ptr %words
  %fill.status = call i32 %fill_words(i64 %address, i32 0, i64 %blocks, ptr %stream)
  br label %check
kernel:
  atomicrmw add ptr %launches, i64 1 monotonic
  br i1 %is_cpu, label %on_cpu, label %on_gpu
on_cpu:
  call i32 %function(ptr %words)
  br label %check
on_gpu:
  %grid = trunc i64 %blocks to i32
  %block = trunc i64 %threads to i32
  %bytes = trunc i64 %shared to i32
  %is_early = icmp uge i64 %shared, {STARTS_EARLY}
  br i1 %is_early, label %early, label %in_turn
early:
  %with.grid = insertvalue %CUlaunchConfig
      {{[7 x i32] [{", ".join(["i32 1"] * 7)}], ptr null, ptr @early, i32 1}}, i32 %grid, 0, 0
  %with.block = insertvalue %CUlaunchConfig %with.grid, i32 %block, 0, 3
  %with.bytes = insertvalue %CUlaunchConfig %with.block, i32 %bytes, 0, 6
  %with.stream = insertvalue %CUlaunchConfig %with.bytes, ptr %stream, 1
  store %CUlaunchConfig %with.stream, ptr %config
  %early.status = call i32 %launch_early(ptr %config, ptr %function, ptr %pointers, ptr null)
  br label %check
in_turn:
  %gpu.status = call i32 %launch_kernel(ptr %function, i32 %grid, i32 1, i32 1,
      i32 %block, i32 1, i32 1, i32 %bytes, ptr %stream, ptr %pointers, ptr null)
  br label %check
check:
  %status = phi i32 [%fill.status, %fill], [0, %on_cpu],
      [%early.status, %early], [%gpu.status, %in_turn]
  call void @llvm.stackrestore.p0(ptr %stack)
  %has_failed = icmp ne i32 %status, 0
  br i1 %has_failed, label %failed, label %launched
launched:
  %next_done = add i64 %done, 1
  br label %next_launch
failed:
  ret i32 %status
finished:
  %capturing = load i32, ptr %capture
  %is_captured = icmp ne i32 %capturing, 0
  %outcome = select i1 %is_captured, i32 {CAPTURED}, i32 0
  ret i32 %outcome
}}

declare ptr @llvm.stacksave.p0()
declare void @llvm.stackrestore.p0(ptr)
"""
