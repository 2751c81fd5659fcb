"""The one kernel that Python calls: it runs a list of steps, any number of times.

Each step begins with its code and its length. `aifsim.circuits.tape` writes the layouts.
"""

import math
from typing import Any

from aifsim.circuits.kernel import codes
from aifsim.circuits.kernel.compiling import inline, piece
from aifsim.circuits.kernel.interpreter import run_block
from aifsim.circuits.kernel.memory import (
    Span,
    copy_cells,
    from_library,
    joined,
    load,
    nanoseconds,
    prefetch,
    split,
    store,
)

_TILE = tuple(range(codes.STRIP))  # the lines of a square that is transposed at once


@inline
def _circuit(steps: Any, at: int, registers: Any) -> None:
    length, lanes, fewest = steps[at + 1], steps[at + 4], steps[at + 5]
    code = Span(steps[at], length, "int32")
    pool = Span(steps[at + 2], steps[at + 3], "float64")
    lane = 0
    while lane < lanes:
        left = lanes - lane
        if left >= codes.WIDEST and steps[at + 6] == codes.WIDEST:
            run_block(code, length, pool, registers, steps, at + 7, (lane, left), codes.WIDEST)
            lane += codes.WIDEST
        elif left >= fewest and left <= codes.NARROW:
            run_block(code, length, pool, registers, steps, at + 7, (lane, left), codes.NARROW)
            lane += codes.NARROW
        elif left >= fewest:
            run_block(code, length, pool, registers, steps, at + 7, (lane, left), codes.WIDE)
            lane += codes.WIDE
        else:
            run_block(code, length, pool, registers, steps, at + 7, (lane, left), 1)
            lane += 1


@inline
def _copy(target: Any, source: Any, rows: int, lanes: int, item: str, size: int) -> None:
    """Each side is (address, bytes between rows, bytes between lanes)."""
    if lanes > 1 and target[2] == size and source[2] == size:
        for row in range(rows):
            to, start = [Span(side[0] + row * side[1], lanes, item) for side in (target, source)]
            copy_cells(to, 0, start, 0, lanes)
        return
    for lane in range(lanes):
        for row in range(rows):
            cells = [Span(s[0] + lane * s[2] + row * s[1], 1, item) for s in (target, source)]
            cells[0][0] = cells[1][0]


def _by_row(side: Any) -> Any:
    return side[0], side[1]


def _by_lane(side: Any) -> Any:
    return side[0], side[2]


@inline
def _transpose(target: Any, source: Any, counts: Any, item: str, size: int) -> None:
    """Copies a matrix whose rows are contiguous in `source`, and whose columns are in `target`.

    Each side is (address, bytes between its contiguous lines). The last tiles overlap the others.
    """
    for begin in range(0, counts[0], len(_TILE)):
        row = min(begin, counts[0] - len(_TILE))
        for start in range(0, counts[1], len(_TILE)):
            column = min(start, counts[1] - len(_TILE))
            given = [source[0] + (row + k) * source[1] + column * size for k in _TILE]
            tile = [split(load(Span(line, len(_TILE), item), 0, len(_TILE))) for line in given]
            for k in _TILE:
                line = Span(target[0] + (column + k) * target[1] + row * size, len(_TILE), item)
                store(line, 0, joined([cells[k] for cells in tile]))


@piece
def _move(steps: Any, at: int) -> None:
    """Layout: a counter and its limit, rows, lanes, bytes a cell, then for the target and the
    source: the address, and the bytes between rows, between counts and between lanes."""
    count = Span(steps[at], 1, "int32")[0]
    if count >= steps[at + 1]:
        return
    rows, lanes, size = steps[at + 2], steps[at + 3], steps[at + 4]
    target = (steps[at + 5] + count * steps[at + 7], steps[at + 6], steps[at + 8])
    source = (
        steps[at + 9] + count * steps[at + 11],
        steps[at + 10],
        steps[at + 12],
    )
    # Lanes that lie far apart are more streams than the processor would follow by itself.
    for (first, row_step, lane_step), step in ((target, steps[at + 7]), (source, steps[at + 11])):
        if lanes > 1 and lane_step != size and row_step == size:
            for lane in range(lanes):
                for offset in range(0, rows * size, 64):
                    prefetch(first + step + lane * lane_step + offset)
    for item, item_bytes in (("float64", 8), ("int32", 4)):
        if size != item_bytes:
            pass
        elif min(rows, lanes) >= len(_TILE) and target[2] == size and source[1] == size:
            _transpose(_by_row(target), _by_lane(source), (lanes, rows), item, item_bytes)
        elif min(rows, lanes) >= len(_TILE) and target[1] == size and source[2] == size:
            _transpose(_by_lane(target), _by_row(source), (rows, lanes), item, item_bytes)
        else:
            _copy(target, source, rows, lanes, item, item_bytes)


def _mix(bits: Any) -> Any:
    """The finaliser of SplitMix64 (Steele, Lea and Flood)."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@piece
def _draw(steps: Any, at: int) -> None:
    """Number n of run r is a hash of (key, r, n), so no run depends on any other.

    Layout: the stream (key, numbers used), the runs, lanes, the target, rows, whether normal.
    """
    stream = Span(steps[at], 2, "int64")
    lanes, rows = steps[at + 2], steps[at + 4]
    runs = Span(steps[at + 1], lanes, "int64")
    out = Span(steps[at + 3], rows * lanes, "float64")
    golden = 0x9E3779B97F4A7C15
    for lane in range(lanes):
        key = _mix(stream[0] + runs[lane] * golden)
        for row in range(rows):
            bits = _mix(key ^ _mix((stream[1] + row + 1) * golden))
            number = float(bits >> 11) * 2.0**-53
            if steps[at + 5]:
                angle = float(_mix(bits + golden) >> 11) * 2.0**-52 * math.pi
                radius = from_library("sqrt", -2.0 * from_library("log", 1.0 - number))
                number = radius * from_library("cos", angle)
            out[row * lanes + lane] = number
    stream[1] += rows


@inline
def run(address: int, length: int, scratch: int, cells: int, times: int) -> int:
    """Returns -1, or the position of the HALT step that stopped it."""
    steps = Span(address, length, "int64")
    registers = Span(scratch, cells, "float64")
    for _ in range(times):
        here = resume = 0
        while here < length:
            step, at = steps[here], here + 2
            if step == codes.DRAW:  # never skipped: a run's numbers must not depend on the others
                _draw(steps, at)
            elif here < resume:
                pass
            elif step == codes.CIRCUIT:
                _circuit(steps, at, registers)
            elif step == codes.MOVE:
                _move(steps, at)
            elif step == codes.COUNT:
                counter = Span(steps[at], 1, "int32")
                counter[0] += 1
            elif step == codes.STOPWATCH:
                elapsed = Span(steps[at], 1, "int64")
                elapsed[0] += steps[at + 1] * nanoseconds()
            else:
                flags, raised = Span(steps[at], steps[at + 1], "int32"), 0
                for lane in range(steps[at + 1]):
                    raised += flags[lane] != 0
                if step == codes.HALT and raised:
                    return here
                if step == codes.SKIP and raised == steps[at + 1]:
                    resume = steps[at + 2]
            here += steps[here + 1]
    return -1
