"""The spm agent against SPM's recorded figures, and against plain NumPy on random models."""

import json

import numpy as np
import pytest

import aifsim
import spm_oracle
from aifsim.fitting import likelihood, parameters
from aifsim.fitting.parameters import read_free
from spm_cases import gaps, hint_spec, hint_task, hint_trials, replayed, to_frame, to_spec
from spm_random import VARIANTS, random_model, random_trial
from support import SHARED

CASES = (
    "hint_one_trial", "hint_reversal", "learn_ab_spm12", "learn_ab_tutorial",
    "learn_ab_tutorial2022", "oddball", "oddball_lower_d", "one_step_habits", "tmaze",
)  # fmt: skip


def recorded(name):
    if not (path := SHARED / "spm" / f"{name}.json").exists():
        pytest.skip("needs the shared data")
    return json.loads(path.read_text())


def likelihood_of(spec, frame, free):
    scenario = aifsim.load(spec).scenario(None)
    recording = likelihood.read_choices(scenario, frame, None, "observe-act")
    return likelihood.Likelihood(scenario, recording, read_free(scenario, free, {}), 1)


@pytest.mark.parametrize("name", CASES)
def test_every_figure_that_spm_gave(name):
    case = recorded(name)
    given, expected = (case["model"], case["variant"], case["trials"]), case["expected"]
    for found in (spm_oracle.run(*given), replayed(*given, neural="un" in expected[0])):
        assert {k: gap for k, gap in gaps(found, expected).items() if not gap < 1e-9} == {}


@pytest.mark.parametrize(
    ("alpha", "win", "log"), [(32, 4, -5.519185395205), (16, 5, -59.626542953001)]
)
def test_the_tutorials_log_likelihoods(alpha, win, log, monkeypatch):
    monkeypatch.setattr(parameters, "_INSET", 0)
    trials = recorded("hint_reversal")["trials"]
    function = likelihood_of(
        hint_spec(), to_frame(hint_task(), trials), {"alpha": (0, 64), "win": (0, 8)}
    )
    found = function(np.zeros(1, int), np.array([[alpha / 64, win / 8]]))[0]
    assert found == pytest.approx(log, abs=1e-9)
    oracle = spm_oracle.log_likelihood(hint_task(alpha, win), "tutorial", trials)
    assert oracle == pytest.approx(log, abs=1e-9)


@pytest.mark.parametrize("seed", range(16))
def test_random_models(seed):
    random, variant, neural = np.random.default_rng(seed), VARIANTS[seed % 4], seed % 5 == 0
    model = random_model(random, variant, levels=1 + (seed > 10) + (seed > 14))
    trials = [random_trial(random, model) for _ in range(3)]
    expected = spm_oracle.run(model, variant, trials)
    found = replayed(model, variant, trials, neural)
    worst = gaps(found, expected, skipped=() if neural else ("xn", "vn", "un"))
    assert {k: gap for k, gap in worst.items() if not gap < 1e-8} == {}


def test_free_parameters_are_traced_and_native_code_agrees(monkeypatch):
    """Every option and count is free, in a model that is small enough to compile quickly."""
    model = {
        "T": 3,
        "settings": {"alpha": 2, "beta": 1, "zeta": 3, "eta": 1, "tau": 4, "erp": 4, "omega": 0.5},
        "A": [np.array([[0.8, 0.3], [0.2, 0.7]])],
        "B": [np.array([[[0.9, 0.2], [0.6, 0.1]], [[0.1, 0.8], [0.4, 0.9]]])],
        "D": [np.array([0.5, 0.5])],
        "V": [[[0], [1]], [[1], [0]]],
        "c": [np.array([[1.0], [3.0]])],
    }
    model |= {"a": model["A"], "d": model["D"], "e": np.array([1.0, 1.0])}
    trials = [random_trial(np.random.default_rng(k), model) for k in range(6)]
    keys = {key: f"agent.{key}" for key in ("beta", "zeta", "tau", "erp")}
    keys |= {"alpha": "agent.action_precision", "e": "agent.learn.counts"}
    free = dict.fromkeys(keys.values(), (1, 5))
    function = likelihood_of(to_spec(model, "tutorial", 6), to_frame(model, trials), free)
    shares = np.random.default_rng(0).random((20, len(free)))
    interpreted = function(np.zeros(20, int), shares)
    for found, row in zip(interpreted, parameters.values_of(function.free, shares).T, strict=True):
        values = dict(zip(keys, row, strict=True))
        own = model | {"settings": model["settings"] | values, "e": np.full(2, values["e"] / 2)}
        assert found == pytest.approx(spm_oracle.log_likelihood(own, "tutorial", trials), abs=1e-8)
    assert function(np.zeros(1, int), shares[:1]) == interpreted[0]
    monkeypatch.setattr(likelihood, "_WORTH_COMPILING", 1)
    monkeypatch.setattr(function, "_interpreted", None)
    assert function(np.zeros(20, int), shares).tolist() == interpreted.tolist()


def test_a_run_is_the_oracle_on_its_own_readings():
    tree = aifsim.run(hint_spec(8), runs=3)
    frame = aifsim.to_frame(tree)
    for run in range(3):
        expected = spm_oracle.run(hint_task(), "tutorial", hint_trials(frame[frame["run"] == run]))
        for name, key in {"dopamine": "dn", "policy_value": "G"}.items():
            found = tree["main/diagnostics"][name].values[run].ravel()
            assert found == pytest.approx(np.ravel([r[key] for r in expected]), abs=1e-9)
        assert tree["main/learned/s0_initial"].values[run] == pytest.approx(expected[-1]["d"][0])
