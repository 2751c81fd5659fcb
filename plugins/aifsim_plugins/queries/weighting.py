"""Likelihood weighting: importance sampling, with forward samples as the proposal."""

import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np
from attrs.validators import ge, le

import aifsim
from aifsim import Answer
from aifsim.toolkit import Array, Network, Request


@attrs.frozen
class SamplingOptions:
    samples: int = attrs.field(default=100_000, validator=[ge(100), le(aifsim.limits.COUNT)])
    seed: int = attrs.field(default=0, validator=ge(0))


def scopes_of(request: Request, network: Network) -> dict[tuple[str, ...], int]:
    """The sets of hidden variables whose cases are counted, and their numbers of cases."""
    hidden = request.hidden
    scopes = [hidden] if request.joint else [(name,) for name in hidden]
    return {scope: math.prod(network.variables[name].size for name in scope) for scope in scopes}


def cases_of(scope: tuple[str, ...], network: Network, rows: dict[str, Array], lanes: int) -> Array:
    """Each sample's case of `scope` as one index, the last variable changing fastest."""
    cases = np.zeros(lanes, np.int64)
    for name in scope:
        cases = cases * network.variables[name].size + rows[name]
    return cases


def never_possible(count: int) -> aifsim.Error:
    return aifsim.ImpossibleError(
        f"none of {count:,} samples agreed with the evidence: it is impossible, or too rare for "
        "this method. Use more samples, or an exact method."
    )


class LikelihoodWeighting(aifsim.Query):
    """Forward samples, each weighed by the probability of the evidence.

        w = Π P(e | its parents in the sample),  over the observed variables e
        P(x | evidence) ≈ p = Σ w·[x] / Σ w          P(evidence) ≈ the mean of w
        standard error = √(Σ w²·([x] − p)²) / Σ w     effective sample size = (Σ w)² / Σ w²

    The sums are over samples, and [x] is 1 in a sample that has x.
    """

    Options = SamplingOptions  # type: ignore[assignment]

    def weighted(
        self, names: Mapping[str, None], evidence: Mapping[str, int]
    ) -> Iterator[tuple[dict[str, Array], Array]]:
        """Samples of `names` and the logs of their weights, a part at a time."""
        return self.model.draw(names, evidence, self.options.samples, self.options.seed)

    def answer(self, request: Request) -> Answer:
        network, count = self.model, self.options.samples
        scopes = scopes_of(request, network)
        relevant = network.ancestors([*request.evidence, *request.targets])
        # Sums of the weights and of their squares, in units of the largest weight so far.
        sums = {scope: np.zeros((2, size)) for scope, size in (scopes | {(): 1}).items()}
        unit = -math.inf
        for rows, logs in self.weighted(relevant, request.evidence):
            if (top := max(unit, logs.max())) == -math.inf:
                continue
            weights, shrink, unit = np.exp(logs - top), math.exp(unit - top), top
            for scope, totals in sums.items():
                cases = cases_of(scope, network, rows, len(logs))
                totals[0] = totals[0] * shrink + np.bincount(cases, weights, totals.shape[1])
                totals[1] = totals[1] * shrink**2 + np.bincount(cases, weights**2, totals.shape[1])
        if unit == -math.inf:
            raise never_possible(count)
        total, squares = sums[()][:, 0]
        posteriors = {scope: sums[scope][0] / total for scope in scopes}
        errors = {
            scope: np.sqrt(np.maximum(sums[scope][1] * (1 - 2 * p) + p**2 * squares, 0)) / total
            for scope, p in posteriors.items()
        }
        return Answer(posteriors, unit + math.log(total / count), errors, float(total**2 / squares))
