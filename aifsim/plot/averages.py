"""Figures over all runs. Bars are 95% intervals, and bands two standard errors."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray

from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.plot.style import (
    COLOURS,
    Figure,
    NothingToDrawError,
    colour,
    curve,
    group,
    legend,
    panels,
    text,
    title,
)
from aifsim.results.summary import headlines, informative, interval, metric_arrays
from aifsim.wording import suggest

_PANELS = 9
_ERRORS = ("agreement", "estimation_error", "control_gap")  # shown beside the headlines


def _metrics(results: xarray.DataTree, names: Sequence[str] | None) -> list[str]:
    arrays = metric_arrays(results).values()
    known = list(dict.fromkeys(key for metrics in arrays for key in metrics))
    for name in set(names or ()) - set(known):
        raise DataError(f"the results have no metric {name!r}. {suggest(name, known)}")

    def varies(key: str) -> bool:
        values = np.concatenate([metrics[key] for metrics in arrays if key in metrics], axis=None)
        return bool(np.ptp(values[~np.isnan(values)]) > 1e-12)

    usual = headlines(results) + [key for key in _ERRORS if key in known]
    shown = [*filter(varies, usual)] or usual or informative(results)
    return list(names or shown[:_PANELS])


def _spread(values: Array) -> tuple[float, float]:
    """The mean, and half the width of its interval."""
    if np.isnan(values).all():
        return np.nan, 0.0
    summary = interval(values)
    mean = summary["mean"] or 0.0
    return mean, 0.0 if summary["high"] is None else summary["high"] - mean


def _lived(node: xarray.DataTree) -> Array | None:
    return np.asarray(node.dataset["trial"].values >= 0) if "trial" in node.data_vars else None


def comparison(results: xarray.DataTree, metrics: Sequence[str] | None = None) -> Figure:
    """A figure of each scenario's mean of each metric in `results`, with its 95% interval.

    `metrics` names those to show; by default, up to nine that say how well the agent did.
    """
    arrays, names = metric_arrays(results), _metrics(results, metrics)
    figure, grid = panels(len(names), 3, 0.3 * len(arrays) + 0.6, sharey=True)
    for axes, name in zip(grid, names, strict=True):
        for row, values in enumerate(arrays.values()):
            if name in values:
                mean, half = _spread(values[name])
                axes.errorbar(
                    mean, row, xerr=half, fmt="o", color=colour(row), markersize=5, linewidth=1.6
                )
        axes.set_yticks(range(len(arrays)), map(text, arrays), fontsize=9.5)
        axes.set_ylim(len(arrays) - 0.5, -0.5)
        axes.grid(axis="y", color="#EEEEEE")
        axes.locator_params(axis="x", nbins=4)
        title(axes, text(name))
    return figure


def _by_scenario(
    results: xarray.DataTree,
    series: dict[str, list[Array | None]],
    xlabel: str,
    columns: int,
    start: int = 0,
) -> tuple[Figure, list[Any]]:
    """A panel for each title of `series`, which has a (run, step) array for each scenario."""
    series = {
        name: arrays
        for name, arrays in series.items()
        if any(array is not None for array in arrays)
    }
    (figure, grid), handles = panels(len(series), columns), {}
    for axes, (name, arrays) in zip(grid, series.items(), strict=True):
        for k, (node, array) in enumerate(zip(results.children.values(), arrays, strict=True)):
            if array is not None:
                handles[node.name] = curve(
                    axes, array, colour(k), _lived(node) if xlabel == "tick" else None, start
                )
        axes.set_xlabel(xlabel, fontsize=9)
        title(axes, name)
    legend(figure, list(handles.values()), list(handles))
    return figure, grid


def distance(results: xarray.DataTree) -> Figure:
    """A figure of how far the agent's beliefs in `results` are from the reference's, by tick.

    The distance is the total variation between their marginals, summed over factors.
    """
    totals: list[Array | None] = []
    for node in results.children.values():
        own, other = group(node, "beliefs"), group(node, "reference/beliefs")
        watched = own and other and node.attrs["kind"] == "dynamic"
        gaps = [np.abs(own[name] - other[name]).sum(axis=2) for name in own] if watched else []
        totals.append(np.sum(gaps, axis=0) / 2 if gaps else None)
    figure, (axes,) = _by_scenario(
        results, {"total variation from the reference, summed over factors": totals}, "tick", 1
    )
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    return figure


def convergence(results: xarray.DataTree) -> Figure:
    """A figure of how mean-field inference settled in `results`.

    It shows how the free energy falls with each sweep, and how many sweeps a tick takes.
    """
    nodes = {
        k: node
        for k, node in enumerate(results.children.values())
        if "sweeps" in group(node, "diagnostics")
    }
    (figure, (left, right)), handles = panels(2 * bool(nodes), 2), []
    for k, node in nodes.items():
        notes, lived = group(node, "diagnostics"), _lived(node)
        energy, sweeps = (
            notes[name][... if lived is None else lived] for name in ("free_energy", "sweeps")
        )
        gaps = np.abs(energy - energy[..., -1:]).reshape(-1, energy.shape[-1]).mean(axis=0)
        shares = np.bincount(sweeps.ravel(), minlength=len(gaps) + 1)[1:] / sweeps.size
        for axes, values in ((right, shares), (left, np.maximum(gaps[:-1], 1e-16))):
            counts = np.arange(1, len(values) + 1)
            line = axes.plot(counts, values, "o-", color=colour(k), markersize=3.5, linewidth=1.3)
        handles += line
    left.set(yscale="log", xlabel="sweep")
    right.set(xlabel="sweeps", ylim=(0, None))
    title(left, "mean free energy above its last value (nats)")
    title(right, "share of ticks")
    legend(figure, handles, [node.name for node in nodes.values()])
    return figure


def learning(results: xarray.DataTree) -> Figure:
    """A figure of each action's probability in `results`, at the start of each trial.

    With one trial, it is at each tick.
    """
    series: dict[str, list[Array | None]] = {}
    nodes = list(results.children.values())
    by_trial = any(node.attrs["trials"] > 1 for node in nodes)
    if not by_trial and not any("learned" in node.children for node in nodes):
        raise NothingToDrawError(
            "these agents have one trial and learn nothing, so there is no learning curve."
        )
    for k, node in enumerate(nodes):
        for name, decisions in group(node, "decisions").items():
            if by_trial and "trial" in node.data_vars:
                firsts = np.diff(node.dataset["trial"].values, prepend=-1) > 0
                decisions = decisions[firsts].reshape(len(firsts), -1, decisions.shape[2])
            elif by_trial:
                decisions = decisions[:, :1]
            labels = node.dataset[f"{name}_value"].values
            for index, label in enumerate(labels[: 1 if len(labels) == 2 else None]):
                heading = f"P({text(name)} = {text(label)})"
                if len(series) < _PANELS or heading in series:
                    series.setdefault(heading, [None] * len(nodes))[k] = decisions[..., index]
    figure, grid = _by_scenario(results, series, "trial" if by_trial else "tick", 2)
    for axes in grid:
        axes.set_ylim(-0.02, 1.02)
        axes.locator_params(axis="x", integer=True)
    return figure


def regulator(results: xarray.DataTree, spec: Any = None) -> Figure:
    """A figure of the state, control and free energy in the `results` of a Gaussian model.

    Given their `spec`, as a `Spec`, it measures the state from the target and adds the accumulated
    cost.
    """
    series: dict[str, list[Array | None]] = {}
    for name, node in results.children.items():
        if node.attrs["kind"] != "gaussian":
            raise NothingToDrawError("these results are not of a gaussian model.")
        state = group(node, "states").get("state")
        control = group(node, "actions").get("control")
        world, cost = spec.scenarios[name].world if spec else None, None
        if world and state is not None:
            state = state - world.target
            parts = [(state, world.Q), *[(control, world.R)] * (control is not None)]
            cost = np.cumsum(sum(((x @ weights) * x).sum(axis=2) / 2 for x, weights in parts), 1)
        sizes = [
            None if array is None else np.linalg.norm(array, axis=2) for array in (state, control)
        ]
        found = *sizes, group(node, "diagnostics").get("free_energy"), cost
        titles = (
            "distance of the state from " + ("the target" if world else "0"),
            "size of the control",
            "free energy (nats)",
            "accumulated cost",
        )
        for key, array in zip(titles, found, strict=True):
            series.setdefault(key, []).append(array)
    figure, grid = _by_scenario(results, series, "tick", 2, start=1)
    for axes in grid:
        axes.set(xscale="log", xlabel="tick + 1")
    return figure


def sweep(results: xarray.DataTree, metrics: Sequence[str] | None = None) -> Figure:
    """A figure of each metric in a sweep's `results`, against the first key that was varied.

    It has a line for each scenario and other setting. `metrics` is as for `comparison`.
    """
    if "varied" not in results.attrs:
        raise NothingToDrawError("these results are of a run, not of a sweep.")
    (key, values), *others = json.loads(results.attrs["varied"]).items()
    names, arrays = _metrics(results, metrics), metric_arrays(results)
    (figure, grid), handles = panels(len(names), 3, 2.7), dict[str, Any]()
    numeric = all(type(value) in (int, float) for value in values)
    order = np.argsort(values) if numeric else np.arange(len(values))
    places = list(np.ndindex(*(len(options) for _, options in others)))
    lines = list(itertools.product(arrays, places))[: 4 * len(COLOURS)]
    x = np.array(values)[order] if numeric else order
    for axes, metric in zip(grid, names, strict=True):
        for k, (name, place) in enumerate(lines):
            if metric in arrays[name]:
                means, halves = np.transpose(
                    [_spread(arrays[name][metric][i, *place]) for i in order]
                )
                parts = [name] * (len(arrays) > 1 or not others) + [
                    f"{o.split('.')[-1]}={v[i]}" for (o, v), i in zip(others, place, strict=True)
                ]
                style = "o" + ("-", "--", ":", "-.")[k // len(COLOURS)]
                handles[", ".join(parts)] = axes.errorbar(
                    x, means, halves, fmt=style, color=colour(k), markersize=3.5, linewidth=1.2
                )
        if not numeric:
            axes.set_xticks(order, [text(value, 14) for value in values], rotation=20)
        axes.set_xlabel(text(key, 36), fontsize=9)
        title(axes, text(metric))
    legend(figure, list(handles.values()), list(handles))
    return figure
