"""Runs a recursion along a long series, with stretches of the series as lanes.

A filter forgets where it started. So each stretch starts early, from a guess, and must then
agree with the end of the stretch before it. If any does not, the overlap grows; in the end the
series is run from start to finish in one lane. No answer rests on an unchecked guess.
"""

import concurrent.futures
import functools
import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.kernel import codes
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array, Tape, cores, count, read_at, write_at

_SHORTEST = 2048  # ticks; a shorter series is not worth cutting
# The most of a lane's series that is moved at a time. Scattered memory is slow by the cell.
_STAGED_TICKS, _STAGED_CELLS = 8, 64
_REGISTERS_A_CALL = 2**23  # of work, between chances to be interrupted


@attrs.frozen(eq=False)
class _Pass:
    program: Program
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    reverse: bool
    adds_up: bool = False  # whether the program has a last output of one row, to be added up


@functools.cache
def _adder(rows: int) -> Program:
    circuit = Circuit()
    return circuit.compile(circuit.input(1) + circuit.input(rows).sum())


class _Lanes:
    """Some stretches that one thread steps, `length` ticks apart and the first at `position`.

    Each has `overlap` more ticks. They go a block at a time where they can, and else one by one.
    """

    def __init__(self, work: _Pass, state: Array, position: int, length: int, overlap: int) -> None:
        self._work, self.state, self._position, self._length = work, state, position, length
        self.registers = work.program.registers * -(-state.shape[1] // codes.WIDE)  # of a tick
        widest = max(series.shape[1] for series in (*work.inputs, *work.outputs))
        most = _STAGED_TICKS * all(series.flags.c_contiguous for series in work.outputs)
        self._block = max(1, min(most, _STAGED_CELLS // max(widest, 1), length // 64))
        self._ticks, self._done, self._overlap = length + overlap, 0, overlap
        self.total = np.zeros((1, state.shape[1]))
        self._tapes: dict[int, tuple[Tape, Array]] = {}  # with its counter, by the size of a block

    def _view(self, series: Array, block: int) -> Array:
        """(cell of a block of ticks, block, lane). One block ends where the overlap does."""
        reverse, tick_bytes, odd = self._work.reverse, series.strides[0], self._overlap % block
        first = len(series) - self._position - odd - block if reverse else self._position + odd
        step = -tick_bytes if reverse else tick_bytes
        shape = block * series.shape[1], (self._ticks - odd) // block, self.state.shape[1]
        return as_strided(
            series[first:], shape, (series.itemsize, block * step, self._length * step)
        )

    def advance(self, ticks: int) -> None:
        before = min(ticks, (self._overlap - self._done) % self._block)
        blocks, after = divmod(ticks - before, self._block)
        for block, times in ((1, before), (self._block, blocks), (1, after)):
            if not times:
                continue
            is_new = block not in self._tapes
            tape, counter = self._tapes.setdefault(block, (Tape(), np.zeros((1, 1), np.int32)))
            counter[...] = (self._done - self._overlap % block) // block
            if is_new:
                with tape.recording():
                    self._step(block, counter)
            tape.run(times - is_new)
            self._done += block * times

    def _step(self, block: int, counter: Array) -> None:
        work, state = self._work, self.state
        lanes = state.shape[1]
        given = [
            read_at(self._view(a, block), counter).reshape(block, a.shape[1], lanes)
            for a in work.inputs
        ]
        found = [np.empty((block, a.shape[1], lanes), a.dtype) for a in work.outputs]
        found += [np.empty((block, 1, lanes))] * work.adds_up
        for tick in range(block)[:: -1 if work.reverse else 1]:
            # A program loads all of a lane before it stores any, so the state can stay in place.
            work.program(state, *(a[tick] for a in given), into=[state, *(a[tick] for a in found)])
        if work.adds_up:
            _adder(block)(self.total, found.pop()[:, 0], into=[self.total])
        for series, cells in zip(work.outputs, found, strict=True):
            write_at(
                self._view(series, block),
                counter,
                cells.reshape(block * series.shape[1], lanes),
            )
        count(counter)


def scan(
    program: Program,
    start: Array,
    guess: Array,
    agree: Callable[[Array, Array], Array],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    reverse: bool = False,
    end: Array | None = None,
    memory: int = 0,
    adds_up: bool = False,
) -> float:
    """Applies `program(state, *inputs) -> state, *outputs` at each tick. Series are (tick, row).

    An output may be a slice of a wider array's columns. The last state is written to `end`. No
    overlap shorter than `memory` is tried. With `adds_up` the program has one more output, and its
    total is returned. If that is NaN, no more is tried.
    """
    ticks = len(inputs[0])
    work = _Pass(program, [np.ascontiguousarray(a) for a in inputs], outputs, reverse, adds_up)
    wide = 2 * codes.WIDE * (1 + (ticks > 2**17)) if program.runs_wide else 2
    choices = [2 * program.widest] * (ticks > 2**16 and program.widest > codes.WIDE)
    wide = next(
        (n for n in (*choices, wide, min(wide, codes.WIDE)) if ticks // n // 2 >= memory), 2
    )
    attempts = [(wide, max(min(256, ticks // wide // 4), memory)), (wide, ticks // wide // 2)]
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        for lanes, overlap in [*attempts * (ticks >= _SHORTEST), (1, 0)]:
            length = (ticks - overlap) // lanes
            if (overlap := ticks - lanes * length) > length:
                continue
            state = guess[:, None].repeat(lanes, axis=1).astype(float)
            state[:, 0] = start
            parts = _shared_out(work, state, length, overlap)
            # What a lane writes while it overlaps, the lane before it then writes properly.
            warmed = _advance(pool, parts, overlap)[:, 1:]
            for part in parts:
                part.total[:, int(part is parts[0]) :] = 0.0
            state = _advance(pool, parts, length)
            total = float(sum(part.total.sum() for part in parts))
            with np.errstate(invalid="ignore", over="ignore"):
                if lanes == 1 or math.isnan(total) or agree(warmed, state[:, :-1]).all():
                    break
    if end is not None:
        end[:] = state[:, -1]
    return total


def added_up(
    program: Program, inputs: Sequence[Array], blanks: Sequence[float], block: int
) -> Array:
    """The totals that `program(totals, *inputs) -> totals` reaches from 0, over (tick, row) series.

    It takes `block` ticks at a time, in any order. The last block is filled with `blanks`, one for
    each input.
    """
    blocks, totals = -(-len(inputs[0]) // block), np.zeros(program.input_rows[0])
    most = 2 * (program.widest if blocks >= 2**10 else codes.WIDE if program.runs_wide else 1)
    lanes = min(most, blocks)
    whole = len(inputs[0]) // (block * lanes) * block * lanes
    rest = [
        np.pad(a[whole:], [(0, (whole - len(a)) % (block * lanes)), (0, 0)], constant_values=x)
        for a, x in zip(inputs, blanks, strict=True)
    ]
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        for part in ([a[:whole] for a in inputs], rest):
            length = len(part[0]) // (block * lanes)
            series = [
                np.ascontiguousarray(a).reshape(length * lanes, block * a.shape[1]) for a in part
            ]
            parts = _shared_out(
                _Pass(program, series, [], False), np.zeros((len(totals), lanes)), length
            )
            totals += _advance(pool, parts, length).sum(axis=1)
    return totals


def _shared_out(work: _Pass, state: Array, length: int, overlap: int = 0) -> list[_Lanes]:
    """The lanes of `state` for each thread, in whole blocks."""
    lanes, widest = state.shape[1], work.program.widest
    least = min(lanes, codes.WIDE if lanes <= widest else widest, widest)
    share = max(-(-lanes // cores()), least)
    return [
        _Lanes(work, state[:, k : k + share].copy(), k * length, length, overlap)
        for k in range(0, lanes, share)
    ]


def _advance(pool: concurrent.futures.Executor, parts: Sequence[_Lanes], ticks: int) -> Array:
    stride = max(1, _REGISTERS_A_CALL // parts[0].registers)
    for done in range(0, ticks, stride):
        others = [pool.submit(part.advance, min(stride, ticks - done)) for part in parts[1:]]
        parts[0].advance(min(stride, ticks - done))
        for other in others:
            other.result()
    return np.hstack([part.state for part in parts])
