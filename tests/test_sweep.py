"""Sweeps: the grid, resuming, and several at once."""

import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

import aifsim
from support import COMMAND, DATA, SPECS, answer, close, spec

GRID = {"parameters.misread": [0.1, 0.3], "agent.inference": ["exact", "mean-field"]}
SMALL = {"run.runs": 3, "run.ticks": 20}


def test_each_point_is_the_run_with_those_values(tmp_path):
    results = aifsim.sweep(spec("roomba", SMALL), GRID, "main", out=tmp_path / "grid.nc")
    dirty = aifsim.open_results(tmp_path / "grid.nc")["main/metrics/dirty"]
    assert dirty.dims == (*GRID, "run") and list(tmp_path.iterdir()) == [tmp_path / "grid.nc"]
    point = {"parameters.misread": 0.3, "agent.inference": "mean-field"}
    close(
        dirty.sel(point),
        aifsim.run(spec("roomba", SMALL | point), "main")["main/metrics/dirty"].values,
        0,
    )
    first, *_, last = aifsim.summarise(results)["points"]
    assert (
        last["at"] == point
        and "iterations"
        in last["scenarios"]["main"]["metrics"].keys()
        - first["scenarios"]["main"]["metrics"].keys()
    )


def interrupted(loaded, out, after):
    def progress(task, share):
        shares.append(share)
        if len(shares) > after:
            raise KeyboardInterrupt

    shares = []
    with pytest.raises(KeyboardInterrupt):
        aifsim.sweep(loaded, GRID, "main", out=out, progress=progress)
    return shares[0]


def test_it_resumes_but_never_from_another_spec_or_data_file(tmp_path):
    out, draws = tmp_path / "grid.nc", shutil.copy(DATA / "roomba/draws.csv", tmp_path)
    changes = {"run.runs": 1, "run.ticks": 20, "environment.draws": draws}
    assert interrupted(spec("roomba", changes), out, 2) == 0
    assert interrupted(spec("roomba", changes), out, 0) == 0.5
    assert interrupted(spec("roomba", changes | {"parameters.soiling.bedroom": 0.5}), out, 1) == 0
    resumed = aifsim.sweep(spec("roomba", changes), GRID, "main", out=out)
    close(
        resumed["main/metrics/distance.room"],
        aifsim.sweep(spec("roomba", changes), GRID, "main")["main/metrics/distance.room"].values,
        0,
    )
    interrupted(spec("roomba", changes), out, 2)
    (tmp_path / "draws.csv").write_text((tmp_path / "draws.csv").read_text().replace("0.7", "0.2"))
    assert interrupted(spec("roomba", changes), out, 0) == 0


def test_points_that_were_run_together_resume_in_any_sweep_that_has_them(tmp_path):
    def sweep(values, **options):
        grid = {"parameters.misread": values}
        return aifsim.sweep(spec("roomba", SMALL), grid, "exact", jobs=1, **options)

    values, out, shares = [k / 50 for k in range(1, 13)], tmp_path / "grid.nc", []
    with pytest.raises(KeyboardInterrupt):
        sweep(values, out=out, progress=meanwhile(list, 0.5, stop=True))
    assert len(list(tmp_path.rglob("*.npz"))) == 2
    resumed = sweep(values[2:], out=out, progress=lambda task, share: shares.append(share))
    assert shares[0] == 0.4
    close(
        resumed["exact/metrics/tracking.room"],
        sweep(values[2:])["exact/metrics/tracking.room"].values,
        0,
    )


@pytest.mark.parametrize("noises", [[0.2, 0.1, 0.0, 0.3], [0.0]])
def test_an_error_in_a_run_names_its_point(noises):
    sensor = {"values": [0, 1], "table": ["1 - noise", "noise"]}
    world = {"model": {"modalities": {"bit": {"table": [0.5, 0.5]}}}}
    document = {"parameters": {"noise": 0.5}, "modalities": {"bit": sensor}, "environment": world}
    with pytest.raises(aifsim.ImpossibleError, match=r"of run 0.* is parameters.noise = 0.0\.$"):
        aifsim.sweep(document, {"parameters.noise": noises})


def test_the_command_resumes_after_a_kill(tmp_path):
    arguments = [
        "sweep",
        SPECS / "apartment.toml",
        "--vary",
        "run.seed=1,2,3,4,5,6",
        "--ticks",
        3000,
        "--jobs",
        1,
        "--out",
        tmp_path / "grid.nc",
    ]
    with subprocess.Popen([*COMMAND, *map(str, arguments)]) as child:
        while child.poll() is None and not list(tmp_path.glob("grid.nc.points/[!.]*.npz")):
            time.sleep(0.01)
        child.kill()
    assert not (tmp_path / "grid.nc").exists()
    points = answer(*arguments)["points"]
    alone = aifsim.run(spec("apartment"), seed=1, ticks=3000)["main/metrics/dirty"]
    assert len(points) == 6 and points[0]["scenarios"]["main"]["metrics"]["dirty"]["mean"] == alone


@pytest.fixture(params=["grid.nc", None])
def out(request, tmp_path, monkeypatch):
    """With no output, points are kept in the cache folder."""
    monkeypatch.setattr(
        "aifsim.commands.sweep.platformdirs", SimpleNamespace(user_cache_path=tmp_path.joinpath)
    )
    return request.param and tmp_path / request.param


def meanwhile(work, at, stop=False):
    """Progress that does other work at this share, and may then be interrupted."""

    def progress(task, share):
        if share == at:
            work()
            if stop:
                raise KeyboardInterrupt

    return progress


def test_two_equal_sweeps_at_once_both_finish_and_leave_no_points(out, tmp_path):
    def sweep(**options):
        results.append(aifsim.sweep(spec("roomba", SMALL), GRID, "main", out=out, **options))

    results = []
    sweep(progress=meanwhile(sweep, 0.5))
    close(results[0]["main/metrics/dirty"], results[1]["main/metrics/dirty"].values, 0)
    assert not list(tmp_path.rglob("*.npz"))
    with pytest.raises(KeyboardInterrupt):
        sweep(progress=meanwhile(sweep, 0.5, stop=True))
    assert interrupted(spec("roomba", SMALL), out, 0) == 0.5


def test_a_sweep_writes_again_the_points_that_an_equal_one_removed(out, tmp_path):
    def progress(task, share):
        if share == 0.5:
            aifsim.sweep(spec("roomba", SMALL), GRID, "main", out=out)
        kept.append(len(list(tmp_path.rglob("*.npz"))))

    kept = []
    aifsim.sweep(spec("roomba", SMALL), GRID, "main", out=out, progress=progress)
    assert kept == [0, 1, 0, 3, 4]


def test_a_sweep_leaves_anothers_points_even_those_that_it_shares(out):
    interrupted(spec("roomba", SMALL), out, 3)
    aifsim.sweep(spec("roomba", SMALL), GRID | {"parameters.misread": [0.1]}, "main", out=out)
    assert interrupted(spec("roomba", SMALL), out, 0) == 0.75


def test_a_sweep_that_cannot_keep_its_points_says_so_and_finishes(tmp_path):
    (tmp_path / "grid.nc.points").touch()
    with pytest.warns(aifsim.Notice, match="cannot resume") as said:
        aifsim.sweep(spec("roomba", SMALL), GRID, "main", out=tmp_path / "grid.nc")
    assert len(said) == 1 and aifsim.open_results(tmp_path / "grid.nc")["main/metrics/dirty"].any()


def test_an_option_that_is_set_holds_for_each_plugin_that_takes_it():
    loaded = spec("apartment", {"parameters.n": 3, "agent.planner.horizon": 2, "run.ticks": 30})
    grid = aifsim.sweep(loaded, {"agent.planner": ["exhaustive", "beam", "random"]})
    exhaustive, beam, _ = grid["main/metrics/dirty"].values
    assert exhaustive == beam
    assert loaded.with_overrides({"agent.planner": "beam"}).resolved["agent"]["planner"] == {
        "use": "beam",
        "horizon": 2,
    }
