"""Shares a pass among threads, which start when first needed and run outside the GIL.

Waking a thread through Python takes as long as a pass over a megabyte. So one that has finished
spins for a moment in native code, where it can take up the next pass by itself.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int64, c_void_p
from functools import cache
from typing import Any

from fusefft.runtime.cpu.compiler import Code, compile_source, host
from fusefft.runtime.fork import delaying_forks
from fusefft.runtime.host import HostMemory

UNLIMITED = -1

# The words of the board on which a pass is posted. The state has the free seats in its lower half,
# and the threads at work in its upper one. The counter of tiles has a cache line to itself.
_WORDS = {"state": 0, "driver": 1, "run": 2, "bytes": 3, "needed": 4, "yield": 5, "counter": 16}
_AT_WORK = 1 << 32
_PAST_EVERY_TILE = 1 << 62
_SPINS = 400  # about 0.2 ms. Each offers the core to other threads, as the machine may be full.

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
_TileLoop = ctypes.CFUNCTYPE(ctypes.c_int, c_char_p)


class _Scratch(threading.local):
    """Each thread's own tile. It holds nothing between two runs of tiles."""

    memory = HostMemory(0)
    place = 0, memory.address
    """Its bytes and its address, which a small call reads at one go."""

    def reserve(self, nbytes: int) -> HostMemory:
        if nbytes > self.place[0]:
            memory = HostMemory(nbytes)
            memory.bytes.fill(0)  # idle lanes compute on it, and subnormals are slow
            self.memory, self.place = memory, (nbytes, memory.address)
        return self.memory


THREAD_SCRATCH = _Scratch()
scratch = THREAD_SCRATCH.reserve


class _Pool:
    """Serves one caller at a time. Meanwhile any other works alone."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start over with no threads, as a forked child must."""
        self.memory = HostMemory(256)
        self.memory.bytes.fill(0)
        self.board = self.memory.bytes.data.cast("q")
        self.board[_WORDS["yield"]] = ctypes.cast(_yield, c_void_p).value or 0
        self.in_use, self._lock = threading.Lock(), threading.Lock()
        self._posted = threading.Condition(self._lock)
        self._size = self._sleeping = 0

    def wake(self, count: int) -> None:
        """See that so many threads look at the board."""
        if (missing := count - self._size + self._sleeping) > 0:
            with self._lock:
                self._posted.notify(missing)
        with suppress(RuntimeError):  # the system has no more, or the interpreter is exiting
            while self._size < count:
                threading.Thread(target=self._serve, name="fusefft", daemon=True).start()
                self._size += 1

    def _serve(self) -> None:
        while True:
            with self._lock:
                self._sleeping += 1
                self._posted.wait_for(lambda: self.board[_WORDS["state"]] % _AT_WORK)
                self._sleeping -= 1
            try:
                scratch(self.board[_WORDS["needed"]])
            except MemoryError:  # the others do its share
                time.sleep(0.01)
            _native()["serve"](self.memory.address, *THREAD_SCRATCH.place)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget)


def share(driver: int, pack: Callable[[int, int], bytes], scratch_bytes: int, threads: int) -> None:
    """Run a pass to its end, here and on up to `threads - 1` other threads.

    `driver` is the address of `llvm_driver`'s loop, and `pack(scratch, counter)` its argument.
    The caller comes back to Python now and then, so that Ctrl-C is heard. However this returns,
    no thread touches the arrays afterwards.
    """
    own, take_tiles, native = scratch(scratch_bytes), _TileLoop(driver), threads > 1 and _native()
    if not native or not _pool.in_use.acquire(blocking=False):
        counter = c_int64()
        run = pack(own.address, ctypes.addressof(counter))
        while take_tiles(run):
            pass
        return
    board = _pool.memory.address
    try:
        run = pack(own.address, board + 8 * _WORDS["counter"])
        native["post"](board, driver, run, len(run), scratch_bytes, threads - 1)
        _pool.wake(threads - 1)
        while take_tiles(run):
            pass
    finally:
        interruption = None
        while True:
            try:
                while native["close"](board):
                    time.sleep(0)
                break
            except BaseException as error:  # from a signal's handler
                interruption = error
        _pool.in_use.release()
        if interruption:
            raise interruption


@cache
def _native() -> dict[str, Any]:
    arguments = {
        "post": (c_int64, c_char_p, c_int64, c_int64, c_int64),
        "serve": (c_int64, c_int64),
        "close": (),
    }
    with delaying_forks():
        binary, functions = compile_source(_SOURCE, host()), {}
        for name, types in arguments.items():
            code = Code(binary, f"fusefft_{name}")
            functions[name] = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, *types)(code.address)
            functions[name].code = code  # type: ignore[attr-defined]
    return functions


_PLACES = "\n  ".join(
    f"%{name}.at = getelementptr i64, ptr %board, i64 {word}" for name, word in _WORDS.items()
)
_SPIN = f"""%yield = load ptr, ptr %yield.at
  call i32 %yield()
  %more_spins = add i64 %spins, 1
  %is_patient = icmp ult i64 %more_spins, {_SPINS}"""

_SOURCE = f"""\
define i32 @fusefft_post(
    ptr %board, ptr %driver, ptr %run, i64 %bytes, i64 %needed, i64 %seats) nounwind {{
  {_PLACES}
  store ptr %driver, ptr %driver.at
  store ptr %run, ptr %run.at
  store i64 %bytes, ptr %bytes.at
  store atomic i64 %needed, ptr %needed.at monotonic, align 8
  store i64 0, ptr %counter.at
  store atomic i64 %seats, ptr %board seq_cst, align 8
  ret i32 0
}}

; Takes the seats and the tiles away, and returns whether a thread is still at work a moment later.
define i32 @fusefft_close(ptr %board) nounwind {{
entry:
  {_PLACES}
  store atomic i64 {_PAST_EVERY_TILE}, ptr %counter.at monotonic, align 8
  atomicrmw and ptr %board, i64 {-_AT_WORK} seq_cst
  br label %look
look:
  %spins = phi i64 [0, %entry], [%more_spins, %wait]
  %state = load atomic i64, ptr %board acquire, align 8
  %is_empty = icmp eq i64 %state, 0
  br i1 %is_empty, label %empty, label %wait
wait:
  {_SPIN}
  br i1 %is_patient, label %look, label %busy
empty:
  ret i32 0
busy:
  ret i32 1
}}

; Joins each pass that is posted. It returns when none comes, or one needs more scratch.
define i32 @fusefft_serve(ptr %board, i64 %room, i64 %scratch) nounwind {{
entry:
  {_PLACES}
  br label %look
look:
  %spins = phi i64 [0, %entry], [%more_spins, %wait], [0, %sit], [0, %leave]
  %state = load atomic i64, ptr %board acquire, align 8
  %seats = and i64 %state, {_AT_WORK - 1}
  %is_full = icmp eq i64 %seats, 0
  br i1 %is_full, label %wait, label %measure
wait:
  {_SPIN}
  br i1 %is_patient, label %look, label %done
measure:
  %wanted = load atomic i64, ptr %needed.at monotonic, align 8
  %may_fit = icmp ule i64 %wanted, %room
  br i1 %may_fit, label %sit, label %done
sit:
  %seated = add i64 %state, {_AT_WORK - 1}
  %outcome = cmpxchg ptr %board, i64 %state, i64 %seated acq_rel monotonic
  %is_seated = extractvalue {{i64, i1}} %outcome, 1
  br i1 %is_seated, label %measure_again, label %look
measure_again:  ; the seat may be a later pass's
  %needed = load atomic i64, ptr %needed.at monotonic, align 8
  %fits = icmp ule i64 %needed, %room
  br i1 %fits, label %work, label %leave
work:
  call void @take_tiles(ptr %board, i64 %scratch)
  br label %leave
leave:
  atomicrmw sub ptr %board, i64 {_AT_WORK} release
  br label %look
done:
  ret i32 0
}}

; Runs the driver on a copy of the caller's words, with its own scratch and no end to its turn.
define internal void @take_tiles(ptr %board, i64 %scratch) noinline nounwind {{
entry:
  {_PLACES}
  %driver = load ptr, ptr %driver.at
  %run = load ptr, ptr %run.at
  %bytes = load i64, ptr %bytes.at
  %own = alloca i8, i64 %bytes, align 8
  br label %copy
copy:
  %byte = phi i64 [0, %entry], [%next_byte, %copy]
  %from = getelementptr i8, ptr %run, i64 %byte
  %to = getelementptr i8, ptr %own, i64 %byte
  %word = load i64, ptr %from, align 1
  store i64 %word, ptr %to
  %next_byte = add i64 %byte, 8
  %goes_on = icmp ult i64 %next_byte, %bytes
  br i1 %goes_on, label %copy, label %start
start:
  %scratch.at = getelementptr i64, ptr %own, i64 2
  %enough.at = getelementptr i64, ptr %own, i64 4
  store i64 %scratch, ptr %scratch.at
  store i64 {UNLIMITED}, ptr %enough.at
  call i32 %driver(ptr %own)
  ret void
}}
"""
