"""Results as rows of text, for the terminal and the report. The first row is the header."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray

from aifsim.circuits.tape import Array
from aifsim.results.summary import (
    MEMBERS,
    estimate,
    fixed_means,
    headlines,
    informative,
    metric_arrays,
    named_metrics,
    summarise,
)
from aifsim.wording import duration, number, with_error

Rows: TypeAlias = list[list[str]]
_VERDICTS = {1: "higher", -1: "lower", 0: "within chance"}
_NOTHING = 1e-12  # a smaller difference is rounding


def _condensed(
    metrics: Mapping[str, Array], detailed: list[str], fixed: set[str]
) -> dict[tuple[str, str], Array | None]:
    """By (family, member). Only a small family that is `detailed` lists its members.

    One with a `fixed` mean has only a heading, and if it is large, each run's least and most.
    """
    families: dict[str, dict[str, Array]] = {}
    for key, values in metrics.items():
        family, _, member = key.partition(".")
        families.setdefault(family, {})[member] = values
    rows: dict[tuple[str, str], Array | None] = {}
    for family, members in families.items():
        cells = np.ma.masked_invalid(list(members.values()))
        own = members.pop("", None)
        combined = cells.max(axis=0) if family.startswith("max") else cells.mean(axis=0)
        rows[family, ""] = (
            None if family in fixed else combined.filled(np.nan) if own is None else own
        )
        if family in detailed and len(members) + (own is not None) > 1 and len(members) <= MEMBERS:
            rows |= {(family, member): values for member, values in members.items()}
        elif family in fixed:
            rows[family, "(least)"] = cells.min(axis=0).filled(np.nan)
            rows[family, "(most)"] = cells.max(axis=0).filled(np.nan)
    return rows


def _cell(family: str, values: Array | None) -> str:
    if values is None:
        return ""
    if family in ("runtime", "reference_runtime"):
        return duration(values.mean())
    summary = estimate(values)
    return with_error(summary["mean"] or 0.0, summary["sem"])


def _left_out(values: Array | None) -> str:
    """The runs that had no tick for a metric."""
    count = 0 if values is None else np.count_nonzero(np.isnan(values))
    return f"{count:,}" if count else ""


def metric_rows(results: xarray.DataTree) -> Rows:
    nodes, arrays = results.children, metric_arrays(results)
    detailed = [k for k in named_metrics(results) if any(k in m for m in arrays.values())]
    shown = [
        _condensed(metrics, [*detailed, "tracking"], fixed_means(nodes[name], metrics))
        for name, metrics in arrays.items()
    ]
    roles = {"inference": "inference", "planner": "planner", "reference_inference": "reference"}
    if any("inference" not in node.attrs for node in nodes.values()):
        roles = {"agent": "agent"} | roles
    rows = [
        [name, *(node.attrs.get(key, "") for node in nodes.values())] for key, name in roles.items()
    ]
    rows = [row for row in rows if any(row[1:])]
    for family, member in dict.fromkeys(
        key for metrics in sorted(shown, key=len, reverse=True) for key in metrics
    ):
        rows.append(
            [
                f"  {member}" if member else family,
                *(_cell(family, m.get((family, member))) for m in shown),
            ]
        )
        if any(counts := [_left_out(m.get((family, member))) for m in shown]):
            rows.append(["  " * (1 + bool(member)) + "runs left out", *counts])
    return [["", *nodes], *rows]


def _difference_cells(difference: Mapping[str, float]) -> list[str]:
    """To the digits that the error justifies. But only what is 0 reads as 0."""
    error = difference["sem"]
    places = max(0, 1 - math.floor(math.log10(error))) if error > _NOTHING else 3

    def signed(part: str) -> str:
        if abs(figure := difference[part]) <= _NOTHING:
            return "0"
        is_small = abs(figure) < max(10.0**-places, 1e-4)
        return f"{figure:+.2g}" if is_small else f"{figure:+.{places}f}"

    verdict = _VERDICTS[(difference["low"] > _NOTHING) - (difference["high"] < -_NOTHING)]
    return [signed("mean"), f"{signed('low')} to {signed('high')}", verdict]


def difference_rows(results: xarray.DataTree) -> Rows:
    scenarios = summarise(results)["scenarios"]
    rows = [["", "scenario", f"paired difference from {next(iter(scenarios))}", "95% interval", ""]]
    keys = headlines(results)
    for key in [key for key in keys if key in named_metrics(results)] or keys:
        found = {
            name: s["differences"][key]
            for name, s in scenarios.items()
            if key in s.get("differences", ())
        }
        found = {name: d for name, d in found.items() if d["sem"] is not None}
        if any(abs(d["mean"]) + d["sem"] > _NOTHING for d in found.values()):
            rows += ([key, name, *_difference_cells(d)] for name, d in found.items())
    return rows


def _point_cell(summary: Mapping[str, Any]) -> str:
    others = f" ({summary['left_out']:,} left out)" if "left_out" in summary else ""
    return with_error(summary["mean"], summary["sem"]) + others


def sweep_rows(results: xarray.DataTree) -> Rows:
    points = summarise(results)["points"]
    known = list(
        dict.fromkeys(
            key for point in points for s in point["scenarios"].values() for key in s["metrics"]
        )
    )
    keys = headlines(results) or informative(results)[:8]
    keys += ["agreement"] * ("agreement" in known and "agreement" not in keys)
    rows = [["scenario", *points[0]["at"], *keys]]
    for name in results.children:
        for point in points:
            metrics = [point["scenarios"][name]["metrics"].get(key) for key in keys]
            rows.append(
                [
                    name,
                    *map(number, point["at"].values()),
                    *(_point_cell(m) if m else "" for m in metrics),
                ]
            )
    return rows


def size_of(results: xarray.DataTree) -> str:
    sizes = {
        (n.sizes["run"], n.attrs["trials"], n.attrs["ticks"]) for n in results.children.values()
    }
    if len(sizes) > 1 or '"run.' in results.attrs.get("varied", ""):
        return "runs of several sizes"
    runs, trials, ticks = sizes.pop()
    return (
        f"{runs:,} run{'s' * int(runs > 1)} of "
        + f"{trials:,} trials of " * int(trials > 1)
        + f"{ticks:,} ticks"
    )
