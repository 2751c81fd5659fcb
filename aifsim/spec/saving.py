"""Writes specs, in TOML or in an imported format."""

import gzip
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aifsim.errors import OutputError
from aifsim.files import check_writable, replacing
from aifsim.guard import blame
from aifsim.spec.documents import format_of
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.wording import listing


def save(spec: Spec, path: Path) -> None:
    if plugin := format_of(path, spec.registry):
        with blame(plugin, "write"):
            text = plugin.factory().write(spec.model, spec.resolved)
    elif path.name.lower().removesuffix(".gz").endswith(".toml"):
        text = spec.to_toml()
    else:
        formats: Any = spec.registry.plugins["format"].values()
        known = [".toml", *(suffix for item in formats for suffix in item.factory.suffixes)]
        raise OutputError(f"{path}: the extension names no format. Use one of {listing(known)}.")
    content = text.encode()
    with replacing(path) as temporary:
        temporary.write_bytes(
            gzip.compress(content, mtime=0) if path.suffix.lower() == ".gz" else content
        )


def convert(
    source: SpecLike,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    plugins: Iterable[str | Path] = (),
) -> None:
    """Writes a model in the format of `out`'s extension."""
    check_writable(out)
    save(load(source, overrides, plugins), Path(out))
