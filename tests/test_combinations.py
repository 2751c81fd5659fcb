"""Random mixtures of features, through every call, against an agent in plain NumPy."""

import contextlib
import fractions
import pickle

import numpy as np
import pandas
import pytest
from hypothesis import settings

import aifsim
from combined import Mind, Task, Tick, study
from support import at_any_size, bit, close

EXAMPLES = settings().max_examples
each_seed = pytest.mark.parametrize("seed", range(EXAMPLES // 6))
few_seeds = pytest.mark.parametrize("seed", range(2, 3 + EXAMPLES // 50))
pytestmark = pytest.mark.filterwarnings("ignore::aifsim.Notice")


@pytest.fixture(autouse=True)
def any_size(request):
    """With an odd seed, tables are sparse and a belief is split, as in a large model."""
    is_odd = "seed" in request.fixturenames and request.getfixturevalue("seed") % 2
    with at_any_size() if is_odd else contextlib.nullcontext():
        yield


def an_agent(task):
    """A spec's tables, and whether its planner branches. Each choice here is exact."""
    random, methods = task.random, ["exact", "exact"]
    methods += [{"use": "clustered", "clusters": [task.factors]}]
    planners = ["exhaustive", "beam"] + ["sophisticated", "mcts"] * (
        not task.numbers or task.horizon == 1
    )
    planner = planners[random.integers(len(planners))]
    document = task.document(methods[random.integers(len(methods))], planner)
    document["agent"]["planner"] |= {"simulations": 3000} if planner == "mcts" else {}
    return document, planner in ("sophisticated", "mcts")


def tolerance(task):
    return 3e-3 if task.numbers and task.curious else 1e-6


def by_control(task, chances):
    return {n: np.bincount([a[n] for a in task.actions], chances) for n in task.controls}


def lived(task, node, run):
    """The ticks of a simulated run."""
    count, ticks = node["observations/o0"].shape[1], []
    trials = node["trial"].values[run] if "trial" in node else np.zeros(count, int)
    for row in np.flatnonzero(trials >= 0):
        cells = {
            name: cells.values[run, row].item()
            for group in ("observations", "actions", "states")
            for name, cells in node[group].data_vars.items()
        }
        readings = {n: cells[n] for n in task.modalities if cells[n] >= 0}
        readings |= {n: cells[n] for n in task.numbers if not np.isnan(cells[n])}
        trial, clock = int(trials[row]), int((trials[:row] == trials[row]).sum())
        state = task.states.index({name: cells[name] for name in task.factors})
        ended = bool(task.ends(readings, clock, trial)[state])
        action = {name: cells[name] for name in task.controls if cells[name] >= 0}
        ticks.append(Tick(trial, clock, readings, action, ended or clock == task.ticks - 1, ended))
    return ticks


def assert_lives_as(mind, ticks, node, run, near=0):
    task = mind.task
    for row, tick in enumerate(ticks):
        expected = mind.step(tick)
        for name, belief in expected.beliefs.items():
            close(node["beliefs"][name][run, row], belief, 1e-8 + near)
        if node.attrs["inference"] == "exact":
            close(node["diagnostics/surprise"][run, row], expected.surprise, 1e-7)
        for name, chances in by_control(task, expected.chances).items() if tick.action else ():
            close(node["decisions"][name][run, row], chances, tolerance(task) + near)
    for name, counts in mind.counts.items():
        close(node["learned"][name][run], counts, 1e-8 + near)


def disturbed(agent, task, path):
    """The same agent, after something that should change nothing."""
    match task.random.integers(8):
        case 0:
            agent.save(path)
            return aifsim.Agent.load(path)
        case 1:
            return pickle.loads(pickle.dumps(agent))
        case 2:
            agent.set({"parameters.spread": 5, "parameters.liking": 0})
            agent.set({"parameters": task.parameters})
        case 3:
            with pytest.raises(aifsim.DataError):
                agent.step({"o0": {0: 0.5, 1: 0.5}, task.modalities[-1]: {0: -1}})
    return agent


@each_seed
def test_a_live_agent(seed, tmp_path):
    task = Task(seed, off=["misses"])
    document, branches = an_agent(task)
    agent, mind, applied = aifsim.Agent(document), Mind(task, branches), None
    for tick in task.play():
        if task.until and tick.told is None and tick.clock < task.ticks - 1:
            tick.told = True
        agent, expected = disturbed(agent, task, tmp_path / "agent"), mind.step(tick)
        told = {"until": tick.told, "last": tick.last} if task.until else {}
        agent.step(tick.readings, applied=applied, **told)
        applied = tick.action or None
        for name, belief in expected.beliefs.items():
            close(agent.beliefs[name], belief, 1e-8)
        for name, chances in by_control(task, expected.chances).items() if tick.action else ():
            close(agent.decisions[name], chances, tolerance(task))


def saved(task, frames, folder):
    """The subjects' rows in one of the ways that people keep them, and the [data] for it."""
    random, data = task.random, {"order": "observe-act", "subject": "subject"}
    # Each row can take the action before it, if trials begin with a reading and end with no action.
    others = ["trial", "subject", *task.controls]
    firsts = pandas.concat(frames).groupby(["subject", "trial"]).head(1).drop(columns=others)
    if random.random() < 0.6 and task.episodic and firsts.notna().any(axis=1).all():
        data["order"] = "act-observe"
        frames = [f.assign(**f.groupby("trial")[task.controls].shift()) for f in frames]
    if random.random() < 0.3:
        data |= {"block": "subject", "subject": "'one'"}
    if random.random() < 0.4:
        data["where"] = "phase == 'main'"
        frames = [
            pandas.concat(
                [f.assign(phase="main"), f.iloc[:2].assign(phase="practice")]
            ).sort_index()
            for f in frames
        ]
    match random.integers(4):
        case 0:
            return pandas.concat(frames, ignore_index=True), data
        case 1:
            return frames, data
    suffix = ["csv", "parquet"][random.integers(2)]
    for k, frame in enumerate(frames):
        getattr(frame, f"to_{suffix}")(folder / f"{k}.{suffix}", index=False)
    return [folder / f"{k}.{suffix}" for k in range(len(frames))], data


@each_seed
def test_a_replay(seed, tmp_path):
    task = Task(seed)
    (document, branches), (played, frames) = an_agent(task), study(task)
    files, data = saved(task, frames, tmp_path)
    node = aifsim.replay(document | {"data": data}, files)["main"]
    for run, ticks in enumerate(played):
        assert_lives_as(Mind(task, branches), ticks, node, run)


@each_seed
def test_each_pass(seed, tmp_path):
    task = Task(seed, off=["misses"])
    played, frames = study(task)
    files, data = saved(task, frames, tmp_path)
    spec, expected = aifsim.load(task.document() | {"data": data}), [*map(task.passes, played)]
    whole = {"use": "clustered", "clusters": [task.factors]}
    for name, inference in (("filter", None), ("smooth", None), ("filter", whole)):
        found = aifsim.infer(spec, files, name, inference=inference)
        marginals = [task.marginals(joint) for each in expected for joint in getattr(each, name)]
        for factor in task.factors:
            close(found[factor], [each[factor] for each in marginals], 1e-8)
    found = aifsim.infer(spec, files, "viterbi")
    close(found.log_evidence, sum(each.evidence for each in expected), 1e-7)
    close(found.log_probability, sum(each.best for each in expected), 1e-7)


@few_seeds
def test_a_fit(seed):
    task = Task(seed, numbers=1, factors=2, controls=1)
    (document, branches), (played, frames) = an_agent(task), study(task)
    if not all(any(tick.action for tick in ticks) for ticks in played):
        pytest.skip("a subject made no choice")
    name = [*task.parameters][seed % 3]
    data = {"order": "observe-act", "subject": "subject"}
    fit = aifsim.fit(document | {"data": data}, frames, {name: (0.5, 1.5)}, starts=1)
    regressors = fit.regressors()
    for (_, row), ticks in zip(fit.to_frame().iterrows(), played, strict=True):
        task.parameters[name] = row[name]
        mind = Mind(task, branches)
        steps = [(mind.step(tick).chances, tick.action) for tick in ticks]
        chances = [each[task.actions.index(action)] for each, action in steps if action]
        close(row["log_likelihood"], np.log(chances).sum(), 10 * tolerance(task))
        own = regressors[regressors["subject"] == row.get("subject", row.name)]
        close(own["probability"].dropna(), chances, tolerance(task))


@few_seeds
def test_runs_and_sweeps_in_a_world_that_differs(seed):
    task = Task(seed, numbers=1 + seed % 2)
    (document, branches), name = an_agent(task), [*task.parameters][seed % 3]
    document |= {
        "metrics": {"seen": {"use": "mean", "of": "x0"}, "visits": {"use": "total", "of": "s0"}}
    }
    document["environment"] = {"model": {"parameters": {"shift": 50}}} if seed % 5 < 2 else {}
    spec = aifsim.load(document, {"run.runs": 20})
    swept = aifsim.sweep(spec, {f"parameters.{name}": [0.6, 2.0]})
    for point, value in enumerate([0.6, 2.0]):
        task.parameters[name] = value
        node = aifsim.run(spec.with_overrides({"parameters": task.parameters}))["main"]
        assert_lives_as(Mind(task, branches), lived(task, node, 1), node, 1)
        assert (node["metrics/seen"].mean() > 40) == (seed % 5 < 2)
        for metric in ("seen", "visits", "discounted_return"):
            close(swept["main/metrics"][metric][point].fillna(0), node["metrics"][metric].fillna(0))


@each_seed
def test_every_method_on_one_factor(seed):
    choice = (seed + seed // 4) % 4
    task = Task(seed, factors=1)
    methods = [
        "mean-field",
        "mean-field-parallel",
        "clustered",
        {"use": "particles", "count": 20000},
    ]
    (document, branches), (played, frames) = an_agent(task), study(task)
    document["agent"]["inference"] = method = methods[choice]
    node = aifsim.replay(document | {"data": {"order": "observe-act"}}, frames)["main"]
    for run, ticks in enumerate(played):
        assert_lives_as(Mind(task, branches), ticks, node, run, 0.05 * isinstance(method, dict))


@each_seed
def test_saved_rows_replay_alike(seed, tmp_path):
    task = Task(seed)
    (document, branches), (played, frames) = an_agent(task), study(task)
    spec = aifsim.load(document | {"data": {"order": "observe-act"}})
    first = aifsim.replay(spec, frames)
    aifsim.save_results(first, tmp_path / "saved.nc")
    aifsim.save_csv(
        aifsim.open_results(tmp_path / "saved.nc"),
        path := tmp_path / ["rows.csv", "rows.parquet"][seed // 2 % 2],
    )
    spec.save(tmp_path / "spec.toml")
    node = aifsim.replay(tmp_path / "spec.toml", path, by="run")["main"]
    for run, ticks in enumerate(played):
        assert_lives_as(Mind(task, branches), ticks, node, run)


def assert_learns(task, played, learned):
    """One step of Baum-Welch."""
    ticks = [tick for each in played for tick in each]
    pairs = [pair for each in played for pair in task.passes(each).pairs]
    for name in task.tables:
        counts = sum(
            task.counted(name, tick, [(before.action, pair)])
            for tick, before, pair in zip(ticks, ticks[-1:] + ticks, pairs, strict=False)
        )
        totals = counts[..., 0] if name in task.numbers else counts.sum(axis=-1)
        found, expected = (
            learned.tables[name].array()[totals > 1e-6],
            counts[totals > 1e-6] / totals[totals > 1e-6][..., None],
        )
        if name in task.numbers:
            variances = (expected[:, 2] - expected[:, 1] ** 2).clip(0)
            expected = np.column_stack([expected[:, 1], np.sqrt(variances)])
        np.testing.assert_allclose(found, expected, atol=1e-3 if name in task.numbers else 1e-7)
    firsts = sum(
        pair.sum(axis=0) for tick, pair in zip(ticks, pairs, strict=True) if not tick.clock
    )
    for name, expected in task.marginals(firsts / firsts.sum()).items():
        close(learned.initial[name], expected, 1e-7)


@each_seed
def test_baum_welch(seed, tmp_path):
    task = Task(seed, off=["misses"])
    played, frames = study(task, 3)
    files, data = saved(task, frames, tmp_path)
    learned = aifsim.infer(task.document() | {"data": data}, files, "learn", iterations=1)
    learned.spec.save(tmp_path / "learned.toml")
    assert_learns(task, played, aifsim.load(tmp_path / "learned.toml").model)


@few_seeds
def test_a_long_series(seed):
    """It is one subject's rows over and over, as further subjects, so its answers repeat."""
    task = Task(seed, off=["misses", "until", "learning"], factors=2, largest=2)
    task.ticks = 2400 // task.trials
    played, frames = study(task, 1)
    repeats, expected = [1, 31][seed // 2 % 2], task.passes(played[0])
    rows = pandas.concat([frames[0].assign(subject=k) for k in range(repeats)])
    spec = aifsim.load(task.document() | {"data": {"order": "observe-act"}})
    found = aifsim.infer(spec, rows, "smooth")
    for name in task.factors:
        marginals = [task.marginals(joint)[name] for joint in expected.smooth]
        close(found[name], np.tile(marginals, (repeats, 1)), 1e-7)
    np.testing.assert_allclose(found.log_evidence, repeats * expected.evidence, 1e-10)
    best = aifsim.infer(spec, rows, "viterbi").log_probability
    np.testing.assert_allclose(best, repeats * expected.best, 1e-10)
    assert_learns(task, played, aifsim.infer(spec, rows, "learn", iterations=1).spec.model)


CUED = {
    "parameters": {"sharpness": 2.0, "accuracy": 0.9},
    "controls": {"go": bit()},
    "factors": {"side": bit()},
    "modalities": {
        "cue": bit(depends_on=["side"], rules=[{"then": {"=side": "accuracy", "*": "rest"}}]),
        "pay": {
            "type": "number",
            "depends_on": ["side", "go"],
            "table": np.stack([np.eye(2), np.ones((2, 2))], axis=-1),
            "utility": "pay",
        },
    },
    "agent": {"choice": "sample", "planner": {"use": "exhaustive", "precision": "sharpness"}},
    "run": {"ticks": 2, "trials": 20},
    "data": {"ticks": [{"cue": {"0": "1 - p", "1": "p"}, "go": "go"}, {"pay": "pay"}]},
}


def test_a_group_keeps_its_weights_and_its_check_pools_over_them():
    random = np.random.default_rng(0)
    scores = random.beta(0.3, 0.3, 80).round(1)  # some are 0 or 1, and so are labels
    rows = {"p": scores, "go": 1 * (random.random(80) < scores), "pay": random.normal(size=80)}
    frame = pandas.DataFrame(rows).assign(subject=np.arange(80) // 20)
    fit = aifsim.fit(CUED, frame, {"sharpness": (0, 8)}, group=True, ess=100)
    close(fit.to_datatree()["observed_data/cue_weights"].sel(cue_value=1)[::2], scores)
    check = fit.simulate(20)
    assert check["curve"].values.tolist() == ["go = 0", "go = 1"]
    assert np.isfinite(check["predicted"]).all()


def test_weights_on_one_label_equal_it_after_a_missed_action():
    sensor = bit(depends_on=["side", "go"], table=[[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [1, 0]]])
    document = {k: CUED[k] for k in ("controls", "factors")}
    document["modalities"] = {"a": sensor, "b": sensor}
    found = [
        aifsim.replay(
            document, pandas.DataFrame({"go": None, "a": cells, "b": cells}), order="observe-act"
        )
        for cells in ([None, 1], [None, {1: 1.0}])
    ]
    close(*(each["main/beliefs/side"] for each in found))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [np.float32, np.float16, np.array, fractions.Fraction])
def test_a_reading_may_be_a_number_of_any_type(kind):
    def belief(kind, pay=0.5):
        agent = aifsim.Agent(CUED)
        agent.step({"cue": {0: kind(0.25), 1: kind(0.75)}})
        agent.step({"pay": kind(pay)}, applied={"go": 0})
        return agent.beliefs["side"]

    close(belief(kind), belief(float))
    with pytest.raises(aifsim.DataError, match="finite number"):
        belief(np.float32, np.inf)


def test_weights_in_a_series_name_each_label_once():
    with pytest.raises(aifsim.DataError, match="two weights"):
        aifsim.Agent(CUED).step({"cue": pandas.Series([0.2, 0.3], [1, 1])})


def test_a_mean_or_an_sd_is_changed_alone():
    changes = {"modalities.pay.table.0.1.sd": 3, "modalities.pay.table.0.1.mean": 2}
    spec = aifsim.load(CUED, changes).with_overrides({"modalities.pay.table.1.1.sd": 4})
    close(spec.model.tables["pay"].array(), [[[1, 1], [2, 3]], [[0, 1], [1, 4]]])


@pytest.mark.parametrize(
    ("planner", "smooth"),
    [
        ({"use": "mcts", "horizon": 2}, False),
        ({"use": "beam", "horizon": 3, "width": 3}, False),
        ({"use": "beam", "horizon": 3, "width": 4}, True),
        ({"use": "sophisticated", "horizon": 2, "prune_actions": 0.1}, False),
    ],
)
def test_a_search_that_leaves_plans_out_tells_a_fit_that_it_jumps(planner, smooth):
    agent = aifsim.Agent(aifsim.load(CUED, {"agent.planner": planner, "run.ticks": 5}))
    assert all(plugin.smooth for plugin in agent._live.agent.built.plugins) == smooth


@pytest.mark.parametrize(
    "changes",
    [
        {"modalities.pay.utility": [f"pay + {k}" for k in range(2000)]},
        {"data.ticks": [{}] * 1001},
        {"data.ticks": [{}] * 1000},
        {"data.missing": [*range(1001)]},
        {"data.where": "sum([p] * 100000) > 0"},
        {"agent": {"use": "equations", "score": "0", "update": ["a = 1"] * 2000}},
        {"agent": {"use": "equations", "score": "0", "update": ["a = 1" + " + 1" * 30] * 1900}},
    ],
)
def test_input_past_a_limit_is_refused(changes):
    rows = pandas.DataFrame({"p": np.linspace(0, 1, 50_000), "go": 0, "pay": 0.0})
    with pytest.raises(aifsim.Error, match="the limit of"):
        aifsim.replay(aifsim.load(CUED, changes), rows)
