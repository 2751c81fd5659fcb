"""The particle filter, against enumeration and against `exact`."""

import numpy as np
import pandas
import pytest
from hypothesis import given, settings

import aifsim
from aifsim.testing import check_plugin
from aifsim_plugins.inference.mean_field import MeanField
from aifsim_plugins.inference.particles import filter as particle_filter
from aifsim_plugins.inference.particles import sampled
from oracles import World, lived
from support import arrays, bit, close, fault, seeds, spec

few = settings(max_examples=settings().max_examples // 3)


def particles(count=4000, **more):
    return {"use": "particles", "count": count, **more}


@pytest.fixture
def large(monkeypatch):
    """Treats every model as too large for the exact filter that otherwise runs alongside."""

    def mean_field(parts):
        return MeanField(parts.model, MeanField.Options(iterations=1))

    monkeypatch.setattr(particle_filter, "backstop", mean_field)


@pytest.fixture(params=["small", "large"])
def small_or_large(request):
    if request.param == "large":
        request.getfixturevalue("large")


@pytest.fixture(params=["small", "large", "too large for joints"])
def any_size(request, monkeypatch):
    if request.param != "small":
        request.getfixturevalue("large")
    if request.param == "too large for joints":
        monkeypatch.setattr(particle_filter, "_CARRIED_STATES", 0)


def distance(results):
    (node,) = results.children.values()
    return sum(float(v.mean()) for k, v in node["metrics"].items() if k.startswith("distance."))


def watched(loaded, inference, **options):
    """The runs of an exact agent, with `inference` as the reference."""
    changes = {"agent.inference": "exact", "reference.inference": inference}
    return aifsim.run(loaded.with_overrides(changes), **options)


def roomba(changes=None):
    """With no scenarios."""
    return aifsim.load(
        {k: v for k, v in spec("roomba").resolved.items() if k != "scenarios"}, changes
    )


def assert_decides_as_exact(loaded, tolerance, **options):
    (node,) = watched(loaded, particles(), **options).children.values()
    for group in ("beliefs", "decisions"):
        for name, expected in node[group].data_vars.items():
            close(node[f"reference/{group}"][name].fillna(0), expected.fillna(0), tolerance)


@pytest.mark.parametrize("budget", [0, 256])
@few
@given(seed=seeds)
def test_it_tends_to_enumeration(large, budget, seed):
    world = World(seed)
    episode = world.episode(4)
    agent = aifsim.Agent(world.document(agent={"inference": particles(20_000, budget=budget)}))
    for _, joint in zip(lived(agent, episode), world.filtered(episode), strict=True):
        for name, expected in world.marginals(joint).items():
            close(agent.beliefs[name], expected, 0.04)


def test_a_sensor_of_many_factors_is_read_by_walking_its_tree(large, monkeypatch):
    monkeypatch.setattr(sampled, "_PIECE_CELLS", 0)
    assert distance(watched(roomba(), particles(), runs=2, ticks=20)) < 0.05


def test_the_distance_halves_with_four_times_the_particles():
    found = [
        distance(watched(roomba({"parameters.misread": 0.4}), particles(count), runs=4, ticks=100))
        for count in (250, 1000, 4000)
    ]
    close(np.divide(found[:-1], found[1:]), 2, 0.4)
    assert found[-1] < 0.015


def test_a_sure_sensor_guides_the_particles(large):
    def sizes(budget):
        sure = roomba({"parameters.misread": 0})
        results = watched(sure, particles(300, budget=budget), runs=2, ticks=40)
        return results["main/reference/diagnostics"]["effective_size"], distance(results)

    (guided, gap), (blind, _) = sizes(256), sizes(0)
    close(guided[:, 1:], 300)
    assert gap < 1e-9 and blind.min() < 100


def test_a_run_depends_on_its_seed_alone(any_size):
    """Trials end at different ticks, so some runs of a batch start while others move."""
    world = World(5, factors=2, controls=1, modalities=1)
    agent = {"inference": particles(137), "planner": {"use": "exhaustive", "horizon": 2}}
    document = world.document(agent=agent, run={"ticks": 4, "trials": 3, "until": "s0 == 1"})

    def run(runs=5, jobs=1, **changes):
        found = arrays(aifsim.run(aifsim.load(document, changes), runs=runs, jobs=jobs))
        return {k: v for k, v in found.items() if "/reference" not in k and "/metrics" not in k}

    def is_same(one, other):
        """In the first runs, and the ticks that both have."""
        shared = {k: tuple(map(slice, np.minimum(one[k].shape, other[k].shape))) for k in one}
        return all(np.array_equal(one[k][part], other[k][part], True) for k, part in shared.items())

    first = run()
    assert np.ptp(first["/main/trial"], axis=0).any()
    assert is_same(first, run(2, **{"run.batch": 1}))
    assert is_same(first, run(jobs=2, **{"reference.inference": particles(150)}))
    assert not is_same(first, run(**{"run.seed": 99}))


def test_it_passes_the_checker_on_a_large_model(large):
    check_plugin("inference", "particles", {"count": 50})


PLANNERS = {
    "exhaustive": {"horizon": 2, "sensors": "joint"},
    "beam": {"horizon": 2},
    "sophisticated": {"horizon": 2},
    "mcts": {"horizon": 2, "simulations": 30},
}


@pytest.mark.parametrize("planner", PLANNERS)
def test_every_search_decides_as_with_exact(any_size, planner):
    world = World(5, factors=2, controls=1, modalities=1)
    sections = {"agent": {"planner": {"use": planner, **PLANNERS[planner]}}}
    ends = {"ticks": 4, "trials": 2, "until": "s0 == 1 and o0 == 0"}
    assert_decides_as_exact(aifsim.load(world.document(**sections, run=ends)), 0.05)


@pytest.mark.parametrize(
    "planner",
    [
        {"use": "point-based", "gap": 0.01},
        {"use": "exhaustive", "horizon": 2, "information": False, "tail": "mdp"},
        {"use": "sophisticated", "horizon": 2, "allowed": "u0 == 0 or o0 == 1"},
        {"use": "exhaustive", "horizon": 2, "allowed": "u0 == 0 or o0 == 1"},
    ],
    ids=lambda planner: "-".join(planner),
)
def test_solved_values_and_legal_actions(any_size, planner):
    world = World(5, factors=2, controls=1, modalities=1)
    document = world.document(agent={"planner": planner}, run={"ticks": 4, "discount": 0.8})
    assert_decides_as_exact(aifsim.load(document), 0.05)


@pytest.mark.filterwarnings("ignore:.*learning cannot tell")
@pytest.mark.parametrize("seed", [1, 5])
def test_it_learns_as_exact_does(small_or_large, seed):
    world = World(seed, factors=3, controls=1, modalities=2)
    learned = {"factors.s0.learn", "factors.s1.learn_initial", "modalities.o0.learn"}
    document = world.document(agent={"planner": "random"}, run={"ticks": 4, "trials": 3})

    def counts(inference):
        changes = {key: {"counts": 1} for key in learned} | {"agent.inference": inference}
        return aifsim.run(aifsim.load(document, changes))["main/learned"]

    found, expected = counts(particles(20_000)), counts("exact")
    assert len(expected) == 3
    for name, cells in expected.items():
        close(found[name], cells, 0.06)


def test_a_missed_action_moves_all_factors_by_the_same_guess(large):
    flips = {"depends_on": ["push"], "rules": [{"then": "=push"}], "initial": 0}
    document = {
        "controls": {"push": bit()},
        "factors": {"a": bit(**flips), "b": bit(**flips)},
        "modalities": {"seen": bit(depends_on=["a"], table=[[0.9, 0.1], [0.2, 0.8]])},
    }
    data = pandas.DataFrame({"seen": [0, 1, None], "push": [None, 0, 1]})
    results = aifsim.replay(
        aifsim.load(document, {"agent.inference": particles()}), data, order="observe-act"
    )
    (node,) = results.children.values()
    close(node["beliefs"]["b"][0, :, 1], [0, 8 / 9, 0], 0.03)


def corridor(changes):
    """A place and a lamp, with a number and a label that each read both."""
    stays = {"depends_on": ["x"], "rules": [{"then": {"=x": 0.6, "*": "rest"}}]}
    reads = {"depends_on": ["x", "lamp"]}
    document = {
        "controls": {"switch": bit()},
        "factors": {
            "x": {"values": "range(4)", **stays},
            "lamp": bit(depends_on=["switch"], table=[[0.8, 0.2], [0.3, 0.7]]),
        },
        "modalities": {
            "range": {
                "type": "number",
                "rules": [{"then": {"mean": "2 * x + lamp", "sd": 0.7}}],
                "utility": "-abs(range - 4)",
                **reads,
            },
            "door": bit(**reads, rules=[{"then": {"=(x + lamp) % 2": 0.8, "*": "rest"}}]),
        },
    }
    return aifsim.load(document, changes)


@pytest.mark.parametrize("soft", ["likelihood", "expected-log"])
def test_numbers_weights_and_outliers(small_or_large, soft):
    found, exact = (
        aifsim.Agent(corridor({"agent.inference": each, "modalities.door.soft": soft}))
        for each in (particles(), "exact")
    )
    ticks = [{"range": 2.4}, {"door": {0: 0.9, 1: 0.2}}, {"range": 3.3, "door": 1}]
    for readings in [*ticks, {"range": 707.0}, {"range": -1e12}, {"door": {0: 2, 1: 5}}]:
        exact.step(readings)
        found.step(readings)
        for group in ("beliefs", "decisions"):
            for name, expected in getattr(exact, group).items():
                close(getattr(found, group)[name], expected, 0.03)


@pytest.mark.parametrize("planner", ["exhaustive", "sophisticated"])
def test_a_search_imagines_numbers(any_size, planner):
    loaded = corridor({"agent.planner": {"use": planner, "horizon": 2}})
    assert_decides_as_exact(loaded, 0.03, ticks=2)


def test_the_ghosts_are_tracked_past_the_size_of_exact():
    with pytest.raises(aifsim.LimitError, match='"particles"'):
        aifsim.Agent(spec("ghosts", {"agent.inference": "exact"}))
    metrics = aifsim.run(spec("ghosts", {"agent.inference.count": 100}), runs=1)["main/metrics"]
    assert metrics["tracking.ghost_red"].mean() > 8 / 64


def test_infer_filters_and_predicts():
    days = pandas.DataFrame({"umbrella": ["yes", None, "no", "yes"], "town": list("aabb")})
    for task in ("filter", "predict"):
        found, expected = (
            aifsim.infer(spec("umbrella"), days, task, inference=each, by="town")["weather"]
            for each in (particles(), None)
        )
        close(found, expected, 0.03)
        assert not np.allclose(found, expected, rtol=0, atol=1e-9)


def roomba_agent(inference):
    agent = aifsim.Agent(roomba({"agent.inference": inference, "agent.planner": "random"}))
    for texture, motion in [("tiles", "moving"), ("carpet", "still"), ("tiles", "moving")]:
        agent.step({"texture": texture, "motion": motion, "pickup": "dust"})
    return agent


def test_a_saved_agent_goes_on_alike(tmp_path):
    agent = roomba_agent(particles(100))
    agent.save(tmp_path / "agent")
    loaded = aifsim.Agent.load(tmp_path / "agent")
    assert agent.step({"texture": "tiles"}) == loaded.step({"texture": "tiles"})
    close(loaded.beliefs["room"], agent.beliefs["room"], 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("exact", particles(20_000)),
        ("clustered", particles(20_000)),
        ("mean-field", particles(20_000)),
        (particles(20_000), "exact"),
        (particles(20_000), "mean-field"),
        (particles(20_000), particles(20_000, budget=100)),
        (particles(20_000), particles(30_000, budget=0)),
    ],
)
def test_a_live_agent_keeps_its_belief_under_other_inference(small_or_large, first, second):
    changed, kept = roomba_agent(first), roomba_agent(first)
    changed.set({"agent.inference": second})
    if "mean-field" in (first, second):  # it loses what ties the factors together
        kept.set({"agent.inference": "mean-field"})
    if second != "mean-field":
        kept.set({"agent.inference": "exact"})
    for agent in (changed, kept):
        agent.step({"motion": "still", "pickup": "nothing"})
    for name, expected in kept.beliefs.items():
        close(changed.beliefs[name], expected, 0.02)


def rare(count):
    """A fault that is all but ruled out at first, and then seen for sure."""
    return aifsim.Agent(
        {
            "factors": {
                "fault": {
                    "values": ["none", "rare", "never"],
                    "initial": [1 - 1e-9, 1e-9, 0],
                    "depends_on": ["fault"],
                    "rules": [{"then": "=fault"}],
                }
            },
            "modalities": {
                "test": {
                    "values": ["none", "rare", "never"],
                    "depends_on": ["fault"],
                    "rules": [{"then": "=fault"}],
                },
                "hint": bit(depends_on=["fault"], table=[[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]),
            },
            "agent": {"inference": particles(count)},
        }
    )


def test_lost_particles_are_drawn_again_where_exact_is_cheap():
    sudden, gradual = rare(100), rare(100)
    sudden.step()
    sudden.step({"test": "rare"})
    close(sudden.beliefs["fault"], [0, 1, 0])
    for _ in range(16):
        gradual.step({"hint": 1})
    close(gradual.beliefs["fault"], [0, 1, 0], 0.02)


def test_running_out_is_otherwise_an_error_that_leaves_the_agent_as_it_was(large):
    agent = rare(100)
    agent.step()
    with pytest.raises(aifsim.Error, match=r"at tick 1, the particles ran out.*Raise .*`count`"):
        agent.step({"test": "rare"})
    agent.step({"test": "none"})
    close(agent.beliefs["fault"], [1, 0, 0])


def test_an_impossible_reading_is_still_blamed_on_the_model(any_size):
    agent = rare(100)
    agent.step()
    with pytest.raises(aifsim.ImpossibleError, match="test = 'never'"):
        agent.step({"test": "never", "hint": 1})


def test_running_out_at_a_trials_end_is_not_blamed_on_the_model(large):
    changes = {"agent.inference": particles(1), "run.runs": 20}
    changes |= {"factors.at.initial": {"start": 0.5, "pit": 0.5}}
    with pytest.raises(aifsim.Error, match="the particles ran out"):
        aifsim.run(fault("pit", changes), "random")


def test_too_many_particles_are_refused():
    with pytest.raises(aifsim.LimitError, match="Lower `count`"):
        aifsim.Agent(spec("umbrella", {"agent.inference": particles(10**9)}))


def test_the_circuits_do_not_grow_with_the_count(monkeypatch):
    def registers(count):
        sizes, build = [], aifsim.toolkit.Program.__init__

        def counting(self, *arguments):
            build(self, *arguments)
            sizes.append(self.registers)

        with monkeypatch.context() as patch:
            patch.setattr(aifsim.toolkit.Program, "__init__", counting)
            aifsim.run(fault("pit", {"agent.inference": particles(count)}), "planned", runs=1)
        return max(sizes)

    assert registers(100_000) <= registers(10)


def test_a_fit_is_repeatable_and_its_error_is_not_that_of_one_jump():
    data = aifsim.to_frame(aifsim.run(spec("reversal"), runs=1, ticks=16))[["choice", "outcome"]]
    document = {k: v for k, v in spec("reversal").resolved.items() if k not in ("fit", "data")}

    def fitted(inference, free):
        loaded = aifsim.load(document, {"agent.inference": inference})
        return aifsim.fit(loaded, data, free, order="observe-act", starts=1).to_frame().iloc[0]

    first, again = (fitted(particles(200), {})["log_likelihood"] for _ in range(2))
    assert first == again != fitted("exact", {})["log_likelihood"]
    found, exact = (fitted(each, {"volatility": (0, 0.4)}) for each in (particles(200), "exact"))
    close(found["volatility"], exact["volatility"], exact["se(volatility)"])
    assert 0.5 < found["se(volatility)"] / exact["se(volatility)"] < 2


def test_explain_check_and_sweep():
    loaded = roomba({"agent.inference": particles(), "run.runs": 2, "run.ticks": 5})
    exact = loaded.with_overrides({"agent.inference": "exact"})
    found, expected = (aifsim.explain(each, tick=0) for each in (loaded, exact))
    close(found["score"], expected["score"], 0.05)
    loaded = loaded.with_overrides({"reference.inference": "exact"})
    swept = aifsim.sweep(loaded, {"agent.inference.count": [10, 10_000]})["main/metrics"]
    coarse, fine = swept["distance.room"].mean("run")
    assert fine < coarse / 5
    assert aifsim.check(loaded)["scenarios"]["main"]["working_bytes"] > 8 * 12 * 4000
