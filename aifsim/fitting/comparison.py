"""Which of several models explains the same choices best."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import pandas

from aifsim.display import Block, displayed
from aifsim.errors import DataError
from aifsim.fitting.fits import Fit
from aifsim.fitting.group.covariates import Effects
from aifsim.fitting.parameters import Free, name_of, read_free
from aifsim.fitting.selection import select
from aifsim.spec.scenario import Scenario
from aifsim.wording import suggest


def _shares(given: Mapping[str, Any], known: Mapping[str, set[str]]) -> list[dict[str, Any]]:
    claimed, bare = set().union(*known.values()), {k: name_of(k) for k in given}
    return [
        {k: v for k, v in given.items() if bare[k] in names or bare[k] not in claimed}
        for names in known.values()
    ]


def share_out(
    scenarios: Mapping[str, Scenario], free: Mapping[str, Any], priors: Mapping[str, Any]
) -> dict[str, list[Free]]:
    """Each scenario's [fit], with those of `free` and `priors` that name a parameter that it has.

    A name that none has goes to all, to be read as a key or else refused.
    """
    own = _shares(free, {k: set(each.entry.scope.parameters) for k, each in scenarios.items()})
    freed = {
        name: set(map(name_of, (*each.fit.free, *given)))
        for (name, each), given in zip(scenarios.items(), own, strict=True)
    }
    triples = zip(scenarios.items(), own, _shares(priors, freed), strict=True)
    return {name: read_free(scenario, *pair) for (name, scenario), *pair in triples}


def share_effects(free: Mapping[str, list[Free]], effects: Effects) -> dict[str, Effects]:
    """Each model's share of `effects`: those on one of its `free` parameters."""
    known = {model: {parameter.name for parameter in own} for model, own in free.items()}
    names = [parameter.name for own in free.values() for parameter in own]
    for name in (name for name in map(name_of, effects) if name not in names):
        raise DataError(f"{name} has an effect, but is not free. {suggest(name, names)}")
    return dict(zip(free, _shares(effects, known), strict=True))


def check_same_choices(counts: Mapping[str, Mapping[str, object]]) -> None:
    """`counts` has each model's count of each subject's choices."""
    first, *others = counts
    for other in others:
        for subject in (*counts[first], *counts[other]):
            if counts[first].get(subject) != counts[other].get(subject):
                raise DataError(
                    f"the fits of {first} and {other} are not of the same subjects and choices, "
                    f"so they cannot be compared. They differ at subject {subject!r}."
                )


def evidences(fits: Mapping[str, Fit]) -> pandas.DataFrame:
    """The log evidence, with a row for each subject and a column for each of `fits`."""
    if not fits:
        raise DataError("there are no fits to compare.")
    counts = {
        name: {k: (s.choices, s.held_out and s.held_out.choices) for k, s in fit.subjects.items()}
        for name, fit in fits.items()
    }
    check_same_choices(counts)
    return pandas.DataFrame(
        {name: {k: s.log_evidence for k, s in fit.subjects.items()} for name, fit in fits.items()}
    )


def _wins(log_evidence: pandas.DataFrame) -> "pandas.Series[float]":
    """How many subjects each model explains best. Models that tie share the subject."""
    best = log_evidence.eq(log_evidence.max(axis=1), axis=0)
    return best.div(best.sum(axis=1), axis=0).sum()


def compare(fits: Mapping[str, Fit]) -> pandas.DataFrame:
    """A DataFrame that ranks `fits`, which are by name and of the same data, by their evidence.

    A row has the model's `Fit.totals`, and its log Bayes factor against the best. Those assume that
    all subjects follow one model. `expected_frequency`, `exceedance`, `protected_exceedance` and
    `omnibus_risk` come from random-effects selection, in which they may differ. There, the
    evidence of a group's member is that of their choices given all the others'. Fits of groups and
    of individuals may be mixed, since each one's evidence is the probability of the same choices.
    """
    log_evidence = evidences(fits)
    selection = select(log_evidence.to_numpy())
    table = pandas.DataFrame([fit.totals() for fit in fits.values()], log_evidence.columns)
    table.insert(0, "free", [len(fit.free) for fit in fits.values()])
    table = table.assign(
        log_bayes_factor=table["log_evidence"] - table["log_evidence"].max(),
        subjects_best=_wins(log_evidence),
        expected_frequency=selection.expected_frequency,
        exceedance=selection.exceedance,
        protected_exceedance=selection.protected_exceedance,
        omnibus_risk=selection.omnibus_risk,
    )
    return table.rename_axis("spec").sort_values("log_evidence", ascending=False, kind="stable")


@displayed
@attrs.frozen(eq=False, repr=False)
class ModelRecovery:
    """What `aifsim.recover_models` returns."""

    fits: dict[str, dict[str, Fit]]  # by the model that was simulated, then by the one fitted

    @property
    def own(self) -> dict[str, Fit]:
        """Each model's fit to the subjects that it simulated, as `aifsim.recover` gives it."""
        return {name: fits[name] for name, fits in self.fits.items()}

    def confusion(self) -> pandas.DataFrame:
        """P(best | simulated): of a row's subjects, the share that a column explains best."""
        wins = pandas.DataFrame({name: _wins(evidences(f)) for name, f in self.fits.items()}).T
        return wins.div(wins.sum(axis=1), axis=0).rename_axis(index="simulated", columns="best")

    def log_bayes_factors(self) -> pandas.DataFrame:
        """On all of a row's subjects together, each column's log evidence minus the best one's."""
        rows = {name: compare(fits)["log_bayes_factor"] for name, fits in self.fits.items()}
        table = pandas.DataFrame(rows, list(self.fits)).T
        return table.rename_axis(index="simulated", columns="fitted")

    def _blocks(self) -> Iterable[Block]:
        from aifsim.fitting.blocks import confusion_blocks

        return confusion_blocks(self)

    def __repr__(self) -> str:
        return repr(self.confusion())
