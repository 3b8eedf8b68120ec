"""Work out a launch's sizes, and refuse those that a device would refuse."""

import inspect
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kbench.backends.clusters import cluster_of, cluster_problem
from kbench.core.device import Limits
from kbench.core.errors import Error
from kbench.core.findings import Dim3
from kbench.core.job import Launch
from kbench.core.kernel import LaunchValues
from kbench.core.module import Signature
from kbench.core.wording import extents

# For any kernel, a parameter of one of these names gets all the defines as one dict.
_DICT_NAMES = ("meta", "META", "args")


def resolve_extents(
    what: str, given: Any, defines: Mapping[str, Any], triton: LaunchValues | None = None
) -> Dim3:
    value = _evaluated(what, given, defines, triton)
    try:
        sizes = [operator.index(size) for size in (value if np.iterable(value) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3:
        raise Error(f"{what} is {value!r}. Pass an integer, or up to three: (x, y, z).")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def resolve_shared(given: Any, defines: Mapping[str, Any]) -> int:
    value = _evaluated("shared", given, defines, None)
    if not isinstance(value, int | np.integer) or value < 0:
        raise Error(f"shared is {value!r}. Pass the bytes of dynamic shared memory, as an integer from 0 up.")
    return int(value)


def _evaluated(what: str, given: Any, defines: Mapping[str, Any], triton: LaunchValues | None) -> Any:
    if not callable(given):
        return given
    named = {**defines, **(triton.constants if triton else {})}
    everything = {**named, **(triton.parameters if triton else {})}
    signature = inspect.signature(given)
    # Triton passes its dict by position, so there the parameter may have any name that is not a define's.
    unknown = [
        each.name for each in signature.parameters.values() if each.name not in named and _is_open(each)
    ]
    dict_names = (*_DICT_NAMES, *(unknown[:1] if triton else ()))
    call = signature.bind_partial()
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            call.arguments[name] = {key: each for key, each in defines.items() if key not in call.arguments}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            call.arguments[name] = (everything,) if name in dict_names and not call.arguments else ()
        elif name in (named if _is_open(parameter) else defines):
            call.arguments[name] = named[name]
        elif name in dict_names:
            call.arguments[name] = everything
        elif _is_open(parameter):
            raise Error(f"{what} is a function of {_undefined(name, named)}. Add '{name}' to its defines.")
    try:
        return given(*call.args, **call.kwargs)
    except Error:
        raise
    except Exception as error:
        problem = f"The function for {what} raised {type(error).__name__}: {error}."
        if triton and unknown and unknown[0] not in _DICT_NAMES:
            problem += f" It got Triton's dict of all arguments for {_undefined(unknown[0], named)}."
        raise Error(problem) from error


def _is_open(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD


def _undefined(name: str, defines: Mapping[str, Any]) -> str:
    known = f"its defines are {', '.join(defines)}" if defines else "it has none"
    return f"'{name}', which the kernel does not define: {known}"


def in_clusters(launch: Launch, signature: Signature, asked: Dim3 | None) -> Launch:
    """`launch` with the clusters that were `asked` for, or else with those that its kernel requires."""
    opt_in = None if asked else f"Pass cluster={signature.required_cluster} to do so"
    if problem := cluster_problem(launch.grid, asked, signature, opt_in):
        raise Error(f"{launch.module.name}: {problem}.")
    return replace(launch, cluster=cluster_of(asked, signature))


def check_launch(launch: Launch, signature: Signature, limits: Limits) -> None:
    kernel, threads = launch.module.name, math.prod(launch.block)
    for what, sizes, most in (("grid", launch.grid, limits.grid), ("block", launch.block, limits.block)):
        for axis, size, limit in zip("xyz", sizes, most, strict=True):
            if not 1 <= size <= limit:
                raise Error(
                    f"{kernel}: {what}.{axis} is {size:,}. A launch needs it to be from 1 to {limit:,}."
                )
    block = f"{kernel}: a block of {extents(launch.block)}"
    if threads > limits.threads:
        raise Error(
            f"{block} has {threads:,} threads. The device allows {limits.threads:,}: use more blocks."
        )
    if signature.most_threads is not None and threads > signature.most_threads:
        raise Error(
            f"{block} has {threads:,} threads, but the kernel's launch bounds (maxntid) allow "
            f"{signature.most_threads:,}. Use a smaller block, or raise the bounds."
        )
    if signature.required_block not in (None, launch.block):
        raise Error(
            f"{block} is not the one that the kernel requires. Pass block={signature.required_block}."
        )
    if problem := cluster_problem(launch.grid, launch.cluster, signature, None):
        raise Error(f"{kernel}: {problem}.")
    if launch.shared + signature.static_shared > limits.shared:
        raise Error(
            f"{kernel}: {launch.shared:,} bytes of dynamic and {signature.static_shared:,} of static shared "
            f"memory exceed the {limits.shared:,} that a block may have. Use smaller tiles."
        )
