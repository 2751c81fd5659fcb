"""A group's posterior draws, and what they come to."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas
from scipy import special

from aifsim.circuits.tape import Array
from aifsim.display import Block, displayed
from aifsim.fitting.estimation import Estimate, Posterior
from aifsim.fitting.group.evidence import GroupEvidence
from aifsim.fitting.group.model import GroupModel
from aifsim.fitting.group.sampling import Sample, arviz, by_chain, diagnose
from aifsim.fitting.parameters import Free

if TYPE_CHECKING:
    import xarray

_INTERVAL = [0.025, 0.975]
_NODES = 41  # of the Gauss-Hermite rule over the members of a group
_SUBJECT_R_HAT = 1.1  # above this a subject's own draws are flagged


@attrs.frozen
class Summary:
    """Of one figure's draws. 95% of them lie from `low` to `high`."""

    mean: float
    sd: float
    low: float
    high: float
    ess: float
    r_hat: float


def figure_names(model: GroupModel, free: list[Free]) -> list[str]:
    return [
        *(f"the mean of {parameter.name}" for parameter in free),
        *(f"the effect of {term.name} on {free[term.parameter].name}" for term in model.terms),
        *(f"the spread of {parameter.name}" for parameter in free),
    ]


@displayed
@attrs.frozen(eq=False, repr=False, slots=False)
class Group:
    """A fit's `group`: the posterior of the means, effects and spreads, on the logit scale."""

    model: GroupModel
    free: list[Free]
    sample: Sample
    evidence: GroupEvidence
    truth: Array | None = None  # the `figures` that a simulated group had

    @functools.cached_property
    def figures(self) -> Array:
        """(figure, draw): the means, the effects in the order of `model.terms`, the spreads."""
        figures = self.sample.draws.figures
        return np.vstack([figures[: -self.model.size], self.model.spreads(figures)])

    @functools.cached_property
    def summaries(self) -> list[Summary]:
        """Of each of the `figures`."""
        draws = self.figures
        columns = (
            draws.mean(axis=1),
            draws.std(axis=1, ddof=1),
            *np.quantile(draws, _INTERVAL, axis=1),
        )
        return [Summary(*row) for row in np.column_stack([*columns, *diagnose(draws)]).tolist()]

    def summary(self) -> dict[str, dict[str, Any]]:
        """By parameter: its "mean" and "spread", and its "effects" by term. Each is a `Summary`."""
        return self.by_parameter(self.summaries)

    def by_parameter(self, each: Sequence[Any]) -> dict[str, dict[str, Any]]:
        """`each` has an item for each of the `figures`. They are nested as in `summary`."""
        size = self.model.size
        found: list[dict[str, Any]] = [
            {"mean": mean, "spread": spread, "effects": {}}
            for mean, spread in zip(each[:size], each[-size:], strict=True)
        ]
        for term, effect in zip(self.model.terms, each[size:-size], strict=True):
            found[term.parameter]["effects"][term.name] = effect
        return {parameter.name: own for parameter, own in zip(self.free, found, strict=True)}

    def on_own_scales(self, figures: Array) -> dict[tuple[str, str, str], Array]:
        """What (figure, draw) `figures` come to, by the index of `to_frame`."""
        nodes, weights = special.roots_hermitenorm(_NODES)
        weights, found = weights / weights.sum(), {}
        for parameter, own in zip(self.free, self.by_parameter([*figures]).values(), strict=True):
            name, mean = parameter.name, own["mean"]
            found[name, "typical", ""] = typical = parameter.value(special.expit(mean))
            members = parameter.value(special.expit(mean + np.outer(nodes, own["spread"])))
            found[name, "spread", ""] = np.sqrt(weights @ (members - weights @ members) ** 2)
            for term, effect in own["effects"].items():
                found[name, "effect", term] = (
                    parameter.value(special.expit(mean + effect)) - typical
                )
        return found

    def to_frame(self) -> pandas.DataFrame:
        """The posterior on each parameter's own scale, by parameter, figure and term.

        "typical" is the value of the median subject for whom every x is 0, and "spread" is the
        standard deviation among such subjects. An "effect" is the change in the typical value when
        its x is 1. 95% of the draws lie from `low` to `high`, and the share `positive` above 0.
        """
        found = self.on_own_scales(self.figures)
        draws = np.array([*found.values()])
        low, high = np.quantile(draws, _INTERVAL, axis=1)
        columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
        columns |= {"low": low, "high": high, "positive": (draws > 0).mean(axis=1)}
        if self.truth is not None:
            columns["truth"] = np.concatenate([*self.on_own_scales(self.truth[:, None]).values()])
        index = pandas.MultiIndex.from_tuples([*found], names=["parameter", "figure", "term"])
        return pandas.DataFrame(columns, index)

    def _blocks(self) -> Iterable[Block]:
        from aifsim.fitting.blocks import group_blocks

        return group_blocks(self)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def values(self) -> Array:
        """(parameter, subject, draw), on the parameters' own scales."""
        pairs = zip(self.free, self.sample.draws.logits, strict=True)
        return np.array([parameter.value(special.expit(logits)) for parameter, logits in pairs])

    def subject_posteriors(self) -> list[Posterior]:
        """Each subject's estimate is a posterior mean, and its error a standard deviation."""
        found = []
        for k, logits in enumerate(self.sample.draws.logits.swapaxes(0, 1)):
            shares = special.expit(logits)
            estimates = {}
            for parameter, own in zip(self.free, shares, strict=True):
                values = parameter.value(own)
                interval = np.quantile(values, _INTERVAL).tolist()
                moments = float(values.mean()), float(values.std(ddof=1))
                estimates[parameter.name] = Estimate(*moments, False, True, *interval)
            evidence = self.evidence.subject_logs[k].item(), self.evidence.subject_ses[k].item()
            found.append(Posterior(shares.mean(axis=1), estimates, *evidence, _agree(shares)))
        return found

    def datasets(self, subjects: list[str]) -> dict[str, xarray.Dataset]:
        """The groups "posterior" and "log_likelihood", and the terms' x as "constant_data"."""
        import xarray

        size, names = self.model.size, [parameter.name for parameter in self.free]

        def variable(joined: Array, *axes: str) -> xarray.Variable:
            labelled = xarray.Variable((*axes, "chain", "draw"), by_chain(joined))
            return labelled.transpose("chain", "draw", ...)

        posterior = {
            "mean": variable(self.figures[:size], "parameter"),
            "spread": variable(self.figures[-size:], "parameter"),
            "value": variable(self.values().swapaxes(0, 1), "subject", "parameter"),
        }
        chains, draws = by_chain(self.figures[0]).shape
        coords: dict[str, Any] = {"chain": range(chains), "draw": range(draws), "subject": subjects}
        labels = {"parameter": names}
        if terms := self.model.terms:
            posterior["effect"] = variable(self.figures[size:-size], "term")
            labels["term"] = [f"{names[term.parameter]}: {term.name}" for term in terms]
        choices = variable(self.sample.draws.log_likelihoods, "subject")
        found = {
            "posterior": xarray.Dataset(posterior, coords | labels),
            "log_likelihood": xarray.Dataset({"choices": choices}, coords),
        }
        if terms:
            x = ("term", "subject"), [term.values for term in terms]
            axes = {"term": labels["term"], "subject": subjects}
            found["constant_data"] = xarray.Dataset({"x": x}, axes)
        return found


def _agree(draws: Array) -> bool:
    """Whether the chains of each row have about one mean."""
    return bool((arviz().rhat(by_chain(draws), method="split") < _SUBJECT_R_HAT).all())
