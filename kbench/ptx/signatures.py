"""Reads from PTX what its entry points and variables take."""

import math
from functools import lru_cache

from kbench.core.errors import UnsupportedError
from kbench.core.findings import Dim3
from kbench.core.module import Parameter, Signature
from kbench.core.ptx import KERNELS_CACHED, Ptx
from kbench.ptx import syntax
from kbench.ptx.debug_info import read_names
from kbench.ptx.heap import HEAP, has_heap
from kbench.ptx.naming import plain_name
from kbench.ptx.parser import parse
from kbench.ptx.symbols import Name
from kbench.ptx.syntax import Address, Function, Symbol, Variable


def read_variable(ptx: Ptx, lowered: str, called: str) -> Parameter | None:
    """The `__constant__` or `__device__` variable of this name in the PTX, if there is one."""
    module = parse(ptx)
    if lowered == HEAP.name and has_heap(module):
        return Parameter(called, None, None)  # Its packed form has no fixed size.
    variable = module.variables.get(lowered)
    if variable is None or variable.space not in ("const", "global"):
        return None
    return _parameter(variable, read_names(module).variables.get(lowered), called)


@lru_cache(maxsize=KERNELS_CACHED)
def read_signature(ptx: Ptx, entry: str) -> Signature:
    module = parse(ptx)
    function = module.functions[entry]
    named = read_names(module).functions.get(entry)
    names = named.parameters if named and len(named.parameters) == len(function.parameters) else None
    parameters = tuple(
        _parameter(variable, names[place] if names else None, (names and names[place].name) or variable.name)
        for place, variable in enumerate(function.parameters)
    )
    if "blocksareclusters" in function.directives:
        raise UnsupportedError(
            f"{plain_name(entry)} has a __block_size__ with a cluster's shape, so its grid counts clusters. "
            "kbench cannot launch that: use __cluster_dims__, and a grid of blocks."
        )
    most = function.directives.get("maxntid")
    return Signature(
        entry,
        parameters,
        sum(variable.size for variable in shared_variables(module, function)),
        math.prod(most) if most else None,
        _extents(function.directives.get("reqntid")),
        _extents(function.directives.get("reqnctapercluster")),
        "explicitcluster" in function.directives,
        next(iter(function.directives.get("maxclusterrank", ())), None),
    )


def _extents(sizes: tuple[int, ...] | None) -> Dim3 | None:
    x, y, z, *_ = *(sizes or ()), 1, 1, 1
    return (x, y, z) if sizes else None


def _parameter(variable: Variable, name: Name | None, called: str) -> Parameter:
    type = name.type if name and name.type.size == variable.size else None
    return Parameter(called, type, variable.size, "a struct" if variable.shape else variable.type)


@lru_cache(maxsize=1)  # The signature and then the emulator ask.
def shared_variables(module: syntax.Module, entry: Function) -> tuple[syntax.Variable, ...]:
    """Those that `entry` can reach, in the order of their declarations."""
    reached, pending = {entry.name}, [entry]
    while pending:
        function = pending.pop()
        for operand in (operand for instruction in function.body or () for operand in instruction.operands):
            symbol = operand.base if isinstance(operand, Address) else operand
            if isinstance(symbol, Symbol) and symbol.name not in reached:
                reached.add(symbol.name)
                if symbol.name in module.functions:
                    pending.append(module.functions[symbol.name])
    declared = [variable for name, variable in module.variables.items() if name in reached]
    for name, function in module.functions.items():
        declared += function.variables.values() if name in reached else ()
    return tuple(variable for variable in declared if variable.space == "shared")
