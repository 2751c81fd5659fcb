"""Results as tidy rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import xarray

from aifsim.errors import DataError

_ROWS = 100_000  # written at a time


def _labelled(
    node: xarray.DataTree, key: str, array: xarray.DataArray, runs: slice
) -> dict[str, Any]:
    """One variable's columns."""
    cells = array.values[runs]
    if array.dims == ("run", "tick"):
        if cells.dtype.kind == "f":  # the readings of a number modality
            return {key: cells.ravel()}
        axis = next(a for a in (f"{key}_world_value", f"{key}_value") if a in node.coords)
        labels = pandas.Index(node.dataset[axis].values)
        return {key: pandas.Categorical.from_codes(cells.ravel(), labels)}
    names = node.dataset[str(array.dims[2])].values
    if node.attrs["kind"] == "dynamic":
        titles = [f"p({key}={label})" for label in names]
    elif key == "cov":
        return {}
    else:
        form = {"state": "true({})", "mean": "mean({})"}.get(key, "{}")
        titles = list(map(form.format, names))
    return {title: cells[..., k].ravel() for k, title in enumerate(titles)}


def _columns(name: str, node: xarray.DataTree, runs: slice) -> dict[str, Any]:
    numbers, ticks = node.dataset["run"].values[runs], node.sizes["tick"]
    columns: dict[str, Any] = {
        "scenario": pandas.Categorical.from_codes(
            np.zeros(len(numbers) * ticks, np.int8), pandas.Index([name])
        ),
        "run": numbers.repeat(ticks),
        "tick": np.tile(np.arange(ticks), len(numbers)),
    }
    for label in ("subject", "block"):  # of a replay
        if label in node.coords:
            columns[label] = node.dataset[label].values[runs].repeat(ticks)
    if "trial" in node.data_vars:
        columns["trial"] = node.dataset["trial"].values[runs].ravel()
    groups = {group.relative_to(node): group for group in node.descendants}
    for path in ("states", "observations", "actions", "reference/actions", "beliefs"):
        for key, array in groups[path].data_vars.items() if path in groups else ():
            found = _labelled(node, str(key), array, runs)
            columns |= {"reference." * ("/" in path) + title: c for title, c in found.items()}
    for key, array in groups["weights"].data_vars.items() if "weights" in groups else ():
        cells = array.values[runs].reshape(-1, array.shape[-1])
        cells = np.where(cells.any(axis=1, keepdims=True), cells, np.nan)  # a missing reading
        labels = node.dataset[f"{key}_value"].values
        columns |= {f"{key}={label}": cells[:, k] for k, label in enumerate(labels)}
    return columns


def _blocks(results: xarray.DataTree, most: int | None = None) -> Iterator[dict[str, Any]]:
    """The columns of a few runs at a time. With `most`, of only so many of each scenario."""
    for name, node in results.children.items():
        if "varied" in results.attrs:
            metrics = node.children["metrics"].to_dataset().to_dataframe().dropna(how="all")
            frame = pandas.concat({name: metrics}, names=["scenario"]).reset_index()
            yield {str(heading): column for heading, column in frame.items()}
            continue
        if "tick" not in node.sizes:
            raise DataError("nothing was recorded by tick, so there are no rows. Check run.record.")
        step = most or max(1, _ROWS // node.sizes["tick"])
        for start in range(0, most or node.sizes["run"], step):
            columns = _columns(name, node, slice(start, start + step))
            if "trial" in columns and not (lived := columns["trial"] >= 0).all():
                columns = {heading: column[lived] for heading, column in columns.items()}
            yield columns


def to_frame(results: xarray.DataTree) -> pandas.DataFrame:
    """`results` as a DataFrame, with a row for each scenario, run and tick.

    A sweep has a row of metrics for each scenario, point and run.
    """
    frame = pandas.concat(map(pandas.DataFrame, _blocks(results)), ignore_index=True)
    return frame.astype({"scenario": str})


def save_csv(results: xarray.DataTree, path: str | Path) -> None:
    """Writes the rows of `to_frame(results)` to `path` as CSV, or as Parquet if it is .parquet."""
    from aifsim.results.row_files import write_rows  # Polars is slow to import

    headings = list(dict.fromkeys(heading for block in _blocks(results, 1) for heading in block))
    write_rows(headings, (list(map(block.get, headings)) for block in _blocks(results)), path)
