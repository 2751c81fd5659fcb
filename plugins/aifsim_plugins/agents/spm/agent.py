"""The agent plugin."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import aifsim
from aifsim import Circuit, Entry, Step
from aifsim.toolkit import AgentReader, Array, Batch, LogOdds, Model, State
from aifsim_plugins.agents.spm import reporting
from aifsim_plugins.agents.spm.levels import NOTHING, Level
from aifsim_plugins.agents.spm.scheme import (
    Scheme,
    SpmOptions,
    has_lower,
    lower_readings,
    read_lower,
    read_scheme,
)
from aifsim_plugins.agents.spm.trial import layout

if TYPE_CHECKING:
    import xarray


class Spm(aifsim.AgentPlugin):
    """Follows SPM's spm_MDP_VB_X: marginal message passing over a trial, under each policy.

    Its state is the `counts` of every level, and what it keeps of the present `trial`.
    """

    replayable = trusted = episodic = learns_preferences = takes_zero_counts = True
    choosing: ClassVar[Mapping[str, Any]] = {"choice": "sample", "action_precision": 512}
    least_probability = 2.0**-52  # as in the likelihood of Smith, Friston and Whyte
    Options = SpmOptions  # type: ignore[assignment]

    @classmethod
    def read(cls, options: SpmOptions, model: Model, entry: Entry, reader: AgentReader) -> Scheme:
        return read_scheme(options, model, entry, reader)

    @classmethod
    def inner_readings(cls, entry: Entry, reader: AgentReader) -> dict[str, Sequence[str | int]]:
        if not has_lower(entry):
            return {}
        lower = read_lower(entry, reader)
        if not isinstance(lower.model, Model):
            raise entry["lower"]["spec"].error("a lower level must be a dynamic model.")
        if len(lower.model.variables) * lower.model.timing.ticks > aifsim.limits.VARIABLES:
            cause = (
                f"its ticks times its variables are past the limit of {aifsim.limits.VARIABLES:,}."
            )
            raise entry["lower"]["spec"].error(cause, aifsim.LimitError)
        return lower_readings(lower.model)

    @classmethod
    def inferred_readings(cls, options: Scheme) -> list[str]:
        return [link.modality.name for link in options.lower.links] if options.lower else []

    def __init__(self, model: Model, options: Scheme) -> None:
        super().__init__(model, options)
        self._level = level = Level(options)
        self.decides = bool(model.controls)
        counts = reporting.count_axes(options)
        self.learns_tables = bool(counts)
        self.more_counts = dict(list(counts.items())[len(model.learned) :])
        vars(self)["note_axes"] = level.note_axes(neural=True)
        self.noted_rows, self.neural_rows = (
            sum(math.prod(len(self.labels(a) or ()) for a in axes) for axes in notes.values())
            for notes in map(level.note_axes, (False, True))
        )
        self.footprint = 8 * (3 * level.rows + self.noted_rows)
        circuit = Circuit()  # a run that has had all its trials waits, and must not learn
        self._is_over = circuit.compile(circuit.input(1) > model.timing.trials - 1.0, integers=[0])

    def labels(self, axis: str) -> Sequence[str | int] | None:
        return reporting.labels(self.options, axis)

    def start(self, batch: Batch) -> State:
        counts = {"counts": self._level.first_counts(batch.numbers)} if self.learns_tables else {}
        return counts | {"trial": np.zeros((self._level.rows, batch.lanes))}

    def step(self, state: State, readings: Array, actions: Array, batch: Batch) -> Step:
        counts, (over,) = state.get("counts", NOTHING), self._is_over(batch.trial)
        step = self._level.step(counts, NOTHING, state["trial"], readings, over, batch)
        decision = LogOdds(step.log_odds) if self.decides else None
        inner = step.readings if self._level.below else None
        return Step(state | {"trial": step.state}, decision, step.notes, step.beliefs, inner)

    def revise(self, notes: Mapping[str, Array], trials: Array) -> None:
        reporting.revise_dopamine(self.options, notes, trials)

    def explain(self, state: State, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        inputs = self._level.inputs(state.get("counts", NOTHING), NOTHING, state["trial"], batch)
        return reporting.explained(self.options, inputs, top, chosen)

    def with_more_counts(self, counts: Mapping[str, Array]) -> dict[str, Any]:
        return reporting.written_counts(self.options, counts)

    def adopt(self, state: State, other: aifsim.AgentPlugin, batch: Batch) -> State:
        assert isinstance(other, Spm)
        new = self.start(batch)
        if layout(self.options) == layout(other.options):
            new["trial"] = state["trial"]
        else:
            raise aifsim.DataError(
                "this agent must keep its number of policies and of ticks. Make a new Agent."
            )
        if not other.learns_tables:
            return new
        first = other._level.first_counts(other.model.numbers.array(batch.runs))
        ours = reporting.count_rows(self.options)
        for key, rows in reporting.count_rows(other.options).items():
            if key not in ours:
                raise aifsim.DataError(
                    f"this change would lose what has been learned of {key[0]}. To stop its "
                    "learning set `rate` and `forgetting` to 0, or start from `agent.trained()`."
                )
            learned, counts = state["counts"][rows], new["counts"][ours[key]]
            same = np.array_equal(first[rows], counts)
            counts[...] = learned if same else np.maximum(counts + learned - first[rows], 0)
        return new
