"""Arguments, to the schema and back."""

import numpy as np

from kbench.backends.binding.snapshot import MAX_NESTING
from kbench.core.arguments import Argument, Arguments, Array, Local, Mapped, Omitted, Packed
from kbench.core.memory import Buffer
from kbench.core.tensor_maps import ELEMENT_TYPES, SIZE, TensorMap
from kbench.storage import schema
from kbench.storage.archive import Reader, Writer
from kbench.storage.buffers import (
    read_buffer,
    require_held,
    require_pointers_held,
    require_room,
    write_buffer,
)
from kbench.storage.layouts import read_dtype, read_view, write_dtype


def write_argument(argument: Argument) -> schema.Argument:
    match argument:
        case Array():
            return _write_array(argument)
        case Packed(data, pointers):
            return schema.Packed(data.hex(), [(at, _write_array(array)) for at, array in pointers.items()])
        case Mapped(array, map):
            return schema.Mapped(map.encoded().hex(), _write_array(array))
        case str():
            return str(argument)
        case None | bool():
            return argument
        case np.generic():
            return schema.Scalar(write_dtype(argument.dtype), argument.tobytes().hex())
        case int():
            return schema.Number("int", repr(int(argument)))
        case float():
            return schema.Number("float", repr(float(argument)))
        case complex():
            return schema.Number("complex", repr(complex(argument)))
        case Omitted(name, default):
            return schema.Omitted(name, write_argument(default))
        case Local(size):
            return schema.Local(size)
        case tuple():
            return schema.Items([write_argument(item) for item in argument])
        case _:
            return schema.Members({name: write_argument(member) for name, member in argument.items()})


def _write_array(array: Array) -> schema.Array:
    view = array.view
    dtype = write_dtype(view.dtype)
    return schema.Array(view.buffer, view.offset, dtype, view.shape, view.strides, array.role, view.name)


def read_argument(saved: schema.Argument, buffers: tuple[Buffer, ...], depth: int = 0) -> Argument:
    if depth > MAX_NESTING:
        raise ValueError(f"an argument is nested more than {MAX_NESTING} deep")
    match saved:
        case schema.Array():
            return _read_array(saved, buffers)
        case schema.Packed():
            data = bytes.fromhex(saved.hex)
            require_room((offset for offset, _ in saved.pointers), len(data))
            return Packed(data, {offset: _read_array(array, buffers) for offset, array in saved.pointers})
        case schema.Mapped():
            return Mapped(_read_array(saved.array, buffers), read_tensor_map(saved.hex))
        case schema.Scalar():
            scalar: np.generic = np.frombuffer(bytes.fromhex(saved.hex), read_dtype(saved.dtype))[0]
            return scalar
        case schema.Number(kind="int"):
            return int(saved.text)
        case schema.Number():
            return float(saved.text) if saved.kind == "float" else complex(saved.text)
        case schema.Omitted():
            return Omitted(saved.name, read_argument(saved.default, (), depth + 1))
        case schema.Local():
            return Local(saved.size)
        case schema.Items():
            return tuple(read_argument(item, buffers, depth + 1) for item in saved.items)
        case schema.Members():
            return {name: read_argument(each, buffers, depth + 1) for name, each in saved.members.items()}
    return saved


def _read_array(saved: schema.Array, buffers: tuple[Buffer, ...]) -> Array:
    buffer, view = buffers[saved.buffer], read_view(saved)
    if buffer.contents is None and saved.role != "out":
        raise ValueError("only the buffer of a pure output has no contents")
    require_held(view, buffer)
    return Array(saved.role, view)


def write_arguments(arguments: Arguments, writer: Writer) -> schema.Arguments:
    return schema.Arguments(
        [write_buffer(each, writer) for each in arguments.buffers],
        [write_argument(value) for value in arguments.values],
        {name: write_argument(value) for name, value in arguments.symbols.items()},
    )


def read_arguments(saved: schema.Arguments, reader: Reader) -> Arguments:
    buffers = tuple(read_buffer(each, reader) for each in saved.buffers)
    arguments = Arguments(
        buffers,
        tuple(read_argument(value, buffers) for value in saved.values),
        {name: read_argument(value, buffers) for name, value in saved.symbols.items()},
    )
    require_pointers_held(buffers, buffers)
    used = {array.view.buffer for array in arguments.arrays()}
    if any(buffer.contents is None and number not in used for number, buffer in enumerate(buffers)):
        raise ValueError("a buffer belongs to no array")
    return arguments


def read_tensor_map(text: str) -> TensorMap:
    data = bytes.fromhex(text)
    if (
        len(data) != SIZE
        or (map := TensorMap.decoded(data)) is None
        or map.element_type >= len(ELEMENT_TYPES)
    ):
        raise ValueError("a tensor map is damaged")
    return map
