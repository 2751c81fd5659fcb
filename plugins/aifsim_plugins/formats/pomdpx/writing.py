"""Writes a model as POMDPX."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import attrs

from aifsim import toolkit
from aifsim.toolkit import Variable
from aifsim_plugins.formats.pomdpx.contents import (
    OWN,
    Contents,
    Function,
    arriving,
    contents,
    numerals,
)
from aifsim_plugins.formats.writable import checked, numeral, refusal


def _word(text: object, what: str) -> str:
    word = str(text)
    if " " in word or word in ("*", "-") or not word.isprintable():
        raise refusal(what, "Rename it")
    return word


def _moves(contents: Contents) -> list[Function]:
    """The transitions. SARSOP needs each action and each state to be a parent in one of them."""
    read = {parent for function in contents.transitions for parent in function.parents}
    moves = []
    for function in contents.transitions:
        unread = [v for v in (*contents.actions, function.variable) if v not in read]
        moves.append(attrs.evolve(function, parents=[*unread, *function.parents]))
        read.update(unread)
    return moves


class _Writer:
    def __init__(self, contents: Contents) -> None:
        self.contents, self._taken = contents, {"null"}
        own = [function.variable for function in (*contents.sensors, *contents.rewards)]
        self.before = {v: self._names(v, "")[0] for v in (*contents.actions, *own)}
        self.after = dict(self.before)
        for state in contents.starts:
            self.before[state], self.after[state] = self._names(state, "_0", "_1")
            self.before[arriving(state)] = self.after[state]

    def _names(self, variable: Variable, *endings: str) -> list[str]:
        stem = _word(variable.name, f"the name {variable.name!r}")
        while self._taken.intersection(names := [stem + ending for ending in endings]):
            stem += "_"
        self._taken.update(names)
        return names

    def _declaration(self, tag: str, variable: Variable) -> str:
        names = f"vname={quoteattr(self.before[variable])}"
        if tag == "StateVar":
            names = (
                f"vnamePrev={quoteattr(self.before[variable])} "
                f"vnameCurr={quoteattr(self.after[variable])} "
                f'fullyObs="{str(variable in self.contents.seen).lower()}"'
            )
        if tag == "RewardVar":
            return f"  <{tag} {names}/>"
        labels = (_word(each, f"the label {each!r} of {variable.name}") for each in variable.labels)
        return f"  <{tag} {names}><ValueEnum>{escape(' '.join(labels))}</ValueEnum></{tag}>"

    def _section(
        self,
        section: str,
        functions: list[Function],
        own: Mapping[Variable, str],
        read: Mapping[Variable, str],
    ) -> Iterator[str]:
        is_reward = section == "RewardFunction"
        tag, table = ("Func", "ValueTable") if is_reward else ("CondProb", "ProbTable")
        yield f"<{section}>"
        for function in functions:
            # A reward needs a parent and an entry, even if it is always 0.
            parents = function.parents or self.contents.actions[:is_reward]
            axes = [*parents] if is_reward else [*parents, OWN]
            yield f"  <{tag}>"
            yield f"    <Var>{escape(own[function.variable])}</Var>"
            yield f"    <Parent>{escape(' '.join(read[p] for p in parents)) or 'null'}</Parent>"
            yield '    <Parameter type="TBL">'
            for case, numbers in function.entries or [({}, "0.0")]:
                instance = " ".join(str(case.get(axis, "*")) for axis in axes)
                yield (
                    f"      <Entry><Instance>{escape(instance)}</Instance>"
                    f"<{table}>{numbers}</{table}></Entry>"
                )
            yield from ("    </Parameter>", f"  </{tag}>")
        yield f"</{section}>"

    def lines(self, discount: float) -> Iterator[str]:
        contents, before, after = self.contents, self.before, self.after
        yield '<?xml version="1.0" encoding="UTF-8"?>'
        # The format has no place for the length of a run, or for the reading of a seen state.
        yield f"<!-- aifsim ticks: {contents.ticks} -->"
        names = before | {m: f"{m.name}={before[state]}" for state, m in contents.seen.items()}
        listed = [names[modality] for modality in contents.modalities]
        if contents.seen and not any("--" in name or " " in name for name in listed):
            yield f"<!-- aifsim modalities: {' '.join(listed)} -->"
        yield from ('<pomdpx version="1.0">', f"<Discount>{numeral(discount)}</Discount>")
        yield "<Variable>"
        for tag, variables in (
            ("StateVar", contents.starts),
            ("ObsVar", [sensor.variable for sensor in contents.sensors]),
            ("ActionVar", contents.actions),
            ("RewardVar", [reward.variable for reward in contents.rewards]),
        ):
            yield from (self._declaration(tag, variable) for variable in variables)
        yield "</Variable>"
        initial = [Function(v, (), [({OWN: "-"}, numerals(p))]) for v, p in contents.starts.items()]
        yield from self._section("InitialStateBelief", initial, before, before)
        yield from self._section("StateTransitionFunction", _moves(contents), after, before)
        if contents.sensors:
            yield from self._section("ObsFunction", contents.sensors, after, after)
        yield from self._section("RewardFunction", contents.rewards, before, before)
        yield "</pomdpx>"


def written(model: toolkit.AnyModel, document: Mapping[str, Any]) -> str:
    model = checked(model, document)
    tables = contents(model, document)
    if not tables.rewards:
        tables.rewards.append(Function(Variable("reward", ()), (), []))
    return "\n".join(_Writer(tables).lines(model.timing.discount)) + "\n"
