"""An agent plugin with its rule of choice, built once; and its state through one batch of runs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs
import numpy as np

from aifsim.circuits.tape import Array, Stopwatch, assign, copied, current_tape
from aifsim.errors import DataError
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import Gaussian
from aifsim.roles.interfaces import AgentPlugin, Batch, Planner, Plugin, State
from aifsim.simulation.choosing import DiscreteChoice, GaussianChoice, shared
from aifsim.simulation.timeline import Timeline
from aifsim.spec.scenario import Choosing, Scenario

if TYPE_CHECKING:
    import xarray


def _choice(scenario: Scenario, rule: Choosing) -> DiscreteChoice | GaussianChoice:
    if isinstance(model := scenario.over_time, Model):
        return DiscreteChoice(model, rule, scenario.entry.source)
    return GaussianChoice(model, rule.choice == "sample")


class BuiltAgent:
    """The agent or the reference of a scenario. `scenario.built(BuiltAgent, role)` gives it."""

    def __init__(self, scenario: Scenario, role: str) -> None:
        self.model, self.role = scenario.over_time, scenario.roles[role]
        self.plugin: AgentPlugin = self.role.agent.build(self.model)
        self._record = scenario.settings.record
        decides = self.plugin.decides and self.model.controls
        self.choose = scenario.built(_choice, self.role.choosing) if decides else None

    @property
    def plugins(self) -> list[Plugin]:
        return [self.plugin, *self.plugin.parts.values()]

    @property
    def names(self) -> dict[str, str]:
        """Its plugins' names, by role."""
        parts = {key: part for key, part in self.role.parts.items() if key in self.plugin.parts}
        return {key: each.plugin.name for key, each in ({"agent": self.role.agent} | parts).items()}

    def facts(self) -> dict[str, int]:
        """Its planner's sizes."""
        return {k: n for p in self.plugins if isinstance(p, Planner) for k, n in p.facts().items()}

    def can_replay(self) -> bool:
        listing = {"policies", "terms"} & {*self._record}  # planners do that in NumPy
        return not listing and self.plugin.can_replay()

    @property
    def recorded_rows(self) -> int:
        """About how many numbers it reports at each tick, apart from its notes."""
        model = self.model
        if not isinstance(model, Model):
            return len(model.states) + 2 * len(model.controls) + 3
        rows = sum(v.size for v in model.factors + model.controls) + len(model.controls)
        counts = sum(item.counts.size for item in model.learned)
        joint = model.actions.shape[1] * (len(model.controls) > 1)
        return int(rows + joint + counts * ("counts" in self._record))


class RunningAgent:
    """Steps an agent's state, and chooses its actions."""

    def __init__(self, built: BuiltAgent, timeline: Timeline) -> None:
        self.built = built
        # Agent and reference draw the same numbers, so that like agents act alike.
        self.batch: Batch = timeline.batch("planner")
        self.choosing = timeline.batch("choice").stream
        self.stopwatch = Stopwatch()
        self.state: State = {
            name: np.array(array, order="C")
            for name, array in built.plugin.start(self.batch).items()
        }
        self.report: dict[str, Array] = {}  # of the last step; what has no lane axis is shared

    @property
    def actions(self) -> Array:
        """(control, lane): those that it chose at the last step."""
        return self.report.get("actions", self.batch.applied)

    def step(self, readings: Array) -> None:
        built, batch = self.built, self.batch
        with self.stopwatch:
            state, decision, notes, beliefs, inner = built.plugin.step(
                self.state, readings, batch.applied, batch
            )
            report = {}
            if built.choose:
                report = built.choose(decision, self.choosing, batch)
        if isinstance(beliefs, Gaussian):
            report |= {"beliefs/mean": beliefs.mean, "beliefs/cov": shared(beliefs.cov)}
        elif beliefs is not None:
            report["beliefs"] = beliefs
        if inner is not None:
            report["observations"] = inner
        if "counts" in batch.record and built.plugin.learns_tables:
            report["counts"] = state["counts"]
        report |= {f"diagnostics/{name}": note for name, note in notes.items()}
        self._keep(state, report)

    def _keep(self, state: State, report: Mapping[str, Array]) -> None:
        """A tape works on the same memory at every tick, so there the state is copied in place."""
        old = self.state
        if current_tape() is None:  # a plugin may keep an array that it was only lent
            self.state = {k: a if a is old.get(k) else a.copy() for k, a in state.items()}
            self.report = dict(report)
            return
        changed = {k: a for k, a in state.items() if not np.may_share_memory(a, old[k])}

        def apart(array: Array) -> Array:
            overwritten = any(np.may_share_memory(array, old[name]) for name in changed)
            return copied(array) if overwritten else np.asarray(array)

        self.report = {name: apart(array) for name, array in report.items()}
        for name, array in {name: apart(array) for name, array in changed.items()}.items():
            assign(old[name], array)

    def explain(self, top: int, actions: Array | None = None) -> xarray.Dataset:
        """Why a batch of one run decided as it just did, or took these `actions`."""
        model = self.built.model
        if not isinstance(model, Model):
            raise DataError("a gaussian model has no policies to explain. See its `decisions`.")
        if "actions" not in self.report:
            raise DataError("a model with no controls makes no decisions to explain.")
        if top < 1:
            raise DataError(f"top must be 1 or more, not {top}.")
        if (self.actions < 0).any():
            raise DataError("this tick ends a trial, so it has no decision. Try the tick before.")
        actions = self.actions if actions is None else actions
        chosen = int(np.argmax((model.actions == actions).all(axis=0)))
        # Explaining must not use up the planner's random numbers, or change what it remembers.
        stream, memory = copy.deepcopy((self.batch.stream, self.batch.memory))
        batch = attrs.evolve(self.batch, stream=stream, memory=memory, notes={})
        options = [list(model.decode(action[:, None]).values()) for action in model.actions.T]
        decision = self.report.get("joint_decisions", self.report["decisions"])
        why = self.built.plugin.explain(self.state, batch, top, chosen)
        if "policy" not in why.dims:  # what it noted is then all that there is to show
            notes = {k: a for k, a in self.report.items() if k.startswith("diagnostics/")}
            if len(notes.get("diagnostics/score", ())) == len(options):
                why["score"] = "option", notes.pop("diagnostics/score")[:, 0].copy()
            why = why.assign(
                {
                    f"note_{key.partition('/')[2]}": (
                        f"{key.partition('/')[2]}_row",
                        a[:, 0].copy(),
                    )
                    for key, a in notes.items()
                }
            )
        for key, usual in (("action_precision", 1), ("lapse", 0)):
            value = getattr(self.built.role.choosing, key).array(batch.numbers).item()
            why = why if value == usual else why.assign_attrs({key: value})
        return why.assign_coords(control=[control.name for control in model.controls]).assign(
            chosen=("control", np.array(options[chosen], object)),
            options=(("option", "control"), np.array(options, object)),
            decision=("option", decision[:, 0].copy()),
        )
