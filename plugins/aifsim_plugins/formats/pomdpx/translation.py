"""Turns a POMDPX problem into a spec in which every policy has the same expected return.

A spec's factors start and move independently of each other, and its rewards read only the present.
So states that are drawn together become one factor, and a reward becomes its expectation.
"""

import functools
import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import aifsim
from aifsim.toolkit import Variable
from aifsim_plugins.formats.elements import ElementError
from aifsim_plugins.formats.pomdpx.diagrams import (
    Answer,
    Budget,
    Case,
    Diagram,
    expectation,
    grown,
    index,
)
from aifsim_plugins.formats.pomdpx.reading import Problem, State
from aifsim_plugins.formats.pomdpx.rules import distribution, stated
from aifsim_plugins.formats.rows import Row

_RESERVED = ("rest", "run", "tick", "trial", "scenario", *keyword.kwlist)
_SUFFIXES = ("_value", "_next", "_initial")  # results add these to a variable's name


class _Names:
    """Gives out names that differ, and that an expression can hold."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)
        self._counts: dict[str, Iterator[int]] = {}

    def new(self, wish: str) -> str:
        stem = unicodedata.normalize("NFKC", wish)[:150]
        if not stem.isidentifier():
            stem = re.sub(r"^(?=\d|$)", "v", re.sub(r"\W", "_", stem, flags=re.ASCII))
        counts = self._counts.setdefault(stem, itertools.count(2))
        for name in itertools.chain([stem], (f"{stem}_{k}" for k in counts)):
            if self._taken.isdisjoint(related := [name, *(name + end for end in _SUFFIXES)]):
                break
        self._taken.update(related)
        return name


def _stem(state: State) -> str:
    """`robot` for `robot_0` and `robot_1`, and for `robot_prev` and `robot_curr`."""
    before, after = state.before.name, state.after.name
    pairs = enumerate(zip(before, after, strict=False))
    if (split := next((k for k, (one, other) in pairs if one != other), None)) is None:
        return min(before, after, key=len)
    return before[:split].removesuffix("_") or before


def _substituted(tables: Mapping[str, Diagram], budget: Budget) -> dict[str, Diagram]:
    """With each parent of the same step that is not left to chance replaced by its own parents."""
    settled: dict[str, Diagram] = {}
    result = {}
    for name, table in tables.items():
        if any(parent.name in settled for parent in table.tree.reads):
            table = grown(expectation(table.at, settled, budget), table.element, budget)
        result[name] = table
        if all(len(row) == 1 for row in table.rows):
            settled[name] = table
    return result


class _Translator:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.names = problem, _Names()
        self.initial = _substituted(problem.initial, problem.budget)
        self.transitions = _substituted(problem.transitions, problem.budget)
        self.views: dict[str, tuple[Variable, Sequence[Case]]] = {}
        self.controls = [self._view([[action]], action.name) for action in problem.actions]
        self.factors = {
            self._view([[s.before, s.after] for s in group], "_".join(map(_stem, group))): group
            for group in self._groups()
        }

    def _groups(self) -> list[list[State]]:
        """The states, with those that are drawn together in one list."""
        states = self.problem.states
        place = {v.name: k for k, s in enumerate(states) for v in (s.before, s.after)}
        groups = [[k] for k in range(len(states))]
        for tables in (self.initial, self.transitions):
            for name, table in tables.items():
                for parent in (parent for parent in table.tree.reads if parent.name in tables):
                    joined = sorted({*groups[place[name]], *groups[place[parent.name]]})
                    if math.prod(states[k].before.size for k in joined) > aifsim.limits.LABELS:
                        cause = (
                            f"{name} depends on {parent.name}, which is drawn in the same step. "
                            "So they make one factor, past the limit of "
                            f"{aifsim.limits.LABELS:,} labels"
                        )
                        raise ElementError(table.element, cause, aifsim.LimitError)
                    for k in joined:
                        groups[k] = joined
        return [[states[k] for k in group] for k, group in enumerate(groups) if group[0] == k]

    def _view(self, members: list[list[Variable]], wish: str) -> Variable:
        """The spec's variable for `members` together. Each has a name for each of its times."""
        labels = members[0][0].labels
        if members[1:]:
            joint = itertools.product(*(times[0].labels for times in members))
            labels = tuple("-".join(map(str, parts)) for parts in joint)
            if len(set(labels)) < len(labels):
                labels = tuple(f"{label}-{k}" for k, label in enumerate(labels))
        variable = Variable(self.names.new(wish), labels)
        for time in zip(*members, strict=True):
            names, cases = [v.name for v in time], itertools.product(*(range(v.size) for v in time))
            meanings = [dict(zip(names, case, strict=True)) for case in cases]
            self.views |= dict.fromkeys(names, (variable, meanings))
        return variable

    def _entry(
        self, answer: Answer, source: Diagram, variable: Variable | None, acts: bool = False
    ) -> dict[str, Any]:
        """With `acts` it depends on a control, so it comes only with a step, as in the format."""
        diagram = grown(answer, source.element, self.problem.budget, self.views)
        listed = [
            self.views[p.name][0]
            for p in self.problem.parents[source.element]
            if p.name in self.views
        ]
        parents = list(dict.fromkeys([*listed, *diagram.tree.reads]))
        if acts and not set(self.controls) & set(parents):
            parents.insert(0, self.controls[0])
        return stated(diagram, variable, parents)

    def _joint(self, members: list[Variable], tables: Mapping[str, Diagram]) -> Answer:
        """The distribution of `members` together."""
        if not members[1:]:
            return tables[members[0].name].at

        def outcome(case: Case) -> Row:
            place = 0
            for member in members:
                place = place * member.size + index(member, case)
            return {place: 1.0}

        return expectation(outcome, tables, self.problem.budget)

    def factor(self, variable: Variable, group: list[State]) -> dict[str, Any]:
        start = self._joint([state.before for state in group], self.initial)({})
        moves = self._joint([state.after for state in group], self.transitions)
        return {
            "values": list(variable.labels),
            "initial": distribution(start, variable),
            **self._entry(moves, self.transitions[group[0].after.name], variable),
        }

    def modalities(self, listed: Sequence[str]) -> dict[str, Any]:
        wishes = {item.rpartition("=")[2]: item.partition("=")[0] for item in listed}
        entries: dict[str, Any] = {}
        for reading in self.problem.readings:
            table = self.problem.sensors[reading.name]
            wishes.setdefault(reading.name, reading.name)
            entry = self._entry(table.at, table, reading, acts=True)
            entries[reading.name] = {"values": list(reading.labels), **entry}
        for state in (state for state in self.problem.states if state.is_seen):
            factor, own = self.views[state.before.name][0], state.before
            entry = {"depends_on": [factor.name], "rules": [{"then": f"={factor.name}"}]}
            if self.factors[factor][1:]:
                entry = self._entry(functools.partial(_seen, own), self.initial[own.name], own)
            wishes.setdefault(own.name, f"{_stem(state)}_seen")
            entries[own.name] = {"values": list(own.labels), **entry}
        return {
            self.names.new(wish): entries[key] for key, wish in wishes.items() if key in entries
        }

    def rewards(self) -> dict[str, Any]:
        problem = self.problem
        drawn = self.transitions | problem.sensors
        return {
            self.names.new(name): self._entry(
                expectation(table.at, drawn, problem.budget), table, None, acts=True
            )
            for name, table in problem.rewards
        }


def _seen(variable: Variable, case: Case) -> Row:
    return {index(variable, case): 1.0}


def translated(problem: Problem, modalities: Sequence[str]) -> dict[str, Any]:
    """The spec's model. `modalities` may give their order, with NAME=STATE for a seen state."""
    translator = _Translator(problem)
    return {
        "format": 1,
        **({"description": problem.description} if problem.description else {}),
        "controls": {c.name: {"values": list(c.labels)} for c in translator.controls},
        "factors": {f.name: translator.factor(f, group) for f, group in translator.factors.items()},
        "modalities": translator.modalities(modalities),
        "rewards": translator.rewards(),
    }
