"""Exact filtering, smoothing and the likeliest path of a discrete model."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring
from aifsim.data.recording import Recording
from aifsim.errors import ImpossibleError, LimitError
from aifsim.filtering.scan import added_up, scan
from aifsim.filtering.steps import Steps
from aifsim.model.dynamic import Model
from aifsim.model.ending import ending_ruled_out, tells_of_ending
from aifsim.model.table import Table
from aifsim.wording import memory

_KEPT_BYTES = 2**25
_COUNTED_TICKS, _COUNTED_CELLS = 32, 2**14  # that are counted at a time: at least, and at most


class Passed(NamedTuple):
    # Of each tick's readings given those before, until the next pass; or else their total alone.
    log_evidence: Array
    series: Array  # (tick, row): stacked marginals, or each factor's index on the path


def check_size(ticks: int, rows: int) -> None:
    if (size := 8 * ticks * rows) > limits.RECORDED_BYTES:
        raise LimitError(
            f"{ticks:,} ticks would take {memory(size)}, past the limit of "
            f"{memory(limits.RECORDED_BYTES)}. Use fewer ticks, or only filter."
        )


class Scratch(threading.local):
    """(tick, row) arrays that the next pass overwrites: fresh memory costs as much as the sums."""

    def __call__(self, name: str, ticks: int, rows: int) -> Array:
        if len(cells := vars(self).get(name, ())) < ticks * rows or not len(cells):
            cells = np.empty(ticks * rows)
            if cells.nbytes <= _KEPT_BYTES:
                vars(self)[name] = cells
        return np.asarray(cells[: ticks * rows].reshape(ticks, rows))


class Exact:
    """The exact passes over recorded data. Each program is built when it is first needed."""

    def __init__(self, model: Model, scratch: Scratch | None = None) -> None:
        self.model = model
        self._width = sum(factor.size for factor in model.factors)
        self._scratch = scratch or Scratch()
        self._programs: dict[tuple[Any, ...], Program] = {}

    def _program(self, ring: Ring, step: str, *options: Any) -> Program:
        if (key := (ring, step, *options)) not in self._programs:
            self._programs[key] = getattr(Steps(self.model, ring), step)(*options)
        return self._programs[key]

    def _forward(
        self, data: Recording, ring: Ring, joints: bool, marginals: bool, by_tick: bool
    ) -> tuple[Array, Array, Array]:
        """Log evidence `by_tick` or in all, joints after a spare first row, and marginals."""
        resets = len(data.starts) > 1
        ticks = len(data)
        states = self.model.joint_states
        program = self._program(ring, "forward", resets, joints, marginals)
        check_size(ticks, states * joints + self._width)
        kept = self._scratch("joints", ticks + 1, states * joints)
        kept[0] = 1.0
        logs = self._scratch("logs", ticks, int(by_tick))
        rows = np.empty((ticks, self._width * marginals))
        inputs = [
            data.readings,
            data.applied,
            data.actions,
            data.flags(data.ends) if resets else logs[:, :0],
        ]
        start = self._program(ring, "initial")()[0][:, 0]
        total = scan(
            program,
            start,
            np.full(states, 0.0 if ring.on_logs else 1 / states),
            # A pass that has lost digits is redone in logs, and so need not be tried again.
            lambda a, b: np.array(_agreement(ring)(a, b).all() or np.isnan(logs).any()),
            inputs,
            [kept[1:], rows, *[logs] * by_tick],
            adds_up=not by_tick,
        )
        return logs[:, 0] if by_tick else np.array([total]), kept, rows

    def _safely_forward(
        self, data: Recording, joints: bool, marginals: bool
    ) -> tuple[Ring, Array, Array, Array]:
        """With probabilities, and again with logs if any came near to underflow."""
        wanted = joints, marginals, len(data.sequences) > 1
        logs, kept, rows = self._forward(data, ring := Ring.GUARDED, *wanted)
        if math.isnan(total := logs.sum()):
            del kept
            logs, kept, rows = self._forward(data, ring := Ring.LOG_PLUS, *wanted)
        if not total > -math.inf and logs.min() == -math.inf:
            self._refuse_impossible(data)
        return ring, logs, kept, rows

    def _refuse_impossible(self, data: Recording) -> None:
        logs = self._forward(data, Ring.LOG_PLUS, False, False, True)[0]
        tick = int(np.argmax(logs == -math.inf))
        start = data.starts[data.starts <= tick][-1]
        readings = data.readings[start : tick + 1].copy()
        trial = attrs.evolve(
            data, readings=readings, actions=data.actions[start : tick + 1], starts=np.zeros(1, int)
        )
        for column, modality in enumerate(self.model.modalities):
            readings[-1] = self.model.up_to(data.readings[tick], column + 1)
            if self._forward(trial, Ring.LOG_PLUS, False, False, False)[0][-1] == -math.inf:
                index = readings[-1, column]
                cause = (
                    ending_ruled_out(index)
                    if tells_of_ending(modality)
                    else modality.ruled_out(index)
                )
                raise ImpossibleError(f"{data.place(tick)}: {cause}")

    def filter(self, data: Recording) -> Passed:
        """The forward pass: each factor's marginal at each tick, given the readings so far."""
        _, logs, _, marginals = self._safely_forward(data, False, True)
        return Passed(logs, marginals)

    def _backward(self, data: Recording, outputs: Sequence[Array]) -> tuple[Ring, Array, Array]:
        """Both passes: their ring, the log evidence, and the joint before each tick.

        `outputs` are filled in: the marginals, or else the two arrays that counting needs.
        """
        ring, logs, joints, _ = self._safely_forward(data, True, False)
        ring = ring if ring.on_logs else Ring.PLAIN
        resets, counting = len(data.starts) > 1, len(outputs) > 1
        nothing = joints[1:, :0]
        first = data.flags(data.starts) if resets or counting else nothing
        inputs = [
            joints[1:],
            joints[:-1] if counting else nothing,
            data.readings,
            data.applied,
            first,
        ]
        program = self._program(ring, "backward", resets, counting)
        ones = np.full(self.model.joint_states, ring.one)
        scan(program, ones, ones, _agreement(ring), inputs, outputs, reverse=True)
        return ring, logs, joints[:-1]

    def smooth(self, data: Recording) -> Passed:
        """Forward-backward: each factor's marginal at each tick, given all of its trial."""
        check_size(len(data), self.model.joint_states + self._width)
        marginals = np.empty((len(data), self._width))
        return Passed(self._backward(data, [marginals])[1], marginals)

    def counts(self, data: Recording, counted: Sequence[Table]) -> tuple[Array, Array]:
        """The log evidence as in `Passed`, and the `counted` tables' expected counts, joined."""
        ticks, states = len(data), self.model.joint_states
        check_size(ticks, 3 * states)
        found = [self._scratch(name, ticks, states) for name in ("smoothed", "ahead")]
        ring, logs, before = self._backward(data, found)
        block = max(1, min(max(_COUNTED_TICKS, 2 * states), _COUNTED_CELLS // states, ticks // 32))
        inputs = [before, *found, data.readings, data.applied, data.flags(data.starts)]
        blanks = [0.0, 0.0, -math.inf if ring.on_logs else 0.0, 0, 0, 0]  # which count nothing
        program = self._program(ring, "counts", tuple(counted), block)
        return logs, added_up(program, inputs, blanks, block)

    def likeliest(self, data: Recording) -> Passed:
        """Viterbi. Its one log evidence is the log probability of the path and the readings."""
        total, best, _ = self._forward(data, Ring.MAX_PLUS, True, False, False)
        if total[0] == -math.inf:
            self._refuse_impossible(data)
        resets, none = len(data.starts) > 1, np.full(len(self.model.factors), -1.0)
        path = np.empty((len(data), len(none)), np.int32)
        if len(none):
            inputs = [best[1:], data.actions, data.flags(data.starts) if resets else path[:, :0]]
            scan(
                self._program(Ring.MAX_PLUS, "trace_back", resets),
                none,
                none,
                np.equal,
                inputs,
                [path],
                reverse=True,
            )
        return Passed(total, path)

    def transition_matrix(self, action: Array) -> Array:
        """(next joint state, joint state) under one action."""
        model, program = self.model, self._program(Ring.PLAIN, "forward", False, False, False)
        unseen = model.no_readings
        return program(np.eye(model.joint_states), unseen, action, action, unseen[:0])[0]

    def initial(self) -> Array:
        """The probability of each joint state at a trial's first tick."""
        return self._program(Ring.PLAIN, "initial")()[0][:, 0]


def _agreement(ring: Ring) -> Callable[[Array, Array], Array]:
    """Which cells of two beliefs or messages are the same but for rounding."""
    if ring.on_logs:
        return lambda a, b: (
            (a == b) | (np.abs(a - b) <= 1e-12 + 1e-15 * np.minimum(np.abs(a), np.abs(b)))
        )
    return lambda a, b: np.abs(a - b) <= 1e-12 * a
