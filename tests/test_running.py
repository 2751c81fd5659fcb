"""Runs, their results and their files."""

import numpy as np
import pandas
import pytest
import tomli
import xarray

import aifsim
from support import DATA, INFERENCE, SPECS, answer, arrays, bit, close, output, spec

PLANNERS = [
    {"use": "exhaustive", "horizon": 2},
    {"use": "beam", "horizon": 3, "width": 4},
    {"use": "sophisticated", "horizon": 2},
    {"use": "mcts", "horizon": 3, "simulations": 4},
    "random",
]


def assert_run_is_its_own(loaded, scenario=None):
    many = arrays(aifsim.run(loaded, scenario, runs=21, jobs=1))
    for runs, jobs, batch in ((1, 1, 1), (9, 2, 4), (21, 2, 16)):
        for path, cells in arrays(
            aifsim.run(loaded.with_overrides({"run.batch": batch}), scenario, runs=runs, jobs=jobs)
        ).items():
            shared = len(many[path]) != 21
            assert np.array_equal(
                cells, many[path][tuple(map(slice, cells.shape))] if not shared else many[path]
            ), path


@pytest.mark.parametrize("inference", INFERENCE)
@pytest.mark.parametrize("planner", PLANNERS)
def test_a_run_does_not_depend_on_the_others(inference, planner):
    changes = {
        "agent.inference": inference,
        "agent.planner": planner,
        "reference.inference": "exact",
        "run.ticks": 10,
    }
    assert_run_is_its_own(spec("apartment", changes | {"parameters.n": 3}))


@pytest.mark.parametrize("name", ["tracking", "bandit", "t-maze"])
def test_nor_in_other_kinds_of_model(name):
    assert_run_is_its_own(spec(name))


@pytest.mark.parametrize("planner", PLANNERS)
def test_nor_when_trials_end_early(planner):
    changes = {
        "parameters.n": 3,
        "run": {"ticks": 6, "trials": 3, "until": "motion == 'moving'"},
        "modalities.pickup.learn": True,
    }
    assert_run_is_its_own(
        spec("apartment", changes | {"agent.planner": planner, "reference.inference": "exact"})
    )


def test_the_result_file_has_the_documented_layout_and_can_be_run_again(tmp_path):
    arguments = [
        "--runs",
        3,
        "--ticks",
        7,
        "--set",
        "agent.planner.horizon=2",
        "--out",
        tmp_path / "out.nc",
    ]
    output("run", SPECS / "roomba.toml", *arguments)
    results = xarray.load_datatree(tmp_path / "out.nc")
    main = results["main"]
    assert list(results.children) == ["main", "exact", "stress", "stress-exact", "random"]
    assert (
        main["states/room"].dims
        == main["observations/motion"].dims
        == main["reference/actions/destination"].dims
        == ("run", "tick")
    )
    assert (
        main["beliefs/person"].dims
        == main["reference/beliefs/person"].dims
        == ("run", "tick", "person_value")
    )
    assert main["decisions/destination"].shape == (3, 7, 3) and main[
        "diagnostics/free_energy"
    ].shape == (3, 7, 10)
    assert main["metrics/dirty"].dims == ("run",) and main["person_value"].values[-1] == "away"
    again = arrays(aifsim.run(tomli.loads(results.attrs["spec"])))
    assert all(np.array_equal(cells, again[path]) for path, cells in arrays(results).items())


def test_the_csv_is_tidy_and_infer_reads_it(tmp_path):
    output(
        "run",
        SPECS / "roomba.toml",
        "--scenario",
        "exact",
        "--runs",
        3,
        "--ticks",
        20,
        "--csv",
        tmp_path / "rows.csv",
    )
    frame = pandas.read_csv(tmp_path / "rows.csv")
    assert len(frame) == 60 and list(frame.columns[:4]) == ["scenario", "run", "tick", "room"]
    close(
        aifsim.infer(spec("roomba"), tmp_path / "rows.csv", by="run", order="observe-act")["room"][
            :, 0
        ],
        frame["p(room=bedroom)"],
    )


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    labels = ["=1+1", "@x", "-2", "plain"]
    loaded = aifsim.load(
        {
            "factors": {"x": {"values": labels}},
            "modalities": {"+o": {"values": labels, "depends_on": ["x"], "table": np.eye(4)}},
        }
    )
    results = aifsim.run(loaded, runs=30, ticks=1)
    aifsim.save_csv(results, tmp_path / "rows.csv")
    assert set(pandas.read_csv(tmp_path / "rows.csv")["'+o"]) == {"'=1+1", "'@x", "'-2", "plain"}
    assert np.array_equal(
        aifsim.infer(loaded, tmp_path / "rows.csv", by="run")["x"].argmax("x"),
        results["main/states/x"][:, 0],
    )


def test_record_chooses_what_is_kept():
    lean, full = (
        aifsim.run(spec("roomba", changes), "main", runs=3, ticks=9)["main"]
        for changes in ({"run.record": ["actions"]}, {})
    )
    assert set(lean.children) == {"actions", "metrics"} and lean["metrics/agreement"].equals(
        full["metrics/agreement"]
    )


def test_metrics_over_expressions():
    metrics = {
        "sum": {"use": "total", "of": "sum(x)"},
        "late": {"use": "mean", "of": "x[0] * (tick >= 5)"},
        "echoed": {"use": "fraction", "of": "echo == 1"},
    }
    document = {
        "controls": {"go": bit()},
        "factors": {"x": bit(for_each={"k": "range(30)"}, table="uniform")},
        "modalities": {"echo": bit(depends_on=["go"], table=[0, 1])},
    }
    results = aifsim.run(
        document | {"metrics": metrics, "agent": {"inference": "mean-field"}}, runs=3, ticks=10
    )["main"]
    close(
        results["metrics/sum"],
        sum(cells.sum("tick") for cells in results["states"].data_vars.values()),
    )
    close(results["metrics/late"], results["states/x_0"][:, 5:].sum("tick") / 10)
    close(results["metrics/echoed"], results["actions/go"][:, :9].mean("tick"))


def test_a_shared_tie_is_agreement():
    results = aifsim.run(
        {"controls": {"a": bit(), "b": bit()}, "reference": {"choice": "sample"}}, runs=5
    )
    assert (results["main/metrics/agreement"] == 1).all()


@pytest.mark.parametrize("name", ["roomba", "t-maze"])
def test_an_agent_in_a_plain_loop_acts_as_in_a_run(name):
    loaded = spec(name, {"run.runs": 3} | ({"run.ticks": 25} if name == "roomba" else {}))
    scenario = list(loaded.scenarios)[2]
    results, agent = aifsim.run(loaded, scenario)[scenario], aifsim.Agent(loaded, scenario, run=2)
    (control,) = agent.model.controls
    for tick, taken in enumerate(results["actions"][control.name].values[2]):
        action = agent.step(
            {
                m.name: m.labels[results["observations"][m.name].values[2, tick]]
                for m in agent.model.modalities
            }
        )
        assert action == ({control.name: control.labels[taken]} if taken >= 0 else {})


def test_an_agent_can_be_reset_and_keeps_what_it_learned():
    agent = aifsim.Agent(
        {
            "factors": {"x": bit()},
            "modalities": {
                "o": bit(depends_on=["x"], table=[[0.9, 0.1], [0.1, 0.9]], learn={"counts": 10})
            },
        }
    )
    agent.step({"o": 0})
    agent.reset()
    agent.step()
    close(agent.beliefs["x"], [0.5, 0.5])
    close(agent.trained().model.learned[0].counts.value, [[9.9, 1], [1.1, 9]])


@pytest.mark.parametrize("inference", INFERENCE[:3])
def test_a_million_ticks_stay_normalised(inference):
    changes = {
        "parameters.n": 2,
        "agent": {"inference": inference, "planner": "random"},
        "run.record": ["beliefs"],
    }
    loaded = spec("apartment", changes)
    beliefs = aifsim.run(loaded, ticks=10**6)["main/beliefs"]
    for name in (factor.name for factor in loaded.model.factors):
        close(beliefs[name].sum(f"{name}_value", skipna=False), 1, 1e-12)


def test_check_gives_sizes_and_a_fair_estimate_of_memory():
    facts = answer("check", SPECS / "roomba.toml")
    assert (
        facts["controls"] == {"destination": 3}
        and facts["factors"]["person"] == 4
        and facts["policies"] == 27
    )
    kept = sum(cells.nbytes for cells in arrays(aifsim.run(spec("roomba"), "main")).values())
    assert 0.8 < facts["scenarios"]["main"]["recorded_bytes"] / kept < 1.25


def test_stored_specs_and_results_open_whole():
    stored = DATA / "stored"
    close(aifsim.query(stored / "network.toml", "rain", {"wet": "yes"})["rain"], [7 / 31, 24 / 31])
    results = aifsim.open_results(stored / "results.nc")
    assert results.attrs["format_version"] == 1 and results["curious/beliefs/door"].shape == (
        2,
        6,
        2,
    )
    for loaded in (
        aifsim.load(stored / "dynamic.toml"),
        aifsim.load(tomli.loads(results.attrs["spec"])),
    ):
        again = arrays(aifsim.run(loaded))
        for path, cells in arrays(results).items():
            close(again[path], cells)
    close(aifsim.run(stored / "gaussian.toml")["main/beliefs/cov"][0], [[0.5]])


def test_scenarios_share_a_model_only_where_it_is_the_same():
    bit = {"values": "labels", "table": ["p", "rest"]}
    scenarios = {
        "first": {},
        "longer": {"run": {"ticks": 200}, "metrics": {"end": {"use": "total", "of": "tick > 149"}}},
        "likelier": {"parameters": {"p": 0.75}},
        "texts": {"parameters": {"labels": ["0", "1"]}},
    }
    document = {"parameters": {"p": 0.25, "labels": [0, 1]}, "modalities": {"bit": bit}}
    loaded = aifsim.load(document | {"scenarios": scenarios})
    first, longer, likelier, texts = (each.model for each in loaded.scenarios.values())
    assert longer.tables is first.tables and longer.numbers is not first.numbers
    assert aifsim.run(loaded, "longer", runs=2)["longer/metrics/end"].values.tolist() == [50, 50]
    assert likelier.likelihood["bit"][0] == 0.75 and texts.variables["bit"].labels == ("0", "1")
    with pytest.raises(aifsim.SpecError, match="labels are all strings or all integers"):
        loaded.with_overrides({"parameters.labels": [False, True]})


@pytest.mark.parametrize("name", ["roomba", "bandit", "treasure-hunt", "regulator", "hint"])
def test_other_runs_and_seeds_share_a_build_and_give_what_a_fresh_spec_does(name, monkeypatch):
    loaded = spec(name)
    scenario = next(iter(loaded.scenarios))
    aifsim.run(loaded, scenario, runs=1, seed=1)
    fresh = aifsim.run(spec(name, {"run.runs": 3, "run.seed": 7}), scenario)
    monkeypatch.setattr("aifsim.simulation.agents.BuiltAgent.__init__", None)
    again = aifsim.run(loaded, scenario, runs=3, seed=7)
    np.testing.assert_equal(arrays(again), arrays(fresh))
    assert again.attrs == fresh.attrs and again[scenario].attrs == fresh[scenario].attrs
    with pytest.raises(aifsim.SpecError, match=r"run\.runs: it must be >= 1"):
        aifsim.run(loaded, scenario, runs=0)


def test_any_list_of_numbers_is_written_back_as_it_was():
    lists = {"a": [1e-7, 0.1, 5e-324, -0.0, 3], "b": [1.5, np.inf], "c": [2**70, 1], "d": [1e300]}
    written = tomli.loads(spec("weather", {"parameters": lists}).to_toml())["parameters"]
    assert repr({name: written[name] for name in lists}) == repr(lists)
