"""A discrete model over time: controls, hidden factors and the readings that they give."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring
from aifsim.errors import DataError
from aifsim.model.describing import Displayed
from aifsim.model.encoding import Encoding, spans
from aifsim.model.ending import Ending
from aifsim.model.labelled import Labelled
from aifsim.model.numbers import Cells, Numbers, Quantity
from aifsim.model.quadrature import Quadrature
from aifsim.model.readings import SoftRule
from aifsim.model.table import Table
from aifsim.model.variables import Variable

if TYPE_CHECKING:
    import xarray


@attrs.frozen
class Timing:
    """What an agent knows of the clock."""

    ticks: int = 100  # of a trial
    trials: int = 1
    discount: float = 1.0
    ends_early: bool = False  # whether the spec has `until`
    has_end: bool = False  # whether the agent needs even a lone trial to have a last tick

    @property
    def episodic(self) -> bool:
        """Whether a trial has a last tick, at which there is no action and every plan stops."""
        return self.trials > 1 or self.ends_early or self.has_end


@attrs.frozen(eq=False)
class Dirichlet:
    """The first `counts` of something that is learned, with its `rate` and `forgetting`."""

    counts: Quantity  # (row, value)
    rate: Quantity
    forgetting: Quantity


@attrs.frozen(eq=False)
class Learned:
    """Dirichlet counts for a table with a leaf for every case of its parents."""

    kind: Literal["likelihood", "transition", "initial", "habit"]
    table: Table
    counts: Quantity  # (leaf, value), at the start
    rate: Quantity
    forgetting: Quantity
    novelty: Quantity  # of each leaf, kept up to date by the learner
    totals: Cells  # of each leaf's first counts, as the spec gives them

    @property
    def name(self) -> str:
        return f"{self.table.name}_initial" if self.kind == "initial" else self.table.name


@attrs.frozen(eq=False)
class Utility:
    """What the readings of a number modality are worth, by tick. The last tick's repeats."""

    expected: Table  # whose leaves are the modality's, and whose labels are ticks
    of: Callable[[Array], Array]  # from readings to their (tick, reading) utilities


@attrs.frozen(eq=False, slots=False, repr=False)
class Model(Encoding, Displayed):
    """A discrete generative model: a partially observed Markov decision process, in factors.

    `controls`, `factors` and `modalities` are its variables. `likelihood` (A), `transition` (B),
    `preference` (C) and `initial` (D) give labelled arrays by name. `tables` and `priors` have the
    same as `Table`s, for plugins. `numbers` collects what is learned or fitted.
    """

    kind: ClassVar[str] = "dynamic"

    controls: tuple[Variable, ...]
    factors: tuple[Variable, ...]
    modalities: tuple[Variable, ...]
    families: Mapping[str, tuple[Variable, ...]]
    tables: Mapping[str, Table]  # each factor's transition and each modality's likelihood
    priors: Mapping[str, Table]  # each factor's initial belief, and a control's habit if it has one
    log_preferences: Mapping[str, Quantity]  # (tick of the trial, value); the last repeats
    rewards: Mapping[str, Table]
    learned: tuple[Learned, ...]
    timing: Timing
    numbers: Numbers
    # The modalities whose preferences have a row for each step of a plan, and not for each tick.
    preferred_by_step: frozenset[str] = frozenset()
    # The parents of each modality that has no table, and so can be read but not simulated.
    untabled: Mapping[str, tuple[Variable, ...]] = attrs.Factory(dict)
    # Counts for preferences, by tick as in `log_preferences`. Not every agent can learn them.
    learned_preferences: Mapping[str, Dirichlet] = attrs.Factory(dict)
    # The modalities that the agent reads inside itself. The world gives them no readings.
    inner: frozenset[str] = frozenset()
    until: Table | None = None  # 1 where a trial ends; it reads factors, modalities and clocks
    until_is_partial: bool = False  # whether the world ends trials by another condition than that
    # Whether a belief may be one that its own actions and readings cannot lead to. It is so where
    # an action may be missing within a trial, or a belief comes from another model.
    any_belief: bool = False
    infers_actions: bool = False  # whether a reading may depend on an action that is missing
    soft: Mapping[str, SoftRule] = attrs.Factory(dict)  # for the modalities that state theirs
    # The modalities whose readings may be weights. Those take further rows, in this order.
    weighted: tuple[str, ...] = ()
    utilities: Mapping[str, Utility] = attrs.Factory(dict)  # of number modalities
    quadratures: Mapping[str, Quadrature] = attrs.Factory(dict)  # of number modalities

    @functools.cached_property
    def ending(self) -> Ending | None:
        """`until`, as inference and planners use it."""
        return Ending(self, self.until) if self.until else None

    @property
    def inferred(self) -> Model:
        """As inference sees it: with added modalities that tell of a trial's end."""
        return self.ending.model if self.ending else self

    def weighing(self, names: Iterable[str]) -> Model:
        """The same model, in which the modalities `names` are `weighted` too."""
        wanted = {*names, *self.weighted}
        weighted = tuple(modality.name for modality in self.modalities if modality.name in wanted)
        return self if weighted == self.weighted else attrs.evolve(self, weighted=weighted)

    @functools.cached_property
    def spans(self) -> dict[str, slice]:
        """Each factor's rows in stacked marginals, and each control's in stacked decisions."""
        return spans(self.factors) | spans(self.controls)

    @property
    def joint_states(self) -> int:
        """The number of combinations of the factors' values."""
        return math.prod(factor.size for factor in self.factors)

    @functools.cached_property
    def actions(self) -> Array:
        """(control, joint action): every combination, the last control changing fastest."""
        cases = list(itertools.product(*(range(control.size) for control in self.controls)))
        return np.ascontiguousarray(np.array(cases, np.int32).T)

    def interface_difference(self, other: Model) -> str | None:
        """A sentence on how the controls or modalities of `other` differ, or else None."""
        ours, theirs = self.controls + self.modalities, other.controls + other.modalities
        for one, another in itertools.zip_longest(ours, theirs):
            if one != another:
                return f"it changes the controls or modalities, at {(another or one).name}."
        return None

    @functools.cached_property
    def arrival_rewards(self) -> list[Table]:
        """The rewards that read no control. A step earns them in the state that it leads to."""
        rewards = self.rewards.values()
        return [table for table in rewards if all(p.role != "control" for p in table.parents)]

    def earned(self, values: Mapping[str, Rows], numbers: Rows) -> tuple[Rows, Rows]:
        """In a circuit, a tick's two sums of rewards: those on arrival, and those for its action.

        `values` has each parent's index, and `numbers` is the input of what is learned or fitted. A
        missing action, as at a trial's last tick, earns nothing.
        """
        circuit, parts = numbers.circuit, (list[Rows](), list[Rows]())
        for table in self.rewards.values():
            acted = next((values[p.name] > -1.0 for p in table.parents if p.role == "control"), 1.0)
            parts[table not in self.arrival_rewards].append(table.at(values, numbers) * acted)
        return circuit.join(parts[0]).sum(), circuit.join(parts[1]).sum()

    def parents(self, name: str) -> tuple[Variable, ...]:
        """What the variable `name` depends on."""
        return self.tables[name].parents if name in self.tables else self.untabled.get(name, ())

    @functools.cached_property
    def needs_action(self) -> Array:
        """Which modalities read a control, and so have no reading at a trial's first tick."""
        parents = (self.parents(modality.name) for modality in self.modalities)
        return np.array([any(p.role == "control" for p in group) for group in parents], bool)

    def check_first_readings(self, readings: Array) -> None:
        """Refuses a trial's first (modality, 1) `readings` if one needs an earlier action."""
        for row in np.flatnonzero(self.needs_action & self.is_read(readings[:, 0])):
            raise DataError(
                f"{self.modalities[row].name} depends on the action before it, so it has no "
                "reading at the first tick of a trial. Leave it out."
            )

    def log_likelihoods(
        self, readings: Array, actions: Array, numbers: Array, factors: Sequence[Variable]
    ) -> dict[str, Array]:
        """By modality, the (`factors`…, lane) log likelihood of its reading, of whatever kind.

        `readings`, `actions` and `numbers` are as `Inference.update` gets them. `factors` include
        all that the modalities read. A missing reading gives 0.
        """
        found, lanes = {}, np.arange(readings.shape[1])
        for modality, logs in zip(self.modalities, self._columns(readings, numbers), strict=True):
            leaves = self.tables[modality.name].tree.dense([*factors, *self.controls]).leaves
            cases = leaves[..., *actions] if self.controls else leaves[..., None]
            found[modality.name] = logs[cases, lanes]
        return found

    @functools.cached_property
    def _columns(self) -> Program:
        readings = self.readings(circuit := Circuit())
        numbers = circuit.input(self.numbers.size)
        return circuit.compile(
            *(self.tables[name].column(r, numbers, Ring.LOG_PLUS) for name, r in readings.items())
        )

    def as_labels(self, modality: Variable) -> Table:
        """The table of `modality`. A number's labels are then the nodes of a quadrature rule."""
        name = modality.name
        return self.quadratures[name].table if modality.is_number else self.tables[name]

    @functools.cached_property
    def scored(self) -> dict[str, tuple[Table, Quantity]]:
        """By modality, a table and (tick, label) scores, whose product is the expected utility.

        They are A and ln C for labels. A number has its expected utilities, and 1 at each tick's.
        """
        found = {name: (self.tables[name], logs) for name, logs in self.log_preferences.items()}
        tables = {name: utility.expected for name, utility in self.utilities.items()}
        return found | {n: (t, Quantity.of(np.eye(t.variable.size))) for n, t in tables.items()}

    @functools.cached_property
    def indifferent(self) -> dict[str, float]:
        """The log preference of each modality whose readings are all liked the same."""
        unscored = (m.name for m in self.modalities if m.name not in self.scored)
        return dict.fromkeys(unscored, 0.0) | {
            name: float(logs.value.flat[0])
            for name, logs in self.log_preferences.items()
            if not logs.varies and (logs.value == logs.value.flat[0]).all()
        }

    def vectors(self, circuit: Circuit) -> dict[str, Rows]:
        """Adds an input of stacked marginals to `circuit`, and returns each factor's by name."""
        parts = circuit.inputs([factor.size for factor in self.factors])
        return {factor.name: part for factor, part in zip(self.factors, parts, strict=True)}

    def one_hot(self, indices: Mapping[str, Rows]) -> dict[str, Rows]:
        """In a circuit, `indices` by name as one-hot vectors. A missing one gives equal shares."""
        return {name: index.one_hot(self.variables[name].size) for name, index in indices.items()}

    @property
    def likelihood(self) -> Labelled:
        """A: P(modality | parents)."""
        names = (m.name for m in self.modalities if m.name in self.tables)
        return Labelled(names, lambda n: self.tables[n].labelled())

    @property
    def transition(self) -> Labelled:
        """B: P(FACTOR_next | parents)."""
        return Labelled((f.name for f in self.factors), lambda n: self.tables[n].labelled())

    @property
    def preference(self) -> Labelled:
        """C, as probabilities. One that changes has a `tick` or a `step` axis."""
        return Labelled(self.log_preferences, self._preference)

    @property
    def initial(self) -> Labelled:
        """D: each factor's distribution at tick 0."""
        return Labelled(
            (factor.name for factor in self.factors),
            lambda name: self.priors[name].labelled().rename({f"{name}_next": name}),
        )

    def _preference(self, name: str) -> xarray.DataArray:
        import xarray

        values = np.exp(self.log_preferences[name].value)
        axis = "step" if name in self.preferred_by_step and name != "step" else "tick"
        coords = {axis: list(range(len(values))), name: list(self.variables[name].labels)}
        labelled = xarray.DataArray(values, coords, list(coords), name)
        return labelled if len(values) > 1 else labelled.squeeze(axis, drop=True)

    def __repr__(self) -> str:
        groups = {"controls": self.controls, "factors": self.factors, "modalities": self.modalities}
        return f"<Model: {', '.join(f'{len(group)} {name}' for name, group in groups.items())}>"
