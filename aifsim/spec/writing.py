"""Models and arrays as the tables of a spec."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.model.dynamic import Model
from aifsim.model.network import Network
from aifsim.model.variables import Variable
from aifsim.spec import dynamic, network
from aifsim.spec.entries import Entry
from aifsim.spec.overlays import Document, Keys, lookup, nested, overlay
from aifsim.spec.scenario import Scenario
from aifsim.spec.variables import declare, read_parameters

_SPARSE_FROM = 12  # labels; a longer row that is mostly zeros names its other entries


def written_row(row: Array | Mapping[int, float], variable: Variable) -> Any:
    """A `row` of numbers for `variable` as a spec writes it. It may be a dict of those not 0."""
    if variable.is_number:
        return {name: float(row[k]) for k, name in enumerate(variable.columns)}
    count = np.count_nonzero(row) if isinstance(row, np.ndarray) else len(row)
    if variable.size >= _SPARSE_FROM and 3 * count < variable.size:
        places = np.flatnonzero(row).tolist() if isinstance(row, np.ndarray) else row
        named = {str(variable.labels[k]): float(row[k]) for k in places}
        if not any(key == "*" or key.startswith("=") for key in named):
            return named
    if isinstance(row, np.ndarray):
        return row.tolist()
    return [row.get(k, 0.0) for k in range(variable.size)]


def _single(cell: Any) -> Any:
    cell = cell[()] if isinstance(cell, np.ndarray) else cell
    return float(cell) if isinstance(cell, np.number) else cell


def written_table(
    cells: Array, parents: Sequence[Variable], variable: Variable | None = None
) -> Any:
    """`cells` as a spec writes a table, nested by the labels of `parents`.

    It goes down to rows over `variable`, or to single cells if there is none.
    """
    if not parents:
        return written_row(cells, variable) if variable else _single(cells)
    pairs = zip(parents[0].labels, cells, strict=True)
    return {str(label): written_table(part, parents[1:], variable) for label, part in pairs}


def written_variable(variable: Variable, parents: Sequence[Variable], cells: Array) -> Document:
    """A spec's entry for `variable` given `parents`, from its (parents…, value) `cells`."""
    entry: Document = {"values": list(variable.labels), "depends_on": [p.name for p in parents]}
    return {key: value for key, value in entry.items() if value} | {
        "table": written_table(cells, parents, variable)
    }


def _declarations(scenario: Scenario, document: Document) -> dict[str, tuple[Keys, Entry]]:
    """For each variable, the keys at which to change it alone, and what is said of it."""
    spec = Entry(document, scenario.entry.source)
    sections = network.SECTIONS if isinstance(scenario.model, Network) else dynamic.SECTIONS
    declared = declare(spec.within(read_parameters(spec)), sections)[0]
    found = {}
    for name, item in declared.items():
        keys = tuple(map(str, item.entry.keys))
        member = ("members", name.removeprefix(f"{keys[1]}_")) if item.entry["for_each"] else ()
        found[name] = (*keys, *member), item.entry
    return found


def _own(entry: Entry) -> str:
    """How a variable's entry refers to the variable."""
    indices = ", ".join(entry["for_each"].table())
    return f"{entry.keys[1]}[{indices}]" if indices else str(entry.keys[1])


def with_tables(scenario: Scenario, arrays: Mapping[str, Array], counts: bool = False) -> Document:
    """The scenario's document with other tables: (parents…, value), named as `Learned.name` is.

    With `counts` they are the agent's Dirichlet counts, and the world keeps the tables it had.
    """
    model, document = scenario.model, scenario.document
    assert isinstance(model, Model | Network)
    world = lookup(document, ("environment", "model")) or {}
    ours = _declarations(scenario, document)
    theirs = _declarations(scenario, overlay(document, world))
    for label, cells in arrays.items():
        name = label if label in ours else label.removesuffix("_initial")
        (keys, entry), variable = ours[name], model.variables[name]
        own = "habit" if variable.role == "control" else "table"
        key = own if name == label else "initial"
        parents = model.tables[name].parents if key == "table" else ()
        totals = np.ones(cells.shape[:-1]) if variable.is_number else cells.sum(axis=-1)
        empty = (totals == 0)[..., None]  # with no counts it is uniform
        means = (cells + empty) / np.where(empty, variable.size, totals[..., None])
        changes = {key: written_table(means, parents, variable)}
        if parents and not entry["depends_on"]:
            changes["depends_on"] = [_own(entry)]
        if counts:
            learn = "learn_initial" if key == "initial" else "learn"
            options = entry[learn].value if isinstance(entry[learn].value, dict) else {}
            changes[learn] = {**options, "counts": written_table(totals, parents)}
        document = overlay(document, nested(keys, changes))
        if counts and key != "habit" and name in theirs:
            said = theirs[name][1].value
            kept = {
                k: said[k]
                for k in (("depends_on", "table", "rules") if key == "table" else (key,))
                if k in said
            }
            if not kept.keys() - {"depends_on"}:
                kept = (
                    {"rules": [{"then": f"={_own(entry)}"}]} if key == "table" else {key: "uniform"}
                )
            document = overlay(document, nested(("environment", "model", *keys), kept))
    return document


def counted(scenario: Scenario, counts: Mapping[str, Array]) -> Document:
    """The document of `scenario`, with an agent that starts from `counts`, named as in results."""
    tables = {item.name for item in scenario.model_as(Model).learned}
    document = with_tables(scenario, {k: counts[k] for k in counts if k in tables}, counts=True)
    if more := {name: cells for name, cells in counts.items() if name not in tables}:
        agent = scenario.roles["agent"].agent.build(scenario.model)
        document = overlay(document, agent.with_more_counts(more))
    return document
