"""`aifsim.fit`"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from aifsim import limits
from aifsim.commands.run import silent
from aifsim.data.arranging import By, Data
from aifsim.errors import ConvergenceError, DataError, Notice
from aifsim.fitting.comparison import check_same_choices, share_effects, share_out
from aifsim.fitting.estimation import choices_made
from aifsim.fitting.fits import Fit, Settings
from aifsim.fitting.group.covariates import Effects, read_terms
from aifsim.fitting.likelihood import read_choices
from aifsim.fitting.parameters import Free
from aifsim.fitting.study import Study
from aifsim.roles.interfaces import Progress
from aifsim.spec.loading import SpecLike, load

ESS = 400


def refuse_without_group(**options: object) -> None:
    for name in (name for name, value in options.items() if value is not None):
        raise DataError(f"--{name.replace('_', '-')} is for the fit of a group. Add --group.")


def free_in_group(
    free: Mapping[str, list[Free]], priors: object, starts: int | None, ess: int | None
) -> dict[str, list[Free]]:
    """Checks a group's options. Each model's parameters lose their priors, which do not apply."""
    if not any(free.values()):
        raise DataError("a group needs a free parameter. Give one with --free, or in [fit].")
    if priors:
        raise DataError(
            "in a group, a subject's prior is the group itself. Leave out --prior, and set the "
            "group's own in [fit] group."
        )
    if starts is not None:
        raise DataError("a group is sampled, and has no optimiser to start. Leave out --starts.")
    if ess is not None and not 1 <= ess <= limits.EFFECTIVE_DRAWS:
        raise DataError(f"ess must be from 1 to {limits.EFFECTIVE_DRAWS:,}, not {ess}.")
    return {name: [attrs.evolve(p, prior=None) for p in own] for name, own in free.items()}


@contextlib.contextmanager
def naming(model: str) -> Iterator[None]:
    """Says which of several fits did not converge."""
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(f"{model}: " * bool(model) + str(error)) from None


def fit_models(
    specs: Mapping[str, SpecLike],
    data: Data,
    free: Mapping[str, Any] | None = None,
    *,
    by: By,
    order: str | None,
    priors: Mapping[str, Any] | None,
    scenario: str | None,
    starts: int | None,
    hold_out: float | None,
    group: bool,
    effects: Effects | None,
    subjects: Data | None,
    ess: int | None,
    jobs: int | None,
    cluster: str | None,
    progress: Progress,
) -> dict[str, Fit]:
    """`fit` for each of `specs`, by name. The input of all is checked before any is fitted."""
    loaded = {name: load(spec) for name, spec in specs.items()}
    chosen = {name: spec.scenario(scenario) for name, spec in loaded.items()}
    recordings = {name: read_choices(each, data, by, order) for name, each in chosen.items()}
    parameters, terms = share_out(chosen, free or {}, priors or {}), {}
    if group:
        parameters = free_in_group(parameters, priors, starts, ess)
        for name, own in share_effects(parameters, effects or {}).items():
            if len(recordings[name].subjects) < 2:
                raise DataError(
                    "the data is of a single subject, and a group needs two or more. Name the "
                    "column that tells them apart with --by, or leave out --group."
                )
            encoding = chosen[name].data.encoding
            terms[name] = read_terms(recordings[name], parameters[name], own, subjects, encoding)
        if subjects is not None and not effects:
            message = "no --effect names a column of --subjects, so that table is not used."
            warnings.warn(message, Notice, stacklevel=3)
    else:
        refuse_without_group(effect=effects or None, subjects=subjects, ess=ess)
    if any(each.roles["agent"].choosing.choice != "sample" for each in chosen.values()):
        message = (
            "this agent always takes its best action, so it is fitted as if it had choice = "
            '"sample".'
        )
        warnings.warn(message, Notice, stacklevel=3)
    studies, counts, fits = {}, {}, {}
    for name, recording in recordings.items():
        given = loaded[name], scenario, recording, parameters[name]
        studies[name], made = (
            Study(*given, jobs, cluster, progress, hold_out),
            choices_made(recording),
        )
        counts[name] = {k or "all": made[recording.span(k)].sum() for k in recording.subjects}
    check_same_choices(counts)
    for study in [*studies.values()][1:] if group else ():
        study.check()
    for name, study in studies.items():
        posterior = None
        if group and parameters[name]:
            with naming(name):
                found, posterior = study.as_group(terms[name], ess or ESS)
        else:  # with nothing free, a group is no more than its members
            found = study.individually(starts)
        settings = Settings(loaded[name], scenario, hold_out)
        fits[name] = Fit(settings, parameters[name], found, recordings[name], group=posterior)
    return fits


def fit(
    spec: SpecLike,
    data: Data,
    free: Mapping[str, Any] | None = None,
    *,
    by: By = None,
    order: str | None = None,
    priors: Mapping[str, Any] | None = None,
    scenario: str | None = None,
    starts: int | None = None,
    hold_out: float | None = None,
    group: bool = False,
    effects: Effects | None = None,
    subjects: Data | None = None,
    ess: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """Finds each subject's parameters θ that maximise Σₜ ln P(choiceₜ | history, θ) + ln p(θ).

    With `group` it gives the posterior of a hierarchical model instead, in which
    θ = low + (high − low) · logistic(mean + Σ effect · x + spread · z), and z ~ N(0, 1).

    Args:
        spec: A path, a dict or a loaded `Spec`, of a dynamic model with controls.
        data: A file or a DataFrame, or a list of them, laid out as the spec's [data] says.
        free: The range (low, high) of each parameter or dotted key to fit. They add to the
            spec's [fit], and override it. With neither, the spec is scored as it stands.
        by: The column, or columns, that tell subjects apart. The default is `data.subject`, or
            else a column that is named like one.
        order: "observe-act" if a row's readings came before its action, or "act-observe" if
            they are its outcome. The default is the spec's `data.order`.
        priors: p(θ) for some of `free`: ("normal", mean, sd), ("lognormal", mu, sigma),
            ("beta", a, b) or ("gamma", shape, scale), cut to the range. The default is flat.
        scenario: The scenario to fit. The default is the spec under no scenario.
        starts: How many points the optimiser climbs from in each round of its search. The default
            grows with the number of parameters.
        hold_out: The share of each subject's last trials that is not fitted, but scored.
        group: Whether the subjects are fitted together, as members of a group.
        effects: For some of the free parameters, the column or columns x that shift them.
        subjects: A file or a DataFrame with a row for each subject, which may have those columns.
        ess: The effective sample size that each group-level parameter must reach; 400 by default.
        jobs: The number of threads. The default is one a core.
        cluster: The address of a Dask scheduler, whose workers then fit the subjects.
        progress: Called with a task's name and the share of it that is done.
    """
    return fit_models(
        {"": spec},
        data,
        free,
        by=by,
        order=order,
        priors=priors,
        scenario=scenario,
        starts=starts,
        hold_out=hold_out,
        group=group,
        effects=effects,
        subjects=subjects,
        ess=ess,
        jobs=jobs,
        cluster=cluster,
        progress=progress,
    )[""]
