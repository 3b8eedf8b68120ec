"""`printf`, served by Python."""

import ctypes
import re
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from kbench.core.faults import Space
from kbench.emulator.device.launch import SLOT_BYTES, LoadedLaunch
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.state.code import WINDOW_SHIFT
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.structs import Block, Machine, Warp

PRINT_LIMIT = 1 << 20
"""Characters kept of a run's output: as many bytes as CUDA's own buffer holds."""

_LONGEST_STRING = 1 << 16
_ARGUMENT_BYTES = 32 * 8
"""A device takes at most 32 arguments."""
_CONVERSION = re.compile(
    rb"%([-+ #0]*+)(\*|\d{0,18})(?:\.(\*|\d{0,18}))?(hh|h|ll|l|z|j|t)?([diouxXeEfFgGaAcsp%])"
)
_NARROW = (None, "h", "hh")
"""The length modifiers of the integers that are passed as an `int`."""

Reader = Callable[[int], bytes]


def bytes_at(read: Reader, address: int) -> bytes:
    return read(address).partition(b"\0")[0]


def string_at(read: Reader, address: int) -> str:
    return bytes_at(read, address).decode(errors="replace")


def reader(loaded: LoadedLaunch, machine: Machine | None = None, lane: int = 0) -> Reader:
    """Reads from an address to the end of its region. Shared and local memory need the running `machine`."""

    def read(address: int) -> bytes:
        area = next((a for a in loaded.areas if a.start >> WINDOW_SHIFT == address >> WINDOW_SHIFT), None)
        if area is None or not 0 <= (offset := address - area.start) < area.size:
            return b""
        size = min(area.size - offset, _LONGEST_STRING)
        if area.memory:
            return area.memory.read(offset, size)
        if machine is None or area.extent is None:
            return b""
        arena = Block.at(machine.block).shared if area.space == Space.SHARED else Warp.at(machine.warp).local
        place = area.extent.base + area.extent.lane_stride * lane + offset
        return ctypes.string_at(Arena.at(arena).data + place, size)

    return read


def register_value(warp: Warp, register: Reg, lane: int) -> int:
    word = ctypes.c_uint64 if register.wide else ctypes.c_uint32
    return word.from_address(
        warp.registers + register.number // 2 * SLOT_BYTES + lane * ctypes.sizeof(word)
    ).value


class Printer:
    """What a job has printed."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= PRINT_LIMIT

    def print(self, loaded: LoadedLaunch, machine: Machine, sources: tuple[Reg, ...]) -> None:
        """For the lanes that have stopped the machine."""
        texts = []
        for lane in range(0 if self.is_full else 32):
            if machine.status_lanes >> lane & 1:
                read, warp = reader(loaded, machine, lane), Warp.at(machine.warp)
                template, arguments = (register_value(warp, source, lane) for source in sources)
                texts.append(formatted(bytes_at(read, template), read(arguments)[:_ARGUMENT_BYTES], read))
        self.texts += texts
        # Even an empty line counts, so that a million of them cannot keep Python busy.
        self._size += max(sum(map(len, texts)), len(texts))
        machine.muted = self.is_full


def formatted(template: bytes, arguments: bytes, read: Reader) -> str:
    """Arguments lie in order, each aligned to its size. A conversion that has none left stays as it is."""
    position = 0

    def take(code: str, size: int) -> Any:
        nonlocal position
        position = -(-position // size) * size + size
        return struct.unpack_from(f"<{code}", arguments, position - size)[0]

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, conversion = (
            None if part is None else part.decode() for part in match.groups()
        )
        assert conversion is not None
        if conversion == "%":
            return b"%"
        try:
            least = take("i", 4) if width == "*" else int(width or 0)
            most = take("i", 4) if precision == "*" else -1 if precision is None else int(precision or 0)
            if conversion == "s":
                value: Any = bytes_at(read, take("Q", 8))
            elif conversion in "eEfFgGaA":
                value = ctypes.c_double(take("d", 8))
            elif conversion == "p" or (length not in _NARROW and conversion != "c"):
                value = ctypes.c_int64(take("q", 8))
            else:
                value = ctypes.c_int32(take("i", 4))
        except struct.error:
            return match.group()
        size = (length or "" if length in _NARROW else "ll") if conversion in "diouxX" else ""
        return _snprintf(f"%{flags}*.*{size}{conversion}", _capped(least), _capped(most), value)

    return _CONVERSION.sub(convert, template).decode(errors="replace")


def _snprintf(specification: str, width: int, precision: int, value: Any) -> bytes:
    """CUDA, too, leaves the formatting to the host's C library."""
    size = _libc().snprintf(None, ctypes.c_size_t(0), specification.encode(), width, precision, value)
    text = ctypes.create_string_buffer(size + 1)
    _libc().snprintf(text, ctypes.c_size_t(size + 1), specification.encode(), width, precision, value)
    return text.raw[:size]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _capped(number: int) -> int:
    return max(-_LONGEST_STRING, min(number, _LONGEST_STRING))
