"""Filtering on joints over clusters. With one cluster of everything it is exact."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import aifsim
from aifsim import Circuit, Update, toolkit
from aifsim.toolkit import (
    Array,
    Forest,
    ForwardStep,
    GuardedStep,
    Model,
    Program,
    Ring,
    Rows,
    Table,
    Tensor,
    UnderflowGuard,
)

Scope = tuple[str, ...]
_FLOOR = 1e-300  # under which a cell of an exact belief is a code for its log


class JointFilter(aifsim.Inference):
    """A belief is the clusters' joints, one after another: (joint state, lane) for one cluster."""

    model: Model
    is_exact = False
    takes_any_reading = weighs_evidence = True

    def __init__(self, model: Model, options: Any, clusters: Sequence[Scope] | Forest) -> None:
        super().__init__(model, options)
        self.forest = clusters if isinstance(clusters, Forest) else Forest(model, clusters or [()])
        self.noted_rows = int(self.is_exact or model.infers_actions)
        self._joints: dict[Scope, Program] = {}
        # An exact belief keeps its smallest cells by their logs, if it can have such cells.
        self.keeps_logs = not self.forest.is_projected and toolkit.may_underflow(model)
        self.footprint = (64 if self.keeps_logs else 32) * sum(self.forest.sizes)
        self._initial = UnderflowGuard(
            self._build_initial, self.keeps_logs and toolkit.may_underflow(model, at_start=True)
        )
        self._update = UnderflowGuard(
            functools.partial(_build_update, self.forest, None), self.keeps_logs
        )
        self._predict = UnderflowGuard(self._build_predict, self.keeps_logs)
        belief = self.forest.read(circuit := Circuit())
        self._marginals = circuit.compile([belief.over((f.name,)).rows() for f in model.factors])

    def initial(self, numbers: Array) -> Array:
        return self._initial([], numbers)[0]

    def update(self, belief: Array, readings: Array, actions: Array, numbers: Array) -> Update:
        belief, surprise, impossible = self._update([belief], numbers, actions, readings)
        return Update(belief, impossible, {"surprise": surprise} if self.noted_rows else {})

    def predict(self, belief: Array, actions: Array, numbers: Array) -> Array:
        return self._predict([belief], numbers, actions)[0]

    def marginals(self, belief: Array) -> Array:
        return self._marginals(belief)[0]

    def mixed(self, beliefs: Sequence[Array], log_shares: Array) -> Array:
        return toolkit.mixture(beliefs, log_shares)

    def joint(self, belief: Array, factors: Scope) -> Array:
        if factors not in self._joints:
            circuit = Circuit()
            self._joints[factors] = circuit.compile(
                [self.forest.read(circuit).over(factors).rows(factors)]
            )
        return self._joints[factors](belief)[0]

    def adopt(self, belief: Array, other: aifsim.Inference) -> Array:
        if isinstance(other, JointFilter) and other.forest.clusters == self.forest.clusters:
            return belief
        cells = np.concatenate([other.joint(belief, cluster) for cluster in self.forest.clusters])
        return np.where(cells > 0, np.maximum(cells, _FLOOR), 0.0)

    def cluster(self, factor: str) -> Scope:
        return self.forest.clusters[self.forest.holder([factor]) or 0]

    def _build_initial(self, circuit: Circuit, ring: Ring) -> GuardedStep:
        return GuardedStep(_step(self.model, circuit, ring).initial(self.forest).rows())

    def _build_predict(self, circuit: Circuit, ring: Ring) -> GuardedStep:
        belief, step = self.forest.read(circuit), _step(self.model, circuit, ring)
        return GuardedStep(step.predicted(belief, step.read_actions()).rows())

    def carried(self, scopes: Sequence[Scope]) -> Forest:
        """The joints to carry down a policy tree in order to weigh tables over `scopes`."""
        return self.forest

    def forecaster(self, question: toolkit.Question) -> toolkit.Forecaster:
        if not self.keeps(JointFilter, "predict", "marginals", "joint"):
            return super().forecaster(question)
        forest, root = self.carried(weighed_scopes(question)), None
        if forest is not self.forest:
            whole = self.forest.read(circuit := Circuit())
            root = circuit.compile([whole.over(scope).rows(scope) for scope in forest.clusters])
        return JointForecaster(forest, question, root)


def _step(model: Model, circuit: Circuit, ring: Ring) -> ForwardStep:
    return ForwardStep(model, circuit.input(model.numbers.size), ring)


def _build_update(
    forest: Forest, tables: Sequence[Table] | None, circuit: Circuit, ring: Ring
) -> GuardedStep:
    """belief, numbers, actions, readings -> belief, log evidence; for `tables`, or all"""
    if tables is None and forest.is_projected and forest.model.is_number.any():
        ring = Ring.LOG_PLUS  # an outlier's densities are too far apart for floats
    belief, step = forest.read(circuit), _step(forest.model, circuit, ring)
    actions, readings = step.read_actions(), forest.model.readings(circuit)
    if tables is not None:
        readings = {table.name: readings[table.name] for table in tables}
    likelihoods, log_scale = step.likelihoods(readings, actions)
    updated = [step.conditioned(part, likelihoods) for part in belief.parts()]
    return GuardedStep([r for part, _ in updated for r in part.rows()], updated[0][1], log_scale)


def _carried_update(forest: Forest, tables: Sequence[Table]) -> Callable[..., Update]:
    """As `Inference.update`, for these modalities alone and on the nodes of a policy tree."""
    build = functools.partial(_build_update, forest, tables)
    step = UnderflowGuard(build, needed=False)  # a plan weighs the result by the evidence

    def update(nodes: Array, readings: Array, actions: Array, numbers: Array) -> Update:
        nodes, _, impossible = step([nodes], numbers, actions, readings)
        return Update(nodes, impossible)

    return update


def weighed_scopes(question: toolkit.Question) -> list[Scope]:
    """The sets of factors whose joints answer `question`."""
    given = tuple(name for table in question.given for name in table.reads("factor"))
    tables = question.before + question.after
    return [piece.factors + given for table in tables for piece in table.tree.pieces]


def with_ancestors(model: Model, scopes: Sequence[Scope]) -> list[Scope]:
    """`scopes`, each with all that its factors' futures depend on, less those inside another."""
    closed: list[set[str]] = []
    for scope in scopes:
        members, pending = set(scope), list(scope)
        while pending:
            parents = set(model.tables[pending.pop()].reads("factor")) - members
            members |= parents
            pending += parents
        if not any(members <= other for other in closed):
            closed = [other for other in closed if not other < members] + [members]
    return [tuple(f.name for f in model.factors if f.name in members) for members in closed]


class JointForecaster(toolkit.CircuitForecaster):
    """Its nodes are joints on `forest`. `root` gives those of a belief, unless they are it."""

    def __init__(
        self,
        forest: Forest,
        question: toolkit.Question,
        root: Callable[[Array], Sequence[Array]] | None,
    ) -> None:
        model, self._root = forest.model, root
        if question.given:
            self.update = _carried_update(forest, question.given)
        belief = forest.read(circuit := Circuit())
        numbers = circuit.input(model.numbers.size)
        controls = [control.name for control in model.controls]
        prediction = ForwardStep(model, numbers, Ring.PLAIN).prediction(belief, {})

        @functools.cache
        def joint(scope: Scope, later: bool) -> tuple[Rows, list[str]]:
            """With an axis in front for each control that makes a difference."""
            ordered = tuple(factor.name for factor in model.factors if factor.name in scope)
            tensor = prediction.over(ordered) if later else belief.over(scope)
            free = [name for name in controls if name in tensor.dims]
            return tensor.rows([*free, *scope], copy=False), free

        def under(action: dict[str, int], scope: Scope, later: bool) -> Rows:
            if len(parts := forest.split(scope)) > 1:  # independent, once the action is given
                tensors = [Tensor.of(circuit, under(action, part, later), part) for part in parts]
                return toolkit.Elimination(tensors, scope).result.rows(scope, copy=False)
            rows, free = joint(scope, later)
            return rows[tuple(action[name] for name in free)]

        def weigh(action: dict[str, int], later: bool, table: Table) -> Rows:
            return table.weights_from(
                [under(action, p.factors, later) for p in table.tree.pieces], action
            )

        steps = []
        for indices in question.actions.T.tolist():
            action = dict(zip(controls, indices, strict=True))
            child = [under(action, scope, True) for scope in forest.clusters]
            before, after = (
                toolkit.by_weights(functools.partial(weigh, action, later))
                for later in (False, True)
            )
            steps.append((child, before, after))
        super().__init__(question, numbers, steps)

    def root(self, belief: Array) -> Array:
        return self._root(belief)[0] if self._root else belief
