"""Dirichlet learning: a ← a₀ + (1 − forgetting)(a − a₀) + rate·e, for any inference plugin."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.elimination import Elimination
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array, assign, idle_where
from aifsim.circuits.tensors import Dim, Ring, Tensor
from aifsim.errors import LimitError
from aifsim.filtering.expected_counts import counted_reading, expected_counts
from aifsim.filtering.forward import Actions, ForwardStep, with_actions
from aifsim.filtering.prediction import next_axis
from aifsim.filtering.underflow import decoded, has_lost_digits, precise
from aifsim.model.dynamic import Learned, Model
from aifsim.model.readings import Reading, is_read
from aifsim.model.table import Table
from aifsim.roles.interfaces import Batch, Inference, State

_STATE = ("numbers", "counts", "origins")
_Read = tuple[str, tuple[str, ...]]  # a belief's name in `perceive`, and some of its factors
_STEPS = np.poly(-np.arange(1.0, 7.0))[::-1]  # (x + 1)…(x + 6), from its constant term up


def digamma_gap(x: Rows) -> Rows:
    """ψ(`x` + 1) − ln x: six steps of the recurrence as one ratio, then the asymptotic series."""
    circuit, x = x.circuit, x.minimum(1e15)
    inverse = 1.0 / (far := x + 7.0)
    powers, squares = [circuit.rows(np.ones(x.shape)), x], [inverse * inverse]
    for _ in range(5):
        powers.append(powers[-1] * x)
        squares.append(squares[-1] * squares[0])

    def combined(parts: list[Rows], factors: Array | list[float]) -> Rows:
        return circuit.dot(
            Rows(circuit, np.stack([part.ids for part in parts], axis=-1)), np.array(factors)
        )

    steps = combined(powers[:-1], _STEPS[1:] * np.arange(1, 7)) / combined(powers, _STEPS)
    series = [-1 / 12, 1 / 120, -1 / 252, 1 / 240, -1 / 132, 691 / 32760]
    return combined(
        [(far / x.maximum(1e-300)).log(), steps, inverse, *squares], [1, -1, -0.5, *series]
    )


class Learner:
    """The programs that keep a model's counts, and the tables that follow from them.

    It updates three arrays of an agent's state in place: the `counts`; the `numbers`, with their
    means as the learned tables; and `origins`, which for each learned initial belief is the
    probability of each first value given the present values of the factor's cluster.

    It learns the tables of `model` from the beliefs of `inference`. With `novelty` it also keeps
    each row's expected information gain about the parameters, for expected free energy.
    """

    def __init__(self, model: Model, inference: Inference, novelty: bool) -> None:
        self._model, self._inference, self._novelty = model, inference, novelty
        self._origins = {
            item: (item.table.variable.size, *self._sizes(inference.cluster(item.table.name)))
            for item in model.learned
            if item.kind == "initial" and item.name not in inference.counted
        }
        self._counted = [item for item in model.learned if item.name in inference.counted]
        # Only these divide by the prior, and so need the odds among its smallest cells.
        divides = any(item.kind in ("transition", "initial") for item in model.learned)
        self._guarded = divides and inference.keeps_logs
        circuit = Circuit()
        numbers = circuit.input(model.numbers.size)
        counts = {item: item.counts.rows(numbers) for item in model.learned}
        origins = {item: circuit.rows(self._identity(item)) for item in self._origins}
        self._start = circuit.compile(*self._outputs(numbers, counts, origins))
        informed = self._informed(model.readings(circuit := Circuit()), circuit)
        # Tracing back to the first state takes every tick, with readings or without.
        traces = any(item.kind == "initial" for item in model.learned)
        uninformed = informed.maximum(float(traces)) < 1.0
        self._uninformed = circuit.compile(uninformed, integers=[0])
        try:
            self._perceive, self._reads = self._compile_perceive(Ring.PLAIN)
        except LimitError as error:
            raise LimitError(
                f"learning is too large: {error}. Use a smaller cluster or table."
            ) from None
        self._has_habits = any(item.kind == "habit" for item in model.learned)

    @functools.cached_property
    def _act(self) -> Program:
        """the state, actions, trial -> the state, with each action that was taken as a habit"""
        numbers, counts, origins, actions, live = self._inputs(circuit := Circuit())
        for item in (item for item in counts if item.kind == "habit"):
            index = actions[item.table.name]
            evidence = index.one_hot(item.table.variable.size)[None]
            counts[item] = _counted(item, counts[item], evidence, live * (index > -1.0), numbers)
        return circuit.compile(*self._outputs(numbers, counts, origins))

    def start(self, numbers: Array) -> State:
        """The learner's part of a first state, for a batch's `numbers`."""
        return dict(zip(_STATE, self._start(numbers), strict=True))

    def adopt(self, state: State, other: "Learner | None", numbers: Array) -> State:
        """A fresh state for `numbers`, plus the evidence that `other` has counted in `state`."""
        new = self.start(numbers)
        counted = {o.name: (o, c) for o, c in other._split(state["counts"])} if other else {}
        for item, counts in self._split(new["counts"]):
            old, cells = counted.get(item.name, (None, counts))
            if old and old.table.parents == item.table.parents:
                same = np.array_equal(old.counts.value, item.counts.value)
                more = cells - old.counts.value.reshape(-1, 1)
                counts[...] = cells if same else counts + more * (counts > 0)
        if other and state["origins"].shape == new["origins"].shape:
            new["origins"] = state["origins"]
        # With no action to count, this only brings the tables up to date.
        idle = np.full((len(self._model.controls), 1), -1.0), np.zeros((1, 1))
        return dict(zip(_STATE, self._act(*new.values(), *idle), strict=True))

    def mixed(self, states: Sequence[State], log_shares: Array) -> State:
        """The learner's part of a mixture of `states`, which have (state, lane) `log_shares`."""
        clusters = [self._inference.cluster(item.table.name) for item in self._origins]
        given = [log_shares, states[0]["numbers"]]
        for state in states:
            given += state["counts"], state["origins"]
            given += (self._inference.joint(state["belief"], cluster) for cluster in clusters)
        return dict(zip(_STATE, self._mix(*given), strict=True))

    @functools.cached_property
    def _mix(self) -> Program:
        """log shares, numbers, then each state's counts, origins and their joints -> the state"""
        model, circuit = self._model, Circuit()
        shares = circuit.input(model.actions.shape[1]).exp()
        numbers = circuit.input(model.numbers.size)
        sums: dict[tuple[str, Learned], Rows] = collections.defaultdict(lambda: circuit.rows(0.0))
        for share in shares:
            counts = _by_item(circuit, {item: item.counts.shape for item in model.learned})
            terms = {("counts", item): cells for item, cells in counts.items()}
            for item, origins in _by_item(circuit, self._origins).items():
                terms["pairs", item] = origins * circuit.input(*origins.shape[1:])
            for key, cells in terms.items():
                sums[key] += share.choose(cells * share, 0.0)
        counts = {item: sums["counts", item] for item in model.learned}
        pairs = {item: sums["pairs", item] for item in self._origins}
        given = {item: p / p.transpose().sum().transpose() for item, p in pairs.items()}
        return circuit.compile(*self._outputs(numbers, counts, given))

    def _split(self, counts: Array) -> Iterator[tuple[Learned, Array]]:
        ends = np.cumsum([item.counts.size for item in self._model.learned])
        return zip(self._model.learned, np.split(counts, ends[:-1]), strict=True)

    def perceive(
        self,
        state: State,
        beliefs: Mapping[str, Array],
        readings: Array,
        actions: Array,
        batch: Batch,
    ) -> None:
        """Adds the expected counts of a tick of `batch` to `state`, after `readings`.

        `actions` are those that led to them. `beliefs` has the `previous` posterior, the `prior`
        and the `posterior`.
        """
        with idle_where(self._uninformed(readings)[0]) as needed:
            if needed:
                joints = [
                    self._inference.joint(beliefs[when], scope) for when, scope in self._reads
                ]
                given = *_arrays(state), actions, batch.trial, readings, batch.clock, batch.last
                own = self._inference.expected_counts
                given += tuple(own(beliefs["posterior"], item.name) for item in self._counted)
                new = self._perceive(*given, *joints, into=() if self._guarded else _arrays(state))
                if self._guarded:
                    with idle_where(precise(beliefs["prior"])) as imprecise:
                        if imprecise:
                            logs = map(decoded, joints)
                            self._in_logs(*given, *logs, beliefs["prior"], *new, into=new)
                    _keep(state, new)

    def act(self, state: State, actions: Array, batch: Batch) -> None:
        """Counts the `actions` of the runs of `batch` towards the habits in `state`."""
        if self._has_habits:
            _keep(state, self._act(*_arrays(state), actions, batch.trial))

    @functools.cached_property
    def _in_logs(self) -> Program:
        return self._compile_perceive(Ring.LOG_PLUS)[0]

    def _informed(self, readings: Mapping[str, Reading], circuit: Circuit) -> Rows:
        """1 unless all the `readings` are missing."""
        flags = (is_read(modality, readings[modality.name]) for modality in self._model.modalities)
        return circuit.join([0.0, *flags]).max()

    def _sizes(self, names: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(self._model.variables[name].size for name in names)

    def _identity(self, item: Learned) -> Array:
        """The origins at a trial's first tick, when the first value is the present one."""
        shape, cluster = self._origins[item], self._inference.cluster(item.table.name)
        axes = [shape[0], *(shape[0] if name == item.table.name else 1 for name in cluster)]
        return np.broadcast_to(np.eye(shape[0]).reshape(axes), shape)

    def _inputs(
        self, circuit: Circuit
    ) -> tuple[Rows, dict[Learned, Rows], dict[Learned, Rows], dict[str, Rows], Rows]:
        model = self._model
        numbers = circuit.input(model.numbers.size)
        counts = _by_item(circuit, {item: item.counts.shape for item in model.learned})
        for item, cells in counts.items():
            counts[item] = cells * (item.counts.varies or item.counts.value > 0)
        origins = _by_item(circuit, self._origins)
        actions = model.indices(circuit, model.controls)
        # A run that has had all its trials waits for the others, and must not learn meanwhile.
        return numbers, counts, origins, actions, circuit.input(1)[0] < float(model.timing.trials)

    def _outputs(
        self, numbers: Rows, counts: Mapping[Learned, Rows], origins: Mapping[Learned, Rows]
    ) -> list[Rows]:
        circuit, ids = numbers.circuit, numbers.ids.copy()
        for item, cells in counts.items():
            leaves, uncertain = item.table.leaves, ~item.novelty.always_zero
            if not uncertain.any():
                continue
            total = cells[uncertain].sum()
            mean = cells[uncertain] / total[:, None]
            ids[leaves.span].reshape(leaves.shape)[uncertain] = mean.ids
            if self._novelty and item.kind in ("likelihood", "transition"):
                both = np.column_stack([cells.ids[uncertain], total.ids])
                gaps = digamma_gap(Rows(circuit, both))
                ids[item.novelty.span][uncertain] = (
                    circuit.dot(mean, gaps[:, :-1]) - gaps[:, -1]
                ).ids
        return [Rows(circuit, ids), *(circuit.join([*each.values()]) for each in (counts, origins))]

    def _compile_perceive(self, ring: Ring) -> tuple[Program, list[_Read]]:
        """The program, and the joints that it reads after the tick's other inputs.

        In logs it also takes the prior and the plain program's outputs, and replaces those in the
        lanes whose prior has lost digits.
        """
        model, circuit = self._model, Circuit(unoptimised=ring.on_logs)
        numbers, counts, origins, actions, live = self._inputs(circuit)
        readings = model.readings(circuit)
        clock, last = circuit.input(1)[0], circuit.input(1)[0]
        given = {item: circuit.input(*item.counts.shape) for item in self._counted}
        controls = ForwardStep(model, numbers, ring).weights(actions)
        tick = _Tick(model, self._inference, numbers, controls, ring)
        informed = self._informed(readings, circuit)
        for item in model.learned:
            table = item.table
            if item.kind == "likelihood":
                evidence = tick.likelihood_counts(table, readings[table.name])
                due = is_read(table.variable, readings[table.name])
            elif item.kind == "transition":
                evidence = given[item] if item in given else tick.transition_counts(table)
                due = informed * (clock > 0.0)
            elif item.kind == "initial":
                if item in origins:
                    moved = tick.moved_origins(table, origins[item])
                    origins[item] = (clock > 0.0).choose(moved, self._identity(item))
                evidence = given[item] if item in given else tick.prior_counts(table, origins[item])
                due = last.maximum(clock.equals(model.timing.ticks - 1.0))
            else:
                continue
            counts[item] = _counted(item, counts[item], evidence, due * live, numbers)
        outputs = self._outputs(numbers, counts, origins)
        if ring.on_logs:
            lost = has_lost_digits(circuit.input(model.joint_states))
            outputs = [lost.choose(rows, circuit.input(len(rows))) for rows in outputs]
        return circuit.compile(*outputs), list(tick.joints)


class _Tick:
    """One tick's expected counts, from an inference plugin's beliefs before and after it.

    Each joint that it reads becomes an input of the circuit, in the order of `joints`.
    """

    def __init__(
        self, model: Model, inference: Inference, numbers: Rows, actions: Actions, ring: Ring
    ) -> None:
        self._model, self._cluster, self._numbers = model, inference.cluster, numbers
        self._circuit, self._actions, self._ring = numbers.circuit, actions, ring
        self.joints: dict[_Read, Tensor] = {}

    def _joint(self, when: str, names: Iterable[str]) -> Tensor:
        """The belief over those of `names` that are factors."""
        circuit, scope = self._circuit, tuple(n for n in names if n not in self._actions)
        if not scope:
            return Tensor.of(circuit, circuit.rows(self._ring.one), ())
        if (when, scope) not in self.joints:
            cells = circuit.input(*(self._model.variables[name].size for name in scope))
            self.joints[when, scope] = Tensor.of(circuit, cells, scope)
        return self.joints[when, scope]

    def _counts(self, table: Table, posterior: list[Tensor], seen: Rows | None = None) -> Rows:
        ring = self._ring  # probabilities are normalised later, once they are masked
        return expected_counts(table, posterior, self._actions, ring, seen, normalise=ring.on_logs)

    def _pairs(self, cluster: tuple[str, ...]) -> list[Tensor]:
        """Tables whose product is q(s) · B(s' | s, u), for the cluster's present values s'."""
        tables = [self._model.tables[name] for name in cluster]
        parents = dict.fromkeys([*cluster, *(p.name for table in tables for p in table.parents)])
        moves = [table.tensor(self._numbers, next_axis(table.name)) for table in tables]
        return [self._joint("previous", parents), *(move.within(self._ring) for move in moves)]

    def likelihood_counts(self, table: Table, reading: Reading) -> Rows:
        belief = self._joint("posterior", (parent.name for parent in table.parents))
        return self._counts(table, [belief], counted_reading(table, reading, self._numbers))

    def transition_counts(self, table: Table) -> Rows:
        """The backward message of one tick is the posterior divided by the prior."""
        cluster, ring = self._cluster(table.name), self._ring
        ratio = ring.quotient(*(self._joint(b, cluster).rows() for b in ("posterior", "prior")))
        message = Tensor.of(self._circuit, ratio, _next(cluster)).normalised(ring)[0]
        return self._counts(table, [*self._pairs(cluster), message])

    def prior_counts(self, table: Table, origins: Rows) -> Rows:
        posterior = self._joint("posterior", self._cluster(table.name))
        return self._counts(
            table, [self._origins(table, origins, next_axis(table.name)), posterior]
        )

    def _origins(self, table: Table, origins: Rows, first: Dim) -> Tensor:
        axes = first, *self._cluster(table.name)
        return Tensor.of(self._circuit, origins, axes).within(self._ring)

    def moved_origins(self, table: Table, origins: Rows) -> Rows:
        """P(first value | s') ∝ Σₛ P(first value | s) · q(s) · B(s' | s, u), as (value, s'…)."""
        cluster, ring, first = self._cluster(table.name), self._ring, ("first",)
        pairs, later = self._pairs(cluster), _next(cluster)
        tensors = with_actions([self._origins(table, origins, first), *pairs], self._actions)
        moved = Elimination(tensors, (first, *later), ring).result
        totals = moved.marginal(later, ring).rows(later)
        return ring.probabilities(ring.quotient(moved.rows((first, *later)), totals))


def _by_item(circuit: Circuit, shapes: Mapping[Learned, tuple[int, ...]]) -> dict[Learned, Rows]:
    """Adds an input with a part for each of `shapes`."""
    parts = zip(shapes, circuit.inputs([*map(math.prod, shapes.values())]), strict=True)
    return {item: part.reshape(*shapes[item]) for item, part in parts}


def _arrays(state: State) -> list[Array]:
    return [state[name] for name in _STATE]


def _keep(state: State, arrays: Iterable[Array]) -> None:
    for old, new in zip(_arrays(state), arrays, strict=True):
        assign(old, new)


def _next(names: tuple[str, ...]) -> tuple[Dim, ...]:
    return tuple(map(next_axis, names))


def _counted(item: Learned, counts: Rows, evidence: Rows, due: Rows, numbers: Rows) -> Rows:
    """The counts after `evidence`, where it is `due`. Cells that began at 0 stay so."""
    start = item.counts.read(numbers)
    evidence = evidence * (start > 0.0)
    total = evidence.reshape(-1).sum()
    added = evidence / total * item.rate.read(numbers)
    if not item.forgetting.is_zero:
        added = added - (counts - start) * item.forgetting.read(numbers)
    return (due * (total > 0.0)).choose(counts + added, counts)
