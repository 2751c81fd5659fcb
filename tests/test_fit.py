"""Fitting, against a likelihood written out by hand."""

import numpy as np
import pandas
import pytest
from scipy import optimize, special, stats
from scipy.special import log_softmax, logsumexp

import aifsim
from aifsim.fitting import search
from aifsim.fitting.evidence import evidence
from aifsim.fitting.likelihood import Likelihood, read_choices
from aifsim.fitting.parameters import Free, read_free
from oracles import novelty
from support import FAULTS, SPECS, answer, bit, close, output, spec

FREE = {"forgetting": (0.0, 0.8), "precision": (0.1, 12.0)}
BANDIT = spec("bandit", {"parameters.trials": 80})


@pytest.fixture(scope="module")
def choices():
    """A row a trial, as an experimenter keeps it: uneven lengths, and some missed responses."""
    results = aifsim.run(BANDIT, "forgetting", runs=3)["forgetting"]
    arms = results["actions/arm"].values[:, ::2]
    outcomes = results["observations/outcome"].values[:, 1::2]
    frames = [
        pandas.DataFrame(
            {
                "who": name,
                "arm": np.array(["left", "right"])[arms[k]],
                "outcome": np.array(["win", "loss"])[outcomes[k]],
            }
        )[:length]
        for k, (name, length) in enumerate({"s01": 80, "s02": 55, "s03": 70}.items())
    ]
    frame = pandas.concat(frames, ignore_index=True)
    frame.loc[[0, 17, 100], ["arm", "outcome"]] = None
    return frame


def log_likelihood(rows, forgetting, precision):
    counts, total = np.ones((2, 2)), 0.0
    for arm, outcome in rows[["arm", "outcome"]].dropna().itertuples(index=False):
        scores = 2 * counts[:, 0] / counts.sum(axis=1) + novelty(counts)
        total += log_softmax(precision * scores)[int(arm == "right")]
        counts = 1 + (1 - forgetting) * (counts - 1)
        counts[int(arm == "right"), int(outcome == "loss")] += 1
    return total


def test_the_optimum_its_errors_and_its_evidence(choices):
    found = aifsim.fit(BANDIT, choices, FREE, by="who", order="act-observe")
    for name, rows in choices.groupby("who"):
        fit, made = found.subjects[name], rows["arm"].count()
        best = optimize.minimize(
            lambda x, rows=rows: -log_likelihood(rows, *x),
            [0.1, 3],
            method="Nelder-Mead",
            bounds=list(FREE.values()),
            options={"xatol": 1e-6, "fatol": 1e-9},
        )
        close([e.value for e in fit.estimates.values()], best.x, 2e-3)
        close([fit.log_likelihood, fit.bic], [-best.fun, 2 * np.log(made) + 2 * best.fun], 1e-5)
        assert fit.choices == made and not fit.warnings
    steps = np.diag([1e-3, 1e-2])
    curvature = [
        [
            sum(
                a * b * -log_likelihood(rows, *(best.x + a * u + b * v))
                for a in (1, -1)
                for b in (1, -1)
            )
            / (4 * u.sum() * v.sum())
            for u in steps
        ]
        for v in steps
    ]
    np.testing.assert_allclose(
        [e.se for e in fit.estimates.values()],
        np.sqrt(np.diag(np.linalg.inv(curvature))),
        rtol=0.01,
    )
    grid = [
        log_likelihood(rows, f, p)
        for f in 0.8 * (np.arange(20) + 0.5) / 20
        for p in 0.1 + 11.9 * (np.arange(16) + 0.5) / 16
    ]
    close(fit.log_evidence, logsumexp(grid) - np.log(len(grid)), 0.06)


@pytest.mark.parametrize(
    ("name", "scenario", "ticks"),
    [("bandit", "forgetting", 2), ("t-maze", "learning", 3), ("roomba", "main", 30)],
)
def test_a_choices_probability_is_the_one_that_simulation_samples_from(name, scenario, ticks):
    loaded = spec(name, {"agent.choice": "sample", "run.ticks": ticks, "run.runs": 2})
    results = aifsim.run(loaded, scenario)
    (control,) = results[scenario]["actions"].data_vars
    taken = results[scenario]["actions"][control].values
    expected = np.take_along_axis(
        results[scenario]["decisions"][control].values, taken[..., None], axis=2
    )[taken >= 0, 0]
    found = aifsim.fit(
        loaded, aifsim.to_frame(results), by="run", order="observe-act", scenario=scenario
    )
    close(found.choices()["probability"], expected, 1e-13)


def test_any_number_of_a_spec_can_be_free():
    loaded = spec(
        "roomba", {"agent": {"choice": "sample", "planner": {"horizon": 1, "precision": 6}}}
    )
    frame = aifsim.to_frame(aifsim.run(loaded, "exact", runs=1, ticks=1500))
    fit = aifsim.fit(
        loaded,
        frame,
        {"misread": (0.01, 0.6), "agent.planner.precision": (0, 20)},
        order="observe-act",
        scenario="exact",
    ).subjects["all"]
    for estimate, truth in zip(fit.estimates.values(), (0.1, 6), strict=True):
        assert abs(estimate.value - truth) < 3 * estimate.se
    fixed = loaded.with_overrides(
        {
            "parameters.misread": fit.estimates["misread"].value,
            "agent.planner.precision": fit.estimates["agent.planner.precision"].value,
        }
    )
    close(
        aifsim.fit(fixed, frame, order="observe-act", scenario="exact")
        .subjects["all"]
        .log_likelihood,
        fit.log_likelihood,
    )


def test_a_prior_moves_the_optimum(choices):
    rows = choices[choices["who"] == "s02"]
    found = aifsim.fit(
        BANDIT,
        rows,
        {"precision": (0.1, 12)},
        order="act-observe",
        priors={"precision": ("normal", 1, 0.3)},
    )
    best = optimize.minimize_scalar(
        lambda p: -log_likelihood(rows, 0.1, p) - stats.norm.logpdf(p, 1, 0.3), bounds=(0.1, 12)
    )
    close(found.subjects["all"].estimates["precision"].value, best.x, 1e-3)


def test_it_says_when_a_fit_is_not_to_be_trusted(choices, monkeypatch):
    changes = {
        "parameters.idle": 1,
        "parameters.gain": 1,
        "agent.planner.precision": "precision * gain + 0 * idle",
    }

    def warnings(free):
        return (
            aifsim.fit(BANDIT.with_overrides(changes), choices[:80], free, order="act-observe")
            .subjects["all"]
            .warnings
        )

    assert warnings({"precision": (0.1, 0.5)}) == ["precision is at a bound"]
    assert warnings({"precision": (0.1, 12), "idle": (0, 1)}) == [
        "idle is not identified",
        "idle has no effect at all",
    ]
    assert warnings({"precision": (1, 4), "gain": (0.5, 3)}) == [
        "precision is not identified",
        "gain is not identified",
    ]
    stalled = search.Optima(np.full((1, 2), 0.4), np.zeros(1))
    monkeypatch.setattr(search.Climbs, "finish", lambda climbs: stalled)
    assert "did not converge" in warnings(FREE)


def test_a_missed_response_leaves_the_move_unknown():
    document = {
        "controls": {"go": bit()},
        "factors": {"x": bit(depends_on=["go"], table=[0, 1], initial=0)},
        "rewards": {"stay": {"depends_on": ["x", "go"], "table": [[1, 0], [0, 3]]}},
        "agent": {"choice": "sample"},
    }
    found = aifsim.fit(document, pandas.DataFrame({"go": [None, 1]}), order="observe-act")
    close(found.subjects["all"].log_likelihood, log_softmax([0.5, 1.5])[1])


def test_the_command_fits_and_compares_specs(choices, tmp_path):
    choices.to_csv(tmp_path / "choices.csv", sep=";", index=False)
    (tmp_path / "blind.toml").write_text(
        f"extends = {str(SPECS / 'bandit.toml')!r}\nmodalities.outcome.utility = [0, 0]"
    )
    arguments = [
        "fit",
        SPECS / "bandit.toml",
        tmp_path / "choices.csv",
        "--by",
        "who",
        "--order",
        "act-observe",
        "--free",
        "precision=0.1:12",
        "--compare",
        tmp_path / "blind.toml",
    ]
    found = answer(*arguments, "--choices", tmp_path / "each.csv")
    assert (
        list(found["subjects"]) == ["s01", "s02", "s03"]
        and found["subjects"]["s02"]["estimates"]["precision"]["se"] > 0
    )
    assert found["comparison"][str(SPECS / "bandit.toml")]["subjects_best"] == 3
    close(
        np.log(pandas.read_csv(tmp_path / "each.csv")["probability"]).sum(),
        sum(s["log_likelihood"] for s in found["subjects"].values()),
    )
    assert "log_bayes_factor" in output(*arguments)


def test_parameters_are_recovered():
    found = answer(
        "fit",
        SPECS / "bandit.toml",
        "--recover",
        25,
        "--free",
        "forgetting=0.02:0.3",
        "--free",
        "precision=0.5:6",
    )["recovery"]
    assert (
        found["precision"]["correlation"] > 0.8
        and found["forgetting"]["correlation"] > 0.6
        and found["precision"]["coverage"] > 0.75
    )


@pytest.mark.parametrize(
    ("free", "message"),
    [
        ({"precison": (0, 1)}, "Did you mean 'precision'"),
        ({"rate": (2, 1)}, "lower first"),
        ({"forgetting": (0, 2)}, "forgetting: it must be <= 1"),
        ({"agent.planner.horizon": (1, 3)}, "whole number"),
    ],
)
def test_what_cannot_be_fitted_is_named(choices, free, message):
    with pytest.raises(aifsim.Error, match=message):
        aifsim.fit(BANDIT, choices, free, by="who", order="act-observe")


@pytest.mark.parametrize(
    ("name", "least", "log_evidence"),
    [("slow-forgetter", -118.925, -126.36), ("weak", -63.93, -66.99)],
)
def test_an_optimum_near_a_bound_and_a_posterior_that_is_far_from_normal(name, least, log_evidence):
    free = {"precision": (0.1, 10), "forgetting": (0, 1)}
    found = aifsim.fit(
        SPECS / "bandit.toml", FAULTS / f"fits/{name}.csv", free, order="act-observe"
    )
    (fit,) = found.subjects.values()
    assert fit.log_likelihood > least and 0 < fit.log_evidence_se < 0.02 and not fit.warnings
    close(fit.log_evidence, log_evidence, 0.05)


@pytest.mark.parametrize("planner", ["exhaustive", "beam", "sophisticated", "mcts"])
@pytest.mark.parametrize("high", [50, 5000])
def test_no_probability_saturates(planner, high):
    loaded = aifsim.load(FAULTS / "fits/money.toml")
    loaded = loaded.with_overrides({"agent.planner": {"use": planner, "precision": "precision"}})
    data = {"data": FAULTS / "fits/money.csv", "order": "observe-act"}
    close(aifsim.fit(loaded, **data).subjects["all"].log_likelihood, -10 * 500)
    if planner == "exhaustive":
        fit = aifsim.fit(loaded, free={"precision": (0, high)}, **data).subjects["all"]
        # Of 50 choices 40 are safe, so with p = logistic(500 · precision) the integral is a beta's.
        area = special.beta(40, 10) * stats.beta(40, 10).sf(0.5) / 500
        close(fit.estimates["precision"].value, np.log(4) / 500, 1e-6)
        close(fit.estimates["precision"].se, 1 / (500 * np.sqrt(50 * 0.8 * 0.2)), 1e-5)
        close(fit.log_evidence, np.log(area / high), 0.05)


def two_hills(shares):
    """A broad hill, and against a bound a spike that is higher but holds less of the mass."""
    broad = stats.norm.logpdf(shares, 0.6, 0.08).sum(axis=1)
    spike = stats.norm.logpdf(shares, [0.002, 0.3, 0.9], [0.0004, 0.05, 0.02]).sum(axis=1)
    return np.logaddexp(broad, spike + np.log(0.5))


def test_the_search_and_the_evidence_find_a_spike_beside_a_hill():
    optima = search.search(search.Climbs(two_hills, 3))
    close(optima.shares[0], [0.002, 0.3, 0.9], 1e-5)
    found = [evidence(two_hills, optima, np.random.default_rng(seed)) for seed in range(8)]
    errors = np.array([(each.log - np.log(1.5)) / each.se for each in found])
    assert np.abs(errors).max() < 4 and max(each.se for each in found) < 0.02


def test_no_fit_depends_on_the_threads_or_on_the_other_subjects(choices):
    many = pandas.concat(
        [choices.assign(who=choices["who"] + f"-{k}")[: 200 - 9 * k] for k in range(6)]
    )
    one, two = (
        aifsim.fit(BANDIT, many, FREE, by="who", order="act-observe", jobs=jobs).to_frame()
        for jobs in (1, 2)
    )
    pandas.testing.assert_frame_equal(one, two, check_exact=True)
    alone = aifsim.fit(BANDIT, many[many["who"] == "s02-1"], FREE, by="who", order="act-observe")
    pandas.testing.assert_frame_equal(alone.to_frame(), one.loc[["s02-1"]], check_exact=True)


def test_a_planner_that_draws_gives_every_candidate_the_same_numbers(choices):
    loaded = BANDIT.with_overrides({"agent.planner": {"use": "mcts", "horizon": 2}, "run.ticks": 4})
    scenario = loaded.scenario(None)
    recording = read_choices(scenario, choices[18:48], None, "act-observe")
    likelihood = Likelihood(scenario, recording, read_free(scenario, {"rate": (0, 2)}, {}), 1)
    logs = likelihood(np.zeros(4, int), np.array([[0.5], [0.9], [0.5], [0.5]]))
    assert logs[0] == logs[2] == logs[3] != logs[1]


def test_a_spec_keeps_its_free_parameters(choices):
    listed = {
        "forgetting": {"range": [0, "precision / 10"], "prior": "beta:2:8"},
        "agent": {"lapse": {"range": [0, 0.5]}},
        "precision": {"range": [1, 5]},
    }
    scenario = BANDIT.with_overrides({"fit": listed}).scenario(None)
    assert read_free(scenario, {"precision": "0:2", "rate": (1, 3)}, {"rate": "gamma:2:1"}) == [
        Free("forgetting", 0, 0.3, ("beta", 2, 8)),
        Free("agent.lapse", 0, 0.5),
        Free("precision", 0, 2),
        Free("rate", 1, 3, ("gamma", 2, 1)),
    ]
    fixed = BANDIT.with_overrides({"fit": listed}).with_overrides({"fit.precision": False})
    assert [p.name for p in read_free(fixed.scenario(None), {}, {})] == [
        "forgetting",
        "agent.lapse",
    ]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"rate": [0, 1]}, r"fit.rate: expected a table such as \{ range"),
        ({"rate": {"range": [0]}}, "fit.rate.range: give two numbers"),
        ({"rate": {"prior": "beta:2:2"}}, "fit.rate.range: this key is missing"),
        ({"rate": {"range": [0, 1], "priors": "beta:2:2"}}, "Did you mean 'prior'"),
        ({"rate": {"range": [0, 1], "prior": "bta:2:2"}}, "fit.rate: 'bta' is not a prior"),
        ({"raet": {"range": [0, 1]}}, "fit.raet: there is no number 'raet'"),
        ({"group": {"spread": 0}}, "fit.group.spread: it must be > 0"),
    ],
)
def test_a_mistake_in_the_free_parameters_has_its_place(choices, listed, message):
    with pytest.raises(aifsim.Error, match=message):
        aifsim.fit(BANDIT.with_overrides({"fit": listed}), choices[:80], order="act-observe")


def test_held_out_trials_are_scored_but_not_fitted(choices):
    rows = choices[:80]
    held = aifsim.fit(BANDIT, rows, FREE, order="act-observe", hold_out=0.25).subjects["all"]
    first = aifsim.fit(BANDIT, rows[:60], FREE, order="act-observe").subjects["all"]
    values = [estimate.value for estimate in held.estimates.values()]
    close(values, [estimate.value for estimate in first.estimates.values()], 1e-6)
    close(held.held_out.log_likelihood, log_likelihood(rows, *values) - first.log_likelihood, 1e-5)
    assert (held.choices, held.held_out.choices, held.missed) == (58, 20, 2)
    close([held.chance, held.held_out.chance], np.log(0.5) * np.array([58, 20]))


def test_a_plugin_that_reads_a_free_number_as_a_constant_is_refused(choices, tmp_path):
    (tmp_path / "fixed.py").write_text(
        """
import aifsim, attrs, numpy

class Leaning(aifsim.AgentPlugin):
    @attrs.frozen
    class Options:
        left: aifsim.Quantity = aifsim.Quantity.option(0.5)

    def __init__(self, model, options):
        super().__init__(model, options)
        self.left = options.left.value

    def start(self, batch):
        return {}

    def step(self, state, readings, actions, batch):
        return aifsim.Step(state, numpy.outer([self.left, 1 - self.left], numpy.ones(batch.lanes)))

aifsim_agents = aifsim.hookimpl(lambda: {"leaning": Leaning})
"""
    )
    loaded = spec("bandit", {"agent.use": "leaning"}, plugins=[tmp_path / "fixed.py"])
    with pytest.raises(aifsim.SpecError, match=r"agent\.left cannot be fitted"):
        aifsim.fit(loaded, choices[:80], {"agent.left": (0, 1)}, order="act-observe")
    assert aifsim.fit(loaded, choices[:80], {"agent.lapse": (0, 1)}, order="act-observe").subjects


def test_a_parameter_with_no_effect_is_named_despite_its_prior(tmp_path):
    data = pandas.DataFrame({"choice": [1, 2, 2, 1, 2], "outcome": [-1, 1, 1, -1, 1]})
    loaded = aifsim.load(
        {
            "extends": str(SPECS / "delta.toml"),
            "parameters": {"spare": 0.5},
            "description": "A <plain> learner",
        }
    )
    fit = aifsim.fit(loaded, data, {"spare": (0, 1)}, priors={"spare": "beta:4:4"})
    notes = [note for note in fit.subjects["all"].warnings if "no effect" in note]
    assert notes == ["spare has no effect at all"]
    aifsim.report(fit, tmp_path / "fit.html")
    assert "A &lt;plain&gt; learner" in (tmp_path / "fit.html").read_text(encoding="utf-8")
    with pytest.raises(aifsim.DataError, match=r"'agent\.action_precision'"):
        aifsim.fit(loaded, data, {"alpha": (0, 1)})
