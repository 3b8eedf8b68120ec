"""Makes a `Call` of a Triton launch, whichever driver it went to."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from kbench.capturing.calls import Call, Described, Tensor
from kbench.core.arguments import Mapped
from kbench.core.findings import Dim3
from kbench.frontends.triton.binary import cluster_of
from kbench.frontends.triton.launched import launched_kernel
from kbench.frontends.triton.launcher import variadic
from kbench.frontends.triton.parameters import flattened, scalar

_NULL = bytes(8)
_PLAIN = Tensor | bool | int | float | str | None


class _Entry:
    """What all the launches of one CompiledKernel have in common."""

    def __init__(self, compiled: Any, values: Mapping[str, Any]) -> None:
        source, function = compiled.src, compiled.src.fn
        self.variadic = variadic(function)
        # A type or a function is a constant to Triton, even where the parameter is not declared as one.
        self.arguments = [
            each.name
            for each in function.params
            if not each.is_constexpr and isinstance(values.get(each.name, ...), _PLAIN | tuple | dict)
        ]
        constants = {
            each.name: source.constants.get((each.num,), values.get(each.name))
            for each in function.params
            if each.name not in self.arguments
        }
        kinds = {name: source.signature.get(name, "constexpr") for name in self.arguments}
        types = {name: kind for name, kind in kinds.items() if _is_declared(kind, values[name])}
        names = [name for name, _, _ in flattened(compiled, values)]
        self.kernel, self.module = launched_kernel(compiled, constants, types, names)


_entries: WeakKeyDictionary[Any, _Entry] = WeakKeyDictionary()


def call_of(
    compiled: Any, values: Mapping[str, Any], grid: Dim3, stream: int, scratch: Tensor | None = None
) -> Call:
    """`values` come from `plain_values`. `scratch` is the global scratch memory, if the kernel needs any."""
    if (entry := _entries.get(compiled)) is None:
        entry = _entries[compiled] = _Entry(compiled, values)
    metadata, declared = compiled.metadata, entry.module.signatures[entry.module.name].parameters
    parameters = [_encoded(*each) for each in flattened(compiled, values)]
    parameters += [scratch or _NULL, *[_NULL] * (len(declared) - len(parameters) - 1)]
    arguments = [_portable(values[name]) for name in entry.arguments]
    if entry.variadic:
        arguments += arguments.pop()
    cluster = cluster_of(metadata)
    return Call(
        kernel=entry.kernel,
        module=entry.module,
        parameters=tuple(parameters),
        grid=(grid[0] * cluster[0], grid[1] * cluster[1], grid[2] * cluster[2]),
        cluster=cluster,
        scratch=scratch,
        block=(32 * metadata.num_warps, 1, 1),
        shared=metadata.shared,
        stream=stream,
        arguments=tuple(arguments),
    )


def allocate_scratch(metadata: Any, grid: Dim3, stream: int) -> Any:
    """Memory from the allocator that the program gave to `triton.set_allocator`, or a null pointer."""
    from triton.runtime import _allocation

    if not (size := metadata.global_scratch_size):
        return 0
    allocator = _allocation._allocator
    allocate = allocator.get() if isinstance(allocator, ContextVar) else allocator  # Since Triton 3.5.
    return allocate(math.prod(grid) * metadata.num_ctas * size, metadata.global_scratch_align, stream)


def _encoded(name: str, kind: str, value: Any) -> Tensor | Described | bytes:
    if isinstance(value, Mapped):
        return Described(value.array, value.map.encoded()[len(_NULL) :])
    if isinstance(value, Tensor):
        return value
    return _NULL if kind.startswith("*") else scalar(name, kind, value).tobytes()


def _portable(value: Any) -> Any:
    """A run's arguments are data. Where a tuple holds a type or a function, only its name is kept."""
    if isinstance(value, tuple | list):
        return tuple(map(_portable, value))
    if isinstance(value, dict):
        return {name: _portable(member) for name, member in value.items()}
    return value if isinstance(value, _PLAIN) else repr(value)


def _is_declared(kind: Any, value: Any) -> bool:
    """Whether Triton's launcher, given this value again, would take it for another type."""
    from triton.runtime.jit import MockTensor, mangle_type

    if isinstance(kind, tuple) or kind == "constexpr" or isinstance(value, dict):
        return False
    try:
        return bool(kind != mangle_type(MockTensor(value.dtype) if isinstance(value, Tensor) else value))
    except KeyError:
        return True
