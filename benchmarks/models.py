"""The models that the agent benchmarks run, and aifsim's time on them."""

import copy
from typing import Any

import numpy as np

import aifsim
from timing import SPECS, best_of


def apartment(rooms: int, horizon: int = 3, **overrides: Any) -> aifsim.Spec:
    changes = {"parameters.n": rooms, "agent.planner.horizon": horizon}
    return aifsim.load(
        SPECS / "apartment.toml", changes | {k.replace("_", "."): v for k, v in overrides.items()}
    )


def seconds_a_tick(spec: aifsim.Spec, runs: int, ticks: int) -> float:
    """The whole of `aifsim.run` on a freshly loaded spec: building, recording and metrics too.

    A copy is read anew, and so shares no tables with `spec`.
    """
    return best_of(
        aifsim.run, lambda: copy.copy(spec.with_overrides({"run.runs": runs, "run.ticks": ticks}))
    ) / (runs * ticks)


def dense(
    states: list[int], actions: list[int], sensors: list[tuple[int, list[int]]], horizon: int
) -> aifsim.Spec:
    """Random tables with no structure. A sensor is its size and the factors that it reads."""
    random = np.random.default_rng(0)

    def table(size: int, *parents: int) -> np.ndarray:
        return np.moveaxis(random.dirichlet(np.ones(size), parents), -1, 0)

    spec = aifsim.from_arrays(
        [table(size, *(states[f] for f in reads)) for size, reads in sensors],
        [table(size, size, count) for size, count in zip(states, actions, strict=True)],
        [random.normal(size=size) for size, _ in sensors],
        A_dependencies=[reads for _, reads in sensors],
        policy_len=horizon,
    )
    return spec.with_overrides({"agent.inference": "mean-field"})


def grid(side: int, horizon: int) -> aifsim.Spec:
    """One factor with a value for each cell."""
    x = f"min(max(cell % {side} + dx[move], 0), {side - 1})"
    y = f"min(max(cell // {side} + dy[move], 0), {side - 1})"
    cells = f"range({side * side})"
    return aifsim.load(
        {
            "parameters": {"dx": [0, 1, 0, -1, 0], "dy": [1, 0, -1, 0, 0]},
            "controls": {"move": {"values": "range(5)"}},
            "factors": {
                "cell": {
                    "values": cells,
                    "depends_on": ["cell", "move"],
                    "rules": [{"then": {f"={x} + {side} * {y}": 0.9, "=cell": 0.1}}],
                }
            },
            "modalities": {
                "seen": {
                    "values": cells,
                    "depends_on": ["cell"],
                    "rules": [{"then": {"=cell": 0.8, "*": "rest"}}],
                    "utility": {str(side * side - 1): 4},
                }
            },
            "agent": {
                "inference": "mean-field",
                "planner": {"use": "exhaustive", "horizon": horizon},
            },
        }
    )
