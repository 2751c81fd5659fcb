"""Reads a sheet's rows as independent cases of a Bayes net."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.cells import folded
from aifsim.data.columns import Columns, mentioned
from aifsim.data.sheet import Data, Sheet, label_index
from aifsim.errors import DataError, Notice
from aifsim.model.network import Network
from aifsim.model.variables import Variable
from aifsim.spec.entries import Entry
from aifsim.spec.scenario import Scenario
from aifsim.wording import listing, suggest

_UNKNOWN = "?"  # as other tools for Bayes nets write an empty cell


class Cases(NamedTuple):
    sheet: Sheet
    labels: dict[str, Array]  # for every variable: each row's index, or -1
    weights: dict[str, Array]  # for those with soft cells: (label, row), with ones if empty

    def tells_of(self, name: str) -> bool:
        """Whether any row has a label or weights for the variable `name`."""
        return name in self.weights or bool(self.labels[name].max() >= 0)


def _sources(scenario: Scenario, variables: Mapping[str, Variable]) -> dict[str, Entry]:
    """Where [data] says that each variable's labels are."""
    section, mapped = scenario.entry["data"], scenario.data.columns
    section.table(("columns", "where", "missing", "encoding", "empty_rows"))
    for name in mapped.keys() - variables.keys():
        raise mapped[name].error(f"this is no variable. {suggest(name, variables)}")
    sources = {name: mapped.get(name, Entry(name, section.source)) for name in variables}
    return {name: entry for name, entry in sources.items() if entry.value is not False}


def _weights(sheet: Sheet, variable: Variable, titles: list[str]) -> Array:
    """From the columns `titles`, which are each NAME=label."""
    cells = np.full((variable.size, len(sheet)), np.nan)
    for title, column in zip(titles, sheet.numbers(titles).T, strict=True):
        label = title.partition("=")[2].strip()
        if (index := label_index(variable, label)) is None:
            raise DataError(f"{sheet.source}, column {title}: {variable.unknown(label)}")
        cells[index] = column
    cells = np.where(np.isnan(cells).all(axis=0), 1.0, np.nan_to_num(cells))
    for row in np.flatnonzero((cells < 0).any(axis=0) | ~cells.any(axis=0))[:1]:
        try:
            variable.weights(dict(zip(variable.labels, cells[:, row].tolist(), strict=True)))
        except DataError as error:
            raise DataError(f"{sheet.place(row)}: {error}") from None
    return cells


def read_cases(scenario: Scenario, data: Data) -> Cases:
    """A variable with no column is hidden."""
    variables, settings = scenario.model_as(Network).variables, scenario.data
    sources = _sources(scenario, variables)
    missing = {**settings.missing, "": (*settings.missing.get("", ()), _UNKNOWN)}
    settings = attrs.evolve(settings, missing=missing, empty_rows=settings.empty_rows or "skip")
    names = mentioned(sources.values())
    sheet = Sheet(data, names, mentioned([settings.where]), False, settings)
    holders = {folded(entry.value): variables[name] for name, entry in sources.items()}
    if settings.where:
        sheet = sheet.only(Columns(sheet, holders).holds(settings.where))
        sheet.refuse_non_data(names, False)
    columns, soft = Columns(sheet, holders), dict[str, list[str]]()
    for title in sheet.header:
        if "=" in title and title not in variables:
            soft.setdefault(folded(title.partition("=")[0]), []).append(title)
    labels, weights, absent = dict.fromkeys(variables, np.full(len(sheet), -1, np.int32)), {}, []
    for name, entry in sources.items():
        if titles := soft.get(folded(entry.value)):
            weights[name] = _weights(sheet, variables[name], titles)
        if entry.keys or (name in sheet and name != sheet.file_column):
            labels[name] = columns.read(variables[name], entry)
        elif not titles and variables[name].role != "control":
            absent.append(name)
    cases = Cases(sheet, labels, weights)
    if not any(map(cases.tells_of, variables)):
        raise DataError(
            f"{sheet.source}: no cell has a label of any of {listing(variables)}. The columns are "
            f"{listing(sheet.header)}."
        )
    if absent:
        message = (
            f"{sheet.source}: there is no column for {listing(absent)}, which is taken as hidden. "
            f"Say so by [data] columns.{absent[0]} = false, or give its column's name there."
        )
        warnings.warn(message, Notice, stacklevel=4)
    return cases
