"""Gives the scheduler's plain arrays their names and labels. docs/results.md has the layout."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray

from aifsim.circuits.tape import Array
from aifsim.display import printable
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import LinearModel
from aifsim.model.labelled import Labelled
from aifsim.model.variables import Label
from aifsim.model.views import BeliefView
from aifsim.roles.interfaces import AgentPlugin
from aifsim.simulation.gathering import Gathered
from aifsim.simulation.simulator import Simulator
from aifsim.simulation.trace import own_readings
from aifsim.spec.loading import Spec
from aifsim.spec.provenance import origin
from aifsim.spec.scenario import Scenario

FORMAT = 1
_INDEXED = 300  # coordinates
# A path in the scenario, the dimensions of its rows, and its (row…, tick, run) array.
Series: TypeAlias = tuple[str, tuple[str, ...], Array]


def _discrete_coords(model: Model, world: Model) -> dict[str, Any]:
    coords = {
        f"{name}_value": v.labels
        for name, v in (world.variables | model.variables).items()
        if not v.is_number
    }
    for factor in world.factors:
        if coords[f"{factor.name}_value"] != factor.labels:
            coords[f"{factor.name}_world_value"] = factor.labels
    for item in model.learned:
        if item.kind == "transition":
            coords[f"{item.table.name}_next"] = item.table.variable.labels
    return coords


def _axis_labels(agent: AgentPlugin, axis: str) -> Sequence[Label] | None:
    """Those that the agent or one of its parts gives, or else those of a variable's axis."""
    for plugin in (agent, *agent.parts.values()):
        if (labels := plugin.labels(axis)) is not None:
            return labels
    coords: dict[str, Sequence[Label]] = LAYOUTS[type(agent.model)][0](agent.model, agent.model)
    return coords.get(axis)


def _folded(agent: AgentPlugin, dims: tuple[str, ...], array: Array) -> Array:
    """`array`, with its rows along these axes."""
    return array.reshape(*(len(_axis_labels(agent, d) or ()) for d in dims), *array.shape[1:])


def learned_counts(agent: AgentPlugin, array: Array) -> Iterator[Series]:
    start = 0
    for item in agent.model.learned:
        variables = (*item.table.parents, item.table.variable)
        dims = [f"{variable.name}_value" for variable in variables]
        if item.kind == "transition":
            dims[-1] = f"{item.table.name}_next"
        cells = array[start : (start := start + item.counts.size)]
        yield item.name, tuple(dims), cells.reshape(*(v.size for v in variables), *array.shape[1:])
    for name, axes in agent.more_counts.items():
        size = math.prod(len(_axis_labels(agent, axis) or ()) for axis in axes)
        yield name, axes, _folded(agent, axes, array[start : (start := start + size)])


def _discrete_series(model: Model, world: Model, group: str, array: Array) -> Iterator[Series]:
    indices = {"states": world.factors, "observations": model.modalities, "actions": model.controls}
    if group in indices:
        yield from ((v.name, (), rows) for v, rows in zip(indices[group], array, strict=False))
    else:
        for variable in model.factors if group == "beliefs" else model.controls:
            yield variable.name, (f"{variable.name}_value",), array[model.spans[variable.name]]


def _gaussian_coords(model: LinearModel, world: LinearModel) -> dict[str, Any]:
    axes = {"state": model.states, "control": model.controls, "reading": model.readings}
    coords = {f"{name}_value": labels for name, labels in axes.items()}
    return coords | {"state_other": model.states, "control_other": model.controls}


_GAUSSIAN = {
    "states": ("states/state", "state_value"),
    "observations": ("observations/reading", "reading_value"),
    "actions": ("actions/control", "control_value"),
    "beliefs/mean": ("beliefs/mean", "state_value"),
    "beliefs/cov": ("beliefs/cov", "state_value", "state_other"),
    "decisions/mean": ("decisions/mean", "control_value"),
    "decisions/cov": ("decisions/cov", "control_value", "control_other"),
    "decisions/gain": ("decisions/gain", "control_value", "state_value"),
}


def _gaussian_series(
    model: LinearModel, world: LinearModel, key: str, array: Array
) -> Iterator[Series]:
    (path, *dims), labels = _GAUSSIAN[key], _gaussian_coords(model, world)
    yield (
        path.split("/")[1],
        tuple(dims),
        array.reshape(*(len(labels[d]) for d in dims), *array.shape[1:]),
    )


LAYOUTS: dict[type, Any] = {
    Model: (_discrete_coords, _discrete_series),
    LinearModel: (_gaussian_coords, _gaussian_series),
}


def _owner(simulation: Simulator, path: str) -> AgentPlugin:
    return simulation.agents["reference" if path.startswith("reference") else "agent"].plugin


def _series(simulation: Simulator, key: str, array: Array) -> Iterator[Series]:
    scenario, (*above, group) = simulation.scenario, key.split("/")
    agent = _owner(simulation, key)
    if key == "trial":
        yield key, (), array[0]
    elif key == "counts":
        yield from ((f"counts/{name}", *rest) for name, *rest in learned_counts(agent, array))  # type: ignore[misc]
    elif "diagnostics" in above:
        plugins = simulation.environment, agent, *agent.parts.values()
        axes = {name: axis for plugin in plugins for name, axis in plugin.note_axes.items()}
        if isinstance(axis := axes.get(group, f"{group}_row"), tuple):
            yield key, axis, _folded(agent, axis, array)
        else:
            yield (key, (axis,), array) if group in axes or len(array) > 1 else (key, (), array[0])
    else:
        own = key.removeprefix("reference/")
        folder = key.removesuffix(own) + own.split("/")[0]
        for name, dims, cells in LAYOUTS[type(scenario.model)][1](
            scenario.model, scenario.world, own, array
        ):
            yield f"{folder}/{name}", dims, cells
        if key == "observations" and isinstance(scenario.model, Model):
            for name, rows in scenario.model.weight_spans.items():
                yield f"weights/{name}", (f"{name}_value",), array[rows]


def scenario_groups(
    simulation: Simulator, gathered: Gathered, runs: Array
) -> dict[str, xarray.Dataset]:
    """The scenario's group, under "", and those below it."""
    scenario = simulation.scenario
    groups: dict[str, dict[str, Any]] = {"": {}}
    for key, history in gathered.histories.items():
        for path, dims, cells in _series(simulation, key, history[:, : gathered.ticks]):
            group, _, name = path.rpartition("/")
            if (
                group == "observations"
                and isinstance(model := scenario.model, Model)
                and model.is_graded
            ):
                trials = gathered.histories.get("trial")
                lived = trials is None or trials[0, : gathered.ticks] >= 0
                cells = own_readings(model.variables[name], cells, lived)
            cells = cells.transpose(-1, -2, *range(cells.ndim - 2))
            variable = (
                (("tick", *dims), cells[0])
                if key in gathered.shared
                else (("run", "tick", *dims), cells)
            )
            groups.setdefault(group, {})[name] = variable
    for counts in gathered.summaries.values():
        learned = learned_counts(simulation.agents["agent"].plugin, counts)
        groups["learned"] = {
            name: (("run", *dims), np.moveaxis(c, -1, 0)) for name, dims, c in learned
        }
    groups["metrics"] = {name: (("run",), values) for name, values in gathered.metrics.items()}
    labels = LAYOUTS[type(scenario.model)][0](scenario.model, scenario.world)
    coords = {"run": runs, **{name: np.array(values) for name, values in labels.items()}}
    if gathered.histories:
        coords["tick"] = np.arange(gathered.ticks)
    # xarray's time to build a tree grows with the square of its indexes.
    axes = xarray.Coordinates(
        {k: (k, v) for k, v in coords.items()}, None if len(coords) <= _INDEXED else {}
    )
    datasets = {}
    for path in filter(None, groups):
        # A plugin's axes are labelled in its own group, since a reference's may differ.
        own = dict.fromkeys(d for dims, _ in groups[path].values() for d in dims if d not in coords)
        found = {axis: _axis_labels(_owner(simulation, path), axis) for axis in own}
        named = {axis: np.array(each) for axis, each in found.items() if each is not None}
        datasets[path] = xarray.Dataset(groups[path], named)
    return {"": xarray.Dataset(groups[""], axes, description(simulation)), **datasets}


class TickLabels:
    """Labels one run's beliefs or decisions at one tick. Each array's axes are made only once."""

    def __init__(self, scenario: Scenario, group: str) -> None:
        self._model, self._group = scenario.model, group
        self._templates: dict[str, tuple[str, Array, BeliefView]] = {}

    def _learn(self, report: Mapping[str, Array]) -> None:
        coords, series = LAYOUTS[type(self._model)]
        labels = coords(self._model, self._model)
        for key in (key for key in report if key.split("/")[0] == self._group):
            rows = np.arange(len(report[key])).reshape(-1, 1, 1)
            for name, dims, cells in series(self._model, self._model, key, rows):
                axes = {dim: list(labels[dim]) for dim in dims}
                self._templates[name] = (
                    key,
                    cells[..., 0, 0],
                    BeliefView(cells[..., 0, 0], axes, dims, name),
                )

    def __call__(self, report: Mapping[str, Array]) -> Labelled:
        if not self._templates:
            self._learn(report)
        now = {key: np.array(array) for key, array in report.items() if key.startswith(self._group)}

        def build(name: str) -> xarray.DataArray:
            key, rows, template = self._templates[name]
            return template.holding(now[key].ravel()[rows])

        return Labelled(self._templates, build, of_agent=True)


def description(simulation: Simulator) -> dict[str, Any]:
    scenario = simulation.scenario
    facts: dict[str, Any] = {"kind": scenario.model.kind, "seed": str(scenario.settings.seed)}
    facts |= {"ticks": scenario.settings.ticks, "trials": scenario.settings.trials}
    for role, agent in simulation.agents.items():
        prefix = "" if role == "agent" else f"{role}_"
        facts |= {prefix + key: name for key, name in agent.names.items()}
    named = [name for name, family in scenario.metrics.items() if next(iter(family.values())).named]
    return facts | {
        "description": printable(scenario.description),
        "named_metrics": json.dumps(named),
        "metric_descriptions": json.dumps(simulation.measure.descriptions()),
        "fixed_means": json.dumps(simulation.measure.fixed_means),
    }


def provenance(spec: Spec, seed: int) -> dict[str, Any]:
    """The root's attributes: enough to run it again."""
    return {"format_version": FORMAT, "description": printable(spec.description)} | origin(
        spec, seed
    )


def _attach(node: xarray.DataTree, children: Mapping[str, Mapping[str, xarray.Dataset]]) -> None:
    """Each child has its groups by path. `DataTree.from_dict` would copy each of them twice."""
    node.children = {name: xarray.DataTree(groups.get("")) for name, groups in children.items()}
    for name, groups in children.items():
        below: dict[str, dict[str, xarray.Dataset]] = {}
        for path in sorted(filter(None, groups), key=lambda path: path.count("/")):
            first, _, rest = path.partition("/")
            below.setdefault(first, {})[rest] = groups[path]
        if below:
            _attach(node.children[name], below)


def assemble(
    scenarios: Mapping[str, Mapping[str, xarray.Dataset]], attributes: Mapping[str, Any]
) -> xarray.DataTree:
    root = xarray.DataTree(xarray.Dataset(attrs=attributes))
    _attach(root, scenarios)
    return root
