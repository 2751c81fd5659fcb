"""Turns LLVM's instructions into machine code, and keeps the kernel's for later starts."""

import contextlib
import ctypes
import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding

from aifsim.circuits.kernel.codes import WIDEST
from aifsim.errors import OutputError
from aifsim.files import replacing

# CPython's own clock is the one that every platform has.
_CLOCK = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"
_DIGEST_BYTES = 32
_ENTRY = "aifsim_kernel"
_alive: list[Any] = []  # what owns the kernel's machine code


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    features = binding.get_host_cpu_features().flatten()
    return target.create_target_machine(binding.get_host_cpu_name(), features, opt=2, jit=True)


def fitting_lanes(vectors: int) -> int:
    """The widest that so many `vectors` can be, and still fit this processor's registers together.

    AVX-512 has 32 registers of 8 floats. AVX2 has 16 of 4, and ARM's NEON 32 of 2.
    """
    return min((256 if binding.get_host_cpu_features().get("avx512f") else 64) // vectors, WIDEST)


def machine_code(instructions: str) -> bytes:
    """The object file for this processor, from the text of one of LLVM's modules."""
    machine, module = _machine(), binding.parse_assembly(instructions, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(2)
    # The vectors are written out already, and looking for more would only take time.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def linked(code: bytes, name: str) -> tuple[int, Any]:
    """The address of the function `name` in the object file `code`, and what owns its memory."""
    if os.name == "nt":  # elsewhere the C library's functions are found by themselves
        binding.load_library_permanently("ucrtbase.dll")
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name)), engine


def _path() -> Path:
    """Named by all that could change the code."""
    facts = [
        bool(os.environ.get("AIFSIM_BOUNDSCHECK")),
        llvmlite.__version__,
        [source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py"))],
        sys.version,
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
    ]
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("aifsim")
    return Path(root, f"kernel-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}")


def _compiled(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    often = "once on this machine" if os.access(path.parent, os.W_OK) else "with nowhere to cache"
    print(f"aifsim: compiling the kernel, {often}. It takes a few seconds.", file=sys.stderr)
    from aifsim.circuits.kernel.compiling import translated
    from aifsim.circuits.kernel.steps import run

    code = machine_code(str(translated(run, _ENTRY)))
    with contextlib.suppress(OutputError), replacing(path, or_beside=False) as temporary:
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def kernel_address() -> int:
    """Of `steps.run`. The first call on a machine compiles it, as does one after damage."""
    clock = ctypes.cast(getattr(ctypes.pythonapi, _CLOCK), ctypes.c_void_p)
    binding.add_symbol("aifsim_clock", clock.value)
    path, stored = _path(), b""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    address, engine = linked(
        code if hashlib.sha256(code).digest() == digest else _compiled(path), _ENTRY
    )
    _alive.append(engine)
    return address
