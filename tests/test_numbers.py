"""Parameters that become numbers through a circuit, against specs read with plain values."""

import collections
import itertools
import pickle

import numpy as np
import pandas
import pytest

import aifsim
from aifsim.circuits.tracing import Tracer
from aifsim.model.numbers import NumbersProgram
from aifsim.simulation.agents import BuiltAgent
from aifsim.spec import scenario as scenarios
from aifsim.spec.loading import Spec
from support import arrays, bit, close, spec

SHORT = {"run.runs": 4, "run.ticks": 25}


@pytest.fixture
def counts(monkeypatch):
    """How often a scenario is read, and an agent built."""
    found = collections.Counter()

    def count(owner, name, key):
        def counted(*arguments, **options):
            found[key] += 1
            return original(*arguments, **options)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    count(scenarios, "read_parameters", "reads")
    count(BuiltAgent, "__init__", "builds")
    return found


def traced(document, names):
    """The model with these parameters traced, its program, and a way to read it plainly."""
    loaded = aifsim.load(document)

    def read(values):
        overrides = [(("parameters", k), v) for k, v in zip(names, values, strict=True)]
        return Spec(loaded.original, "spec", loaded.registry, overrides).model

    tracer = Tracer([document["parameters"][name] for name in names])
    model = read(tracer.parameters)
    return model, NumbersProgram(model.numbers, tracer, read), read


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except aifsim.Error as error:
        return str(error)


@pytest.mark.parametrize(
    "text",
    [
        *(f"a {symbol} b" for symbol in ("+", "-", "*", "/", "//", "%", "**")),
        *(f"2 * (a {symbol} b)" for symbol in ("<", "<=", ">", ">=", "==", "!=")),
        *(f"{name}(a) + b" for name in ("exp", "log", "sqrt", "abs", "-", "+")),
        "min(a, 1, b) + max([a, b, 0]) + sum([a, b])",
        "2 ** a + b ** 2 + 1 / (1 + exp(a))",
        "exp(400 * a) + b",
    ],
)
def test_a_traced_expression_has_pythons_value_or_error(text):
    document = {
        "parameters": {"a": 1.0, "b": 1.0},
        "factors": {"x": bit()},
        "rewards": {"r": {"rules": [{"then": text}]}},
    }
    model, program, read = traced(document, "ab")
    for values in itertools.product([-3.0, -0.5, 0.0, 0.75, 2.0], repeat=2):
        found, plain = outcome(program, np.array(values)[:, None]), outcome(read, values)
        if isinstance(plain, str):
            assert found == plain
        else:
            expected = plain.rewards["r"].array()
            np.testing.assert_allclose(model.rewards["r"].array(found)[..., 0], expected, 1e-13)


def test_traced_tables_have_the_plain_numbers_or_error():
    rules = [
        {"when": "x == 0", "then": {"=x": "a", "1": "b", "*": "rest"}},
        {"when": "x == 1", "then": ["a", "1 - a + b * 1e-6", 0, 0]},
        {"then": "uniform"},
    ]
    sensor = {"values": [0, 1, 2, 3], "depends_on": ["x"], "rules": rules}
    document = {
        "parameters": {"a": 0.2, "b": 0.3, "c": 0.5},
        "factors": {"x": {"values": [0, 1, 2], "initial": ["a", 0, "rest"]}},
        "modalities": {
            "y": sensor | {"utility": [{"0": "a"}, {"*": "b", "1": 2}]},
            "z": sensor | {"preference": ["b", "rest", 0, 0], "learn": {"counts": "c"}},
            "w": sensor | {"learn": {"forgetting": "c"}},
        },
    }
    model, program, read = traced(document, "abc")

    def cells(model, numbers):
        tables = [*model.tables.values(), *model.priors.values()]
        others = [*model.log_preferences.values(), *(item.counts for item in model.learned)]
        others += [item.forgetting for item in model.learned]
        return np.concatenate([each.array(numbers) for each in tables + others], axis=None)

    errors = set()
    for values in itertools.product([-0.1, 0.0, 0.4, 0.7, 1.5], repeat=3):
        found, plain = outcome(program, np.array(values)[:, None]), outcome(read, values)
        if isinstance(plain, str):
            assert found == plain
            errors.add(plain.split(": ")[1])
        else:
            close(cells(model, found), cells(plain, plain.numbers.array(np.arange(1))), 1e-13)
    assert len(errors) >= 4


CHOICES = pandas.DataFrame({"arm": ["left", "right", "left"] * 4, "outcome": ["win", "loss"] * 6})


def test_a_fit_reads_the_spec_once_however_long_it_searches(counts):
    loaded, free = spec("bandit"), {"precision": (0.1, 9), "modalities.outcome.utility.win": (0, 3)}
    aifsim.fit(loaded, CHOICES, order="act-observe")
    counts.clear()
    aifsim.fit(loaded, CHOICES, order="act-observe")
    scoring = counts.copy()
    counts.clear()
    aifsim.fit(loaded, CHOICES, free, order="act-observe")
    assert counts == scoring and counts["builds"] == 1


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("abs(rate - 2) - 0.5", "precision: it must be >= 0, but is -0"),  # valid at both bounds
        ("sqrt(2 - rate)", "sqrt.*domain"),
        ("1 if rate > 2 else 3", "cannot decide a condition"),
    ],
)
def test_a_fit_names_a_value_that_the_spec_refuses(precision, message):
    loaded = spec("bandit", {"agent.planner.precision": precision})
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.fit(loaded, CHOICES, {"rate": (1, 3)}, order="act-observe")


def check_sweep(loaded, grid, scenario, counts, **options):
    """Each point against its own run. Returns how many agents the sweep built."""
    counts.clear()
    swept = aifsim.sweep(loaded, grid, scenario, **{"jobs": 1} | options)[scenario]
    builds, found = counts["builds"], arrays(swept["metrics"])
    for index in np.ndindex(*map(len, grid.values())):
        point = {key: values[k] for (key, values), k in zip(grid.items(), index, strict=True)}
        run = aifsim.run(loaded.with_overrides(point, [scenario]), scenario)
        for name, expected in arrays(run[scenario]["metrics"]).items():
            close(found[name][index], expected, 1e-9)
    return builds


@pytest.mark.parametrize(
    ("name", "scenario", "grid", "builds"),
    [
        ("roomba", "exact", {"parameters.misread": [0.1, 0.2, 0.3], "run.seed": [1, 2]}, 1),
        ("roomba", "exact", {"parameters.soiling.bedroom": [0.1, 0.15, 0.3]}, 1),
        ("tiger", "open-loop", {"agent.planner.utility": [0.5, 1, 2]}, 1),
        ("regulator", None, {"run.seed": [3, 4, 5]}, 1),
        # Zeros, and at 0.5 equal rows, each have a build that the other key's values share.
        ("t-maze", "learning", {"parameters.payoff": [1, 0.5, 0.7], "run.seed": [1, 2, 3]}, 3),
        ("t-maze", "curious", {"parameters.relish": [0, 1, 2], "agent.planner.horizon": [1, 2]}, 2),
        ("bandit", "forgetting", {"parameters.trials": [4, 6], "parameters.rate": [1, 2, 3]}, 2),
    ],
)
def test_a_sweep_builds_once_for_each_structure(name, scenario, grid, builds, counts):
    loaded = spec(name, {"run.runs": 4})
    scenario = scenario or next(iter(loaded.scenarios))
    assert check_sweep(loaded, grid, scenario, counts) == builds


def test_a_sweep_reads_the_spec_no_more_for_more_points(counts):
    loaded, seen = spec("roomba", SHORT), []
    for points in (3, 30):
        counts.clear()
        aifsim.sweep(loaded, {"parameters.misread": np.linspace(0.1, 0.5, points)}, "exact")
        seen.append(counts.copy())
    assert seen[0] == seen[1] and seen[0]["builds"] == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"metrics.more": {"use": "total", "of": "misread * (room == person)"}},
        {"environment.start.room": {"bedroom": "misread", "bathroom": "rest"}},
        {"agent.planner.allowed": "destination != 'bedroom' or misread > 0.3"},
        {"run.until": "tick > 50 * misread"},
        {"environment.model.parameters.misread": 0.3},
        {"agent.planner": {"use": "beam", "horizon": 3, "width": 2}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_swept_number_reaches_whatever_reads_it(changes, counts):
    grid = {"parameters.misread": [0.1, 0.25, 0.45]}
    check_sweep(spec("roomba", SHORT | changes), grid, "exact", counts, jobs=2)


PLUGINS = """
import attrs, numpy as np, aifsim

class ByLane(aifsim.Planner):
    @attrs.frozen
    class Options:
        left: aifsim.Quantity = 0.5
    def left(self, batch):
        return self.options.left.array(batch.numbers)
    def plan(self, belief, batch):
        left = self.left(batch) * np.ones(batch.lanes)
        return np.array([left, 1 - left])

class Constant(ByLane):
    def left(self, batch):
        return self.options.left.value

aifsim_planners = aifsim.hookimpl(lambda: {"by-lane": ByLane, "constant": Constant})
"""


@pytest.mark.parametrize(("planner", "shares"), [("by-lane", True), ("constant", False)])
def test_a_plugin_shares_its_build_only_if_it_reads_the_numbers(planner, shares, counts, tmp_path):
    (tmp_path / "planners.py").write_text(PLUGINS)
    changes = {"agent.planner": planner, "parameters.trials": 10, "run.runs": 4}
    loaded = spec("bandit", changes, plugins=[tmp_path / "planners.py"])
    builds = check_sweep(loaded, {"agent.planner.left": [0.1, 0.5, 0.9]}, "forgetting", counts)
    assert (builds == 1) == shares


def test_a_worker_keeps_its_build_from_one_point_to_the_next(counts, monkeypatch):
    def on_cluster(address, calls):
        assert len(calls) == 4  # so that each can go to another worker
        return ((key, pickle.loads(pickle.dumps(call))()) for key, call in calls.items())

    monkeypatch.setattr("aifsim.parallel.jobs.on_cluster", on_cluster)
    grid = {"parameters.misread": [0.1, 0.2, 0.3, 0.4]}
    builds = check_sweep(spec("roomba", SHORT), grid, "exact", counts, cluster="there")
    assert builds == 2  # one here, to check the points, and one there


@pytest.mark.parametrize("batch", [{}, {"run.batch": 4}])
def test_points_share_batches_and_each_has_its_own_runs(batch, counts):
    grid, shares = {"run.seed": [1, 2], "parameters.misread": np.linspace(0.1, 0.5, 6).tolist()}, []
    loaded = spec("roomba", {"run.runs": 2 if batch else 3, "run.ticks": 15} | batch)
    check_sweep(loaded, grid, "exact", counts, progress=lambda task, share: shares.append(share))
    assert 2 < len(shares) < 12 and shares[-1] == 1


def test_long_runs_keep_their_constants(counts, monkeypatch):
    monkeypatch.setattr("aifsim.simulation.building._MOST_WORK", 1e6)
    grid = {"parameters.misread": [0.1, 0.2, 0.3]}
    assert check_sweep(spec("roomba", SHORT), grid, "exact", counts) > 3


def test_a_bad_point_is_refused_as_its_run_is_before_any_work():
    with pytest.raises(aifsim.SpecError) as alone:
        spec("roomba", {"parameters.misread": 1.5})
    shares = []
    with pytest.raises(aifsim.SpecError) as swept:
        grid = {"parameters.misread": [0.1, 0.2, 1.5]}
        aifsim.sweep(spec("roomba"), grid, "main", progress=lambda *done: shares.append(done))
    assert str(swept.value) == str(alone.value) and not shares
