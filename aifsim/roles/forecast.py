"""How a planner asks an inference plugin what each action would lead to."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.model.dynamic import Model
from aifsim.model.outcomes import Outcomes
from aifsim.model.table import Table
from aifsim.model.tree import Piece

Expect: TypeAlias = Callable[[Outcomes], Rows]  # the expectation of numbers at a table's leaves
Joint = Callable[[Array, tuple[str, ...]], Array]  # as `Inference.joint`


@attrs.frozen(eq=False)
class Question:
    """What a planner wants computed for each action, from expectations over a model's tables.

    `Inference.forecaster` turns it into a `Forecaster`, so a planner never looks inside a belief.
    """

    actions: Array  # (control, action)
    before: tuple[Table, ...]  # weighed under the present belief and the action
    after: tuple[Table, ...]  # weighed under the predicted belief and the action
    # Given a circuit's `numbers`, adds the inputs that `expand` gets as its context, and returns
    # the function that builds one action's answer from `before` and `after`.
    prepare: Callable[[Rows], Callable[[Expect, Expect], Rows]]
    given: tuple[Table, ...] = ()  # modalities on whose readings the planner conditions children


class Forecaster(abc.ABC):
    """Grows a tree of predictions a level at a time. A node is a lane."""

    rows = 0  # of a node, if known
    # Set where a node is less than a belief: in place of the plugin's `update`, for `given`.
    update: Callable[[Array, Array, Array, Array], Any] | None = None

    def root(self, belief: Array) -> Array:
        """The (row, lane) first nodes: as much of `belief` as the question needs, at any depth."""
        return belief

    @abc.abstractmethod
    def expand(
        self, nodes: Array, numbers: Array, *context: Array, grow: bool = True
    ) -> tuple[Array, Array]:
        """Tries each of the question's actions at each of (row, node) `nodes`.

        It returns the (row, action, node) answers and, if `grow`, the (row, action·node) children.
        `numbers` are a batch's, and `context` has the inputs that the question added. Those may
        have fewer lanes than `nodes`; they then repeat.
        """


class CircuitForecaster(Forecaster):
    """For a plugin that predicts in a circuit: prediction and answer become one program.

    The circuit's first inputs are the nodes and `numbers`. `steps` has, for each action of
    `question`, the parts of the child, and how to take expectations before and after it.
    """

    def __init__(
        self,
        question: Question,
        numbers: Rows,
        steps: Sequence[tuple[Sequence[Rows], Expect, Expect]],
    ) -> None:
        self._circuit = circuit = numbers.circuit
        answer = question.prepare(numbers)
        self._answers = circuit.stack(
            [answer(before, after) for _, before, after in steps]
        ).transpose()
        self._children = circuit.stack([circuit.join(child) for child, _, _ in steps]).transpose()
        self.rows = len(self._children)
        self._last = circuit.compile(self._answers)

    @functools.cached_property
    def _growing(self) -> Program:
        return self._circuit.compile(self._answers, self._children)

    def expand(
        self, nodes: Array, numbers: Array, *context: Array, grow: bool = True
    ) -> tuple[Array, Array]:
        if not grow:
            return self._last(nodes, numbers, *context)[0], nodes[:, :0]
        answers, children = self._growing(nodes, numbers, *context)
        return answers, children.reshape(self.rows, answers[0].size)


def by_weights(weights: Callable[[Table], Rows]) -> Expect:
    """An `Expect`, from a function `weights` that gives the probability of each leaf of a table."""
    known = functools.cache(weights)
    return lambda outcomes: outcomes.weighted(known(outcomes.table))


def compile_product(model: Model, factors: tuple[str, ...]) -> Program:
    """stacked marginals -> the joint belief over `factors`, as if they were independent"""
    vectors = model.vectors(circuit := Circuit())
    joint = circuit.rows(1.0)
    for name in factors:
        joint = joint[..., None] * vectors[name]
    return circuit.compile([joint])


def with_controls(joint: Rows, piece: Piece, controls: dict[str, Rows]) -> Rows:
    """A joint over a piece's factors, times a vector for each of its controls."""
    cells = joint.reshape(
        *(parent.size if parent.role == "factor" else 1 for parent in piece.scope)
    )
    for parent in piece.scope:
        if parent.role == "control":
            cells = cells * controls[parent.name].reshape(
                *(-1 if p is parent else 1 for p in piece.scope)
            )
    return cells


def weighing(
    model: Model,
    circuit: Circuit,
    tables: Sequence[Table],
    controls: dict[str, Rows],
    marginals: Callable[[Array], Array],
    joint: Joint | None,
) -> tuple[Expect, list[Callable[[Array], Array]]]:
    """Expectations over `tables` under any plugin's belief, whose parts become inputs of `circuit`.

    It also returns the function that gives each of those inputs from a belief.
    """
    if joint is None:
        beliefs = model.vectors(circuit) | controls
        return by_weights(lambda table: table.expectation.weights(circuit, beliefs)), [marginals]
    scopes = dict.fromkeys(piece.factors for table in tables for piece in table.tree.pieces)
    joints = {s: circuit.input(*(model.variables[name].size for name in s)) for s in scopes}

    def weights(table: Table) -> Rows:
        pieces = table.tree.pieces
        return table.weights_from([with_controls(joints[p.factors], p, controls) for p in pieces])

    return by_weights(weights), [lambda belief, s=s: joint(belief, s) for s in scopes]  # type: ignore[misc]


class PredictingForecaster(Forecaster):
    """Answers `question` for any plugin of `model`, by calling its `predict` with every action.

    It reads the beliefs by `joint`, or by `marginals` if that is None.
    """

    def __init__(
        self,
        model: Model,
        question: Question,
        predict: Callable[[Array, Array, Array], Array],
        marginals: Callable[[Array], Array],
        joint: Joint | None,
    ) -> None:
        self._actions, self._predict = question.actions, predict
        circuit = Circuit()
        numbers = circuit.input(model.numbers.size)
        controls = model.one_hot(model.indices(circuit, model.controls))
        (before, self._now), (after, self._later) = (
            weighing(model, circuit, tables, controls, marginals, joint)
            for tables in (question.before, question.after)
        )
        self._answer = circuit.compile(question.prepare(numbers)(before, after))

    def expand(
        self, nodes: Array, numbers: Array, *context: Array, grow: bool = True
    ) -> tuple[Array, Array]:
        count, lanes = self._actions.shape[1], nodes.shape[1]
        actions = np.repeat(self._actions, lanes, axis=1)
        repeated = np.tile(numbers, count * lanes // numbers.shape[1])
        children = self._predict(np.tile(nodes, count), actions, repeated)
        beliefs = [read(nodes) for read in self._now] + [read(children) for read in self._later]
        (answers,) = self._answer(numbers, actions, *beliefs, *context)
        return answers.reshape(-1, count, lanes), children
