"""Modalities whose readings are numbers, or that have no table."""

import numpy as np
import pandas
import pytest
from scipy import stats

import aifsim
from aifsim.testing import check_plugin
from support import close, spec

RANGE = {
    "parameters": {"noise": 0.5},
    "controls": {"move": {"values": [0, 1]}},
    "factors": {"x": {"values": [1, 2, 3]}},
    "modalities": {
        "range": {
            "type": "number",
            "depends_on": ["x", "move"],
            "rules": [{"then": {"mean": "move - 2 * x", "sd": "noise"}}],
        },
        "place": {"values": [1, 2, 3], "depends_on": ["x"], "rules": [{"then": "=x"}]},
    },
    "agent": {"use": "equations", "score": 0, "choice": "sample"},
    "run": {"ticks": 4, "trials": 5, "runs": 100},
}


def test_readings_are_drawn_from_their_normal_distributions():
    frame = aifsim.to_frame(aifsim.run(RANGE))
    first = frame["tick"] % 4 == 0
    assert frame["range"].isna().equals(first) and (frame["place"] == frame["x"]).all()
    mean = frame["move"].astype(float).shift() - 2 * frame["x"].astype(float)
    assert stats.kstest(((frame["range"] - mean) / 0.5)[~first], "norm").pvalue > 0.01


def test_given_draws_are_quantiles(tmp_path):
    (tmp_path / "draws.csv").write_text("x,range,place\n0,0.5,0\n0,0.9,0\n")
    changes = {"environment.draws": str(tmp_path / "draws.csv"), "agent.score": "-100 * move"}
    results = aifsim.run(aifsim.load(RANGE | {"run": {"ticks": 2}}, changes))
    close(results["main/observations/range"][0, 1], stats.norm(-2, 0.5).ppf(0.9))


def test_metrics_read_numbers_in_runs_that_end_early():
    of = "log(-range + 9) * (place == 2) + tick + (range > before(range))"
    changes = {"run.until": "place == 3", "metrics.m": {"use": "mean", "of": of}}
    results = aifsim.run(aifsim.load(RANGE, changes))
    frame = aifsim.to_frame(results)
    trials = frame.groupby(["run", "trial"])
    earlier, reading = trials["range"].shift(), frame["range"]
    values = np.log(9 - reading) * (frame["place"] == 2) + trials.cumcount() + (reading > earlier)
    expected = values.where(earlier.notna()).groupby(frame["run"]).mean()
    np.testing.assert_allclose(results["main/metrics/m"], expected)
    with pytest.raises(aifsim.SpecError, match=r"metrics.m.of: .*log of a number"):
        aifsim.run(aifsim.load(RANGE, {"metrics.m": {"use": "mean", "of": "log(range)"}}))


def test_saved_rows_replay_to_the_same_values(tmp_path):
    model = spec("iowa", {"run.runs": 2, "run.ticks": 10})
    results = aifsim.run(model)
    aifsim.save_csv(results, tmp_path / "a.csv")
    assert pandas.read_csv(tmp_path / "a.csv")["gain"].isna().sum() == 2
    again = aifsim.replay(model, tmp_path / "a.csv", by="run", order="observe-act")
    close(again["main/decisions/deck"], results["main/decisions/deck"])
    aifsim.report(results, tmp_path / "a.html")
    assert "What happened" in (tmp_path / "a.html").read_text()


def test_the_table_shows_and_the_world_keeps_its_contract():
    assert aifsim.show(RANGE, "range").loc[(2, 1)].to_dict() == {"mean": -3, "sd": 0.5}
    check_plugin("environment", "model", spec=RANGE)


@pytest.mark.parametrize("reading", ["far", float("inf"), [1.0]])
def test_a_live_agent_refuses_what_is_no_number(reading):
    agent = aifsim.Agent(RANGE)
    with pytest.raises(aifsim.DataError, match="no reading at the first tick"):
        agent.step({"range": -1.0})
    with pytest.raises(aifsim.DataError, match="range takes a finite number"):
        agent.step({"range": reading})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters.noise": -1}, r"then.sd: it is -1"),
        ({"modalities.range.rules": [{"then": {"mean": 1}}]}, "sd: this key is missing"),
        ({"modalities.range.rules": [{"then": [0.5, 0.5]}]}, "expected a number"),
        ({"modalities.range.utility": [1]}, "expected an expression in the reading"),
        ({"modalities.range.type": "real"}, "'real' is not known"),
        ({"modalities.more": {"type": "number", "values": [1]}}, "either `values` or type"),
        ({"run.until": "range > 0"}, "only labels can be read here"),
        ({"modalities.more.values": [1]}, "modalities.more: give either .* a simulation"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.run(aifsim.load(RANGE, changes))


def test_a_spec_with_no_task_is_valid_and_its_equations_are_checked():
    model = aifsim.load(RANGE, {"modalities.more.values": [1]})
    assert aifsim.check(model)["without_tables"] == ["more"]
    with pytest.raises(aifsim.SpecError, match="not a number"):
        aifsim.check(model.with_overrides({"agent.score": "'high'"}))


@pytest.mark.parametrize("name", ["iowa", "delta"])
def test_what_needs_a_table_of_labels_says_so(name):
    for call in (lambda s: aifsim.infer(s, task="predict"), aifsim.to_arrays):
        with pytest.raises(
            aifsim.SpecError, match=r"needs labels|has no noise|give either `table`"
        ):
            call(spec(name))


def test_the_first_state_of_the_world_may_change_with_the_trial():
    initial = {"=1 + trial % 3": "1 if trial < 4 else 0.5", "*": "rest"}
    results = aifsim.run(aifsim.load(RANGE, {"environment.model.factors.x.initial": initial}))
    first = results["main/states/x"].values[:, ::4]
    assert (first[:, :4] == [0, 1, 2, 0]).all() and 30 < (first[:, 4] == 1).sum() < 70


def test_gymnasium_gets_each_number_with_whether_it_is_there():
    pytest.importorskip("gymnasium")
    world = aifsim.to_gymnasium(spec("iowa"))
    close(world.reset(seed=0)[0]["gain"], [0, 0])
    close(world.step(2)[0]["gain"], [50, 1])
