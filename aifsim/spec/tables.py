"""Compiles `rules` and `table` to decision trees."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from aifsim.circuits.tracing import NO_CONDITION, fix
from aifsim.model.numbers import Cells, Numbers
from aifsim.model.sparse import SparseRow
from aifsim.model.table import Table
from aifsim.model.tree import Tree
from aifsim.model.variables import Variable
from aifsim.spec.branching import Answer, Compiler
from aifsim.spec.distributions import TOLERANCE, Distribution, Leaf, Normal
from aifsim.spec.entries import Entry, describe, is_number
from aifsim.spec.expressions import Case, Expression, UnsetError, where
from aifsim.spec.variables import read_parents

_NUMBERS = {float, int}


def read_tree(
    entry: Entry, variable: Variable, parents: Sequence[Variable], plain: bool = False
) -> tuple[Tree, Cells]:
    """The tree and its (leaf, value, 1) numbers, from `entry`'s `rules` or `table`.

    With `plain`, a leaf is one number and not a distribution.
    """
    if bool(entry["rules"]) == bool(entry["table"]):
        raise entry.error(
            "give either `table` or `rules`" + (", not both." if entry["rules"] else ".")
        )
    if entry["table"]:
        return read_nested(entry["table"], variable, parents, plain)
    compiler = Compiler(entry["rules"], variable, parents)
    rules: list[tuple[Expression | None, Answer]] = []
    for rule in entry["rules"].items():
        rule.table(("when", *(("depends_on", "table") if rule["table"] else ("then",))))
        if rules and rules[-1][0] is None:
            raise rule.error("this rule is never reached: the one before it has no `when`.")
        when = rule["when"].expression() if rule["when"] else None
        rules.append((when, _read_outcome(rule, compiler, plain)))
        if when:
            compiler.admit(when, rule["when"])

    def answer(case: Case) -> int:
        for when, outcome in rules:
            if when is None or holds(when, case):
                return outcome(case)
        labels = {**entry.scope.indices, **case}
        raise entry["rules"].error(
            f"no rule covers the case{where(labels)}. Add one, or end with a rule that has no "
            "`when`."
        )

    return compiler.finish(compiler.branch(answer, {}))


def _read_outcome(rule: Entry, compiler: Compiler, plain: bool) -> Answer:
    """What a rule gives: its `then`, or a row of its own `table`."""
    if not rule["table"]:
        return functools.partial(compiler.leaf, _read_leaf(rule["then"], compiler, plain))
    for parent in (parents := read_parents(rule)):
        compiler.check(parent, rule["depends_on"])
    tree, rows = read_nested(rule["table"], compiler.variable, parents, plain, compiler.allowed)

    def outcome(case: Case) -> int:
        target = tree.root
        while target >= 0:
            if (parent := tree.nodes[target].parent).name not in case:
                raise UnsetError(parent)
            target = tree.nodes[target].targets[parent.find(case[parent.name]) or 0]
        return compiler.row(rows[~target])

    return outcome


def holds(condition: Expression, case: Case) -> bool:
    value = condition(case)
    if not isinstance(value, int):
        if fix(value):
            raise condition.error(NO_CONDITION)
        raise condition.error(f"it gives {describe(value)}, not true or false", case)
    return bool(value)


def _read_leaf(entry: Entry, compiler: Compiler, plain: bool) -> Leaf:
    variable = compiler.variable
    leaf = (
        Leaf(entry)
        if plain
        else Normal(entry)
        if variable.is_number
        else Distribution(entry, variable)
    )
    for expression in leaf.expressions:
        compiler.admit(expression, entry)
    return leaf


def _plain_row(value: Any, variable: Variable, plain: bool) -> Any:
    """The row of a valid leaf with no expression, or else None. Large tables are mostly these."""
    if plain:
        return np.array([[value]], float) if type(value) in _NUMBERS and is_number(value) else None
    if value == "uniform":
        return np.full((variable.size, 1), 1 / variable.size)
    if isinstance(value, str) and not value.startswith("="):
        value = {value: 1}
    if is_named := type(value) is dict:
        if any(key == "*" or str(key).startswith("=") for key in value):
            return None
        places, value = list(map(variable.find, value)), list(value.values())
        if None in places:
            return None
    if not (
        type(value) is list
        and value
        and (is_named or len(value) == variable.size)
        and {*map(type, value)} <= _NUMBERS
        and min(value) >= 0
        and max(value) <= 2
        and abs((total := math.fsum(value)) - 1) <= TOLERANCE
    ):
        return None
    total = total if abs(total - 1) > 1e-14 else 1
    if not is_named:
        return np.array(value, np.float64)[:, None] / total
    cells = sorted((k, p / total) for k, p in zip(places, value, strict=True) if p)
    row = SparseRow(variable.size, *zip(*cells, strict=True))
    return row if SparseRow.suits(len(cells), variable.size) else row.written_out()


def read_nested(
    entry: Entry,
    variable: Variable,
    parents: Sequence[Variable],
    plain: bool = False,
    readable: Collection[str] = (),
) -> tuple[Tree, Cells]:
    """A table nested by the parents' labels, or by lists in their order.

    Its expressions may also read the variables named in `readable`.
    """
    compiler = Compiler(entry, variable, parents)
    compiler.allowed.update(readable)
    case: dict[str, Any] = {}

    known: dict[Any, int | None] = {}  # a format gives equal rows as one object

    def plain_leaf(value: Any) -> int | None:
        if (key := (value,) if type(value) is float else id(value)) not in known:
            row = None if variable.is_number and not plain else _plain_row(value, variable, plain)
            known[key] = None if row is None else compiler.row(row)
        return known[key]

    def descend(entry: Entry, depth: int) -> int:
        if depth == len(parents) or (plain and not isinstance(entry.value, dict | list)):
            if (target := plain_leaf(entry.value)) is not None:
                return target
            leaf = _read_leaf(entry, compiler, plain)
            return compiler.branch(lambda case: compiler.leaf(leaf, case), case, len(case))
        parent, targets = parents[depth], []
        for label, (key, value) in zip(parent.labels, _branches(entry, parent), strict=True):
            if depth + 1 < len(parents) or (target := plain_leaf(value)) is None:
                case[parent.name] = label
                branch = Entry(value, entry.source, (*entry.keys, key), entry.scope)
                target = descend(branch, depth + 1)
            targets.append(target)
        case.pop(parent.name, None)
        return compiler.builder.node(parent, targets)

    return compiler.finish(descend(entry, 0))


def _branches(entry: Entry, parent: Variable) -> Iterable[tuple[str | int, Any]]:
    """The key and the value for each label of `parent`."""
    if isinstance(branches := entry.value, list) and len(branches) == parent.size:
        return enumerate(branches)
    if not isinstance(branches, dict):
        raise entry.mismatch(f"a table with a key for each label of {parent.name}")
    keys = list(map(str, parent.labels))
    if branches.keys() != set(keys):
        for key in (key for key in branches if parent.find(key) is None):
            raise entry[key].error(parent.unknown(key))
        for label in (label for label in parent.labels if str(label) not in branches):
            raise entry.error(f"there is no row for {parent.name} = {label!r}. Add one.")
    return zip(keys, map(branches.__getitem__, keys), strict=True)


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
    """The expression over `variables` in `entry`, as a table of ones and zeros."""
    flag, condition = Variable(str(entry.keys[-1]), (0,)), entry.expression()
    compiler = Compiler(entry, flag, variables)
    condition.meter = compiler.meter

    def answer(case: Case) -> int:
        try:
            return compiler.row(np.array([[float(holds(condition, case))]]))
        except UnsetError as unset:
            if unset.variable.name not in compiler.allowed:
                raise condition.error(f"{unset.variable.name} cannot be read here") from None
            if unset.variable.is_number:
                cause = f"{unset.variable.name} is a number, and only labels can be read here"
                raise condition.error(cause) from None
            raise

    tree, rows = compiler.finish(compiler.branch(answer, {}))
    return Table(flag, tuple(variables), tree, Numbers().add(rows))
