"""Starts some lanes afresh, at no cost while none does."""

import functools
from collections.abc import Callable

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array, current_tape, idle_where


@functools.lru_cache(maxsize=32)
def _selector(rows: int) -> Program:
    circuit = Circuit()
    return circuit.compile(circuit.input(1).choose(circuit.input(rows), circuit.input(rows)))


def selected(flags: Array, then: Array, otherwise: Array, into: Array | None = None) -> Array:
    """(row, lane) `then` in the lanes whose (1, lane) `flags` are set, and else `otherwise`.

    A tape repeats it, and writes it `into` that array if one is given.
    """
    if current_tape() is None:  # a circuit would take long to build for a million rows
        return np.ascontiguousarray(np.where(flags, then, otherwise), np.float64)
    return _selector(len(then))(flags, then, otherwise, into=[into])[0]


def restarted(array: Array, clock: Array, first: Callable[[], Array]) -> Array:
    """(row, lane) `array`, with `first()` in the lanes whose int32 `clock` is 0.

    A tape writes over `array`, so that it can skip this when no clock is 0.
    """
    if array.shape[1] < clock.shape[1]:
        return selected(clock, array, first())
    with idle_where(clock) as needed:
        if needed:
            array = selected(clock, array, first(), into=array)
    return array
