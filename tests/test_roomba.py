"""The published study, and the targets set on its model."""

import json

import numpy as np
import pandas
import pytest

import aifsim
from support import DATA, SPECS, answer, close, output, spec, within_error

STUDY = DATA / "roomba"


def test_every_published_figure():
    found = answer(
        "run",
        SPECS / "roomba.toml",
        "--runs",
        1,
        "--set",
        f"environment.draws={STUDY / 'draws.csv'}",
    )
    for name, figures in json.loads((STUDY / "expected.json").read_text()).items():
        metrics = found["scenarios"][name]["metrics"]
        close([metrics[key]["mean"] for key in figures], list(figures.values()))
        assert metrics["dirty"]["sem"] is None


def test_the_random_agent_meets_its_expected_values():
    metrics = aifsim.run(spec("roomba", {"run.record": []}), "random", runs=2000)["random/metrics"]
    expected = {
        "disturbance": 0.178695,
        "dirty.bedroom": 0.087654,
        "dirty.livingroom": 0.192298,
        "dirty.bathroom": 0.031561,
    }
    for name, value in expected.items():
        within_error(metrics[name], value)


@pytest.mark.parametrize(
    ("inference", "file"),
    [("mean-field-parallel", "pymdp-stress.csv"), ("mean-field", "trace-stress.csv")],
)
def test_beliefs_on_the_recorded_run(inference, file):
    result = aifsim.infer(
        spec("roomba"),
        STUDY / "trace-stress.csv",
        inference=inference,
        scenario="stress",
        order="observe-act",
    )
    frame = result.to_frame()
    close(frame, pandas.read_csv(STUDY / file)[frame.columns].to_numpy())
    assert result.log_evidence is None


def test_clustered_is_far_nearer_to_exact_than_mean_field():
    def measure(inference):
        changes = {"scenarios.stress.agent.inference": inference, "run.record": []}
        metrics = (
            aifsim.run(spec("roomba", changes), "stress", runs=40)["stress/metrics"]
            .to_dataset()
            .mean()
        )
        return sum(float(metrics[key]) for key in metrics if key.startswith("distance.")), float(
            metrics["agreement"]
        )

    (rough, _), (near, agreement) = measure("mean-field"), measure("clustered")
    assert near <= rough / 8 and agreement >= 0.975


def test_the_comparison_is_one_table_within_100_columns():
    lines = output("run", SPECS / "roomba.toml").splitlines()
    assert max(map(len, lines)) <= 100
    assert ["main", "exact", "stress", "stress-exact", "random"] in map(str.split, lines)
    assert any(line.split()[:2] == ["disturbance", "random"] and "higher" in line for line in lines)


def test_paired_differences_are_students():
    from scipy import stats

    results = aifsim.run(spec("roomba"), ["main", "random"], runs=12, ticks=50)
    found = aifsim.summarise(results)["scenarios"]["random"]["differences"]["dirty"]
    expected = stats.ttest_rel(
        results["random/metrics/dirty"], results["main/metrics/dirty"]
    ).confidence_interval()
    close([found["low"], found["high"]], expected)


def test_no_approximation_is_chosen_for_the_user():
    document = spec("apartment").resolved | {"agent": {}}
    results = aifsim.run(aifsim.load(document, {"parameters.n": 12}), ticks=3)
    assert results["main"].attrs["inference"] == "exact"
    with pytest.raises(aifsim.LimitError, match=r"440,401,920 joint states.*clustered.*mean-field"):
        aifsim.run(aifsim.load(document, {"parameters.n": 20}), ticks=3)


@pytest.mark.parametrize(("inference", "horizon"), [("mean-field", 2), ("clustered", 1)])
def test_a_hundred_rooms(inference, horizon):
    changes = {"parameters.n": 100, "agent.inference": inference, "agent.planner.horizon": horizon}
    loaded = spec("apartment", changes)
    assert (
        loaded.model.tables["pickup"].size == 2
        and len(loaded.model.tables["pickup"].tree.nodes) == 101
    )
    results = aifsim.run(loaded, ticks=20)["main"]
    close(results["beliefs/room"].sum("room_value"), 1)
    assert np.mean(results["metrics/tracking.room"]) > 0.8
