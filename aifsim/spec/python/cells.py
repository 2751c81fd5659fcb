"""One array, DataFrame or function as a spec writes it, once its shape is known."""

from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.spec.documents import is_labelled, plain
from aifsim.spec.python.arrays import labelled, positional
from aifsim.spec.python.functions import called
from aifsim.spec.python.shapes import Shape
from aifsim.spec.writing import written_table

NORMAL = ("mean", "sd")


def _cells(table: Any, shape: Shape) -> tuple[Array, Shape]:
    """A normal's mean and sd become one case."""
    if isinstance(table, dict):
        part = attrs.evolve(shape, kind="number", own=None)
        attrs.evolve(shape.entry, value=table).table(NORMAL)
        for key in (key for key in NORMAL if key not in table):
            raise shape.entry[key].mismatch("a number, an array or a function")
        parts = [
            np.full(shape.sizes, table[key], object)
            if np.isscalar(table[key])
            else _cells(table[key], attrs.evolve(part, entry=shape.entry[key]))[0].astype(object)
            for key in NORMAL
        ]
        cells = np.stack(parts, axis=-1)
    elif callable(table):
        return called(table, shape), shape
    else:
        cells, shape = (labelled if is_labelled(table) else positional)(table, shape)
    if shape.kind == "normal" and cells.ndim > len(shape.parents):
        cases = [dict(zip(NORMAL, row, strict=True)) for row in cells.reshape(-1, 2).tolist()]
        cells = np.array(cases, object).reshape(shape.sizes)
    return cells, shape


def written(table: Any, shape: Shape) -> tuple[Any, Shape]:
    """An array with no labels stays in lists, as do a matrix and preferences by tick."""
    cells, shape = _cells(table, shape)
    has_rows = cells.ndim > len(shape.parents)
    if shape.own and shape.kind == "distribution" and not (has_rows or callable(table)):
        cases = np.empty(cells.shape, object)
        for case, label in np.ndenumerate(cells):
            cases[case] = shape.certain(plain(label, ""), f"in the cell{shape.at(case)}")
        cells = cases
    elif cells.dtype == object and not (callable(table) or isinstance(table, dict)):
        source, keys = shape.entry.source, shape.entry.keys
        convert = np.frompyfunc(lambda cell: plain(cell, source, None, keys), 1, 1)
        cells = convert(cells, out=cells.copy())
    if shape.kind == "scores" or shape.by_tick or isinstance(table, np.ndarray):
        return cells.tolist(), shape
    own = shape.own.variable if shape.own and has_rows else None
    return written_table(cells, [axis.variable for axis in shape.parents], own), shape
