"""Reads the arguments of a C call, and the memory that they point to."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from inspect import signature
from itertools import islice
from typing import Annotated, Any, TypeAlias

from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.core.findings import Dim3

Int: TypeAlias = Annotated[int, "32 bits"]
"""A C `int` or enum, whose register has junk in its upper half. A plain `int` is a pointer or a size."""
Long: TypeAlias = Annotated[int, "64 bits, with a sign"]
Extent: TypeAlias = Annotated[list[int], "a cudaExtent"]
PitchedPointer: TypeAlias = Annotated[list[int], "a cudaPitchedPtr"]

_LARGE_STRUCTS: dict[Any, int] = {Extent: 3, PitchedPointer: 4}
"""How many words those have that a call takes by value, and that are too large for registers."""
_REGISTERS = 6
"""On x86-64, the words after these are those on the stack."""
_IS_ARM = platform.machine() == "aarch64"

_READERS: dict[Any, Callable[[Iterator[int]], Any]] = {
    int: next,
    Int: lambda words: ctypes.c_int32(next(words)).value,
    Long: lambda words: ctypes.c_int64(next(words)).value,
    Dim3: lambda words: (*reversed(divmod(next(words), 1 << 32)), next(words) % (1 << 32)),
}


def arguments_for(method: Callable[..., Any], words: Sequence[int]) -> list[Any]:
    """A method need not name the arguments after the last one that it uses."""
    remaining, stack = iter(words), iter(words[_REGISTERS:])

    def read(type: Any) -> Any:
        if not (count := _LARGE_STRUCTS.get(type)):
            return _READERS[type](remaining)
        # arm64 passes the address of a copy in the struct's place, and x86-64 puts it on the stack.
        return at(ctypes.c_uint64 * count, next(remaining))[:] if _IS_ARM else list(islice(stack, count))

    return list(map(read, _types(method.__func__)))  # type: ignore[attr-defined]


@cache
def _types(function: Callable[..., Any]) -> list[Any]:
    _, *parameters = signature(function).parameters.values()
    return [each.annotation for each in parameters]


def at(type: Any, address: int) -> Any:
    """The value of a ctypes type that a pointer leads to."""
    if not is_mapped(address, ctypes.sizeof(type)):
        raise Failure(Status.cudaErrorInvalidValue, f"it gets the pointer {address:#x}, which leads nowhere")
    return type.from_address(address)


def put(address: int, value: int) -> None:
    """Stores a pointer, a handle or a size."""
    at(ctypes.c_uint64, address).value = value


def put_int(address: int, value: int) -> None:
    at(ctypes.c_int32, address).value = value


def is_mapped(address: int, size: int) -> bool:
    """Whether both ends can be read. The kernel answers with an error where we would crash."""
    libc, file = _probe()
    ends = (address, address + size - 1) if size else ()
    return all(
        libc.pwrite(file, ctypes.c_void_p(end), ctypes.c_size_t(1), ctypes.c_long(0)) == 1 for end in ends
    )


@cache
def _probe() -> tuple[ctypes.CDLL, int]:
    return ctypes.CDLL(None), os.memfd_create("kbench-probe")


_objects: list[object] = []


def new_handle() -> int:
    """A real address, so that it equals no handle of another library's."""
    _objects.append(made := ctypes.c_char())
    return ctypes.addressof(made)


@cache
def c_string(text: bytes) -> int:
    """The address of a copy that lasts."""
    _objects.append(made := ctypes.create_string_buffer(text))
    return ctypes.addressof(made)
