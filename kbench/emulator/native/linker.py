"""Optimises LLVM modules for this CPU, keeps the result on disk, and loads it into the process."""

import hashlib
import re
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from kbench.core.cache import cached, is_cached
from kbench.core.platforms import require_linux

_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_LOCK = threading.Lock()
_LIBRARIES: dict[str, Any] = {}


def link(symbol: str, emit: Callable[[], Any], *modules: str, is_hurried: bool = False) -> int:
    """The address of `symbol`, which the LLVM module from `emit` defines.

    `modules` name the Python modules that `emit` compiles. The cache is keyed by their text, and by that of
    all that they import. The IR itself would be a simpler key, but takes most of a second to emit.
    If it `is_hurried`, only the code generator optimises, which halves the time and does for straight code.
    """
    with _LOCK:
        if symbol not in _LIBRARIES:
            code = cached(_key(symbol, modules), lambda: _compile(emit(), is_hurried))
            library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            _LIBRARIES[symbol] = library.export_symbol(symbol).link(_jit(), symbol)
        return int(_LIBRARIES[symbol][symbol])


def is_compiled(symbol: str, *modules: str) -> bool:
    return symbol in _LIBRARIES or is_cached(_key(symbol, modules))


def _key(symbol: str, modules: tuple[str, ...]) -> str:
    return f"native {_fingerprint(*modules)} {symbol}"


def _compile(module: Any, is_hurried: bool) -> bytes:
    machine = _target()
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    if not is_hurried:
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(parsed, builder)
    return bytes(machine.emit_object(parsed))


@cache
def _cpu() -> tuple[str, str]:
    require_linux()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def has_feature(name: str) -> bool:
    return f"+{name}" in _cpu()[1].split(",")


@cache
def _target() -> Any:
    name, features = _cpu()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=2, reloc="pic", codemodel="small")


@cache
def _jit() -> Any:
    _cpu()
    # On arm64, arithmetic on a `long double` is a call into this library.
    binding.load_library_permanently("libgcc_s.so.1")
    # The default linker maps code and constants apart, and aborts if over 2 GiB lie between them.
    return binding.create_lljit_compiler(use_jit_link=True)


@cache
def _fingerprint(*modules: str) -> str:
    """Changes with anything that could change the machine code."""
    digest = hashlib.sha256(repr((llvmlite.__version__, _cpu())).encode())
    found = [__name__, f"{__package__}.functions", *modules]
    for name in found:
        text, imported = _source(name)
        digest.update(text)
        found += [other for other in imported if other not in found]
    return digest.hexdigest()


@cache
def _source(module: str) -> tuple[bytes, tuple[str, ...]]:
    """A module's text, and the modules of its own package that it imports."""
    text = Path(str(import_module(module).__file__)).read_bytes()
    names: list[str] = []
    for parent, members in _IMPORT.findall(text.decode()):
        names += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    package = module.partition(".")[0]
    own = (name for name in names if name.partition(".")[0] == package and name in sys.modules)
    return text, tuple(dict.fromkeys(own))
