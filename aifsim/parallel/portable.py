"""A spec packed with all that it needs, to be hashed or sent to another machine."""

import copy
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import attrs

import aifsim
from aifsim.errors import DataError
from aifsim.roles.registry import PluginFile, plugins, registry
from aifsim.spec.entries import Text
from aifsim.spec.loading import Override, Spec
from aifsim.spec.overlays import Document


def texts_in(value: Any) -> Iterator[Text]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, Text):
        yield value


def _plugin_texts(document: Document, overrides: Sequence[Override]) -> Iterator[Text]:
    sections = [
        document.get(key) for key in ("environment", "agent", "reference", "metrics", "scenarios")
    ]
    return texts_in([sections, overrides])


@attrs.frozen(eq=False)
class PortableSpec:
    """A spec with its plugin files and every file that it names, ready to travel."""

    document: Document
    source: str
    plugins: Sequence[PluginFile]
    overrides: Sequence[Override]
    files: Mapping[str, bytes]
    scenarios: Sequence[str]
    version: str = attrs.Factory(lambda: aifsim.__version__)

    @classmethod
    def of(cls, spec: Spec, files: dict[str, bytes] | None = None) -> "PortableSpec":
        """`files` holds the contents that earlier calls have read, by path, to be shared."""
        known, own = {} if files is None else files, {}
        for path in {text.location for text in _plugin_texts(spec.original, spec.overrides)}:
            if os.path.isfile(path):
                own[path] = known[path] = known.get(path) or Path(path).read_bytes()
        scenarios = list(spec.scenarios)
        return cls(spec.original, spec.source, spec.registry.files, spec.overrides, own, scenarios)

    def digest(self, *more: object) -> str:
        """Changes with anything that could change a result."""
        installed = sorted({plugin.origin for plugin in plugins(self.plugins)})
        digest = hashlib.sha256(
            repr((self.document, self.overrides, self.version, installed, more)).encode()
        )
        sources = [plugin.source for plugin in self.plugins]
        for content in sources + [self.files[path] for path in sorted(self.files)]:
            digest.update(hashlib.sha256(content).digest())
        return digest.hexdigest()[:32]

    def open(self, folder: Path | None = None) -> Spec:
        """With `folder`, the files are put there and the spec reads those copies."""
        if self.version != aifsim.__version__:
            raise DataError(
                f"a worker has aifsim {aifsim.__version__}, not {self.version}. Install the same "
                "version everywhere."
            )
        document, overrides = self.document, self.overrides
        if folder:
            document, overrides = copy.deepcopy((document, overrides))
            for number, text in enumerate(_plugin_texts(document, overrides)):
                if text.location in self.files:
                    name = PureWindowsPath(text.location).name  # which knows both separators
                    text.copy = folder / f"{number}-{name}"
                    text.copy.write_bytes(self.files[text.location])
        return Spec(document, self.source, registry(self.plugins), overrides, self.scenarios)
