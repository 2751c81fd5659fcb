"""A scenario's metrics: each one's value in each run, by its name in the results."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import Error
from aifsim.roles.guard import blame
from aifsim.simulation.trace import Trace
from aifsim.spec.expressions import Expression, UnsetError
from aifsim.spec.scenario import Scenario

_TRIES = 50_000  # evaluations, to show that a family's members have a fixed sum


def _mean(members: list[Array]) -> Array:
    """In each run, over the members that have a value there."""
    counts = np.count_nonzero(~np.isnan(members), axis=0)
    return np.asarray(np.nancumsum(members, axis=0)[-1] / np.where(counts, counts, np.nan))


def _has_fixed_sum(expressions: list[Expression]) -> bool:
    """Whether they add up to the same in every case, as `room == r` does over all rooms."""
    pending: list[tuple[dict[str, Any], int, float]] = [({}, 0, 0.0)]
    sums: list[float] = []
    for _ in range(_TRIES):
        if not pending or (sums and abs(sums[-1] - sums[0]) > 1e-9):
            return bool(sums) and not pending and abs(sums[-1] - sums[0]) <= 1e-9
        case, done, total = pending.pop()
        if done == len(expressions):
            sums.append(total)
            continue
        try:
            expressions[done].renew()
            pending.append((case, done + 1, total + expressions[done](case)))
        except UnsetError as unset:
            if unset.variable.is_number:
                return False
            name = unset.variable.name
            pending += [({**case, name: label}, done, total) for label in unset.variable.labels]
        except (Error, TypeError):  # in a case that may never arise
            return False
    return False


class Measuring:
    def __init__(self, scenario: Scenario) -> None:
        self._named = scenario.metrics
        self.metrics = {
            name: {member: each.build(scenario.model) for member, each in family.items()}
            for name, family in scenario.metrics.items()
        }

    def descriptions(self) -> dict[str, str]:
        """The spec's own words for each metric, or else its plugin's."""
        found = {}
        for name, family in self._named.items():
            member, choice = next(iter(family.items()))
            with blame(choice.plugin, "describe"):
                text = choice.entry["description"].value
                found[name] = str(text or self.metrics[name][member].describe())
            if member and not text:
                found[name] += f" It has a member for each {', '.join(choice.entry.scope.indices)}."
        return found

    @functools.cached_property
    def fixed_means(self) -> list[str]:
        """The families whose members' mean is the same at every tick, whatever happens."""
        found = []
        for name, family in self._named.items():
            expressions: Any = [getattr(each.options, "of", None) for each in family.values()]
            is_family = len(expressions) > 1 and isinstance(expressions[0], Expression)
            found += [name] * (is_family and _has_fixed_sum(expressions))
        return found

    def __call__(self, trace: Trace) -> dict[str, Array]:
        """NaN where a run has nothing to measure. A family also has its members' mean."""
        results: dict[str, Array] = {}
        for name, family in self.metrics.items():
            found: dict[str, dict[str, Array]] = {}
            for member, metric in family.items():
                measured = metric.measure(trace)
                for key, values in (
                    measured.items() if isinstance(measured, Mapping) else [("", measured)]
                ):
                    found.setdefault(key, {})[member] = np.ma.filled(
                        np.ma.asarray(values, np.float64), np.nan
                    )
            for key, by_member in found.items():
                if "" not in by_member:
                    by_member = {"": _mean(list(by_member.values()))} | by_member
                results |= {
                    ".".join(filter(None, (name, member, key))): v
                    for member, v in by_member.items()
                }
        return results

    def drop_empty(self, values: dict[str, Array]) -> None:
        """A metric for which no run has a tick is dropped or, if the spec names it, an error."""
        for name, family in self._named.items():
            for member, choice in family.items():
                stem = ".".join(filter(None, (name, member)))
                own = [key for key in values if f"{key}.".startswith(f"{stem}.")]
                for key in (key for key in own if np.isnan(values[key]).all()):
                    if choice.named:
                        raise choice.entry.error(self.metrics[name][member].why_empty())
                    del values[key]
