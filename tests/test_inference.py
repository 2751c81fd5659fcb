"""Inference plugins on random models, against enumeration."""

import numpy as np
import pandas
import pytest
from hypothesis import given

import aifsim
from oracles import World, lived
from support import INFERENCE, arrays, bit, close, seeds, spec


def agent_for(world, inference, **agent):
    return aifsim.Agent(world.document(agent={"inference": inference, **agent}))


def assert_exact(world, inference):
    episode = world.episode(5)
    for agent, joint in zip(
        lived(agent_for(world, inference), episode), world.filtered(episode), strict=True
    ):
        for name, expected in world.marginals(joint).items():
            close(agent.beliefs[name], expected)


@given(seeds)
def test_exact_equals_enumeration(seed):
    assert_exact(World(seed), "exact")


@given(seeds)
def test_one_cluster_of_everything_is_exact(seed):
    world = World(seed)
    assert_exact(world, {"use": "clustered", "clusters": [world.factors]})


@pytest.mark.parametrize("inference", INFERENCE)
@given(seed=seeds)
def test_every_plugin_is_exact_for_one_factor(inference, seed):
    assert_exact(World(seed, factors=1, largest=5), inference)


@pytest.mark.parametrize(
    "clusters", [[["s0", "s1"], ["s1", "s2"], ["s2", "s3"]], [["s0", "s2"], ["s1"]], []]
)
@given(seed=seeds)
def test_clustered_equals_a_dense_projection(clusters, seed):
    world = World(seed, factors=4, largest=2)
    everything = clusters + [
        [name] for name in world.factors if not any(name in c for c in clusters)
    ]

    def project(joint):
        def over(names):
            keys = [tuple(state[n] for n in names) for state in world.states]
            return np.array(
                [
                    sum(p for p, other in zip(joint, keys, strict=True) if other == key)
                    for key in keys
                ]
            )

        result, seen = np.ones(len(joint)), set()
        for cluster in everything:
            result *= over(cluster) / np.maximum(over(sorted(seen & set(cluster))), 1e-300)
            seen |= set(cluster)
        return result

    episode, prior, before = world.episode(4), world.start(), {}
    agents = lived(agent_for(world, {"use": "clustered", "clusters": clusters}), episode)
    for agent, (readings, action) in zip(agents, episode, strict=True):
        joint = prior * world.likelihood(readings, before)
        for name, expected in world.marginals(joint / joint.sum()).items():
            close(agent.beliefs[name], expected)
        prior, before = project(project(joint / joint.sum()) @ world.matrix(action)), action


@pytest.mark.parametrize("inference", INFERENCE)
@given(seed=seeds)
def test_everything_is_normalised(inference, seed):
    world = World(seed)
    loaded = aifsim.load(world.document(agent={"inference": inference, "planner": {"horizon": 2}}))
    for name, table in (*loaded.model.likelihood.items(), *loaded.model.transition.items()):
        close(table.sum(table.dims[0]), 1)
        close(np.moveaxis(table.values, 0, -1), world.tables[name], 1e-14)
    results = aifsim.run(loaded, runs=5, ticks=12)["main"]
    for group in ("beliefs", "decisions"):
        for name, array in results[group].data_vars.items():
            close(array.sum(f"{name}_value", skipna=False), 1)
            assert (array >= 0).all()


@given(seeds)
def test_free_energy_never_rises_in_turn(seed):
    results = aifsim.run(World(seed).document(agent={"inference": "mean-field"}), runs=4, ticks=15)[
        "main"
    ]
    assert np.diff(results["diagnostics/free_energy"], axis=2).max() <= 1e-10
    assert not results["metrics/free_energy_rises"].any()


@given(seeds)
def test_free_energy_is_as_defined_and_bounds_the_surprise(seed):
    world = World(seed, zeros=False)
    results = aifsim.run(world.document(agent={"inference": "mean-field"}), ticks=4, seed=seed)[
        "main"
    ]
    prior, action = world.start(), {}
    for tick in range(4):
        readings = {
            n: o for n in world.modalities if (o := int(results["observations"][n][0, tick])) >= 0
        }
        belief = world.product({n: results["beliefs"][n].values[0, tick] for n in world.factors})
        chances = world.likelihood(readings, action)
        energy = results["diagnostics/free_energy"].values[0, tick, -1]
        close(energy, belief @ np.log(belief / prior / chances))
        assert energy >= -np.log(prior @ chances) - 1e-10
        action = {n: int(results["actions"][n][0, tick]) for n in world.controls}
        prior = world.product(world.marginals(belief @ world.matrix(action)))


@pytest.mark.parametrize("inference", INFERENCE)
@given(seed=seeds)
def test_the_order_of_parents_changes_nothing(inference, seed):
    world = World(seed, zeros=False)
    episode, first = world.episode(4), agent_for(world, inference)
    for name, parents in world.parents.items():
        world.parents[name] = parents[::-1]
        world.tables[name] = np.moveaxis(world.tables[name].T, 0, -1)
    for one, other in zip(
        lived(first, episode), lived(agent_for(world, inference), episode), strict=True
    ):
        for name, cells in (one.beliefs | one.decisions).items():
            close(cells, (other.beliefs | other.decisions)[name])


@pytest.mark.parametrize("inference", INFERENCE)
def test_trees_behave_as_their_dense_tables(inference):
    changes = {
        "parameters.n": 9,
        "agent.inference": inference,
        "agent.planner.horizon": 1,
        "run.ticks": 6,
    }
    ruled = spec("apartment", changes)
    # Noise at the last digit leaves the dense copy with no equal rows to share.
    arrays = aifsim.to_arrays(ruled)
    for key in "AB":
        arrays[key] = [
            a * (1 + 1e-13 * np.random.default_rng(0).random(a.shape)) for a in arrays[key]
        ]
    names = {
        key: [v.name for v in getattr(ruled.model, key)]
        for key in ("factors", "modalities", "controls")
    }
    dense = aifsim.from_arrays(**arrays, **names).with_overrides({"agent.inference": inference})
    results, agent, applied = aifsim.run(ruled)["main"], aifsim.Agent(dense), None
    for tick in range(6 if inference != "clustered" else 1):  # a dense sensor has other clusters
        agent.step(
            {n: int(results["observations"][n][0, tick]) for n in names["modalities"]},
            applied=applied,
        )
        applied = {"destination": int(results["actions/destination"][0, tick])}
        close(agent.beliefs["person"], results["beliefs/person"][0, tick])
        close(agent.decisions["destination"], results["decisions/destination"][0, tick])


@pytest.mark.parametrize("inference", ["clustered", "mean-field"])
def test_a_transition_may_read_one_member_of_a_large_family(inference):
    document = {
        "factors": {
            "place": {"values": "range(40)", "initial": {"3": 0.5, "7": 0.5}},
            "dirt": bit(for_each={"r": "range(40)"}, initial={"1": "r / 40", "0": "rest"}),
            "bag": bit(depends_on=["place", "dirt"], rules=[{"then": "=dirt[place]"}]),
        }
    }
    close(aifsim.infer(document, task="predict", inference=inference)["bag"], [[0.875, 0.125]])


@pytest.mark.parametrize("inference", ["exact", "clustered"])
def test_a_transition_applied_piece_by_piece_is_the_same(inference, monkeypatch):
    changes = {"agent": {"inference": inference, "planner": {"use": "exhaustive", "horizon": 2}}}

    def run():
        return aifsim.run(spec("warehouse", changes), runs=1, ticks=12)["main"]

    whole = run()
    monkeypatch.setattr("aifsim.filtering.prediction._WHOLE_CELLS", 0)
    for path in ("beliefs/aisle", "beliefs/door_1", "decisions/arm"):
        close(run()[path], whole[path].values)


def test_clustered_copes_with_a_grid_of_coupled_factors():
    cells = {"i": "range(7)", "j": "range(7)"}
    agree = [{"when": "spin[i, j] == spin[A]", "then": [0.2, 0.8]}, {"then": [0.8, 0.2]}]
    sensors = {
        name: bit(
            for_each=cells,
            depends_on=["spin[i, j]", f"spin[{other}]"],
            rules=[agree[0] | {"when": agree[0]["when"].replace("A", other)}, agree[1]],
        )
        for name, other in {"across": "(i + 1) % 7, j", "down": "i, (j + 1) % 7"}.items()
    }
    anchor = bit(depends_on=["spin[0, 0]"], rules=[{"then": "=spin[0, 0]"}])
    document = {
        "factors": {"spin": bit(for_each=cells)},
        "modalities": sensors | {"anchor": anchor},
    }
    results = aifsim.run(document | {"agent": {"inference": "clustered"}}, ticks=12)["main"]
    assert (
        np.mean(
            [
                results["beliefs"][n][0, -1, int(s[0, -1])]
                for n, s in results["states"].data_vars.items()
            ]
        )
        > 0.95
    )


@pytest.mark.parametrize(
    "inference",
    [
        {"use": "clustered"},
        {"use": "clustered", "merge": 1, "budget": 40},
        {"use": "clustered", "clusters": [["aisle", "battery"], ["door_0", "door_1"]]},
        {"use": "clustered", "clusters": [["aisle", "door_1"], ["door_1", "battery", "door_2"]]},
    ],
)
@pytest.mark.parametrize("aisles", [4, 7])
def test_a_transition_in_pieces_predicts_as_it_does_whole(monkeypatch, inference, aisles):
    def run(cells):
        monkeypatch.setattr("aifsim.filtering.prediction._WHOLE_CELLS", cells)
        monkeypatch.setattr("aifsim.circuits.tensors._STAGED_CELLS", 2048 if cells else 16)
        changes = {"parameters.n": aisles, "run.runs": 3, "run.ticks": 25}
        agent = {"inference": inference, "planner": {"use": "exhaustive", "horizon": 2}}
        loaded = spec("warehouse", changes | {"agent": agent | {"choice": "sample"}})
        return arrays(aifsim.run(loaded))

    whole, pieced = run(10**9), run(0)
    for name in (name for name in whole if "tracking" not in name):  # rounding breaks its ties
        close(pieced[name], whole[name])


@pytest.mark.parametrize("inference", INFERENCE)
@pytest.mark.parametrize("order", [["x", "go"], ["go", "x"]])
def test_a_wide_dense_transition_under_known_and_missed_actions(inference, order):
    random, size = np.random.default_rng(0), 70
    moves, sensor = random.dirichlet(np.ones(size), (3, size)), random.dirichlet([1, 1], size)
    table = moves if order[0] == "go" else moves.swapaxes(0, 1)
    document = {
        "controls": {"go": {"values": [0, 1, 2]}},
        "factors": {"x": {"values": range(size), "depends_on": order, "table": table}},
        "modalities": {"seen": bit(depends_on=["x"], table=sensor)},
        "agent": {"inference": inference},
        "data": {"order": "observe-act"},
    }
    rows = pandas.DataFrame({"seen": [0, 1, 1, 0, 1], "go": [2, 0, None, 1, 0]})
    belief, expected = np.full(size, 1 / size), []
    for seen, go in rows.itertuples(index=False):
        expected.append(belief * sensor[:, seen] / (belief @ sensor[:, seen]))
        belief = expected[-1] @ (moves.mean(axis=0) if np.isnan(go) else moves[int(go)])
    for count in (1, 20):
        close(aifsim.replay(document, [rows] * count)["main/beliefs/x"][-1], expected)
    if inference == "exact":
        close(aifsim.infer(document, rows[:3])["x"], expected[:3])
        scores = np.log(sensor[:, 0] / size)[:, None] + np.log(moves[2] * sensor[:, 1])
        close(aifsim.infer(document, rows[:2], "viterbi").log_probability, scores.max())
