"""Markov chains over a group and its members, by Metropolis within Gibbs.

Subjects are independent given the group, so one call of the likelihood moves them all in every
chain. No step needs a gradient, so any agent will do.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from aifsim.circuits.native import BLOCK
from aifsim.circuits.tape import Array
from aifsim.fitting.group.model import GroupModel
from aifsim.fitting.group.residuals import Members, Quadratics, residual_mixtures
from aifsim.fitting.group.surrogates import Surrogates, close_surrogates
from aifsim.fitting.likelihood import Likelihood
from aifsim.fitting.mixture import Mixture

CHAINS = BLOCK  # as many as cost no more than one
_FIRST_TRIES = 12  # draws from the prior, so that no subject starts in a hopeless place
_FREEDOM = 6.0  # of the t distribution that proposes figures
_ACCEPTANCE = 0.25  # which the sizes of steps are tuned to
_LAPS = 5  # of moves on the surrogates, for each call of the likelihood


class Draw(NamedTuple):
    figures: Array  # (figure, chain)
    logits: Array  # (parameter, subject, chain)
    log_likelihoods: Array  # (subject, chain)

    @classmethod
    def joined(cls, draws: Sequence["Draw"]) -> "Draw":
        """With a last axis over all the draws of all chains, of which the chain changes fastest."""
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*draws, strict=True)))


def _log_t(points: Array) -> Array:
    """Of the standard t distribution over the first axis, but for a constant."""
    return np.asarray(-(_FREEDOM + len(points)) / 2 * np.log(_FREEDOM + (points**2).sum(axis=0)))


class Chains:
    """They start far apart. While `tuning` is above 0 the steps adapt, and draws do not count."""

    def __init__(self, model: GroupModel, likelihood: Likelihood, seed: int) -> None:
        self.model, self._random = model, np.random.default_rng(seed)
        self._lanes = np.arange(model.subjects).repeat(CHAINS)
        evaluate = likelihood.of(self._lanes)

        def log_likelihoods(shares: Array) -> Array:
            return evaluate(shares.reshape(model.size, -1).T).reshape(-1, CHAINS)

        self._log_likelihoods: Callable[[Array], Array] = log_likelihoods
        self._shape = model.size, model.subjects, CHAINS
        roots = np.sqrt(model.priors.spread * self._random.uniform(0.7, 2, (model.size, CHAINS)))
        noise = self._random.standard_normal((len(model.scales), CHAINS))
        self._set_figures(np.concatenate([model.scales * noise * 0.7, roots]))
        self.quadratics = Quadratics.flat(model)
        self._by_lane = self.quadratics.only(self._lanes)
        self._members = self._at(self._random.standard_normal(self._shape))
        self._heights = self._log_likelihoods(self._members.shares)
        self.tuning = 1.0
        self._strides = np.full((model.subjects, 1), 0.5)
        self._reach, self._middle = 0.1, self.figures.mean(axis=1, keepdims=True)
        self._root: Array = np.eye(len(self.figures))
        self._whitener = self._root
        self._archive: Array | None = None
        self._mixtures = Mixture.spherical(np.zeros((model.subjects, 1, model.size)))
        self.surrogates: Surrogates | None = None
        self._in_turn = itertools.cycle([self._from_group, self._walk, self._carry, self._jump])
        for _ in range(_FIRST_TRIES):
            self._from_group(whole=True)

    @property
    def draw(self) -> Draw:
        return Draw(self.figures, self._members.logits, self._heights)

    def sweep(self) -> None:
        self._afresh()
        self._regroup()
        if self.surrogates:
            self._roam(self.surrogates)
            next(self._in_turn)()  # for the places where the surrogates are wrong
            return
        self._walk()
        self._carry()
        self._from_group()
        self._afresh()
        self._regroup()
        self._jump()
        self._carry()

    def adapt(self, draws: Draw) -> None:
        """Fits the proposals to some earlier `draws`, which are joined."""
        figures = draws.figures
        self._middle = figures.mean(axis=1, keepdims=True)
        covariance = np.cov(figures)
        self._root = np.linalg.cholesky(covariance + np.diag(0.02 * covariance.diagonal() + 1e-12))
        self._whitener = np.linalg.inv(self._root)
        self._archive = draws.logits
        self.quadratics = Quadratics.fitted(draws.logits.transpose(1, 2, 0), draws.log_likelihoods)
        self._by_lane = self.quadratics.only(self._lanes)
        self._members = self._at(self._members.logits, logits=True)

    def fit_members(self, draws: Draw) -> None:
        """Fits each subject's proposal and surrogate to joined `draws`. `adapt` is quicker."""
        given = self.model, self.quadratics, draws.figures, draws.logits
        self._mixtures = Mixture.stacked(list(residual_mixtures(*given, self._random)))
        self.surrogates = close_surrogates(special.expit(draws.logits), draws.log_likelihoods)

    def _regroup(self) -> None:
        """Moves the figures, with the members where they are. It needs no likelihood."""
        self._set_figures(self.model.redrawn(self.figures, self._members.logits, self._random))
        self._members = self._at(self._members.logits, logits=True)

    def _set_figures(self, figures: Array) -> None:
        self.figures, self._log_prior = figures, self.model.log_prior(figures)
        self._centres, self._spreads = self.model.centres(figures), self.model.spreads(figures)

    def _at(self, given: Array, logits: bool = False) -> Members:
        return self._by_lane.members(self._centres, self._spreads, given, logits)

    def _take(self, taken: Array, members: Members, heights: Array) -> None:
        pairs = zip(members, self._members, strict=True)
        self._members = Members(*(np.where(taken, new, old) for new, old in pairs))
        self._heights = np.where(taken, heights, self._heights)

    def _offer(self, members: Members, bias: Array | float = 0.0) -> Array:
        """Each subject takes its proposal or not. `bias` is ln q(new | old) − ln q(old | new)."""
        heights = self._log_likelihoods(members.shares)
        loss = self._heights - heights + self._members.log_prior - members.log_prior + bias
        self._take(taken := loss < self._random.standard_exponential(loss.shape), members, heights)
        return np.asarray(taken)

    def _afresh(self) -> None:
        """From a fit to the subject's own posterior, whatever the present values."""
        new, old = (
            self._mixtures.draw_each(CHAINS, self._random),
            self._members.residuals.transpose(1, 2, 0),
        )
        logs = self._mixtures.log_density(np.concatenate([new, old], axis=1))
        self._offer(self._at(new.transpose(2, 0, 1)), logs[:, :CHAINS] - logs[:, CHAINS:])

    def _walk(self) -> None:
        """A random walk, by steps of many sizes, since a ridge may narrow."""
        strides = self._strides * np.exp(0.7 * self._random.standard_normal(self._shape[1:]))
        step = strides * self._random.standard_normal(self._shape)
        taken = self._offer(self._at(self._members.residuals + step))
        if self.tuning:
            self._strides *= np.exp(self.tuning * (taken.mean(axis=1, keepdims=True) - _ACCEPTANCE))

    def _from_group(self, whole: bool = False) -> None:
        """Some of the parameters from the group's prior, which reaches the flat tails."""
        share = 1.0 if whole else 1.5 / self.model.size
        drawn = self._centres + self._spreads[:, None] * self._random.standard_normal(self._shape)
        logits = np.where(self._random.random(self._shape) < share, drawn, self._members.logits)
        members = self._at(logits, logits=True)
        self._offer(members, members.log_prior - self._members.log_prior)

    def _jump(self) -> None:
        """By the difference of two earlier draws, which can lead from one mode to another."""
        if self._archive is not None:
            ones, others = self._random.integers(self._archive.shape[2], size=(2, CHAINS))
            step = self._archive.take(ones, axis=2) - self._archive.take(others, axis=2)
            step *= np.exp(0.5 - 2 * self._random.random(self._shape[1:])).clip(max=1)
            self._offer(self._at(self._members.logits + step, logits=True))

    def _carry(self) -> None:
        """Moves the figures, with the members at their residuals.

        It is Crank and Nicolson's proposal, about a t distribution fitted to earlier draws. At a
        small reach that is a random walk, and at 1 a fresh draw.
        """
        model, random = self.model, self._random
        reach = np.minimum(1, self._reach * np.exp(0.5 * random.standard_normal(CHAINS)))
        old = self._whitener @ (self.figures - self._middle)
        variances = (_FREEDOM + (old * old).sum(axis=0)) / random.chisquare(
            _FREEDOM + len(old), CHAINS
        )
        new = np.sqrt(1 - reach**2) * old + reach * np.sqrt(variances) * random.standard_normal(
            old.shape
        )
        figures = self._middle + self._root @ new
        members = self._by_lane.members(
            model.centres(figures), model.spreads(figures), self._members.residuals
        )
        heights = self._log_likelihoods(members.shares)
        loss = (self._heights - heights + self._members.log_prior - members.log_prior).sum(axis=0)
        loss += self._log_prior - model.log_prior(figures) + _log_t(new) - _log_t(old)
        self._take(taken := loss < self._random.standard_exponential(CHAINS), members, heights)
        self._set_figures(np.where(taken, figures, self.figures))
        if self.tuning:
            self._reach = min(3.0, self._reach * np.exp(self.tuning * (taken.mean() - _ACCEPTANCE)))

    def _roam(self, surrogates: Surrogates) -> None:
        """Many moves on the surrogates, and one test of where they lead.

        The test is right because their order reads the same backwards.
        """
        trial = copy.copy(self)
        trial._log_likelihoods, trial.tuning = surrogates, 0.0
        trial._heights = before = surrogates(self._members.shares)
        trial._carry()
        for _ in range(_LAPS):
            trial._afresh()
            trial._carry()
        heights = self._log_likelihoods(trial._members.shares)
        loss = (self._heights - before - heights + trial._heights).sum(axis=0)
        taken = loss < self._random.standard_exponential(CHAINS)
        self._take(taken, trial._members, heights)
        self._set_figures(np.where(taken, trial.figures, self.figures))
