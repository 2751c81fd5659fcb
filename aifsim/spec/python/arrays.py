"""A table's cells from a NumPy array, a DataArray, a DataFrame or a Series.

Cells have an axis for each parent, and then one for the table's own labels. Without that last
axis, each cell is a whole case: a label, or a number.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.variables import Variable
from aifsim.spec.distributions import TOLERANCE
from aifsim.spec.python.shapes import Axis, Shape
from aifsim.wording import amount, listing, suggest

_TIMES = ("tick", "step")


class _Level(NamedTuple):
    """An axis of a DataArray, or a level of an index."""

    name: str | None
    labels: list[Any]
    codes: Array  # each value's place in `labels`; it broadcasts against the values
    is_numbered: bool = False  # whether the labels only count the positions
    is_columns: bool = False


def _check_size(shape: Shape, cells: int) -> None:
    if cells > limits.TABLE_CELLS:
        raise shape.error(
            f"written out, the table has {amount(cells)} numbers, past the limit of "
            f"{limits.TABLE_CELLS:,}. Give `rules`.",
            LimitError,
        )


def _checked(cells: Array, shape: Shape) -> Array:
    """Numbers are finite, and probabilities sum to 1. Text is left for the spec's own reading."""
    if cells.dtype.kind not in "biufOUT":
        raise shape.error(f"its cells are {cells.dtype}. Give real numbers, or labels.")
    if cells.dtype.kind == "O":
        for case in (case for case, cell in np.ndenumerate(cells) if _is_missing(cell)):
            raise shape.error(f"the cell{shape.at(case)} is empty or NaN. Give it a value.")
    has_rows = cells.ndim > len(shape.parents)
    if cells.dtype.kind in "OUT" or (shape.kind == "distribution" and not has_rows):
        return cells
    cells = cells.astype(float)
    for case in np.argwhere(~np.isfinite(cells))[:1]:
        found = str(cells[tuple(case)]).replace("nan", "NaN")
        raise shape.error(f"the cell{shape.at(case)} is {found}. Give a finite number.")
    if shape.kind != "distribution":
        return cells
    for case in np.argwhere(cells < -1e-15)[:1]:
        cause = f"the probability{shape.at(case)} is {cells[tuple(case)]:.6g}"
        raise shape.error(f"{cause}. Make it 0 or more.")
    totals = cells.sum(axis=-1)
    for case in np.argwhere(abs(totals - 1) > TOLERANCE * (1 + 1e-9))[:1]:
        own, mend = shape.axes[-1].name, "Make them sum to 1."
        if np.allclose(cells.sum(axis=0), 1):
            mend = f"They sum to 1 along the first axis, so it may be {own}. Put that axis last."
        cause = f"the probabilities of {own} sum to {totals[tuple(case)]:.6g}{shape.at(case)}"
        raise shape.error(f"{cause}. {mend}")
    return cells


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _with_ticks(shape: Shape, name: str, count: int) -> Shape:
    return attrs.evolve(shape, parents=(Axis(Variable(name, tuple(range(count))), (name,)),))


def positional(array: Any, shape: Shape) -> tuple[Array, Shape]:
    """From an array with no names, whose axes are in the order of the cells'."""
    _check_size(shape, np.size(array))
    if np.ma.is_masked(array):
        array = array.astype(object).filled(math.nan)
    cells = np.asarray(array)
    if shape.by_tick and cells.ndim == 2:
        shape = _with_ticks(shape, "tick", len(cells))
    wanted = tuple(axis.variable.size for axis in shape.axes)
    has_cases = shape.kind == "normal" or (shape.kind == "distribution" and cells.dtype.kind != "f")
    if cells.shape != wanted and not (has_cases and cells.shape == shape.sizes):
        names = ", ".join(axis.name for axis in shape.axes)
        mend = "Check the labels" + " and `depends_on`" * (not shape.is_matrix) + "."
        if sorted(cells.shape) == sorted(wanted):
            mend = "Put its axes in that order, or name them in a DataArray."
        raise shape.error(
            f"the array has the shape {cells.shape}, and the axes ({names}) need {wanted}"
            f"{shape.at(())}. {mend}"
        )
    return _checked(cells, shape), shape


def _of_data_array(array: Any) -> tuple[list[_Level], Array]:
    levels = []
    for name, codes in zip(array.dims, np.indices(array.shape, sparse=True), strict=True):
        labels = array[name].values.tolist()
        levels.append(_Level(str(name), labels, codes, name not in array.coords))
    return levels, array.values


def _of_index(index: Any, is_columns: bool = False) -> list[_Level]:
    import pandas

    levels = []
    for k, name in enumerate(index.names):
        codes, labels = index.get_level_values(k).factorize(use_na_sentinel=False)
        codes = codes[None, :] if is_columns else codes[:, None]
        name, is_numbered = None if name is None else str(name), type(index) is pandas.RangeIndex
        levels.append(_Level(name, labels.tolist(), codes, is_numbered, is_columns))
    return levels


def _of_pandas(table: Any, shape: Shape) -> tuple[list[_Level], Array]:
    """Columns named for an axis hold its labels, so a frame may be long or wide."""
    is_series = table.ndim == 1
    frame = table.to_frame("value") if is_series else table
    rows = _of_index(frame.index)
    known = {*shape.indices, *_TIMES * shape.by_tick, *(n for a in shape.axes for n in a.names)}
    known -= {level.name for level in rows}
    known -= set(map(str, shape.own.variable.labels)) if shape.own else set()
    keys = [] if is_series else [name for name in frame.columns if name in known]
    if keys:
        keyed = _of_index(frame.set_index(keys).index)
        named = {level.name for level in rows + keyed}
        is_whole = all(named.intersection(axis.names) for axis in shape.parents)
        rows = [r for r in rows if r.name or not (r.is_numbered or is_whole)] + keyed
        frame = frame.drop(columns=keys)
    elif len(frame) == 1 and not (shape.parents or is_series or rows[0].name):
        rows = []  # one row, with a column for each label
    own = next((r for r in rows if shape.own and r.name in shape.own.names), None)
    if own and frame.shape[1] == 0:  # each case's one label
        return [r for r in rows if r is not own], np.array(own.labels, object)[own.codes]
    is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes) and frame.notna().all(
        axis=None
    )
    values = np.array(frame.to_numpy(None if is_numeric else object))
    if not is_numeric:
        values[frame.isna().to_numpy()] = None
    is_label = not is_series and any(
        axis.find(name) is not None
        for axis in shape.axes[len(rows) :]
        for name in frame.columns[:1]
    )
    if frame.shape[1] == 1 and not is_label:
        return rows, values
    return rows + _of_index(frame.columns, is_columns=True), values


def _by_name(level: _Level, others: list[_Level], shape: Shape) -> Axis:
    """A factor's bare name is its parent, or its next value where no other level can be that."""
    fitting, own = [axis for axis in shape.axes if level.name in axis.names], shape.own
    names = {other.name for other in others}
    if own and level.name == own.variable.name and names.isdisjoint(own.names):
        if not fitting or (level.is_columns and not names.isdisjoint(fitting[0].names)):
            return own
        if level.is_columns and fitting[0] != own:
            cause = f"its columns are named {level.name}, which may be either axis"
            raise shape.error(f"{cause}. Name the index too, and one of them {own.name}.")
    if own and level.name == "state" and "state_next" in names and shape.is_matrix:
        return own  # of x' = A x
    if not fitting:
        known = [axis.name for axis in shape.axes]
        mend = f"It may be missing from `depends_on`. {suggest(level.name, known)}"
        if shape.is_matrix:
            mend = f"Name its rows {known[0]!r} and its columns {known[1]!r}."
        raise shape.error(f"it has an axis {level.name!r}, and the table has none. {mend}")
    return fitting[0]


def _match(levels: list[_Level], shape: Shape) -> dict[Axis, _Level]:
    """By name. A level with no name goes by its labels, if they leave no doubt."""
    matched: dict[Axis, _Level] = {}
    for level in (level for level in levels if level.name is not None):
        if (axis := _by_name(level, [k for k in levels if k is not level], shape)) in matched:
            raise shape.error(f"two of its axes stand for {axis.name}. Rename one.")
        matched[axis] = level
    unnamed = [level for level in levels if level.name is None]
    while unnamed:
        free = [axis for axis in shape.axes if axis not in matched]
        if len(unnamed) > len(free):
            names = listing(axis.name for axis in shape.axes)
            raise shape.error(f"it has {len(levels)} axes, and the table has only {names}.")
        if len(unnamed) < len(free) and free[-1] == shape.own and not unnamed[-1].is_columns:
            free.pop()  # each cell is a whole case
        options = [_candidates(level, free, shape) for level in unnamed]
        k = min(range(len(options)), key=lambda k: (len(options[k]), -k))
        if len(options[k]) > 1:
            raise shape.error(
                f"the axis with the labels {listing(unnamed[k].labels, 6)} has no name, and is "
                f"ambiguous: it may be any of {listing(a.name for a in options[k])}. Name it."
            )
        matched[options[k][0]] = unnamed.pop(k)
    return matched


def _candidates(level: _Level, free: list[Axis], shape: Shape) -> list[Axis]:
    """The axes that have the most of its labels. Where that leaves doubt, columns are the own."""
    shared = [sum(axis.find(label) is not None for label in level.labels) for axis in free]
    best = [axis for axis, count in zip(free, shared, strict=True) if count == max(shared)]
    if level.is_columns and shape.own in best and not level.is_numbered:
        return [shape.own]
    return free[-1:] if level.is_columns and level.is_numbered and shape.own in free else best


def _places(level: _Level, axis: Axis, shape: Shape) -> Array:
    """The index along `axis` of each of the level's labels."""
    found = [axis.find(label) for label in level.labels]
    if level.is_numbered and set(found) == {None} and len(found) == axis.variable.size:
        return np.arange(len(found))
    if None in found:
        cause = axis.variable.unknown(level.labels[found.index(None)])
        if level.is_numbered:
            needed = listing(axis.variable.labels)
            cause = f"it has {len(found)} places and no labels. It needs {needed}."
        raise shape.error(f"along {axis.name}, {cause}")
    return np.array(found, int)


def _of_member(levels: list[_Level], values: Array, shape: Shape) -> tuple[list[_Level], Array]:
    """Where a level is one of the family's indices, only this member's cells."""
    for name, label in shape.indices.items():
        for level in (level for level in levels if level.name == name):
            is_own = np.array([str(each) == str(label) for each in level.labels], bool)
            if not is_own.any():
                raise shape.error(f"along {name}, the label {label!r} is missing. Add it.")
            kept = np.broadcast_to(is_own[level.codes], values.shape)
            others = [other for other in levels if other is not level]
            levels = [o._replace(codes=np.broadcast_to(o.codes, kept.shape)[kept]) for o in others]
            values = values[kept]
            break
    return levels, values


def labelled(table: Any, shape: Shape) -> tuple[Array, Shape]:
    """From a DataArray, a DataFrame or a Series. The shape gains any axis of ticks."""
    _check_size(shape, table.size)
    is_pandas = not hasattr(table, "dims")
    levels, values = _of_pandas(table, shape) if is_pandas else _of_data_array(table)
    levels, values = _of_member(levels, values, shape)
    if shape.by_tick and len(levels) == 2:
        time = next((k for k in levels if k.name in _TIMES and k.name != shape.axes[0].name), None)
        if time := time or (levels[0] if levels[0].is_numbered else None):
            shape = _with_ticks(shape, time.name or "tick", len(time.labels))
    matched = _match(levels, shape)
    has_cases = shape.kind == "normal" or (shape.kind != "scores" and values.dtype.kind != "f")
    axes = shape.axes if shape.own in matched or not has_cases else shape.parents
    for axis in (axis for axis in axes if axis not in matched):
        needed = listing(each.name for each in axes)
        raise shape.error(f"it has no axis for {axis.name}. The table's axes are {needed}.")
    sizes = [axis.variable.size for axis in axes]
    _check_size(shape, math.prod(sizes))
    flat: Array = np.zeros((), int)
    for axis in axes:
        level = matched[axis]
        flat = flat * axis.variable.size + _places(level, axis, shape)[level.codes]
    flat = np.broadcast_to(flat, values.shape).ravel()
    counts = np.bincount(flat, minlength=math.prod(sizes)).reshape(sizes)
    for case in np.argwhere(counts > 1)[:1]:
        raise shape.error(f"the cell{shape.at(case)} is given twice. Remove one.")
    # A list of transitions need not have those that cannot happen.
    if (
        is_pandas
        and shape.kind == "distribution"
        and shape.parents
        and len(axes) > len(shape.sizes)
    ):
        counts = counts if matched[axes[-1]].is_columns else counts.sum(axis=-1)
    for case in np.argwhere(counts == 0)[:1]:
        raise shape.error(f"the cell{shape.at(case)} is missing. Add it.")
    cells = np.zeros(sizes, values.dtype)
    cells.reshape(-1)[flat] = values.ravel()
    return _checked(cells, shape), shape
