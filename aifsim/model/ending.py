"""`until` as part of an agent's model: the evidence in a trial's end, and the chance of it.

An agent knows the clock and its readings, so what is left of `until` at any tick is a condition on
the hidden factors. Each such condition becomes a modality that reads 1 where it holds. Any
inference plugin then conditions on a trial's end as it does on a reading.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.matrices import matmul
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.numbers import Quantity
from aifsim.model.sparse import is_sparse, times
from aifsim.model.table import Table
from aifsim.model.tree import Tree
from aifsim.model.variables import Variable

if TYPE_CHECKING:
    from aifsim.model.dynamic import Model

GOES_ON, ENDS, UNKNOWN = 0, 1, -1  # what is known of `until` at a tick
_ADDED = "until/"  # begins an added modality's name; no spec can have one with a slash
_CELLS = 2**22  # of a table of chances


def tells_of_ending(modality: Variable) -> bool:
    return modality.name.startswith(_ADDED)


def ending_ruled_out(outcome: int) -> str:
    """The message that refuses an impossible `outcome`: 1 if the trial ends, 0 if it goes on."""
    event = "ends here, since `until` cannot" if outcome == ENDS else "goes on, since `until` must"
    return (
        f"the model rules out that the trial {event} hold. Check where the trial ends, or give "
        "that some probability in the model."
    )


def _total(cells: Any) -> Any:
    return cells.sum() if isinstance(cells, Rows) else cells.sum(axis=1)


def _product(cells: Any, scores: Any) -> Any:
    """cells @ scores.T, where either may be in a circuit."""
    if not isinstance(cells, Rows) and not isinstance(scores, Rows):
        return cells @ scores.T
    if is_sparse(cells):
        return scores.circuit.stack([times(cells, row) for row in scores]).transpose()
    return matmul(cells, scores.transpose())


class EndChances:
    """P(`until` holds | factors, controls), alone or jointly with one `sensor`'s reading.

    `table` tells apart the cases of the parents, and holds no numbers of its own.
    """

    def __init__(self, ending: Ending, sensor: Table | None = None) -> None:
        self._ending, self._own = ending, sensor.variable if sensor else None
        self._sensors = list(dict.fromkeys([*ending.sensors, *filter(None, [sensor])]))
        trees = [table.tree for table in self._sensors] + ending.conditions
        found = Tree.product(trees, _CELLS // (sensor.width if sensor else 1))
        if found is None:
            raise LimitError(
                "run.until and the sensors have too many cases together to plan for. Make it read "
                "fewer variables, or a factor in place of a reading"
            )
        tree, self._parts = found
        nothing = Quantity.of(np.ones((len(self._parts), 1)))
        self.table = Table(Variable("until", (0,)), tree.reads, tree, nothing)

    def of(
        self, outcome: int, phase: int, read: Callable[[Quantity], Any], scores: Any = None
    ) -> Any:
        """(leaf, 1): the chance of `outcome`, GOES_ON or ENDS.

        `read` gives a sensor's numbers as they are stored, or in a circuit. With the (row, reading)
        `scores` of the one sensor, it is (leaf, row): the expectation of the score times `outcome`.
        """
        tree, count = self._ending.phases[phase], len(self._sensors)
        rows = {t.variable: read(t.leaves)[self._parts[:, k]] for k, t in enumerate(self._sensors)}

        def scored(values: Any) -> Any:
            return (
                1.0
                if self._own is None
                else _product(rows[self._own][:, values], scores[:, values])
            )

        overall = scored(slice(None))
        chances: dict[int, Any] = {
            ~k: (holds == outcome)[:, None] * 1.0 for k, holds in enumerate(self._parts.T[count:])
        }
        means = {leaf: chance * overall for leaf, chance in chances.items()}
        for index, node in enumerate(tree.nodes):
            shares = {k: _total(rows[node.parent][:, v])[:, None] for k, v in node.branches.items()}
            chances[index] = sum(chances[target] * share for target, share in shares.items())
            means[index] = sum(
                chances[target] * scored(values)
                if node.parent == self._own
                else means[target] * shares[target]
                for target, values in node.branches.items()
            )
        return means[tree.root]


class Ending:
    """What `model.until` means to an agent.

    `conditions` are trees over the factors, whose leaf is GOES_ON or ENDS. A phase is a set of
    ticks at which `until` is the same; each of `phases` is a tree from the readings to a condition.
    `model` is the model that inference works on, with the added modalities after the spec's own.
    """

    def __init__(self, model: Model, until: Table) -> None:
        self._plain, reads = model, until.tree.reads
        self.clocks = [parent for parent in reads if parent.role == "clock"]
        self.sensors = [model.tables[p.name] for p in reads if p.role == "modality"]
        tree = until.tree.relabelled(until.leaves.value[:, 0].astype(int).tolist())
        self._cases, self.conditions = tree.split(
            [*self.clocks, *(sensor.variable for sensor in self.sensors)]
        )
        self._phase, self.phases = self._cases.split(self.clocks)
        self._added: list[Table] = []
        self._hidden = {
            index: self._add(condition, Quantity.of(np.eye(2)))
            for index, condition in enumerate(self.conditions)
            if condition.nodes
        }
        # For a plan that does not branch on readings: each phase's modality, if it needs one.
        self.survival = [
            self._summed_over_readings(k) if tree.nodes else self._hidden.get(~tree.root)
            for k, tree in enumerate(self.phases)
        ]
        flat = Quantity.of(np.full((1, 2), -np.log(2)))
        self.model = attrs.evolve(
            model,
            modalities=(*model.modalities, *(table.variable for table in self._added)),
            tables={**model.tables, **{table.name: table for table in self._added}},
            log_preferences={**model.log_preferences, **{t.name: flat for t in self._added}},
            until=None,
        )

    @property
    def is_hidden(self) -> bool:
        """Whether the readings and the clock can leave it open that a trial has ended."""
        return bool(self._hidden)

    @functools.cached_property
    def chances(self) -> EndChances:
        return EndChances(self)

    def _add(self, tree: Tree, leaves: Quantity) -> Table:
        variable = Variable(f"{_ADDED}{len(self._added)}", (GOES_ON, ENDS), "modality")
        self._added.append(Table(variable, tree.reads, tree, leaves))
        return self._added[-1]

    def _summed_over_readings(self, phase: int) -> Table | None:
        try:
            table = self.chances.table
        except LimitError:  # only a planner that looks ahead needs it, and that will say so
            return None
        if not table.reads("factor"):
            return None
        if any(sensor.leaves.varies for sensor in self.sensors):  # `going_on` fills these in
            rows = np.full((table.size, 2, 1), 0.5)
            return self._add(table.tree, self._plain.numbers.reserve((*self.sensors, phase), rows))
        cells = [self.chances.of(k, phase, Quantity.stored) for k in (GOES_ON, ENDS)]
        distinct, leaves = np.unique(np.hstack(cells), axis=0, return_inverse=True)
        return self._add(table.tree.relabelled(leaves.ravel().tolist()), Quantity.of(distinct))

    def conditions_at(self, readings: Array, phase: int) -> Array:
        """Which of `conditions` is left by each of the (modality, reading) `readings`."""
        tree = self.phases[phase]
        rows = [self._plain.modalities.index(parent) for parent in tree.reads]
        chosen = tree.dense(tree.reads).leaves[tuple(readings[rows])]
        return np.broadcast_to(chosen, readings.shape[1:])

    # The rest builds circuits.

    def times(self, tick: Rows, trial: Rows) -> dict[str, Rows]:
        """Recorded data and plans can run past the last tick or trial that the spec has."""
        given = {"tick": tick, "trial": trial}
        return {clock.name: given[clock.name].minimum(clock.size - 1.0) for clock in self.clocks}

    def phase(self, tick: Rows, trial: Rows) -> Rows:
        return self._phase.walk(tick.circuit, self.times(tick, trial))

    def _readings(self, circuit: Circuit, known: Mapping[Table, Rows]) -> Rows:
        return circuit.join([known.get(table, float(UNKNOWN)) for table in self._added])

    def going_on(self, phase: Rows, numbers: Rows) -> tuple[Rows, Rows]:
        """The readings and `numbers` with which to condition a plan on the trial's going on."""
        circuit, ids = numbers.circuit, numbers.ids.copy()
        readings = self.model.no_readings.T.repeat(len(self.phases), axis=0).astype(float)
        for k, table in enumerate(self.survival):
            if table:
                readings[k, self.model.modalities.index(table.variable)] = GOES_ON
            if table and table.leaves.varies:
                cells = [
                    self.chances.of(o, k, lambda q: q.stored(numbers)) for o in (GOES_ON, ENDS)
                ]
                ids[table.leaves.span] = circuit.stack(cells).transpose(1, 0, 2).ids.ravel()
        return circuit.lookup(readings, phase), Rows(circuit, ids)

    @functools.cached_property
    def evidence(self) -> Program:
        """readings, tick, trial, outcome -> with the added readings, those alone, and `seen`

        `outcome` is GOES_ON, ENDS or UNKNOWN. `seen` is 1 where the readings and the clock show
        that the trial ends. `until` does not hold, and so tells nothing, if it lacks a reading.
        """
        model, circuit = self._plain, Circuit()
        given = circuit.input(len(model.no_readings))
        readings = {modality.name: given[k] for k, modality in enumerate(model.modalities)}
        tick, trial, outcome = (circuit.input(1)[0] for _ in range(3))
        lacking = circuit.join([0.0, *(readings[table.name] < 0.0 for table in self.sensors)]).max()
        case = lacking.choose(-1.0, self._cases.walk(circuit, self.times(tick, trial) | readings))
        if model.until_is_partial:
            outcome = outcome.minimum(float(GOES_ON)) - outcome.equals(float(ENDS))
        added = self._readings(
            circuit,
            {t: case.equals(float(k)).choose(outcome, UNKNOWN) for k, t in self._hidden.items()},
        )
        sure = [
            float(tree.root == ~ENDS and not model.until_is_partial) for tree in self.conditions
        ]
        return circuit.compile(
            self._among(given, added),
            self._among(circuit.rows(model.no_readings[:, 0]), added),
            circuit.lookup(np.array([0.0, *sure]), case + 1.0),
            integers=[2] if model.is_graded else [0, 1, 2],
        )

    def _among(self, readings: Rows, added: Rows) -> list[Rows]:
        """The `added` readings go after the spec's own, and before any weights."""
        own = len(self._plain.modalities)
        return [readings[:own], added, readings[own:]]

    @functools.cached_property
    def padded(self) -> Program:
        """The spec's own readings -> with the added ones missing"""
        readings = Circuit().input(len(self._plain.no_readings))
        return readings.circuit.compile(
            self._among(readings, self._readings(readings.circuit, {})),
            integers=[] if self._plain.is_graded else [0],
        )
