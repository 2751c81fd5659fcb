"""A group's posterior and evidence, against quadrature and against Stan."""

import json

import numpy as np
import pandas
import pytest
from scipy import special, stats

import aifsim
from aifsim.fitting.group import chains, sampling
from aifsim.fitting.group.residuals import Quadratics
from aifsim.fitting.group.surrogates import Surrogates, close_surrogates
from support import close

# Each subject tosses a coin, whose log odds are the free parameter's own logit.
COIN = {
    "parameters": {"bias": 0.5},
    "fit": {"bias": {"range": [0, 1]}},
    "controls": {"side": {"values": [0, 1], "habit": ["rest", "bias"]}},
    "data": {"order": "observe-act"},
    "agent": {"choice": "sample"},
}


def tosses(heads, counts, **columns):
    frames = [
        pandas.DataFrame({"subject": k, "side": np.arange(count) < own}).astype(int)
        for k, (own, count) in enumerate(zip(heads, counts, strict=True))
    ]
    frame = pandas.concat(frames, ignore_index=True)
    return frame.assign(
        **{name: np.array(cells)[frame["subject"]] for name, cells in columns.items()}
    )


def by_quadrature(heads, counts, shifted, scales=(1.5, 1, 1)):
    """The figures' grids, ln p(figures) of each cell, and each subject's ln p(choices | them)."""
    step = np.array([0.1, 0.1, 0.04]) * scales / np.array([1.5, 1, 1])
    axes = (
        np.arange(-45, 45) * step[0],
        np.arange(-36, 37) * step[1],
        (np.arange(100) + 0.5) * step[2],
    )
    priors = [
        stats.norm.logpdf(a, 0, s) + np.log(h) for a, s, h in zip(axes, scales, step, strict=True)
    ]
    if not any(shifted):
        axes, priors[1] = (axes[0], np.zeros(1), axes[2]), np.zeros(1)
    logits, found = np.linspace(-14, 14, 1401), []
    centres = np.linspace(-9, 9, 361)
    kernels = special.softmax(
        -0.5 * ((logits - centres[:, None]) / axes[2][:, None, None]) ** 2, axis=2
    )
    for own, count, shift in zip(heads, counts, shifted, strict=True):
        likelihood = special.expit(logits) ** own * special.expit(-logits) ** (count - own)
        table = np.log(kernels @ likelihood + 1e-300)
        wanted = axes[0][:, None] + shift * axes[1]
        found.append(np.stack([np.interp(wanted, centres, row) for row in table], axis=2))
    log_prior = priors[0][:, None, None] + priors[1][:, None] + priors[2] + np.log(2)
    return np.meshgrid(*axes, indexing="ij"), log_prior, np.array(found)


def too_steep(shares, heights):
    """Surrogates that would give another posterior, were they not corrected."""
    return Surrogates.fitted(shares, 1.2 * heights + 2 * shares[0])


UNEVEN = [3, 30, 17, 0, 9, 12], [20, 40, 20, 5, 10, 60], [0] * 6, (1.5, 1, 1)


@pytest.mark.parametrize(
    ("heads", "counts", "shifted", "scales", "surrogates"),
    [
        (*UNEVEN, too_steep),
        (*UNEVEN, lambda shares, heights: None),
        ([100, 101, 99, 98, 102, 100, 100, 97], [200] * 8, [0] * 8, (1.5, 1, 1), None),  # no spread
        ([1, 2], [3, 2], [0, 0], (1.5, 1, 1), None),  # hardly any data
        ([5, 8, 6, 15, 17, 12], [20] * 6, [0, 0, 0, 1, 1, 1], (1.0, 0.5, 0.7), None),
    ],
)
def test_a_one_parameter_model_against_quadrature(
    heads, counts, shifted, scales, surrogates, monkeypatch
):
    if surrogates:
        monkeypatch.setattr(chains, "close_surrogates", surrogates)
    priors = dict(zip(("mean", "effect", "spread"), scales, strict=True))
    loaded = aifsim.load(COIN).with_overrides({"fit.group": priors})
    frame = tosses(heads, counts, kind=np.array(["control", "patient"])[shifted])
    effects = {"bias": "kind"} if any(shifted) else None
    fit = aifsim.fit(loaded, frame, group=True, effects=effects, ess=1500)
    grids, log_prior, subjects = by_quadrature(heads, counts, shifted, scales)
    joint = log_prior + subjects.sum(axis=0)
    total, weights = special.logsumexp(joint), special.softmax(joint)
    found = fit.group.summary()["bias"]
    figures = found["mean"], found["effects"].get("kind=patient"), found["spread"]
    for summary, grid in zip(figures, grids, strict=True):
        if summary:
            mean = (weights * grid).sum()
            sd = np.sqrt((weights * (grid - mean) ** 2).sum())
            assert abs(summary.mean - mean) < 0.1 * sd and abs(summary.sd / sd - 1) < 0.1
            assert summary.ess >= 1500 and summary.r_hat < 1.01
    totals = fit.totals()
    assert abs(totals["log_evidence"] - total) < 0.02 + 3 * totals["log_evidence_se"] < 0.2
    given_the_others = [total - special.logsumexp(joint - own) for own in subjects]
    close([each.log_evidence for each in fit.subjects.values()], given_the_others, 0.25)


def test_the_delta_rule_against_stan(shared):
    folder = shared / "choices"
    stan = json.loads((folder / "posteriors.json").read_text())["delta"]
    fit = aifsim.fit(folder / "delta.toml", folder / "bandit2arm_exampleData.txt", group=True)
    for name, figures in fit.group.summary().items():
        for key, theirs in stan["group"][name].items():
            close(figures[key].mean, theirs["mean"], 0.15 * theirs["sd"])
            close(figures[key].sd, theirs["sd"], 0.1 * theirs["sd"])
    for subject, theirs in stan["subjects"].items():
        for name, estimate in fit.subjects[subject].estimates.items():
            close([estimate.value, estimate.se], theirs[name], 0.2 * estimate.se)


def test_the_truth_falls_anywhere_among_the_draws_alike():
    """Simulation-based calibration, in short. The benchmarks have it in full."""
    random, ranks = np.random.default_rng(0), []
    for _ in range(12):
        truth = np.array([1.5 * random.normal(), abs(random.normal())])
        heads = random.binomial(15, special.expit(truth[0] + truth[1] * random.normal(size=8)))
        figures = aifsim.fit(COIN, tosses(heads, [15] * 8), group=True, jobs=1).group.figures
        ranks += list((figures < truth[:, None]).mean(axis=1))
    assert stats.kstest(ranks, "uniform").pvalue > 0.05


def test_residuals_are_those_of_the_normal_posterior():
    random = np.random.default_rng(0)
    factor, slope, centre, residuals = (
        random.normal(size=s) for s in ((4, 2), (4, 1), (4, 1), (4, 5))
    )
    curvature, spread = 30 * factor @ factor.T, np.array([[1e-4], [0.3], [1], [20]])
    quadratic = Quadratics(curvature.reshape(-1, 1), slope)
    members = quadratic.members(centre, spread, residuals)
    root = np.linalg.cholesky(precision := curvature + np.diag(spread[:, 0] ** -2))
    logits = np.linalg.solve(precision, slope + centre / spread**2) + np.linalg.solve(
        root.T, residuals
    )
    close(members.logits, logits)
    close(
        members.log_prior,
        stats.norm.logpdf(logits, centre, spread).sum(0) - np.log(root.diagonal()).sum(),
        1e-6,
    )
    close(quadratic.members(centre, spread, logits, logits=True).residuals, residuals, 1e-6)


def test_surrogates_are_used_only_where_they_are_close():
    random = np.random.default_rng(0)
    shares, new = random.random((2, 3, 4, 800))

    def smooth(x):
        return np.arange(1, 5)[:, None] * (x[0] * x[1] ** 2 - 9 * (x[2] - 0.3) ** 2)

    errors = close_surrogates(shares, smooth(shares))(0.1 + 0.8 * new) - smooth(0.1 + 0.8 * new)
    assert np.ptp(errors, axis=1).max() < 1e-3
    rough = smooth(shares) + np.eye(4, 1) * np.sin(99 * shares[0])
    assert close_surrogates(shares, rough) is None


def test_the_seed_alone_sets_the_draws():
    frame = tosses(range(3, 23), range(25, 85, 3))
    one, two, other = (
        aifsim.fit(aifsim.load(COIN, {"run.seed": seed}), frame, group=True, jobs=jobs)
        for seed, jobs in ((1, 1), (1, 2), (2, 1))
    )
    pandas.testing.assert_frame_equal(one.to_frame(), two.to_frame(), check_exact=True)
    assert one.group.summaries == two.group.summaries != other.group.summaries
    assert one.totals() == two.totals()


def test_chains_that_disagree_give_no_result(monkeypatch):
    """The choices fix the size of `bias` − ½, not its sign. A narrow spread ties the subjects."""
    monkeypatch.setattr(sampling, "_MOST_WARM_UP", 500)
    changes = {
        "controls.side.habit": ["rest", "0.02 + 3.8 * (bias - 0.5) ** 2"],
        "fit.group.spread": 0.02,
    }
    with pytest.raises(aifsim.ConvergenceError, match="the mean of bias has an R-hat of"):
        aifsim.fit(aifsim.load(COIN, changes), tosses([200] * 10, [400] * 10), group=True)
