"""Check an argument against a parameter's type, and lay it out as the kernel expects it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from kbench.backends.binding.datatypes import leaves, scalar_dtype, wanted_dtype
from kbench.backends.binding.guessing import described, guess_type
from kbench.backends.binding.tensor_maps import TENSOR_MAP, is_tensor_map
from kbench.core import tensor_maps
from kbench.core.arguments import Argument, Arguments, Array, Mapped, Omitted, Packed
from kbench.core.comparison import is_floating
from kbench.core.errors import Error
from kbench.core.job import Value, View
from kbench.core.memory import Buffer
from kbench.core.module import Parameter
from kbench.core.types import VOID, Type
from kbench.core.wording import counted

_ACCESSOR_MEMBERS = ["data_", "sizes_", "strides_"]
"""Those of PyTorch's PackedTensorAccessor, all of which an array fills."""


def encode(
    kernel: str, parameter: Parameter, argument: Argument, arguments: Arguments, tables: list[Buffer]
) -> Value:
    """A table of pointers needs a buffer. It joins `tables`, which are numbered after the arguments' own."""
    if isinstance(argument, Omitted):
        argument = argument.default
    if isinstance(argument, Packed):
        if parameter.size not in (None, len(argument.data)):
            raise Error(
                f"{kernel}: '{parameter.name}' takes {counted(parameter.size or 0, 'byte')}, but the program "
                f"passed {len(argument.data)}. To change a parameter's type, run the program again."
            )
        views = {offset: array.view for offset, array in argument.pointers.items()}
        return Value(
            argument.data, {at: replace(v, name=v.name or parameter.name) for at, v in views.items()}
        )
    type = parameter.type or guess_type(kernel, parameter, argument)
    encoder = _Encoder(kernel, arguments, tables, bytearray(type.size))
    encoder.put(parameter.name, type, 0, argument)
    return Value(bytes(encoder.data), encoder.pointers, frozenset(encoder.rounded))


@dataclass(slots=True)
class _Encoder:
    kernel: str
    arguments: Arguments
    tables: list[Buffer]
    data: bytearray
    pointers: dict[int, View] = field(default_factory=dict)
    rounded: set[float] = field(default_factory=set)

    def put(self, name: str, type: Type, offset: int, argument: Argument) -> None:
        if type.kind == "pointer":
            self._put_pointer(name, type, offset, argument)
        elif is_tensor_map(type) or isinstance(argument, Mapped):
            self._put_tensor_map(name, type, offset, argument)
        elif (dtype := scalar_dtype(type)) is not None:
            self._write(offset, self._scalar(name, type, dtype, argument))
        elif type.kind == "array":
            self._put_array(name, type, offset, argument)
        elif isinstance(argument, Array) and [each for each, _, _ in type.members] == _ACCESSOR_MEMBERS:
            self._put_accessor(name, type, offset, argument)
        else:
            self._put_struct(name, type, offset, argument)

    def _refuse(self, name: str, type: Type, argument: Argument, cure: str) -> NoReturn:
        raise Error(f"{self.kernel}: '{name}' is {type.name}, but got {described(argument)}. {cure}")

    def _write(self, offset: int, data: bytes) -> None:
        self.data[offset : offset + len(data)] = data

    def _put_pointer(self, name: str, type: Type, offset: int, argument: Argument) -> None:
        if argument is None:
            return
        element = type.element or VOID
        if isinstance(argument, Mapped):
            self.pointers[offset] = self._table(f"the map of {name}", TENSOR_MAP, {name: argument})
            return
        if isinstance(argument, tuple) and any(isinstance(member, Mapped) for member in argument):
            element = TENSOR_MAP
        if isinstance(argument, tuple) and _holds_addresses(element):
            members = {f"{name}[{index}]": member for index, member in enumerate(argument)}
            self.pointers[offset] = self._table(name, element, members)
            return
        if element.kind == "pointer":
            self._refuse(name, type, argument, "Pass a list of arrays, which may be kb.out or kb.inout.")
        if not isinstance(argument, Array):
            self._refuse(
                name, type, argument, "Pass an array, kb.out(shape, dtype), or None for a null pointer."
            )
        dtype = argument.view.dtype
        if (wanted := wanted_dtype(element, dtype)) is not None:
            cure = f"Make it {wanted}. To pass the same bytes on purpose, use .view('{wanted}')."
            self._refuse(name, type, argument, cure)
        if dtype.names and element.kind == "struct" and element.size not in (0, dtype.itemsize):
            cure = f"A record takes {element.size} bytes, not {dtype.itemsize}. Try a dtype with align=True."
            self._refuse(name, type, argument, cure)
        self.pointers[offset] = replace(argument.view, name=name)

    def _table(self, name: str, element: Type, members: dict[str, Argument]) -> View:
        """An array of pointers or of tensor maps, or of structs that hold some."""
        inner = replace(self, data=bytearray(len(members) * element.size), pointers={})
        for index, (called, member) in enumerate(members.items()):
            inner.put(called, element, index * element.size, member)
        number = len(self.arguments.buffers) + len(self.tables)
        contents = np.frombuffer(bytes(inner.data), np.uint8)
        self.tables.append(Buffer(contents.size, contents, pointers=inner.pointers))
        dtype = np.dtype(np.uint64 if element.kind == "pointer" else f"V{element.size}")
        return View(name, number, 0, dtype, (len(members),), (element.size,))

    def _put_tensor_map(self, name: str, type: Type, offset: int, argument: Argument) -> None:
        if argument is None:
            return
        if not isinstance(argument, Mapped):
            self._refuse(name, type, argument, "Pass kb.tensor_map(array, box).")
        if type.size != tensor_maps.SIZE:
            self._refuse(name, type, argument, "That suits a CUtensorMap, or a pointer to one.")
        view = argument.array.view
        address = self.arguments.buffers[view.buffer].skew + view.offset
        if problem := replace(argument.map, address=address).problem():
            raise Error(f"{self.kernel}: the driver would refuse the tensor map for '{name}': {problem}.")
        self._write(offset, argument.map.encoded())
        self.pointers[offset] = replace(view, name=name)

    def _put_accessor(self, name: str, type: Type, offset: int, array: Array) -> None:
        view, (rank,) = array.view, type.members[1][2].shape
        if len(view.shape) != rank:
            self._refuse(name, type, array, f"Pass an array of rank {rank}.")
        steps = tuple(stride // view.dtype.itemsize for stride in view.strides)
        values: tuple[Argument, ...] = (array, view.shape, steps)
        for (_, start, member), value in zip(type.members, values, strict=True):
            self.put(name, member, offset + start, value)

    def _by_value(self, argument: Argument) -> Any:
        """An input with no axes, or a single record, stands for the scalar that it holds."""
        if isinstance(argument, Array) and argument.role == "in":
            view = argument.view
            if not view.shape or (view.dtype.names and math.prod(view.shape) == 1):
                return self.arguments.contents(argument).reshape(())[()]
        return argument

    def _scalar(self, name: str, type: Type, dtype: np.dtype[Any], argument: Argument) -> bytes:
        value = self._by_value(argument)
        if isinstance(value, np.generic):
            is_same_width = value.dtype.kind in "iu" and dtype.kind in "iu" and value.nbytes == dtype.itemsize
            if value.dtype == dtype or is_same_width:
                return value.tobytes()
            value = value.item()
        if not isinstance(value, int | float):
            self._refuse(name, type, argument, "Pass a number.")
        if not is_floating(dtype):
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if isinstance(value, float) or not low <= value <= high:
                self._refuse(name, type, argument, f"Pass an integer from {low:,} to {high:,}.")
            return np.array(value, dtype).tobytes()
        if isinstance(value, int) and value.bit_length() > 1000:
            self._refuse(name, type, argument, "Pass a number that a float can hold.")
        if dtype == np.float32 and isinstance(value, float):
            self.rounded.add(value)
        with np.errstate(over="ignore"):
            return np.array(float(value)).astype(dtype).tobytes()

    def _put_array(self, name: str, type: Type, offset: int, argument: Argument) -> None:
        assert type.element is not None
        if isinstance(value := self._by_value(argument), complex | np.complexfloating):
            argument = (value.real, value.imag)
        if isinstance(argument, Array) and argument.role == "in":
            contents = self.arguments.contents(argument)
            if type.element.kind == "pointer":
                self._refuse(name, type, argument, "Pass a tuple of arrays.")
            if (wanted := wanted_dtype(type.element, contents.dtype)) is not None:
                self._refuse(name, type, argument, f"Make it {wanted}.")
            if contents.nbytes > type.size:
                self._refuse(
                    name, type, argument, f"It has room for {type.size:,} bytes: pass fewer elements."
                )
            self._write(offset, contents.tobytes())
            return
        if not isinstance(argument, tuple) or len(argument) > type.shape[0]:
            self._refuse(
                name, type, argument, f"Pass an input array, or up to {counted(type.shape[0], 'value')}."
            )
        step = type.size // max(type.shape[0], 1)
        row = replace(type, size=step, shape=type.shape[1:]) if type.shape[1:] else type.element
        for index, member in enumerate(argument):
            self.put(f"{name}[{index}]", row, offset + index * step, member)

    def _put_struct(self, name: str, type: Type, offset: int, argument: Argument) -> None:
        value = self._by_value(argument)
        names = [member for member, _, _ in type.members]
        cure = f"Pass a dict or a tuple with its members: {', '.join(names)}." if names else "Pass ()."
        if isinstance(value, np.void) or (isinstance(value, np.generic) and not names):
            return self._put_record(name, type, offset, value, cure)
        if isinstance(value, complex | np.complexfloating) and len(names) == 2:
            value = (value.real, value.imag)
        if (
            len(names) == 1
            and not isinstance(value, dict)
            and not (isinstance(value, tuple) and len(value) == 1)
        ):
            value = (argument,)
        if isinstance(value, tuple) and len(value) == len(names):
            value = dict(zip(names, value, strict=True))
        if not isinstance(value, dict):
            self._refuse(name, type, argument, cure)
        if unknown := [member for member in value if member not in names]:
            self._refuse(name, type, argument, f"It has no member '{unknown[0]}'. {cure}")
        filled = {start for member, start, _ in type.members if member in value}
        for member, start, inner in type.members:
            if member in value:
                self.put(f"{name}.{member}", inner, offset + start, value[member])
            elif start not in filled:  # One member is enough for a union.
                self._refuse(name, type, argument, f"The member '{member}' is missing. {cure}")
        return None

    def _put_record(self, name: str, type: Type, offset: int, record: np.generic, cure: str) -> None:
        data = record.tobytes()
        if len(data) != type.size:
            self._refuse(
                name, type, record, f"It takes {type.size} bytes: make the dtype with align=True. {cure}"
            )
        if any(leaf.kind == "pointer" and any(data[start : start + 8]) for start, leaf in leaves(type)):
            problem = "It holds a raw address, which means nothing to a backend: put the array itself there."
            self._refuse(name, type, record, f"{problem} {cure}")
        self._write(offset, data)


def _holds_addresses(type: Type) -> bool:
    if type.kind == "array" and type.element:
        return _holds_addresses(type.element)
    members = (member for _, _, member in type.members)
    return type.kind == "pointer" or is_tensor_map(type) or any(map(_holds_addresses, members))
