"""`aifsim.sweep`"""

import concurrent.futures
import contextlib
import itertools
import json
import math
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xarray

from aifsim import limits
from aifsim.cluster import Parcel, on_cluster
from aifsim.commands.run import silent
from aifsim.compute.replay import Array, cores
from aifsim.errors import DataError, LimitError, OutputError
from aifsim.files import check_writable, replacing
from aifsim.interfaces import Progress
from aifsim.results.labelling import assemble, description, provenance
from aifsim.results.storage import save_results
from aifsim.running.simulation import Simulation
from aifsim.spec.documents import plain
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.wording import amount, memory

Point = dict[str, Array]  # each run's value, by "SCENARIO/METRIC"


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


class _Checkpoints:
    """Finished points, each in a file named by all that went into it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(
                f"{folder}: cannot keep finished points here: {error.strerror}. Use --out."
            ) from None

    def read(self, key: str) -> Point | None:
        try:
            with np.load(self._folder / f"{key}.npz") as stored:
                return {name: stored[f"arr_{k}"] for k, name in enumerate(stored["names"].tolist())}
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def write(self, key: str, point: Point) -> None:
        with replacing(self._folder / f"{key}.npz") as temporary:
            np.savez(temporary, *point.values(), names=np.array(list(point)))

    def clear(self) -> None:
        for path in self._folder.glob("*" + "[0-9a-f]" * 32 + ".npz"):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._folder.rmdir()


def _coordinate(values: Sequence[Any]) -> Array:
    if all(
        isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63
        for value in values
    ):
        return np.array(values)
    return np.array([value if isinstance(value, str) else json.dumps(value) for value in values])


def _labelled(
    points: Sequence[Point],
    varied: Mapping[str, Sequence[Any]],
    name: str,
    facts: Mapping[str, Any],
) -> dict[str, xarray.Dataset]:
    keys = dict.fromkeys(key for point in points for key in point if key.startswith(f"{name}/"))
    runs = max(len(point[key]) for point in points for key in keys if key in point)
    dims, variables = [key.replace("/", "_") for key in varied], {}
    for key in keys:
        cells = np.full((len(points), runs), np.nan)
        for row, point in zip(cells, points, strict=True):
            row[: len(point.get(key, ()))] = point.get(key, ())
        variables[key.removeprefix(f"{name}/")] = (
            (*dims, "run"),
            cells.reshape(*map(len, varied.values()), runs),
        )
    coords = dict(zip(dims, map(_coordinate, varied.values()), strict=True)) | {
        "run": np.arange(runs)
    }
    return {"": xarray.Dataset(coords=coords, attrs=facts), "metrics": xarray.Dataset(variables)}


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
        if not values or len(set(map(str, _coordinate(values)))) < len(values):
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
    store = _Checkpoints(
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
    results = assemble({name: _labelled(points, varied, name, facts[name]) for name in facts}, root)
    if out is not None:
        save_results(results, out)
    store.clear()
    return results
