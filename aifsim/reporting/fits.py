"""What a report of fits shows, in order."""

from collections.abc import Iterator, Mapping

import xarray

from aifsim import plot
from aifsim.fitting import tables
from aifsim.fitting.comparison import ModelRecovery
from aifsim.fitting.fits import Fit
from aifsim.fitting.group import tables as group_tables
from aifsim.fitting.group.posterior import Group
from aifsim.reporting.methods import methods
from aifsim.reporting.sections import Section, drawn, of_model
from aifsim.spec.loading import Spec

_INDIVIDUALS = "With 95% intervals. An orange point is at a bound, or is not identified."
_MEMBERS = (
    "Posterior means with 95% intervals. The line is the group's median for such a subject, and "
    "the grey band holds 95% of such subjects."
)


def _of_group(name: str, fit: Fit, group: Group) -> Iterator[Section]:
    yield Section(
        f"Group: {name}",
        "Posterior means and intervals, on each parameter's own scale.",
        rows=[group_tables.group_rows(group)],
        notes=[" ".join(group_tables.group_notes(group)), tables.priors_note(fit)],
    )
    if group.model.terms:
        yield from drawn(
            f"Effects: {name}",
            "The posterior of each change in the typical value, with its mean and 95% interval.",
            lambda: plot.effects(fit),
        )


def _of_fit(name: str, fit: Fit, check: xarray.Dataset | None) -> Iterator[Section]:
    if fit.group:
        yield from _of_group(name, fit, fit.group)
    if fit.truth is not None and fit.free:
        yield from drawn(
            f"Recovery: {name}",
            "Simulated subjects' estimates against their true parameters.",
            lambda: plot.recovery(fit),
            tables.recovery_rows(fit),
        )
    yield from drawn(
        f"{'Subjects' if fit.group else 'Estimates'}: {name}",
        _MEMBERS if fit.group else _INDIVIDUALS,
        lambda: plot.fit(fit),
        *([] if fit.group else [tables.parameter_rows(fit)]),
        tables.subject_rows(fit),
        notes=[" ".join(tables.against_chance(fit)), *tables.warnings(fit)],
    )
    if check is not None:
        yield from drawn(
            f"Predictive check: {name}",
            "The subjects' choices, against those of their fitted agents left to play the task.",
            lambda: plot.predictive(check),
            tables.check_rows(check),
            notes=[tables.check_note(check)],
        )
    if fit.group:
        yield Section(
            f"Convergence: {name}",
            "The group's figures as they were sampled, on the logit scale.",
            rows=[group_tables.convergence_rows(fit.group)],
            notes=[group_tables.convergence_note(fit.group)],
        )


def of_fits(
    results: Mapping[str, Fit] | ModelRecovery,
    checks: Mapping[str, xarray.Dataset],
    spec: Spec | None,
) -> Iterator[Section]:
    fits = results.own if isinstance(results, ModelRecovery) else results
    names = tables.short_names(fits)
    if said := {names[k]: text for k, fit in fits.items() if (text := fit.scenario.description)}:
        yield Section("What was fitted", "", above=[said])
    if isinstance(results, ModelRecovery):
        yield from drawn(
            "Model recovery",
            "Of each model's simulated subjects, the share that each model explains best.",
            lambda: plot.confusion(results),
            tables.confusion_rows(results),
        )
        if any(fit.group for fit in fits.values()):
            caption = "On each model's whole group, the log Bayes factor against the best model."
            yield Section("Evidence", caption, rows=[tables.bayes_factor_rows(results)])
    elif len(fits) > 1:
        yield from drawn(
            "Comparison",
            "In the figure, subjects may follow different models. The table has each model's "
            "ranges and priors, and its scores over all the subjects.",
            lambda: plot.selection(fits),
            tables.comparison_rows(fits),
            notes=tables.comparison_notes(fits),
        )
    for key, fit in fits.items():
        yield from _of_fit(names[key], fit, checks.get(key))
    yield Section("Methods", "", notes=[methods(fits, checks, isinstance(results, ModelRecovery))])
    yield from of_model(spec or next(iter(fits.values())).settings.spec)
