"""Makes a kernel of what Triton compiled for one of the user's own launches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kbench.core.device import Target
from kbench.core.kernel import Kernel
from kbench.core.module import Module
from kbench.frontends.triton.binary import options_used, read_binary
from kbench.frontends.triton.functions import frozen
from kbench.frontends.triton.loading import DEFAULT_OPTIONS, load, module_of

# The other options change nothing that the emulator sees.
_RARE_OPTIONS = (
    "debug",
    "enable_fp_fusion",
    "enable_reflect_ftz",
    "maxnreg",
    "num_ctas",
    "sanitize_overflow",
)


def launched_kernel(
    compiled: Any, constants: Mapping[str, Any], types: Mapping[str, str], names: list[str]
) -> tuple[Kernel, Module]:
    """`compiled` is Triton's CompiledKernel, and `names` are those of its entry point's parameters.

    See `TritonKernel` for `types`. `constants` are the values that are not kept as the arguments of a run.
    """
    function = frozen(compiled.src.fn)
    function.pre_run_hooks = []  # What they did is in the arguments already.
    binary = read_binary(compiled, function, 0.0)
    plain = load(function, (), {}, {**constants, **_options(compiled)}, types, compiled.metadata.target.arch)
    kernel = replace(plain, stages=(*plain.stages, *binary.stages))
    return kernel, module_of(kernel, binary.ptx, binary.with_scratch(dict.fromkeys(names)), (), Target())


def _options(compiled: Any) -> dict[str, Any]:
    """The options that every kernel shows, and the others if the launch changed them."""
    from triton.compiler import make_backend

    used, usual = options_used(compiled), vars(make_backend(compiled.metadata.target).parse_options({}))
    changed = [name for name in _RARE_OPTIONS if used.get(name) not in (None, usual.get(name))]
    return {name: used[name] for name in (*DEFAULT_OPTIONS, *changed)}
