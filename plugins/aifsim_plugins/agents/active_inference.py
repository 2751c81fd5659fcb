"""The default agent: an inference plugin keeps a belief, and a planner acts on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

import aifsim
from aifsim import Inference, Planner, Step
from aifsim.toolkit import (
    Array,
    Batch,
    Configured,
    Model,
    State,
    TimedModel,
    idle_where,
    predicts_without_actions,
)
from aifsim_plugins.agents.discrete_updater import DiscreteUpdater
from aifsim_plugins.agents.gaussian_updater import GaussianUpdater

if TYPE_CHECKING:
    import xarray


class ActiveInference(aifsim.AgentPlugin):
    """Updates a belief by Bayes' rule, learns, and weighs actions by expected free energy."""

    kinds = ("dynamic", "gaussian")
    replayable = trusted = takes_any_reading = True

    @attrs.frozen
    class Options:
        inference: Configured[Inference]
        planner: Configured[Planner] | None  # `false` only keeps beliefs, on recorded data

    def __init__(self, model: TimedModel, options: Options) -> None:
        super().__init__(model, options)
        self._updater: DiscreteUpdater | GaussianUpdater
        if isinstance(model, Model):
            self._updater = DiscreteUpdater(model, options.inference)
        else:
            self._updater = GaussianUpdater(model, options.inference)
        self.inference = self._updater.inference
        self._stand_in: Inference = getattr(self._updater, "stand_in", self.inference)
        self.parts = {"inference": self.inference}
        self.planner: Planner | None = None
        if options.planner and model.controls:
            self.planner = options.planner.build(model, self._stand_in)
            self.parts = {**self.parts, "planner": self.planner}
        self._restricts = bool(self.planner and self.planner.restricts)
        self.decides, self.learns_tables = bool(self.planner), bool(getattr(model, "learned", ()))
        if isinstance(self._updater, DiscreteUpdater) and self.learns_tables:
            self._updater.learn(novelty=bool(self.planner and self.planner.reads_novelty))

    def allows_missed_responses(self) -> bool:
        if self.inference.trusted or not isinstance(self.model, Model):
            return True
        return predicts_without_actions(self.inference, self.model.inferred)

    def start(self, batch: Batch) -> State:
        state = self._updater.start(batch)
        if self._restricts:  # kept so that the decision can be explained
            state["legal"] = np.ones((self.model.actions.shape[1], batch.lanes))
        return state

    def step(self, state: State, readings: Array, actions: Array, batch: Batch) -> Step:
        state, belief, notes = self._updater.update(state, readings, actions, batch)
        decision = None
        if self.planner:
            own = attrs.evolve(batch, numbers=state.get("numbers", batch.numbers), notes=notes)
            root = self._for_planner(belief)
            if self._restricts:
                labels = readings[: len(self.model.modalities)]
                own.allowed = state["legal"] = self.planner.legal(root, labels, own)
            with idle_where(batch.last):
                decision = self.planner.plan(root, own)
            notes = own.notes
            if "terms" in batch.record:
                notes |= {f"term_{k}": v for k, v in self.planner.terms(root, own).items()}
            if isinstance(self._updater, GaussianUpdater):
                self._updater.add_total(state, notes)
        return Step(state, decision, notes, self.inference.marginals(belief))

    def _for_planner(self, belief: Any) -> Any:
        stand_in = self._stand_in
        return belief if stand_in is self.inference else stand_in.adopt(belief, self.inference)

    def explain(self, state: State, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        assert self.planner
        own = attrs.evolve(batch, numbers=state.get("numbers", batch.numbers))
        own.allowed = state.get("legal", batch.allowed)
        return self.planner.explain(self._for_planner(state["belief"]), own, top, chosen)

    def finish(self, state: State, actions: Array, batch: Batch) -> State:
        return self._updater.finish(state, actions, batch)

    def adopt(self, state: State, other: aifsim.AgentPlugin, batch: Batch) -> State:
        assert isinstance(other, ActiveInference)
        adopted = self._updater.adopt(state, other._updater, batch)  # type: ignore[arg-type]
        if self._restricts:
            adopted["legal"] = state.get("legal", self.start(batch)["legal"])
        return adopted
