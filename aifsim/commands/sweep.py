"""`aifsim.sweep`"""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs
import xarray

from aifsim import limits
from aifsim.commands.run import silent
from aifsim.errors import DataError, LimitError
from aifsim.files import check_writable
from aifsim.parallel.jobs import run_jobs
from aifsim.parallel.threads import thread_count
from aifsim.results.checkpoints import Checkpoints
from aifsim.results.grids import coordinate, grid_groups
from aifsim.results.labelling import assemble, description, provenance
from aifsim.results.storage import save_results
from aifsim.roles.interfaces import Progress
from aifsim.simulation.sweeping import Grid
from aifsim.spec.documents import is_labelled, plain
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.overlays import parse_keys
from aifsim.wording import amount

# Enough jobs to keep every core busy to the end, and for a stop to lose little.
_JOBS_A_THREAD, _CLUSTER_JOBS = 4, 128


def _plain(spec: Spec, key: str, value: Any) -> Any:
    if not (callable(value) or is_labelled(value)):
        return plain(value, "vary", keys=(key,))
    (keys, written), *others = spec.parsed({key: value})
    if others or keys != parse_keys(key):
        raise DataError(f"this table sets more than {key}, so it cannot be swept. Use scenarios.")
    return written


def _read_grid(spec: Spec, vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    varied = {}
    for key, given in vary.items():
        alone = isinstance(given, str) or not isinstance(given, Iterable)
        varied[key] = values = [_plain(spec, key, v) for v in ([given] if alone else given)]
        if not values or len(set(map(str, coordinate(values)))) < len(values):
            raise DataError(f"give {key} one or more values, each of them once.")
    if not varied:
        raise DataError("a sweep needs a key to vary, as in --vary parameters.noise=0.1,0.2.")
    if (count := math.prod(map(len, varied.values()))) > limits.SWEEP_POINTS:
        cause = f"{amount(count)} points are past the limit of {limits.SWEEP_POINTS:,}"
        raise LimitError(f"{cause}. Use a coarser grid.")
    return varied


@contextlib.contextmanager
def sweeping(
    spec: Spec,
    vary: Mapping[str, Iterable[Any]],
    scenario: str | Iterable[str] | None,
    out: str | Path | None,
    jobs: int | None,
    cluster: str | None,
    progress: Progress,
) -> Iterator[xarray.DataTree]:
    """Yields a sweep's results to be saved. Its finished points are kept until that has worked."""
    varied = _read_grid(spec, vary)
    if out is not None:
        check_writable(out)
    grid = Grid(spec, varied, scenario)
    facts, hashes = {name: description(each) for name, each in grid.simulators.items()}, grid.hashes
    digest = hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]
    cached = platformdirs.user_cache_path("aifsim") / "sweeps" / digest
    store = Checkpoints(cached if out is None else Path(f"{out}.points"), digest, hashes)
    work = grid.jobs(store.done, _CLUSTER_JOBS if cluster else _JOBS_A_THREAD * thread_count(jobs))
    try:
        progress("points", len(store.done) / len(hashes))
        with run_jobs(work, jobs, cluster) as arriving:
            for keys, found in arriving:
                store.add(dict(zip(keys, found, strict=True)))
                progress("points", len(store.done) / len(hashes))
        points = [store.done[key] for key in hashes]
        groups = {name: grid_groups(points, varied, name, facts[name]) for name in facts}
        root = provenance(spec, next(iter(spec.scenarios.values())).settings.seed)
        yield assemble(groups, root | {"varied": json.dumps(varied)})
    except BaseException:
        store.restore()
        raise
    store.clear()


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
    """Runs a spec at every combination of some keys' values, as `aifsim.run` would.

    The result has each scenario's metrics, with a dimension for each key and one for the run.
    Finished points are kept until the sweep is done, so the same call goes on after a stop.

    Args:
        spec: A path, a dict or a loaded `Spec`.
        vary: The values of each dotted key, as in {"parameters.noise": [0.1, 0.2]}.
        scenario: The name of a scenario to run, or several. The default is all of them.
        out: A file to save the result in. Finished points are kept beside it, or else in the
            user's cache folder.
        jobs: The number of threads. The default is one a core.
        cluster: The address of a Dask scheduler, whose workers then run the points.
        progress: Called with a task's name and the share of it that is done.
    """
    with sweeping(load(spec), vary, scenario, out, jobs, cluster, progress) as results:
        if out is not None:
            save_results(results, out)
    return results
