"""The belief updater of a discrete model: predict, condition on the readings, and learn."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

import aifsim
from aifsim import Circuit, Inference, Update, toolkit
from aifsim.toolkit import Array, Batch, Configured, Learner, Model, Program, State
from aifsim_plugins.agents.missed_actions import MissedActions


@functools.cache
def _surprise(steps: int, forgiving: bool) -> Program:
    """whether each update was impossible, and its surprise -> their sum

    An impossible one makes that infinite, unless it is the second and the sum is `forgiving`.
    """
    circuit, instead = Circuit(), [math.inf, 0.0 if forgiving else math.inf]
    each = [circuit.input(1).choose(value, circuit.input(1)) for value in instead[:steps]]
    return circuit.compile(circuit.join(each).sum())


def _flags(update: Update) -> Array:
    return np.zeros((1, 1)) if update.impossible is None else update.impossible


def _in_lane(lane: int, *arrays: Array) -> list[Array]:
    return [np.asarray(array)[:, [lane]] for array in arrays]


@functools.lru_cache(maxsize=32)
def _first_at_start(controls: int) -> Program:
    """actions, clock -> the actions, or the first label's where a trial begins"""
    circuit = Circuit()
    actions, clock = circuit.input(controls), circuit.input(1)
    return circuit.compile(clock.choose(actions, 0.0), integers=[0])


class DiscreteUpdater:
    """The state is the posterior `belief` and, if a table learns, what `Learner` keeps."""

    def __init__(self, model: Model, inference: Configured[Inference]) -> None:
        self._model, self._source = model, inference.entry.source
        self.inference = inference.build(model.inferred)
        self._learner: Learner | None = None
        self.stand_in = self.inference.stand_in()
        if len(model.inferred.no_readings) > len(model.modalities):
            none = model.no_readings

            def padded(
                update: Callable[..., Update], belief: Array, readings: Array, *rest: Array
            ) -> Update:
                """Callers may leave out the weights, and what tells of a trial's end."""
                if len(readings) < len(none):
                    more = none[len(readings) :].repeat(readings.shape[1], axis=1)
                    readings = np.vstack([readings, more])
                if model.ending and len(readings) < len(model.inferred.no_readings):
                    (readings,) = model.ending.padded(readings)
                return update(belief, readings, *rest)

            for each in {self.inference, self.stand_in}:
                vars(each)["update"] = functools.partial(padded, each.update)

    def learn(self, novelty: bool) -> None:
        """Builds the learner, which keeps each cell's `novelty` up to date if it is wanted."""
        self._learner = Learner(self._model.inferred, self.inference, novelty)
        for factor, x, y in toolkit.symmetric_values(self._model.inferred):
            message = (
                f"{self._source}: learning cannot tell {factor.name} = {factor.labels[x]!r} from "
                f"{factor.labels[y]!r}, since the model is symmetric in them. Start the learned "
                "table from unequal rows."
            )
            warnings.warn(message, aifsim.Notice, stacklevel=2)

    def start(self, batch: Batch) -> State:
        state = self._learner.start(batch.numbers) if self._learner else {}
        return state | {"belief": self.inference.initial(state.get("numbers", batch.numbers))}

    @functools.cached_property
    def _missed(self) -> MissedActions | None:
        if self._model.infers_actions and self.inference.weighs_evidence:
            return MissedActions(self._model, self.inference, self._learner)
        return None

    def update(
        self, state: State, readings: Array, actions: Array, batch: Batch
    ) -> tuple[State, Array, dict[str, Array]]:
        """The new state, its belief, and the inference plugin's notes."""

        def advance(assumed: Array) -> tuple[State, Update]:
            return self._advanced(state, readings, (actions, assumed), batch, refuses=True)[:2]

        def attempt(own: State, assumed: Array) -> tuple[State, Array]:
            own, _, steps = self._advanced(own, readings, (actions, assumed), batch, refuses=False)
            return own, self._total_surprise(steps)

        if self._missed:
            new, update = self._missed.step(state, readings, actions, attempt, advance)
        else:
            new, update = advance(actions)
        return new, update.belief, dict(update.notes)

    def _advanced(
        self, state: State, readings: Array, acted: tuple[Array, Array], batch: Batch, refuses: bool
    ) -> tuple[State, Update, list[Update]]:
        """The new state, the whole update, and those of the inference plugin that it took.

        `acted` has the actions as they were recorded, and as they are assumed to have been.
        """
        recorded, actions = acted
        inference, numbers = self.inference, state.get("numbers", batch.numbers)
        known = actions
        if not inference.trusted and len(actions):  # only recorded data asks more of a plugin
            (known,) = _first_at_start(len(actions))(actions, batch.clock)
        prior = toolkit.restarted(
            inference.predict(state["belief"], known, numbers),
            batch.clock,
            lambda: inference.initial(numbers),
        )
        prior = inference.seeded(prior, batch)
        steps = [update := inference.update(prior, readings, actions, numbers)]
        given = prior, readings, actions, numbers
        if refuses:
            toolkit.halt_if(update.impossible, lambda lane: self._refuse(batch, lane, *given))
        if ending := self._model.ending:
            readings, told, _ = ending.evidence(readings, batch.clock, batch.trial, batch.until)
            if ending.is_hidden:
                steps.append(inference.update(update.belief, told, actions, numbers))
                if refuses:
                    self._check_ending(steps[1], batch, update.belief, told, actions, numbers)
                update = self._after_ending(*steps)
        if self._learner:
            beliefs = {"previous": state["belief"], "prior": prior, "posterior": update.belief}
            self._learner.act(state, recorded, batch)
            self._learner.perceive(state, beliefs, readings, actions, batch)
        return state | {"belief": update.belief}, update, steps

    def _check_ending(self, update: Update, batch: Batch, *given: Array) -> None:
        def refuse(lane: int) -> NoReturn:
            ruled_out = toolkit.ending_ruled_out(batch.until[0, lane])
            cause = self.inference.shortfall(*_in_lane(lane, *given)) or ruled_out
            raise toolkit.ImpossibleEndingError(self._source, *batch.place(lane), cause)

        # Where the world has another condition, the agent's own may be contradicted.
        if not self._model.until_is_partial:
            toolkit.halt_if(update.impossible, refuse)

    def _after_ending(self, first: Update, second: Update) -> Update:
        """Given also whether the trial has ended. The notes stay those of the readings."""
        notes = dict(first.notes)
        if "surprise" in notes:
            notes["surprise"] = self._total_surprise([first, second])
        return Update(toolkit.selected(_flags(second), first.belief, second.belief), None, notes)

    def _total_surprise(self, steps: Sequence[Update]) -> Array:
        given = [a for step in steps for a in (_flags(step), self.inference.surprise(step))]
        return _surprise(len(steps), self._model.until_is_partial)(*given)[0]

    def _refuse(self, batch: Batch, lane: int, *given: Array) -> NoReturn:
        """Finds the first reading that cannot be, given those before it."""
        prior, readings, actions, numbers = _in_lane(lane, *given)
        if cause := self.inference.shortfall(prior, readings, actions, numbers):
            raise toolkit.ImpossibleReadingError(self._source, *batch.place(lane), cause)
        for index in range(len(self._model.modalities)):
            seen = self._model.up_to(readings[:, 0], index + 1)[:, None]
            tried = prior, seen, actions, numbers
            failed = np.any(self.inference.update(*tried).impossible)
            if failed and not self.inference.shortfall(*tried):
                break
        cause = self._model.modalities[index].ruled_out(seen[index, 0])
        raise toolkit.ImpossibleReadingError(self._source, *batch.place(lane), cause)

    def finish(self, state: State, actions: Array, batch: Batch) -> State:
        if self._learner:
            self._learner.act(state, actions, batch)
        return state

    def adopt(self, state: State, other: DiscreteUpdater, batch: Batch) -> State:
        kept = {(item.name, item.table.parents) for item in self._model.learned}
        for item in other._model.learned:
            if (item.name, item.table.parents) not in kept:
                raise aifsim.DataError(
                    f"this change would lose what has been learned of {item.name}. To stop its "
                    "learning set `rate` and `forgetting` to 0, or start from `agent.trained()`."
                )
        belief = self.inference.adopt(state["belief"], other.inference)
        learned = self._learner.adopt(state, other._learner, batch.numbers) if self._learner else {}
        return learned | {"belief": belief}
