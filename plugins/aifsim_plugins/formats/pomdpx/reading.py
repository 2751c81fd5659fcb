"""Reads the variables and functions of a POMDPX file, and checks what each may depend on."""

import contextlib
import graphlib
import math
import re
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

import aifsim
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
from aifsim_plugins.formats.pomdpx.diagrams import CELL_STEPS, Budget, Case, Diagram, grown, index
from aifsim_plugins.formats.pomdpx.parameters import Family, read_parameter, tested_names
from aifsim_plugins.formats.rows import Row

_PREFIXES = {"StateVar": "s", "ActionVar": "a", "ObsVar": "o"}
_SECTIONS = ("InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction")


@attrs.frozen
class State:
    before: Variable
    after: Variable
    is_seen: bool


@attrs.define
class Problem:
    """A file's contents. Each table is under its variable's name, after those that it reads."""

    budget: Budget
    description: str = ""
    discount: float = 1.0
    states: list[State] = attrs.Factory(list)
    actions: list[Variable] = attrs.Factory(list)
    readings: list[Variable] = attrs.Factory(list)
    reward_names: list[str] = attrs.Factory(list)
    initial: dict[str, Diagram] = attrs.Factory(dict)
    transitions: dict[str, Diagram] = attrs.Factory(dict)
    sensors: dict[str, Diagram] = attrs.Factory(dict)
    rewards: list[tuple[str, Diagram]] = attrs.Factory(list)
    parents: dict[Element, tuple[Variable, ...]] = attrs.Factory(dict)  # as each table lists them


def _labels(element: Element) -> tuple[str | int, ...]:
    children(element, "ValueEnum", "NumValues")
    texts = words(values := single(element, "ValueEnum", "NumValues"))
    count = len(texts)
    if values.tag == "NumValues":
        count = int(texts[0]) if count == 1 and re.fullmatch("[0-9]{1,9}", texts[0]) else 0
    if not 1 <= count <= aifsim.limits.LABELS:
        raise ElementError(values, f"a variable has from 1 to {aifsim.limits.LABELS:,} values")
    if values.tag == "NumValues":
        return tuple(f"{_PREFIXES[element.tag]}{k}" for k in range(count))
    if len({*texts, "*", "-"}) < count + 2:
        raise ElementError(values, "each value needs a name of its own, other than `*` and `-`")
    integers = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", text) for text in texts)
    return tuple(map(int, texts) if integers else texts)


def _declare(problem: Problem, section: Element) -> None:
    taken, size = {"null"}, 0

    def name(element: Element, key: str = "vname") -> str:
        if (text := attribute(element, key)) in taken or len(text.split()) > 1 or len(text) > 100:
            cause = "is taken" if text in taken else "must be one word of up to 100 characters"
            raise ElementError(element, f"the name {text[:40]!r} {cause}")
        taken.add(text)
        return text

    for count, element in enumerate(children(section, *_PREFIXES, "RewardVar")):
        labels = () if element.tag == "RewardVar" else _labels(element)
        if (size := size + len(labels)) > aifsim.limits.ALL_LABELS or (
            count >= aifsim.limits.VARIABLES
        ):
            cause = (
                f"the file is past the limit of {aifsim.limits.VARIABLES:,} variables, or "
                f"{aifsim.limits.ALL_LABELS:,} values in all"
            )
            raise ElementError(element, cause, aifsim.LimitError)
        if element.tag == "RewardVar":
            problem.reward_names.append(name(element))
        elif element.tag == "StateVar":
            seen = element.get("fullyObs", "false").strip().lower()
            if seen not in ("true", "false", "1", "0"):
                raise ElementError(element, f"`fullyObs` is true or false, not {seen[:40]!r}")
            before, after = (Variable(name(element, k), labels) for k in ("vnamePrev", "vnameCurr"))
            problem.states.append(State(before, after, seen in ("true", "1")))
        else:
            group = problem.actions if element.tag == "ActionVar" else problem.readings
            group.append(Variable(name(element), labels))
    if not (problem.states and problem.actions):
        raise ElementError(section, "it needs at least one <StateVar> and one <ActionVar>")


def _by_name(*groups: list[Variable]) -> dict[str, Variable]:
    return {variable.name: variable for group in groups for variable in group}


def _variables(element: Element, allowed: Mapping[str, Variable], rule: str) -> list[Variable]:
    names = words(element)
    for name in (name for name in names if name not in allowed):
        raise ElementError(
            element, f"{name[:40]!r} is not {rule}. {toolkit.suggest(name, allowed)}"
        )
    if len(names) > aifsim.limits.PARENTS:
        cause = f"it lists more than the limit of {aifsim.limits.PARENTS} variables"
        raise ElementError(element, cause, aifsim.LimitError)
    if len(set(names)) < len(names):
        raise ElementError(element, "it lists a variable twice")
    return [allowed[name] for name in names]


def _parents(element: Element, allowed: Mapping[str, Variable], rule: str) -> tuple[Variable, ...]:
    children(element, "Var", "Parent", "Parameter")
    listed = single(element, "Parent")
    return () if words(listed) == ["null"] else tuple(_variables(listed, allowed, rule))


def _chained(joint: Diagram, family: Family, budget: Budget) -> Iterator[Diagram]:
    """P(x, y, … | parents) as P(x | parents), P(y | x, parents), and so on."""
    for axis, child in enumerate(family.children):

        def conditional(case: Case, axis: int = axis, size: int = child.size) -> Row:
            cells, given = np.zeros(math.prod(family.shape)), joint.at(case)
            budget.spend(len(cells) / 500 + len(given) * CELL_STEPS, joint.element)
            cells[list(given)] = list(given.values())
            cells = cells.reshape(math.prod(family.shape[:axis]), size, -1).sum(axis=2)
            row = cells.sum(axis=0)
            if not np.allclose(cells, cells.sum(axis=1, keepdims=True) * row, rtol=1e-12, atol=0):
                earlier = [index(variable, case) for variable in family.children[:axis]]
                own = cells[np.ravel_multi_index(earlier, family.shape[:axis])]
                row = own / own.sum() if own.any() else row
            return {k: float(row[k]) for k in np.flatnonzero(row).tolist()}

        yield grown(conditional, joint.element, budget)


def _conditionals(
    problem: Problem,
    section: Element,
    own: tuple[list[Variable], str],
    allowed: tuple[Mapping[str, Variable], str],
) -> dict[str, Diagram]:
    """A table for each of the variables in `own`. Each pair ends with its wording for errors."""
    wanted = _by_name(own[0])
    previous = {state.after.name: state.before for state in problem.states}
    tables: dict[str, Diagram] = {}
    for element in children(section, "CondProb"):
        parents, parameter = _parents(element, *allowed), single(element, "Parameter")
        defined = _variables(single(element, "Var"), wanted, own[1])
        # One diagram may give several variables together, and list only the first.
        spoken = [wanted[name] for name in tested_names(parameter) if name in wanted]
        if section.tag != "ObsFunction":
            defined += [v for v in dict.fromkeys(spoken) if v not in defined and v not in parents]
        elif defined[1:]:
            raise ElementError(element, "readings are drawn one by one. Make these one <ObsVar>")
        for variable in (v for v in defined if v.name in tables or v in parents):
            cause = "is its own parent" if variable in parents else "has a second table here"
            raise ElementError(element, f"{variable.name} {cause}")
        family = Family(element, tuple(defined), parents, previous)
        if not defined:
            raise ElementError(element, "its <Var> is empty")
        if math.prod(family.shape) > aifsim.limits.LABELS or len(defined) > 30:
            cause = f"its variables have more than the limit of {aifsim.limits.LABELS:,} values"
            raise ElementError(element, f"{cause} together", aifsim.LimitError)
        problem.parents[element] = parents
        joint = read_parameter(parameter, family, problem.budget)
        parts = _chained(joint, family, problem.budget) if defined[1:] else [joint]
        tables.update(zip((variable.name for variable in defined), parts, strict=True))
    for name in (name for name in wanted if name not in tables):
        raise ElementError(section, f"it has no <CondProb> for {name}. Add one")
    reads = {n: [v.name for v in t.tree.reads if v.name in tables] for n, t in tables.items()}
    try:
        return {name: tables[name] for name in graphlib.TopologicalSorter(reads).static_order()}
    except graphlib.CycleError as cycle:
        names = " → ".join(cycle.args[1][:10])
        raise ElementError(section, f"these depend on each other in a cycle: {names}") from None


def _discount(element: Element) -> float:
    text = " ".join(words(element))
    with contextlib.suppress(ValueError):
        if 0 <= (discount := float(text)) <= 1:
            return discount
    raise ElementError(element, f"it needs a number from 0 to 1, and has {text[:40]!r}")


def read_problem(root: Element) -> Problem:
    if root.tag != "pomdpx":
        raise ElementError(root, "a POMDPX file begins with <pomdpx>")
    children(root, "Description", "Discount", "Variable", *_SECTIONS)
    problem = Problem(Budget(), " ".join(root.findtext("Description", "").split()))
    problem.discount = _discount(single(root, "Discount"))
    _declare(problem, single(root, "Variable"))
    before, after = [s.before for s in problem.states], [s.after for s in problem.states]
    actions, readings = problem.actions, problem.readings
    initial, transitions, sensors, rewards = _SECTIONS
    earlier, later = "a state's `vnamePrev`", "a state's `vnameCurr`"
    problem.initial = _conditionals(
        problem, single(root, initial), (before, earlier), (_by_name(before), earlier)
    )
    problem.transitions = _conditionals(
        problem,
        single(root, transitions),
        (after, later),
        (_by_name(actions, before, after), "an action or a state"),
    )
    if readings or root.find(sensors) is not None:
        problem.sensors = _conditionals(
            problem,
            single(root, sensors),
            (readings, "an <ObsVar>"),
            (
                _by_name(actions, after),
                f"an action or {later}, which is all that a reading can read",
            ),
        )
    names = {name: Variable(name, ()) for name in problem.reward_names}
    anything = _by_name(actions, before, after, readings)
    for element in children(single(root, rewards), "Func"):
        parents = _parents(element, anything, "an action, a state or a reading")
        if len(own := _variables(single(element, "Var"), names, "a <RewardVar>")) != 1:
            raise ElementError(element, "its <Var> names one <RewardVar>")
        problem.parents[element] = parents
        family = Family(element, (), parents, {})
        table = read_parameter(single(element, "Parameter"), family, problem.budget)
        problem.rewards.append((own[0].name, table))
    return problem
