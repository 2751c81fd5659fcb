"""`aifsim.infer` for a Bayes net, whose one task is to learn its tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from aifsim.data.cases import read_cases
from aifsim.data.sheet import Data
from aifsim.errors import DataError, LimitError, Notice
from aifsim.model.network import Network
from aifsim.networks.learning import Learner
from aifsim.results.inferred import Inferred
from aifsim.spec.loading import Spec
from aifsim.spec.scenario import Scenario
from aifsim.spec.variables import members, read_parameters
from aifsim.spec.writing import with_tables
from aifsim.wording import suggest


def _chosen(scenario: Scenario, names: str | Iterable[str] | None) -> list[str]:
    """A family stands for its members."""
    known, chosen = scenario.model_as(Network).tables, []
    for name in [names] if isinstance(names, str) else names or ():
        entry = scenario.entry["variables"][name]
        entry = entry.within(read_parameters(scenario.entry))
        for member in ("_".join((name, *key)) for key in members(entry)):
            if member not in known:
                raise DataError(f"there is no table {name!r} to learn. {suggest(name, known)}")
            chosen.append(member)
    return chosen


def learn_network(
    scenario: Scenario,
    data: Data | None,
    task: str,
    names: str | Iterable[str] | None,
    smoothing: float,
    iterations: int,
    tolerance: float,
    **idle: object,
) -> Inferred:
    """The arguments are those of `infer`. `idle` are the ones for models over time."""
    if task != "learn":
        raise scenario.entry.error(
            "a network has no time. Use `aifsim query`, or the task learn for its tables."
        )
    for name in (name for name, value in idle.items() if value is not None):
        raise DataError(f"`{name}` has no effect on a network, whose rows are separate cases.")
    if data is None:
        raise DataError("the task learn needs data. Give a CSV file.")
    if not 0 <= smoothing < 1e100:
        raise DataError(
            f"smoothing is a count, so it must be finite and 0 or more, not {smoothing}."
        )
    if iterations < 1:
        raise DataError(f"iterations must be 1 or more, not {iterations}.")
    network, chosen = scenario.model_as(Network), _chosen(scenario, names)
    cases = read_cases(scenario, data)
    try:
        learner = Learner(network, cases, chosen, smoothing)
        ascent = learner.learn(iterations, tolerance)
    except LimitError as error:
        raise LimitError(
            f"{scenario.entry.source}: this is too large to learn: {error}. Give fewer empty "
            "cells, or fewer parents."
        ) from None
    if not ascent.settled:
        message = f"learning had not settled after {iterations} iterations."
        warnings.warn(message, Notice, stacklevel=3)
    document = with_tables(scenario, learner.split(ascent.tables))
    spec = Spec(document, scenario.entry.source, scenario.registry)
    return Inferred(
        network, task, {}, {"": ascent.history[-1]}.copy, spec=spec, history=ascent.history
    )
