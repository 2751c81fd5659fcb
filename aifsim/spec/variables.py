"""Reads the names of a spec: parameters, variables, families and dependency sets."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from aifsim import limits
from aifsim.errors import Error, LimitError
from aifsim.model.variables import Label, Role, Variable
from aifsim.spec.entries import Entry, describe
from aifsim.spec.expressions import Scope
from aifsim.spec.merging import Labels, Layout, merge_variable
from aifsim.wording import amount, suggest

# `rest` is part of a distribution; the others name axes and columns of results.
RESERVED = ("rest", "run", "tick", "trial", "scenario")


@attrs.frozen
class Declared:
    """A variable and the entry that declares it, with its family's indices in scope."""

    variable: Variable
    entry: Entry


def check_name(name: str, entry: Entry) -> None:
    """For a name that becomes a path in a result file."""
    if "/" in name or not name.strip(". ") or not name.isprintable() or len(name) > 200:
        raise entry.error(
            f"{name!r:.60} cannot be a name. Use up to 200 printable characters, and no '/'."
        )


def read_parameters(spec: Entry) -> Scope:
    parameters = {name: entry.value for name, entry in spec["parameters"].table().items()}
    if "rest" in parameters:
        raise spec["parameters"]["rest"].error("`rest` is a reserved name. Choose another.")
    return Scope(parameters)


def read_labels(entry: Entry) -> tuple[Label, ...]:
    labels = entry.computed()
    if not isinstance(labels, list) or not labels:
        raise entry.mismatch("a list of one or more labels")
    if len(labels) > limits.LABELS:
        raise entry.error(
            f"{len(labels):,} labels are past the limit of {limits.LABELS:,}.", LimitError
        )
    kind = str if isinstance(labels[0], str) else int
    seen: dict[Label, None] = {}
    for label in labels:
        if not isinstance(label, kind) or isinstance(label, bool):
            mend = "For a flag, write [0, 1]" if isinstance(label, bool) else "Put each in quotes"
            raise entry.error(
                f"labels are all strings or all integers, and {describe(label)} does not fit. "
                f"{mend}."
            )
        if label in seen:
            raise entry.error(f"the label {label!r} appears twice. Remove one.")
        if not (
            label.strip() and "\0" not in label if isinstance(label, str) else abs(label) < 2**63
        ):
            raise entry.error(f"{label!r:.40} cannot be a label.")
        seen[kind(label)] = None
    return tuple(seen)


def members(entry: Entry) -> dict[tuple[str, ...], Entry]:
    """The entry once for each member of its `for_each`; once, under (), if it has none."""
    ranges = {name: read_labels(values) for name, values in entry["for_each"].table().items()}
    for name in ranges:
        if name in entry.scope or name == "rest":
            raise entry["for_each"][name].error(f"the name {name!r} is taken. Choose another.")
    if (size := math.prod(map(len, ranges.values()))) > limits.FAMILY:
        cause = f"{amount(size)} members are past the limit of {limits.FAMILY:,}."
        raise entry["for_each"].error(cause, LimitError)
    return {
        tuple(map(str, labels)): entry.within(
            attrs.evolve(entry.scope, indices=dict(zip(ranges, labels, strict=True)))
        )
        for labels in itertools.product(*ranges.values())
    }


def axes_of(entry: Entry) -> list[Labels]:
    """The labels of each of a declaration's parents, and last its own if it has any."""
    parents = [tuple(map(str, parent.labels)) for parent in read_parents(entry)]
    return [*parents, tuple(map(str, read_labels(entry["values"]))) if entry["values"] else None]


def _member(family: Entry, exception: Entry) -> Entry:
    """With what `members` says of this one."""

    def layout(said: Mapping[str, Any]) -> Layout:
        entry = attrs.evolve(family, value={k: said.get(k) for k in ("values", "depends_on")})

        def find() -> list[Labels]:
            try:
                return axes_of(entry)
            except Error:  # what the family says need not hold for a member that says otherwise
                return [None]

        return Layout(said.get("values"), said.get("depends_on"), find)

    before, after = layout(family.value), layout(family.value | exception.value)
    merged = merge_variable(family.value, exception, before, after, whole=True, plain=False)
    return attrs.evolve(family, value=merged)


def _check_free(name: str, entry: Entry, role: Role, scope: Scope) -> None:
    if role != "variable":
        check_name(name, entry)
    if name in RESERVED and role != "variable":
        raise entry.error(f"{name!r} is a reserved name. Choose another.")
    if name in scope:
        raise entry.error(
            f"{name!r} already names a parameter, a variable or a family. Rename one."
        )


def _check_clashes(declared: Mapping[str, Declared], scope: Scope) -> None:
    for name, item in declared.items():
        for clash in (f"{name}_value", f"{name}_next", f"{name}_initial"):
            if clash in declared and item.variable.role != "variable":
                cause = f"results use the name {clash!r} for {name}. Choose another."
                raise declared[clash].entry.error(cause)
        for index in item.entry.scope.indices:
            if index in declared or index in scope.families:
                cause = f"the name {index!r} is taken. Choose another."
                raise item.entry["for_each"][index].error(cause)


def _is_number(family: Entry, exception: Entry | None, values: Entry) -> bool:
    kind = exception["type"] if exception and exception["type"] else family["type"]
    if kind and kind.text(["number"]) and values:
        raise values.error('a modality has either `values` or type = "number". Remove one.')
    return bool(kind)


def declare(
    spec: Entry, sections: Mapping[str, tuple[Role, Collection[str]]]
) -> tuple[dict[str, Declared], Scope]:
    """Every variable of `sections`, which give each section's role and keys, and their scope."""
    variables: dict[str, Variable] = {}
    families: dict[str, dict[tuple[str, ...], Variable]] = {}
    scope = attrs.evolve(spec.scope, variables=variables, families=families)
    declared, excepted, labels = {}, {}, 0
    for section, (role, keys) in sections.items():
        for name, entry in spec.within(scope)[section].table().items():
            entry.table(("values", "for_each", *keys, *["members"] * bool(entry["for_each"])))
            _check_free(name, entry, role, scope)
            family = members(entry)
            exceptions = entry["members"].table(["_".join(key) for key in family])
            for key, member in family.items():
                values = member["values"]
                if exception := exceptions.get("_".join(key)):
                    excepted["_".join((name, *key))] = exception
                    values = exception.table(("values", *keys)).get("values", values)
                labelled = (
                    ()
                    if _is_number(member, exception, values)
                    else read_labels(values.within(member.scope))
                )
                variable = Variable("_".join((name, *key)), labelled, role)
                if key:
                    _check_free(variable.name, entry, role, scope)
                    families.setdefault(name, {})[key] = variable
                variables[variable.name] = variable
                declared[variable.name] = Declared(variable, member)
                labels += variable.size
                if len(variables) > limits.VARIABLES or labels > limits.ALL_LABELS:
                    most = f"{limits.VARIABLES:,} variables, or {limits.ALL_LABELS:,} labels in all"
                    raise entry.error(f"the model is past the limit of {most}.", LimitError)
    for name, exception in excepted.items():  # last, since a parent may be declared later
        declared[name] = Declared(variables[name], _member(declared[name].entry, exception))
    _check_clashes(declared, scope)
    return declared, scope


def read_references(entry: Entry) -> tuple[Variable, ...]:
    """The variables that the name in `entry` stands for: one, a member `door[k]`, or a family."""
    name, scope = entry.text(), entry.scope
    if name in scope.variables:
        return (scope.variables[name],)
    if name in scope.families:
        return tuple(scope.families[name].values())
    if "[" not in name:
        raise entry.error(
            f"there is no variable {name!r}. {suggest(name, [*scope.families, *scope.variables])}"
        )
    return entry.expression().references()


def read_parents(entry: Entry) -> tuple[Variable, ...]:
    """The variables in `entry`'s `depends_on`."""
    parents: dict[Variable, None] = {}
    items = entry["depends_on"].items() if entry["depends_on"] else []
    for position, item in enumerate(items):
        for parent in read_references(item):
            if parent.role in ("modality", "clock"):
                raise item.error(
                    f"{parent.name} cannot be a parent: only factors and controls can."
                )
            # At a family's edge two neighbours may coincide, which rules do not mind.
            if parent in parents and (
                entry["table"] or item.value in entry["depends_on"].value[:position]
            ):
                raise item.error(f"{parent.name} is listed twice. Remove one.")
            parents[parent] = None
    return tuple(parents)
