"""What a fit shows on the command line, under `print` and in a notebook, in order."""

from collections.abc import Iterator

from aifsim.display import Block, Grid, fits_width
from aifsim.fitting import tables
from aifsim.fitting.comparison import ModelRecovery
from aifsim.fitting.fits import Fit
from aifsim.fitting.group.posterior import Group
from aifsim.fitting.group.tables import convergence_note, group_notes, group_rows

_SPARED = ("BIC", "choices", "missed", "log-likelihood")  # from a wide table, in this order


def _subjects(fit: Fit, further: str) -> list[Block]:
    """In one table, if leaving out some scores makes room for the estimates."""
    for count in range(len(_SPARED) + 1):
        if fits_width(rows := tables.subject_rows(fit, _SPARED[:count])):
            return [Grid(rows, folds=True), *[further] * bool(count)]
    return [Grid(tables.subject_rows(fit), folds=True)]


def group_blocks(group: Group) -> Iterator[Block]:
    yield "The group, on each parameter's own scale"
    yield Grid(group_rows(group), 2, folds=True)
    yield " ".join(group_notes(group))
    yield convergence_note(group)


def fit_blocks(fit: Fit, further: str = "`to_frame()` has further scores.") -> Iterator[Block]:
    """`further` says where to find any scores that are left out."""
    if fit.group:
        yield from (*group_blocks(fit.group), "")
    if fit.truth is not None:
        yield f"Recovery from {len(fit.subjects):,} simulated subjects"
        if fit.free:
            yield Grid(tables.recovery_rows(fit), folds=True)
    else:
        yield from _subjects(fit, further)
        yield f"{tables.size_of_data(fit)}."
    if fit.group or (fit.free and fit.truth is None):
        yield tables.priors_note(fit)
    yield from (*tables.against_chance(fit), *tables.warnings(fit))


def confusion_blocks(models: ModelRecovery) -> Iterator[Block]:
    yield "Confusion: of each model's subjects, the share that each model explains best"
    yield Grid(tables.confusion_rows(models), folds=True)
    if any(fit.group for fit in models.own.values()):
        yield from ("", "On each model's whole group, the log Bayes factor against the best model")
        yield Grid(tables.bayes_factor_rows(models), folds=True)
