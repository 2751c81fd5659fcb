"""Planners on random models, against enumeration."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import softmax

import aifsim
from aifsim_plugins.planners import exhaustive
from oracles import World, lived
from support import INFERENCE, SPECS, answer, bit, close, seeds, spec


def decided(world, episode, planner, inference="exact", **sections):
    *_, agent = lived(
        aifsim.Agent(
            world.document(agent={"inference": inference, "planner": planner}, **sections)
        ),
        episode,
    )
    return agent


def assert_decides(agent, world, scores):
    for name, expected in world.decisions(scores).items():
        close(agent.decisions[name], expected)


@pytest.mark.parametrize("sensors", ["separate", "joint"])
@given(seed=seeds)
def test_exhaustive_equals_enumeration(sensors, seed):
    world = World(seed)
    episode = world.episode(2)
    agent = decided(world, episode, {"horizon": 2, "precision": 1.5, "sensors": sensors})
    scores = world.open_loop(world.filtered(episode)[-1], 2, pooled=sensors == "joint")
    assert_decides(agent, world, 1.5 * scores)
    best = agent.explain(3)
    close(best["score"][:3], np.sort(scores, axis=None)[::-1][:3])
    close(best["probability"][:3], np.sort(softmax(1.5 * scores, axis=None), axis=None)[::-1][:3])
    close((best["utility"] + best["information"]).sum(["step", "source"]), best["score"])


@given(seeds)
def test_mean_field_plans_on_its_marginals(seed):
    world = World(seed, controls=1, largest=4)
    agent = decided(world, world.episode(2), {"horizon": 2}, "mean-field")
    scores = world.open_loop(
        world.product({n: b.values for n, b in agent.beliefs.items()}),
        2,
        lambda j: world.product(world.marginals(j)),
    )
    assert_decides(agent, world, scores)


def test_large_dense_tables_are_planned_on_alike():
    world = World(3, factors=3, controls=1, modalities=2, largest=2)
    world.sizes |= {"s0": 7, "s1": 6, "s2": 5, "o0": 5}
    world.parents |= {
        "s0": ["s0", "u0"],
        "s1": ["s1"],
        "s2": ["s2"],
        "o0": ["s1", "s0", "s2"],
        "o1": ["u0", "s0"],
    }
    for name, parents in world.parents.items():
        world.tables[name] = world.random.dirichlet(
            np.ones(world.sizes[name]), [world.sizes[p] for p in parents]
        )
    world.initial = {n: world.random.dirichlet(np.ones(world.sizes[n])) for n in world.factors}
    world.utility["o0"] = np.arange(5.0)
    world.states = [dict(zip(world.factors, case, strict=True)) for case in np.ndindex(7, 6, 5)]
    for inference in ("mean-field", "exact"):
        assert_decides(
            decided(world, [({}, {})], {"horizon": 1}, inference),
            world,
            world.open_loop(world.start(), 1),
        )


@pytest.mark.parametrize(
    ("backup", "function"), [("best", np.max), ("softmax", lambda v: softmax(v) @ v)]
)
@given(seed=seeds)
def test_sophisticated_equals_enumeration(backup, function, seed):
    world = World(seed, controls=1, factors=2, largest=2)
    episode = world.episode(2)
    agent = decided(world, episode, {"use": "sophisticated", "horizon": 3, "backup": backup})
    assert_decides(agent, world, world.closed_loop(world.filtered(episode)[-1], 3, function))


@pytest.mark.parametrize("inference", INFERENCE)
@pytest.mark.parametrize(
    ("search", "full"),
    [
        ({"use": "beam", "width": 99}, "exhaustive"),
        ({"use": "mcts", "simulations": 100}, "sophisticated"),
    ],
)
@settings(max_examples=6)
@given(seed=seeds)
def test_a_search_with_room_enough_is_complete(inference, search, full, seed):
    world = World(seed, controls=1, modalities=1)
    episode = world.episode(2)
    one, other = (
        decided(world, episode, planner | {"horizon": 3}, inference)
        for planner in (search, {"use": full})
    )
    close(one.decisions["u0"], other.decisions["u0"])
    close(one.explain(1)["score"], other.explain(1)["score"])


def test_mcts_nears_the_answer_as_its_budget_grows():
    def error(simulations):
        values = [
            aifsim.explain(
                spec(
                    "tiger",
                    {
                        "scenarios.deep.agent.planner": planner
                        | {"horizon": 5, "information": False}
                    },
                ),
                top=1,
            )["score"][0]
            for planner in ({"use": "mcts", "simulations": simulations}, {"use": "sophisticated"})
        ]
        return abs(float(values[0] - values[1]))

    assert error(5) > 1 > error(600) and error(1600) < 1e-9


def test_a_deep_tree_is_searched_in_parts(monkeypatch):
    def decisions():
        return aifsim.run(
            spec("apartment", {"parameters.n": 3, "agent.planner.horizon": 6}), ticks=3, runs=2
        )["main/decisions/destination"]

    whole = decisions()
    monkeypatch.setattr(exhaustive, "_LEVEL_BYTES", 2000)
    assert np.array_equal(whole, decisions())


def test_every_policy_can_be_recorded_term_by_term():
    world = World(1, controls=1)
    results = aifsim.run(
        world.document(
            agent={"planner": {"horizon": 3}}, run={"record": ["policies", "observations"]}
        ),
        ticks=1,
    )["main"]
    readings = {n: o for n in world.modalities if (o := int(results["observations"][n][0, 0])) >= 0}
    scores = world.open_loop(world.filtered([(readings, world.actions[0])])[0], 3)
    close(
        (results["diagnostics/policy_utility"] + results["diagnostics/policy_information"])[0, 0],
        scores.ravel(),
    )


def walker(**sections):
    """Each action picks the next place, which is seen."""
    place = {"values": "range(3)", "depends_on": ["go"], "rules": [{"then": "=go"}]}
    seen = {"values": "range(3)", "depends_on": ["place"], "rules": [{"then": "=place"}]}
    return {
        "controls": {"go": {"values": "range(3)"}},
        "factors": {"place": place},
        "modalities": {"seen": seen},
        **sections,
    }


def test_weights_habits_and_allowed_actions():
    changes = {"modalities.seen.utility": [0, 1, 5], "controls.go.habit": [0.6, 0.3, 0.1]}
    agent = aifsim.Agent(
        aifsim.load(walker(agent={"planner": {"utility": 2, "allowed": "go != 2"}}), changes)
    )
    agent.step()
    close(agent.decisions["go"], [*softmax([np.log(0.6), np.log(0.3) + 2]), 0])


def test_rewards_are_discounted_in_plans_and_in_the_return():
    rewards = {
        "fare": {"depends_on": ["place", "go"], "rules": [{"then": "-abs(place - go)"}]},
        "view": {"depends_on": ["place"], "table": [0, 0, 3]},
    }
    planner = {"horizon": 2, "information": False, "precision": 50}
    loaded = aifsim.load(
        walker(
            rewards=rewards,
            agent={"planner": planner},
            run={"discount": 0.5, "ticks": 3},
            environment={"start": {"place": 0}},
        )
    )
    best = aifsim.explain(loaded, top=1)
    close(best["utility"].sel(source=["fare", "view"]).sum(), -2 + 0.5 * 3 + 0.25 * 3)
    close(aifsim.run(loaded)["main/metrics/discounted_return"], -2 + 0.5 * 3 + 0.25 * 3)


def test_no_plan_runs_past_the_end_of_a_trial():
    changes = {
        "modalities.seen.utility": [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
        "agent.planner.horizon": 5,
        "run": {"ticks": 3, "trials": 2},
    }
    results = aifsim.run(aifsim.load(walker(), changes))["main"]
    close(results["decisions/go"][0, [1, 4]], [softmax([0, 1, 0])] * 2)
    assert results["trial"][0].values.tolist() == [0, 0, 0, 1, 1, 1]
    assert (results["actions/go"][0, [2, 5]] == -1).all()


def test_sampled_choices_follow_the_decision():
    loaded = aifsim.load(walker(agent={"choice": "sample"}), {"modalities.seen.utility": [0, 1, 2]})
    actions = aifsim.run(loaded, runs=200, ticks=50)["main/actions/go"].values
    close(np.bincount(actions.ravel()) / actions.size, softmax([0, 1, 2]), 0.02)


@pytest.mark.parametrize("planner", ["exhaustive", "beam"])
def test_between_plans_it_follows_its_best_policy(planner):
    loaded = spec(
        "apartment",
        {"parameters.n": 3, "agent.planner": {"use": planner, "horizon": 3, "replan": 3}},
    )
    actions = aifsim.run(loaded, ticks=9, runs=3)["main/actions/destination"].values[2]
    for tick in (0, 3, 6):
        policies = aifsim.explain(loaded, tick=tick, run=2, top=27)["action"].values[..., 0]
        assert actions[tick : tick + 3].tolist() == next(
            list(p) for p in policies if p[0] == actions[tick]
        )


def test_scripts_come_from_a_list_or_a_file(tmp_path):
    (tmp_path / "script.csv").write_text("go\n2\n0\n1\n")
    for actions in (
        [2, 0, 1],
        [{"go": 2}, {"go": 0}, {"go": 1}],
        {"go": [2, 0, 1]},
        tmp_path / "script.csv",
    ):
        results = aifsim.run(
            walker(agent={"planner": {"use": "scripted", "actions": actions, "repeat": True}}),
            ticks=5,
        )
        assert results["main/actions/go"][0].values.tolist() == [2, 0, 1, 2, 0]
    with pytest.raises(aifsim.SpecError, match="3 actions cannot fill 5 ticks"):
        aifsim.run(walker(agent={"planner": {"use": "scripted", "actions": [2, 0, 1]}}), ticks=5)


def test_the_command_explains_the_action_that_the_run_took():
    found = answer("explain", SPECS / "roomba.toml", "--tick", 7, "--run", 2, "--top", 27)
    results = aifsim.run(spec("roomba"), "main", runs=3, ticks=9)["main"]
    rooms = results["destination_value"].values
    assert found["chosen"] == [rooms[results["actions/destination"][2, 7]]]
    shares = [
        sum(
            p
            for p, policy in zip(found["probability"], found["action"], strict=True)
            if policy[0] == [room]
        )
        for room in rooms
    ]
    close(results["decisions/destination"][2, 7], shares)


def test_a_bandit_has_no_factors():
    pull = {"depends_on": ["arm"], "table": [[0.9, 0.1], [0.2, 0.8]], "preference": [0.1, 0.9]}
    for inference in INFERENCE:
        results = aifsim.run(
            {
                "controls": {"arm": bit()},
                "modalities": {"win": bit(**pull)},
                "agent": {"inference": inference},
            }
        )["main"]
        assert (results["actions/arm"] == 1).all() and results["observations/win"][0, 0] == -1
