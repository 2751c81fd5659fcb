"""Result files: netCDF with everything, and CSV with a row for each run and tick."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas
import xarray

from aifsim.errors import DataError
from aifsim.files import check_writable, replacing
from aifsim.results.labelling import FORMAT

_ROWS = 50_000  # written at a time
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def save_results(results: xarray.DataTree, path: str | Path) -> None:
    """Writes netCDF, which `xarray.open_datatree` opens without aifsim."""
    check_writable(path)
    content = results.to_netcdf(engine="h5netcdf")  # in memory: HDF5 crashes when a disk fills
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def open_results(path: str | Path) -> xarray.DataTree:
    try:
        results = xarray.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = (
            "there is no such file"
            if isinstance(error, FileNotFoundError)
            else "it is not netCDF, or is damaged"
        )
        raise DataError(
            f"{path}: cannot read these results: {cause}. `aifsim run --out` writes them."
        ) from None
    version = results.attrs.get("format_version")
    if version != FORMAT:
        mend = "They are not aifsim's." if version is None else "Upgrade aifsim to read them."
        raise DataError(f"{path}: this version reads results of format {FORMAT}. {mend}")
    return results


def as_text(label: Any) -> Any:
    """Marks text that a spreadsheet would run as a formula."""
    return (
        f"'{label}" if isinstance(label, str) and label.lstrip(" ").startswith(_FORMULA) else label
    )


def write_rows(frames: Iterable[pandas.DataFrame], columns: list[str], file: TextIO) -> None:
    pandas.DataFrame(columns=[as_text(name) for name in columns]).to_csv(file, index=False)
    for frame in frames:
        safe = frame.reindex(columns=columns)
        for name in safe.select_dtypes(exclude="number"):
            safe[name] = safe[name].astype("category").map(as_text, na_action="ignore")
        safe.to_csv(file, index=False, header=False)


def _write_csv(frames: Iterable[pandas.DataFrame], columns: list[str], path: str | Path) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_rows(frames, columns, file)


def write_frame(frame: pandas.DataFrame, path: str | Path) -> None:
    _write_csv([frame], list(frame.columns), path)


def _columns(name: str, node: xarray.DataTree, runs: slice) -> dict[str, Any]:
    numbers, ticks = node.dataset["run"].values[runs], node.sizes["tick"]
    columns: dict[str, Any] = {
        "scenario": name,
        "run": numbers.repeat(ticks),
        "tick": np.tile(np.arange(ticks), len(numbers)),
    }
    if "trial" in node.data_vars:
        columns["trial"] = node.dataset["trial"].values[runs].ravel()
    for path in ("states", "observations", "actions", "reference/actions", "beliefs"):
        group = node.get(path.split("/")[0])
        group = group.get("actions") if group is not None and "/" in path else group
        for key, array in group.data_vars.items() if isinstance(group, xarray.DataTree) else ():
            prefix, cells = "reference." * ("/" in path), array.values[runs]
            if array.dims == ("run", "tick"):
                axis = next(a for a in (f"{key}_world_value", f"{key}_value") if a in node.coords)
                columns[f"{prefix}{key}"] = pandas.Categorical.from_codes(
                    cells.ravel(), pandas.Index(node.dataset[axis].values)
                )
            elif key != "cov" or node.attrs["kind"] == "dynamic":
                for label, column in zip(
                    node.dataset[str(array.dims[2])].values, np.moveaxis(cells, 2, 0), strict=True
                ):
                    title = (
                        f"p({key}={label})"
                        if node.attrs["kind"] == "dynamic"
                        else {"state": f"true({label})", "mean": f"mean({label})"}.get(
                            str(key), label
                        )
                    )
                    columns[f"{prefix}{title}"] = column.ravel()
    return columns


def _frames(results: xarray.DataTree, most: int | None = None) -> Iterator[pandas.DataFrame]:
    for name, node in results.children.items():
        if "varied" in results.attrs:
            metrics = node.children["metrics"].to_dataset().to_dataframe().dropna(how="all")
            yield pandas.concat({name: metrics}, names=["scenario"]).reset_index()
            continue
        if "tick" not in node.sizes:
            raise DataError("nothing was recorded by tick, so there are no rows. Check run.record.")
        step = most or max(1, _ROWS // node.sizes["tick"])
        for start in range(0, most or node.sizes["run"], step):
            frame = pandas.DataFrame(_columns(name, node, slice(start, start + step)))
            yield frame[frame["trial"] >= 0] if "trial" in frame else frame


def to_frame(results: xarray.DataTree) -> pandas.DataFrame:
    """One tidy row for each scenario, run and tick; of a sweep, for each point and run."""
    return pandas.concat(_frames(results), ignore_index=True)


def save_csv(results: xarray.DataTree, path: str | Path) -> None:
    """Writes the rows of `to_frame`."""
    columns = dict.fromkeys(name for frame in _frames(results, 1) for name in frame.columns)
    _write_csv(_frames(results), list(columns), path)
