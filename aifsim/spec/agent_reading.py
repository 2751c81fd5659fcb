"""What an agent plugin may read from a spec, beyond its plain options."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

import attrs

from aifsim import limits
from aifsim.errors import LimitError
from aifsim.model.dynamic import Dirichlet
from aifsim.model.numbers import Numbers, Quantity
from aifsim.model.variables import Variable
from aifsim.roles.registry import Registry
from aifsim.spec.distributions import Distribution
from aifsim.spec.documents import FORMAT, extended, read_document
from aifsim.spec.dynamic import read_dirichlet
from aifsim.spec.entries import Entry
from aifsim.spec.options import read_options
from aifsim.spec.overlays import as_table

if TYPE_CHECKING:
    from aifsim.spec.scenario import Scenario

Options = TypeVar("Options")


@attrs.frozen
class AgentReader:
    """Reads parts of a spec for `AgentPlugin.read`, so that their numbers can be fitted."""

    _numbers: Numbers
    _registry: Registry
    _level: int  # how many specs this one lies inside
    _read_scenario: Callable[..., Scenario]

    def options(self, kind: type[Options], entry: Entry, besides: Collection[str] = ()) -> Options:
        """The table `entry` as the attrs class `kind`. It may have the keys `besides` too."""
        return read_options(kind, entry, self._numbers, besides)

    def distribution(self, entry: Entry, variable: Variable) -> Quantity:
        """The probabilities of the labels of `variable` in `entry`; uniform if it is absent."""
        entry = entry or attrs.evolve(entry, value="uniform")
        return self._numbers.add(Distribution(entry, variable).constant())

    def dirichlet(self, entry: Entry, variable: Variable, learn: Entry) -> Dirichlet | None:
        """That `distribution` of `entry` and `variable` as counts, if `learn` says so."""
        return read_dirichlet([entry], variable, learn, self._numbers)

    def inner(self, entry: Entry, agent: str, **options: object) -> Scenario:
        """The spec at the path in `entry`, or written there.

        By default its agent is `agent`, and that agent has these `options`.
        One that is written in place can use the parameters of the spec around it.
        """
        if self._level >= limits.LEVELS:
            cause = f"specs lie inside each other past the limit of {limits.LEVELS} levels."
            raise entry.error(cause, LimitError)
        if isinstance(entry.value, dict):
            source = str(entry.error("")).strip()
            document = extended({"format": FORMAT, **entry.value}, source, self._registry)
            own = Entry(document, source)["parameters"].table()
            document["parameters"] = {
                **entry.scope.parameters,
                **{name: each.value for name, each in own.items()},
            }
        elif isinstance(entry.value, str):
            source, document = str(entry.path()), read_document(entry.path(), self._registry)
        else:
            raise entry.mismatch("the path of a spec, or its tables")
        document.pop("scenarios", None)
        if isinstance(named := as_table(document.get("agent", {})), dict):
            document["agent"] = {"use": agent, **options} | named
        return self._read_scenario(
            "", document, source, self._registry, numbers=self._numbers, level=self._level + 1
        )
