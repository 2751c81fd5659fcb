"""Whole commands, from start to exit, with their peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import SPECS, Row

_PYMDP = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
import pickle, jax, jax.numpy as jnp
from pymdp.agent import Agent
from pymdp.envs.env import PymdpEnv
from pymdp.envs.rollout import rollout
arrays = pickle.load(open(sys.argv[1], "rb"))
arrays |= {{k: [jnp.asarray(a, jnp.float32) for a in arrays[k]] for k in "ABCD"}}
agent = Agent(**arrays, policy_len=3, num_iter=10, sampling_mode="marginal")
world = PymdpEnv(**arrays)
jax.block_until_ready(jax.jit(lambda a, k: rollout(a, world, 599, k))(agent, jax.random.PRNGKey(0)))
"""
_EXPORT = (
    "import aifsim, pickle, sys; pickle.dump(aifsim.to_arrays(sys.argv[1]), open(sys.argv[2], "
    "'wb'))"
)


# A process starts with its parent's peak memory, so a small one does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measured(*arguments: object, repeats: int = 3, **environment: str) -> tuple[float, str]:
    """The least time, and the peak memory."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    printed = (
        subprocess.check_output(command, env=os.environ | environment) for _ in range(repeats)
    )
    seconds, peak = min(tuple(map(float, line.split())) for line in printed)
    return seconds, f"{peak / (1e6 if sys.platform == 'darwin' else 976.6):.0f} MB"


def rows() -> Iterator[Row]:
    roomba, apartment = (
        ("-m", "aifsim", "run", SPECS / name) for name in ("roomba.toml", "apartment.toml")
    )
    one = (*roomba, "--scenario", "main", "--runs", 1)
    with tempfile.TemporaryDirectory() as folder:
        measured("-c", _EXPORT, SPECS / "roomba.toml", Path(folder, "arrays"), repeats=1)
        theirs, their_peak = measured("-c", _PYMDP, Path(folder, "arrays"))
        first, peak = measured(*one, repeats=1, NUMBA_CACHE_DIR=folder)
    yield Row("The first run ever, compiling", first, theirs, "pymdp", peak)
    seconds, peak = measured(*one)
    yield Row(
        "One 600-tick Roomba run, reference watching",
        seconds,
        theirs,
        "pymdp",
        f"{peak}; pymdp {their_peak}",
    )
    commands = {
        "`aifsim --help`": ("-m", "aifsim", "--help"),
        "The Roomba study: 5 × 100 runs × 600 ticks": roomba,
        "The same, with `--report`": (
            *roomba,
            "--report",
            Path(tempfile.gettempdir(), "aifsim-benchmark.html"),
        ),
        "100 rooms, horizon 2, 100 ticks": (
            *apartment,
            "--set",
            "parameters.n=100",
            "--set",
            "agent.planner.horizon=2",
            "--ticks",
            100,
        ),
        "100,000 Roomba runs of 100 ticks, metrics only": (
            *one,
            "--runs",
            100_000,
            "--ticks",
            100,
            "--set",
            "run.record=[]",
        ),
    }
    for work, arguments in commands.items():
        seconds, peak = measured(*arguments, repeats=1 if "100,000" in work else 3)
        yield Row(work, seconds, note=peak)
