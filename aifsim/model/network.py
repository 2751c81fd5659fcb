"""A Bayes net, perhaps with decisions and rewards, and what its query methods share."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.ordering import find_order
from aifsim.circuits.rows import Rows
from aifsim.circuits.streams import Stream
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring, Tensor
from aifsim.errors import DataError
from aifsim.model.describing import Displayed
from aifsim.model.factor import Factor
from aifsim.model.labelled import Labelled
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.wording import suggest

SAFE_LOG = -500.0
_DRAWN_CELLS = 2**20  # at a time


class Request(NamedTuple):
    """What a query plugin is asked: the posteriors of `targets`, given `evidence`."""

    targets: tuple[str, ...]
    evidence: Mapping[str, int]  # labels' indices
    joint: bool = False  # one posterior over all the targets, and not one for each
    explain: bool = False
    # Soft evidence, for a plugin that `takes_weights`: by variable, a weight of 0 to 1 a label.
    weights: Mapping[str, Array] = types.MappingProxyType({})

    @property
    def hidden(self) -> tuple[str, ...]:
        """The targets outside the evidence."""
        return tuple(name for name in self.targets if name not in self.evidence)


class Answer(NamedTuple):
    """What `Query.answer` returns: the `posteriors`, and ln P(evidence) if the method can tell.

    `posteriors` maps (name,) to a vector for each target outside the evidence. For a joint request
    it has one key, with all of those names in order. `steps` explain the work.
    """

    # By scope: (name,) for each target outside the evidence or, for a joint, all of those in
    # order. The cases lie flat or have an axis a variable, the last changing fastest.
    posteriors: Mapping[tuple[str, ...], Array]
    log_evidence: float | None  # -inf if the evidence is impossible
    errors: Mapping[tuple[str, ...], Array] | None = None  # a sampler's standard errors
    effective_samples: float | None = None
    steps: Sequence[str] = ()


def without_underflow(attempt: Callable[[Ring], Answer]) -> Answer:
    """The answer of `attempt(ring)` in probabilities; or in logs, if the evidence is too unlikely.

    No term exceeds 1, so what underflows cannot matter beside evidence of e⁻⁵⁰⁰ or more.
    """
    answer = attempt(Ring.PLAIN)
    return answer if (answer.log_evidence or 0.0) > SAFE_LOG else attempt(Ring.LOG_PLUS)


def probabilities(tensors: Mapping[tuple[str, ...], Tensor], ring: Ring) -> Rows:
    """In a circuit, one vector of all `tensors`, each normalised and flat in its key's order.

    `ring` says whether they hold probabilities or logs.
    """
    parts = [tensor.rows(scope) for scope, tensor in tensors.items()]
    circuit = parts[0].circuit
    cells = circuit.join(parts)
    owners = np.arange(len(parts)).repeat([part.ids.size for part in parts])
    if ring.on_logs:
        tops = circuit.sums(len(parts), owners, cells, np.zeros(len(cells)), Ring.MAX_PLUS)
        cells = (cells - tops.maximum(-1e300)[owners]).exp()
    return cells / circuit.sums(len(parts), owners, cells, np.ones(len(cells)))[owners]


@attrs.frozen(eq=False, slots=False, repr=False)
class Network(Displayed):
    """A Bayes net, P(x) = Πᵢ P(xᵢ | parentsᵢ); with controls and rewards, a decision network."""

    kind: ClassVar[str] = "network"

    variables: Mapping[str, Variable]  # with the controls, in the spec's order
    tables: Mapping[str, Table]  # of every variable but the controls
    controls: Mapping[str, tuple[Variable, ...]]  # and what is known when each is chosen
    rewards: Mapping[str, Table]
    order: tuple[str, ...]  # parents first
    _written_out: dict[str, Array] = attrs.field(factory=dict, init=False)

    def variable(self, name: str) -> Variable:
        """The variable called `name`. An unknown name raises `aifsim.DataError`."""
        if name not in self.variables:
            raise DataError(f"there is no variable {name!r}. {suggest(name, self.variables)}")
        return self.variables[name]

    def parents(self, name: str) -> tuple[Variable, ...]:
        """The parents of the variable `name`. A control has none."""
        return self.tables[name].parents if name in self.tables else ()

    @property
    def table(self) -> Labelled:
        """P(variable | parents), labelled."""
        return Labelled(self.tables, lambda name: self.tables[name].labelled())

    def factor(self, name: str) -> Factor:
        """The table of the variable `name`, as a `Factor`."""
        return Factor(self.table[name], [parent.name for parent in self.parents(name)])

    def __repr__(self) -> str:
        return f"<Network: {len(self.variables)} variables>"

    def intervened(self, names: Collection[str]) -> Network:
        """The network under do(`names`): each loses its table and parents, and is a control."""
        tables = {name: table for name, table in self.tables.items() if name not in names}
        controls = {**self.controls, **dict.fromkeys(names, ())}
        return attrs.evolve(self, tables=tables, controls=controls) if names else self

    def with_readings(self, weights: Mapping[str, Array]) -> tuple[Network, dict[str, int]]:
        """Soft evidence as ordinary evidence: a network with more variables, and their indices.

        Each variable x of `weights` gets an observed child, with P(child | x) = `weights`(x).
        """
        variables, tables, seen = dict(self.variables), dict(self.tables), {}
        for parent, cells in weights.items():
            name = f"{parent}_reading"
            while name in variables:
                name += "'"
            variables[name], seen[name] = Variable(name, ("seen", "unseen")), 0
            rows = np.column_stack([cells, 1 - cells])
            tables[name] = Table.from_dense(variables[name], [variables[parent]], rows)
        longer = attrs.evolve(self, variables=variables, tables=tables, order=(*self.order, *seen))
        longer._written_out.update(self._written_out)
        return longer, seen

    def ancestors(self, names: Iterable[str]) -> dict[str, None]:
        """The variables `names` and all their ancestors, parents first, as a dict's keys."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += (parent.name for parent in self.parents(name))
        return dict.fromkeys(name for name in self.order if name in found)

    def separated(
        self, some: Collection[str], others: Collection[str], given: Collection[str]
    ) -> bool:
        """Whether `given` d-separates the variables `some` from `others`.

        It does if no path joins them in the moral graph of all their ancestors, less `given`.
        """
        families: dict[str, list[set[str]]] = {}
        for name in self.ancestors([*some, *others, *given]):
            family = {name, *(parent.name for parent in self.parents(name))} - set(given)
            for member in family:
                families.setdefault(member, []).append(family)
        reached, pending = set(), [name for name in some if name not in given]
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                for family in families[name]:
                    pending += family
                    family.clear()
        return reached.isdisjoint(others)

    @functools.cached_property
    def cost(self) -> int:
        """The cells of a junction tree for the whole network, by one quick attempt."""
        scopes = [
            [name, *(p.name for p in table.tree.reads)] for name, table in self.tables.items()
        ]
        return find_order(scopes, {name: v.size for name, v in self.variables.items()}, rule=2).cost

    @functools.cached_property
    def possible(self) -> dict[str, Array]:
        """For each variable, the indices of the labels that zeros above it do not rule out."""
        found: dict[str, Array] = {}
        for name in self.order:
            (*parents, _), cells = self.reduced(name, {})
            for axis, parent in enumerate(parents):
                cells = cells.take(found[parent], axis)
            found[name] = np.flatnonzero(cells.reshape(-1, cells.shape[-1]).any(axis=0))
        return found

    def reduced(self, name: str, evidence: Mapping[str, int]) -> tuple[tuple[str, ...], Array]:
        """The table of `name` at the indices `evidence`: its remaining axes, and its cells."""
        reads = self.tables[name].tree.reads if name in self.tables else ()
        if name not in self._written_out:
            table = self.tables.get(name)
            cells = table.over(reads) if table else np.ones(self.variables[name].size)
            self._written_out[name] = cells
        scope = (*(parent.name for parent in reads), name)
        cells = self._written_out[name][tuple(evidence.get(axis, slice(None)) for axis in scope)]
        return tuple(axis for axis in scope if axis not in evidence), np.asarray(cells)

    def tensors(
        self, circuit: Circuit, names: Iterable[str], evidence: Mapping[str, int], ring: Ring
    ) -> list[Tensor]:
        """The tables of `names` at the indices `evidence`, as tensors of `circuit` in `ring`."""
        tables = [self.reduced(name, evidence) for name in names] or [((), np.array(1.0))]
        return [Tensor(circuit, scope, cells.shape, cells).within(ring) for scope, cells in tables]

    def draw(
        self, names: Collection[str], evidence: Mapping[str, int], count: int, seed: int
    ) -> Iterator[tuple[dict[str, Array], Array]]:
        """Yields `count` forward samples of `names` from `seed`, a part at a time.

        `names` has parents first, and the indices `evidence` are held fixed. A part is each
        variable's indices, and each sample's log probability of the evidence.
        """
        circuit, values, logs = Circuit(), dict[str, Rows](), []
        for name, uniform in zip(names, circuit.inputs([1] * len(names)), strict=True):
            if name in self.tables:
                row = self.tables[name].at(values, circuit.join([]))
                if name in evidence:
                    logs.append(row[evidence[name]].log())
            values[name] = (
                circuit.rows(float(evidence[name])) if name in evidence else row.sample(uniform)
            )
        program = circuit.compile(list(values.values()), circuit.join(logs).sum(), integers=[0])
        size = max(16, _DRAWN_CELLS // max(len(names), 1))
        for start in range(0, count, size):
            stream = Stream(seed, "samples", np.arange(start, min(start + size, count)))
            rows, weights = program(stream.uniform(len(names)))
            yield dict(zip(names, rows, strict=True)), weights[0]
