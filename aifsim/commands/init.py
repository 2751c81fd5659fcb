"""`aifsim.init`"""

from pathlib import Path

import tomli

from aifsim.errors import DataError, OutputError
from aifsim.files import write_text
from aifsim.wording import suggest


def _folder() -> Path:
    # A wheel puts the specs beside the package under another name; a checkout has them as is.
    root = Path(__file__).parents[2]
    return root / ("specs" if (root / "plugins/aifsim_plugins").is_dir() else "aifsim_specs")


def examples() -> dict[str, str]:
    """The bundled specs, each with its description."""
    paths = sorted(_folder().glob("*.toml"))
    return {
        path.stem: tomli.loads(path.read_text("utf-8")).get("description", "") for path in paths
    }


def init(example: str, folder: str | Path = ".") -> list[Path]:
    """Copies the bundled spec named `example`, and its data, into `folder`.

    It returns the paths of the copies, and refuses to overwrite a file that differs.
    """
    name = example.removesuffix(".toml")
    if name not in examples():
        raise DataError(f"there is no example {example!r}. {suggest(example, examples())}")
    sources = sorted(_folder().glob(f"{name}.*"), reverse=True)
    targets = [Path(folder, source.name) for source in sources]
    for source, target in zip(sources, targets, strict=True):
        if target.exists() and (target.is_dir() or target.read_bytes() != source.read_bytes()):
            raise OutputError(
                f"{target} is already here, and differs. Move it, or use another folder."
            )
    for source, target in zip(sources, targets, strict=True):
        write_text(target, source.read_text(encoding="utf-8"))
    return targets
