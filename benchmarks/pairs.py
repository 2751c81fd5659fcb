"""Every inference plugin with every planner: the whole of a 100-tick `aifsim.run`."""

import itertools
from collections.abc import Iterator

import numpy as np

import aifsim
import models
from timing import best_of, duration

HEADER = ("Inference", "Planner", "Small", "Tenfold runs", "Tenfold states", "Tenfold model")
INFERENCE = ("exact", "clustered", "mean-field", "mean-field-parallel")
PLANNERS = {
    "exhaustive": {"horizon": 2},
    "beam": {"horizon": 2},
    "sophisticated": {"horizon": 2},
    "mcts": {"horizon": 2, "simulations": 20},
    "random": {},
    "scripted": {"actions": [0, 1, 2], "repeat": True},
}


def _timed(spec: aifsim.Spec, inference: str, planner: dict[str, object], runs: int = 10) -> str:
    changes = {"agent.inference": inference, "agent.planner": planner, "run.ticks": 100}
    changes["run.runs"] = runs
    try:
        return duration(best_of(aifsim.run, lambda: spec.with_overrides(changes), repeats=2))
    except aifsim.LimitError:
        return "refused"


def _linear(states: int) -> aifsim.Spec:
    random, unit = np.random.default_rng(0), np.eye(states)
    system = {
        name: [f"{name}_{k}" for k in range(states)] for name in ("states", "controls", "readings")
    }
    system |= {name: np.linalg.qr(random.normal(size=unit.shape))[0] for name in "ABC"}
    system |= {"process_cov": unit, "observation_cov": unit, "initial": {"cov": unit}}
    return aifsim.load({"kind": "gaussian", "system": system, "cost": {"Q": unit, "R": unit}})


def rows() -> Iterator[tuple[str, ...]]:
    small, larger, largest = map(models.apartment, (3, 5, 30))
    for inference, (name, options) in itertools.product(INFERENCE, PLANNERS.items()):
        pair = inference, {"use": name, **options}
        times = _timed(small, *pair), _timed(small, *pair, runs=100), _timed(larger, *pair)
        yield f"`{inference}`", f"`{name}`", *times, _timed(largest, *pair, runs=1)
    small, larger = _linear(3), _linear(30)
    for name in ("free-energy", "lqr"):
        pair = "kalman", {"use": name, "horizon": 20}
        times = _timed(small, *pair), _timed(small, *pair, runs=100), _timed(larger, *pair)
        yield "`kalman`", f"`{name}`", *times, ""
