"""The spm agent in the other commands, and listed policies for the exhaustive planner."""

import numpy as np
import pytest
import xarray

import aifsim
from aifsim.testing import check_plugin
from spm_cases import hint_spec

LABELS = ["0, 0", "1, 2", "1, 3", "2, 0", "3, 0"]
POLICIES = [[0, 0], [1, 2], [1, 3], [2, 0], [3, 0]]
LEARNING = {
    "agent.learn": {"counts": 5},
    "modalities.o0.learn_preference": {"counts": [3, 6]},
    "modalities.o0.preference": [0.2, 0.4, 0.4],
}
TONE = {"values": ["high", "low"]}
LISTENER = {
    "controls": {"ear": {"values": ["shut", "open"]}},
    "factors": {
        "tone": TONE,
        "heed": {"values": [0, 1], "depends_on": ["ear"], "table": [0, 1], "initial": 1},
    },
    "modalities": {
        "sound": TONE
        | {
            "depends_on": ["tone", "heed"],
            "rules": [
                {"when": "heed == 1", "then": {"=tone": 0.9, "*": "rest"}},
                {"then": "uniform"},
            ],
            "learn": {"counts": 20},
        }
    },
    "agent": {"policies": [["open", "open"], ["open", "shut"]], "erp": 1, "action_precision": 1},
    "run": {"ticks": 3},
}
TWO_LEVELS = {
    "controls": {"say": TONE},
    "factors": {"tune": TONE, "said": TONE | {"depends_on": ["say"], "rules": [{"then": "=say"}]}},
    "modalities": {
        "note": TONE | {"depends_on": ["tune"], "table": [[0.9, 0.1], [0.1, 0.9]]},
        "praise": {
            "values": [0, 1],
            "depends_on": ["tune", "said"],
            "rules": [{"when": "tune == said", "then": [0.3, 0.7]}, {"then": [0.7, 0.3]}],
            "utility": [0, 2],
        },
    },
    "agent": {"use": "spm", "lower": {"spec": LISTENER, "link": {"tone": "note"}, "chi": 0.2}},
    "run": {"ticks": 3, "trials": 4},
}
SPECS = {
    "deep": lambda: aifsim.load(hint_spec(4), LEARNING),
    "levels": lambda: aifsim.load(TWO_LEVELS),
}


def readings(frame, spec):
    rows = frame[[m.name for m in spec.model.modalities]].astype(object)
    return rows.where(rows.notna(), None).to_dict("records")


@pytest.mark.parametrize("name", SPECS)
def test_it_keeps_the_contract(name):
    spec = SPECS[name]()
    check_plugin("agent", "spm", spec.resolved["agent"], spec=spec)


@pytest.mark.parametrize("name", SPECS)
def test_a_replay_of_a_run_repeats_it(name, tmp_path):
    spec = SPECS[name]()
    tree = aifsim.run(spec, runs=3)
    aifsim.save_results(tree, tmp_path / "run.nc")
    frame = aifsim.to_frame(aifsim.open_results(tmp_path / "run.nc"))
    again = aifsim.replay(spec, frame, by="run", order="observe-act")
    for group in ("diagnostics", "learned", "beliefs"):
        ours, theirs = (each["main"][group].to_dataset(inherit=False) for each in (tree, again))
        xarray.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("name", SPECS)
def test_a_live_agent_acts_as_the_run_does_across_saving_and_setting(name, tmp_path):
    spec = SPECS[name]()
    tree, agent = aifsim.run(spec), aifsim.Agent(spec)
    frame, control = aifsim.to_frame(tree), spec.model.controls[0].name
    for tick, given in enumerate(readings(frame, spec)):
        action = agent.step(given)
        assert action == ({} if tick % 3 == 2 else {control: frame[control][tick]})
        assert (agent.decisions[control] == tree["main/decisions"][control][0, tick]).all()
        if tick == 4:
            agent.save(tmp_path / "agent.npz")
            agent = aifsim.Agent.load(tmp_path / "agent.npz")
            agent.set({"run.runs": 2})
    for trained in (agent.trained(), aifsim.trained(spec, tree)):
        frozen = aifsim.run(trained.with_overrides({"run.record": ["counts"], "run.runs": 1}))
        for key, counts in tree["main/learned"].data_vars.items():
            if not key.startswith("lower"):  # which learn within the first tick
                assert frozen["main/counts"][key].values[0, 0] == pytest.approx(counts.values[0])
            else:
                assert frozen["main/counts"][key][0, 0].sum() > counts.sum()


def test_the_lower_world_follows_the_link_and_trials_stop_early():
    tree = aifsim.run(TWO_LEVELS, runs=100)["main"]
    seen, ticks = tree["observations"], tree["diagnostics/lower_ticks"]
    assert (seen["lower_sound_0"] == seen["note"]).mean() == pytest.approx(0.9, abs=0.03)
    assert set(np.unique(ticks)) == {1, 2, 3}
    for tick in (1, 2):
        assert ((seen[f"lower_sound_{tick}"] >= 0) == (ticks > tick)).all()
        assert ((seen[f"lower_ear_{tick - 1}"] >= 0) == (ticks > tick)).all()


def test_a_lone_trial_ends_and_its_axes_are_labelled():
    tree = aifsim.run(aifsim.load(hint_spec(1), {"run.record": ["actions", "neural"]}))["main"]
    assert tree["actions/u1"].values[0, 2] == -1
    assert tree["diagnostics/policy"].values.tolist() == LABELS
    assert tree["diagnostics/xn_s0"].dims == ("run", "tick", "iteration", "time", "s0_value")


def test_a_trial_that_ends_early_learns_from_its_own_ticks():
    changes = {"run.until": "o1 != 0", "agent.action_precision": 1, "modalities.o0.learn": True}
    spec = aifsim.load(hint_spec(5), changes)
    tree = aifsim.run(spec, runs=20)["main"]
    lived = (tree["trial"] >= 0).sum("tick")
    added = tree["learned/o0"].sum(["s0_value", "s1_value", "o0_value"]) - 8
    assert len(set(lived.values)) > 2 and added.values == pytest.approx(lived.values, abs=0.05)


def test_an_explanation_adds_up_to_the_recorded_values():
    notes = aifsim.run(spec := SPECS["deep"]())["main/diagnostics"]
    for tick in (0, 4):
        why, own = aifsim.explain(spec, tick=tick), notes.to_dataset().isel(run=0, tick=tick)
        ranked = np.argsort(-own["policy_posterior"].values, kind="stable")[: why.sizes["policy"]]
        assert why["score"].values == pytest.approx(own["policy_value"].values[ranked])
        assert why["action"].values[..., 0].tolist() == [POLICIES[k][tick % 3 :] for k in ranked]


def test_a_sweep_is_its_points():
    spec = aifsim.load(
        hint_spec(4), {"metrics.wins": {"use": "total", "of": "o1 == 2"}, "run.runs": 30}
    )
    grid = {"agent.tau": [2.0, 12.0], "parameters.alpha": [0.5, 8.0]}
    swept = aifsim.sweep(spec, grid)
    point = aifsim.run(spec.with_overrides({"agent.tau": 2.0, "parameters.alpha": 8.0}))
    wins = swept["main/metrics/wins"]
    assert (wins[0, 1].values == point["main/metrics/wins"].values).all()
    assert (wins[0, 0] != wins[0, 1]).any()


def test_an_exact_reference_differs_once_d_is_uneven():
    reference = {"use": "active-inference"}
    changes = {
        "reference": reference,
        "metrics": {"distance": "distance", "agreement": "agreement"},
    }
    spec = aifsim.load(hint_spec(12), changes)
    tree = aifsim.run(
        spec.with_overrides(
            {"run.record": ["beliefs", "metrics", "reference", "policies", "diagnostics"]}
        )
    )["main"]
    gap = abs(tree["beliefs/s0"] - tree["reference/beliefs/s0"]).max("s0_value").values[0]
    assert tree["reference/diagnostics/policy"].values.tolist() == LABELS
    assert gap[:3].max() < 1e-6 < 0.01 < gap.max()
    assert (
        tree["metrics/distance.s0"].item() > 0.001 and 0.3 < tree["metrics/agreement"].item() <= 1
    )


def test_rewards_count_as_utilities():
    def values(changes):
        tree = aifsim.run(aifsim.load(hint_spec(1), changes))
        return tree["main/diagnostics/policy_value"].values[0, 0]

    rewards = {"fee": {"depends_on": ["u1"], "table": [0, -1, 0, 0]}}
    rewards["rest"] = {"depends_on": ["s1"], "table": [0.25, 0, 0, 0]}
    assert values({"rewards": rewards}) - values({}) == pytest.approx(
        [0.5, -1, -1, 0.25, 0.25], abs=1e-6
    )


NO_COUNTS = {
    "modalities.o1.learn.counts": {"0": [1, 1, 0, 2], "1": [1, 0, 3, "win"]},
    "factors.s0.learn_initial.counts": 0,
    "agent.learn.counts": 0,
}


def test_columns_with_no_counts_stay_empty_and_can_be_saved_and_swept():
    spec = aifsim.load(hint_spec(6), NO_COUNTS | {"run.record": ["diagnostics"]})
    tree = aifsim.run(spec)
    totals = tree["main/learned/o1"].values[0].sum(axis=-1)
    assert totals[0, 2] == totals[1, 1] == 0 and totals.sum() > 15
    assert tree["main/learned/habit"].values.sum() == pytest.approx(6)
    again = aifsim.run(aifsim.trained(spec, tree))["main/learned/o1"].values[0].sum(axis=-1)
    assert ((again == 0) == (totals == 0)).all()
    wins = {
        "metrics.wins": {"use": "total", "of": "o1 == 2"},
        "run.runs": 30,
        "run.record": ["metrics"],
    }
    swept = aifsim.sweep(spec.with_overrides(wins), {"parameters.win": [0.0, 4.0]})
    point = aifsim.run(spec.with_overrides(wins | {"parameters.win": 0}))
    assert (swept["main/metrics/wins"][0].values == point["main/metrics/wins"].values).all()


@pytest.mark.parametrize("role", ["agent", "reference"])
def test_other_agents_refuse_a_column_with_no_counts(role):
    changes = {"modalities.o1.learn.counts": 0, role: {"use": "active-inference"}}
    with pytest.raises(aifsim.SpecError, match=f"{role}: .* needs `counts` above 0, and o1 has 0"):
        aifsim.load(hint_spec(2), changes)


def test_a_controls_habit_weighs_first_actions():
    trees = [
        aifsim.run(aifsim.load(hint_spec(1), changes))["main/diagnostics/policy_posterior"]
        for changes in (
            {"controls.u1.habit": [0.1, 0.2, 0.3, 0.4]},
            {"agent.habit": (np.array([1, 2, 2, 3, 4]) / 12).tolist()},
        )
    ]
    assert trees[0].values == pytest.approx(trees[1].values, abs=1e-12)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agent.policies": [[1]]}, r"agent.policies\[0\]: a trial of 3 ticks has 2 actions"),
        ({"agent.policies": [[1, 9]]}, r"policies\[0\]\[1\]: 9 is not a label of u1"),
        ({"agent.policies": []}, "there are no policies"),
        ({"agent.habit": [0.5, 0.5]}, "2 numbers are given for the 5 labels"),
        ({"agent.tau": 0}, "agent.tau"),
        ({"agent.variant": "spm12", "agent.learn.forgetting": 0.1}, "never forgets"),
        ({"agent.variant": "spm12", **LEARNING}, "cannot learn the preferences of o0"),
        ({"agent": "active-inference", **LEARNING, "agent.learn": None}, "cannot learn the pref"),
        ({"modalities.o1.learn_preference": True}, "Give that, and no `utility`"),
        (
            {"modalities.x": {"values": [0], "depends_on": ["u1"], "rules": [{"then": 0}]}},
            "x reads u1",
        ),
        (
            {"factors.x": {"values": [0], "depends_on": ["s0"], "rules": [{"then": 0}]}},
            "x depends on s0",
        ),
        ({"agent.lower": {"spec": LISTENER, "link": {"tone": "o1"}}}, "Give a `matrix`"),
        ({"agent.lower": {"spec": LISTENER, "link": {"tune": "o1"}}}, "no lower factor 'tune'"),
        ({"agent.lower": {"spec": LISTENER}}, "agent.lower.link: this key is missing"),
    ],
)
def test_mistakes_are_named(changes, cause):
    with pytest.raises(aifsim.SpecError, match=cause):
        aifsim.load(hint_spec(2), {k: v for k, v in changes.items() if v is not None})


def test_a_trial_that_is_too_long_is_refused():
    for key in ("run.ticks", "agent.lower.spec.run.ticks"):
        with pytest.raises(aifsim.LimitError, match="past the limit of 1,000"):
            aifsim.load(TWO_LEVELS, {key: 10**6, "agent.lower.spec.agent.policies": ["open"]})


def test_a_spec_inside_itself_is_refused(tmp_path):
    aifsim.load(hint_spec(2)).save(tmp_path / "base.toml")
    (path := tmp_path / "own.toml").write_text(
        'extends = "base.toml"\nagent.lower.spec = "own.toml"'
    )
    with pytest.raises(aifsim.LimitError, match="levels"):
        aifsim.load(path)


def exact(planner, trials=3, **changes):
    agent = {
        "use": "active-inference",
        "planner": planner,
        "choice": "sample",
        "action_precision": 1,
    }
    return aifsim.load(hint_spec(trials), {"agent": agent, "run.runs": 20, **changes})


def test_listed_policies_are_scored_as_among_all():
    record = {"run.record": ["policies", "decisions", "actions"]}
    every, listed = (
        aifsim.run(exact(planner, **record))["main"]
        for planner in ({"horizon": 2}, {"policies": POLICIES})
    )
    first = every["diagnostics"].to_dataset().isel(tick=0).sel(policy=LABELS)
    scores = sum(first[f"policy_{term}"].values for term in ("utility", "information", "novelty"))
    assert listed["diagnostics/policy_utility"][:, 0].values == pytest.approx(
        first["policy_utility"].values
    )
    shares = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert listed["decisions/u1"].values[:, 0] == pytest.approx(
        np.add.reduceat(shares, [0, 1, 3, 4], 1)
    )
    taken = listed["actions/u1"].values.reshape(-1, 3)[:, :2].tolist()
    assert {*map(tuple, taken)} <= {*map(tuple, POLICIES)} and len({*map(tuple, taken)}) > 3


def test_listed_policies_in_other_commands():
    check_plugin("planner", "exhaustive", {"policies": POLICIES}, spec=exact({}))
    steps, allowed = (
        aifsim.run(exact(planner))["main/decisions/u1"].values
        for planner in ({"policies": [1, 3]}, {"allowed": "u1 in (1, 3)"})
    )
    assert steps == pytest.approx(allowed)
    agent = aifsim.Agent(exact({"policies": POLICIES}, trials=1))
    agent.step({"o0": 0, "o1": 0, "o2": 0})
    agent.step({"o0": 1, "o1": 0, "o2": 1}, applied={"u1": 1})
    assert agent.explain()["action"].values[..., 0].tolist() == [[2], [3]]
    assert agent.step({}) == {}


def test_the_default_agent_keeps_the_policies_when_it_takes_over():
    listed = aifsim.load(hint_spec(5)).original["agent"]["policies"]
    exact = aifsim.load(
        hint_spec(5), {"agent.use": "active-inference", "agent.action_precision": 4}
    )
    why = aifsim.explain(exact, next(iter(exact.scenarios)), top=100)
    assert why.sizes["policy"] == len(listed) and why.sizes["step"] == len(listed[0])
    assert "after action_precision = 4." in str(why)
