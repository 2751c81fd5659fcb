"""The command line under bad input, interruption and a hostile disk."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import aifsim
from aifsim.circuits.kernel.loading import _path
from aifsim.cli import app
from support import COMMAND, SPECS, command, output

resource = pytest.importorskip("resource")
ROOMBA = SPECS / "roomba.toml"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.toml"], "absent.toml: cannot read this file"),
        (["run", ROOMBA, "--set", "horizon"], "--set takes KEY=VALUE"),
        (["run", ROOMBA, "--scenario", "stres"], "Did you mean 'stress'"),
        (
            ["run", ROOMBA, "--runs", 10**5, "--set", "run.record=[]", "--out", "/absent/out.nc"],
            "Make the folder first",
        ),
        (["run", ROOMBA, "--csv", ROOMBA], "also reads or writes that file"),
        (["run", SPECS / "burglary.toml"], "aifsim query"),
        (["query", SPECS / "burglary.toml", "--given", "alarm=ys"], "Did you mean 'yes'"),
        (["report", ROOMBA, "out.html"], "not netCDF"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(arguments, message, tmp_path):
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (
        2,
        "",
        1,
    ) and message in done.stderr


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "aifsim", "--help"],
        capture_output=True,
        text=True,
    ).stderr
    assert "typer" in imports and not any(name in imports for name in ("numpy", "numba", "xarray"))


def test_init_copies_an_example_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output("init", "umbrella")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["umbrella.csv", "umbrella.toml"]
    (tmp_path / "umbrella.toml").write_text("mine")
    with pytest.raises(aifsim.OutputError, match="already here"):
        output("init", "umbrella")
    assert (tmp_path / "umbrella.toml").read_text() == "mine"


@pytest.mark.parametrize(("option", "name"), [("--out", "kept.nc"), ("--csv", "kept.csv")])
def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, option, name):
    (tmp_path / name).write_text("earlier")
    aifsim.run(SPECS / "weather.toml")  # so that the kernels are cached before files are capped
    done = command(
        "run",
        ROOMBA,
        "--runs",
        5,
        option,
        tmp_path / name,
        ulimit="-f 100",
    )
    assert (
        done.returncode == 2
        and "Any earlier file is unchanged" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_so_does_being_stopped_while_writing(tmp_path, ending):
    (tmp_path / "kept.csv").write_text("earlier")
    with subprocess.Popen(
        [*COMMAND, "run", ROOMBA, "--csv", tmp_path / "kept.csv"], stderr=subprocess.PIPE
    ) as child:
        while (
            child.poll() is None
            and sum(os.path.getsize(p) for p in tmp_path.iterdir() if p.exists()) < 1000
        ):
            time.sleep(0.01)
        child.send_signal(ending)
        assert b"Traceback" not in child.stderr.read()
    assert (tmp_path / "kept.csv").read_text() == "earlier"
    assert ending == signal.SIGKILL or (
        child.returncode == 130 and len(list(tmp_path.iterdir())) == 1
    )


BANDIT = [SPECS / "bandit.toml", "--set", "parameters.trials=5"]
UMBRELLA = [SPECS / "umbrella.toml", SPECS / "umbrella.csv"]
SAVING = [
    (
        ["run", *BANDIT, "--runs", 2, "--scenario", "forgetting"],
        {"--out": "a.nc", "--csv": "a.csv", "--trained": "a.toml.gz", "--report": "a.html"},
    ),
    (["sweep", *BANDIT, "--vary", "run.runs=2,3"], {"--out": "a.nc", "--csv": "a.csv"}),
    (
        ["fit", *BANDIT, "--recover", 2, "--free", "precision=1:2"],
        {"--csv": "a.csv", "--choices": "b.csv"},
    ),
    (["infer", *UMBRELLA], {"--csv": "a.csv"}),
    (["infer", *UMBRELLA, "--task", "learn"], {"--out": "a.toml"}),
]


def hold_open(monkeypatch, paths, tried=lambda: None):
    """Refuses to replace these files, as Windows does while Excel has them open."""

    def replace(source, target):
        if target in paths:
            tried()
            raise PermissionError(13, "Access is denied")
        return original(source, target)

    original = Path.replace
    monkeypatch.setattr(Path, "replace", replace)
    for path in paths:
        path.write_text("earlier")


@pytest.mark.parametrize(("arguments", "outputs"), SAVING)
def test_a_summary_comes_first_and_a_file_in_use_is_saved_beside(
    arguments, outputs, tmp_path, monkeypatch
):
    paths, printed, seen = [tmp_path / name for name in outputs.values()], io.StringIO(), []
    hold_open(monkeypatch, paths, lambda: seen.append(printed.getvalue()))
    options = [part for pair in zip(outputs, paths, strict=True) for part in pair]
    with pytest.warns(aifsim.Notice) as said, contextlib.redirect_stdout(printed):
        app([*map(str, arguments + options), "--json"], standalone_mode=False)
    assert json.loads(seen[0]) and len(list(tmp_path.iterdir())) == 2 * len(paths)
    for path in paths:
        other = path.with_name(path.name.replace(".", ".new-1.", 1))
        assert path.read_text() == "earlier" and other.stat().st_size > 20
        assert any(str(other) in str(warning.message) for warning in said)


def test_saving_beside_from_python_overwrites_nothing(tmp_path, monkeypatch):
    hold_open(monkeypatch, [tmp_path / "a.nc"])
    for seed in (1, 2):
        with pytest.warns(aifsim.Notice, match=f"a.new-{seed}.nc"):
            aifsim.save_results(aifsim.run(SPECS / "weather.toml", seed=seed), tmp_path / "a.nc")
    assert [aifsim.open_results(tmp_path / f"a.new-{k}.nc").attrs["seed"] for k in (1, 2)] == [1, 2]


def test_one_output_that_fails_loses_neither_the_others_nor_a_sweeps_points(tmp_path, monkeypatch):
    def fail(results, path):
        raise aifsim.OutputError("the disk is full.")

    monkeypatch.setattr(aifsim, "save_results", fail)
    with pytest.raises(aifsim.OutputError, match="the disk is full"):
        output(*SAVING[1][0], "--out", tmp_path / "a.nc", "--csv", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").exists() and len(list(tmp_path.glob("a.nc.points/*"))) == 2


def test_a_pipe_that_nobody_reads_loses_no_file(tmp_path):
    start = [*COMMAND, "run", SPECS / "weather.toml", "--csv", tmp_path / "a.csv"]
    with subprocess.Popen(start, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert b"Traceback" not in child.stderr.read()
    assert (tmp_path / "a.csv").read_text().startswith("scenario,run,tick")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["plugins"], 0, "─"),
        (["query", "雨.toml", "--draw", 1], 0, "x\n雨é\n"),
        (["query", "雨.toml", "--given", "x=雪"], 2, "'雪' is not a label"),
    ],
)
def test_a_pipe_gets_utf_8_whatever_the_code_page(arguments, code, text, tmp_path):
    network = 'format = 1\nkind = "network"\nvariables.x = { values = ["雨é"], table = [1] }'
    (tmp_path / "雨.toml").write_text(network, encoding="utf-8")
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = command(*arguments, cwd=tmp_path, env=windows, encoding="utf-8")
    assert done.returncode == code and text in done.stdout + done.stderr


def test_ctrl_c_stops_the_first_compile(tmp_path):
    start = [*COMMAND, "run", SPECS / "weather.toml"]
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(start, env=fresh, stderr=subprocess.PIPE) as child:
        assert b"compiling" in child.stderr.readline()
        child.send_signal(signal.SIGINT)
        assert not child.stderr.read()
    assert child.returncode == 130 and not list(tmp_path.iterdir())


def test_first_runs_at_once_and_with_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / _path().name).write_bytes(b"damaged")
    start = [*COMMAND, "run", SPECS / "weather.toml", "--json"]
    children = [
        subprocess.Popen(
            start,
            env=os.environ | {"NUMBA_CACHE_DIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for folder in (tmp_path, tmp_path, tmp_path / "file/cache")
    ]
    for child in children:
        printed, said = child.communicate()
        assert child.returncode == 0 and "sunny" in printed and "compiling" in said
    done = command(*start[3:], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert {path.name for path in tmp_path.iterdir()} == {"file", _path().name}


def test_a_cached_kernel_needs_no_numba_and_leaves_it_working():
    script = (
        "import sys, aifsim\n"
        f"aifsim.run({str(SPECS / 'tracking.toml')!r})\n"
        "assert 'numba' not in sys.modules\n"
        "import numba\n"
        "numba.njit(lambda x: 1 // x)(0)"
    )
    aifsim.run(SPECS / "weather.toml")  # so that it is cached
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ZeroDivisionError")
