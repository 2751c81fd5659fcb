"""What the questions about a Bayes net share: its evidence, and the choice of a method."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import DataError, ImpossibleError, LimitError
from aifsim.model.network import Answer, Network, Request
from aifsim.networks.evidence import Given, read_evidence
from aifsim.roles.interfaces import Query
from aifsim.spec.configured import Configured
from aifsim.spec.entries import Entry
from aifsim.spec.loading import SpecLike, load
from aifsim.spec.scenario import Scenario

Method = str | Mapping[str, Any] | None
_TREE_CELLS = 10**8  # up to here, a junction tree of the whole network pays for many marginals
_SMALL_TREE_CELLS = 10**6  # and up to here for any query, once there have been a few
_KEPT_NETWORKS = 16  # under different interventions, each with its plans


class _Methods:
    """A network's query plugins, each built once, and the count of queries that chose none."""

    def __init__(self, scenario: Scenario, intervened: tuple[str, ...]) -> None:
        self.network = scenario.model_as(Network).intervened(intervened)
        self._scenario, self._asked = scenario, 0
        self._plugins: dict[str, tuple[Query, Configured[Query]]] = {}

    def _default(self, request: Request) -> str:
        self._asked, many = self._asked + 1, len(request.targets) >= 8
        if request.joint or request.explain or (not many and self._asked < 4):
            return "elimination"
        fits = self.network.cost <= (_TREE_CELLS if many else _SMALL_TREE_CELLS)
        return "junction-tree" if fits else "elimination"

    def plugin(self, method: Method, request: Request) -> tuple[Query, Configured[Query]]:
        method = method or self._default(request)
        if (key := repr(method)) not in self._plugins:
            options = dict(method) if isinstance(method, Mapping) else method
            named = self._scenario.choose("query", Entry(options, "", ("method",)), "elimination")
            self._plugins[key] = named.build(self.network), named
        return self._plugins[key]


def _by_intervention(scenario: Scenario) -> Callable[[tuple[str, ...]], _Methods]:
    return functools.lru_cache(_KEPT_NETWORKS)(functools.partial(_Methods, scenario))


class Inquiry:
    """The `network` of a spec under a scenario and after the interventions `do`.

    `evidence` has the index of each label that is given or set, and `weights` the soft evidence.
    """

    def __init__(
        self, spec: SpecLike, scenario: str | None, given: Given = None, do: Given = None
    ) -> None:
        self.scenario = load(spec).scenario(scenario)
        if not isinstance(network := self.scenario.model, Network):
            raise self.scenario.entry.error(
                'this is not a network (kind = "network"). Use `aifsim infer` for a model over '
                "time."
            )
        self.evidence, self.weights, self.log_scale, self.intervened = read_evidence(
            network, given, do
        )
        self._methods = self.scenario.built(_by_intervention)(self.intervened)
        self.original, self.network = network, self._methods.network

    @functools.cached_property
    def hardened(self) -> tuple[Network, dict[str, int]]:
        """The network with soft evidence as observed children, and the indices of those."""
        return self.network.with_readings(self.weights) if self.weights else (self.network, {})

    def names(self, names: str | Iterable[str]) -> tuple[str, ...]:
        """One variable's name or several, checked and each listed once."""
        listed = [names] if isinstance(names, str) else names
        return tuple(dict.fromkeys(self.network.variable(name).name for name in listed))

    def separated(
        self, some: Collection[str], others: Collection[str], known: Iterable[str]
    ) -> bool:
        """Whether `some` are d-separated from `others` by `known` and the soft evidence."""
        network, readings = self.hardened
        return network.separated(some, others, [*known, *readings])

    def require_controls(self, names: Iterable[str]) -> None:
        """Refuses a question about `names` that depends on a control with no label."""
        if unset := self.network.controls.keys() - self.evidence.keys():
            asked = [*names, *self.evidence, *self.weights]
            for name in unset & self.network.ancestors(asked).keys():
                raise DataError(
                    f"the answer depends on the control {name}. Give it a label, or ask for the "
                    "best action."
                )

    def impossible(self, evidence: Mapping[str, int]) -> ImpossibleError:
        variables, source = self.network.variables, self.scenario.entry.source
        seen = [
            ("do({} = {!r})" if name in self.intervened else "{} = {!r}").format(
                name, variables[name].labels[index]
            )
            for name, index in evidence.items()
        ] + [f"the weights of {name}" for name in self.weights]
        shown = ", ".join(seen[:12] + ["…"] * (len(seen) > 12))
        return ImpossibleError(
            f"{source}: the evidence is impossible in this network: {shown}. Check it."
        )

    def ask(self, request: Request, method: Method) -> tuple[Answer, str]:
        """The answer by `method` under the soft evidence too, and the plugin's name.

        Impossible evidence raises.
        """
        plugin, named = self._methods.plugin(method, request)
        name, whole = named.plugin.name, request
        if self.weights and plugin.takes_weights and not request.explain:
            whole = request._replace(weights=self.weights)
        elif self.weights:
            network, readings = self.hardened
            plugin = named.build(network)
            whole = request._replace(evidence={**request.evidence, **readings})
        try:
            answer = plugin.answer(whole)
        except LimitError as error:
            others = '"elimination", or sample with ' * (name != "elimination")
            raise LimitError(
                f"{self.scenario.entry.source}: the query is too large for {name}: {error}. Use "
                f'the method {others}"likelihood-weighting".'
            ) from None
        if answer.log_evidence == -math.inf:
            raise self.impossible(request.evidence)
        return answer, name

    def whole_joint(self, request: Request, by_scope: Mapping[tuple[str, ...], Array]) -> Array:
        """The joint posterior, with an axis for each target. An observed one is 0 off its label."""
        cells = np.zeros([self.network.variables[name].size for name in request.targets])
        place = tuple(request.evidence.get(name, slice(None)) for name in request.targets)
        cells[place] = np.reshape(by_scope.get(request.hidden, 1.0), np.shape(cells[place]))
        return cells
