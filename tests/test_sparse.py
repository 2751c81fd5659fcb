"""Tables that are kept sparse, and factors that an exact belief keeps apart."""

import pickle

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from scipy.stats import binom

import aifsim
from aifsim.model import sparse
from aifsim_plugins.planners import sophisticated
from oracles import World, lived
from support import arrays, at_any_size, close, fault, seeds

PLANNERS = ["exhaustive", "beam", "sophisticated", "mcts"]


def with_known_factor(seed):
    """s0 follows from the actions. Some of the others are tied only through it."""
    world = World(seed, factors=3)
    random, size = world.random, world.sizes["s0"]
    world.parents["s0"], world.initial["s0"] = ["u0", "s0"], np.eye(size)[0]
    world.tables["s0"] = np.eye(size)[random.integers(size, size=(world.sizes["u0"], size))]
    for name in [*world.factors[1:], *world.modalities] if seed % 3 else ():
        own = name if name in world.factors else random.choice(world.factors[1:])
        world.parents[name] = ["s0", "u0", str(own)]
        shape = [world.sizes[parent] for parent in world.parents[name]]
        world.tables[name] = random.dirichlet(np.ones(world.sizes[name]), shape)
    return world


@pytest.mark.parametrize("make", [World, with_known_factor])
@pytest.mark.parametrize("planner", ["exhaustive", "sophisticated"])
@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_beliefs_and_decisions_equal_enumeration(make, planner, seed):
    world = make(seed)
    episode = world.episode(3)
    joints = world.filtered(episode)
    with at_any_size():
        agent = aifsim.Agent(world.document(agent={"planner": {"use": planner, "horizon": 2}}))
        assert sparse.is_sparse(agent.model.tables["s0"].leaves.stored())
        for _, joint in zip(lived(agent, episode), joints, strict=True):
            for name, expected in world.marginals(joint).items():
                close(agent.beliefs[name], expected)
    search = world.open_loop if planner == "exhaustive" else world.closed_loop
    for name, expected in world.decisions(search(joints[-1], 2)).items():
        close(agent.decisions[name], expected)


@pytest.mark.parametrize("inference", ["exact", "clustered", "mean-field"])
@pytest.mark.parametrize("planner", ["exhaustive", "sophisticated"])
@pytest.mark.parametrize("seed", range(4))
def test_a_run_is_the_same_however_it_is_stored(inference, planner, seed):
    document = with_known_factor(seed).document(
        agent={"inference": inference, "planner": {"use": planner, "horizon": 2}},
        run={"ticks": 6, "trials": 2, "runs": 3, "until": "s1 == 1 and (o0 == 0 or s0 == 1)"},
    )
    document["modalities"]["o0"]["learn"] = seed == 1
    expected = arrays(aifsim.run(document))
    with at_any_size():
        found = arrays(aifsim.run(document))
    for name, cells in expected.items():
        if cells.dtype.kind == "f":
            np.testing.assert_allclose(found[name], cells, atol=1e-9, err_msg=name)
        else:
            assert pandas.DataFrame(found[name].ravel()).equals(pandas.DataFrame(cells.ravel()))


def chain(size, **sections):
    """A step on succeeds with 0.75, and the far end is seen."""
    rules = [
        {"when": "m == 'back'", "then": "=max(p - 1, 0)"},
        {"then": {f"=min(p + 1, {size - 1})": 0.75, "=p": "rest"}},
    ]
    values = f"range({size})"
    return {
        "controls": {"m": {"values": ["back", "on"]}},
        "factors": {
            "p": {"values": values, "initial": 0, "depends_on": ["p", "m"], "rules": rules}
        },
        "modalities": {
            "o": {"values": values, "depends_on": ["p"], "rules": [{"then": "=p"}]}
            | {"utility": {str(k): k for k in range(1, 30)}}
        },
        **sections,
    }


def test_a_chain_of_twenty_thousand_states_runs():
    spec = aifsim.load(chain(20_000, run={"ticks": 12, "runs": 4}))
    results = aifsim.run(spec)
    places = results["main/states"]["p"].values
    assert set(np.diff(places).ravel()) == {0, 1}
    assert (results["main/beliefs"]["p"].values.argmax(axis=-1) == places).all()
    shown = aifsim.show(spec, "p")["probability"]
    assert len(shown) == 3 * 20_000 - 2
    assert shown["on", "777", 778] == 0.75
    with pytest.raises(aifsim.LimitError, match="written out"):
        spec.model.transition["p"]


@pytest.mark.parametrize("inference", ["exact", "mean-field"])
@pytest.mark.parametrize("planner", PLANNERS)
def test_every_planner_walks_a_long_chain_to_its_end(planner, inference):
    planner = {"use": planner, "horizon": 3, "information": False, "allowed": "m == 'on' or o > 0"}
    agent = {"inference": inference, "planner": planner}
    document = chain(6000, agent=agent, run={"ticks": 40, "until": "o == 6"})
    document["modalities"]["o"]["utility"]["6"] = 99
    places = aifsim.run(document)["main/states"]["p"].values.ravel()
    assert np.nanmax(places) == 6
    assert np.nanmin(np.diff(places)) == 0


def test_a_long_chain_is_filtered_and_smoothed():
    spec = aifsim.load(chain(6000))
    data = pandas.DataFrame({"o": [0, *[None] * 7, 5], "m": "on"}, dtype=object)
    options = {"order": "observe-act"}
    found = aifsim.infer(spec, data, task="filter", **options)
    close(found["p"].values.reshape(9, -1)[7, :9], binom.pmf(range(9), 7, 0.75))
    found = aifsim.infer(spec, data, task="smooth", **options)
    close(found["p"].values.reshape(9, -1)[1, :2], [3 / 8, 5 / 8])
    path = aifsim.infer(spec, data, task="viterbi", **options)["p"].values.ravel()
    assert path[-1] == 5
    assert set(np.diff(path)) == {0, 1}


def test_rows_of_any_length_are_drawn_from():
    document = chain(600, run={"ticks": 2, "runs": 4000}, agent={"planner": "random"})
    document["factors"]["p"]["rules"].insert(
        0, {"when": "p == 0 and m == 'back'", "then": "uniform"}
    )
    results = aifsim.run(document)
    back = results["main/actions"]["m"].values[:, 0] == 0
    places = results["main/states"]["p"].values[:, 1]
    assert abs(places[back].mean() - 299.5) < 15
    assert abs(places[~back].mean() - 0.75) < 0.04


def test_the_corridor_runs():
    assert aifsim.run(fault("planning/corridor"))["main/beliefs"]["p"].shape[-1] == 5000


def test_equal_beliefs_are_shared_however_a_level_is_split(monkeypatch):
    expanded, step = [], sophisticated.Sophisticated.step

    def counting(self, beliefs, *rest, **options):
        expanded.append(beliefs.shape[1])
        return step(self, beliefs, *rest, **options)

    monkeypatch.setattr(sophisticated.Sophisticated, "step", counting)
    decisions = []
    for cells in (2**21, 2**10):
        monkeypatch.setattr(sophisticated, "_LEVEL_CELLS", cells * 4)
        agent = aifsim.Agent(fault("planning/ring"))
        agent.step({"see": 0})
        decisions.append(agent.decisions["act"].values)
        assert sum(expanded) < 3 * 12**2
        expanded.clear()
    close(*decisions)


def rocks(planner="exhaustive", **changes):
    planner = {"use": planner, "horizon": 2}
    return fault(
        "planning/rocksample", {"agent": {"inference": "exact", "planner": planner}} | changes
    )


def test_a_known_place_leaves_the_rocks_independent():
    agent = aifsim.Agent(rocks())
    agent.step({})
    assert len(agent.__getstate__()["arrays"]["state/belief"]) == 8 + 7 + 8 * 2
    for _ in range(2):
        agent.step({"sense": "good"}, applied={"act": "c3"})
    right = 0.5 + 0.5 * 2 ** (-6 / 20)
    close(agent.beliefs["rock_3"][1], right**2 / (right**2 + (1 - right) ** 2))


def test_odds_past_the_smallest_float_come_back_among_independent_factors():
    agent = aifsim.Agent(rocks(**{"run.ticks": 2000, "agent.planner.horizon": 1}))
    agent.step({})
    for reading in ["good"] * 400 + ["bad"] * 400:
        agent.step({"sense": reading}, applied={"act": "c1"})
    close(agent.beliefs["rock_1"], [0.5, 0.5])


def test_a_missed_response_makes_a_known_factor_uncertain():
    world = with_known_factor(1)
    data = pandas.DataFrame({name: [0, None, 0] for name in world.controls}, dtype=object)
    data["o0"], data["o1"] = [None, 0, 1], None
    first = world.actions[0]
    joint = world.start() @ world.matrix(first) * world.likelihood({"o0": 0}, first)
    whole = aifsim.replay(world.document(), data, order="observe-act")
    with at_any_size():
        found = aifsim.replay(world.document(), data, order="observe-act")
    for name, expected in world.marginals(joint / joint.sum()).items():
        close(found["main/beliefs"][name].values[0, 1], expected)
        close(found["main/beliefs"][name], whole["main/beliefs"][name])
    assert found["main/beliefs"]["s0"].values[0, 2].max() < 1


def test_an_agent_keeps_a_belief_that_its_new_model_could_not_reach():
    agent = aifsim.Agent(rocks(**{"factors.y.initial": "uniform"}))
    agent.step({})
    agent.step({"sense": "good"}, applied={"act": "c0"})
    unchanged = pickle.loads(pickle.dumps(agent))
    agent.set({"factors.y.initial": 3})
    agent = pickle.loads(pickle.dumps(agent))
    for each in (agent, unchanged):
        each.step({"sense": "good"}, applied={"act": "c0"})
    close(agent.beliefs["y"], unchanged.beliefs["y"])
    assert agent.beliefs["y"][0] > agent.beliefs["y"][6]
