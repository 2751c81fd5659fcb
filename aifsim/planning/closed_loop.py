"""Planners that branch on readings as well as on actions."""

import abc
from typing import Any, NamedTuple

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.model.dynamic import Model
from aifsim.planning.lookahead import Lookahead, Policies
from aifsim.planning.restricting import Forbidden, restricted
from aifsim.roles.interfaces import Batch, Inference, LogOdds


class Step(NamedTuple):
    """What each action leads to from each node. The last step of the horizon has only scores."""

    scores: Array  # (action, node)
    chances: Array  # (reading, action, node): of each joint reading at which the trial goes on
    ended: Array | float = 0.0  # (action, node): the later steps' score where it ends instead


class ClosedLoop(Lookahead):
    """The base of planners that update their belief on each reading that they imagine.

        value(b, action) = score(b, action) + Σₒ P(o | b, action) · V(b after the action and o)

    The score is −precision · G, o is a joint reading, and V is the value of the next decision. A
    subclass computes `values` from `step` and `follow`. With a horizon over 1, `readings` is
    (modality, joint reading): each modality's label in each combination.
    """

    def __init__(self, model: Model, options: Any, inference: Inference) -> None:
        super().__init__(model, options, inference)
        self._last = self.forecaster(self.scorer.question())
        if self.horizon > 1:
            self.readings = self.scorer.joint_sensor.readings
            self._inner = self.forecaster(self.scorer.question(readings=True))
        self._actions = np.ascontiguousarray(model.actions[:, self.scorer.allowed])
        legality = self.scorer.legality
        self._forbidden = Forbidden(model, inference, legality) if legality.varies else None

    @abc.abstractmethod
    def values(self, belief: Array, batch: Batch) -> Array:
        """(action, lane): the value of each allowed action at `belief`, for the runs of `batch`."""

    def plan(self, belief: Array, batch: Batch) -> LogOdds:
        return self.decide(self.where_needed(self.values, belief, batch), batch)

    def policies(self, belief: Array, batch: Batch) -> Policies:
        return Policies(self.values(belief, batch)[:, 0], np.arange(self.n_actions), np.atleast_2d)

    def forbidden_now(self, batch: Batch) -> Array | None:
        """(action, lane): 1 for each action that `batch` does not allow; None if it allows all."""
        return None if batch.allowed is None else 1.0 - batch.allowed[self.scorer.allowed]

    def forbidden_after(
        self,
        beliefs: Array,
        actions: Array,
        readings: Array,
        numbers: Array,
        clock: Array,
        steps: Array | int,
    ) -> Array | None:
        """(action, node): 1 for each illegal action at the `beliefs` that `follow` has given.

        `actions`, `readings`, `numbers`, `clock` and `steps` are those that it was called with. The
        result is None if `allowed` reads only controls.
        """
        if not self._forbidden:
            return None
        applied, seen = self._actions.take(actions, axis=1), self.readings.take(readings, axis=1)
        flags = self._forbidden(beliefs, seen, applied, numbers)[self.scorer.allowed]
        timing = self.model.timing
        return flags * (clock[0] + steps < timing.ticks - 1) if timing.episodic else flags

    def step(
        self,
        beliefs: Array,
        numbers: Array,
        clock: Array,
        step: int,
        ahead: Array | None = None,
        forbidden: Array | None = None,
    ) -> Step:
        """Each action's score and readings' chances, at each of (row, node) `beliefs`.

        `numbers` and `clock` are those of the nodes' runs, and `step` counts from 0. `ahead` may
        give each node a step of its own, as the rows (step, its discount). It returns the (action,
        node) scores, the (reading, action, node) chances of the joint readings at which the trial
        goes on, and the (action, node) score of later steps if it ends.

        An action that is `forbidden` scores -inf, and leads to no reading. Without those flags,
        legality is judged by the beliefs alone, as if their readings were not known.
        """
        if forbidden is None and self._forbidden:
            model = self.model
            unknown = model.no_readings[: len(model.modalities)], model.encode({}, "control")
            forbidden = self._forbidden(beliefs, *unknown, numbers)[self.scorer.allowed]
        forecaster = self._inner if step + 1 < self.horizon else self._last
        answers, _ = forecaster.expand(
            forecaster.root(beliefs),
            numbers,
            clock,
            self.ahead[step] if ahead is None else ahead,
            grow=False,
        )
        if forbidden is None:
            return Step(answers[0], answers[2:], *answers[1:2])
        scores = restricted(answers[0], forbidden)
        return Step(scores, answers[2:] * (scores > -np.inf), *answers[1:2])

    def going_on(self, chances: Array) -> Array | float:
        """The chance that the trial goes on: the sum of `chances` over the readings, on axis 0."""
        return chances.cumsum(axis=0)[-1] if self.model.ending else 1.0

    def _imagined(self, readings: Array, numbers: Array) -> Array:
        """The joint `readings` as inference takes them: a number is its node of the quadrature."""
        model, labels = self.model, self.readings.take(readings, axis=1)
        if not model.is_graded:
            return labels
        seen = model.no_readings.repeat(len(readings), axis=1)
        seen[: len(labels)] = labels
        for row in np.flatnonzero(model.is_number):
            nodes = model.quadratures[model.modalities[row].name].nodes.array(numbers)
            seen[row] = nodes[labels[row], np.arange(len(readings)) % nodes.shape[1]]
        return seen

    def follow(
        self,
        beliefs: Array,
        actions: Array,
        readings: Array,
        numbers: Array,
        clock: Array,
        steps: Array | int,
    ) -> tuple[Array, Array]:
        """The posterior of each of (row, node) `beliefs`, after an action and a joint reading.

        `actions` and `readings` have an index for each node, and `numbers` are those of its run.
        The trial goes on at that reading, which comes `steps` ticks after `clock`. It also returns
        whether each reading was possible.
        """
        applied, seen = self._actions.take(actions, axis=1), self._imagined(readings, numbers)
        if ending := self.model.ending:
            seen = ending.evidence(seen, clock[:1] + steps, clock[-1:], np.zeros((1, 1)))[0]
        predicted = self.inference.predict(beliefs, applied, numbers)
        update = self.inference.update(predicted, seen, applied, numbers)
        if update.impossible is None or not np.count_nonzero(update.impossible):
            return update.belief, np.ones(len(actions), bool)
        return np.where(update.impossible, predicted, update.belief), update.impossible[0] == 0
