"""Figures of fitted parameters, predictive checks and comparisons of models."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas
import xarray
from scipy import special

from aifsim.circuits.tape import Array
from aifsim.fitting.comparison import ModelRecovery, compare, evidences
from aifsim.fitting.fits import Fit
from aifsim.fitting.group.posterior import Group
from aifsim.fitting.predictive import distinct_curves, in_bins
from aifsim.fitting.selection import select
from aifsim.fitting.tables import short_names
from aifsim.plot.style import (
    COLOURS,
    Figure,
    NothingToDrawError,
    colour,
    legend,
    panels,
    text,
    title,
)

_PALE, _GREY = "#A9CBE3", "#999999"
_NAMED = 10  # subjects, on an axis
_CELLS = 6  # of subjects with the same names, on an axis
_CURVES = 12  # of a predictive check
_POINTS, _CHOICES = 100, 40  # a curve has at most so many points, each of about so many choices


def _subject_axis(axes: Any, names: Any, order: str) -> float:
    """Returns the size of a marker that leaves the subjects apart."""
    few = len(names) <= _NAMED
    axes.set_xticks(range(len(names) * few), [text(name, 8) for name in names if few])
    axes.set_xlabel(f"subjects, in order of {order}", fontsize=9)
    return 4 if len(names) <= 50 else 2


def _group_band(axes: Any, group: Group, k: int, subjects: Array, ranked: Array) -> Array:
    """Draws what the group expects of parameter k, and reorders the `ranked` subjects by that."""
    figures, terms = group.figures.mean(axis=1), [t for t in group.model.terms if t.parameter == k]
    centres, spread = group.model.centres(figures)[k], figures[k - group.model.size]
    # Subjects with the same names go together. Among those, numbers set the order.
    named = [term for term in terms if term.sd is None]
    cells = np.array([np.zeros(len(ranked)), *(term.values for term in named)])
    order, edges = np.lexsort((ranked.argsort(), centres, *cells)), np.arange(len(ranked) + 1) - 0.5
    low, middle, high = (
        group.free[k].value(special.expit(centres[order] + z * spread)) for z in (-1.96, 0, 1.96)
    )
    axes.use_sticky_edges = False
    axes.stairs(high, edges, baseline=low, fill=True, color="#E8E8E8", linewidth=0, zorder=0)
    axes.stairs(middle, edges, baseline=None, color="black", linewidth=0.8, zorder=2.5)
    numbers = [term.name for term in terms if term.sd]
    by = f"the effect of {text(', '.join(numbers))}" if numbers else "the estimate"
    _subject_axis(axes, subjects[order], by)
    _, firsts, counts = np.unique(cells[:, order], axis=1, return_index=True, return_counts=True)
    if 1 < len(firsts) <= _CELLS:
        labels, room = [], 48 // len(firsts)
        for subject in order[firsts]:
            own = {t.baseline: t.baseline for t in named}
            own |= {t.baseline: t.name for t in named if t.values[subject]}
            words = ", ".join(name.split("=", 1)[-1] for name in own.values())
            labels.append(
                "\n".join(map(text, textwrap.wrap(words, room, max_lines=3, placeholder="…")))
            )
        axes.set_xticks(firsts + (counts - 1) / 2, labels)
    return order


def effects(result: Fit) -> Figure:
    """A figure of the posterior of each effect in a group's fit `result`, with its 95% interval.

    An effect is the change in the parameter's typical value. An orange line is a planted truth.
    """
    group = result.group
    if not (group and group.model.terms):
        raise NothingToDrawError("this fit has no effects. Give `aifsim.fit` a group with some.")
    draws, rows = group.on_own_scales(group.figures), group.to_frame().query("figure == 'effect'")
    figure, grid = panels(len(rows), 2, 1.6)
    row: Any
    for axes, row in zip(grid, rows.itertuples(), strict=True):
        top = axes.hist(draws[row.Index], 40, color=_PALE, histtype="stepfilled")[0].max()
        axes.axvline(0, color=_GREY, linewidth=0.8)
        axes.hlines(top / 12, row.low, row.high, color=COLOURS[0], linewidth=2)
        axes.plot(row.mean, top / 12, "o", color=COLOURS[0])
        if group.truth is not None:
            axes.axvline(row.truth, color=COLOURS[1], linewidth=1.2)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        axes.set_xlabel(f"change in {text(row.Index[0], 40)}", fontsize=9)
        title(axes, text(row.Index[2], 50))
    return figure


def fit(result: Fit) -> Figure:
    """A figure of each subject's estimates in the fit `result`, with 95% intervals.

    An orange point is at a bound, or is not identified. In a group, a line is what the group
    expects of such a subject, in a band that holds 95% of them. The last panel has the probability
    that the model gave to a subject's typical choice, the geometric mean, against that of chance.
    """
    figure, (*grid, last) = panels(len(result.free) + 1, 2, 2.1)
    names = np.array(list(result.subjects))
    places = np.arange(len(names))
    fields = map(result.estimates, ("value", "low", "high", "se"))
    for k, (axes, free, *columns) in enumerate(zip(grid, result.free, *fields, strict=True)):
        order = np.lexsort((columns[1] + columns[2], columns[0]))
        size = _subject_axis(axes, names[order], "the estimate")
        if result.group:
            order = _group_band(axes, result.group, k, names, order)
        values, low, high, errors = (column[order] for column in columns)
        axes.vlines(places, low, high, color=_PALE, linewidth=size / 2.5)
        shades = np.where(np.isnan(errors), COLOURS[1], COLOURS[0])
        axes.scatter(places, values, size**2, shades, clip_on=False, zorder=3)
        if not result.group:  # whose members may fill very little of the range
            axes.set(ylim=(free.low, free.high))
        title(axes, text(free.name, 40))
    typical, chance = np.exp(
        [np.divide([s.log_likelihood, s.chance], s.choices) for s in result.subjects.values()]
    ).T
    order = np.argsort(typical)
    size = _subject_axis(last, names[order], "that probability")
    last.plot(places, chance[order], "_", color=_GREY, ms=1.5 * size)
    last.plot(places, typical[order], "o", color=COLOURS[0], ms=size, clip_on=False)
    last.set(ylim=(0, 1))
    title(last, "probability of a typical choice; grey is chance")
    return figure


def recovery(result: Fit) -> Figure:
    """A figure of each estimate against the true value, from the `result` of `aifsim.recover`."""
    summary = result.recovery()
    truth = pandas.DataFrame(result.truth)
    figure, grid = panels(len(result.free), 3, 2.6)
    for axes, free, found in zip(grid, result.free, result.estimates(), strict=True):
        bounds, correlation = (free.low, free.high), summary[free.name]["correlation"]
        axes.plot(bounds, bounds, color="#BBBBBB", linewidth=0.8)
        axes.plot(truth[free.name], found, "o", color=COLOURS[0], ms=3.5, alpha=0.75, clip_on=False)
        axes.set(xlim=bounds, ylim=bounds, xlabel="true", ylabel="estimated", aspect="equal")
        title(axes, text(free.name) + ("" if correlation is None else f", r = {correlation:.2f}"))
    return figure


def predictive(check: xarray.Dataset) -> Figure:
    """A figure of the subjects' curves against the simulated ones, in `Fit.simulate`'s `check`.

    Where a trial has few choices, neighbouring trials are pooled. It shows the first 12 curves.
    """
    check = distinct_curves(check).isel(curve=slice(_CURVES))
    trials = check.sizes["trial"]
    enough = min(
        round(_CHOICES / float(check["choices"].where(check["choices"] > 0).mean())), trials // 5
    )
    width = max(1, enough, -(-trials // _POINTS))
    binned = in_bins(check, width)
    along = (binned["trial"].values + binned["last"].values) / 2 + 1
    top = min(1.02, 1.2 * float(binned[["observed", "high"]].to_dataarray().max()))
    figure, grid = panels(check.sizes["curve"], 2, 2.1, sharey=True)
    for axes, name in zip(grid, binned["curve"].values, strict=True):
        curve = binned.sel(curve=name)
        handles = [
            axes.fill_between(along, curve["low"], curve["high"], color=_PALE, linewidth=0),
            *axes.plot(along, curve["predicted"], color=COLOURS[0], linewidth=1.2),
            *axes.plot(along, curve["observed"], ".-", color="black", linewidth=0.7, ms=3),
        ]
        axes.set(ylim=(-0.02, top))
        axes.set_xlabel("trial" + f", in bins of {width}" * (width > 1), fontsize=9)
        axes.locator_params("x", integer=True)
        title(axes, f"share of {text(name, 44)}")
    legend(figure, handles[::-1], ["subjects", "fitted agents", "95% of simulations"])
    return figure


def selection(fits: Mapping[str, Fit]) -> Figure:
    """A figure of random-effects selection among `fits`, by name, and of each subject's model."""
    log_evidence = evidences(fits)[compare(fits).index]
    found, names = select(log_evidence.to_numpy()), list(short_names(log_evidence.columns).values())
    figure, (*bars, each) = panels(3, 3, max(2.3, 0.3 * len(fits)), width_ratios=[1, 1.15, 2])
    shades, places = list(map(colour, range(len(fits)))), np.arange(len(fits))
    figures = {
        "expected frequency": found.expected_frequency,
        "protected exceedance": found.protected_exceedance,
    }
    for axes, (words, values) in zip(bars, figures.items(), strict=True):
        axes.bar_label(axes.barh(places, values, color=shades), fmt="%.2f", padding=2, fontsize=8.5)
        axes.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], ylim=(len(fits) - 0.5, -0.5))
        axes.set_yticks(places, [text(name, 32) * (axes is bars[0]) for name in names])
        title(axes, words)
    chances = found.attributions
    order = np.lexsort((-chances.max(axis=1), chances.argmax(axis=1)))
    tops, edges = chances[order].cumsum(axis=1), np.arange(len(order) + 1) - 0.5
    for k in places[::-1]:
        each.stairs(tops[:, k], edges, fill=True, color=shades[k], linewidth=0)
    _subject_axis(each, log_evidence.index[order], "their likeliest model")
    each.set(xlim=edges[[0, -1]], ylim=(0, 1))
    title(each, "probability of each subject's model")
    return figure


def confusion(result: ModelRecovery) -> Figure:
    """A figure of the confusion matrix, from the `result` of `aifsim.recover_models`."""
    shares, places = result.confusion().to_numpy(), range(len(result.fits))
    names = list(map(text, short_names(result.fits).values()))
    figure, (axes,) = panels(1, 1, 1.6 + 0.45 * len(names))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect=0.6)
    for (row, column), share in np.ndenumerate(shares):
        shade = "white" if share > 0.55 else "black"
        axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=shade, fontsize=9)
    axes.set_xticks(places, names, rotation=20, ha="right")
    axes.set_yticks(places, names)
    axes.set(xlabel="explains the subject best", ylabel="simulated")
    return figure
