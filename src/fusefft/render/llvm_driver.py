"""The one loop that runs every pass on a CPU: for each tile, call a list of routines.

A pass is an array of 64-bit words:

    tiles, the fewest and the most tiles to a claim, rank, values, steps,
    for each dimension of the grid of tiles, fastest first: its extent and its two strides,
    for each step: the routine's address, the count of its argument words, and those words.

The driver's one argument, as each costs a call from Python a tenth of its time, is more words:

    the pass, the count of threads, this thread's scratch, the counter (zero for a private one),
    how many tiles are enough before it returns, and the run's values.

A thread keeps a frame of words that its routines read: zero, its scratch's address, where this
tile and the next lie in the source and the target, the tile's coordinates, and the run's values,
of which the first two are the source and the target. Threads claim tiles from a shared counter,
and which thread takes a tile changes nothing.

A claim is half of a thread's even share of what is left. Long runs keep the tile that is fetched
ahead, and the cache lines that neighbours share, on one core; short ones let all end together.
"""

from __future__ import annotations

from collections.abc import Sequence

ZERO_SLOT, SCRATCH_SLOT, TILE_SLOTS, NEXT_TILE_SLOTS, FIRST_COORDINATE_SLOT = 0, 1, 2, 4, 6
RUN_FORMAT = "5q"
"""The words before the run's values, for `struct`."""


def head_words(
    tiles: int, claims: tuple[int, int], grid: Sequence[Sequence[int]], values: int, steps: int
) -> list[int]:
    """List a pass's words up to its steps. It has at least one step and one dimension."""
    return [tiles, *claims, len(grid), values, steps, *(word for each in grid for word in each)]


def step_words(steps: Sequence[tuple[int, Sequence[int]]]) -> list[int]:
    return [word for address, arguments in steps for word in (address, len(arguments), *arguments)]


def _word(name: str, array: str, index: int, kind: str = "i64") -> str:
    place = f"%{name}.at = getelementptr i64, ptr %{array}, i64 {index}"
    return f"{place}\n  %{name} = load {kind}, ptr %{name}.at"


def _set(slot: int, value: str) -> str:
    place = f"%slot{slot} = getelementptr i64, ptr %frame, i64 {slot}"
    return f"{place}\n  store i64 {value}, ptr %slot{slot}"


ITEM_SOURCE = f"""\
; A routine that runs one item of another pass: its arguments are the driver's address, the place in
; the frame of that pass's run, and its tiles to an item, which are also its tiles to a claim.
define void @routine(ptr %arguments, ptr %frame) nounwind {{
  {_word("driver", "arguments", 0, "ptr")}
  {_word("place", "arguments", 1)}
  {_word("tiles", "arguments", 2)}
  {_word("item", "frame", FIRST_COORDINATE_SLOT)}
  {_word("scratch", "frame", SCRATCH_SLOT)}
  %counter = alloca i64
  %first = mul i64 %item, %tiles
  store i64 %first, ptr %counter
  %run = getelementptr i64, ptr %frame, i64 %place
  %own_scratch = getelementptr i64, ptr %run, i64 2
  %own_counter = getelementptr i64, ptr %run, i64 3
  store i64 %scratch, ptr %own_scratch
  store ptr %counter, ptr %own_counter
  %is_paused = call i32 %driver(ptr %run)
  ret void
}}
"""

SOURCE = f"""\
; Returns whether tiles may be left.
define i32 @routine(ptr %run) nounwind {{
entry:
  {_word("program", "run", 0, "ptr")}
  {_word("threads", "run", 1)}
  {_word("scratch", "run", 2)}
  {_word("shared", "run", 3, "ptr")}
  {_word("enough", "run", 4)}
  %values = getelementptr i64, ptr %run, i64 5
  %own = alloca i64
  store i64 0, ptr %own
  %alone = icmp eq ptr %shared, null
  %counter = select i1 %alone, ptr %own, ptr %shared
  {_word("tiles", "program", 0)}
  {_word("fewest", "program", 1)}
  {_word("most", "program", 2)}
  {_word("rank", "program", 3)}
  {_word("count", "program", 4)}
  {_word("steps", "program", 5)}
  %halves = shl i64 %threads, 1
  %varying = add i64 %count, %rank
  %frame_words = add i64 %varying, {FIRST_COORDINATE_SLOT}
  %frame = alloca i64, i64 %frame_words
  %grid = getelementptr i64, ptr %program, i64 6
  %first_step = getelementptr [3 x i64], ptr %grid, i64 %rank
  {_set(ZERO_SLOT, "0")}
  {_set(SCRATCH_SLOT, "%scratch")}
  %places = getelementptr i64, ptr %frame, i64 {TILE_SLOTS}
  %next_places = getelementptr i64, ptr %frame, i64 {NEXT_TILE_SLOTS}
  %coordinates = getelementptr i64, ptr %frame, i64 {FIRST_COORDINATE_SLOT}
  %copies = getelementptr i64, ptr %coordinates, i64 %rank
  br label %copy
copy:
  %value = phi i64 [0, %entry], [%next_value, %copy]
  %from = getelementptr i64, ptr %values, i64 %value
  %to = getelementptr i64, ptr %copies, i64 %value
  %word = load i64, ptr %from
  store i64 %word, ptr %to
  %next_value = add i64 %value, 1
  %more_values = icmp ult i64 %next_value, %count
  br i1 %more_values, label %copy, label %take
take:
  %taken = phi i64 [0, %copy], [%next_taken, %claim_done]
  %seen = load atomic i64, ptr %counter monotonic, align 8
  %left = sub i64 %tiles, %seen
  %share = sdiv i64 %left, %halves
  %capped = call i64 @llvm.smin.i64(i64 %share, i64 %most)
  %claim = call i64 @llvm.smax.i64(i64 %capped, i64 %fewest)
  %start = atomicrmw add ptr %counter, i64 %claim monotonic
  %any = icmp ult i64 %start, %tiles
  br i1 %any, label %claimed, label %finished
claimed:
  %reach = add i64 %start, %claim
  %end = call i64 @llvm.smin.i64(i64 %reach, i64 %tiles)
  br label %tile_begins
tile_begins:
  %tile = phi i64 [%start, %claimed], [%next_tile, %tile_done]
  %next_tile = add i64 %tile, 1
  call void @locate(ptr %grid, i64 %rank, i64 %next_tile, ptr %coordinates, ptr %next_places)
  call void @locate(ptr %grid, i64 %rank, i64 %tile, ptr %coordinates, ptr %places)
  br label %call
call:
  %number = phi i64 [0, %tile_begins], [%next_number, %call]
  %step = phi ptr [%first_step, %tile_begins], [%next_step, %call]
  %function = load ptr, ptr %step
  {_word("length", "step", 1)}
  %arguments = getelementptr i64, ptr %step, i64 2
  %next_step = getelementptr i64, ptr %arguments, i64 %length
  call void %function(ptr %arguments, ptr %frame)
  %next_number = add i64 %number, 1
  %more_steps = icmp ult i64 %next_number, %steps
  br i1 %more_steps, label %call, label %tile_done
tile_done:
  %more_tiles = icmp ult i64 %next_tile, %end
  br i1 %more_tiles, label %tile_begins, label %claim_done
claim_done:
  %next_taken = add i64 %taken, %claim
  %more_claims = icmp ult i64 %next_taken, %enough
  br i1 %more_claims, label %take, label %paused
paused:
  ret i32 1
finished:
  ret i32 0
}}

define internal void @locate(
    ptr %grid, i64 %rank, i64 %tile, ptr %coordinates, ptr %places) nounwind {{
entry:
  %values = getelementptr i64, ptr %coordinates, i64 %rank
  {_word("source", "values", 0)}
  {_word("target", "values", 1)}
  br label %axis_begins
axis_begins:
  %axis = phi i64 [0, %entry], [%next_axis, %divided]
  %rest = phi i64 [%tile, %entry], [%quotient, %divided]
  %source_so_far = phi i64 [%source, %entry], [%source_place, %divided]
  %target_so_far = phi i64 [%target, %entry], [%target_place, %divided]
  %dimension = getelementptr [3 x i64], ptr %grid, i64 %axis
  {_word("extent", "dimension", 0)}
  {_word("source_stride", "dimension", 1)}
  {_word("target_stride", "dimension", 2)}
  %carries = icmp uge i64 %rest, %extent
  br i1 %carries, label %divide, label %divided
divide:
  %carry = udiv i64 %rest, %extent
  %remainder = urem i64 %rest, %extent
  br label %divided
divided:
  %quotient = phi i64 [0, %axis_begins], [%carry, %divide]
  %coordinate = phi i64 [%rest, %axis_begins], [%remainder, %divide]
  %coordinate.at = getelementptr i64, ptr %coordinates, i64 %axis
  store i64 %coordinate, ptr %coordinate.at
  %source_part = mul i64 %coordinate, %source_stride
  %target_part = mul i64 %coordinate, %target_stride
  %source_place = add i64 %source_so_far, %source_part
  %target_place = add i64 %target_so_far, %target_part
  %next_axis = add i64 %axis, 1
  %more_axes = icmp ult i64 %next_axis, %rank
  br i1 %more_axes, label %axis_begins, label %located
located:
  %second_place = getelementptr i64, ptr %places, i64 1
  store i64 %source_place, ptr %places
  store i64 %target_place, ptr %second_place
  ret void
}}

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
"""
