"""Keeps a planner to the legal actions: at the real tick, and at the nodes of its search."""

import functools
import math
from typing import NoReturn

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array, halt_if, stacked
from aifsim.errors import NoLegalActionError
from aifsim.model.dynamic import Model
from aifsim.planning.legality import Legality
from aifsim.roles.forecast import Forecaster, weighing
from aifsim.roles.interfaces import Batch, Inference
from aifsim.spec.entries import Entry

DEAD_END = -1e9  # added to a step's scores where no action is legal, so that plans avoid that


@functools.cache
def _restriction(actions: int) -> Program:
    circuit = Circuit()
    scores, forbidden = circuit.input(actions), circuit.input(actions)
    bars = (1.0 - forbidden).sum().choose(forbidden.choose(-math.inf, 0.0), DEAD_END)
    return circuit.compile(scores + bars)


def restricted(scores: Array, forbidden: Array) -> Array:
    """(action, node) `scores`, with -inf for those that are `forbidden`, unless all are."""
    return _restriction(len(scores))(scores, forbidden)[0]


class Forbidden:
    """belief, readings, the actions that led to them, numbers -> (joint action, lane) flags"""

    def __init__(self, model: Model, inference: Inference, legality: Legality) -> None:
        circuit = Circuit()
        numbers, readings = (
            circuit.input(model.numbers.size),
            model.indices(circuit, model.modalities),
        )
        controls = model.one_hot(model.indices(circuit, model.controls))
        expect, self._readers = weighing(
            model, circuit, legality.tables, controls, inference.marginals, inference.own_joint
        )
        self._flags = circuit.compile(legality.forbidden(numbers, readings)(expect))

    def __call__(self, belief: Array, readings: Array, applied: Array, numbers: Array) -> Array:
        beliefs = [read(belief) for read in self._readers]
        return self._flags(numbers, readings, applied, *beliefs)[0]


class LegalActions:
    """The actions that a planner of `model` may take at a real tick, by `Planner.legal`.

    They are those of the expression `allowed` under the belief of `inference`; for a trial's first
    `wander` ticks, those of `wander_allowed` if it is given. `usable` is 0 for a joint action that
    the planner takes only in wandering. It is needed only if it `varies`.
    """

    def __init__(
        self,
        model: Model,
        inference: Inference,
        allowed: Entry | None,
        wander: int = 0,
        wander_allowed: Entry | None = None,
        usable: Array | float = 1.0,
    ) -> None:
        self._model, self._wander, self._usable = model, wander, usable
        self._entries = [allowed, *[wander_allowed] * bool(wander and wander_allowed)]
        rules = [Legality(model, entry) for entry in self._entries]
        self.varies = any(each.varies for each in rules)
        self._forbidden = [Forbidden(model, inference, each) for each in rules if self.varies]
        self._program = functools.cache(self._compile)

    def _compile(self, narrowed: bool) -> Program:
        """forbidden…, clock, trial, last, unanswered[, allowed] -> allowed, whether none is"""
        model, circuit = self._model, Circuit()
        usual, *early = (circuit.input(model.actions.shape[1]) for _ in self._forbidden)
        clock, trial, last, unanswered = (circuit.input(1)[0] for _ in range(4))
        wandering = 1.0 - (early[0] if early else usual)
        legal = (clock < float(self._wander)).choose(wandering, (1.0 - usual) * self._usable)
        if narrowed:
            legal = legal * circuit.input(len(legal))
        none = legal.sum().equals(0.0)
        acts = (trial < float(model.timing.trials)) * (last + unanswered).equals(0.0)
        return circuit.compile(none.choose(1.0, legal), none * acts, integers=[1])

    def __call__(self, belief: Array, readings: Array, batch: Batch) -> Array:
        """As `Planner.legal`, for `belief`, `readings` and `batch`."""
        flags = [each(belief, readings, batch.applied, batch.numbers) for each in self._forbidden]
        given = [] if batch.allowed is None else [batch.allowed]
        times = batch.clock, batch.trial, batch.last, batch.unanswered
        legal, stuck = self._program(bool(given))(*flags, *times, *given)

        def refuse(lane: int) -> NoReturn:
            entry = self._entries[-int(batch.clock[0, lane] < self._wander)] or self._entries[-1]
            assert entry
            among = "" if np.all(self._usable) else " with a habit"
            among = " of those on offer" if given else among
            mend = "Allow one everywhere, or end the trial with run.until."
            cause = (
                f"no action{among} is legal: `{entry.keys[-1]}` forbids each in some state that "
                f"the agent holds possible. {'Offer another.' if given else mend}"
            )
            if given and not given[0][:, lane].any():
                cause = "no action is on offer. Offer at least one."
            raise NoLegalActionError(entry.source, *batch.place(lane), cause)

        halt_if(stuck, refuse)
        return legal


class Restricting(Forecaster):
    """Wraps a forecaster whose answer is a score, and then a flag for each of the child's actions.

    A node ends with those flags, which are 1 for an illegal action. A root forbids nothing.
    """

    def __init__(self, inner: Forecaster, actions: int) -> None:
        self._inner, self._actions = inner, actions
        self.rows = inner.rows and inner.rows + actions

    def root(self, belief: Array) -> Array:
        return stacked(self._inner.root(belief), np.zeros((self._actions, belief.shape[1])))

    def expand(
        self, nodes: Array, numbers: Array, *context: Array, grow: bool = True
    ) -> tuple[Array, Array]:
        size = self._actions
        answers, children = self._inner.expand(nodes[:-size], numbers, *context, grow=grow)
        scores = restricted(answers[0], nodes[-size:])[None]
        if not grow:
            return scores, nodes[:, :0]
        return scores, stacked(children, answers[1:].reshape(size, -1))
