"""Optimises LLVM modules for this CPU, keeps the result on disk, and loads it into the process."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from kbench.core.cache import cached

_LOCK = threading.Lock()
_LIBRARIES: dict[str, Any] = {}


def link(symbol: str, emit: Callable[[], Any], *sources: str) -> int:
    """The address of `symbol`, which the module from `emit` defines.

    `sources` are patterns for the emulator's files that decide that module. A change to any remakes it.
    """
    with _LOCK:
        if symbol not in _LIBRARIES:
            code = cached(f"native {_fingerprint(*sources)} {symbol}", lambda: _compile(emit()))
            library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            _LIBRARIES[symbol] = library.export_symbol(symbol).link(_jit(), symbol)
        return int(_LIBRARIES[symbol][symbol])


def _compile(module: Any) -> bytes:
    machine = _target()
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(parsed, builder)
    return bytes(machine.emit_object(parsed))


@cache
def _cpu() -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def _target() -> Any:
    name, features = _cpu()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=2, reloc="pic", codemodel="small")


@cache
def _jit() -> Any:
    _cpu()
    # The default linker maps code and constants apart, and aborts if over 2 GiB lie between them.
    return binding.create_lljit_compiler(use_jit_link=True)


@cache
def _fingerprint(*patterns: str) -> str:
    """Changes with anything that could change the machine code."""
    digest = hashlib.sha256(repr((llvmlite.__version__, _cpu())).encode())
    for pattern in ("native/*.py", *patterns):
        for source in sorted(Path(__file__).parents[1].glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()
