"""`aifsim.sweep`"""

import concurrent.futures
import contextlib
import itertools
import json
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xarray

from aifsim import limits
from aifsim.cluster import on_cluster
from aifsim.commands.run import silent
from aifsim.compute.replay import cores
from aifsim.errors import DataError, LimitError
from aifsim.files import check_writable
from aifsim.interfaces import Progress
from aifsim.results.checkpoints import Checkpoints, Point
from aifsim.results.grids import coordinate, grid_groups
from aifsim.results.labelling import assemble, description, provenance
from aifsim.results.storage import save_results
from aifsim.running.simulation import Simulation
from aifsim.spec.documents import plain
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.parcel import Parcel
from aifsim.wording import amount, memory


class _StoppedError(Exception):
    pass


def _run_point(
    spec: Spec, names: Sequence[str], jobs: int | None, stop: threading.Event | None = None
) -> Point:
    def watch(share: float) -> None:
        if stop and stop.is_set():
            raise _StoppedError

    point: Point = {}
    for name in names:
        simulation = Simulation(spec.scenarios[name])
        gathered = simulation.run(np.arange(simulation.scenario.settings.runs), (), jobs, watch)
        point |= {f"{name}/{key}": values for key, values in gathered.metrics.items()}
    return point


def _locally(
    parcels: Mapping[str, Parcel], names: Sequence[str], jobs: int | None
) -> Iterator[tuple[str, Point]]:
    threads, stop = min(jobs or cores(), max(len(parcels), 1)), threading.Event()
    each = max(1, (jobs or cores()) // threads)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            futures = {
                pool.submit(lambda p: _run_point(p.open(), names, each, stop), p): k
                for k, p in parcels.items()
            }
            for future in concurrent.futures.as_completed(futures):
                yield futures[future], future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def sweep(
    spec: SpecLike,
    vary: Mapping[str, Iterable[Any]],
    scenario: str | Iterable[str] | None = None,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> xarray.DataTree:
    """Runs every combination of the values of dotted keys. Metrics get a dimension for each key.

    Finished points are kept beside `out`, or else in the user's cache, until the sweep is done.
    The same call then goes on from there.
    """
    spec = load(spec)
    varied = {
        key: plain(
            [values]
            if isinstance(values, str) or not isinstance(values, Iterable)
            else list(values),
            "vary",
        )
        for key, values in vary.items()
    }
    for key, values in varied.items():
        if not values or len(set(map(str, coordinate(values)))) < len(values):
            raise DataError(f"give {key} one or more values, each of them once.")
    if not varied or (jobs is not None and jobs < 1):
        raise DataError(
            "a sweep needs a key to vary, as in --vary parameters.noise=0.1,0.2, and 1 or more "
            "jobs."
        )
    if (count := math.prod(map(len, varied.values()))) > limits.SWEEP_POINTS:
        raise LimitError(
            f"{amount(count)} points are past the limit of {limits.SWEEP_POINTS:,}. Use a coarser "
            "grid."
        )
    if out is not None:
        check_writable(out)
    parcels, files, facts, size = dict[str, Parcel](), dict[str, bytes](), {}, 0
    for values in itertools.product(*varied.values()):
        # Every point is read before any is run, so that a mistake costs no work.
        point = spec.with_overrides(dict(zip(varied, values, strict=True)))
        if not parcels:
            facts = {each.name: description(Simulation(each)) for each in point.select(scenario)}
        if (
            size := size + sum(320 * point.scenarios[name].settings.runs for name in facts)
        ) > limits.RECORDED_BYTES:
            raise LimitError(
                f"the metrics would take over {memory(limits.RECORDED_BYTES)}. Use fewer runs or "
                "points."
            )
        parcel = Parcel.of(point, files)
        parcels[parcel.digest(list(facts))] = parcel
    whole = Parcel.of(spec, files).digest(varied, list(facts))
    store = Checkpoints(
        Path(f"{out}.points")
        if out is not None
        else platformdirs.user_cache_path("aifsim") / "sweeps" / whole
    )
    done = {key: saved for key in parcels if (saved := store.read(key)) is not None}
    left = {key: parcel for key, parcel in parcels.items() if key not in done}
    progress("points", len(done) / count)
    if cluster:
        arriving = on_cluster(
            cluster, _run_point, {key: (parcel, list(facts), 1) for key, parcel in left.items()}
        )
    else:
        arriving = _locally(left, list(facts), jobs)
    with contextlib.closing(arriving):  # type: ignore[type-var]
        for key, done[key] in arriving:
            store.write(key, done[key])
            progress("points", len(done) / count)
    points = [done[key] for key in parcels]
    root = provenance(spec, next(iter(spec.scenarios.values())).settings.seed) | {
        "varied": json.dumps(varied)
    }
    results = assemble(
        {name: grid_groups(points, varied, name, facts[name]) for name in facts}, root
    )
    if out is not None:
        save_results(results, out)
    store.clear()
    return results
