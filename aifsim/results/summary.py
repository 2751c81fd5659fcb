"""Means, standard errors and paired differences of metrics."""

import json
from typing import Any

import numpy as np
import xarray

from aifsim.compute.replay import Array


def estimate(values: Array) -> dict[str, float | None]:
    error = float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return {"mean": float(values.mean()), "sem": error}


def interval(values: Array) -> dict[str, float | None]:
    """The mean, with Student's 95% interval."""
    summary = estimate(values)
    if summary["sem"] is None:
        return summary | {"low": None, "high": None}
    from scipy.special import stdtrit

    half = float(stdtrit(len(values) - 1, 0.975)) * summary["sem"]
    return summary | {"low": float(values.mean()) - half, "high": float(values.mean()) + half}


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
            summary[name]["differences"] = {
                k: interval(a[: len(b)] - b[: len(a)]) for k, (a, b) in pairs.items()
            }
    return summary


def summarise(results: xarray.DataTree) -> dict[str, Any]:
    """What `--json` prints: means, standard errors, and differences from the first scenario."""
    arrays = metric_arrays(results)
    if "varied" not in results.attrs:
        return {"scenarios": compared(arrays)}
    varied, points = json.loads(results.attrs["varied"]), []
    for place in np.ndindex(*map(len, varied.values())):
        # NaN marks a metric, or a run, that a point does not have.
        at = {
            name: {k: v[place][~np.isnan(v[place])] for k, v in metrics.items()}
            for name, metrics in arrays.items()
        }
        present = {
            name: {k: v for k, v in metrics.items() if len(v)} for name, metrics in at.items()
        }
        values = {
            key: options[index] for (key, options), index in zip(varied.items(), place, strict=True)
        }
        points.append({"at": values, "scenarios": compared(present)})
    return {"points": points}


def headlines(results: xarray.DataTree) -> list[str]:
    """The metrics that say how well an agent did: those the spec names, and any cost or return."""
    named = [
        name
        for node in results.children.values()
        for name in json.loads(node.attrs["named_metrics"])
    ]
    present = [key for metrics in metric_arrays(results).values() for key in metrics]
    return [key for key in dict.fromkeys([*named, "cost", "discounted_return"]) if key in present]


def terms_of(explanation: xarray.Dataset) -> list[str]:
    """The terms that play a part in an explained decision."""
    terms = ("utility", "information", "novelty", "later")
    return [name for name in terms if explanation[name].values.any()]
