"""A diagram as a spec says it: a table where that is short, and rules where cases repeat."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import aifsim
from aifsim.toolkit import Variable
from aifsim_plugins.formats.elements import ElementError
from aifsim_plugins.formats.pomdpx.diagrams import Diagram
from aifsim_plugins.formats.rows import Row, is_uniform, written_row

_LISTED = 20  # labels in one condition, at most
_Rule = tuple[tuple[str, ...], dict[str, Any]]  # conditions, and what follows if all hold


def distribution(row: Row, variable: Variable) -> Any:
    if len(row) == 1:
        label = variable.labels[min(row)]
        return f"={label!r}" if label == "uniform" or str(label).startswith("=") else label
    return "uniform" if is_uniform(row, variable) else written_row(row, variable)


class _Writer:
    """Targets are those of the diagram's tree. `variable` is None for a reward."""

    def __init__(self, diagram: Diagram, variable: Variable | None) -> None:
        self.nodes, self.rows, self.variable = diagram.tree.nodes, diagram.rows, variable
        self.leaf = functools.cache(self._leaf)
        self.reads: list[frozenset[Variable]] = []
        self.costs: list[float] = []  # of saying each node, in rows of a table
        self.splits: list[bool] = []
        cases: list[int] = []
        for node in self.nodes:
            cases.append(sum(cases[t] if t >= 0 else 1 for t in node.targets))
            below = (self.reads[t] for t in set(node.targets) if t >= 0)
            self.reads.append(frozenset([node.parent]).union(*below))
        self.cases = cases[diagram.tree.root] if self.nodes else 1
        # Every case is tried against the rules in turn, so a rule costs more where there are many.
        self.rule_cost = 3 + min(self.cases, 10**9) / 50
        for target in range(len(self.nodes)):
            whole = self.rule_cost + (0 if self._copies(target) else min(self.size(target), 1e30))
            parts = sum(
                self.costs[t] if t >= 0 else self.rule_cost for _, t in self._groups(target)
            )
            self.costs.append(min(whole, parts))
            self.splits.append(parts < whole)

    def size(self, target: int) -> int:
        """The rows of a table for all that lies below `target`."""
        return math.prod(parent.size for parent in self.reads[target]) if target >= 0 else 1

    def _leaf(self, target: int) -> Any:
        if self.variable:
            return distribution(self.rows[~target], self.variable)
        number = self.rows[~target].get(0, 0.0)
        return int(number) if number.is_integer() and abs(number) < 1e15 else number

    def _copies(self, target: int) -> bool:
        """Whether the variable takes the label of the parent that this node tests."""
        node = self.nodes[target]
        return bool(self.variable and node.parent.labels == self.variable.labels) and all(
            t < 0 and self.rows[~t] == {k: 1} for k, t in enumerate(node.targets)
        )

    def _groups(self, target: int) -> Iterator[tuple[Sequence[int], int]]:
        """A node's values, by where they lead. The commonest come last, and are not listed."""
        *others, (last, _) = sorted(self.nodes[target].branches.items(), key=lambda b: len(b[1]))
        for below, values in others:
            for start in range(0, len(values), _LISTED):
                yield values[start : start + _LISTED], below
        yield (), last

    def table(self, target: int, parents: Sequence[Variable], case: dict[Variable, int]) -> Any:
        while target >= 0 and (node := self.nodes[target]).parent in case:
            target = node.targets[case[node.parent]]
        if target < 0 and (not self.variable or len(case) == len(parents)):
            return self.leaf(target)
        parent = parents[len(case)]
        labels = enumerate(parent.labels)
        return {str(label): self.table(target, parents, case | {parent: k}) for k, label in labels}

    def rules(self, target: int, order: Sequence[Variable], when: tuple[str, ...]) -> list[_Rule]:
        if target < 0:
            return [(when, {"then": self.leaf(target)})]
        parent = self.nodes[target].parent
        if self._copies(target):
            return [(when, {"then": f"={parent.name}"})]
        if not self.splits[target]:
            parents = [each for each in order if each in self.reads[target]]
            names = [each.name for each in parents]
            return [(when, {"depends_on": names, "table": self.table(target, parents, {})})]
        rules: list[_Rule] = []
        for values, below in self._groups(target):
            labels = [parent.labels[k] for k in values]
            test = [
                f"{parent.name} " + (f"in {labels}" if labels[1:] else f"== {label!r}")
                for label in labels[:1]
            ]
            rules += self.rules(below, order, (*when, *test))
        return rules


def _needed(rules: list[_Rule]) -> list[_Rule]:
    """Without each rule whose cases would get the same from the rule after it."""
    kept = rules[-1:]
    for when, outcome in reversed(rules[:-1]):
        if outcome != kept[-1][1] or not set(kept[-1][0]) <= set(when):
            kept.append((when, outcome))
    return kept[::-1]


def stated(
    diagram: Diagram, variable: Variable | None, parents: Sequence[Variable]
) -> dict[str, Any]:
    """`depends_on`, and `table` or `rules`. `parents` has all that the diagram reads."""
    writer, root = _Writer(diagram, variable), diagram.tree.root
    entry: dict[str, Any] = {"depends_on": [parent.name for parent in parents]} if parents else {}
    rows, most = math.prod(parent.size for parent in parents), aifsim.limits.LEAVES
    cost = writer.costs[root] if root >= 0 else 0
    by_rules = writer.cases <= most // 2 and cost <= aifsim.limits.IMPORTED_ROWS
    if not by_rules and rows > aifsim.limits.IMPORTED_ROWS:
        raise ElementError(
            diagram.element,
            f"the table is past the limit of {most // 2:,} cases, or of "
            f"{aifsim.limits.IMPORTED_ROWS:,} rows when written out. Use fewer parents",
            aifsim.LimitError,
        )
    if not by_rules or rows + writer.rule_cost <= cost:
        return entry | {"table": writer.table(root, parents, {})}
    rules = _needed(writer.rules(root, parents, ()))
    return entry | {
        "rules": [{"when": " and ".join(when)} | then if when else then for when, then in rules]
    }
