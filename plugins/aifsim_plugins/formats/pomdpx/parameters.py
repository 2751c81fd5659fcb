"""The two ways in which a <Parameter> gives its numbers: a list of entries, or a diagram."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import attrs

from aifsim import toolkit
from aifsim.toolkit import Variable
from aifsim_plugins.formats.elements import (
    Element,
    ElementError,
    attribute,
    children,
    single,
    words,
)
from aifsim_plugins.formats.pomdpx.diagrams import (
    CELL_STEPS,
    Budget,
    Builder,
    Case,
    Diagram,
    grown,
    index,
)
from aifsim_plugins.formats.rows import Row, Written, normalised

_ANY, _EACH = -1, -2  # `*` and `-`
_NODES = ("Node", "Terminal", "SubDAG")
_ENTRY_STEPS = 12  # allowed for each entry, so that the limit is only on what wildcards add
_Cells = Callable[[Case], Written]  # those of a case. It may have set some of the children


@attrs.frozen(eq=False, slots=False)
class Family:
    """A <CondProb>, whose rows are over all of its `children` together, or a <Func>, with none."""

    element: Element
    children: tuple[Variable, ...]
    parents: tuple[Variable, ...]
    previous: Mapping[str, Variable]  # each state variable before a step, by its name after it

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(child.size for child in self.children)

    def places(self, indices: Sequence[int]) -> Sequence[int]:
        """In a row, the cells at which each child has its index, or any if that is negative."""
        places: Sequence[int] = [0]
        for size, k in zip(self.shape, indices, strict=True):
            places = [p * size + j for p in places for j in (range(size) if k < 0 else (k,))]
        return places

    def row(self, cells: Written, case: Case) -> Row:
        """The numbers of `case`. Probabilities are rescaled if rounding explains their sum."""
        if not self.children:
            return {0: number} if (number := float(cells.get(0, 0))) else {}

        def refusal(cause: str) -> Exception:
            name = " and ".join(child.name for child in self.children)
            given = ", ".join(
                f"{p.name} = {p.labels[case[p.name]]!r}" for p in self.parents if p.name in case
            )
            name += f" given {given}" * bool(given)
            return ElementError(self.element, f"the probabilities of {name} {cause}")

        return normalised(cells, refusal)

    def check(self, element: Element, numerals: list[str]) -> None:
        least, most = (0, 2) if self.children else (-1e100, 1e100)
        for text in dict.fromkeys(numerals):
            with contextlib.suppress(ValueError):
                if least <= float(text) <= most:
                    continue
            what = "a probability" if self.children else "a number between -1e100 and 1e100"
            raise ElementError(element, f"expected {what}, and found {text[:40]!r}")


def _label(variable: Variable, text: str, element: Element) -> int:
    if (found := variable.find(text)) is None:
        raise ElementError(element, variable.unknown(text[:40]))
    return found


@attrs.frozen(eq=False)
class _Entry:
    indices: list[int]  # of each parent: a label, _ANY or _EACH
    strides: list[int]  # for each parent with `-`: the rows of `numerals` between its labels
    own: list[int]  # the indices of the children
    numerals: Sequence[str | float] | None  # row after row; None for `identity`
    width: int  # of a row of them

    @property
    def fills(self) -> bool:
        """Whether it sets every cell of a case."""
        return max(self.own, default=_ANY) < 0

    def cells(self, row: int, family: Family) -> Written:
        if self.numerals is None:
            return {row: 1.0}
        numerals = self.numerals[row * self.width : (row + 1) * self.width]
        if self.width == 1 and self.fills and not float(numerals[0]):
            return {}
        repeats = 1  # of each numeral, or of each run of them, for a child with `*`
        for size, k in zip(reversed(family.shape), reversed(self.own), strict=True):
            if k == _ANY:
                runs = (numerals[at : at + repeats] for at in range(0, len(numerals), repeats))
                numerals = [text for run in runs for text in [*run] * size]
            repeats *= size if k < 0 else 1
        return dict(zip(family.places(self.own), numerals, strict=True))


def _entry(element: Element, family: Family) -> _Entry:
    children(element, "Instance", "ProbTable", "ValueTable")
    instance, table = single(element, "Instance"), single(element, "ProbTable", "ValueTable")
    variables, count = (*family.parents, *family.children), len(family.parents)
    if (labels := words(instance)) == ["null"] and not variables:
        labels = []
    if len(labels) != len(variables):
        names = " ".join(variable.name for variable in variables)
        raise ElementError(
            instance, f"it has {len(labels)} values, and needs one for each of: {names[:300]}"
        )
    indices = [
        _ANY if text == "*" else _EACH if text == "-" else _label(variable, text, instance)
        for variable, text in zip(variables, labels, strict=True)
    ]
    sizes = [v.size if k == _EACH else 1 for v, k in zip(variables, indices, strict=True)]
    strides, rows = [0] * count, 1
    for axis in reversed(range(count)):
        if indices[axis] == _EACH:
            strides[axis], rows = rows, rows * sizes[axis]
    indices, own, numerals = indices[:count], indices[count:], words(table)
    width = math.prod(sizes[count:])
    if numerals == ["uniform"] and family.children:
        indices, own = ([max(k, _ANY) for k in part] for part in (indices, own))
        return _Entry(indices, [0] * count, own, [1 / math.prod(family.shape)], 1)
    if numerals == ["identity"] and family.children:
        if not rows == width == math.prod(family.shape):
            raise ElementError(
                table, "`identity` needs a `-` for the variable, and one for a parent of its size"
            )
        return _Entry(indices, strides, own, None, width)
    if len(numerals) != rows * width:
        raise ElementError(
            table, f"it needs {toolkit.amount(rows * width)} numbers, and has {len(numerals):,}"
        )
    family.check(table, numerals)
    return _Entry(indices, strides, own, numerals, width)


def _from_entries(parameter: Element, family: Family, budget: Budget) -> Diagram:
    """Splits the entries by one parent after another, until those that are left name none."""
    builder = Builder(family.element, budget)
    entries = [_entry(element, family) for element in children(parameter, "Entry")]
    named = {e: [axis for axis, k in enumerate(e.indices) if k != _ANY] for e in entries}
    fills = {entry for entry in entries if entry.fills}
    written = sum(len(entry.numerals or ()) for entry in entries)
    budget.spend(-_ENTRY_STEPS * len(entries) - 4 * CELL_STEPS * written, parameter)
    Live = tuple[tuple[_Entry, int], ...]  # each entry that may apply, and its row so far
    known: dict[tuple[Live, frozenset[int]], int] = {}

    def leaf(live: Live, case: Case) -> int:
        cells: dict[int, str | float] = {}
        for entry, row in live:
            budget.spend(len(own := entry.cells(row, family)) * CELL_STEPS, parameter)
            cells.update(own)
        return builder.leaf(family.row(cells, case))

    def branch(live: Live, done: frozenset[int], case: Case) -> int:
        votes: dict[int, float] = collections.defaultdict(float)
        for position in reversed(range(len(live))):
            entry = live[position][0]
            axes = [axis for axis in named[entry] if axis not in done]
            for axis in axes:
                votes[axis] += 1 if entry.indices[axis] >= 0 else 1e-9
            if not axes and entry in fills:  # it overrides all that came before
                live = live[position:]
                break
        budget.spend(len(live) + sum(len(named[entry]) for entry, _ in live) / 8, parameter)
        if not votes:
            return leaf(live, case)
        if (live, done) not in known:
            # The file's order reads best, but a parent that few entries name would copy the rest.
            enough = max(votes.values()) / 2 if done else 0
            axis = min(axis for axis, count in votes.items() if count >= enough)
            parent = family.parents[axis]
            sides: list[list[tuple[_Entry, int]]] = [[] for _ in range(parent.size)]
            wild = sum(entry.indices[axis] < 0 for entry, _ in live)
            budget.spend(parent.size + wild * parent.size / 4, parameter)
            for entry, row in live:
                label, stride = entry.indices[axis], entry.strides[axis]
                for k in range(parent.size) if label < 0 else (label,):
                    sides[k].append((entry, row + k * stride))
            below: dict[Live, int] = {}
            for k, side in enumerate(keys := list(map(tuple, sides))):
                if side not in below:
                    below[side] = branch(side, done | {axis}, {**case, parent.name: k})
            known[live, done] = builder.node(parent, [below[side] for side in keys])
        return known[live, done]

    return builder.finish(branch(tuple((entry, 0) for entry in entries), frozenset(), {}))


class _Dag:
    """Reads the elements of a decision diagram into functions from a case to its cells."""

    def __init__(self, parameter: Element, family: Family, budget: Budget) -> None:
        self.family, self.budget = family, budget
        self.variables = {v.name: v for v in (*family.parents, *family.children)}
        self.templates: dict[str, Element] = {}
        self.known: dict[str, _Cells | None] = {}  # None while a template is being read
        self.own = {child.name for child in family.children}
        for element in children(parameter, "DAG", "SubDAGTemplate"):
            if element.tag == "DAG":
                continue
            if self.templates.setdefault(attribute(element, "id"), element) is not element:
                raise ElementError(element, "another template has this `id`")

    def below(self, element: Element) -> _Cells:
        children(element, *_NODES)
        inner = single(element, *_NODES)
        return {"Node": self._node, "Terminal": self._terminal, "SubDAG": self._shortcut}[
            inner.tag
        ](inner)

    def _variable(self, element: Element) -> Variable:
        if (name := attribute(element, "var")) not in self.variables:
            mend = toolkit.suggest(name[:40], self.variables)
            raise ElementError(element, f"{name[:40]!r} is not in <Var> or <Parent>. {mend}")
        return self.variables[name]

    def _terminal(self, element: Element) -> _Cells:
        if len(numerals := words(element)) != 1:
            raise ElementError(element, f"it needs one number, and has {len(numerals)}")
        self.family.check(element, numerals)
        is_zero = not float(numerals[0])

        def cells(case: Case) -> Written:
            clears = is_zero and not self.own <= case.keys()
            return {} if clears else self._filled(case, numerals[0], element)

        return cells

    def _filled(self, case: Case, number: str | float, element: Element) -> Written:
        places = self.family.places([case.get(v.name, _ANY) for v in self.family.children])
        self.budget.spend(len(places) * CELL_STEPS, element)
        return dict.fromkeys(places, number)

    def _node(self, element: Element) -> _Cells:
        variable = self._variable(element)
        edges: dict[int, _Cells] = {}
        for edge in children(element, "Edge"):
            if (value := _label(variable, attribute(edge, "val"), edge)) in edges:
                raise ElementError(edge, "its <Node> has another edge with this `val`")
            edges[value] = self.below(edge)

        def cells(case: Case) -> Written:
            self.budget.spend(0.25, element)
            if variable.name not in self.own or variable.name in case:
                return edges[value](case) if (value := index(variable, case)) in edges else {}
            self.budget.spend(len(edges), element)
            parts = (edge({**case, variable.name: value}) for value, edge in edges.items())
            return {place: number for part in parts for place, number in part.items()}

        return cells

    def _template(self, element: Element) -> _Cells:
        if (name := attribute(element, "idref")) not in self.templates:
            mend = toolkit.suggest(name[:40], self.templates)
            raise ElementError(element, f"there is no template {name[:40]!r}. {mend}")
        if name not in self.known:
            self.known[name] = None
            self.known[name] = self.below(self.templates[name])
        if (cells := self.known[name]) is None:
            raise ElementError(element, f"the template {name[:40]!r} contains itself")
        return cells

    def _shortcut(self, element: Element) -> _Cells:
        kinds = ("deterministic", "persistent", "uniform", "template")
        children(element)
        if (kind := attribute(element, "type")) not in kinds:
            mend = toolkit.suggest(kind[:40], kinds)
            raise ElementError(element, f"there is no type {kind[:40]!r}. {mend}")
        if kind == "template":
            return self._template(element)
        if (variable := self._variable(element)).name not in self.own:
            raise ElementError(element, f"{variable.name} is not the <Var> of a <CondProb> here")
        before = self.family.previous.get(variable.name)
        if kind == "persistent" and (before is None or before.name not in self.variables):
            raise ElementError(
                element, f"`persistent` needs the last value of {variable.name} as a <Parent>"
            )
        given = kind == "deterministic" and _label(variable, attribute(element, "val"), element)

        def cells(case: Case) -> Written:
            if kind == "uniform":
                return self._filled(case, 1 / variable.size, element)
            value = index(before, case) if before and kind == "persistent" else int(given)
            if case.get(variable.name, value) != value:
                return {}
            return self._filled({**case, variable.name: value}, 1.0, element)

        return cells


def tested_names(parameter: Element) -> Sequence[str]:
    """The variables that a decision diagram speaks of."""
    return [name.strip() for element in parameter.iter() if (name := element.get("var"))]


def read_parameter(parameter: Element, family: Family, budget: Budget) -> Diagram:
    if (kind := parameter.get("type", "TBL").strip()) == "TBL":
        return _from_entries(parameter, family, budget)
    if kind != "DD":
        raise ElementError(parameter, f"its type is TBL or DD, not {kind[:40]!r}")
    cells = _Dag(parameter, family, budget).below(single(parameter, "DAG"))
    return grown(lambda case: family.row(cells(case), case), family.element, budget)
