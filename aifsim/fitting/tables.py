"""Fits as rows and sentences, for the terminal and the report. The first row is the header."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim.fitting.comparison import ModelRecovery, compare
from aifsim.fitting.estimation import SubjectFit
from aifsim.fitting.fits import Fit, beats_chance
from aifsim.fitting.group.tables import group_priors, priors_in_words
from aifsim.fitting.parameters import Free
from aifsim.fitting.predictive import distinct_curves, in_bins
from aifsim.wording import counted, number, with_error

if TYPE_CHECKING:
    import pandas
    import xarray

    from aifsim.results.tables import Rows

_LINE = 100  # characters of a warning
_STRETCHES = 4  # of trials, in the table of a predictive check


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Paths as their files' names, if those tell them apart."""
    short = {
        name: PurePath(name).name if PurePath(name).suffix else name for name in map(str, names)
    }
    return short if len(set(short.values())) == len(short) else {name: name for name in short}


def prior_of(parameter: Free, fit: Fit) -> str:
    prior = "{}({:g}, {:g})".format(*parameter.prior) if parameter.prior else "flat"
    return f"{parameter.low:g} to {parameter.high:g}" + f", {prior}" * (not fit.group)


def priors_note(fit: Fit) -> str:
    each = "; ".join(f"{p.name} {prior_of(p, fit)}" for p in fit.free)
    if not fit.group:
        return f"Priors: {each}."
    unused = any(entry["prior"] for entry in fit.scenario.fit.free.values())
    return (
        f"Ranges: {each}. Priors, on the logit scale: {priors_in_words(fit.group)}."
        + " The parameters' own priors in [fit] do not apply in a group." * unused
    )


def _prior_header(fit: Fit) -> str:
    return "range" if fit.group else "range and prior"


def _assumptions(fit: Fit) -> dict[tuple[int, str], str]:
    """What the evidence depends on, by the rank and heading of its row."""
    found = {(0, p.name): prior_of(p, fit) for p in fit.free}
    if group := fit.group:
        for name, own in group.summary().items():
            found |= {(1, f"{name}: {term}"): "effect" for term in own["effects"]}
        found |= {(2, f"prior of {k}s"): prior for k, prior in group_priors(group).items()}
    return found


def _evidence(value: float, error: float) -> str:
    return f"{value:.2f} ± {error:.2f}"


def size_of_data(fit: Fit) -> str:
    totals = fit.totals()
    parts = [counted(len(fit.subjects), "simulated " * (fit.truth is not None) + "subject")]
    parts.append(counted(totals["choices"], "choice"))
    if "held_out_choices" in totals:
        parts[-1] += f" fitted and {totals['held_out_choices']:,} held out"
    return ", ".join([*parts, counted(totals["missed"], "missed response")])


def subject_rows(fit: Fit, without: Iterable[str] = ()) -> Rows:
    """Each subject's estimates, and their scores but for those named in `without`."""
    everyone = fit.subjects.values()
    scores: dict[str, Callable[[SubjectFit], str]] = {
        "log evidence": lambda s: _evidence(s.log_evidence, s.log_evidence_se),
        "log-likelihood": lambda s: f"{s.log_likelihood:.2f}",
        "held out": lambda s: f"{s.held_out.log_likelihood:.2f}" if s.held_out else "",
        "BIC": lambda s: f"{s.bic:.2f}",
        "choices": lambda s: str(s.choices),
        "missed": lambda s: str(s.missed),
    }
    idle = {"held out": not fit.settings.hold_out, "missed": not any(s.missed for s in everyone)}
    idle["BIC"] = bool(fit.group)  # whose subjects' parameters are not each a whole free one
    scores = {k: cell for k, cell in scores.items() if k not in without and not idle.get(k)}
    header = [", ".join(fit.recording.by) or "subject", *(p.name for p in fit.free), *scores]
    return [
        header,
        *(
            [
                name,
                *(with_error(e.value, e.se) for e in each.estimates.values()),
                *(cell(each) for cell in scores.values()),
            ]
            for name, each in fit.subjects.items()
        ),
    ]


def parameter_rows(fit: Fit) -> Rows:
    """The estimates over subjects."""
    rows = [["parameter", _prior_header(fit), "mean", "sd", "median", "quartiles", "at a bound"]]
    for free, values, bound in zip(
        fit.free, fit.estimates(), fit.estimates("at_bound"), strict=True
    ):
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
        figures = values.mean(), (values - median).std(ddof=1) if len(values) > 1 else None, median
        quartiles = f"{low:.3g} to {high:.3g}"
        cells = (number(figure, 3) for figure in figures)
        rows.append([free.name, prior_of(free, fit), *cells, quartiles, str(int(bound.sum()))])
    return rows


def recovery_rows(fit: Fit) -> Rows:
    header = ["parameter", _prior_header(fit), "correlation", "bias", "rmse", "coverage"]
    summary = fit.recovery()
    return [
        header,
        *(
            [p.name, prior_of(p, fit), *(number(summary[p.name][key], 3) for key in header[2:])]
            for p in fit.free
        ),
    ]


def warnings(fit: Fit) -> list[str]:
    """Each of the subjects' warnings, with the subjects that have it."""
    flagged: dict[str, list[str]] = {}
    for name, each in fit.subjects.items():
        weak = len(fit.subjects) > 1 and not beats_chance(each.log_evidence, each.chance)
        for warning in each.warnings + ["too little evidence against random choice"] * weak:
            flagged.setdefault(warning, []).append(name)
    lines = []
    for warning, names in sorted(flagged.items()):
        start = f"{warning} for {len(names)} of {len(fit.subjects)}: "
        room = max(_LINE - len(start), 20)
        lines.append(start + textwrap.shorten(", ".join(names), room, placeholder=" …"))
    return lines


def against_chance(fit: Fit, name: str = "The model") -> list[str]:
    """Sentences on how the model does against choosing at random."""
    totals = fit.totals()
    evidence = _evidence(totals["log_evidence"], totals["log_evidence_se"])
    verdict = "beats chance" if totals["better_than_chance"] else "does no better than chance"
    sentences = [
        f"{name} {verdict}: its log evidence is {evidence}, and random choice has "
        f"{totals['chance_log_likelihood']:.2f}."
    ]
    if totals.get("held_out_choices"):
        score, chance = totals["held_out_log_likelihood"], totals["held_out_chance"]
        verdict = "better" if beats_chance(score, chance) else "no better"
        sentences.append(
            f"It predicts the held-out choices {verdict} than chance: their log-likelihood is "
            f"{score:.2f}, and {chance:.2f} at random."
        )
    return sentences


def comparison_rows(fits: Mapping[str, Fit]) -> Rows:
    """A column for each model, the best first, with the priors on which its evidence depends."""
    table, short = compare(fits), short_names(fits)
    ranked: list[Any] = list(table.itertuples())
    priors = [_assumptions(fits[row.Index]) for row in ranked]
    rows = [["", *(short[str(row.Index)] for row in ranked)]]
    for key in sorted(dict.fromkeys(key for own in priors for key in own), key=lambda key: key[0]):
        rows.append([key[1], *(own.get(key, "") for own in priors)])
    rows.append(["log_evidence", *(_evidence(r.log_evidence, r.log_evidence_se) for r in ranked)])
    formats = {
        "log_bayes_factor": ".2f",
        "log_likelihood": ".2f",
        "held_out_log_likelihood": ".2f",
        "bic": ".2f",
        "subjects_best": ".6g",
        "expected_frequency": ".3f",
        "exceedance": ".3f",
        "protected_exceedance": ".3f",
    }
    if any(fit.group for fit in fits.values()):
        del formats["bic"]
    shown = (key for key in formats if key in table)
    return rows + [[key, *(format(cell, formats[key]) for cell in table[key])] for key in shown]


def comparison_notes(fits: Mapping[str, Fit]) -> list[str]:
    table, short = compare(fits), short_names(fits)
    notes = [
        "The Bayes omnibus risk, the probability that the models are equally frequent, is "
        f"{table['omnibus_risk'].iloc[0]:.3g}."
    ]
    errors, gaps = table["log_evidence_se"].tolist(), table["log_bayes_factor"].tolist()
    if len(gaps) > 1 and -gaps[1] <= 2 * math.hypot(*errors[:2]):
        notes.append("The two best log evidences differ by no more than their numerical error.")
    if grouped := [name for name, fit in fits.items() if fit.group]:
        notes.append(
            "A group's log evidence is that of all its subjects together. Random-effects selection "
            "uses that of each subject's choices, given all the others'."
        )
    if grouped and (apart := [short[k] for k, fit in fits.items() if fit.free and not fit.group]):
        notes.append(
            f"The subjects were fitted one by one for {', '.join(apart)}, so a difference in "
            "evidence may come from pooling them, and not from the agent."
        )
    for name in table.index[~table["better_than_chance"]]:
        notes.append(against_chance(fits[name], short[str(name)])[0])
    return notes


def _matrix_rows(matrix: pandas.DataFrame) -> Rows:
    short = short_names(matrix.index)
    return [
        ["simulated", *short.values()],
        *([short[str(name)], *(f"{cell:.2f}" for cell in row)] for name, row in matrix.iterrows()),
    ]


def confusion_rows(recovery: ModelRecovery) -> Rows:
    return _matrix_rows(recovery.confusion())


def bayes_factor_rows(recovery: ModelRecovery) -> Rows:
    return _matrix_rows(recovery.log_bayes_factors())


def check_rows(check: xarray.Dataset) -> Rows:
    """A few stretches of trials for each curve."""
    binned = in_bins(distinct_curves(check), -(-check.sizes["trial"] // _STRETCHES))
    rows = [["choice", "trials", "observed", "predicted", "95% band", ""]]
    cells: Any
    for cells in binned.to_dataframe(["curve", "trial"]).dropna().reset_index().itertuples():
        # It is judged as it is printed, so that no share is "above" a band that ends at it.
        observed, low, high = (round(float(x), 2) for x in (cells.observed, cells.low, cells.high))
        rows.append(
            [
                cells.curve,
                f"{cells.trial + 1} to {cells.last + 1}",
                f"{observed:.2f}",
                f"{cells.predicted:.2f}",
                f"{low:.2f} to {high:.2f}",
                "above" if observed > high else "below" * (observed < low),
            ]
        )
    return rows


def check_note(check: xarray.Dataset) -> str:
    observed, low, high = (distinct_curves(check)[k].values for k in ("observed", "low", "high"))
    known, inside = np.isfinite(observed + low), (low <= observed) & (observed <= high)
    return (
        f"Trial by trial, {inside.sum():,} of the {known.sum():,} observed shares lie within the "
        f"95% band of {check.sizes['simulation']:,} simulations."
    )
