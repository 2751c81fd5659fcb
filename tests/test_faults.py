"""The command line under bad input, interruption and a hostile disk."""

import os
import signal
import subprocess
import sys
import time

import pytest

import aifsim
from aifsim.kernels.loading import _path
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
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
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
    assert command(*start[3:], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}).stderr == ""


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
