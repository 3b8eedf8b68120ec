"""Launches an edited kernel in place of the program's own. Triton's way in does that for itself."""

from dataclasses import replace
from functools import lru_cache

from kbench.capturing.calls import Call
from kbench.capturing.options import Options
from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.errors import Error
from kbench.core.kernel import Compiled, Kernel
from kbench.core.module import Module


def with_replacement(call: Call, options: Options) -> Call:
    edit = options.replacements.get((call.kernel.file, call.kernel.name))
    if edit is None or call.module.dialect.manages_threads:
        return call
    compiled = _recompiled(call.kernel, edit)
    if _sizes(compiled.module) != _sizes(call.module):
        raise Error("the edit changes its parameters, which the program still passes as before.")
    return replace(call, kernel=compiled.kernel, module=compiled.module)


@lru_cache(maxsize=16)
def _recompiled(own: Kernel, edit: Kernel) -> Compiled:
    """Several kernels may share a name, one for each set of types, so each is revised for itself."""
    headers = {name: text for name, text in edit.headers.items() if own.headers.get(name, text) != text}
    return own.revised_with(headers, edit.attrs, edit.source).compile(Arguments((), ()), Target())


def _sizes(module: Module) -> list[int | None]:
    return [each.size for each in module.signatures[module.name].parameters]
