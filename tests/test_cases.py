"""Small models on which other tools mislead their users."""

import numpy as np
import pytest

import aifsim
from support import INFERENCE, bit, close, output

IDENTITY = [[1, 0], [0, 1]]


def sensing(table, initial="uniform", inference="exact", **more):
    sensor = bit(depends_on=["x"], table=table, **more)
    return {
        "factors": {"x": bit(initial=initial)},
        "modalities": {"o": sensor},
        "agent": {"inference": inference},
    }


def test_integer_labels_are_labels_and_not_positions():
    document = {
        "factors": {
            "x": {
                "values": [1, 2, 3],
                "initial": 1,
                "depends_on": ["x"],
                "table": {"1": 2, "2": 3, "3": 1},
            }
        }
    }
    assert aifsim.run(document, ticks=4)["main/states/x"][0].values.tolist() == [0, 1, 2, 0]


def differing(inference):
    rules = [{"when": "a != b", "then": [0.01, 0.99]}, {"then": [0.99, 0.01]}]
    return {
        "factors": {name: bit(initial=[0.6, 0.4]) for name in "ab"},
        "modalities": {"differ": bit(depends_on=["a", "b"], rules=rules)},
        "environment": {"start": {"a": 0, "b": 1}},
        "agent": {"inference": inference},
        "run": {"ticks": 1},
    }


def test_two_factors_that_explain_each_other_away(tmp_path):
    exact = aifsim.run(differing("exact"))["main"]
    close(exact["beliefs/a"][0, 0], [0.5021, 0.4979], 5e-5)
    close(exact["diagnostics/surprise"], 0.7331, 5e-5)
    assert aifsim.run(differing("mean-field"))["main/metrics/free_energy_rises"] == 0
    assert aifsim.run(differing("mean-field-parallel"))["main/metrics/unconverged"] == 1
    aifsim.load(differing("mean-field-parallel")).save(tmp_path / "spec.toml")
    assert "oscillated or had not settled at 1" in " ".join(
        output("run", tmp_path / "spec.toml").split()
    )


@pytest.mark.parametrize("inference", INFERENCE)
@pytest.mark.parametrize(
    ("right", "joint", "separate"), [(1, 0.6931, 1.3863), (0.9, 0.5144, 0.7361)]
)
def test_information_over_the_joint_reading(inference, right, joint, separate):
    document = sensing([[right, 1 - right], [1 - right, right]], inference=inference)
    document |= {
        "controls": {"wait": {"values": [0]}},
        "modalities": dict.fromkeys("op", document["modalities"]["o"]),
    }
    for sensors, expected in (("joint", joint), ("separate", separate)):
        agent = aifsim.Agent(aifsim.load(document, {"agent.planner.sensors": sensors}))
        agent.step()
        close(agent.explain()["information"].sum(), expected, 5e-5)


@pytest.mark.parametrize(
    ("inference", "equal"), [("exact", 1), ("clustered", 1), ("mean-field", 0.5)]
)
def test_a_copy_is_known_to_equal_its_source(inference, equal):
    document = {
        "controls": {"wait": {"values": [0]}},
        "factors": {"x": bit(), "y": bit(depends_on=["x"], table=IDENTITY)},
        "modalities": {
            "same": bit(depends_on=["x", "y"], rules=[{"then": "=x == y"}], preference=[0.2, 0.8])
        },
        "agent": {"inference": inference},
    }
    agent = aifsim.Agent(document)
    agent.step()
    close(agent.explain()["utility"].sum(), equal * np.log(0.8) + (1 - equal) * np.log(0.2))


@pytest.mark.parametrize("inference", INFERENCE)
def test_an_impossible_reading_names_its_tick_and_modality(inference):
    document = sensing(IDENTITY, [1, 0], inference)
    agent = aifsim.Agent(document)
    agent.step({"o": 0})
    with pytest.raises(aifsim.ImpossibleError, match=r"tick 1.* o = 1"):
        agent.step({"o": 1})
    agent.step({"o": 0})
    assert agent.beliefs["x"].values.tolist() == [1, 0]
    world = {"model": {"factors": {"x": {"depends_on": ["x"], "rules": [{"then": "=tick >= 40"}]}}}}
    with pytest.raises(aifsim.ImpossibleError, match=r"tick 41 of run 0.* o = 1"):
        aifsim.run(document | {"environment": world})


@pytest.mark.parametrize("inference", INFERENCE)
def test_missing_and_unknown_readings(inference):
    agent = aifsim.Agent(sensing([[0.9, 0.1], [0.2, 0.8]], inference=inference))
    agent.step({"o": None})
    close(agent.beliefs["x"], [0.5, 0.5])
    with pytest.raises(aifsim.DataError, match="7 is not a label of o"):
        agent.step({"o": 7})
    agent.step({"o": 0})
    close(agent.beliefs["x"], [9 / 11, 2 / 11])


@pytest.mark.parametrize("inference", INFERENCE)
def test_ten_readings_add_ten_counts(inference):
    results = aifsim.run(
        sensing([[0.9, 0.1], [0.2, 0.8]], inference=inference, learn={"counts": 2}),
        ticks=10,
        runs=3,
    )
    close(results["main/learned/o"].sum(["x_value", "o_value"]), 4 + 10)


@pytest.mark.parametrize("inference", INFERENCE)
def test_zero_counts_stay_zero(inference):
    agent = aifsim.Agent(sensing(IDENTITY, [0.6, 0.4], inference, learn={"counts": 1}))
    for _ in range(3):
        agent.step({"o": 0})
    assert agent.trained().model.likelihood["o"].values.tolist() == IDENTITY


@pytest.mark.parametrize(("count", "worth"), [(1, 0.1931), (0.25, 0.4292), (0.01, 0.6771)])
def test_novelty_attracts(count, worth):
    sensor = bit(depends_on=["arm"], table=["uniform"] * 2, learn={"counts": [2 * count, 1e9]})
    agent = aifsim.Agent({"controls": {"arm": bit()}, "modalities": {"o": sensor}})
    assert agent.step() == {"arm": 0}
    close(agent.explain()["novelty"].sum(["step", "source"]), [worth, 0], 5e-5)


def test_preferences_follow_the_trials_clock():
    document = sensing(IDENTITY, preference=[[0.5, 0.5], [0.9, 0.1], [0.1, 0.9]]) | {
        "controls": {"go": bit()}
    }
    loaded = aifsim.load(
        document,
        {"factors.x": {"depends_on": ["go"], "table": IDENTITY}, "agent.planner.horizon": 2},
    )
    assert aifsim.run(loaded, ticks=3)["main/actions/go"][0].values.tolist() == [0, 1, 1]


@pytest.mark.parametrize(("rate", "trials"), [(1, 18), (2, 9)])
def test_initial_beliefs_learn_once_a_trial(rate, trials):
    changes = {"factors.x.learn_initial": {"counts": 21, "rate": rate}, "environment.start.x": 1}
    loaded = aifsim.load(
        sensing(IDENTITY, [19 / 21, 2 / 21]),
        changes | {"run": {"ticks": 3, "trials": 20, "record": ["counts"]}},
    )
    counts = aifsim.run(loaded)["main/counts/x_initial"].values[0, 2::3]
    assert np.argmax(counts[:, 1] > counts[:, 0] + 1e-9) + 1 == trials


def test_ties_are_broken_evenly_and_repeatably():
    first, second = (
        aifsim.run(sensing(IDENTITY) | {"controls": {"go": bit()}}, runs=1000, ticks=1)[
            "main/actions/go"
        ]
        for _ in range(2)
    )
    assert 0.45 < first.mean() < 0.55 and first.equals(second)


def crossroads(actions, planner):
    place = {"values": f"range({actions})", "depends_on": ["go"], "rules": [{"then": "=go"}]}
    seen = {
        "values": f"range({actions})",
        "depends_on": ["x"],
        "rules": [{"then": {"=x": 0.9, "*": "rest"}}],
        "utility": {"3": 2},
    }
    return {
        "controls": {"go": {"values": f"range({actions})"}},
        "factors": {"x": place},
        "modalities": {"o": seen},
        "agent": {"planner": planner},
    }


@pytest.mark.parametrize("planner", ["exhaustive", "sophisticated", "beam", "mcts"])
@pytest.mark.parametrize(("actions", "horizon"), [(13, 3), (5, 8)])
def test_many_actions_and_many_steps(planner, actions, horizon):
    assert aifsim.Agent(crossroads(actions, {"use": planner, "horizon": horizon})).step() == {
        "go": 3
    }


def test_two_factors_swap():
    swapping = {
        "a": bit(depends_on=["b"], table=IDENTITY, initial=[0.9, 0.1]),
        "b": bit(depends_on=["a"], table=IDENTITY, initial=[0.3, 0.7]),
    }
    for inference in INFERENCE:
        close(
            aifsim.run({"factors": swapping, "agent": {"inference": inference}}, ticks=3)[
                "main/beliefs/a"
            ][0, :, 0],
            [0.9, 0.3, 0.9],
        )


@pytest.mark.parametrize("inference", INFERENCE)
@pytest.mark.parametrize("readings", [20, 2000])
def test_overconfidence_yields_to_a_perfect_sensor(inference, readings):
    perfect = {"modalities.sure": bit(depends_on=["x"], table=IDENTITY)}
    agent = aifsim.Agent(
        aifsim.load(sensing([[0.9, 0.1], [0.1, 0.9]], inference=inference), perfect)
    )
    for _ in range(readings):
        agent.step({"o": 0})
    agent.step({"sure": 1})
    close(agent.beliefs["x"], [0, 1], 1e-15)


@pytest.mark.parametrize("inference", INFERENCE)
def test_probabilities_of_1e_minus_300(inference):
    rare = {
        f"modalities.{name}": bit(depends_on=["x"], table=[[1, 1e-300], [1, 3e-300]])
        for name in "pqr"
    }
    agent = aifsim.Agent(aifsim.load(sensing(IDENTITY, inference=inference), rare))
    agent.step({"p": 1, "q": 1, "r": 1})
    close(agent.beliefs["x"], [1 / 28, 27 / 28])
