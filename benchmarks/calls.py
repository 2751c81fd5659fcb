"""Every public call, on a small input, a usual one and one ten times that."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import aifsim
from aifsim import plot
from inputs import FREE, SIZES, Inputs
from timing import SPECS, duration

HEADER = ("Call", "Grows in", "Small", "Usual", "Tenfold", "Growth")
ROOMBA, BANDIT, UMBRELLA, TRACKING = (
    SPECS / f"{name}.toml" for name in ("roomba", "bandit", "umbrella", "tracking")
)
CORRIDOR = SPECS / "corridor.toml"
PARTICLES = {"agent.inference": {"use": "particles", "count": 1000}}
Call = Callable[[Inputs], Any]


def _loop(given: Inputs) -> None:
    agent = aifsim.Agent(ROOMBA)
    for _ in range(given.count["steps"]):
        agent.step({"motion": "still"})


def _episodes(given: Inputs) -> None:
    world = aifsim.to_gymnasium(ROOMBA)
    world.reset(seed=0)
    for _ in range(given.count["steps"]):
        world.step(0)


def _factors(given: Inputs) -> None:
    labels = range(len(given.matrix))
    prior = aifsim.Factor.of(given.matrix[:, 0], {"cause": labels})
    effect = aifsim.Factor.of(given.matrix, {"effect": labels, "cause": labels}, ["cause"])
    joint = prior.join(effect)
    joint.eliminate("cause"), joint.reduce(effect=0).normalise()


def _from_python(table: Call) -> Call:
    def call(given: Inputs) -> None:
        labels = {"values": range(len(given.matrix))}
        effect = labels | {"depends_on": ["cause"], "table": table(given)}
        aifsim.load({"factors": {"cause": labels}, "modalities": {"effect": effect}})

    return call


def _query(method: str) -> Call:
    return lambda given: aifsim.query(given.network_file(), None, given.evidence, method=method)


def _infer(task: str, **options: Any) -> Call:
    return lambda given: aifsim.infer(UMBRELLA, given.days, task, **options).to_frame()


def _track(task: str) -> Call:
    return lambda given: aifsim.infer(TRACKING, given.track, task, order="observe-act").to_frame()


def _convert(suffix: str) -> Call:
    return lambda given: aifsim.convert(given.network_file(suffix), given.folder / f"out.{suffix}")


CALLS: dict[str, dict[str, Call]] = {
    "rooms": {
        "`load`": lambda given: aifsim.load(given.apartment),
        "`check`": lambda given: aifsim.check(given.apartment),
        "`show`": lambda given: aifsim.show(given.apartment, "room"),
        "`explain`": lambda given: aifsim.explain(given.apartment, tick=20),
        "`run`": lambda given: aifsim.run(given.apartment),
        "`Agent.save`": lambda given: given.agent.save(given.folder / "out.nc"),
        "`Agent.load`": lambda given: aifsim.Agent.load(given.agent_file),
        "`run`, 1,000 particles, 50 ticks": lambda given: aifsim.run(
            aifsim.load(given.apartment, PARTICLES), ticks=50
        ),
        "`plot.graph`": lambda given: plot.graph(given.apartment),
    },
    "runs": {
        "`run`": lambda given: aifsim.run(ROOMBA, "main", runs=given.count["runs"]),
        "`summarise`": lambda given: aifsim.summarise(given.results),
        "`save_results`": lambda given: aifsim.save_results(given.results, given.folder / "o.nc"),
        "`open_results`": lambda given: aifsim.open_results(given.result_file),
        "`to_frame`": lambda given: aifsim.to_frame(given.results),
        "`save_csv`": lambda given: aifsim.save_csv(given.results, given.folder / "out.csv"),
        "`save_csv`, Parquet": lambda given: aifsim.save_csv(
            given.results, given.folder / "out.parquet"
        ),
        "`trained`": lambda given: aifsim.trained(BANDIT, given.learned),
        "`report`, with seven of the plots": lambda given: aifsim.report(
            given.results, given.folder / "out.html"
        ),
        "`plot.learning`": lambda given: plot.learning(given.learned),
        "`plot.regulator`": lambda given: plot.regulator(given.regulated),
    },
    "steps": {"`Agent.step`": _loop, "`to_gymnasium`, stepped": _episodes},
    "variables": {
        **{
            f"`query`, {method}": _query(method)
            for method in ("elimination", "junction-tree", "likelihood-weighting", "gibbs")
        },
        "`query`, rejection": _query("rejection"),
        "`query`, `do`": lambda given: aifsim.query(
            given.network_file(), None, given.evidence, do={"v2": "low"}
        ),
        "`query`, `value_of`": lambda given: aifsim.query(
            given.diagram, given=given.evidence, value_of=["v1", "v2", "v3"]
        ),
        "`most_probable`": lambda given: aifsim.most_probable(given.network_file(), given.evidence),
        "`d_separated`": lambda given: aifsim.d_separated(given.network_file(), "v0", "v4", "v2"),
        "`sample`, 10,000": lambda given: aifsim.sample(given.network_file(), 10_000),
        "`decide`": lambda given: aifsim.decide(given.diagram, given.evidence),
        **{f"`convert`, {suffix}": _convert(suffix) for suffix in ("toml", "bif", "xmlbif")},
    },
    "states": {
        "`convert`, pomdp": lambda given: aifsim.convert(given.pomdp, given.folder / "out.pomdp"),
        "`convert`, to pomdpx": lambda given: aifsim.convert(
            given.maze, given.folder / "out.pomdpx"
        ),
        "`convert`, from pomdpx": lambda given: aifsim.convert(
            given.pomdpx, given.folder / "out.toml"
        ),
        "`solve`": lambda given: aifsim.solve(given.maze),
        "`infer`, stationary": lambda given: aifsim.infer(
            given.pomdp, task="stationary", actions={"action": 1}
        ),
    },
    "levels": {
        "`convert`, mat": lambda given: aifsim.convert(given.mat, given.folder / "out.toml"),
        "`run`, mat": lambda given: aifsim.run(given.mat, runs=10),
    },
    "cases": {
        "`infer`, 10 steps of learning a network": lambda given: aifsim.infer(
            given.wide_network, given.cases, "learn", iterations=10
        ),
        "`infer`, weights and numbers": lambda given: aifsim.infer(CORRIDOR, given.corridor),
        "`replay`, weights and numbers": lambda given: aifsim.replay(CORRIDOR, given.corridor),
    },
    "cells": {
        "`load`, an array": _from_python(lambda given: given.matrix.T),
        "`load`, a long DataFrame": _from_python(lambda given: given.long_table),
        "`load`, a function": _from_python(lambda given: lambda cause: given.matrix[:, cause]),
        "`from_arrays`, `to_arrays`": lambda given: aifsim.to_arrays(
            aifsim.from_arrays([given.matrix], [given.matrix])
        ),
        "`Factor`": _factors,
    },
    "rows": {
        **{f"`infer`, {task}": _infer(task) for task in ("filter", "smooth", "viterbi", "predict")},
        "`infer`, 10 steps of learning": _infer("learn", iterations=10),
        "`infer`, 10 steps of learning on numbers": lambda given: aifsim.infer(
            given.regimes, given.measurements, "learn", iterations=10
        ),
        "`infer`, from Parquet": lambda given: aifsim.infer(UMBRELLA, given.days_parquet),
        "`infer`, mean-field": _infer("filter", inference="mean-field"),
        **{f"`infer`, Gaussian {task}": _track(task) for task in ("filter", "smooth")},
    },
    "sequences": {
        "`infer`, smooth": lambda given: aifsim.infer(UMBRELLA, given.towns, "smooth", by="town"),
        "`infer`, mean-field": lambda given: aifsim.infer(
            UMBRELLA, given.towns, by="town", inference="mean-field"
        ),
    },
    "subjects": {
        "`fit`": lambda given: aifsim.fit(
            BANDIT, given.choices, FREE, by="run", order="observe-act"
        ),
        "`recover`": lambda given: aifsim.recover(BANDIT, given.count["subjects"], FREE),
        "`compare`": lambda given: aifsim.compare({"one": given.fit, "other": given.fit}),
        "`plot.fit`, `plot.recovery`": lambda given: (
            plot.fit(given.fit),
            plot.recovery(given.fit),
        ),
    },
    "people": {
        "`fit`, as a group": lambda given: aifsim.fit(
            BANDIT, given.group, FREE, by="run", order="observe-act", group=True
        ),
    },
    "points": {
        "`sweep`, 8 runs each": lambda given: aifsim.sweep(
            aifsim.load(ROOMBA, {"run.runs": 8}), given.grid, "main"
        ),
        "`plot.sweep`": lambda given: plot.sweep(given.swept),
    },
}
UNSIZED: dict[str, Call] = {
    "`init`, with `examples`": lambda given: aifsim.init("roomba", given.folder),
    "`plugins`": lambda given: aifsim.plugins(),
    "`testing.check_plugin`": lambda given: aifsim.testing.check_plugin("inference", "exact"),
}


def _seconds(call: Call, given: Inputs) -> float:
    """The first call makes the inputs. A slow one is then timed only once."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 4 and times[-1] < 0.5):
        start = time.perf_counter()
        call(given)
        times.append(time.perf_counter() - start)
    return min(times)


def rows() -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        sized = [Inputs(Path(tempfile.mkdtemp(dir=folder)), size) for size in range(3)]
        for unit, calls in CALLS.items():
            for name, call in calls.items():
                times = [_seconds(call, given) for given in sized]
                sizes = ", ".join(f"{count:,}" for count in SIZES[unit])
                yield name, f"{sizes} {unit}", *map(duration, times), f"{times[2] / times[1]:.1f}×"
        for name, call in UNSIZED.items():
            yield name, "", duration(_seconds(call, sized[0])), "", "", ""
