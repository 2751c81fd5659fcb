"""Means, standard errors and paired differences of metrics."""

import itertools
import json
from typing import Any

import numpy as np
import xarray

from aifsim.circuits.tape import Array

MEMBERS = 6  # of a family of metrics. A larger one is shown as a whole


def estimate(values: Array) -> dict[str, float | None]:
    """Over the runs that have a value, of which there must be one. `left_out` counts the others."""
    known = values[~np.isnan(values)]
    error = float(known.std(ddof=1) / np.sqrt(len(known))) if len(known) > 1 else None
    others = {"left_out": len(values) - len(known)} if len(known) < len(values) else {}
    return {"mean": float(known.mean()), "sem": error, **others}


def interval(values: Array) -> dict[str, float | None]:
    """The mean, with Student's 95% interval."""
    summary = estimate(values)
    if summary["sem"] is None:
        return summary | {"low": None, "high": None}
    from scipy.special import stdtrit

    known = values[~np.isnan(values)]
    half = float(stdtrit(len(known) - 1, 0.975)) * summary["sem"]
    return summary | {"low": float(known.mean()) - half, "high": float(known.mean()) + half}


def metric_arrays(results: xarray.DataTree) -> dict[str, dict[str, Array]]:
    """By scenario, then by metric."""
    return {
        name: {
            str(key): v.values
            for key, v in node.children["metrics"].to_dataset(inherit=False).variables.items()
            if v.dims[-1:] == ("run",) and key != "run"
        }
        for name, node in results.children.items()
    }


def compared(scenarios: dict[str, dict[str, Array]]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    baseline, first = next(iter(scenarios.items()))
    for name, metrics in scenarios.items():
        summary[name] = {"metrics": {key: estimate(values) for key, values in metrics.items()}}
        if name != baseline:
            # Run r of each scenario has the same noise, so their difference is the fair measure.
            pairs = {key: (values, first[key]) for key, values in metrics.items() if key in first}
            gaps = {key: a[: len(b)] - b[: len(a)] for key, (a, b) in pairs.items()}
            summary[name]["differences"] = {
                key: interval(gap) for key, gap in gaps.items() if not np.isnan(gap).all()
            }
    return summary


def _at(metrics: dict[str, Array], place: tuple[int, ...]) -> dict[str, Array]:
    """One point of a sweep, less the metrics and the runs that it does not have."""
    missing = {key: np.isnan(values[place]) for key, values in metrics.items()}
    runs = ~np.all(list(missing.values()), axis=0)
    return {key: metrics[key][place][runs] for key, gaps in missing.items() if not gaps.all()}


def summarise(results: xarray.DataTree) -> dict[str, Any]:
    """The metrics of `results` as a plain dict, which is what `--json` prints.

    Under "scenarios", each has its "metrics" as means and standard errors. Each but the first also
    has its paired "differences" from the first, with 95% intervals. A sweep has that for each of
    its "points".
    """
    arrays = metric_arrays(results)
    if "varied" not in results.attrs:
        return {"scenarios": compared(arrays)}
    varied, points = json.loads(results.attrs["varied"]), []
    for place in np.ndindex(*map(len, varied.values())):
        present = {name: _at(metrics, place) for name, metrics in arrays.items()}
        values = {
            key: options[index] for (key, options), index in zip(varied.items(), place, strict=True)
        }
        points.append({"at": values, "scenarios": compared(present)})
    return {"points": points}


def _varies(values: Array) -> bool:
    """From run to run, at any point of a sweep."""
    least, most = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
    return bool(np.any(most > least + 1e-12 * np.maximum(1, abs(least))))


def fixed_means(node: xarray.DataTree, metrics: dict[str, Array]) -> set[str]:
    """A scenario's families whose mean says nothing, since their members share out a fixed whole.

    Either the spec shows that, or the members vary from run to run while the mean does not.
    """
    fixed = set(json.loads(node.attrs.get("fixed_means", "[]")))
    steady = {name for name in metrics if "." not in name and not _varies(metrics[name])}
    members = ((key.partition(".")[0], values) for key, values in metrics.items() if "." in key)
    return steady & (
        fixed | {name for name, values in members if name in steady and _varies(values)}
    )


def named_metrics(results: xarray.DataTree) -> list[str]:
    """The metrics that say how well an agent did: those the spec names, and any cost or return."""
    named = (json.loads(node.attrs["named_metrics"]) for node in results.children.values())
    return list(dict.fromkeys([*itertools.chain(*named), "cost", "discounted_return"]))


def headlines(results: xarray.DataTree) -> list[str]:
    """The named metrics that are there. A small family's members stand in for a fixed mean."""
    arrays = metric_arrays(results)
    fixed = {name: fixed_means(results.children[name], each) for name, each in arrays.items()}
    present = dict.fromkeys(key for metrics in arrays.values() for key in metrics)
    found = []
    for key in (key for key in named_metrics(results) if key in present):
        if any(key in metrics and key not in fixed[name] for name, metrics in arrays.items()):
            found.append(key)
        elif len(members := [k for k in present if k.startswith(f"{key}.")]) <= MEMBERS:
            found += members
    return found


def informative(results: xarray.DataTree) -> list[str]:
    """For results with no headline: every metric but the times and the fixed means."""
    found: dict[str, None] = {}
    for name, metrics in metric_arrays(results).items():
        fixed = fixed_means(results.children[name], metrics)
        found |= dict.fromkeys(key for key in metrics if "runtime" not in key and key not in fixed)
    return list(found)


def terms_of(explanation: xarray.Dataset) -> list[str]:
    """The terms that play a part in an explained decision."""
    terms = ("utility", "information", "novelty", "later")
    return [name for name in terms if explanation[name].values.any()]
