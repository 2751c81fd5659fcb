"""What `aifsim fit` prints and saves."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas

import aifsim
from aifsim.cli.display import print_blocks, print_json, say
from aifsim.display import Grid
from aifsim.fitting import tables
from aifsim.fitting.blocks import confusion_blocks, fit_blocks
from aifsim.fitting.comparison import ModelRecovery, compare
from aifsim.fitting.estimation import choices_made
from aifsim.fitting.fits import Fit
from aifsim.fitting.group.posterior import Group

if TYPE_CHECKING:
    import xarray

    from aifsim.results.tables import Rows


def _print(rows: Rows) -> None:
    print_blocks([Grid(rows, folds=True)])


def _subjects_json(fit: Fit) -> dict[str, Any]:
    subjects, data, made = {}, fit.recording, choices_made(fit.recording)
    for (name, each), key in zip(fit.subjects.items(), data.subjects, strict=True):
        logs = each.log_probabilities[made[data.span(key)]]
        subjects[name] = attrs.asdict(each) | {
            "log_probabilities": logs,
            "probabilities": np.exp(logs),
            "warnings": each.warnings,
        }
        if fit.truth is not None:
            subjects[name]["truth"] = fit.truth.loc[name].to_dict()
    return subjects


def _group_json(group: Group) -> dict[str, Any]:
    facts = {
        "group": group.by_parameter([attrs.asdict(each) for each in group.summaries]),
        "log_evidence": {"value": group.evidence.log, "se": group.evidence.se},
        "group_priors": attrs.asdict(group.model.priors),
    }
    if group.truth is not None:
        facts["group_truth"] = group.by_parameter(group.truth.tolist())
    return facts


def _check_json(check: xarray.Dataset) -> dict[str, Any]:
    def cells(name: str) -> Any:
        """A trial on which nobody chose has no share."""
        return np.where(np.isnan(values := check[name].values), np.array(None), values).tolist()

    def curves(**series: Any) -> dict[str, Any]:
        names = check["curve"].values.tolist()
        return {name: {key: v[k] for key, v in series.items()} for k, name in enumerate(names)}

    own = zip(
        check["subject"].values, cells("subject_observed"), cells("subject_predicted"), strict=True
    )
    return {
        "simulations": check.sizes["simulation"],
        "curves": curves(**{key: cells(key) for key in ("observed", "predicted", "low", "high")}),
        "subjects": {str(name): curves(observed=a, predicted=b) for name, a, b in own},
    }


@attrs.frozen(eq=False)
class Findings:
    """By the spec's path. After model recovery, a spec's fit is that of its own subjects."""

    fits: dict[str, Fit]
    models: ModelRecovery | None = None
    checks: dict[str, xarray.Dataset] = attrs.Factory(dict)

    def print(self) -> None:
        several = len(self.fits) > 1
        for path, fit in self.fits.items():
            if several:
                say(path)
            print_blocks(fit_blocks(fit, "--csv and --json have further scores."))
            if path in self.checks:
                say()
                say("Predictive check: the share of choices")
                _print(tables.check_rows(self.checks[path]))
                say(tables.check_note(self.checks[path]))
            if several:
                say()
        if self.models:
            print_blocks(confusion_blocks(self.models))
        elif several:
            say("Comparison, the best evidence first")
            _print(tables.comparison_rows(self.fits))
            for note in tables.comparison_notes(self.fits):
                say(note)

    def _json_of(self, path: str) -> dict[str, Any]:
        fit = self.fits[path]
        free = {p.name: {"range": [p.low, p.high], "prior": p.prior} for p in fit.free}
        facts = {"subjects": _subjects_json(fit), "free": free, "totals": fit.totals()}
        if fit.group:
            facts |= _group_json(fit.group)
        if fit.truth is not None:
            facts["recovery"] = fit.recovery()
        if path in self.checks:
            facts["predictive"] = _check_json(self.checks[path])
        return facts

    def print_json(self) -> None:
        specs = {path: self._json_of(path) for path in self.fits}
        facts = dict(next(iter(specs.values())))
        if self.models:
            facts |= {"confusion": self.models.confusion().to_dict("index"), "specs": specs}
            facts["log_bayes_factors"] = self.models.log_bayes_factors().to_dict("index")
        elif len(specs) > 1:
            facts |= {"comparison": compare(self.fits).to_dict("index"), "specs": specs}
        print_json(facts)

    def to_frame(self) -> pandas.DataFrame:
        """A row for each subject, and where there are several, for each spec."""

        def frame(fit: Fit) -> pandas.DataFrame:
            truth = [] if fit.truth is None else [fit.truth.rename(columns="true({})".format)]
            return pandas.concat([fit.to_frame(), *truth], axis=1).rename_axis("subject")

        def stacked(fits: dict[str, Fit]) -> pandas.DataFrame:
            return pandas.concat({path: frame(fit) for path, fit in fits.items()}, names=["spec"])

        if self.models:
            frames = {path: stacked(fits) for path, fits in self.models.fits.items()}
            whole = pandas.concat(frames, names=["simulated"])
        else:
            whole = stacked(self.fits) if len(self.fits) > 1 else frame(*self.fits.values())
        # Every spec's parameters come before the scores.
        scores = [*next(iter(self.fits.values())).totals(), "warnings"]
        return whole[[*whole.columns.drop(scores), *scores]].reset_index()

    def report(self, path: Path) -> None:
        aifsim.report(self.models or self.fits, path, checks=self.checks)
