"""Functions of labelled variables, kept as decision trees so that no wildcard is written out."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

import aifsim
from aifsim.toolkit import Tree, TreeBuilder, UnsetError, Variable
from aifsim_plugins.formats.elements import Element, ElementError
from aifsim_plugins.formats.rows import Row

CELL_STEPS = 1 / 16  # the work on one number of a row
Case = Mapping[str, int]  # the index of each variable that is set, by name
Answer = Callable[[Case], Row]  # a case's row; it raises UnsetError if it needs more of the case
# For a variable: the one to test in its place, and what each label of that one sets.
Views = Mapping[str, tuple[Variable, Sequence[Case]]]


@attrs.frozen(eq=False)
class Diagram:
    """A row for each case, and the element that gave them. A reward's row has one index, 0."""

    tree: Tree
    rows: Sequence[Row]  # by leaf
    element: Element

    def at(self, case: Case) -> Row:
        nodes, target = self.tree.nodes, self.tree.root
        while target >= 0:
            node = nodes[target]
            target = node.targets[index(node.parent, case)]
        return self.rows[~target]


def index(variable: Variable, case: Case) -> int:
    if variable.name not in case:
        raise UnsetError(variable)
    return case[variable.name]


class Budget:
    """The work that is left for one file, since a few lines can stand for a vast table."""

    def __init__(self) -> None:
        self._steps = 0.0

    def spend(self, steps: float, element: Element) -> None:
        self._steps += steps
        if self._steps > aifsim.limits.IMPORT_STEPS:
            cause = (
                f"with this, the file's tables take more than the limit of "
                f"{aifsim.limits.IMPORT_STEPS:,} steps to work out. Use fewer parents or labels"
            )
            raise ElementError(element, cause, aifsim.LimitError)


class Builder(TreeBuilder):
    """Builds a diagram from its leaves up. Equal rows are kept once."""

    def __init__(self, element: Element, budget: Budget) -> None:
        super().__init__()
        self.element, self.budget = element, budget
        self._leaves: dict[tuple[tuple[int, float], ...], int] = {}

    def leaf(self, row: Row) -> int:
        self.budget.spend(1 + len(row) * CELL_STEPS, self.element)
        return self._leaves.setdefault(tuple(row.items()), ~len(self._leaves))

    def finish(self, root: int) -> Diagram:
        return Diagram(self.tree(root), list(map(dict, self._leaves)), self.element)


def grown(answer: Answer, element: Element, budget: Budget, views: Views | None = None) -> Diagram:
    """The diagram of `answer`. It tests a variable only where the answer asks for it."""
    builder = Builder(element, budget)

    def branch(case: Case) -> int:
        try:
            return builder.leaf(answer(case))
        except UnsetError as unset:
            asked = unset.variable
        tested, meanings = (
            views[asked.name] if views else (asked, [{asked.name: k} for k in range(asked.size)])
        )
        budget.spend(tested.size * (1 + len(case) / 4), element)
        return builder.node(tested, [branch({**case, **meaning}) for meaning in meanings])

    return builder.finish(branch({}))


def mixed(weights: Iterable[float], rows: Iterable[Row]) -> Row:
    total: Row = collections.defaultdict(float)
    for weight, row in zip(weights, rows, strict=True):
        for k, number in row.items():
            total[k] += weight * number
    return {k: total[k] for k in sorted(total) if total[k]}


def expectation(answer: Answer, drawn: Mapping[str, Diagram], budget: Budget) -> Answer:
    """Σ P(x | case)·answer(case, x), over those of the variables in `drawn` that it asks for."""

    def averaged(function: Answer, case: Case) -> Row:
        try:
            return function(case)
        except UnsetError as unset:
            asked = unset.variable
        # A variable's own parents are drawn first.
        while asked.name in drawn:
            try:
                chances = drawn[asked.name].at(case)
                break
            except UnsetError as unset:
                asked = unset.variable
        else:
            raise UnsetError(asked)
        budget.spend(len(chances), element := drawn[asked.name].element)
        rows = [averaged(function, {**case, asked.name: k}) for k in chances]
        budget.spend(sum(map(len, rows)) * CELL_STEPS, element)
        # What does not vary stays exact, so that equal rows are still seen to be equal.
        return rows[0] if rows.count(rows[0]) == len(rows) else mixed(chances.values(), rows)

    return lambda case: averaged(answer, case)
