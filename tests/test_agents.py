"""The agent as a plugin role: in every command, and copied, saved and changed while it lives."""

import copy
import pickle
import re
import zipfile

import numpy as np
import pandas
import pytest

import aifsim
from aifsim.simulation.simulator import Simulator
from aifsim.testing import check_plugin
from support import DATA, INFERENCE, ROOT, SPECS, answer, arrays, close, output, spec

WSLS = re.search(r"(?s)```python wsls.py\n(.*?)```", (ROOT / "docs/plugins.md").read_text())[1]
STAYING = {"agent": {"use": "wsls", "lapse": 0.2, "choice": "sample"}, "parameters.trials": 60}


def plugin(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    return [tmp_path / "mine.py"]


@pytest.fixture
def staying(tmp_path):
    return spec("bandit", STAYING, plugins=plugin(tmp_path, WSLS))


def stay_chances(arms, outcomes, lapse):
    """Of the left arm at each trial, by the rule itself."""
    left = np.where(outcomes == 0, arms == 0, arms == 1)[..., :-1]
    first = np.full((*arms.shape[:-1], 1), 0.5)
    return np.concatenate([first, (1 - lapse) * left + lapse / 2], axis=-1)


def played(node):
    return node["actions/arm"].values[:, ::2], node["observations/outcome"].values[:, 1::2]


def test_the_docs_agent_is_short_and_keeps_the_contract(tmp_path):
    assert len(WSLS.splitlines()) < 30
    check_plugin("agent", "wsls", plugins=plugin(tmp_path, WSLS), spec=SPECS / "bandit.toml")


def test_an_agent_runs_and_watches(staying):
    node = aifsim.run(staying, "forgetting", runs=7)["forgetting"]
    close(node["decisions/arm"].values[:, ::2, 0], stay_chances(*played(node), 0.2))
    watched = {"reference": STAYING["agent"], "agent.use": "active-inference"}
    node = aifsim.run(staying.with_overrides(watched), "forgetting", runs=7)["forgetting"]
    close(node["reference/decisions/arm"].values[:, ::2, 0], stay_chances(*played(node), 0.2))


def test_an_agent_lives_explains_and_sweeps_as_it_runs(staying):
    node = aifsim.run(staying, "forgetting", runs=3)["forgetting"]
    agent = aifsim.Agent(staying, "forgetting", run=2)
    for arm, outcome in zip(*(each[2] for each in played(node)), strict=True):
        assert agent.step() == {"arm": ["left", "right"][arm]}
        assert agent.step({"outcome": ["win", "loss"][outcome]}) == {}
    assert not agent.beliefs
    why = aifsim.explain(staying, "forgetting", tick=8, run=2)
    close(why["decision"], node["decisions/arm"].values[2, 8])
    few = staying.with_overrides({"run.runs": 3})
    swept = aifsim.sweep(few, {"agent.lapse": [0.2, 1.0]}, "forgetting", jobs=1)
    close(swept["forgetting/metrics/wins"].values[0], node["metrics/wins"].values)


def test_a_fit_of_an_agent_finds_the_closed_form(staying):
    results = aifsim.run(staying, "forgetting", runs=4)
    arms, outcomes = played(results["forgetting"])
    lapses = (stay_chances(arms, outcomes, 0.0) == arms)[:, 1:].mean(axis=1)
    options = {"by": "run", "order": "observe-act", "scenario": "forgetting"}
    fit = aifsim.fit(staying, aifsim.to_frame(results), {"agent.lapse": (0, 1)}, **options)
    close(fit.to_frame()["agent.lapse"], 2 * lapses, 1e-4)


@pytest.mark.parametrize("name", ["roomba", "bandit", "treasure-hunt", "tracking"])
def test_a_replay_of_a_run_gives_that_run(name, tmp_path):
    loaded = spec(name, {"run.runs": 3})
    scenario = next(iter(loaded.scenarios))
    results = aifsim.run(loaded, scenario)
    aifsim.save_csv(results, tmp_path / "rows.csv")
    again = aifsim.replay(
        loaded, tmp_path / "rows.csv", by="run", order="observe-act", scenario=scenario
    )
    first, second = arrays(results), arrays(again)
    shared = [key for key in first if re.search("/(beliefs|decisions|learned|observations)/", key)]
    assert len(shared) >= 2
    for key in shared:
        close(second[key], first[key])
    assert again[scenario]["subject"].values.tolist() == ["0", "1", "2"]


def test_replay_prints_and_saves_by_subject(tmp_path):
    rows = {"who": ["b", "b", "a"], "umbrella": ["yes", "yes", "yes"]}
    pandas.DataFrame(rows).to_csv(tmp_path / "days.csv", index=False)
    given = "replay", SPECS / "umbrella.toml", tmp_path / "days.csv", "--by", "who"
    output(*given, "--csv", tmp_path / "out.csv", "--out", tmp_path / "out.nc")
    found = pandas.read_csv(tmp_path / "out.csv")
    assert found["subject"].tolist() == rows["who"]
    close(found.iloc[:, -2], [0.818, 0.883, 0.818], 1e-3)  # Russell and Norvig's figures
    assert aifsim.open_results(tmp_path / "out.nc")["main/subject"].values.tolist() == ["b", "a"]
    assert answer(*given)["scenarios"]


def live(agent, ticks, seed):
    """Steps it on random readings, and gives all that it does and believes."""
    random, trail, model = np.random.default_rng(seed), [], agent.model
    for _ in range(ticks):
        while True:
            if model.kind == "gaussian":
                readings = {name: random.normal() for name in model.readings}
            else:
                some = (m for m in model.modalities if random.random() < 0.7)
                readings = {m.name: m.labels[random.integers(m.size)] for m in some}
            try:
                trail.append(agent.step(readings))
                break
            except (aifsim.ImpossibleError, aifsim.DataError):
                pass
        trail += [np.asarray(a).tobytes() for a in (agent.beliefs | agent.decisions).values()]
    return trail


def saved(agent, folder):
    agent.save(folder / "one.agent")
    return aifsim.Agent.load(folder / "one.agent")


COPIES = {
    "copy": lambda agent, _: copy.copy(agent),
    "deepcopy": lambda agent, _: copy.deepcopy(agent),
    "pickle": lambda agent, _: pickle.loads(pickle.dumps(agent)),
    "file": saved,
}
LIVING = [
    *(("roomba", {"agent.inference": name, "agent.choice": "sample"}) for name in INFERENCE),
    ("bandit", {}),
    ("tiger", {"agent.planner": "mcts", "agent.choice": "sample"}),
    ("treasure-hunt", {}),
    ("tracking", {"agent.choice": "sample"}),
]


@pytest.mark.parametrize(("name", "changes"), LIVING)
def test_a_copy_goes_on_bit_for_bit(name, changes, tmp_path):
    loaded = spec(name, changes)
    agent = aifsim.Agent(loaded, next(iter(loaded.scenarios)), seed=5, run=3)
    for ticks in (0, 5, 4):
        live(agent, ticks, 0)
        copies = {way: make(agent, tmp_path) for way, make in COPIES.items()}
        expected = live(agent, 6, 1)
        for way, other in copies.items():
            assert live(other, 6, 1) == expected, way


def test_a_stored_agent_opens_and_goes_on():
    agent = aifsim.Agent.load(DATA / "stored/bandit-format-1.agent")
    agent.step({"outcome": "win"})
    fresh = aifsim.Agent(spec("bandit"), "forgetting", seed=1)
    for outcome in ("win", "loss", "loss", "win"):
        fresh.step(), fresh.step({"outcome": outcome})
    assert live(agent, 8, 0) == live(fresh, 8, 0)


def test_a_saved_agent_runs_no_code_and_a_damaged_one_is_named(staying, tmp_path):
    path = tmp_path / "one.agent"
    aifsim.Agent(staying, "forgetting").save(path)
    with pytest.raises(aifsim.SpecError, match="no agent plugin 'wsls'"):
        aifsim.Agent.load(path)
    assert aifsim.Agent.load(path, [tmp_path / "mine.py"]).step()
    with zipfile.ZipFile(path, "a") as archive, archive.open("state/more.npy", "w") as file:
        np.save(file, np.array([print], object))
    (tmp_path / "cut.agent").write_bytes(path.read_bytes()[:500])
    for name in ("one.agent", "cut.agent"):
        with pytest.raises(aifsim.DataError, match=f"{name}: cannot read this agent"):
            aifsim.Agent.load(tmp_path / name)


def test_a_spec_can_be_copied_and_pickled(staying):
    expected = arrays(aifsim.run(staying, runs=2))
    for other in (copy.deepcopy(staying), pickle.loads(pickle.dumps(staying))):
        np.testing.assert_equal(arrays(aifsim.run(other, runs=2)), expected)


CORRIDOR = {
    "parameters": {"goal": 0, "accuracy": 0.7},
    "controls": {"move": {"values": [-1, 0, 1]}},
    "factors": {
        "x": {
            "values": [0, 1, 2, 3],
            "depends_on": ["x", "move"],
            "rules": [{"then": "=min(max(x + move, 0), 3)"}],
        }
    },
    "modalities": {
        "seen": {
            "values": [0, 1, 2, 3],
            "depends_on": ["x"],
            "rules": [{"then": {"=x": "accuracy", "*": "rest"}}],
        }
    },
    "rewards": {"near": {"depends_on": ["x"], "rules": [{"then": "-5 * abs(x - goal)"}]}},
    "agent": {"planner": {"use": "exhaustive", "horizon": 2}},
}


@pytest.mark.parametrize("inference", INFERENCE)
def test_a_new_goal_or_table_keeps_the_belief(inference):
    agent = aifsim.Agent(aifsim.load(CORRIDOR, {"agent.inference": inference}))
    assert agent.step({"seen": 2}) == {"move": -1}
    agent.set({"parameters.goal": 3, "parameters.accuracy": 0.4})
    close(agent.beliefs["x"], [0.1, 0.1, 0.7, 0.1])
    assert agent.step({"seen": 1}) == {"move": 1}
    expected = np.array([0.2 * 0.2, 0.7 * 0.4, 0.1 * 0.2, 0])
    close(agent.beliefs["x"], expected / expected.sum())


def test_a_refused_change_loses_nothing():
    agent = aifsim.Agent(CORRIDOR)
    agent.step({"seen": 2})
    twin = copy.copy(agent)
    with pytest.raises(aifsim.DataError, match="must keep its variables"):
        agent.set({"controls.move.values": [-1, 1]})
    with pytest.raises(aifsim.SpecError):
        agent.set({"parameters.accuracy": 2})
    assert live(agent, 4, 0) == live(twin, 4, 0)


@pytest.mark.parametrize(("name", "changes"), LIVING)
def test_setting_what_is_so_changes_nothing(name, changes):
    loaded = spec(name, changes)
    agent = aifsim.Agent(loaded, next(iter(loaded.scenarios)))
    live(agent, 5, 0)
    twin = copy.copy(agent)
    agent.set({"run.runs": 9})
    assert live(agent, 6, 1) == live(twin, 6, 1)


SUBCLASSES = """
import aifsim
from aifsim_plugins.inference.mean_field import MeanField
from aifsim_plugins.planners.exhaustive import Exhaustive

class Same(MeanField): pass
class Alike(Exhaustive): pass
class Changed(MeanField):
    def marginals(self, belief):
        return super().marginals(belief) * 1.0

aifsim_inference = aifsim.hookimpl(lambda: {"same": Same, "changed": Changed})
aifsim_planners = aifsim.hookimpl(lambda: {"alike": Alike})
"""


@pytest.mark.parametrize(("name", "taped"), [("same", True), ("changed", False)])
def test_only_a_subclass_with_no_methods_inherits_replay(name, taped, tmp_path):
    changes = {"agent.inference": name, "agent.planner": "alike"}
    own = spec("tiger", changes, plugins=plugin(tmp_path, SUBCLASSES))
    assert Simulator(own.base).scheduler(np.arange(2)).replays == taped


CLAIMS = """
import numpy as np
import aifsim

class Claims(aifsim.Planner):
    replayable = True
    def plan(self, belief, batch):
        count = self.model.actions.shape[1]
        return %s

aifsim_planners = aifsim.hookimpl(lambda: {"claims": Claims})
"""


@pytest.mark.parametrize(
    "decision",
    [
        "np.eye(count)[:, batch.clock[0] % count]",
        "np.eye(count)[:, [int(batch.tick[0, 0]) % count] * batch.lanes]",
        "np.eye(count)[:, belief.argmax(axis=0) % count]",
        "np.eye(count)[:, (batch.stream.uniform(1)[0] * count).astype(int)]",
        "np.eye(count)[:, np.random.randint(count, size=batch.lanes)]",
    ],
)
def test_a_false_claim_of_replay_is_named(decision, tmp_path):
    files = plugin(tmp_path, CLAIMS % decision)
    loaded = spec("apartment", {"agent.planner": "claims"}, plugins=files)
    for use in (aifsim.run, lambda s: aifsim.Agent(s, next(iter(s.scenarios))).step()):
        with pytest.raises(aifsim.PluginError, match=r"'claims' \(mine.py\) is not replayable"):
            use(loaded)


MISSING = """
import numpy as np
import aifsim

class Plain(aifsim.Inference):
    def initial(self, numbers):
        return np.full((4, numbers.shape[1]), 0.25)
    def update(self, belief, readings, actions, numbers):
        table = self.model.likelihood["seen"].values
        belief = belief * np.where(readings[0] < 0, 1, table[readings[0]].T)
        return aifsim.Update(belief / belief.sum(axis=0))
    def predict(self, belief, actions, numbers):
        moves = self.model.tables["x"].array(numbers)[..., 0]
        return np.einsum("xl,xly->yl", belief, %s[:, actions[0]])
    def marginals(self, belief):
        return belief

aifsim_inference = aifsim.hookimpl(lambda: {"plain": Plain})
"""


def test_missing_actions_are_tried_before_they_are_given(tmp_path):
    data = pandas.DataFrame({"seen": [2, 1, 1, 0], "move": [-1, None, 0, 1]}, dtype=object)

    def beliefs(name, files=()):
        loaded = aifsim.load(CORRIDOR, {"agent.inference": name}, plugins=files)
        return aifsim.replay(loaded, data, order="observe-act")["main/beliefs/x"].values

    files = plugin(tmp_path, MISSING % "np.append(moves, moves.mean(1, keepdims=True), 1)")
    check_plugin("inference", "plain", plugins=files, spec=CORRIDOR)
    close(beliefs("plain", files), beliefs("exact"))
    files = plugin(tmp_path, MISSING % "moves")
    with pytest.raises(aifsim.PluginError, match="after a missing action"):
        check_plugin("inference", "plain", plugins=files, spec=CORRIDOR)
    with pytest.raises(aifsim.DataError, match="a response is missing"):
        beliefs("plain", files)


def test_the_architecture_page_points_at_real_code():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:aifsim|plugins|tests)/[\w/.]+)`", page)
    places = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", page)
    assert len(paths) > 30 and len(places) > 10
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for name, path in places:
        assert re.search(rf"(def|class) {name.split('.')[-1]}\b", (ROOT / path).read_text()), name


def test_an_agent_that_only_keeps_beliefs_replays_and_does_not_run():
    data = pandas.DataFrame({"seen": [2, 1, 1], "move": [-1, 0, 1]})
    idle = aifsim.load(CORRIDOR, {"agent.planner": False})
    found, usual = (aifsim.replay(s, data, order="observe-act") for s in (idle, CORRIDOR))
    close(found["main/beliefs/x"], usual["main/beliefs/x"].values)
    assert "decisions" in usual["main"] and "decisions" not in found["main"]
    with pytest.raises(aifsim.SpecError, match="makes no decisions"):
        aifsim.run(idle)


IDLE = """
import numpy as np
import aifsim

class Dice(aifsim.AgentPlugin):
    kinds = ("dynamic", "gaussian")
    def start(self, batch):
        return {"steps": np.zeros((1, batch.lanes), int)}
    def step(self, state, readings, actions, batch):
        state["steps"] += 1
        if self.model.kind == "gaussian":
            size, gain = len(self.model.controls), np.zeros((self.model.B.size, 1))
            return aifsim.Step(state, aifsim.toolkit.Control(batch.stream.normal(size), gain))
        weights = batch.stream.uniform(self.model.actions.shape[1])
        return aifsim.Step(state, weights / weights.sum(axis=0), state)

aifsim_agents = aifsim.hookimpl(lambda: {"dice": Dice})
"""


@pytest.mark.parametrize("role", ["agent", "reference"])
@pytest.mark.parametrize("name", ["roomba", "t-maze", "treasure-hunt", "regulator"])
def test_an_agent_with_no_beliefs_works_in_every_kind_of_spec(name, role, tmp_path):
    changes = {f"{role}.use": "dice", "run.runs": 3, "run.ticks": 3}
    loaded = spec(name, changes, plugins=plugin(tmp_path, IDLE))
    scenario = next(iter(loaded.scenarios))
    results = aifsim.run(loaded, scenario)
    own = results[scenario] if role == "agent" else results[scenario]["reference"]
    assert "decisions" in own and "beliefs" not in own
    assert not any(key.startswith("distance") for key in results[scenario]["metrics"].data_vars)
    again = aifsim.replay(
        loaded, aifsim.to_frame(results), by="run", order="observe-act", scenario=scenario
    )
    for key, array in own["decisions"].data_vars.items():
        close(again[own.path]["decisions"][key], array.values)
    aifsim.report(results, tmp_path / "page.html", spec=loaded)
    assert scenario in (tmp_path / "page.html").read_text()


def test_an_agent_with_no_beliefs_is_checked_and_explained(tmp_path):
    files = plugin(tmp_path, IDLE)
    check_plugin("agent", "dice", plugins=files)
    given = "--plugin", *files, "--set", "agent.use=dice", "--tick", 4
    assert re.search(r"steps +5", output("explain", SPECS / "roomba.toml", *given))


def test_a_change_keeps_what_was_learned_or_is_refused():
    agent = aifsim.Agent(spec("bandit"), "remembering")

    def pull(outcome):
        agent.step()
        agent.step({"outcome": outcome}, applied={"arm": "left"})
        return agent.trained().model.likelihood["outcome"].sel(arm="left", outcome="win")

    close(pull("win"), 2 / 3)
    agent.set({"parameters.rate": 3})
    close(pull("loss"), 2 / 6)
    with pytest.raises(aifsim.DataError, match="would lose what has been learned of outcome"):
        agent.set({"modalities.outcome.learn": False})
    agent.set({"parameters.rate": 0})
    close(pull("loss"), 2 / 6)


def test_a_saved_agent_finds_its_policy_after_a_move(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "solved").mkdir(parents=True)
    aifsim.solve(SPECS / "tiger.toml", gap=0.1).save(old / "solved/tiger.policy")
    planner = {"use": "point-based", "policy": str(old / "solved/tiger.policy")}
    agent = aifsim.Agent(spec("tiger", {"agent.planner": planner}))
    agent.step()
    agent.save(old / "tiger.agent")
    agent.step()

    def goes_on(path):
        restored = aifsim.Agent.load(path)
        restored.save(path.with_name("again.agent"))
        restored = copy.deepcopy(aifsim.Agent.load(path.with_name("again.agent")))
        restored.step()
        assert repr(restored).endswith("planner point-based>")
        close(restored.explain()["score"], agent.explain()["score"], 0)

    alone = tmp_path / "tiger.agent"
    alone.write_bytes((old / "tiger.agent").read_bytes())
    goes_on(alone)
    goes_on(old.rename(new) / "tiger.agent")
    with pytest.raises(aifsim.DataError, match=re.escape(f"{tmp_path / 'tiger.policy'}: cannot")):
        aifsim.Agent.load(alone)
    (new / "solved/tiger.policy").rename(tmp_path / "tiger.policy")
    goes_on(alone)


def test_an_empty_offer_is_named_as_the_cause():
    agent = aifsim.Agent(
        spec("tiger", {"agent.planner.allowed": "action != tiger or action == 'left'"})
    )
    with pytest.raises(aifsim.ImpossibleError, match="no action is on offer"):
        agent.step(allowed=[])
