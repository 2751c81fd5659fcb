"""A group's evidence, by importance sampling at both levels (Tran and others, 2021).

    evidence = ∫ p(φ) Πᵢ p(choicesᵢ | φ) dφ        p(choicesᵢ | φ) = ∫ Lᵢ(θ) N(θ | φ) dθ

The figures φ are drawn from a mixture fitted to their posterior. For each, every subject's integral
gets draws of its own. Those estimates are unbiased and independent, and so is their product.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.fitting.group.model import GroupModel
from aifsim.fitting.group.residuals import Quadratics, residual_mixtures
from aifsim.fitting.group.sampling import Sample
from aifsim.fitting.group.surrogates import Surrogates
from aifsim.fitting.mixture import Mixture, log_mean_error, log_sum

_ERROR, _ROUNDS = 0.05, 4  # the standard error at which it stops, and the most rounds
_ROUND_DRAWS = 2**14  # for each subject
_FROM_GROUP = 1 / 8  # the share of them that come from the group's prior, which bounds the weights
_CHECKED = 1 / 8  # the share at which the likelihood is evaluated, where a surrogate is close


class Integral(NamedTuple):
    """All that one subject's p(choices | φ) needs, apart from φ and the likelihood."""

    position: int
    design: Array  # (parameter, coefficient)
    quadratic: Quadratics
    proposal: Mixture  # of residuals
    surrogate: Surrogates | None

    def logs(
        self,
        log_likelihood: Callable[[Array], Array],
        figures: Array,
        count: int,
        seed: Sequence[int],
    ) -> Array:
        """Its estimate at each of the (figure, draw) `figures`, from `count` draws of θ."""
        random, size = np.random.default_rng([*seed, self.position]), len(self.design)
        centres, spreads = self.design @ figures[:-size], figures[-size:] ** 2
        proposal = self.proposal
        wide, draws = round(count * _FROM_GROUP), figures.shape[1]
        logits = centres[:, None] + spreads[:, None] * random.standard_normal((size, wide, draws))
        near = random.permutation(proposal.draw((count - wide) * draws, random)).T
        far = self.quadratic.members(centres, spreads, logits, logits=True).residuals
        residuals = np.hstack([far.reshape(size, -1), near])
        members = self.quadratic.members(centres, spreads, residuals)
        odds = (
            proposal.log_density(residuals.T) - members.log_prior + math.log((count - wide) / wide)
        )
        weights = -np.logaddexp(0, odds).reshape(count, draws) - math.log(wide)
        if not self.surrogate:
            return log_sum(weights + log_likelihood(members.shares.T).reshape(count, draws))
        # The surrogate's integral, times the mean of L over it at some draws by their weight.
        guesses, checked = self.surrogate(members.shares[:, None])[0], round(count * _CHECKED)
        total = log_sum(weights := weights + guesses.reshape(count, draws))
        levels = (np.arange(checked)[:, None, None] + random.random(draws)) / checked
        rows = (np.exp(weights - total).cumsum(axis=0)[:-1] <= levels).sum(axis=1)
        picked = (rows * draws + np.arange(draws)).ravel()
        errors = log_likelihood(members.shares.T[picked]) - guesses[picked]
        return np.asarray(total + log_sum(errors.reshape(checked, draws)) - math.log(checked))


class GroupEvidence(NamedTuple):
    log: float
    se: float
    subject_logs: Array  # ln p(a subject's choices | all the others')
    subject_ses: Array


def integrals(model: GroupModel, sample: Sample, seed: int) -> list[Integral]:
    given = model, sample.quadratics, sample.draws.figures, sample.draws.logits
    quadratics, surrogates = sample.quadratics, sample.surrogates
    return [
        Integral(
            k,
            model.design[:, k],
            quadratics.only(np.array([k])),
            mixture,
            surrogates and surrogates.only(k),
        )
        for k, mixture in enumerate(residual_mixtures(*given, np.random.default_rng([seed, 2])))
    ]


def group_evidence(
    model: GroupModel,
    sample: Sample,
    estimate: Callable[[Array, int, Sequence[int]], Array],
    seed: int,
) -> GroupEvidence:
    """`estimate(figures, count, seed)` gives each subject's `Integral.logs`."""
    random, draws = np.random.default_rng([seed, 1]), sample.draws.figures.T
    proposal = Mixture.fitted(draws, 3, len(draws) / 4, random)
    # The errors of the subjects' integrals add up, so a larger group needs more draws for each.
    count = 8 * min(max(2, model.subjects // 8), 128)
    ratios, subjects = np.empty(0), np.empty((model.subjects, 0))
    for done in range(_ROUNDS):
        figures = np.ascontiguousarray(proposal.draw(max(32, _ROUND_DRAWS // count), random).T)
        ratios = np.append(ratios, model.log_prior(figures) - proposal.log_density(figures.T))
        subjects = np.hstack([subjects, estimate(figures, count, (seed, done))])
        weights = ratios + subjects.sum(axis=0)
        if (se := log_mean_error(weights)) < _ERROR:
            break
    total, without = float(log_sum(weights)), log_sum(weights - subjects, axis=1)
    gaps = np.exp(weights - total) - np.exp(weights - subjects - without[:, None])
    return GroupEvidence(
        total - math.log(len(weights)), se, total - without, np.linalg.norm(gaps, axis=1)
    )
