"""All marginals under new evidence, and tables learned from rows, against pyAgrum and pgmpy."""

import functools
import logging
import tempfile
import timeit
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyagrum
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

import aifsim
from aifsim import toolkit
from timing import SHARED, Row, best_of

NETWORKS = ("alarm", "child", "hepar2", "andes", "water", "barley", "pigs")
_PGMPY_VARIABLES = 80  # beyond this it takes minutes


def _plain(spec: aifsim.Spec) -> aifsim.Spec:
    """With labels that every reader takes."""
    variables = {
        name: toolkit.Variable(name, tuple(f"s{k}" for k in range(v.size)))
        for name, v in spec.model.variables.items()
    }
    entries = {
        name: toolkit.written_variable(
            variables[name], [variables[p.name] for p in table.parents], table.array()
        )
        for name, table in spec.model.tables.items()
    }
    return aifsim.load({"kind": "network", "variables": entries})


def _row(name: str, path: Path) -> Row:
    spec = _plain(aifsim.load(SHARED / "networks" / f"{name}.bif.gz"))
    spec.save(path)
    random, names = np.random.default_rng(0), list(spec.model.variables)
    cases = [
        {key: row[key] for key in random.choice(names, 5, replace=False).tolist()}
        for row in aifsim.sample(spec, 10).to_dict("records")
    ]
    engine = pyagrum.LazyPropagation(pyagrum.loadBN(str(path)))

    def ours(given: dict[str, str]) -> list[np.ndarray]:
        return list(aifsim.query(spec, given=given).arrays.values())

    def agrum(given: dict[str, str]) -> list[np.ndarray]:
        engine.setEvidence(given)
        engine.makeInference()
        return [engine.posterior(key) for key in names]

    for mine, theirs in zip(ours(cases[0]), agrum(cases[0]), strict=True):
        np.testing.assert_allclose(mine, theirs.toarray(), atol=1e-5)
    peers = {"pyAgrum": agrum}
    if len(names) <= _PGMPY_VARIABLES and name not in ("water", "barley"):
        query = functools.partial(
            VariableElimination(BIFReader(str(path)).get_model()).query, show_progress=False
        )
        peers["pgmpy"] = lambda given: [query([key], given) for key in names if key not in given]
    times = {
        key: best_of(lambda f=f: list(map(f, cases))) / len(cases)
        for key, f in (peers | {"": ours}).items()
    }
    fastest = min(peers, key=times.__getitem__)
    return Row(f"{name}, 5 variables seen", times[""], times[fastest], fastest)


def _learning_row(name: str, path: Path, count: int, steps: int) -> Row:
    """From a CSV file to tables, by the same steps of EM from the same uniform start."""
    spec = _plain(aifsim.load(SHARED / "networks" / f"{name}.bif.gz"))
    frame, data = aifsim.sample(spec, count), path.with_suffix(".csv")
    frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2).to_csv(data, index=False)
    spec.save(path)
    start = pyagrum.loadBN(str(path))
    uniform = {}
    for key in spec.model.tables:
        start.cpt(key).fillWith(1.0).normalizeAsCPT()
        uniform[f"variables.{key}"] = {"rules": [{"then": "uniform"}]}
    spec, found = spec.with_overrides(uniform), {}

    def ours() -> None:
        with warnings.catch_warnings(action="ignore", category=aifsim.Notice):
            found["ours"] = aifsim.infer(spec, data, "learn", smoothing=1, iterations=steps).spec

    def agrum() -> None:
        learner = pyagrum.BNLearner(str(data), start, [""])
        learner.useSmoothingPrior(1).useEMWithDiffCriterion(1e-12, 0.0).EMsetMaxIter(steps)
        found["theirs"] = learner.learnParameters(start, False)

    times = best_of(ours), timeit.timeit(agrum, number=1)  # it takes a minute
    for key, table in found["ours"].model.tables.items():
        axes = [key, *(parent.name for parent in reversed(table.parents))]
        theirs = found["theirs"].cpt(key).reorganize(axes).toarray()
        np.testing.assert_allclose(table.array(), theirs, atol=1e-9, rtol=0)
    work = f"Learning {name}, {count:,} rows, a fifth of the cells empty, {steps} steps"
    return Row(work, *times, "pyAgrum")


def rows() -> Iterator[Row]:
    logging.disable(logging.WARNING)
    if not (SHARED / "networks").is_dir():
        print(
            f"Skipped: the bnlearn networks {', '.join(NETWORKS)} belong in "
            f"{SHARED / 'networks'}, as NAME.bif.gz."
        )
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in NETWORKS:
            yield _row(name, Path(folder, f"{name}.bif"))
        yield _learning_row("alarm", Path(folder, "alarm.bif"), 10_000, 2)
