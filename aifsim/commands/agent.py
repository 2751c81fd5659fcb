"""`aifsim.Agent`: a spec's agent in the user's own loop."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import BeliefFormError, DataError, ImpossibleError, ImpossibleReadingError
from aifsim.model.dynamic import Model
from aifsim.model.encoding import UnweightedError
from aifsim.model.offers import offered
from aifsim.simulation.live import LiveRun
from aifsim.spec.loading import Spec, SpecLike, load

if TYPE_CHECKING:
    import xarray


class Agent:
    """The agent of `spec`, to step in your own loop.

    `scenario` names one of the spec's, and `seed` replaces its `run.seed`. Given the same readings,
    it acts as run number `run` of `aifsim.run`. An agent can be copied, pickled or saved, and the
    copy goes on exactly as the original would.
    """

    def __init__(
        self, spec: SpecLike, scenario: str | None = None, *, seed: int | None = None, run: int = 0
    ) -> None:
        self._begin(load(spec, {} if seed is None else {"run.seed": seed}), scenario, run)

    def _begin(
        self, spec: Spec, scenario: str | None, run: int, weighted: Iterable[str] = ()
    ) -> None:
        chosen = spec.scenario(scenario)
        with contextlib.suppress(DataError):  # a plugin that takes no weights may never get any
            chosen = chosen.weighing([*getattr(chosen.model, "soft", ()), *weighted])
        self._live = LiveRun(chosen, run)
        self.spec, self._scenario, self.model = spec, scenario, self._live.model

    def _encoded(self, readings: Mapping[str, Any]) -> Array:
        """A modality's first weights make the agent anew, with rows for them and the same state."""
        while True:
            try:
                return self.model.encode(readings, "modality")
            except UnweightedError as error:
                name = error.modality
            old, new = self._live, LiveRun(self._live.scenario.weighing([name]), self._live.run)
            new.restore(old.arrays())
            new.agent.batch.memory.update(old.agent.batch.memory)
            self._live, self.model = new, new.model

    def step(
        self,
        readings: Mapping[str, Any] | None = None,
        *,
        applied: Mapping[str, Any] | None = None,
        allowed: Any = None,
        last: bool = False,
        until: bool | None = None,
    ) -> dict[str, Any]:
        """Takes a tick's `readings` by modality, and returns the action by control.

        A reading is a label, weights by label such as {"carpet": 0.7, "tiles": 0.3}, or a number.
        One that is left out, or None, is missing. `applied` is the action carried out since the
        last step, if it was not the one returned. With `last` the trial ends here, as it does by
        itself after `run.ticks` ticks when there are several trials or an `until`; no action is
        returned. A step that raises can be tried again.

        `allowed` narrows this step's actions. It is labels by control, as in {"move": ["left",
        "up"]}, or a list of such mappings, or a mask over the joint actions such as Gymnasium's
        `action_mask`. With one control it may be a list of labels.

        `until` says whether the spec's `run.until` holds, and the belief conditions on it. Left
        out, it is taken to hold if the model is sure that it does, or if `last` ends a trial early
        and the model allows it.
        """
        encoded = self._encoded({} if readings is None else readings)
        live, model, actions = self._live, self.model, None
        if last:
            self._require_trials()
        if applied is not None:
            timeline = live.timeline
            if timeline.last.any() if live.flags[0] else not timeline.clock.any():
                raise DataError("`applied` is the action since the last step, and there was none.")
            actions = self._actions(applied)
        if allowed is not None and not (isinstance(model, Model) and model.controls):
            raise DataError("`allowed` needs a model whose controls have labels.")
        live.offer(
            offered(model, allowed) if allowed is not None and isinstance(model, Model) else None
        )
        try:
            live.step(encoded, actions, last, until)
        except ImpossibleReadingError as error:
            raise ImpossibleError(f"at tick {live.timeline.clock[0, 0]}, {error.cause}") from None
        return {} if live.timeline.last[0, 0] else dict(model.decode(live.actions))

    def _actions(self, applied: Mapping[str, Any]) -> Array:
        """The last action, with these controls changed."""
        self.model.encode(applied, "control")  # refuses anything but labels by name
        return self.model.encode(self.model.decode(self._live.actions) | dict(applied), "control")

    def _require_trials(self) -> None:
        if not isinstance(self.model, Model):
            raise DataError("a gaussian model has no trials. Make a new Agent to start again.")

    def reset(self) -> None:
        """Starts a new trial: the next step begins from the initial belief. Counts are kept."""
        self._require_trials()
        self._live.reset()

    def set(self, overrides: Mapping[str, Any]) -> None:
        """Changes the spec by `overrides`, which map dotted keys to values: {"parameters.goal": 3}.

        The belief, what has been learned, the clock and the random stream all stay. The change
        holds from the next step. The variables and their labels cannot change.
        """
        old, spec = self._live, self.spec.with_overrides(overrides)
        weighted = getattr(old.model, "weighted", ())
        new = LiveRun(spec.scenario(self._scenario).weighing(weighted), old.run)
        if type(new.model) is not type(old.model) or any(
            getattr(old.model, group) != getattr(new.model, group)
            for group in ("controls", "factors", "modalities")
        ):
            raise DataError("a live agent must keep its variables and labels. Make a new Agent.")
        before, after = old.agent.built.plugin, new.agent.built.plugin
        if type(before) is not type(after):
            raise DataError("a live agent cannot become another kind of agent. Make a new Agent.")
        try:
            state = after.adopt(old.agent.state, before, new.agent.batch)
        except BeliefFormError:
            new = LiveRun(new.scenario.for_any_belief(), old.run)
            state = new.agent.built.plugin.adopt(old.agent.state, before, new.agent.batch)
        kept = {key: array for key, array in old.arrays().items() if not key.startswith("state/")}
        new.restore(kept | {f"state/{name}": array for name, array in state.items()})
        new.agent.batch.memory.update(old.agent.batch.memory | new.agent.batch.memory)
        self._live, self.spec, self.model = new, spec, new.model

    def __repr__(self) -> str:
        names = ", ".join(f"{role} {name}" for role, name in self._live.agent.built.names.items())
        return f"<Agent of {self.spec.source}: {names.removeprefix('agent ')}>"

    def __getstate__(self) -> dict[str, Any]:
        live = self._live
        return {
            "spec": self.spec,
            "scenario": self._scenario,
            "run": live.run,
            "arrays": {key: np.array(array) for key, array in live.arrays().items()},
            "memory": copy.deepcopy(live.agent.batch.memory),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        weighted = [
            k.removeprefix("weighted/") for k in state["arrays"] if k.startswith("weighted/")
        ]
        self._begin(state["spec"], state["scenario"], state["run"], weighted)
        belief = state["arrays"].get("state/belief", ())
        if np.shape(belief) != np.shape(self._live.agent.state.get("belief", belief)):
            self._live = LiveRun(self._live.scenario.for_any_belief(), state["run"])
        self._live.restore(state["arrays"])
        self._live.agent.batch.memory.update(state["memory"])

    def save(self, path: str | Path) -> None:
        """Writes the spec and the agent's whole state to the file `path`, which holds no code.

        A file that the spec names, such as a solved policy, is not copied in. Move it with `path`.
        """
        from aifsim.results.saved_agents import write_agent

        write_agent(self._live, path)

    @classmethod
    def load(cls, path: str | Path, plugins: Iterable[str | Path] = ()) -> Agent:
        """The agent that `save` wrote to `path`. `plugins` are any files that its spec needs."""
        from aifsim.results.saved_agents import read_agent

        agent, state = cls.__new__(cls), read_agent(path, plugins)
        try:
            agent.__setstate__(state)
        except DataError as error:
            raise DataError(f"{path}: cannot read this agent: {error}") from None
        return agent

    def _reported(self, group: str) -> Mapping[str, xarray.DataArray]:
        from aifsim.results.labelling import TickLabels

        if not self._live.flags[1]:
            raise DataError("the agent has taken no step in this trial. Call `step` first.")
        return self._live.scenario.built(TickLabels, group)(self._live.agent.report)

    @property
    def beliefs(self) -> Mapping[str, xarray.DataArray]:
        """Each factor's probabilities after the last readings; none if the agent keeps none."""
        return self._reported("beliefs")

    @property
    def decisions(self) -> Mapping[str, xarray.DataArray]:
        """Each control's probabilities at the last step."""
        return self._reported("decisions")

    def explain(self, top: int = 5, *, applied: Mapping[str, Any] | None = None) -> xarray.Dataset:
        """The `top` policies behind the last decision, with their terms by step and source.

        `applied` is the action to explain, if it is not the one that `step` returned.
        """
        from aifsim.results.explanations import Explained

        self._reported("beliefs")
        actions = None if applied is None else self._actions(applied)
        return Explained.of(self._live.agent.explain(top, actions))

    def trained(self) -> Spec:
        """The spec with what has been learned so far as its tables and counts."""
        from aifsim.commands.trained import with_counts
        from aifsim.results.labelling import learned_counts

        agent = self._live.agent
        plugin = agent.built.plugin
        found = learned_counts(plugin, agent.state["counts"]) if plugin.learns_tables else ()
        return with_counts(self._live.scenario, {name: cells[..., 0] for name, _, cells in found})
