"""Runs a recursion along a long series, with stretches of the series as lanes.

A filter forgets where it started. So each stretch starts early, from a guess, and must then
agree with the end of the stretch before it. If any does not, the overlap grows; in the end the
series is run from start to finish in one lane. No answer rests on an unchecked guess.
"""

import concurrent.futures
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from aifsim.compute.program import Program
from aifsim.compute.replay import Array, Replay, assign, cores, count, read_at, write_at
from aifsim.kernels import codes

_SHORTEST = 2048  # ticks; a shorter series is not worth cutting
_CELLS_A_CALL = 2**23  # of registers, between chances to be interrupted


class _Lanes:
    """Some stretches, stepped by one thread."""

    def __init__(
        self, program: Program, state: Array, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        self._program, self.state, self._inputs, self._outputs = program, state, inputs, outputs
        self._tick = np.zeros((1, 1), np.int32)
        self._replay: Replay | None = None

    def advance(self, ticks: int) -> None:
        if self._replay is None and ticks:
            self._replay, ticks = Replay(), ticks - 1
            with self._replay.recording():
                state, *results = self._program(
                    self.state, *(read_at(a, self._tick) for a in self._inputs)
                )
                for series, result in zip(self._outputs, results, strict=True):
                    write_at(series, self._tick, result)
                assign(self.state, state)
                count(self._tick)
        if self._replay and ticks:
            self._replay.run(ticks)


def scan(
    program: Program,
    start: Array,
    guess: Array,
    agree: Callable[[Array, Array], Array],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    reverse: bool = False,
    totals: int = 0,
) -> Array:
    """Applies `program(state, *inputs) -> state, *outputs` at each tick. Series are (tick, row).

    The state has `totals` more rows than `start`. They only add up, and their sums are returned.
    """
    ticks, step = len(inputs[0]), -1 if reverse else 1
    series = [array[::step] for array in (*inputs, *outputs)]
    wide = 2 * codes.WIDE * (1 + (ticks > 2**15) + 2 * (ticks > 2**18)) if program.runs_wide else 2
    attempts = (
        [(wide, min(256, ticks // wide // 4)), (wide, ticks // wide // 2)]
        if ticks >= _SHORTEST
        else []
    )
    for lanes, overlap in [*attempts, (1, 0)]:
        # An odd length keeps the lanes from competing for the same lines of the cache.
        length = ((ticks - overlap) // lanes - 1) | 1 if lanes > 1 else ticks
        overlap = ticks - lanes * length
        if overlap > length:
            continue
        state = np.zeros((len(start) + totals, lanes))
        state[: len(start)] = guess[:, None]
        state[: len(start), 0] = start
        views = [
            as_strided(
                a,
                (a.shape[1], length + overlap, lanes),
                (a.strides[1], a.strides[0], length * a.strides[0]),
            )
            for a in series
        ]
        share = max(-(-lanes // cores()), min(lanes, codes.WIDE) if program.runs_wide else 1)
        parts = [
            _Lanes(
                program,
                state[:, k : k + share],
                *(
                    [v[..., k : k + share] for v in group]
                    for group in (views[: len(inputs)], views[len(inputs) :])
                ),
            )
            for k in range(0, lanes, share)
        ]
        stride = max(1, 16 * _CELLS_A_CALL // (program.registers * max(share, 16) * 16))
        # What a lane writes while it overlaps, the lane before it then writes properly.
        _advance(parts, overlap, stride)
        warmed = state[: len(start), 1:].copy()
        state[len(start) :, 1:] = 0
        _advance(parts, length, stride)
        with np.errstate(invalid="ignore", over="ignore"):
            if agree(warmed, state[: len(start), :-1]).all():
                break
    return np.asarray(state[len(start) :].sum(axis=1))


def _advance(parts: Sequence[_Lanes], ticks: int, stride: int) -> None:
    with concurrent.futures.ThreadPoolExecutor(max(1, len(parts) - 1)) as pool:
        for done in range(0, ticks, stride):
            others = [pool.submit(part.advance, min(stride, ticks - done)) for part in parts[1:]]
            parts[0].advance(min(stride, ticks - done))
            for other in others:
                other.result()
