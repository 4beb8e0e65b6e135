"""Makes a Python built-in of a native function that takes one array of 64-bit words.

Packing the words with `struct` and calling through `ctypes` takes a fifth of a small transform.
This uses only functions of CPython's stable ABI.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from fusefft.runtime.cpu.compiler import Code, compile_source, host

_FAST_CALL = 0x80
_IMPORTED = (
    *("PyBytes_AsString", "PyList_GetItem", "PyLong_AsLongLong", "PyFloat_AsDouble"),
    *("PyErr_Occurred", "PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong"),
)

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Self(bytes):
    """What the built-in is bound to: its three words and its formats, and what they point at."""

    owners: object


def builtin(
    function: int, first: int, formats: str, owner: object
) -> Callable[[int, list[Any]], int]:
    """Make ``call(second, values)``, which runs `function` on the words `first, second, *values`.

    The function runs outside the GIL. `formats` has "q" or "d" for each of the values, and `owner`
    lives as long as the built-in.
    """
    definition, code = _definition()
    bound = _Self(struct.pack("3q", function, first, len(formats)) + formats.encode())
    bound.owners = owner, definition, code
    call: Callable[[int, list[Any]], int] = _new_function(ctypes.byref(definition), bound, None)
    return call


@cache
def _definition() -> tuple[_MethodDefinition, Code]:
    for name in _IMPORTED:  # LLVM does not find them by itself on every system
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    code = Code(compile_source(_SOURCE, host()), "call")
    return _MethodDefinition(b"launch", code.address, _FAST_CALL, None), code


_SOURCE = f"""\
define ptr @call(ptr %self, ptr %arguments, i64 %argument_count) nounwind {{
entry:
  %head = call ptr @PyBytes_AsString(ptr %self)
  %first.at = getelementptr i64, ptr %head, i64 1
  %count.at = getelementptr i64, ptr %head, i64 2
  %formats = getelementptr i64, ptr %head, i64 3
  %values.at = getelementptr ptr, ptr %arguments, i64 1
  %function = load ptr, ptr %head
  %first = load i64, ptr %first.at
  %count = load i64, ptr %count.at
  %second.object = load ptr, ptr %arguments
  %values = load ptr, ptr %values.at
  %second = call i64 @PyLong_AsLongLong(ptr %second.object)
  %length = add i64 %count, 2
  %words = alloca i64, i64 %length
  %second.at = getelementptr i64, ptr %words, i64 1
  %rest = getelementptr i64, ptr %words, i64 2
  store i64 %first, ptr %words
  store i64 %second, ptr %second.at
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %integer], [%following, %real]
  %is_complete = icmp eq i64 %number, %count
  br i1 %is_complete, label %check, label %fetch
fetch:
  %following = add i64 %number, 1
  %word.at = getelementptr i64, ptr %rest, i64 %number
  %format.at = getelementptr i8, ptr %formats, i64 %number
  %format = load i8, ptr %format.at
  %item = call ptr @PyList_GetItem(ptr %values, i64 %number)
  %is_missing = icmp eq ptr %item, null
  br i1 %is_missing, label %raise, label %convert
convert:
  %is_real = icmp eq i8 %format, {ord("d")}
  br i1 %is_real, label %real, label %integer
real:
  %double = call double @PyFloat_AsDouble(ptr %item)
  store double %double, ptr %word.at
  br label %next
integer:
  %whole = call i64 @PyLong_AsLongLong(ptr %item)
  store i64 %whole, ptr %word.at
  br label %next
check:
  %error = call ptr @PyErr_Occurred()
  %has_failed = icmp ne ptr %error, null
  br i1 %has_failed, label %raise, label %run
raise:
  ret ptr null
run:
  %state = call ptr @PyEval_SaveThread()
  %status = call i32 %function(ptr %words)
  call void @PyEval_RestoreThread(ptr %state)
  %wide = sext i32 %status to i64
  %result = call ptr @PyLong_FromLongLong(i64 %wide)
  ret ptr %result
}}

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i64 @PyLong_AsLongLong(ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromLongLong(i64)
"""
