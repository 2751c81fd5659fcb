"""`allowed` on factors and readings, against enumeration; and the masks that callers give."""

import copy
import itertools

import numpy as np
import pandas
import pytest
from hypothesis import assume, given
from scipy.special import softmax

import aifsim
from aifsim.toolkit import Legality
from endings import holds
from oracles import World
from support import FAULTS, close, seeds

LEGAL = FAULTS / "planning/legal.toml"
DEAD_END = -1e9


class Ruled(World):
    """A random world, in which each label of u0 is forbidden in one random case."""

    def __init__(self, seed, until=False):
        super().__init__(seed, controls=1 + seed % 2, factors=2, modalities=1 + seed // 2 % 2)
        random = self.random
        for name, table in self.tables.items():  # mostly certain, so that beliefs rule states out
            sure = table == table.max(axis=-1, keepdims=True)
            table = np.where(random.random(table.shape[:-1])[..., None] < 0.7, sure, table)
            self.tables[name] = table / table.sum(axis=-1, keepdims=True)

        def case(count):
            names = random.choice(self.factors + self.modalities, count, replace=False)
            return " and ".join(f"{n} == {random.integers(self.sizes[n])}" for n in names)

        cases = [f"u0 == {u} and {case(random.integers(1, 3))}" for u in range(self.sizes["u0"])]
        self.allowed = f"not ({' or '.join(cases[random.integers(2) :])})"
        self.until = case(2) if until else "False"

    def cases(self, joint, before, readings):
        """Each (state's index, chance, labels) that is possible, with the unknown readings."""
        for (k, state), seen in itertools.product(enumerate(self.states), self.readings):
            unknown = [n for n in self.modalities if n not in readings]
            rows = [
                sum(self.row(n, state | a)[seen[n]] for a in ([before] if before else self.actions))
                for n in unknown
            ]
            if joint[k] * np.prod(rows) > 0:
                yield state | seen | readings

    def legal(self, joint, before, readings, going_on=False):
        cases = list(self.cases(joint, before, readings))
        cases = [case for case in cases if not (going_on and holds(self.until, case))]
        return np.array([all(holds(self.allowed, c | a) for c in cases) for a in self.actions])

    def bars(self, *node):
        legal = self.legal(*node)
        return np.where(legal, 0, -np.inf) if legal.any() else np.full(len(legal), DEAD_END)

    def policies(self, joint, horizon, before, readings):
        scores = []
        for action, bar in zip(self.actions, self.bars(joint, before, readings), strict=True):
            after = joint @ self.matrix(action)
            later = self.policies(after, horizon - 1, action, {}) if horizon > 1 else 0.0
            scores.append(bar + self.score(after, action) + later)
        return np.array(scores)

    def values(self, joint, horizon, before, readings):
        values = self.bars(joint, before, readings)
        for k in np.flatnonzero(values > -np.inf):
            after = joint @ self.matrix(action := self.actions[k])
            values[k] += self.score(after, action)
            for seen in self.readings if horizon > 1 else ():
                if chance := (child := after * self.likelihood(seen, action)).sum():
                    values[k] += (
                        chance * self.values(child / chance, horizon - 1, action, seen).max()
                    )
        return values


def at_second_tick(world, planner, **sections):
    """An agent that has decided at a tick with a legal action, and that tick's node."""
    episode = world.episode(2)
    (first, action), (readings, _) = episode
    joints = world.filtered(episode)
    assume(world.legal(joints[0], None, first).any())
    planner = planner | {"allowed": world.allowed}
    agent = aifsim.Agent(world.document(agent={"planner": planner}, **sections))
    agent.step(first)
    if not world.legal(joints[1], action, readings).any():
        with pytest.raises(aifsim.ImpossibleError, match="at tick 1, no action is legal"):
            agent.step(readings, applied=action)
        assume(False)
    agent.step(readings, applied=action)
    return agent, joints[1], action, readings


def assert_decides(agent, world, scores):
    for name, expected in world.decisions(scores).items():
        np.testing.assert_allclose(agent.decisions[name], expected, atol=1e-5)
        legal = world.decisions(np.where(np.isinf(scores), scores, 0))[name] > 0
        assert not agent.decisions[name].values[~legal].any()


@pytest.mark.parametrize("planner", [{"use": "exhaustive"}, {"use": "beam", "width": 1000}])
@given(seed=seeds)
def test_open_loop_planners_weigh_only_legal_policies(planner, seed):
    world = Ruled(seed)
    agent, joint, *tick = at_second_tick(world, planner | {"horizon": 3})
    scores = world.policies(joint, 3, *tick)
    assert_decides(agent, world, scores)
    why = copy.deepcopy(agent).explain(2)
    np.testing.assert_allclose(why["score"][0], scores.max(), atol=1e-5)
    for policy in why["action"].values:
        steps = [world.actions.index(dict(zip(world.controls, s, strict=True))) for s in policy]
        assert scores[tuple(steps)] > -np.inf


@pytest.mark.parametrize(
    "planner", [{"use": "sophisticated"}, {"use": "mcts", "simulations": 9000}]
)
@given(seed=seeds)
def test_closed_loop_planners_try_only_legal_actions(planner, seed):
    world = Ruled(seed)
    horizon = 3 if len(world.actions) * len(world.readings) < 10 else 2
    agent, joint, *tick = at_second_tick(world, planner | {"horizon": horizon})
    values = world.values(joint, horizon, *tick)
    assert_decides(agent, world, values)
    np.testing.assert_allclose(agent.explain(1)["score"][0], values.max(), atol=1e-5)


@given(seeds)
def test_random_shares_the_legal_actions(seed):
    world = Ruled(seed)
    agent, *node = at_second_tick(world, {"use": "random"})
    assert_decides(agent, world, world.bars(*node))


@given(seeds)
def test_a_state_that_ends_the_trial_forbids_nothing(seed):
    world = Ruled(seed, until=True)
    planner = {"horizon": 2, "precision": 0, "allowed": world.allowed}
    run = {"until": world.until, "ticks": 9}
    agent = aifsim.Agent(world.document(agent={"planner": planner}, run=run))
    joint = world.start()
    first = world.legal(joint, None, {})
    assume(first.any() and any(name in world.until for name in world.modalities))
    agent.step({})
    counts = [world.legal(joint @ world.matrix(a), a, {}, True).sum() for a in world.actions]
    assume((counts := counts * first).any())
    assert_decides(
        agent, world, np.log(counts, where=counts > 0, out=np.full(len(counts), -np.inf))
    )


@given(seeds)
def test_legality_by_state(seed):
    world = Ruled(seed)
    spec = aifsim.load(world.document(agent={"planner": {"allowed": world.allowed}}))
    entry = spec.scenario().entry["agent"]["planner"]["allowed"]
    expected = [world.legal(joint, None, {}) for joint in np.eye(len(world.states))]
    assert (Legality(spec.model, entry).by_state() == expected).all()


def positions(changes=None, **options):
    return aifsim.run(aifsim.load(LEGAL, changes or {}), **options)["main/states"]["p"].values


@pytest.mark.parametrize("inference", ["exact", "clustered", "mean-field"])
@pytest.mark.parametrize("planner", ["exhaustive", "beam", "sophisticated", "mcts"])
def test_a_walker_stays_within_bounds(planner, inference):
    allowed = "m == 'back' or o < 2"
    planner = {"use": planner, "horizon": 3, "allowed": allowed, "precision": 20}
    found = positions({"agent.planner": planner, "agent.inference": inference})
    assert found.ravel().tolist() == [0, 1, 2, 1, 2]


@pytest.mark.parametrize(
    "changes",
    [
        {"agent.lapse": 0.9},
        {"agent.planner.wander": 30},
        {"agent.planner.wander": 30, "agent.planner.wander_allowed": "m == 'back' or p < 2"},
        {"controls.m.habit": [0.01, 0.99], "agent.choice": "sample"},
        {"agent.planner.horizon": 4, "agent.planner.replan": 4, "agent.lapse": 0.5},
        {"agent.planner.use": "random", "agent.planner.allowed": "m == 'back' or p < 2"},
        {"agent.planner.horizon": 2, "run.trials": 3, "run.until": "tick > 7 and p == 1"},
    ],
)
def test_nothing_takes_an_illegal_action(changes):
    assert np.nanmax(positions({"run.ticks": 30, "run.runs": 20} | changes)) == 2


def test_no_illegal_action_is_taken_where_no_listed_policy_is_legal():
    changes = {"agent.planner.policies": [["on"] * 4], "run.runs": 20, "run.trials": 2}
    assert np.nanmax(positions(changes)) == 2


def test_a_plan_avoids_a_dead_end_and_a_real_one_is_an_error():
    changes = {"agent.planner.allowed": "p < 3", "run.ticks": 9}
    assert positions(changes | {"agent.planner.horizon": 2}).max() == 2
    with pytest.raises(aifsim.ImpossibleError, match="at tick 3 of run 0, no action is legal"):
        positions(changes)
    with pytest.raises(aifsim.ImpossibleError, match="no action with a habit is legal"):
        positions({"controls.m.habit": [0, 1]})
    assert np.nanmax(positions(changes | {"run.until": "p == 3"})) == 3


@pytest.mark.parametrize("planner", ["exhaustive", "sophisticated", "point-based"])
def test_recorded_choices_are_weighed_among_the_legal_ones(planner):
    options = {"use": planner, "allowed": "m == 'back' or o < 2"}
    spec = aifsim.load(LEGAL, {"agent.choice": "sample", "agent.planner": options})
    data = pandas.DataFrame({"o": [0, 1, 2, 1], "m": ["on", "on", "back", "back"]})
    going_on = aifsim.replay(spec, data, order="observe-act")["main/decisions/m"].values[0, :, 1]
    assert going_on[2] == 0 and (going_on[[0, 1, 3]] > 0.5).all()
    free = {"agent.planner.precision": (0.01, 5)}
    fit = aifsim.fit(spec, data[:3], free=free, order="observe-act")
    assert fit.subjects["all"].log_likelihood > -0.01  # the forced choice costs nothing
    illegal = pandas.DataFrame({"o": [0, 1, 2, 3], "m": ["on", "on", "on", "back"]})
    with pytest.raises(aifsim.ImpossibleError, match=r"row 2 .*`allowed`"):
        aifsim.fit(spec, illegal, free=free, order="observe-act")


def test_a_fit_scores_choices_among_the_legal_ones():
    moves = ["on", "on", "back", "back", "on", "on", "back", "on"]
    places = [0, 1, 2, 1, 0, 1, 2, 1]
    data = pandas.DataFrame({"o": places, "m": moves})
    spec = aifsim.load(LEGAL, {"agent.choice": "sample"})
    fit = aifsim.fit(spec, data, free={"agent.planner.precision": (0.01, 5)}, order="observe-act")

    def log_likelihood(precision):
        gains = [
            (1, 2)[p] * (1, -1)[m == "back"] for p, m in zip(places, moves, strict=True) if p < 2
        ]
        return sum(np.log(softmax([precision * gain, 0])[0]) for gain in gains)

    best = max(map(log_likelihood, np.linspace(0.01, 5, 5000)))
    np.testing.assert_allclose(fit.subjects["all"].log_likelihood, best, atol=1e-5)


@pytest.mark.parametrize(
    "offer",
    [["back"], "back", {"m": "back"}, [{"m": "back"}], [True, False], np.array([1, 0], np.int8)],
)
def test_a_caller_narrows_one_step(offer):
    agent = aifsim.Agent(LEGAL)
    assert agent.step({"o": 0}) == {"m": "on"}
    assert agent.step({"o": 1}, allowed=offer) == {"m": "back"}
    close(agent.decisions["m"], [1, 0])
    assert copy.deepcopy(agent).explain()["action"].values.ravel().tolist() == ["back"]
    assert agent.step({"o": 0}) == {"m": "on"}


@pytest.mark.parametrize(
    "agent",
    [
        {"planner": {"use": "beam", "width": 1, "horizon": 3}},
        {"planner": {"use": "sophisticated", "horizon": 2, "prune_actions": 0.45}},
        {"planner": {"use": "mcts", "horizon": 3, "simulations": 1}},
        {"planner": {"use": "exhaustive", "horizon": 3, "replan": 3}},
        {"planner": "random", "lapse": 0.5},
        {"use": "equations", "score": "9 * (m == 'on')", "lapse": 0.5},
    ],
)
def test_any_agent_keeps_to_what_is_offered(agent):
    live = aifsim.Agent(aifsim.load(LEGAL).scenario().document | {"agent": agent})
    live.step({"o": 0}, allowed=["on"])
    for place in (1, 0, 0, 0):
        assert live.step({"o": place}, allowed=["back"]) == {"m": "back"}
        close(live.decisions["m"], [1, 0])
    with pytest.raises(aifsim.ImpossibleError, match="no action on offer"):
        live.step({"o": 0}, allowed=[])


def test_a_step_with_no_action_can_be_tried_again_and_learns_once():
    spec = aifsim.load(LEGAL, {"modalities.o.learn": True})
    agent, other = aifsim.Agent(spec), aifsim.Agent(spec)
    for place in (0, 1):
        agent.step({"o": place}, allowed=["on"]), other.step({"o": place}, allowed=["on"])
    with pytest.raises(aifsim.ImpossibleError, match="no action of those on offer is legal"):
        agent.step({"o": 2}, allowed=["on"])
    assert agent.step({"o": 2}) == other.step({"o": 2}) == {"m": "back"}
    assert agent.trained().scenario().document == other.trained().scenario().document


@pytest.mark.parametrize(
    ("offer", "words"),
    [(["up"], "not a label of m"), ({"n": ["on"]}, "no control 'n'"), ([True], "1 flags for 2")],
)
def test_a_bad_offer_is_refused(offer, words):
    with pytest.raises(aifsim.DataError, match=words):
        aifsim.Agent(LEGAL).step({"o": 0}, allowed=offer)


def test_gymnasium_masks_go_both_ways():
    gymnasium = pytest.importorskip("gymnasium")
    world = aifsim.to_gymnasium(LEGAL)
    infos = [world.reset(seed=0)[1], world.step(1)[4], world.step(1)[4]]
    assert [info["action_mask"].tolist() for info in infos] == [[1, 1], [1, 1], [1, 0]]
    assert world.action_space.sample(mask=infos[-1]["action_mask"]) == 0
    gymnasium.register("Legal-v0", lambda: aifsim.to_gymnasium(LEGAL))
    environment = {"use": "gymnasium", "id": "Legal-v0"}
    for masked, last in ((True, 1), (False, 3)):
        changes = {"environment": environment | {"action_mask": masked}}
        spec = aifsim.load(LEGAL, changes | {"agent.planner.allowed": "True"})
        assert aifsim.run(spec)["main/observations"]["o"].values.ravel()[3] == last
