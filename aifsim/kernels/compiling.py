"""How kernels are compiled, and where the result is kept."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs


def _cache_folder() -> str | None:
    # Numba hashes only a function's own file, so the folder's name covers all of them.
    digest = hashlib.sha256(str(vars(numba.config)["BOUNDSCHECK"]).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("aifsim")
    folder = Path(root, f"kernels-{digest.hexdigest()[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def inline(function: Callable[..., Any]) -> Any:
    """A piece of a kernel, merged into its caller."""
    return piece(function, forceinline=True)


def pasted(function: Callable[..., Any]) -> Any:
    """A large piece, merged before LLVM sees it, which would optimise it again in each caller."""
    return piece(function, inline="always")


def piece(function: Callable[..., Any], **options: Any) -> Any:
    """A piece of a kernel that only compiled code calls."""
    jit: Any = numba.njit
    return jit(
        function,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
        **options,
    )


def entry(function: Callable[..., Any]) -> Any:
    """A kernel of five integers that Python calls by its address. It is cached if possible."""
    folder = _cache_folder()
    if folder is None or not any(Path(folder).rglob("*.nbc")):
        often = "once on this machine" if folder else "since no cache folder is writable"
        print(
            f"aifsim: compiling kernels, {often}. It takes some seconds.",
            file=sys.stderr,
            flush=True,
        )
    config: Any = numba.config
    compiler: Any = numba.cfunc
    signature = numba.int64(*[numba.int64] * 5)
    usual, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        return compiler(signature, cache=folder is not None, error_model="numpy", _nrt=False)(
            function
        )
    finally:
        config.CACHE_DIR = usual
