"""Reads a sheet's rows as independent cases of a Bayes net."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.arranging import open_columns
from aifsim.data.sheet import Data, Sheet
from aifsim.data.weights import read_weights, settled_labels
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
    weights: dict[str, Array]  # for those with soft cells: (label, row), ones in a row with none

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


def read_cases(scenario: Scenario, data: Data) -> Cases:
    """A variable with no column is hidden."""
    network, settings = scenario.model_as(Network), scenario.data
    # Any variable but a control may have weights, as a modality's readings may.
    variables = {
        name: attrs.evolve(variable, role="modality") if name in network.tables else variable
        for name, variable in network.variables.items()
    }
    sources = _sources(scenario, variables)
    missing = {**settings.missing, "": (*settings.missing.get("", ()), _UNKNOWN)}
    settings = attrs.evolve(settings, missing=missing, empty_rows=settings.empty_rows or "skip")
    scenario = attrs.evolve(scenario, data=settings)
    columns = open_columns(scenario, data, [sources], list(variables.values()), [])
    sheet = columns.sheet
    is_soft = any("=" in title for title in sheet.header)
    labels, weights, absent = dict.fromkeys(variables, np.full(len(sheet), -1, np.int32)), {}, []
    for name, entry in sources.items():
        variable = variables[name]
        given = read_weights(columns, variable, entry) if is_soft or entry.keys else None
        if given is not None:
            labels[name] = settled_labels(columns, variable, entry, given)
            if given.any():
                weights[name] = np.where(given.any(axis=1), given.T, 1.0)
        elif entry.keys or (name in sheet and name != sheet.file_column):
            labels[name] = columns.read(variable, entry)
        elif name in network.tables:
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
