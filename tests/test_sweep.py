"""Sweeps: the grid, resuming, and a real cluster on loopback."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import aifsim
from support import COMMAND, DATA, SPECS, TEMPERED, answer, arrays, close, spec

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


@pytest.fixture
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as local:
        options = [
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        start = [sys.executable, "-m", "dask", "worker", local.scheduler_address, *options]
        workers = [
            subprocess.Popen(
                start, cwd=tmp_path_factory.mktemp("worker"), stderr=subprocess.DEVNULL
            )
            for _ in range(2)
        ]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_gives_the_same_numbers_though_a_worker_dies(cluster, tmp_path):
    address, workers = cluster
    (tmp_path / "script.csv").write_text("action\nlisten\nlisten\nleft\n")
    planner = {"use": "scripted", "actions": tmp_path / "script.csv", "repeat": True}
    changes = {
        "agent.inference": "tempered",
        "scenarios.deep.agent.planner": planner,
        "run.runs": 20,
        "run.ticks": 300,
    }
    loaded = spec("tiger", changes, plugins=[shutil.copy(TEMPERED, tmp_path)])
    grid = {"run.seed": range(6), "agent.inference.power": [0.5, 1]}
    expected = arrays(aifsim.sweep(loaded, grid, "deep"))

    def progress(task, share):
        for path in tmp_path.iterdir():  # workers must manage with what travelled
            path.unlink()
        if share > 0.2:
            workers[0].kill()

    found = arrays(aifsim.sweep(loaded, grid, "deep", cluster=address, progress=progress))
    assert found.keys() == expected.keys() and all(
        np.array_equal(found[key], expected[key]) for key in found
    )
    fits = [
        aifsim.recover(
            spec("bandit", {"parameters.trials": 30}), 18, {"precision": (0.5, 6)}, cluster=where
        ).to_frame()
        for where in (address, None)
    ]
    assert fits[0].equals(fits[1])


def test_an_option_that_is_set_holds_for_each_plugin_that_takes_it():
    loaded = spec("apartment", {"parameters.n": 3, "agent.planner.horizon": 2, "run.ticks": 30})
    grid = aifsim.sweep(loaded, {"agent.planner": ["exhaustive", "beam", "random"]})
    exhaustive, beam, _ = grid["main/metrics/dirty"].values
    assert exhaustive == beam
    assert loaded.with_overrides({"agent.planner": "beam"}).resolved["agent"]["planner"] == {
        "use": "beam",
        "horizon": 2,
    }
