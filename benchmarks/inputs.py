"""Inputs of every kind at three sizes, written to a folder when they are first needed."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import scipy.io

import aifsim
import models
from timing import SPECS

SMALL, TENFOLD = 0, 2
SIZES = {
    "rooms": (3, 10, 100),
    "runs": (2, 100, 1000),
    "variables": (5, 100, 1000),
    "rows": (20, 100_000, 1_000_000),
    "sequences": (2, 1000, 10_000),
    "subjects": (2, 20, 200),
    "points": (2, 20, 200),
    "cells": (16, 10_000, 100_000),
    "states": (4, 100, 1000),
    "cases": (20, 10_000, 100_000),
    "levels": (3, 10, 100),
    "people": (2, 5, 50),
    "steps": (10, 1000, 10_000),
}
FREE = {"forgetting": (0.0, 0.6), "precision": (0.1, 10.0)}


class Inputs:
    def __init__(self, folder: Path, size: int) -> None:
        self.folder = folder
        self.count = {unit: sizes[size] for unit, sizes in SIZES.items()}
        self._random = np.random.default_rng(0)

    def _saved(self, spec: aifsim.Spec, name: str) -> Path:
        spec.save(self.folder / name)
        return self.folder / name

    def _written(self, frame: pandas.DataFrame, name: str) -> Path:
        frame.to_csv(self.folder / name, index=False)
        return self.folder / name

    @functools.cached_property
    def apartment(self) -> Path:
        return self._saved(models.apartment(self.count["rooms"], 1), "apartment.toml")

    @functools.cached_property
    def results(self) -> Any:
        return aifsim.run(SPECS / "roomba.toml", "main", runs=self.count["runs"])

    @functools.cached_property
    def result_file(self) -> Path:
        aifsim.save_results(self.results, self.folder / "results.nc")
        return self.folder / "results.nc"

    @functools.cached_property
    def learned(self) -> Any:
        return aifsim.run(SPECS / "bandit.toml", "forgetting", runs=self.count["runs"])

    @functools.cached_property
    def regulated(self) -> Any:
        return aifsim.run(SPECS / "regulator.toml", runs=self.count["runs"])

    @functools.cached_property
    def network(self) -> dict[str, Any]:
        return self._network(self.count["variables"])

    def _network(self, count: int) -> dict[str, Any]:
        """Each variable has three labels, and two parents among the five before it."""
        variables = {}
        for k in range(count):
            parents = self._random.permutation(range(max(k - 5, 0), k))[:2]
            variables[f"v{k}"] = {
                "values": ["low", "mid", "high"],
                "depends_on": [f"v{parent}" for parent in parents],
                "table": self._random.dirichlet(np.full(3, 3.0), (3,) * len(parents)),
            }
        return {"kind": "network", "variables": variables}

    @property
    def evidence(self) -> dict[str, str]:
        return {f"v{self.count['variables'] - 1}": "high"}

    @functools.cache  # noqa: B019  (there are three instances)
    def network_file(self, suffix: str = "bif") -> Path:
        return self._saved(aifsim.load(self.network), f"network.{suffix}")

    @functools.cached_property
    def diagram(self) -> Path:
        reward = {"depends_on": ["bet", "v0"], "table": np.eye(3)}
        choice = {"controls": {"bet": {"values": [0, 1, 2]}}, "rewards": {"prize": reward}}
        return self._saved(aifsim.load(self.network | choice), "diagram.toml")

    @functools.cached_property
    def wide_network(self) -> Path:
        """Twenty variables, whatever the size."""
        return self._saved(aifsim.load(self._network(20)), "twenty.toml")

    @functools.cached_property
    def cases(self) -> Path:
        """A twentieth of the cells are empty."""
        frame = pandas.DataFrame(aifsim.sample(self.wide_network, self.count["cases"]))
        return self._written(frame.mask(self._random.random(frame.shape) < 0.05), "cases.csv")

    @functools.cached_property
    def corridor(self) -> Path:
        """A number, a classifier's weights and an action at each tick."""
        rows = self.count["cases"]
        door = self._random.random(rows).round(3)
        columns = {
            "distance": self._random.uniform(1, 16, rows).round(2),
            "beside=door": door,
            "beside=wall": (1 - door).round(3),
            "move": self._random.choice(["back", "stay", "forward"], rows),
        }
        return self._written(pandas.DataFrame(columns), "corridor.csv")

    @functools.cached_property
    def measurements(self) -> Path:
        """Numbers from two regimes, each of which lasts about twenty rows."""
        regimes = np.cumsum(self._random.random(self.count["rows"]) < 0.05) % 2
        return self._written(pandas.DataFrame({"flow": self._random.normal(regimes)}), "flow.csv")

    @functools.cached_property
    def regimes(self) -> Path:
        regime = {"values": [0, 1], "depends_on": ["regime"], "table": [[0.8, 0.2], [0.2, 0.8]]}
        table = [{"mean": -1, "sd": 2}, {"mean": 2, "sd": 2}]
        flow = {"type": "number", "depends_on": ["regime"], "table": table}
        spec = aifsim.load({"factors": {"regime": regime}, "modalities": {"flow": flow}})
        return self._saved(spec, "regimes.toml")

    @functools.cached_property
    def days_parquet(self) -> Path:
        pandas.read_csv(self.days).to_parquet(path := self.folder / "days.parquet")
        return path

    @functools.cached_property
    def days(self) -> Path:
        seen = self._random.choice(["yes", "no"], self.count["rows"])
        return self._written(pandas.DataFrame({"day": range(len(seen)), "umbrella": seen}), "a.csv")

    @functools.cached_property
    def towns(self) -> Path:
        towns = np.arange(self.count["sequences"]).repeat(50)
        seen = self._random.choice(["yes", "no"], len(towns))
        return self._written(pandas.DataFrame({"town": towns, "umbrella": seen}), "towns.csv")

    @functools.cached_property
    def track(self) -> Path:
        """A tenth of the readings are missing."""
        readings, controls = self._random.normal(size=(2, self.count["rows"]))
        readings[::10] = np.nan
        frame = pandas.DataFrame({"range": readings, "throttle": controls})
        return self._written(frame, "track.csv")

    @functools.cached_property
    def choices(self) -> Path:
        return self._choices("subjects")

    @functools.cached_property
    def group(self) -> Path:
        return self._choices("people")

    def _choices(self, unit: str) -> Path:
        results = aifsim.run(SPECS / "bandit.toml", "forgetting", runs=self.count[unit])
        frame = aifsim.to_frame(results)
        return self._written(frame[["run", "trial", "arm", "outcome"]], f"{unit}.csv")

    @functools.cached_property
    def fit(self) -> aifsim.Fit:
        return aifsim.recover(SPECS / "bandit.toml", self.count["subjects"], FREE)

    @property
    def grid(self) -> dict[str, list[float]]:
        return {"parameters.misread": np.linspace(0.05, 0.4, self.count["points"]).tolist()}

    @functools.cached_property
    def swept(self) -> Any:
        return aifsim.sweep(aifsim.load(SPECS / "roomba.toml", {"run.runs": 8}), self.grid, "main")

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        side = round(self.count["cells"] ** 0.5)
        return self._random.dirichlet(np.ones(side), side).T

    @functools.cached_property
    def long_table(self) -> pandas.DataFrame:
        """`matrix`, with a row for each cell."""
        effect, cause = np.indices(self.matrix.shape).reshape(2, -1)
        return pandas.DataFrame({"cause": cause, "effect": effect, "p": self.matrix.ravel()})

    @functools.cached_property
    def agent(self) -> aifsim.Agent:
        agent = aifsim.Agent(self.apartment)
        agent.step()
        return agent

    @functools.cached_property
    def agent_file(self) -> Path:
        self.agent.save(path := self.folder / "agent.nc")
        return path

    @functools.cached_property
    def mat(self) -> Path:
        """SPM's struct: two factors of as many levels, one of them controlled, and two senses."""
        levels = self.count["levels"]

        def table(*shape: int) -> np.ndarray:
            return np.moveaxis(self._random.dirichlet(np.ones(shape[0]), shape[1:]), -1, 0)

        def cells(*arrays: np.ndarray) -> np.ndarray:
            return np.fromiter(arrays, object)

        struct = {
            "A": cells(table(5, levels, levels), table(3, levels, levels)),
            "B": cells(table(levels, levels, 4), np.eye(levels)),
            "C": cells(self._random.normal(size=(5, 1)), np.zeros((3, 1))),
            "D": cells(table(levels, 1), table(levels, 1)),
            "T": 3,
        }
        scipy.io.savemat(path := self.folder / "model.mat", {"MDP": struct})
        return path

    @functools.cached_property
    def maze(self) -> Path:
        """Each action leads to one of three random states, and each state gives a noisy reading."""
        states, random = self.count["states"], self._random
        lines = [f"discount: 0.9 states: {states} actions: 3 observations: 4"]
        for state in range(states):
            lines.append(f"O: * : {state} {' '.join(random.permutation(['0.7', *['0.1'] * 3]))}")
            for action in range(3):
                ends = zip(random.choice(states, 3, replace=False), (0.8, 0.1, 0.1), strict=True)
                lines += [f"T: {action} : {state} : {end} {chance}" for end, chance in ends]
                lines.append(f"R: {action} : {state} : * : * {random.normal():.2f}")
        (path := self.folder / "maze.pomdp").write_text("\n".join(lines))
        return path

    @functools.cached_property
    def pomdpx(self) -> Path:
        return self._saved(aifsim.load(self.maze), "maze.pomdpx")

    @functools.cached_property
    def pomdp(self) -> Path:
        """A ring, with a reward at one state."""
        states = self.count["states"]
        lines = [f"discount: 0.95 states: {states} actions: 2 observations: 2", "O: * uniform"]
        lines += [f"T: {a} : {s} : {(s + a) % states} 1" for a in (0, 1) for s in range(states)]
        (path := self.folder / "ring.pomdp").write_text("\n".join([*lines, "R: * : 0 : * : * 1"]))
        return path
