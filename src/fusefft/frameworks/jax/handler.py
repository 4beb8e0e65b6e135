"""The native functions that XLA calls. LLVM compiles them, so no C compiler is needed.

They follow version 0.3 of XLA's foreign function interface, whose structures they read as arrays of
64-bit words. A call's one attribute is such an array too: whether it is on a GPU, its program's
key, and its scalars. The handler finds the program by that key, and gives the launcher a frame of
the operands' addresses, the results' addresses and the scalars.

An executable thus holds no address, and can be cached on disk. It may run at any later time, even
while the interpreter exits, so no program is ever unloaded.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import jax
import llvmlite.binding as llvm

from fusefft.runtime.cpu.compiler import Code, compile_source, host
from fusefft.runtime.launcher import load_word

TARGET = "fusefft"

# The places of fields, in words: of a call's frame, of XLA's table of functions, and of a buffer.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS, _ATTRIBUTES = 1, 2, 3, 7, 12, 20
_CREATE_ERROR, _DESTROY_ERROR, _GET_STREAM, _SCHEDULE, _GET_ORDINAL = 6, 8, 10, 17, 23
_DATA = 3

_METADATA_EXTENSION, _INTERNAL_ERROR = 1, 13
_UNKNOWN = "fusefft has not lowered this computation in this process, for this device"

_newest = ctypes.c_void_p()
"""The head of a list of entries: the next one, a key, a function, its table, and its message."""

_kept: list[Any] = [_newest]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))


def add_program(key: int, function: int, table: int, message: Any, owner: object) -> None:
    """Have a call with this key run `function` on a frame that starts with `table`.

    On a GPU, the key of an entry is the call's plus the number of the device. If the function
    returns other than zero, the call fails with the text in the buffer `message`.
    """
    _register()
    entry = (ctypes.c_int64 * 5)(
        _newest.value or 0, key, function, table, ctypes.addressof(message)
    )
    _kept.append((entry, message, owner))
    _newest.value = ctypes.addressof(entry)


@cache
def _register() -> None:
    llvm.add_symbol("fusefft_newest", ctypes.addressof(_newest))
    _kept.append(code := Code(compile_source(_HANDLER, host()), "handle"))
    for platform in ("cpu", "CUDA"):
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(code.address), platform)


@cache
def sharing_function() -> int:
    """Give the address of a function that runs a CPU pass on XLA's threads.

    Its words are XLA's frame, the address of the loop in `llvm_driver`, the bytes from one thread's
    scratch to the next, a count of words, and those words, which are the loop's.
    """
    _kept.append(code := Code(compile_source(_SHARE, host()), "share"))
    return code.address


def _call_xla(name: str, function: int, *fields: str) -> str:
    """Write a call of one of XLA's functions, on a structure `name` of these fields."""
    words = [f"i64 {8 * (2 + len(fields))}", "i64 0", *fields]
    stores = [
        f"%{name}.{n} = getelementptr i64, ptr %{name}, i64 {n}\n  store {word}, ptr %{name}.{n}"
        for n, word in enumerate(words)
    ]
    find = load_word(f"{name}.function", "api", function, "ptr")
    call = f"%{name}.error = call ptr %{name}.function(ptr %{name})"
    return "\n  ".join([f"%{name} = alloca [{len(words)} x i64]", *stores, find, call])


_HANDLER = f"""\
@fusefft_newest = external global ptr
@unknown = private constant [{len(_UNKNOWN) + 1} x i8] c"{_UNKNOWN}\\00"

define ptr @handle(ptr %call) nounwind {{
entry:
  {load_word("extension", "call", _EXTENSION, "ptr")}
  %is_extended = icmp ne ptr %extension, null
  br i1 %is_extended, label %read_extension, label %read_call
read_extension:
  {load_word("kind", "extension", 1, "i32")}
  %is_query = icmp eq i32 %kind, {_METADATA_EXTENSION}
  br i1 %is_query, label %describe, label %read_call
describe:
  ; The version's size, no extension, its major and minor numbers, and no traits.
  {load_word("metadata", "extension", 3, "ptr")}
  %version = getelementptr i64, ptr %metadata, i64 1
  store {{i64, ptr, i32, i32, i32}} {{i64 24, ptr null, i32 0, i32 3, i32 0}}, ptr %version
  ret ptr null
read_call:
  {load_word("api", "call", _API, "ptr")}
  {load_word("context", "call", _CONTEXT, "ptr")}
  {load_word("attributes", "call", _ATTRIBUTES, "ptr")}
  {load_word("attribute", "attributes", 0, "ptr")}
  {load_word("word_count", "attribute", 1)}
  {load_word("words", "attribute", 2, "ptr")}
  {load_word("is_gpu", "words", 0, "i1")}
  {load_word("key", "words", 1)}
  br i1 %is_gpu, label %find_stream, label %fill_frame
find_stream:
  {_call_xla("get_stream", _GET_STREAM, "ptr %context", "ptr null")}
  %stream = load ptr, ptr %get_stream.3
  {_call_xla("get_ordinal", _GET_ORDINAL, "ptr %context", "i64 0")}
  %ordinal = load i64, ptr %get_ordinal.3
  %gpu_key = add i64 %key, %ordinal
  %lacks_stream = icmp ne ptr %get_stream.error, null
  %error = select i1 %lacks_stream, ptr %get_stream.error, ptr %get_ordinal.error
  %has_error = icmp ne ptr %error, null
  br i1 %has_error, label %pass_on, label %fill_frame
pass_on:
  ret ptr %error
fill_frame:
  %wanted = phi i64 [%key, %read_call], [%gpu_key, %find_stream]
  %second = phi ptr [%call, %read_call], [%stream, %find_stream]
  {load_word("operand_count", "call", _OPERANDS)}
  {load_word("result_count", "call", _RESULTS)}
  %buffer_count = add i64 %operand_count, %result_count
  %frame_words = add i64 %buffer_count, %word_count
  %frame = alloca i64, i64 %frame_words
  %second.at = getelementptr i64, ptr %frame, i64 1
  store ptr %second, ptr %second.at
  %operands.to = getelementptr i64, ptr %frame, i64 2
  %results.to = call ptr @copy_addresses(ptr %operands.to, ptr %operand_count.at)
  %scalars.to = call ptr @copy_addresses(ptr %results.to, ptr %result_count.at)
  %scalars = getelementptr i64, ptr %words, i64 2
  %scalar_count = sub i64 %word_count, 2
  %scalar_bytes = mul i64 %scalar_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %scalars.to, ptr %scalars, i64 %scalar_bytes, i1 false)
  br label %search
search:
  %link = phi ptr [@fusefft_newest, %fill_frame], [%program, %compare]
  %program = load atomic ptr, ptr %link acquire, align 8
  %is_end = icmp eq ptr %program, null
  br i1 %is_end, label %fail, label %compare
compare:
  {load_word("found", "program", 1)}
  %is_found = icmp eq i64 %found, %wanted
  br i1 %is_found, label %run, label %search
run:
  {load_word("function", "program", 2, "ptr")}
  {load_word("table", "program", 3)}
  {load_word("failure", "program", 4, "ptr")}
  store i64 %table, ptr %frame
  %status = call i32 %function(ptr %frame)
  %has_failed = icmp ne i32 %status, 0
  br i1 %has_failed, label %fail, label %succeed
succeed:
  ret ptr null
fail:
  %message = phi ptr [@unknown, %search], [%failure, %run]
  {_call_xla("create", _CREATE_ERROR, "ptr %message", f"i64 {_INTERNAL_ERROR}")}
  ret ptr %create.error
}}

; Takes XLA's count of buffers, their kinds and the buffers. Returns the end of what it wrote.
define internal ptr @copy_addresses(ptr %start, ptr %list) nounwind {{
entry:
  {load_word("count", "list", 0)}
  {load_word("buffers", "list", 2, "ptr")}
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %copy]
  %to = getelementptr i64, ptr %start, i64 %number
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %done, label %copy
copy:
  {load_word("buffer", "buffers", "%number", "ptr")}
  {load_word("address", "buffer", _DATA)}
  store i64 %address, ptr %to
  %following = add i64 %number, 1
  br label %next
done:
  ret ptr %to
}}

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""

# A job is on the heap, since XLA may start a task long after the pass has ended. Its words are
# those of `share`, the threads that have yet to leave it, the seats taken, and the threads at work
# plus _CLOSED once the caller has found no tile left. The tiles' counter lies apart from these.
_CLOSED = 1 << 32

_SHARE = f"""\
define i32 @share(ptr %words) nounwind {{
entry:
  {load_word("call", "words", 0, "ptr")}
  {load_word("threads", "words", 5)}
  {load_word("api", "call", _API, "ptr")}
  {load_word("context", "call", _CONTEXT, "ptr")}
  %job = call ptr @calloc(i64 24, i64 8)
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %start, label %fail
fail:
  ret i32 1
start:
  %users = getelementptr i64, ptr %job, i64 1
  %working = getelementptr i64, ptr %job, i64 3
  store ptr %words, ptr %job
  store i64 %threads, ptr %users
  br label %next_thread
next_thread:
  %number = phi i64 [1, %start], [%following, %schedule], [%following, %unscheduled]
  %following = add i64 %number, 1
  %is_last = icmp eq i64 %number, %threads
  br i1 %is_last, label %join, label %schedule
schedule:
  {_call_xla("task", _SCHEDULE, "ptr %context", "ptr @assist", "ptr %job")}
  %is_scheduled = icmp eq ptr %task.error, null
  br i1 %is_scheduled, label %next_thread, label %unscheduled
unscheduled:
  {_call_xla("destroy", _DESTROY_ERROR, "ptr %task.error")}
  call void @leave(ptr %job)
  br label %next_thread
join:
  call void @work(ptr %job)
  atomicrmw add ptr %working, i64 {_CLOSED} acq_rel
  br label %wait
wait:
  %state = load atomic i64, ptr %working acquire, align 8
  %is_idle = icmp eq i64 %state, {_CLOSED}
  br i1 %is_idle, label %done, label %wait
done:
  call void @leave(ptr %job)
  ret i32 0
}}

define internal void @assist(ptr %job) nounwind {{
entry:
  %working = getelementptr i64, ptr %job, i64 3
  %state = atomicrmw add ptr %working, i64 1 acq_rel
  %is_open = icmp ult i64 %state, {_CLOSED}
  br i1 %is_open, label %open, label %done
open:
  call void @work(ptr %job)
  br label %done
done:
  atomicrmw sub ptr %working, i64 1 acq_rel
  call void @leave(ptr %job)
  ret void
}}

; Runs the loop on a copy of its words, with this thread's scratch and the job's counter.
define internal void @work(ptr %job) nounwind {{
entry:
  {load_word("words", "job", 0, "ptr")}
  {load_word("loop", "words", 1, "ptr")}
  {load_word("stride", "words", 2)}
  {load_word("count", "words", 3)}
  %given = getelementptr i64, ptr %words, i64 4
  %own = alloca i64, i64 %count
  %nbytes = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %own, ptr %given, i64 %nbytes, i1 false)
  %seats = getelementptr i64, ptr %job, i64 2
  %seat = atomicrmw add ptr %seats, i64 1 monotonic
  {load_word("first", "own", 2)}
  %offset = mul i64 %seat, %stride
  %unaligned = add i64 %first, %offset
  %scratch = and i64 %unaligned, -64
  store i64 %scratch, ptr %first.at
  %counter = getelementptr i64, ptr %job, i64 12
  %counter.at = getelementptr i64, ptr %own, i64 3
  store ptr %counter, ptr %counter.at
  call i32 %loop(ptr %own)
  ret void
}}

define internal void @leave(ptr %job) nounwind {{
entry:
  %users = getelementptr i64, ptr %job, i64 1
  %before = atomicrmw sub ptr %users, i64 1 acq_rel
  %is_last = icmp eq i64 %before, 1
  br i1 %is_last, label %free, label %done
free:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}}

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""
