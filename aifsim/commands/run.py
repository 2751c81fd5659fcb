"""`aifsim.run`"""

import functools
from collections.abc import Iterable

import numpy as np
import xarray

from aifsim.results.labelling import assemble, provenance, scenario_groups
from aifsim.roles.interfaces import Progress
from aifsim.simulation.simulator import Simulator
from aifsim.spec.loading import Spec, SpecLike, load


def silent(task: str, share: float) -> None:
    """Shows no progress."""


def _with_settings(spec: SpecLike, names: list[str], **settings: int | None) -> Spec:
    changes = {f"run.{key}": value for key, value in settings.items() if value is not None}
    if isinstance(spec, Spec) and spec.scenarios.keys() >= {*names}:
        return spec.with_overrides(changes, names)  # its other scenarios have been checked
    return load(spec, changes)


def run(
    spec: SpecLike,
    scenario: str | Iterable[str] | None = None,
    *,
    runs: int | None = None,
    ticks: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress = silent,
) -> xarray.DataTree:
    """Simulates the agent of `spec` in its world, and returns a tree with a node for each scenario.

    `spec` is a `Spec`, a path or a dict. `scenario` is one name or several; by default, all.
    `runs`, `ticks` and `seed` replace those of the spec's [run]. `jobs` is the number of threads,
    by default one a core; it does not change the results. `progress` is called with a scenario's
    name and the share of it that is done. docs/results.md describes the tree.
    """
    names = [scenario] if isinstance(scenario, str) else list(scenario or ())
    spec = _with_settings(spec, names, runs=runs, ticks=ticks, seed=seed)
    simulations = [Simulator(chosen) for chosen in spec.select(names)]
    for simulation in simulations:
        simulation.sizing.check_memory(simulation.scenario.settings.runs * len(simulations))
    groups = {}
    for simulation in simulations:
        name, settings = simulation.scenario.name, simulation.scenario.settings
        numbers = np.arange(settings.runs)
        gathered = simulation.run(numbers, settings.record, jobs, functools.partial(progress, name))
        groups[name] = scenario_groups(simulation, gathered, numbers)
    return assemble(groups, provenance(spec, simulations[0].scenario.settings.seed))
