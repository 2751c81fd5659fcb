"""Paths, and ways to call aifsim, that the tests share."""

import collections
import contextlib
import importlib
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import aifsim
from aifsim.cli import app
from aifsim.model import sparse
from aifsim_plugins.inference import exact

ROOT = Path(__file__).parent.parent
SPECS, DATA, SHARED = ROOT / "specs", ROOT / "tests/data", ROOT.parent / "shared/data"
FAULTS = DATA / "faults"
TEMPERED = ROOT / "examples/aifsim-tempered/aifsim_tempered.py"
INFERENCE = ["exact", "clustered", "mean-field", "mean-field-parallel"]
COMMAND = [sys.executable, "-m", "aifsim"]
seeds = strategies.integers(0, 2**32)


def spec(name, overrides=None, **options):
    return aifsim.load(SPECS / f"{name}.toml", overrides, **options)


def fault(name, overrides=None):
    return aifsim.load(FAULTS / f"{name}.toml", overrides)


def command(*arguments, ulimit="", **options):
    """In a process of its own. A shell sets any `ulimit`, since JAX objects to a fork in Python."""
    limited = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh"] * bool(ulimit)
    typed = [*limited, *COMMAND, *map(str, arguments)]
    return subprocess.run(typed, capture_output=True, text=True, timeout=200, **options)


def output(*arguments):
    """What a command prints, run in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def answer(*arguments):
    return json.loads(output(*arguments, "--json"))


def close(actual, expected, tolerance=1e-9):
    actual = np.asarray(actual, float)
    assert actual.size, "there is nothing to compare"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


@contextlib.contextmanager
def at_any_size():
    """Small models are then treated as large ones are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "LEAST_CELLS", 0)
        patch.setattr(sparse, "SHARE", 1)
        patch.setattr(exact, "_SMALL", 0)
        yield


def within_error(values, expected, errors=4):
    values = np.asarray(values)
    assert abs(values.mean() - expected) <= errors * values.std(ddof=1) / np.sqrt(len(values))


def fuzz(attempt, times):
    """Calls `attempt(draw)` on `times` the usual number of examples.

    Some must work and some be refused, so that neither half of the test is idle.
    """
    outcomes = collections.Counter()

    @settings(max_examples=times * settings().max_examples)
    @given(strategies.data())
    def once(data):
        try:
            attempt(data.draw)
        except (aifsim.Error, aifsim.Notice):
            outcomes["refused"] += 1
        else:
            outcomes["worked"] += 1

    once()
    assert min(outcomes["worked"], outcomes["refused"]) >= 0.02 * outcomes.total(), outcomes


def peer(module):
    """A module of another tool. The test is skipped only if the whole tool is absent."""
    pytest.importorskip(module.partition(".")[0])
    return importlib.import_module(module)


def arrays(results):
    """Every variable but the timings, by path."""
    return {
        f"{node.path}/{name}": variable.values
        for node in results.subtree
        for name, variable in node.data_vars.items()
        if "runtime" not in name
    }


def bit(**more):
    return {"values": [0, 1], **more}
