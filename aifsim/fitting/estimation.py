"""Finds each subject's best parameters, and says how far to trust them."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording, is_missing
from aifsim.errors import ImpossibleError
from aifsim.fitting.evidence import evidence
from aifsim.fitting.likelihood import Likelihood
from aifsim.fitting.parameters import Free
from aifsim.fitting.search import Climbs, refined, search
from aifsim.fitting.together import LogDensity, together
from aifsim.simulation.scoring import IMPOSSIBLE

Result = TypeVar("Result")
# As shares of a parameter's range.
_CURVATURE_STEP, _AT_BOUND = 1e-4, 1e-8
_FLAT = 1.0  # a curvature below this puts the standard error beyond the whole range
_NOTICEABLE = 1e-3  # nats lost in moving a tenth of the range from a bound
_PROBES = np.array([0.01, 0.3, 0.7, 0.99])  # shares at which a parameter is tried for any effect
_SETTLED, _JAGGED = 0.005, 0.5  # nats that a further step may still promise; the same under jumps


@attrs.frozen
class Estimate:
    value: float
    se: float | None  # None at a bound, or where the choices do not identify it
    at_bound: bool
    identified: bool
    low: float  # 95% of the posterior lies between these
    high: float
    idle: bool = attrs.field(default=False, kw_only=True)  # if no value changes the likelihood


@attrs.frozen
class HeldOut:
    """The choices that a fit was not shown."""

    log_likelihood: float
    chance: float
    choices: int


@attrs.frozen(eq=False)
class SubjectFit:
    estimates: dict[str, Estimate]
    log_likelihood: float
    bic: float
    log_evidence: float
    log_evidence_se: float
    chance: float  # the log likelihood of choosing at random among the possible actions
    choices: int
    missed: int  # responses
    converged: bool
    log_probabilities: Array  # of the choice at each tick; 0 where none was made
    held_out: HeldOut | None = None

    @property
    def probabilities(self) -> Array:
        return np.asarray(np.exp(self.log_probabilities))

    @property
    def warnings(self) -> list[str]:
        notes = [
            f"{name} is at a bound"
            for name, e in self.estimates.items()
            if e.at_bound and e.identified
        ]
        notes += [
            f"{name} is not identified" for name, e in self.estimates.items() if not e.identified
        ]
        notes += [f"{name} has no effect at all" for name, e in self.estimates.items() if e.idle]
        return notes + ["did not converge"] * (not self.converged)


@attrs.frozen(eq=False)
class Posterior:
    """What one subject's choices say of the parameters."""

    shares: Array
    estimates: dict[str, Estimate] = attrs.Factory(dict)
    log_evidence: float | None = None  # None if nothing is free, so that it is the likelihood
    log_evidence_se: float = 0.0
    converged: bool = True


def _derivatives(
    density: LogDensity, point: Array, inner: Array, steps: Array
) -> tuple[Array, Array]:
    """The gradient, and minus the Hessian, over the `inner` parameters, by central differences."""
    moves, steps = np.diag(steps)[inner], steps[inner]
    signs = np.array(list(itertools.product((1, -1), repeat=2)))[:, :, None, None, None]
    points = point + signs[:, 0] * moves[:, None] + signs[:, 1] * moves
    heights = density(points.reshape(-1, len(point))) if len(steps) else np.zeros(0)
    both, one, other, neither = heights.reshape(4, len(steps), len(steps))
    curvature = (one + other - both - neither) / (4 * np.outer(steps, steps))
    return (both - neither).diagonal() / (4 * steps), curvature


def _idle(density: LogDensity, free: list[Free], point: Array) -> Array:
    """Whether each parameter leaves the likelihood as it is, at `point` and in mid-range alike."""
    size, bases = len(free), np.stack([point, np.full(len(free), 0.5)])
    moved = np.where(np.eye(size, dtype=bool), _PROBES[:, None, None, None], bases[:, None])
    shares = np.concatenate([bases, moved.reshape(-1, size)])
    priors = sum(p.log_prior(column) for p, column in zip(free, shares.T, strict=True))
    with np.errstate(invalid="ignore"):  # a prior may have no density at a probe
        logs = density(shares) - priors
        changes = logs[2:].reshape(-1, 2, size) - logs[:2, None]
    return np.asarray((np.abs(changes) < 1e-9).all(axis=(0, 1)))


def _posterior(
    free: list[Free], starts: int | None, seed: Sequence[int], smooth: bool, density: LogDensity
) -> Posterior:
    """se = √diag(H⁻¹), where H is the curvature at the mode, over the parameters not at a bound."""
    optima = search(Climbs(density, len(free)), starts)
    integral, point = evidence(density, optima, np.random.default_rng(seed)), optima.shares[0]
    if density(integral.highest[None])[0] > optima.heights[0]:
        point = refined(density, integral.highest)
    bound = np.minimum(point, 1 - point) < _AT_BOUND
    room = np.minimum(point, 1 - point)
    if smooth:  # near a bound a parameter may act on a scale as small as its own
        steps = np.minimum(_CURVATURE_STEP, room / 50)
    else:  # the steps span about a standard error, which is wide beside the jumps
        steps = np.minimum(np.ptp(integral.interval, axis=0) / 6, room / 2.5)
    gradient, curvature = _derivatives(density, point, ~bound, steps)
    values, vectors = np.linalg.eigh(curvature)
    variances, flatness = np.zeros((2, len(free)))
    variances[~bound] = (vectors**2 / np.maximum(values, _FLAT)).sum(axis=1)
    flatness[~bound] = (vectors**2 * (values < _FLAT)).sum(axis=1)  # its share of flat directions
    inwards = density(
        point + np.eye(len(free) + 1, len(free), -1) * np.where(point < 0.5, 0.1, -0.1)
    )
    identified = np.where(bound, inwards[0] - inwards[1:] > _NOTICEABLE, flatness < 0.02)
    promised = ((gradient @ vectors) ** 2 / np.maximum(np.abs(values), _FLAT)).sum() / 2
    idle = _idle(density, free, point)
    estimates = {
        p.name: Estimate(
            float((p.low, p.high)[round(point[k])] if bound[k] else p.value(point[k])),
            math.sqrt(variances[k]) * (p.high - p.low) if identified[k] and not bound[k] else None,
            bool(bound[k]),
            bool(identified[k]),
            *map(float, p.value(integral.interval[:, k])),
            idle=bool(idle[k]),
        )
        for k, p in enumerate(free)
    }
    converged = bool(promised < (_SETTLED if smooth else _JAGGED))
    return Posterior(point, estimates, integral.log, integral.se, converged)


def for_each_subject(
    likelihood: Callable[[Array, Array], Array],
    free: list[Free],
    tasks: Sequence[Callable[[LogDensity], Result]],
) -> list[Result]:
    """Gives task k the log of subject k's likelihood times the prior, as a density over shares."""

    def heights(subjects: list[int], points: list[Array]) -> list[Array]:
        counts, shares = np.array([len(each) for each in points]), np.concatenate(points)
        logs = likelihood(np.repeat(subjects, counts), shares)
        logs = sum((p.log_prior(column) for p, column in zip(free, shares.T, strict=True)), logs)
        return np.split(logs, counts.cumsum()[:-1])

    return together(tasks, heights)


def choices_made(recording: Recording) -> Array:
    """Whether a choice was recorded at each tick."""
    return np.asarray(~is_missing(recording.actions).any(axis=1))


def subject_seed(recording: Recording, subject: str, seed: int) -> list[int]:
    """It follows the choices, so that a subject's result does not depend on who else is fitted."""
    return [seed, zlib.crc32(recording.actions[recording.span(subject)].tobytes())]


def posteriors(likelihood: Likelihood, starts: int | None, seed: int) -> list[Posterior]:
    """For each subject: the maximum of ln L(θ) + ln p(θ), and the evidence ∫ L(θ) p(θ) dθ."""
    free, recording = likelihood.free, likelihood.recording
    if not free:
        return [Posterior(np.zeros(0))] * len(recording.subjects)
    seeds = (subject_seed(recording, subject, seed) for subject in recording.subjects)
    tasks = [functools.partial(_posterior, free, starts, each, likelihood.smooth) for each in seeds]
    return for_each_subject(likelihood, free, tasks)


def subject_fits(
    likelihood: Likelihood, found: Sequence[Posterior], shown: Recording
) -> dict[str, SubjectFit]:
    """Scores each subject's choices at the estimates. Those past the ticks `shown` are held out."""
    recording, fits = likelihood.recording, {}
    scores = likelihood.scores(np.array([posterior.shares for posterior in found]))
    made, missed = choices_made(recording), recording.missed
    for name, posterior, (logs, chance) in zip(recording.subjects, found, scores, strict=True):
        span = recording.span(name)
        for tick in np.flatnonzero(logs <= IMPOSSIBLE)[:1]:
            raise ImpossibleError(
                f"{recording.place(span.start + tick + recording.acts_first)}: the agent never "
                "makes this choice. Check `allowed`, the habits and the planner, or give it a "
                "`lapse`."
            )
        cut = shown.span(name).stop - span.start
        fitted, rest = (
            HeldOut(float(logs[part].sum()), float(chance[part].sum()), int(made[span][part].sum()))
            for part in (slice(cut), slice(cut, None))
        )
        total = fitted.log_likelihood
        fits[name] = SubjectFit(
            posterior.estimates,
            total,
            len(likelihood.free) * math.log(fitted.choices) - 2 * total,
            total if posterior.log_evidence is None else posterior.log_evidence,
            posterior.log_evidence_se,
            fitted.chance,
            fitted.choices,
            int(missed[span].sum()),
            posterior.converged,
            logs,
            rest if rest.choices else None,
        )
    return fits
