"""Compiles `rules` and `table` to decision trees."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from aifsim import limits
from aifsim.compute.replay import Array
from aifsim.errors import LimitError
from aifsim.model.numbers import Numbers
from aifsim.model.table import Table
from aifsim.model.tree import Tree, TreeBuilder
from aifsim.model.variables import Variable
from aifsim.spec.distributions import TOLERANCE, Distribution, Leaf
from aifsim.spec.entries import Entry, describe
from aifsim.spec.expressions import Case, Expression, UnsetError, where
from aifsim.wording import amount


class _Compiler:
    """Asks for a case's leaf, and branches on a parent only when the answer needs it."""

    def __init__(self, entry: Entry, variable: Variable, parents: Sequence[Variable]) -> None:
        self.entry, self.variable = entry, variable
        self.allowed = {parent.name for parent in parents}
        self.builder = TreeBuilder()
        self._rows: list[Array] = []
        self._known: dict[Hashable, int] = {}
        self._cases = 0

    def check(self, variable: Variable, entry: Entry) -> None:
        if variable.name in self.allowed or variable.role == "clock":
            return
        mend = "Add it there." if variable.role != "modality" else "No table can read a modality."
        raise entry.error(
            f"{self.variable.name} reads {variable.name}, which is not in its depends_on. {mend}"
        )

    def branch(self, answer: Callable[[Case], int], case: dict[str, Any]) -> int:
        try:
            self._cases += 1
            return answer(case)
        except UnsetError as unset:
            parent = unset.variable
        self.check(parent, self.entry)
        if self._cases + parent.size > limits.LEAVES or len(case) >= limits.PARENTS:
            raise self.entry.error(
                f"the rules split into more than {limits.LEAVES:,} cases, or read more than "
                f"{limits.PARENTS} parents at once. Read fewer parents in each rule, or split "
                f"{self.variable.name} into smaller variables.",
                LimitError,
            )
        targets = []
        for label in parent.labels:
            case[parent.name] = label
            targets.append(self.branch(answer, case))
        del case[parent.name]
        return self.builder.node(parent, targets)

    def leaf(self, leaf: Leaf, case: Case) -> int:
        terms = leaf.terms(case)
        if (key := leaf.identity(terms)) not in self._known:
            self._known[key] = self.row(leaf.row(terms, case))
        return self._known[key]

    def row(self, row: Array) -> int:
        key = row.tobytes() if row.shape[1] == 1 else object()
        if key not in self._known:
            self._known[key] = ~len(self._rows)
            self._rows.append(row)
            check_cells(self.entry, len(self._rows) * len(row))
        return self._known[key]

    def finish(self, root: int) -> tuple[Tree, Array]:
        lanes = max(row.shape[1] for row in self._rows)
        rows = [row if row.shape[1] == lanes else row.repeat(lanes, axis=1) for row in self._rows]
        return self.builder.tree(root), np.array(rows)


def check_cells(entry: Entry, cells: int) -> None:
    if cells > limits.TABLE_CELLS:
        raise entry.error(
            f"the table needs at least {amount(cells)} numbers, past the limit of "
            f"{limits.TABLE_CELLS:,}. Split its variables into smaller ones.",
            LimitError,
        )


def read_tree(
    entry: Entry, variable: Variable, parents: Sequence[Variable], plain: bool = False
) -> tuple[Tree, Array]:
    """The tree and its (leaf, value, lane) numbers, from `entry`'s `rules` or `table`.

    With `plain`, a leaf is one number and not a distribution.
    """
    if bool(entry["rules"]) == bool(entry["table"]):
        raise entry.error(
            "give either `table` or `rules`" + (", not both." if entry["rules"] else ".")
        )
    if entry["table"]:
        return read_nested(entry["table"], variable, parents, plain)
    compiler = _Compiler(entry["rules"], variable, parents)
    rules: list[tuple[Expression | None, Leaf]] = []
    for rule in entry["rules"].items():
        rule.table(("when", "then"))
        if rules and rules[-1][0] is None:
            raise rule.error("this rule is never reached: the one before it has no `when`.")
        when = rule["when"].expression() if rule["when"] else None
        rules.append((when, _read_leaf(rule["then"], compiler, plain)))
        for mentioned in when.mentions.values() if when else ():
            compiler.check(mentioned, rule["when"])

    def answer(case: Case) -> int:
        for when, leaf in rules:
            if when is None or holds(when, case):
                return compiler.leaf(leaf, case)
        labels = {**entry.scope.indices, **case}
        raise entry["rules"].error(
            f"no rule covers the case{where(labels)}. Add one, or end with a rule that has no "
            "`when`."
        )

    return compiler.finish(compiler.branch(answer, {}))


def holds(condition: Expression, case: Case) -> bool:
    value = condition(case)
    if isinstance(value, np.ndarray):
        raise condition.error("a free parameter can set a number, but cannot decide a condition")
    if not isinstance(value, int):
        raise condition.error(f"it gives {describe(value)}, not true or false", case)
    return bool(value)


def _read_leaf(entry: Entry, compiler: _Compiler, plain: bool) -> Leaf:
    leaf = Leaf(entry) if plain else Distribution(entry, compiler.variable)
    for expression in leaf.expressions:
        for mentioned in expression.mentions.values():
            compiler.check(mentioned, entry)
    return leaf


def _plain_probabilities(value: Any, size: int) -> Array | None:
    """A valid list of numbers as a row. Large tables are mostly these."""
    if (
        type(value) is list
        and len(value) == size
        and {*map(type, value)} <= {float, int}
        and (
            min(value) >= 0
            and max(value) <= 2
            and abs((total := math.fsum(value)) - 1) <= TOLERANCE
        )
    ):
        return np.array(value, np.float64)[:, None] / (total if abs(total - 1) > 1e-14 else 1)
    return None


def read_nested(
    entry: Entry, variable: Variable, parents: Sequence[Variable], plain: bool = False
) -> tuple[Tree, Array]:
    """A table nested by the parents' labels, or by lists in their order."""
    compiler = _Compiler(entry, variable, parents)
    case: dict[str, Any] = {}

    def descend(entry: Entry, depth: int) -> int:
        if depth == len(parents) or (plain and not isinstance(entry.value, dict | list)):
            if not plain and (row := _plain_probabilities(entry.value, variable.size)) is not None:
                return compiler.row(row)
            leaf = _read_leaf(entry, compiler, plain)
            return compiler.branch(lambda case: compiler.leaf(leaf, case), case)
        parent, targets = parents[depth], []
        for label, branch in zip(parent.labels, _branches(entry, parent), strict=True):
            case[parent.name] = label
            targets.append(descend(branch, depth + 1))
        del case[parent.name]
        return compiler.builder.node(parent, targets)

    return compiler.finish(descend(entry, 0))


def _branches(entry: Entry, parent: Variable) -> list[Entry]:
    if isinstance(entry.value, list) and len(entry.value) == parent.size:
        return entry.items()
    if not isinstance(entry.value, dict):
        raise entry.mismatch(f"a table with a key for each label of {parent.name}")
    branches = entry.table()
    for key, branch in branches.items():
        if parent.find(key) is None:
            raise branch.error(parent.unknown(key))
    for label in parent.labels:
        if str(label) not in branches:
            raise entry.error(f"there is no row for {parent.name} = {label!r}. Add one.")
    return [branches[str(label)] for label in parent.labels]


def read_table(
    entry: Entry,
    variable: Variable,
    parents: Sequence[Variable],
    numbers: Numbers,
    plain: bool = False,
) -> Table:
    tree, rows = read_tree(entry, variable, parents, plain)
    clocks = [parent for parent in tree.reads if parent.role == "clock"]
    return Table(variable, (*parents, *clocks), tree, numbers.add(rows))


def read_condition(entry: Entry, variables: Sequence[Variable]) -> Table:
    """An expression over `variables` as a table of ones and zeros."""
    flag, condition = Variable(str(entry.keys[-1]), (0,)), entry.expression()
    compiler = _Compiler(entry, flag, variables)

    def answer(case: Case) -> int:
        try:
            return compiler.row(np.array([[float(holds(condition, case))]]))
        except UnsetError as unset:
            if unset.variable.name not in compiler.allowed:
                raise condition.error(f"{unset.variable.name} cannot be read here") from None
            raise

    tree, rows = compiler.finish(compiler.branch(answer, {}))
    return Table(flag, tuple(variables), tree, Numbers().add(rows))
