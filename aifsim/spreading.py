"""Runs independent jobs on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import tempfile
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from aifsim.errors import DataError, needs_extra
from aifsim.running.threads import on_threads, thread_count
from aifsim.spec.parcel import Parcel

Key = TypeVar("Key")
_CONNECT_SECONDS = 10


def _on_worker(function: Callable[..., Any], parcel: Parcel, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return function(parcel.open(Path(folder)), *arguments, 1)


def _on_cluster(
    address: str, function: Callable[..., Any], jobs: Mapping[Key, tuple[Any, ...]]
) -> Generator[tuple[Key, Any], None, None]:
    """Dask runs a job again elsewhere if its worker dies."""
    try:
        import distributed
    except ImportError as error:
        raise needs_extra("cluster", "--cluster", error) from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(
            f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from None
    with client:
        # Packed in a partial, so that Dask does not search a spec's tables for tasks.
        futures = {
            client.submit(functools.partial(_on_worker, function, *job), pure=False): key
            for key, job in jobs.items()
        }
        try:
            for future in dask.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
        except (dask.KilledWorker, concurrent.futures.CancelledError) as error:
            raise DataError(
                f"the cluster at {address} lost a job: {error}. Run the same command to go on."
            ) from None


def spread(
    function: Callable[..., Any],
    work: Mapping[Key, tuple[Any, ...]],
    jobs: int | None,
    cluster: str | None,
) -> contextlib.closing[Generator[tuple[Key, Any], None, None]]:
    """`function(spec, *arguments, jobs)` for each (parcel, *arguments), as each finishes."""
    total = thread_count(jobs)
    if cluster:
        return contextlib.closing(_on_cluster(cluster, function, work))
    threads = min(total, max(len(work), 1))

    def call(key: Key) -> Any:
        parcel, *arguments = work[key]
        return function(parcel.open(), *arguments, jobs if threads == 1 else total // threads)

    return contextlib.closing(on_threads(call, work, threads, in_order=False))
