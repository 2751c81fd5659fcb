"""The time around the kernel: one short run, and a sweep against the same runs of one point."""

import itertools
from collections.abc import Iterator

import numpy as np

import aifsim
from timing import SPECS, Row, best_of

ROOMBA = SPECS / "roomba.toml"


def rows() -> Iterator[Row]:
    seconds = best_of(lambda: aifsim.run(aifsim.load(ROOMBA), "main", runs=1), repeats=20)
    yield Row("Loading the Roomba, and one run of 600 ticks", seconds)
    loaded, seeds = aifsim.load(ROOMBA), itertools.count()
    seconds = best_of(lambda: aifsim.run(loaded, "main", runs=1, seed=next(seeds)), repeats=20)
    yield Row("Another run of the loaded spec, with another seed", seconds)
    grid = {"parameters.misread": np.linspace(0.05, 0.4, 200).tolist()}
    swept = best_of(lambda: aifsim.sweep(aifsim.load(ROOMBA, {"run.runs": 8}), grid, "main"))
    one_point = {"run.runs": 1600, "run.record": ["metrics"]}
    alone = best_of(lambda: aifsim.run(aifsim.load(ROOMBA, one_point), "main"))
    note = f"{swept / alone:.2f}× the time of 1,600 runs of one point"
    yield Row("A sweep of the Roomba: 200 numbers, 8 runs each", swept, note=note)
