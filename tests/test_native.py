"""Native code gives the interpreter's likelihoods, bit for bit."""

import numpy as np
import pandas
import pytest

import aifsim
from aifsim.fitting import likelihood
from aifsim.fitting.parameters import read_free
from support import bit, spec

PRECISION = {"agent.planner.precision": (0, 20)}
CASES = {
    "learning": (
        "bandit",
        {"parameters.trials": 30},
        {"forgetting": (0, 1), "agent.lapse": (0, 1)},
    ),
    "a tree of policies": ("t-maze", {"run.trials": 4}, PRECISION),
    "several factors": (
        "roomba",
        {"agent.inference": "exact", "agent.planner.horizon": 1},
        {"misread": (0, 0.5)},
    ),
    "a loop whose lanes settle apart": (
        "roomba",
        {"agent.inference": "mean-field", "agent.planner.horizon": 1},
        {"misread": (0, 0.5)},
    ),
    "blocks of equations": ("two-step", {"run.trials": 15}, {}),
    "readings that are numbers": ("iowa", {}, {}),
}


class Counting(likelihood.Likelihood):
    """Counts the runs that it interprets."""

    interpreted = 0

    def _interpreted(self, sequences, shares):
        self.interpreted += len(sequences)
        return super()._interpreted(sequences, shares)


def built(loaded, frame, free, effort=None):
    scenario = loaded.scenario(None)
    recording = likelihood.read_choices(scenario, frame, "run", "observe-act")
    return Counting(scenario, recording, read_free(scenario, free, {}), 2, effort=effort)


def at_70_points(function, monkeypatch, native, power=1):
    """The log likelihoods, and how many of them were interpreted."""
    monkeypatch.setattr(likelihood, "_WORTH_COMPILING", 1 if native else np.inf)
    monkeypatch.setattr(likelihood, "_PART_TICKS", 500)
    random, function.interpreted = np.random.default_rng(0), 0
    logs = function(random.integers(3, size=70), random.random((70, len(function.free))) ** power)
    return logs.tolist(), function.interpreted


def played(name, changes):
    """Three subjects of unequal lengths. The spec's own [data] is for another layout."""
    document = spec(name, {"agent.choice": "sample", **changes}).scenario(None).document
    loaded = aifsim.load({k: v for k, v in document.items() if k not in ("data", "reference")})
    frame = aifsim.to_frame(aifsim.run(loaded, runs=3))
    return loaded, frame[frame["tick"] < np.array([60, 6, 24])[frame["run"]]]


@pytest.mark.parametrize("case", CASES)
def test_native_code_agrees_with_the_interpreter(case, monkeypatch):
    name, changes, free = CASES[case]
    function = built(*played(name, changes), free)
    logs, _ = at_70_points(function, monkeypatch, native=False)
    assert at_70_points(function, monkeypatch, native=True) == (logs, 0) and len(set(logs)) > 10


def test_outcomes_of_missed_choices(monkeypatch):
    loaded, frame = played("bandit", {"parameters.trials": 30})
    control = loaded.model.controls[0].name
    frame = frame.assign(**{control: frame[control].mask(frame["tick"] % 5 == 2)})
    function = built(loaded, frame, {"forgetting": (0, 1)})
    logs, _ = at_70_points(function, monkeypatch, native=False)
    assert at_70_points(function, monkeypatch, native=True) == (logs, 0) and len(set(logs)) > 10


def test_beliefs_that_need_logs(monkeypatch):
    """The step in logs is translated if it has been needed before, and else those runs halt."""
    loaded, frame = played("reversal", {"parameters.volatility": 0, "fit.volatility": False})
    frame = frame.assign(choice=1, outcome=frame["outcome"].mask(frame["tick"] > 0, 1))
    early, late = (built(loaded, frame, {"reliability": (0, 0.9)}) for _ in range(2))
    logs, _ = at_70_points(late, monkeypatch, native=False, power=20)
    assert at_70_points(late, monkeypatch, native=True, power=20) == (logs, 0)
    same, halted = at_70_points(early, monkeypatch, native=True, power=20)
    assert same == logs and 0 < halted < 70


def test_what_cannot_be_translated_is_interpreted(monkeypatch):
    changes = {"agent.planner.horizon": 1, "agent.planner.use": "beam"}
    function = built(*played("roomba", changes), PRECISION)
    logs, _ = at_70_points(function, monkeypatch, native=False)
    assert at_70_points(function, monkeypatch, native=True) == (logs, 70)


def test_a_longer_tick_is_compiled_only_after_more_work(monkeypatch):
    monkeypatch.setattr(likelihood, "_SLOW_TICK", np.inf)  # so that the clock has no say
    waits = []
    for case in ("learning", "several factors"):
        name, changes, free = CASES[case]
        effort, (loaded, frame) = likelihood.Effort(), played(name, changes)
        function, shares = built(loaded, frame, free, effort), np.full((1, len(free)), 0.5)
        first = function(np.zeros(1, int), shares)
        while function.interpreted and effort.ticks < 1e9:
            effort.ticks, function.interpreted = 2 * effort.ticks, 0
            assert function(np.zeros(1, int), shares) == first
        waits.append(effort.ticks)
    assert 2 * waits[0] < waits[1] < 1e9
    another = built(loaded, frame, free, effort)  # as the next part of a study is
    assert another(np.zeros(1, int), shares) == first and not another.interpreted


def test_a_large_table_is_left_to_the_interpreter(monkeypatch):
    random = np.random.default_rng(0)
    a, b = (random.dirichlet(np.ones(20), shape).T for shape in ((20,), (3, 20)))
    loaded = aifsim.from_arrays([a], [b], [random.normal(size=20)]).with_overrides(
        {"agent.choice": "sample", "run.ticks": 5}
    )
    function = built(loaded, aifsim.to_frame(aifsim.run(loaded, runs=3)), PRECISION)
    assert at_70_points(function, monkeypatch, native=True)[1] == 70


def test_a_halt_in_native_code_names_the_row(monkeypatch):
    monkeypatch.setattr(likelihood, "_WORTH_COMPILING", 1)
    document = {
        "controls": {"go": bit()},
        "factors": {"x": bit(initial=0)},
        "modalities": {"seen": bit(depends_on=["x"], table=[0, 1])},
        "agent": {"choice": "sample"},
    }
    frame = pandas.DataFrame({"id": [1, 1, 2, 2, 2], "seen": [0, 0, 0, 1, 0], "go": 0})
    with pytest.raises(aifsim.ImpossibleError, match=r"row 3 \(tick 1\): .* seen = 1"):
        aifsim.fit(document, frame, PRECISION, order="observe-act")
