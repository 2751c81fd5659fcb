"""The exact filter's guard against underflow: work with probabilities, check, and redo in logs.

`Ring.GUARDED` lifts a positive sum to 1e-300, so it keeps zeros exact and errs by about that much
in each cell. A result is precise if each positive cell was far larger before it was normalised.

An agent keeps its belief as probabilities, in which a cell p under 1e-300 is stored as
1e-300 · ln 1e-300 / ln p. That code keeps all the digits of ln p, and any reader that does not
know it sees a number that is positive and no more than 1e-300.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.kernel.codes import TINY, WIDE
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array, UntapedError, copied, current_tape, halt_if, idle_where
from aifsim.circuits.tensors import Ring
from aifsim.model.dynamic import Model
from aifsim.model.table import Table

_LOG_PRECISE = math.log(1e-280)  # of the least cell that the errors of 2²⁴ others cannot harm
_CODE = TINY * math.log(TINY)
_CHECKED_ROWS = 32  # cells that one lane of the check takes, to share the cost of a block
_FEW_CELLS = 2**10  # are checked in less time than Python takes to call a second program
_NO_SURPRISE = np.zeros((1, 1))


class GuardedStep(NamedTuple):
    """A step on a belief, in a circuit."""

    parts: Sequence[Rows]  # of the new belief
    log_evidence: Rows | None = None  # if it normalises
    log_scale: Rows | None = None  # which was taken out of the likelihoods, and so of that


def _is_small(cells: Rows, surprise: Rows | float) -> Rows:
    """1 for each cell that may have lost digits before its division by exp(-surprise)."""
    return cells < (cells.circuit.rows(surprise) + _LOG_PRECISE).exp()


def has_lost_digits(cells: Rows, surprise: Rows | float = 0.0) -> Rows:
    """1 if any of a vector's positive cells may be imprecise. `surprise` is -ln Z."""
    return cells.circuit.dot(cells, _is_small(cells, surprise)) > 0.0


@functools.cache
def _check(rows: int, wanted: float) -> Program:
    circuit = Circuit()
    lost = has_lost_digits(circuit.input(rows), circuit.input(1))
    return circuit.compile(lost.equals(wanted), integers=[0])


def precise(cells: Array, surprise: Array = _NO_SURPRISE, *, negated: bool = False) -> Array:
    """Flags that are all set if no lane of (cell, lane) `cells` has lost digits.

    Cells become lanes here, so that the check is vectorised and has nothing to build.
    """
    most = min(_CHECKED_ROWS, cells.size // WIDE) or len(cells)
    rows = next(count for count in range(most, 0, -1) if len(cells) % count == 0)
    return _check(rows, float(negated))(_folded(cells, rows), surprise)[0]


def _folded(cells: Array, rows: int = 1) -> Array:
    """With only `rows` rows. A silent copy by `reshape` would be missing from a tape."""
    return (cells if cells.flags.c_contiguous else copied(cells)).reshape(rows, -1)


def _encoded(logs: Rows) -> Rows:
    return (logs < math.log(TINY)).choose(_CODE / logs, logs.exp())


def _decoded(cells: Rows) -> Rows:
    return ((cells < TINY) * cells).choose(_CODE / cells, cells.log())


@functools.cache
def _decoder() -> Program:
    circuit = Circuit()
    return circuit.compile(_decoded(circuit.input(1)))


def decoded(belief: Array) -> Array:
    """The log of each cell of an agent's (joint state, lane) belief."""
    return _decoder()(_folded(belief))[0].reshape(belief.shape)


@functools.cache
def _mender() -> Program:
    """cell, its log, surprise -> the cell, from its log if it has lost digits"""
    circuit = Circuit()
    cell, log, surprise = (circuit.input(1) for _ in range(3))
    return circuit.compile(_is_small(cell, surprise).choose(_encoded(log), cell))


@functools.cache
def _mixer(count: int) -> Program:
    """log shares, then each belief's cell -> the mixture's"""
    shares = (circuit := Circuit()).input(count)
    logs = _decoded(circuit.join([circuit.input(1) for _ in range(count)]))
    total = (shares > -math.inf).choose(shares + logs, -math.inf).log_sum_exp()
    return circuit.compile(_encoded(total))


def mixture(beliefs: Sequence[Array], log_shares: Array) -> Array:
    """Σₖ shareₖ · beliefₖ, for (row, lane) `beliefs` and (belief, lane) `log_shares`.

    The beliefs hold probabilities, and a cell under 1e-300 keeps its odds as the guard codes them.
    """
    return _mixer(len(beliefs))(log_shares, *map(_folded, beliefs))[0].reshape(beliefs[0].shape)


@functools.cache
def _surprise_mender() -> Program:
    """surprise, the same from logs -> the second if the evidence itself has lost digits"""
    circuit = Circuit()
    plain, logged = circuit.input(1), circuit.input(1)
    return circuit.compile(_is_small(circuit.rows(1.0), plain).choose(logged, plain))


def may_underflow(model: Model, at_start: bool = False) -> bool:
    """False if `model` proves that no belief, or with `at_start` no initial one, loses digits."""

    def least(table: Table) -> float:
        """The log of its least positive entry, under any mixture of missing actions."""
        if table.leaves.varies or table.variable.is_number or table.name in model.weighted:
            return -math.inf
        shares = [p.size for p in table.parents if p.role == "control"]
        return math.log(table.leaves.positive.min()) - sum(map(math.log, shares))

    bound = sum(least(model.priors[factor.name]) for factor in model.factors)
    if not at_start:
        tick = sum(map(least, model.tables.values()))
        moves = (model.tables[factor.name].leaves for factor in model.factors)
        if all(not leaves.varies and len(leaves.positive) == leaves.size for leaves in moves):
            bound += tick  # any state can follow any other, so nothing builds up
        else:
            bound += tick * model.timing.ticks if model.timing.episodic else -math.inf
    return bound < _LOG_PRECISE


class UnderflowGuard:
    """A step on an agent's joint belief that is exact at any odds, and can be taped.

    `build(circuit, ring)` adds the step's inputs, beliefs first. It returns a `GuardedStep`.
    Where a cell has lost digits it is taken from the same
    step in logs, so no lane depends on another. With `needed` false the step runs on probabilities
    alone, and a possible value stays at 1e-300 or more.
    """

    def __init__(self, build: Callable[[Circuit, Ring], GuardedStep], needed: bool) -> None:
        self._build, self._needed = build, needed
        self._plain = _compiled(step := build(Circuit(), Ring.GUARDED))
        is_few = needed and sum(part.ids.size for part in step[0]) <= _FEW_CELLS
        self._small_step, self._lock = step if is_few else None, threading.Lock()

    @functools.cached_property
    def _checking(self) -> Program:
        assert self._small_step
        parts, log_evidence, _ = self._small_step
        with self._lock:  # this adds to the step's circuit
            surprise = 0.0 if log_evidence is None else -log_evidence
            lost = has_lost_digits(parts[0].circuit.join(parts), surprise)
            return _compiled(self._small_step, lost.equals(0.0))

    @functools.cached_property
    def _in_logs(self) -> Program:
        return _compiled(self._build(Circuit(unoptimised=True), Ring.LOG_PLUS))

    def __call__(self, beliefs: Sequence[Array], *others: Array) -> list[Array]:
        """From (joint state, lane) `beliefs` and the step's other inputs, the new belief.

        If the step normalises, it is followed by the surprise, -ln Z, and flags where Z is 0.
        """
        if not self._needed:
            return _rescaled(self._plain(*beliefs, *others))
        if (tape := current_tape()) and tape.partial and "_in_logs" not in vars(self):
            results = self._plain(*beliefs, *others)  # few runs ever need logs, so none are built
            halt_if(precise(*results[:2], negated=True), _start_again)
            return _rescaled(results)
        if self._small_step and tape is None:
            *results, flags = self._checking(*beliefs, *others)
        else:
            results = self._plain(*beliefs, *others)
            flags = precise(*results[:2])
        with idle_where(flags) as needed:
            if needed:
                cells, surprise, *_ = *results, _NO_SURPRISE
                logs, *notes = self._in_logs(*map(decoded, beliefs), *others)
                _mender()(_folded(cells), _folded(logs), surprise, into=[_folded(cells)])
                if notes:
                    _surprise_mender()(surprise, notes[0], into=[surprise])
        return _rescaled(results)


@functools.cache
def _difference() -> Program:
    circuit = Circuit()
    return circuit.compile(circuit.input(1) - circuit.input(1))


def _rescaled(results: list[Array]) -> list[Array]:
    """With the surprise of the true likelihoods, if a log scale follows the flags."""
    if len(results) < 4:
        return results
    belief, surprise, impossible, log_scale = results
    return [belief, _difference()(surprise, log_scale)[0], impossible]


def _start_again(lane: int) -> NoReturn:
    raise UntapedError


def _compiled(step: GuardedStep, *flags: Rows) -> Program:
    parts, log_evidence, log_scale = step
    if log_evidence is None:
        return parts[0].circuit.compile(parts, *flags, integers=[1])
    scale = [] if log_scale is None else [log_scale]
    outputs = -log_evidence, log_evidence.equals(-math.inf), *scale, *flags
    return parts[0].circuit.compile(parts, *outputs, integers=[2, 3 + len(scale)])
