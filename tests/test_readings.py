"""Readings that are weights or numbers, in an agent's inference, learning and planning."""

import pickle

import numpy as np
import pandas
import pytest
from hypothesis import given
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import aifsim
from oracles import lived
from sensed import RULES, Sensed
from support import INFERENCE, TEMPERED, arrays, bit, close, peer, seeds, spec, within_error

SENSOR = [[0.9, 0.1, 0.0], [0.2, 0.5, 0.3]]
FLOOR = {
    "factors": {"room": bit(initial=[0.4, 0.6])},
    "modalities": {"texture": {"values": ["a", "b", "c"], "depends_on": ["room"], "table": SENSOR}},
}


def track(sd=1.0, places=5, **sections):
    """A robot that may step right, and measures its place."""
    step = {f"=min(x + go, {places - 1})": 0.8, "=x": 0.2}
    return {
        "parameters": {"sd": sd, "goal": 3.0},
        "controls": {"go": bit()},
        "factors": {
            "x": {
                "values": list(range(places)),
                "depends_on": ["x", "go"],
                "rules": [{"then": step}],
                "initial": {"0": 0.5, "1": 0.5},
            }
        },
        "modalities": {
            "range": {
                "type": "number",
                "depends_on": ["x"],
                "rules": [{"then": {"mean": "x", "sd": "sd"}}],
                "utility": "-abs(range - goal)",
            }
        },
        **sections,
    }


@given(seeds)
def test_an_exact_agent_equals_enumeration_even_after_outliers(seed):
    world = Sensed(seed)
    episode = world.episode(5, outliers=0.3)
    agent = aifsim.Agent(world.document(agent={"planner": "random"}))
    for _, joint in zip(lived(agent, episode), world.filtered(episode), strict=True):
        for name, marginal in world.marginals(joint).items():
            close(agent.beliefs[name], marginal, 1e-8)


@pytest.mark.parametrize("inference", INFERENCE)
@given(seed=seeds)
def test_every_method_is_exact_for_one_factor(inference, seed):
    world = Sensed(seed, factors=1, largest=4)
    episode = world.episode(4)
    found = aifsim.infer(
        world.document(), world.frame(episode), order="observe-act", inference={"use": inference}
    )
    close(found["s0"], world.filtered(episode))


@pytest.mark.parametrize("inference", INFERENCE)
def test_an_outlier_gives_the_nearest_place_that_is_possible(inference):
    """The sensor that reads both factors makes `clustered` keep two clusters."""
    document = track(agent={"inference": inference})
    document["factors"]["y"] = bit()
    document["modalities"]["both"] = {
        "type": "number",
        "depends_on": ["x", "y"],
        "rules": [{"then": {"mean": "y + 0 * x", "sd": 1}}],
    }
    if inference == "clustered":
        document["agent"]["inference"] = {"use": "clustered", "clusters": [["x"], ["y"]]}
    for reading, place in ((1000.0, 1), (-1000.0, 0), (1e14, 1)):
        agent = aifsim.Agent(document)
        agent.step({"range": reading, "both": 0.8})
        close(agent.beliefs["x"], np.eye(5)[place])
        close(agent.beliefs["y"], softmax(norm.logpdf(0.8, [0, 1])))


@pytest.mark.parametrize("inference", ["exact", "clustered", "mean-field"])
def test_outliers_that_disagree_meet_in_the_middle(inference):
    sensor = {"type": "number", "depends_on": ["x"], "rules": [{"then": {"mean": "x", "sd": 1}}]}
    document = {
        "factors": {"x": {"values": [0, 1, 2]}, "y": bit()},
        "modalities": {"left": sensor, "right": sensor},
    }
    found = aifsim.infer(
        document, pandas.DataFrame({"left": [-999.0], "right": [1001.0]}), inference=inference
    )
    close(found["x"][0], softmax([-1, 0, -1]))


@given(seeds)
def test_clusters_that_hold_the_posterior_are_exact_for_a_tick(seed):
    world = Sensed(seed, numbers=2, factors=3)
    episode = world.episode(1, outliers=0.3)
    inference = {"use": "clustered", "clusters": [["s0", "s1"], ["s1", "s2"]]}
    agent = aifsim.Agent(world.document(agent={"inference": inference, "planner": "random"}))
    agent.step(episode[0][0])
    for name, marginal in world.marginals(world.filtered(episode)[0]).items():
        close(agent.beliefs[name], marginal, 1e-8)


@given(seeds)
def test_the_surprise_is_that_of_the_densities_and_weights(seed):
    world = Sensed(seed, factors=2)
    episode = world.episode(3, outliers=0.2)
    for inference in ("exact", "mean-field"):
        document = world.document(agent={"planner": "random", "inference": inference})
        notes = aifsim.replay(document, world.frame(episode), order="observe-act")[
            "main/diagnostics"
        ]
        if inference == "exact":
            evidence = logsumexp(world.log_paths(episode))
            np.testing.assert_allclose(-notes["surprise"].sum(), evidence, 1e-9, 1e-9)
            first = float(notes["surprise"][0, 0])
        else:
            assert notes["free_energy"][0, 0, -1] >= first - 1e-7 or first > 30


def test_expected_log_equals_pymdp():
    jax, maths = peer("jax"), peer("pymdp.maths")
    if maths.MINVAL > 1e-10:  # it was imported for float32, whose floor is another
        sensor = np.array([[0.8, 0.1, 0.1], [0.2, 0.5, 0.3]])
    else:
        sensor = np.array(SENSOR)
    changes = {"soft": "expected-log", "table": sensor.tolist()}
    agent = aifsim.Agent(aifsim.load(FLOOR, {"modalities.texture": changes}))
    agent.step({"texture": {"a": 6, "b": 3, "c": 1}})
    with jax.enable_x64(True):
        logs = maths.compute_log_likelihood_single_modality(np.array([0.6, 0.3, 0.1]), sensor.T)
        close(agent.beliefs["room"], softmax(np.log([0.4, 0.6]) + np.asarray(logs)))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("inference", INFERENCE)
def test_one_hot_weights_equal_the_label(inference, rule):
    changes = {"agent.inference": inference, "modalities.texture.soft": rule}
    one, other = (aifsim.Agent(spec("roomba", changes)) for _ in range(2))
    for label in ("carpet", "tiles", "tiles"):
        assert one.step({"texture": label}) == other.step({"texture": {label: 0.25}})
        for name, belief in one.beliefs.items():
            close(other.beliefs[name], belief, 1e-14)


@pytest.mark.parametrize("rule", RULES)
def test_learning_counts_the_joint_posterior(rule):
    learn = {"learn": {"counts": 10}, "soft": rule}
    agent = aifsim.Agent(aifsim.load(FLOOR, {"modalities.texture": learn}))
    weights, sensor = np.array([0.2, 0.8, 0.0]), np.array(SENSOR)
    agent.step({"texture": dict(zip("abc", weights, strict=True))})
    joint = [[0.4], [0.6]] * sensor * weights
    if rule == "expected-log":
        joint = [[0.4], [0.6]] * (sensor**weights).prod(axis=1, keepdims=True) * weights
    counts = 10 * sensor + joint / joint.sum()
    close(agent.trained().model.likelihood["texture"].T, counts / counts.sum(1)[:, None])


def test_a_transition_is_learned_from_numbers():
    agent = aifsim.Agent(aifsim.load(track(), {"factors.x.learn": {"counts": 2}}))
    agent.step({"range": 0.3})
    before = agent.beliefs["x"].values
    agent.step({"range": 2.5}, applied={"go": 1})
    moves = agent.model.transition["x"].values[..., 1].T
    pairs = before[:, None] * moves * norm.pdf(2.5, np.arange(5))
    counts = 2 * moves + pairs / pairs.sum()
    close(agent.trained().model.transition["x"][..., 1].T, counts / counts.sum(1)[:, None])


@given(seeds)
def test_a_plan_scores_the_integrals(seed):
    world = Sensed(seed, numbers=1, controls=1, modalities=1)
    episode = world.episode(2)
    *_, agent = lived(aifsim.Agent(world.document(agent={"planner": {"horizon": 2}})), episode)
    scores = np.sort(world.open_loop(world.filtered(episode)[-1], 2), axis=None)[::-1]
    close(agent.explain(3)["score"][:3], scores[:3], 1e-3)


@pytest.mark.parametrize(
    ("utility", "expected"),
    [
        ("100 if range > 1.234 else 0", lambda x: 100 * norm.sf(1.234, x, 2)),
        ("1 if abs(range - 1) < 0.005 else 0", lambda x: 0.01 * norm.pdf(1, x, 2)),
        ("exp(range)", lambda x: np.exp(x + 2)),
        ("-(range - goal) ** 2", lambda x: -((x - 3) ** 2) - 4),
    ],
)
def test_a_utility_may_jump_or_grow(utility, expected):
    agent = aifsim.Agent(aifsim.load(track(2), {"modalities.range.utility": utility}))
    agent.step()
    why = agent.explain(2)
    found = why["utility"].sel(source="range").values.ravel()
    beliefs = [[0.5, 0.5, 0], [0.1, 0.5, 0.4]]
    close(np.sort(found), np.sort(beliefs @ expected(np.arange(3))), 1e-6)


def closed_loop(model, belief, horizon):
    """Each action's value on `track`, with no information and with a fine grid of readings."""
    grid = np.linspace(-7, 11, 361)
    chances = norm.pdf(grid, np.arange(5)[:, None]) * (grid[1] - grid[0])
    gaps = np.arange(5) - 3.0
    utility = -(2 * norm.pdf(gaps) + gaps * (2 * norm.cdf(gaps) - 1))
    moves = model.transition["x"].values.transpose(2, 1, 0)

    def values(beliefs, steps):
        after = np.einsum("...s,ast->...at", beliefs, moves)
        later = (
            values(after[..., None, :] * chances.T, steps - 1).max(-1).sum(-1) if steps > 1 else 0
        )
        return after @ utility + later

    return values(belief, horizon)


@pytest.mark.parametrize("inference", ["exact", "mean-field"])
def test_a_closed_loop_plan_branches_on_numbers(inference):
    planner = {"use": "sophisticated", "horizon": 3, "information": 0}
    document = track(agent={"planner": planner, "inference": inference})
    agent = aifsim.Agent(aifsim.load(document, {"factors.x.initial": [0, 0.3, 0.4, 0.3, 0]}))
    agent.step()
    expected = closed_loop(agent.model, agent.beliefs["x"].values, 3)
    close(agent.explain(2)["score"], np.sort(expected)[::-1], 1e-3)


def test_a_solved_policy_uses_numbers():
    document = track(agent={"planner": "point-based"}, run={"ticks": 4, "runs": 2000})
    loaded = aifsim.load(
        document | {"metrics": {"gap": {"use": "total", "of": "-abs(range - 3) * (tick > 0)"}}},
        {"factors.x.initial": [0, 0, 1, 0, 0]},
    )
    best = closed_loop(loaded.model, np.eye(5)[2], 3).max()
    solved = aifsim.solve(loaded)
    close([solved.lower, solved.upper], best, 2e-3)
    within_error(aifsim.run(loaded)["main/metrics/gap"], best)


@pytest.mark.parametrize(
    "planner",
    [
        {"use": "exhaustive", "horizon": 2, "allowed": "x < 4 or go == 0", "tail": "mdp"},
        {"use": "exhaustive", "horizon": 2, "sensors": "joint"},
        {"use": "beam", "horizon": 3},
        {"use": "sophisticated", "horizon": 2, "allowed": "x < 4 or go == 0"},
        {"use": "mcts", "horizon": 3, "simulations": 30},
        {"use": "point-based", "allowed": "x < 4 or go == 0"},
    ],
)
def test_planners_take_weights_and_numbers_in_trials_that_end(planner):
    document = track(0.2, agent={"planner": planner}, run={"ticks": 6, "until": "x == 3"})
    door = {"depends_on": ["x"], "table": [[0.9, 0.1], [0.1, 0.9]] * 2 + [[0.5, 0.5]]}
    document["modalities"]["door"] = bit(**door)
    soft, plain = aifsim.Agent(document), aifsim.Agent(document)
    for reading in (0.1, 0.9, 2.2):
        assert soft.step({"range": reading, "door": {0: 2, 1: 2}}) == {"go": 1}
        plain.step({"range": reading})
        close(soft.beliefs["x"], plain.beliefs["x"])
        close(soft.decisions["go"], plain.decisions["go"])
    assert soft.beliefs["x"][3] == 0
    assert soft.step({"range": 3.0, "door": {0: 1, 1: 9}}, until=True) == {}
    close(soft.beliefs["x"], np.eye(5)[3])


def test_an_ended_trial_goes_on_scoring_its_last_number():
    planner = {"horizon": 3, "information": 0}
    document = track(agent={"planner": planner}, run={"ticks": 9, "until": "x == 2"})
    changes = {"factors.x": {"initial": 1, "rules": [{"then": "=min(x + go, 4)"}]}}
    agent = aifsim.Agent(aifsim.load(document, changes | {"modalities.range.utility": "range"}))
    agent.step()
    close(agent.explain(1)["score"][0], 3 * 2, 1e-7)


def test_a_fit_scores_what_a_replay_does_and_a_sweep_what_a_run_does():
    agent = {"choice": "sample", "planner": {"horizon": 2, "precision": 3}}
    loaded = aifsim.load(track(0.6, agent=agent, run={"ticks": 6, "trials": 40}))
    rows = aifsim.to_frame(aifsim.run(loaded))[["trial", "range", "go"]]
    free = {"sd": (0.1, 3), "goal": (0, 5)}
    fitted = aifsim.fit(loaded, rows, free=free, order="observe-act").to_frame().iloc[0]
    assert fitted["log_likelihood"] > 0.8 * np.log(0.5) * rows["go"].count()
    best = loaded.with_overrides({f"parameters.{name}": float(fitted[name]) for name in free})
    again = aifsim.replay(best, rows, order="observe-act")["main"]
    taken = again["actions/go"].values[0]
    chances = again["decisions/go"].values[0][taken >= 0, taken[taken >= 0]]
    close(np.log(chances).sum(), fitted["log_likelihood"], 1e-2)
    swept = aifsim.sweep(loaded, {"parameters.sd": [0.3, 0.6, 2.0]})["main/metrics"]
    for name, values in aifsim.run(loaded)["main/metrics"].data_vars.items():
        if "runtime" not in name:
            close(swept[name].values[1], values, 0)


def test_no_run_depends_on_its_batch():
    agent = {"choice": "sample", "planner": {"horizon": 2}}
    document = track(0.05, agent=agent, reference={"inference": "mean-field"})
    one, other = (
        arrays(aifsim.run(document | {"run": {"runs": 19, "ticks": 9, "batch": batch}}))
        for batch in (1, 19)
    )
    np.testing.assert_equal(one, other)


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"texture": {"a": -0.1, "b": 1}}, "weight of texture = 'a' is -0.1"),
        ({"texture": {"a": float("nan")}}, "weight of texture = 'a' is nan"),
        ({"texture": {"a": "high"}}, "weight of texture = 'a' is 'high'"),
        ({"texture": {"a": 0}}, "no label of texture has a weight over 0"),
        ({"texture": {}}, "no label of texture has a weight over 0"),
        ({"texture": {"A": 1}}, "'A' is not a label of texture"),
        ({"texture": {"c": 1, "d": 2}}, "rules out every label of texture that has a weight"),
        ({"texture": {"a": 1, "b": 1}, "size": float("nan")}, "not nan. For a missing reading"),
        ({"size": {"a": 1}}, "size takes a finite number"),
    ],
)
def test_a_step_that_fails_changes_nothing(reading, message):
    texture = {"values": [*"abcd"], "table": [[0.9, 0.1, 0, 0], [0.2, 0.8, 0, 0]], "learn": True}
    size = {
        "type": "number",
        "depends_on": ["room"],
        "table": [{"mean": k, "sd": 1} for k in (0, 1)],
    }
    loaded = aifsim.load(FLOOR, {"modalities": {"texture": texture, "size": size}})
    agent, spared = aifsim.Agent(loaded), aifsim.Agent(loaded)
    for each in (agent, spared):
        each.step({"texture": "a", "size": 0.2})
    with pytest.raises(aifsim.Error, match=message):
        agent.step(reading)
    close(agent.beliefs["room"], spared.beliefs["room"], 0)
    for each in (agent, spared):
        each.step({"texture": {"a": 0.3, "b": 0.7}})
    close(agent.beliefs["room"], spared.beliefs["room"], 1e-15)
    assert agent.trained().resolved == spared.trained().resolved


def test_an_agent_that_has_had_weights_can_be_saved_and_changed(tmp_path):
    agent = aifsim.Agent(FLOOR)
    for _ in range(3):  # the odds fall below what a float holds
        agent.step({"texture": pandas.Series({"a": 1e-200, "c": 1.0})})
    agent.save(tmp_path / "agent")
    changed = pickle.loads(pickle.dumps(agent))
    changed.set({"run.seed": 3})
    for each in (agent, aifsim.Agent.load(tmp_path / "agent"), changed):
        for _ in range(600):
            each.step({"texture": "a"})
        odds = np.log(0.4 / 0.6) + 3 * np.log(0.9e-200 / 0.3) + 600 * np.log(4.5)
        close(np.log(each.beliefs["room"][0]), odds, 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters.sd": 0}, "modalities.range: a standard deviation is 0"),
        ({"modalities.range.rules": [{"then": "x"}]}, "has no noise"),
        ({"modalities.range.learn": True}, "range is a number.*--task learn"),
        ({"modalities.range.preference": [1]}, "range is a number.*`utility`"),
        ({"modalities.range.utility": "x"}, "reads only parameters and range"),
        ({"modalities.range.utility": "log(range)"}, "log of a number.* at the reading -"),
        ({"modalities.range.utility": "'high'"}, "not a number"),
        ({"modalities.range.soft": "likelihood"}, "range is a number"),
        ({"modalities.more": bit(table=[0.5, 0.5], soft="log")}, "'log' is not known"),
        ({"agent": {"use": "spm"}}, "the agent 'spm' needs labels"),
    ],
)
def test_what_cannot_work_is_refused_on_loading(changes, message):
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.load(track(), changes)


def test_a_plugin_says_whether_it_takes_any_reading(tmp_path):
    tempered = {"agent.inference": {"use": "tempered", "power": 0.5}}
    agent = aifsim.Agent(aifsim.load(track(), tempered, plugins=[TEMPERED]))
    agent.step({"range": 1000.0})
    close(agent.beliefs["x"][:2], softmax(0.5 * norm.logpdf(1000, [0, 1])))
    agent = aifsim.Agent(aifsim.load(FLOOR, tempered, plugins=[TEMPERED]))
    agent.step({"texture": {"a": 1, "c": 2}})
    close(agent.beliefs["room"], softmax(np.log([0.4, 0.6]) + 0.5 * np.log([0.9, 0.8])))
    plain = tmp_path / "plain.py"
    plain.write_text(TEMPERED.read_text().replace("takes_any_reading = True", "pass"))
    with pytest.raises(aifsim.SpecError, match="the inference 'tempered' needs labels"):
        aifsim.load(track(), tempered, plugins=[plain])
    agent = aifsim.Agent(aifsim.load(FLOOR, tempered, plugins=[plain]))
    with pytest.raises(aifsim.DataError, match=r"'tempered' takes labels.*texture is weights"):
        agent.step({"texture": {"a": 1, "c": 2}})


@pytest.mark.filterwarnings("error")
def test_numpy_values_are_read_as_python_ones():
    def belief(distance, door):
        robot = aifsim.Agent(spec("corridor"))
        robot.step({"distance": distance, "beside": {"door": door, "wall": 0.25}})
        return robot.beliefs["place"].values

    for kind in (np.float32, np.float16, np.array, lambda x: np.array([x], np.float32)):
        close(belief(kind(10.5), kind(0.75)), belief(10.5, 0.75), 0)
    for pair in ((np.float32("inf"), 1), (1, np.float32("inf"))):
        with pytest.raises(aifsim.DataError, match="finite"):
            belief(*pair)
    with pytest.raises(aifsim.DataError, match="scores by label"):
        aifsim.Agent(spec("corridor")).step({"beside": np.array([0.7, 0.3])})


@pytest.mark.parametrize("labels", [[0, 1], ["false", "true"]])
@pytest.mark.parametrize("flag", [False, True, np.True_])
def test_a_flag_is_a_label(labels, flag):
    bump = {"values": labels[::-1], "depends_on": ["wall"], "table": [[0, 1], [1, 0]]}
    robot = aifsim.Agent({"factors": {"wall": {"values": [0, 1]}}, "modalities": {"bump": bump}})
    robot.step({"bump": flag})
    close(robot.beliefs["wall"], [not flag, flag])
