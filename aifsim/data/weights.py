"""Soft readings in data: a column of weights for each label, such as `texture=carpet`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.columns import Columns
from aifsim.data.sheet import Sheet, label_index
from aifsim.errors import DataError
from aifsim.model.readings import as_weights
from aifsim.model.variables import Variable
from aifsim.spec.entries import Entry

if TYPE_CHECKING:
    from aifsim.data.part import Part


def _spread_out(part: Part, modality: Variable, name: str) -> Part:
    """With the dicts in a DataFrame's column `name` moved to a column for each label."""
    import pandas

    if part.is_text or not part.positions(name):
        return part
    column = part.column(name)
    if column.dtype != object or not pandas.api.types.infer_dtype(column).startswith("mixed"):
        return part
    weights = np.full((len(part), modality.size), np.nan)
    for row, cell in enumerate(column.tolist()):
        try:
            if (given := as_weights(cell)) is not None:
                weights[row] = modality.weights(given)
        except DataError as error:
            raise part.error(row, name, str(error)) from None
    if not (found := ~np.isnan(weights[:, 0])).any():
        return part
    titles = [f"{name}={label}" for label in modality.labels]
    frame = pandas.concat([part.frame, pandas.DataFrame(weights, column.index, titles)], axis=1)
    frame.isetitem(part.positions(name)[0], column.mask(found))
    return attrs.evolve(part, frame=frame)


def with_weight_columns(sheet: Sheet, modality: Variable, name: str) -> Sheet:
    """Each file may have the column `name`, columns of weights, or both. The others are empty."""
    sheet = sheet.changed(lambda part: _spread_out(part, modality, name))

    def completed(part: Part) -> Part:
        if part.weight_positions(name):
            return attrs.evolve(part, blank={*part.blank, name})
        return attrs.evolve(part, blank={*part.blank, *titles}) if part.positions(name) else part

    return sheet.changed(completed) if (titles := sheet.weight_titles(name)) else sheet


def _by_title(sheet: Sheet, modality: Variable, entry: Entry) -> dict[int, Entry]:
    """By the label's index, the columns NAME=LABEL, where `entry` gives the name."""
    found: dict[int, Entry] = {}
    for title in sheet.weight_titles(str(entry.value)):
        label = title.partition("=")[2].strip()
        if (index := label_index(modality, label)) is None:
            raise DataError(f"{sheet.source}, column {title}: {modality.unknown(label)}")
        if (twin := found.setdefault(index, attrs.evolve(entry, value=title)).value) != title:
            raise DataError(f"{sheet.source}: {twin} and {title} are one label. Remove one.")
    return found


def _by_key(modality: Variable, entry: Entry) -> dict[int, Entry]:
    """By the label's index, what a table in [data] names."""
    if modality.role != "modality" or modality.is_number:
        raise entry.mismatch("a column's name or an expression")
    found = {}
    for label, source in entry.table().items():
        if (index := modality.find(label)) is None:
            raise source.error(modality.unknown(label))
        found[index] = source
    return found


def read_weights(columns: Columns, modality: Variable, entry: Entry) -> Array | None:
    """(row, label), which are 0 on a row that has none; or None if the data has no weights.

    `entry` is what [data] says of the `modality`, or else its name.
    """
    sheet, is_table = columns.sheet, isinstance(entry.value, dict)
    if not is_table and (modality.role != "modality" or modality.is_number):
        return None
    sources = _by_key(modality, entry) if is_table else _by_title(sheet, modality, entry)
    if not sources and not is_table:
        return None
    # A lone column is usually a probability, whose other label should have the rest, and not 0.
    for label in (label for k, label in enumerate(modality.labels) if k not in sources):
        if is_table:
            raise entry.error(f"there is no weight for {label!r}. Give every label one.")
        raise DataError(
            f"{sheet.source}: there is no column {entry.value}={label}. Every label needs one. To "
            f'work one out, use [data] columns.{modality.name} = {{ LABEL = "expression", … }}.'
        )
    titles = [str(sources[k].value) for k in range(modality.size)]
    number = Variable(modality.name, ())
    weights = np.column_stack([columns.read(number, sources[k]) for k in range(modality.size)])
    gaps = np.isnan(weights)
    faults = {
        "the cell is empty. Give a weight for every label, or for none.": gaps
        & ~gaps.all(axis=1, keepdims=True),
        "a weight must be a finite number, 0 or more.": (weights < 0) | (weights > 1e300),
        f"no label of {modality.name} has a weight over 0. If the reading is missing, leave its "
        "cells empty.": (weights == 0).all(axis=1, keepdims=True),
    }
    for cause, cells in faults.items():
        if cells.any():
            row, column = np.argwhere(cells)[0]
            raise sheet.error(row, titles[column], cause)
    weights[gaps] = 0.0
    return weights


def settled_labels(columns: Columns, modality: Variable, entry: Entry, weights: Array) -> Array:
    """By row, the index of the one label that has a weight, or of one in the modality's column."""
    weighted = np.count_nonzero(weights, axis=1)
    labels = np.where(weighted == 1, weights.argmax(axis=1), -1)
    if (name := columns.column(entry)) is None:
        return labels
    given = columns.read(modality, entry)
    for row in np.flatnonzero((given >= 0) & (weighted > 0) & (given != labels))[:1]:
        raise columns.sheet.error(
            row,
            name,
            "this row has both a label and weights, and only one can be the reading. Empty one of "
            f"them, or choose the weights by [data] columns.{modality.name} = {{ LABEL = … }}.",
        )
    return np.maximum(given, labels)
