"""Runs independent jobs on this machine's cores, or on a Dask cluster."""

import concurrent.futures
import copy
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

import aifsim
from aifsim.errors import DataError, needs_extra
from aifsim.registry import PluginFile, registry
from aifsim.spec.entries import Text
from aifsim.spec.loading import Override, Spec
from aifsim.spec.overlays import Document

Key = TypeVar("Key")
_CONNECT_SECONDS = 10


def _texts(value: Any) -> Iterator[Text]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, Text):
        yield value


def _plugin_texts(document: Document, overrides: Sequence[Override]) -> Iterator[Text]:
    sections = [
        document.get(key) for key in ("environment", "agent", "reference", "metrics", "scenarios")
    ]
    return _texts([sections, overrides])


@attrs.frozen(eq=False)
class Parcel:
    """A spec with its plugin files and every file that it names, ready to travel."""

    document: Document
    source: str
    plugins: Sequence[PluginFile]
    overrides: Sequence[Override]
    files: Mapping[str, bytes]
    version: str

    @classmethod
    def of(cls, spec: Spec, files: dict[str, bytes] | None = None) -> "Parcel":
        """`files` holds what earlier parcels have read, so that they share it."""
        known, own = {} if files is None else files, {}
        for path in {str(text.path) for text in _plugin_texts(spec.original, spec.overrides)}:
            if os.path.isfile(path):
                own[path] = known[path] = known.get(path) or Path(path).read_bytes()
        return cls(
            spec.original, spec.source, spec.registry.files, spec.overrides, own, aifsim.__version__
        )

    def digest(self, *more: object) -> str:
        """Changes with anything that could change a result."""
        installed = sorted(
            {p.origin for group in registry(self.plugins).plugins.values() for p in group.values()}
        )
        digest = hashlib.sha256(
            repr((self.document, self.overrides, self.version, installed, more)).encode()
        )
        for content in (
            *(plugin.source for plugin in self.plugins),
            *(self.files[k] for k in sorted(self.files)),
        ):
            digest.update(hashlib.sha256(content).digest())
        return digest.hexdigest()[:32]

    def open(self, folder: Path | None = None) -> Spec:
        """With `folder`, the files are put there and the spec reads those copies."""
        if self.version != aifsim.__version__:
            raise DataError(
                f"a worker has aifsim {aifsim.__version__}, not {self.version}. Install the same "
                "version everywhere."
            )
        document, overrides = (
            copy.deepcopy((self.document, self.overrides))
            if folder
            else (self.document, self.overrides)
        )
        for number, text in enumerate(_plugin_texts(document, overrides) if folder else ()):
            if folder and (content := self.files.get(str(text.path))) is not None:
                text.copy = folder / f"{number}-{text.path.name}"
                text.copy.write_bytes(content)
        return Spec(document, self.source, registry(self.plugins), overrides)


def _on_worker(function: Callable[..., Any], parcel: Parcel, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return function(parcel.open(Path(folder)), *arguments)


def on_cluster(
    address: str, function: Callable[..., Any], jobs: Mapping[Key, tuple[Any, ...]]
) -> Iterator[tuple[Key, Any]]:
    """Yields `function(spec, *arguments)` for each (parcel, *arguments), as it finishes.

    Dask runs a job again elsewhere if its worker dies.
    """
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
