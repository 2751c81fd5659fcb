"""Figures of a single run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray

from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.plot.style import (
    COLOURS,
    Figure,
    colour,
    group,
    legend,
    panels,
    scenario_of,
    text,
    title,
)
from aifsim.results.explanations import likeliest
from aifsim.results.summary import terms_of
from aifsim.wording import suggest

_WINDOW, _VARIABLES, _LABELS = 150, 6, 8
_SHADES = {True: "#222222", False: "#AAAAAA"}  # of the action taken, and of the others


def window_of(node: xarray.DataTree, run: int, ticks: slice | None) -> Array:
    if not 0 <= run < node.sizes["run"]:
        raise DataError(f"the results have the runs 0 to {node.sizes['run'] - 1}, and not {run}.")
    lived = (
        int((node.dataset["trial"].values[run] >= 0).sum())
        if "trial" in node.data_vars
        else node.sizes.get("tick", 0)
    )
    if not len(window := np.arange(lived)[ticks or slice(_WINDOW)]) and ticks:
        raise DataError(f"run {run} has {lived} ticks, and none of them is in {ticks}.")
    return window


def _chosen(arrays: dict[str, Array], names: Sequence[str] | None) -> list[str]:
    return [name for name in arrays if name in names] if names else list(arrays)[:_VARIABLES]


def label_axis(axes: Any, name: str, labels: Array) -> None:
    if len(labels):
        shown = range(0, len(labels), -(-len(labels) // _LABELS))
        axes.set_yticks(shown, [text(labels[k], 16) for k in shown])
        axes.set_ylim(len(labels) - 0.5, -0.5)
    else:
        axes.margins(y=0.15)
    axes.tick_params(axis="y", length=0, labelsize=8)
    axes.text(1.01, 0.5, text(name, 20), transform=axes.transAxes, va="center", fontsize=9)


def _strips(
    node: xarray.DataTree, names: Sequence[str], axis: str = ""
) -> tuple[Figure, list[Any], list[Array]]:
    labels = [
        node.dataset[
            f"{n}{axis}_value" if f"{n}{axis}_value" in node.coords else f"{n}_value"
        ].values
        if f"{n}_value" in node.coords
        else np.empty(0)  # a number has no labels
        for n in names
    ]
    heights = [0.16 * min(len(each) or 4, _LABELS) + 0.16 for each in labels]
    figure, strips = panels(
        len(names), 1, sum(heights) / max(len(names), 1) + 0.05, sharex=True, height_ratios=heights
    )
    strips[-1].set_xlabel("tick")
    return figure, strips, labels


def timeline(
    results: xarray.DataTree,
    scenario: str | None = None,
    run: int = 0,
    ticks: slice | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """A figure of the true states, readings and actions in run number `run` of `results`.

    `scenario` is by default the first. `ticks` is a slice, by default the first 150. `names` are
    the variables to show, by default six of each kind.
    """
    node = scenario_of(results, scenario)
    window = window_of(node, run, ticks)
    kinds = {"states": "true state", "observations": "reading", "actions": "action"}
    rows = [
        (k, name, arrays[name])
        for k, arrays in enumerate(group(node, g) for g in kinds)
        for name in _chosen(arrays, names)
    ]
    for name in set(names or ()) - {name for _, name, _ in rows}:
        raise DataError(
            f"the results have no variable {name!r}. "
            f"{suggest(name, [n for g in kinds for n in group(node, g)])}"
        )
    figure, strips, labels = _strips(node, [name for _, name, _ in rows], "_world")
    handles, weights = {}, group(node, "weights")
    for axes, (kind, name, array), values in zip(strips, rows, labels, strict=True):
        indices = array[run, window]
        seen = indices >= 0 if len(values) else ~np.isnan(indices)
        handles[list(kinds.values())[kind]] = axes.hlines(
            indices[seen],
            window[seen] - 0.5,
            window[seen] + 0.5,
            colour((0, 2, 1)[kind]),
            linewidth=5 if len(values) else 2,
        )
        if name in weights:  # each label is as dark as its share of the weight
            cells = weights[name][run, window]
            when, label = np.nonzero(cells)
            spans = label, window[when] - 0.5, window[when] + 0.5
            shares = cells[when, label] / cells.sum(axis=1)[when]
            axes.hlines(*spans, colour(2), linewidth=5, alpha=shares if len(shares) else None)
        label_axis(axes, name, values)
        axes.margins(x=0)
    legend(figure, list(handles.values()), list(handles))
    return figure


def beliefs(
    results: xarray.DataTree,
    scenario: str | None = None,
    run: int = 0,
    ticks: slice | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """A figure of the beliefs in run number `run` of `results`: heat maps, with the truth on top.

    `scenario` is by default the first. `ticks` is a slice, by default the first 150. `names` are
    the factors to show, by default six.
    """
    node = scenario_of(results, scenario)
    window = window_of(node, run, ticks)
    believed = group(node, "beliefs")
    true = group(node, "states")
    for name in set(names or ()) - believed.keys():
        raise DataError(f"the results have no beliefs about {name!r}. {suggest(name, believed)}")
    figure, strips, labels = _strips(node, chosen := _chosen(believed, names))
    for axes, name, values in zip(strips, chosen, labels, strict=True):
        extent = window[0] - 0.5, window[-1] + 0.5, len(values) - 0.5, -0.5
        image = axes.imshow(
            believed[name][run, window].T,
            "Blues",
            vmin=0,
            vmax=1,
            aspect="auto",
            interpolation="nearest",
            extent=extent,
        )
        if name in true and f"{name}_world_value" not in node.coords:
            truth = axes.plot(
                window,
                true[name][run, window],
                "o",
                color=COLOURS[4],
                markersize=2.4,
                markeredgewidth=0,
            )
        label_axis(axes, name, values)
    bar = figure.colorbar(
        image,
        ax=strips,
        location="top",
        shrink=0.3,
        aspect=25,
        anchor=(0, 0),
        pad=0.02,
        ticks=[0, 0.5, 1],
    )
    bar.ax.tick_params(labelsize=8)
    bar.ax.text(1.04, 0.5, "belief", transform=bar.ax.transAxes, va="center", fontsize=9)
    if any(axes.lines for axes in strips):
        figure.legend(
            truth, ["truth"], loc="upper right", frameon=False, fontsize=9, markerscale=2.5
        )
    return figure


def _named(steps: Any, is_taken: bool) -> str:
    first, *later = ("+".join(map(str, step)) for step in steps)
    return text(" → ".join([first[:30] + " (taken)" * is_taken, *later]), 44)


def _by_action(explanation: xarray.Dataset) -> Figure:
    """For an agent that has no policies: its likeliest actions, with their scores if it has any."""
    shown = list(taken := likeliest(explanation, _LABELS))
    columns = {"probability": "decision"} | ({"score": "score"} if "score" in explanation else {})
    figure, strips = panels(len(columns), len(columns), 0.42 * len(shown) + 0.7, sharey=True)
    for axes, (name, key) in zip(strips, columns.items(), strict=True):
        axes.barh(
            range(len(shown)),
            explanation[key].values[shown],
            0.6,
            color=[_SHADES[taken[k]] for k in shown],
        )
        title(axes, name)
    names = [_named([explanation["options"].values[k]], taken[k]) for k in shown]
    strips[0].set_yticks(range(len(shown)), names)
    strips[0].invert_yaxis()
    return figure


def decision(explanation: xarray.Dataset) -> Figure:
    """A figure of an `explanation` from `aifsim.explain`: its policies, and each term's part."""
    if "policy" not in explanation.dims:
        return _by_action(explanation)
    terms = terms_of(explanation)
    count = explanation.sizes["policy"]
    figure, (left, right) = panels(2, 2, 0.42 * count + 0.7, sharey=True, width_ratios=(1, 2))
    policies = explanation["action"].values
    taken = (policies[:, 0] == explanation["chosen"].values).all(axis=1).tolist()
    names = list(map(_named, policies, taken))
    left.barh(
        range(count), explanation["probability"].values, 0.6, color=[_SHADES[t] for t in taken]
    )
    left.set_yticks(range(count), names)
    left.invert_yaxis()
    title(left, "probability")
    bars, thickness = [], 0.7 / max(len(terms), 1)
    for k, name in enumerate(terms):
        totals = explanation[name].values.reshape(count, -1).sum(axis=1)
        bars.append(
            right.barh(
                np.arange(count) - 0.35 + (k + 0.5) * thickness,
                totals - totals.mean(),
                thickness,
                color=colour(k),
            )
        )
    right.axvline(0, color="black", linewidth=0.6)
    title(right, "score, less these policies' mean (nats)")
    if bars:
        legend(figure, bars, terms)
    return figure
