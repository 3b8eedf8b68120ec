"""Makes a job of one launch, over copies of the allocations that it can reach."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from kbench.backends.binding.datatypes import leaves, scalar_dtype
from kbench.backends.binding.launch import check_launch
from kbench.backends.binding.tensor_maps import dtype_of_map, is_tensor_map
from kbench.backends.clusters import cluster_of
from kbench.capturing.calls import Call, Described, Tensor
from kbench.capturing.memory import AddressSpace, Allocation
from kbench.core.arguments import Argument, Arguments, Array, Packed
from kbench.core.device import Limits
from kbench.core.errors import Error
from kbench.core.job import Job, Launch, Value, View, uploads
from kbench.core.memory import Buffer, Bytes
from kbench.core.module import Parameter
from kbench.core.tensor_maps import SIZE, TensorMap
from kbench.core.textures import texel_type
from kbench.core.types import Type
from kbench.ptx.signatures import read_variable
from kbench.replay.effects import follows_stored_pointers, may_write

Snapshot = Callable[[Allocation], Buffer]

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, slots=True, eq=False)
class Bound:
    call: Call
    job: Job
    """Its outputs are the arrays that the launch may write."""
    allocations: tuple[Allocation, ...]
    """One for each buffer of the job."""
    arrays: Mapping[Tensor, View]

    @property
    def launch(self) -> Launch:
        return self.job.launches[0]

    def arguments(self, outputs: tuple[View, ...]) -> Arguments:
        """What a rerun binds again, given the arrays that proved to be written."""

        def marked(view: View) -> Array:
            return Array("inout" if view in outputs else "in", view)

        def packed(value: Value) -> Packed:
            return Packed(value.data, {offset: marked(view) for offset, view in value.pointers.items()})

        def converted(given: Any) -> Argument:
            if isinstance(given, Tensor):
                return marked(self.arrays[given]) if given in self.arrays else None
            if isinstance(given, dict):
                return {name: converted(member) for name, member in given.items()}
            return tuple(map(converted, given)) if isinstance(given, tuple) else given

        if self.call.arguments is not None:
            values = tuple(map(converted, self.call.arguments))
        else:
            pairs = zip(self.call.parameters, self.launch.parameters, strict=True)
            values = tuple(
                converted(each) if isinstance(each, Tensor) else packed(raw) for each, raw in pairs
            )
        symbols = {
            name: Packed(value.data, {offset: Array("in", view) for offset, view in value.pointers.items()})
            for name, value in self.job.symbols.items()
        }
        return Arguments(self.job.buffers, values, symbols)


def bind_call(
    call: Call,
    number: int,
    memory: AddressSpace,
    variables: Mapping[str, Allocation],
    budget: int | None,
    snapshot: Snapshot = Allocation.snapshot,
) -> Bound:
    module, binder = call.module, _Binder(memory, snapshot)
    signature = module.signatures[module.name]
    values = tuple(binder.value(*pair) for pair in zip(signature.parameters, call.parameters, strict=True))
    launch = Launch(module, signature.entry, call.grid, call.block, call.shared, values, number, call.origin)
    launch = replace(
        launch, allows_grid_sync=call.allows_grid_sync, cluster=cluster_of(call.cluster, signature)
    )
    check_launch(launch, signature, Limits())
    assert module.ptx is not None
    symbols = {}
    for name, allocation in variables.items():
        variable, contents = read_variable(module.ptx, name, name), snapshot(allocation).contents
        assert variable is not None and contents is not None
        symbols[name] = binder.value(variable, contents.tobytes())
    if follows_stored_pointers(module.ptx, launch.entry):
        binder.follow_stored_pointers()
    views = tuple(binder.views)
    scratch = tuple(view for tensor, view in binder.arrays.items() if tensor == call.scratch)
    job = Job(call.kernel, (*uploads(binder.buffers), launch), views, (), symbols, budget, made=scratch)
    written = may_write(job)
    outputs = tuple(
        view
        for view in views
        if view.buffer in written and view not in scratch and not job.buffers[view.buffer].freed_at
    )
    return Bound(call, replace(job, outputs=outputs), tuple(binder.numbers), binder.arrays)


class _Binder:
    def __init__(self, memory: AddressSpace, snapshot: Snapshot) -> None:
        self._memory, self._snapshot = memory, snapshot
        self.numbers: dict[Allocation, int] = {}
        self.buffers: list[Any] = []
        self.views: dict[View, Type | None] = {}
        """Each with the type of its elements, where the code declares one."""
        self.arrays: dict[Tensor, View] = {}

    def value(self, parameter: Parameter, given: Tensor | Described | bytes) -> Value:
        if isinstance(given, Described):
            return replace(self.value(parameter, given.tensor), data=bytes(8) + given.rest)
        if isinstance(given, bytes):
            pointers = self._pointers(_called(parameter), parameter.type, np.frombuffer(given, np.uint8))
            data = bytearray(given)
            for offset in pointers:
                data[offset : offset + 8] = bytes(8)
            return Value(bytes(data), pointers)
        if (allocation := self._memory.find(given.address)) is None:
            if 0 in given.shape:  # Libraries give an empty array a null pointer.
                return Value(bytes(8))
            raise Error(f"'{parameter.name}' is at {given.address:#x}, which is not in the device's memory.")
        view = replace(allocation.view(given, _called(parameter)), buffer=self._number(allocation))
        self.views[view] = None
        self.arrays.setdefault(given, view)
        return Value(bytes(8), {0: view})

    def follow_stored_pointers(self) -> None:
        """Take in the allocations whose addresses the buffers hold, and then those that these lead to."""
        number = 0
        while number < len(self.buffers):
            buffer = self.buffers[number]
            view, element = next(pair for pair in self.views.items() if pair[0].buffer == number)
            table = Type("array", "", buffer.size, element) if element and element.size else None
            if pointers := self._pointers(view.name, table, buffer.contents, view.offset):
                self.buffers[number] = replace(buffer, pointers=pointers)
            number += 1

    def _pointers(self, name: str, type: Type | None, data: Bytes, start: int = 0) -> dict[int, View]:
        """Addresses are told by their values, since programs pass them as integers too."""
        words, (low, high) = data[: data.size // 8 * 8].view(np.uint64), self._memory.bounds
        pointers = {}
        for place in np.flatnonzero((words >= np.uint64(low)) & (words <= np.uint64(high))).tolist():
            address = int(words[place])
            if allocation := self._memory.find(address):
                path, element = _member_at(type, 8 * place - start, data.size > 8)
                texel = texel_type(data)
                path, dtype = (path, _dtype_of(element)) if texel is None else (".texels", texel)
                tensor = _mapped(data[8 * place :], allocation) or _flat(address, dtype, allocation)
                view = replace(allocation.view(tensor, name + path), buffer=self._number(allocation))
                pointers[8 * place], self.views[view] = view, element
        return pointers

    def _number(self, allocation: Allocation) -> int:
        if allocation not in self.numbers:
            self.numbers[allocation] = len(self.buffers)
            self.buffers.append(self._snapshot(allocation))
        return self.numbers[allocation]


def _flat(address: int, dtype: np.dtype[Any], allocation: Allocation) -> Tensor:
    """The rest of the allocation."""
    if (address - allocation.address) % dtype.itemsize:
        dtype = _BYTE
    rest = allocation.address + allocation.size - address
    return Tensor(address, dtype, (rest // dtype.itemsize,), (dtype.itemsize,))


def _mapped(data: Bytes, allocation: Allocation) -> Tensor | None:
    """If `data` begins with a tensor map, its array. That is flat if the map overlaps itself or overruns."""
    map = TensorMap.decoded(data[:SIZE].tobytes()) if data.size >= SIZE else None
    if map is None or map.problem():
        return None
    dtype = dtype_of_map(map)
    tensor = Tensor(map.address, dtype, map.shape[::-1], (*map.strides[::-1], dtype.itemsize))
    flat, size = _flat(map.address, dtype, allocation), tensor.span[1]
    is_plain = math.prod(map.shape) * dtype.itemsize <= size <= flat.span[1] and not map.interleave
    return tensor if is_plain else flat


def _member_at(type: Type | None, offset: int, is_table: bool) -> tuple[str, Type | None]:
    """The path to the member at an offset, such as `.rows[2]`, and what it points to if that is known."""
    path = f"[{offset // 8}]" if type is None and is_table else ""
    while type is not None and type.kind in ("array", "struct") and not is_tensor_map(type):
        if type.kind == "array" and type.element:
            index, offset = divmod(offset, max(type.element.size, 1))
            path, type = f"{path}[{index}]", type.element
        else:
            name, start, type = next(_members_around(type, offset), ("", 0, None))
            path, offset = path + f".{name}" * bool(name), offset - start
    return path, type.element if type and type.kind == "pointer" else None


def _members_around(struct: Type, offset: int) -> Iterator[tuple[str, int, Type]]:
    return (member for member in struct.members if member[1] <= offset < member[1] + member[2].size)


@lru_cache(maxsize=256)
def _dtype_of(element: Type | None) -> np.dtype[Any]:
    """An array of vectors or of uniform structs counts as an array of their numbers."""
    dtypes = {scalar_dtype(leaf) for _, leaf in leaves(element)} if element else set()
    only = dtypes.pop() if len(dtypes) == 1 else None
    return _BYTE if only is None else only


def _called(parameter: Parameter) -> str:
    """Without debug information, a parameter's name begins with the mangled name of its kernel."""
    return re.sub(r"^_Z\w+_(?=param_\d+$)", "", parameter.name)
