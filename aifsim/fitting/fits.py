"""What `aifsim.fit` returns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording
from aifsim.display import Block, displayed
from aifsim.errors import DataError
from aifsim.fitting import predictive, regressors
from aifsim.fitting.estimation import SubjectFit
from aifsim.fitting.group.posterior import Group
from aifsim.fitting.parameters import Free, values_of
from aifsim.roles.interfaces import Progress
from aifsim.spec.loading import Spec
from aifsim.spec.scenario import Scenario

if TYPE_CHECKING:
    import xarray

_BEYOND_CHANCE = math.log(3)  # a smaller Bayes factor is by convention too weak to count


def beats_chance(log_evidence: float, chance: float) -> bool:
    return log_evidence - chance > _BEYOND_CHANCE


@attrs.frozen(eq=False)
class Settings:
    """What was fitted, and how."""

    spec: Spec
    scenario: str | None = None
    hold_out: float | None = None


def _scores(fit: SubjectFit) -> dict[str, Any]:
    scores = {
        "log_likelihood": fit.log_likelihood,
        "bic": fit.bic,
        "log_evidence": fit.log_evidence,
        "log_evidence_se": fit.log_evidence_se,
        "chance_log_likelihood": fit.chance,
        "better_than_chance": beats_chance(fit.log_evidence, fit.chance),
        "choices": fit.choices,
        "missed": fit.missed,
    }
    held = attrs.asdict(fit.held_out) if fit.held_out else {}
    return scores | {f"held_out_{key}": value for key, value in held.items()}


@displayed
@attrs.frozen(eq=False, repr=False)
class Fit:
    """What `aifsim.fit` and `aifsim.recover` return: each subject's estimates and evidence."""

    settings: Settings
    free: list[Free]
    subjects: dict[str, SubjectFit]  # one, "all", if the data is not split
    recording: Recording
    truth: pandas.DataFrame | None = None  # the parameters that simulated subjects had
    group: Group | None = None  # if the subjects were fitted as one

    @property
    def source(self) -> str:
        """The spec's path."""
        return self.settings.spec.source

    @property
    def scenario(self) -> Scenario:
        """The scenario that was fitted."""
        return self.settings.spec.scenario(self.settings.scenario)

    def estimates(self, field: str = "value") -> Array:
        """A (parameter, subject) array of a `field` of the estimates, such as "low" or "se"."""
        cells = [
            [getattr(fit.estimates[parameter.name], field) for fit in self.subjects.values()]
            for parameter in self.free
        ]
        return np.array(cells, float).reshape(len(self.free), len(self.subjects))

    def _values(self) -> Array:
        """The estimates, kept off the bounds: one such as 0 counts may be no valid model."""
        ends = (values_of(self.free, np.full((1, len(self.free)), share)) for share in (0.0, 1.0))
        return self.estimates().clip(*ends)

    def to_frame(self) -> pandas.DataFrame:
        """A row for each subject: estimates, errors, 95% intervals, scores and warnings."""
        rows = {}
        for name, fit in self.subjects.items():
            row: dict[str, Any] = {}
            for key, estimate in fit.estimates.items():
                row |= {key: estimate.value, f"se({key})": estimate.se}
                row |= {f"low({key})": estimate.low, f"high({key})": estimate.high}
            rows[name] = row | _scores(fit) | {"warnings": "; ".join(fit.warnings)}
        return pandas.DataFrame.from_dict(rows, orient="index").rename_axis("subject")

    def totals(self) -> dict[str, Any]:
        """The subjects' scores added up, and whether the model beats choosing at random.

        It does if its Bayes factor against that is above 3. A group's evidence is not a sum.
        """
        scores = pandas.DataFrame(map(_scores, self.subjects.values()))
        totals = {str(key): column.sum().item() for key, column in scores.items()}
        totals["log_evidence_se"] = math.hypot(*scores["log_evidence_se"])
        if self.group:  # whose subjects are not independent
            totals["log_evidence"], totals["log_evidence_se"] = self.group.evidence[:2]
        return totals | {
            "better_than_chance": beats_chance(
                totals["log_evidence"], totals["chance_log_likelihood"]
            ),
        }

    def choices(self) -> pandas.DataFrame:
        """The probability of each choice at the estimates, beside the row of data that holds it."""
        return regressors.choices(self.recording, [f.probabilities for f in self.subjects.values()])

    def regressors(self, jobs: int | None = None) -> pandas.DataFrame:
        """The data's own rows, with what each subject's fitted agent computed, on `jobs` threads.

        The added columns are the choice's `probability`, the terms of its score, the beliefs, the
        `surprise`, and `diagnostics/NAME` for whatever else the agent notes.
        """
        return regressors.regressors(self.scenario, self.recording, self.free, self._values(), jobs)

    def recovery(self) -> dict[str, dict[str, float | None]]:
        """For simulated subjects, how well each parameter came back. Every subject counts.

        `coverage` is the share of 95% intervals that hold the truth.
        """
        if self.truth is None:
            raise DataError("only simulated subjects have true parameters. Use `aifsim.recover`.")
        summary = {}
        columns = zip(self.free, *map(self.estimates, ("value", "low", "high")), strict=True)
        for parameter, found, low, high in columns:
            true = self.truth[parameter.name].to_numpy(float)
            varies = np.ptp(found) > 0 and np.ptp(true) > 0
            summary[parameter.name] = {
                "correlation": float(np.corrcoef(true, found)[0, 1]) if varies else None,
                "bias": float((found - true).mean()),
                "rmse": float(np.sqrt(((found - true) ** 2).mean())),
                "coverage": float(((low <= true) & (true <= high)).mean()),
            }
        return summary

    def simulate(
        self,
        simulations: int,
        *,
        jobs: int | None = None,
        progress: Progress = lambda task, share: None,
    ) -> xarray.Dataset:
        """A predictive check: each subject's fitted agent plays the task `simulations` times.

        In a group, each simulation takes its parameters from another draw of the posterior.
        A curve is the share of choices that went to one value of a control, by trial. The result
        has the subjects' curves as `observed`, the mean over simulations as `predicted`, and the
        band from `low` to `high` that holds 95% of them. `subject_observed` and `subject_predicted`
        are each subject's own. `jobs` and `progress` are as in `aifsim.fit`.
        """
        draws = self.group.values() if self.group else self._values()[..., None]
        return predictive.simulate(
            self.scenario, self.free, draws, self.recording, simulations, jobs, progress
        )

    def to_datatree(self) -> xarray.DataTree:
        """A group's `posterior`, `log_likelihood` by subject and `observed_data`, for ArviZ."""
        from aifsim.fitting.group.saving import group_tree

        if not self.group:
            raise DataError("only a group's fit has posterior draws. Fit with group=True.")
        return group_tree(
            self.group, self.settings.spec, self.scenario, self.recording, self.settings.hold_out
        )

    def _blocks(self) -> Iterable[Block]:
        from aifsim.fitting.blocks import fit_blocks

        return fit_blocks(self)

    def __repr__(self) -> str:
        return repr(self.to_frame())
