"""`aifsim solve`, the planner `point-based`, and `regret`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given

import aifsim
from aifsim.solving import search, solution
from optima import Solvable
from oracles import World
from support import (
    DATA,
    FAULTS,
    INFERENCE,
    SHARED,
    SPECS,
    answer,
    close,
    fault,
    output,
    seeds,
    spec,
    within_error,
)

TIGER = 19.37137
SOLVED = {"agent.planner": "point-based"}
STORED = DATA / "stored/tiger-format-1.policy"
RECORDED = SHARED / "pomdp/sarsop.json"


@pytest.fixture
def briefly(monkeypatch):
    """A twentieth of the usual work, whose solutions no other test is to find."""
    monkeypatch.setattr(solution, "WORK", solution.WORK // 20)
    monkeypatch.setattr(solution, "_solved", type(solution._solved)())


def tiger(changes=None):
    return spec(
        "tiger", {"scenarios.deep.agent.planner": {"use": "point-based", **(changes or {})}}
    )


def returns(loaded, scenario=None, **settings):
    results = aifsim.run(loaded, scenario, **settings)
    return results[scenario or "main"]["metrics/discounted_return"].values


def always_brackets(found, value, error=1e-9):
    assert (found.history[:, 1] <= value + error).all()
    assert (found.history[:, 2] >= value - error).all()


@pytest.mark.parametrize(("unit", "cost"), [(1, 1e12), (1, 1e30), (1e-9, 1)])
@pytest.mark.parametrize("when", ["action == 'jump'", "action == 'jump' and tiger == 'left'"])
def test_neither_a_vast_cost_nor_a_tiny_unit_ends_the_search_early(unit, cost, when):
    def solved(cost):
        rules = [
            {"when": when, "then": -cost},
            {"when": "action in ('listen', 'jump')", "then": -unit},
            {"then": f"{unit} * (-100 if action == tiger else 10)"},
        ]
        actions = ["listen", "left", "right", "jump"]
        changes = {"controls.action.values": actions, "rewards.payoff.rules": rules}
        return aifsim.solve(spec("tiger", changes))

    found = solved(cost)
    close([found.lower / unit, found.upper / unit], TIGER, 0.5 if unit < 1 else 1e-3)
    with pytest.raises(aifsim.LimitError, match="Make them smaller"):
        solved(1e40)


@given(seeds)
def test_the_bounds_close_on_the_optimum_of_a_trial(seed):
    world = Solvable(seed, ticks=4 - seed % 2)
    found = aifsim.solve(world.document(), gap=1e-5)
    always_brackets(found, world.optimum())
    assert found.upper - found.lower <= 1e-5


@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_with_a_discount_the_bounds_are_for_ever(seed):
    world = Solvable(seed, discount=0.1, ticks=5, largest=2, modalities=1)
    found = aifsim.solve(world.document(), gap=1e-5)
    always_brackets(found, world.optimum(), 15 * 0.1**4)
    assert found.steps is None and found.upper - found.lower <= 1e-5


@pytest.mark.parametrize("small", [0, 512])
@pytest.mark.parametrize("seed", range(6))
def test_several_controls_over_a_run_whose_last_tick_has_an_action(seed, small, monkeypatch):
    laid_out = search.laid_out
    monkeypatch.setattr(search, "laid_out", lambda *given: laid_out(*given)._replace(small=small))
    world = World(seed, controls=2, factors=2, modalities=1, largest=2)
    payoff = world.random.normal(size=(2, 2, 2))
    document = world.document(
        rewards={"payoff": {"depends_on": ["u0", "u1", "s1"], "table": payoff.tolist()}},
        run={"ticks": 4},
    )
    del document["modalities"]["o0"]["utility"]

    def best(mass, left):
        return left and max(
            mass @ payoff[a["u0"], a["u1"], [s["s1"] for s in world.states]]
            + sum(best(mass @ moves * seen, left - 1) for seen in likelihoods)
            for a, moves, likelihoods in steps
        )

    steps = [
        (a, world.matrix(a), [world.likelihood(o, a) for o in world.readings])
        for a in world.actions
    ]
    late = {"u0", "u1"} & set(world.parents["o0"])
    firsts = [1.0] if late else [world.likelihood(o, {}) for o in world.readings]
    optimum = sum(best(world.start() * seen, 4) for seen in firsts)
    found = aifsim.solve(document, gap=1e-5)
    always_brackets(found, optimum)
    close(found.lower, optimum, 1e-5)
    within_error(returns(aifsim.load(document, SOLVED), runs=4000), optimum)


@pytest.mark.parametrize("seed", range(8))
def test_trials_that_end_earn_the_optimum(seed):
    world = Solvable(seed, ticks=5, largest=2)
    world.utility = {name: 0 * rows for name, rows in world.utility.items()}
    metrics = aifsim.run(aifsim.load(world.document(), SOLVED), runs=1500)["main/metrics"]
    earned = metrics["discounted_return"].values
    assert abs(earned.mean() - world.optimum()) <= 4 * earned.std() / 1500**0.5 + 1e-9
    close(metrics["lower_bound"], world.optimum(), 1e-3)


def recorded():
    files = json.loads(RECORDED.read_text())["files"] if RECORDED.exists() else []
    return [pytest.param(f["file"], *f["rows"][-1][1:], id=f["file"]) for f in files if "rows" in f]


@pytest.mark.parametrize(("name", "lower", "upper"), recorded())
def test_the_bounds_overlap_those_of_sarsop_and_are_nearly_as_close(name, lower, upper, briefly):
    found = aifsim.solve(SHARED / "pomdp" / name)
    rounding = 1e-5 * max(1, abs(upper))
    assert found.history[:, 1].max() <= upper + rounding
    assert found.history[:, 2].min() >= lower - rounding
    assert found.upper - found.lower <= 1.5 * (upper - lower) + 1e-3


@pytest.mark.parametrize("name", ["rocksample", "tag"])
def test_large_models_earn_their_lower_bound(name, briefly):
    loaded = spec(name, {"run.record": []})
    metrics = aifsim.run(loaded, runs=24, ticks=60)["main/metrics"]
    within_error(metrics["discounted_return"], float(metrics["lower_bound"][0]))
    assert metrics["lower_bound"][0] > {"rocksample": 20.5, "tag": -6.1}[name]


def test_a_file_is_solved_by_default_and_its_table_has_the_bounds():
    # It uses the machine while it is good, and then mends it.
    value = 1 / (1 - 0.99 * 0.9 - 0.99**2 * 0.1)
    metrics = answer("run", FAULTS / "planning/mend.pomdp")["scenarios"]["main"]["metrics"]
    close([metrics[name]["mean"] for name in ("lower_bound", "upper_bound")], value, 1e-3)
    assert (
        abs(metrics["discounted_return"]["mean"] - value) < 4 * metrics["discounted_return"]["sem"]
    )


def test_the_command_shows_the_bounds_and_its_policy_is_used(tmp_path, capsys):
    assert "for ever is from 19.371" in output("solve", SPECS / "tiger.toml")
    assert "lower" in capsys.readouterr().err
    facts = answer("solve", SPECS / "tiger.toml", "--out", tmp_path / "tiger.policy")
    close([facts["lower"], facts["upper"]], TIGER, 1e-3)
    assert facts["seconds"] > 0
    loaded, solved = (
        returns(tiger(o), "deep", runs=50) for o in ({"policy": str(tmp_path / "tiger.policy")}, {})
    )
    close(loaded, solved, 0)


def test_work_repeats_and_seconds_and_gap_replace_it(briefly):
    first, second = (aifsim.solve(spec("courier")) for _ in range(2))
    close(first.history[:, 1:], second.history[:, 1:], 0)
    assert len(aifsim.solve(spec("courier"), seconds=1e-9).history) == 1
    loose = aifsim.solve(spec("courier"), gap=5, seconds=100)
    assert first.upper - first.lower < loose.upper - loose.lower <= 5


def test_a_search_stops_when_its_memory_is_used_up(monkeypatch):
    monkeypatch.setattr(search, "_UPPER_BYTES", 2**20)
    found = aifsim.solve(spec("courier"), seconds=1000)
    assert found.lower < 2.8 and found.upper > 2.25


def test_a_stored_policy_opens_and_needs_no_numba():
    program = (
        "import aifsim, sys\n"
        f"planner = {{'use': 'point-based', 'policy': {str(STORED)!r}}}\n"
        "for planner in (planner, {'use': 'mcts', 'tail': 'mdp'}):\n"
        "    changes = {'scenarios.deep.agent.planner': planner}\n"
        f"    spec = aifsim.load({str(SPECS / 'tiger.toml')!r}, changes)\n"
        "    aifsim.run(spec, 'deep', runs=2, ticks=3)\n"
        f"aifsim.check({str(FAULTS / 'planning/mend.pomdp')!r})\n"
        "assert 'numba' not in sys.modules\n"
    )
    within_error(returns(tiger({"policy": str(STORED)}), "deep"), TIGER)
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.pop("cells"), "damaged"),
        (lambda arrays: arrays.update(cells=arrays["cells"] * np.nan), "damaged"),
        (lambda arrays: arrays.update(counts=arrays["counts"] + 1), "damaged"),
        (lambda arrays: arrays.update(members=arrays["members"] + 1), "damaged"),
        (lambda arrays: arrays.update(classes=np.array([print, print])), "damaged"),
        (lambda arrays: arrays.update(facts=np.frombuffer(b'{"format": 2}', np.uint8)), "Upgrade"),
    ],
)
def test_a_damaged_policy_is_refused(tmp_path, change, message):
    with np.load(STORED) as stored:
        change(arrays := dict(stored))
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(aifsim.DataError, match=message):
        aifsim.run(tiger({"policy": str(tmp_path / "bad.npz")}), "deep")


@pytest.mark.parametrize(
    "change",
    [
        {"run.discount": 0.9},
        {"scenarios.deep.agent.planner.allowed": "action != 'left'"},
        {"modalities.growl.utility": [0, 0.01]},
        {"factors.tiger.initial": [0.4, 0.6]},
    ],
)
def test_the_policy_of_another_model_is_refused(change):
    with pytest.raises(aifsim.DataError, match="another model"):
        aifsim.run(aifsim.load(tiger({"policy": str(STORED)}), change), "deep")


@pytest.mark.parametrize(
    ("name", "changes", "error", "message"),
    [
        ("bandit", {}, aifsim.SpecError, "learns .* Remove its `learn`"),
        ("apartment", {}, aifsim.LimitError, "transitions, past the limit.*mcts"),
        ("apartment", {"parameters.n": 30}, aifsim.LimitError, "joint states, past the limit"),
        ("tiger", {"run.discount": 1, "run.ticks": 10**8}, aifsim.LimitError, "a discount"),
        ("tiger", {"run.until": "trial == 1", "run.trials": 2}, aifsim.SpecError, "Remove `trial`"),
        ("tiger", {"agent.planner.allowed": "growl == 'left'"}, aifsim.SpecError, "settles"),
        (
            "tiger",
            {"agent.planner.allowed": "action == tiger"},
            aifsim.SpecError,
            "no action is legal",
        ),
        ("umbrella", {}, aifsim.SpecError, "no controls"),
        ("regulator", {}, aifsim.SpecError, "lqr"),
        ("burglary", {}, aifsim.SpecError, "aifsim query"),
    ],
)
def test_what_cannot_be_solved_is_refused(name, changes, error, message):
    with pytest.raises(error, match=f"{name}.toml.*{message}"):
        aifsim.solve(spec(name, changes))


@pytest.mark.parametrize("options", [{"gap": -1}, {"seconds": 0}, {"seconds": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(aifsim.DataError, match="must be a number"):
        aifsim.solve(spec("tiger"), **options)


def test_only_legal_actions_are_planned_for_and_taken():
    planner = {"use": "point-based", "allowed": "m == 'back' or o < 2"}
    loaded = fault("planning/legal", {"agent.planner": planner})
    assert aifsim.run(loaded)["main/states/p"].values.tolist() == [[0, 1, 2, 1, 2]]
    close(aifsim.solve(loaded).lower, 6 - 4 * np.log(np.exp(range(4)).sum()), 1e-6)
    # A door is legal only where the tiger is surely not behind it, which listening never shows.
    careful = tiger({"allowed": "action != tiger"})
    assert (aifsim.run(careful, "deep", runs=5, ticks=30)["deep/actions/action"] == 0).all()


@pytest.mark.parametrize("inference", INFERENCE)
def test_a_live_agent_explains_itself_under_any_inference(inference):
    agent = aifsim.Agent(aifsim.load(tiger(), {"agent.inference": inference}), "deep")
    taken = [
        agent.step(readings)["action"] for readings in ({}, {"growl": "left"}, {"growl": "left"})
    ]
    assert taken == ["listen", "listen", "right"]
    why, sure = agent.explain(top=1), 0.85**2 / (0.85**2 + 0.15**2)
    close(why["utility"].sum(), 10 * sure - 100 * (1 - sure), 1e-6)
    close(why["later"], 0.95 * TIGER, 1e-3)
    assert agent.step({}, allowed=[{"action": "left"}]) == {"action": "left"}


def test_beliefs_that_mirror_each_other_are_told_apart():
    node = aifsim.run(
        spec(
            "tiger",
            {
                "scenarios.deep.agent.planner": "point-based",
                "rewards.payoff.rules": [
                    {"when": "action == 'listen'", "then": -1},
                    {"when": "action == tiger", "then": -100},
                    {"when": "action == 'left'", "then": 50},
                    {"then": 10},
                ],
            },
        ),
        "deep",
        runs=8,
        ticks=2,
    )["deep"]
    values, heard = (
        node["diagnostics/action_values"].values[:, 1, 0],
        node["observations/growl"].values[:, 1],
    )
    assert values[heard == 1].min() > values[heard == 0].max() + 1


def test_a_longer_horizon_is_exact_look_ahead_before_the_solved_values():
    exact = {"use": "sophisticated", "tail": "point-based", "horizon": 4, "information": False}
    ours = aifsim.explain(tiger({"horizon": 4}), "deep", tick=1)
    theirs = aifsim.explain(tiger(exact), "deep", tick=1)
    close(ours["score"], theirs["score"] + np.log(2) * (0.95 ** np.arange(4)).sum(), 1e-8)


def test_a_horizon_that_would_take_too_long_is_shortened(briefly):
    with pytest.warns(aifsim.Notice, match="in place of 9"):
        aifsim.run(spec("courier", {"agent.planner.horizon": 9}), "optimal", runs=1, ticks=2)


def test_each_point_of_a_sweep_has_its_own_solution():
    loaded = spec("t-maze", SOLVED | {"run.trials": 2})
    swept = aifsim.sweep(loaded, {"parameters.payoff": [0.5, 0.9]}, "curious")
    close(swept["curious/metrics/cue_first"].mean("run"), [0, 2 / 20])


def test_the_numbers_of_a_solved_model_cannot_be_fitted(tmp_path):
    loaded = spec("t-maze", SOLVED | {"run.trials": 2, "agent.choice": "sample"})
    aifsim.save_csv(aifsim.run(loaded, "curious", runs=1), path := tmp_path / "choices.csv")
    with pytest.raises(aifsim.SpecError, match="outcome cannot be fitted"):
        aifsim.fit(loaded, path, free={"relish": (0.1, 5)}, order="observe-act", scenario="curious")


def test_regret_is_what_each_decision_loses():
    listening = {"use": "scripted", "actions": ["left"], "repeat": True}
    loaded = aifsim.load(tiger(listening), {"reference.planner": "point-based"})
    metrics = aifsim.run(loaded, "deep", runs=3, ticks=5)["deep/metrics"]
    close(metrics["regret"], TIGER - (-45 + 0.95 * TIGER), 1e-3)
    barred = aifsim.load(loaded, {"reference.planner.allowed": "action != 'left'"})
    assert "regret" not in aifsim.run(barred, "deep", runs=3, ticks=5)["deep/metrics"]


def test_each_shortcut_of_the_courier_has_regret(briefly):
    results = aifsim.run(spec("courier"), runs=20, ticks=30)
    regret = {name: float(node["metrics/regret"].mean()) for name, node in results.children.items()}
    assert regret["optimal"] < 1e-9 < regret["curious"] < min(regret["short"], regret["mean-field"])


def test_results_do_not_depend_on_the_batch(briefly):
    whole, parts = (
        aifsim.run(spec("courier", {"run.batch": lanes}), "optimal", runs=6, ticks=15)
        for lanes in (6, 1)
    )
    close(whole["optimal/actions/act"], parts["optimal/actions/act"], 0)
    close(whole["optimal/decisions/act"], parts["optimal/decisions/act"], 1e-6)
