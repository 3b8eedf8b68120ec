"""What CUDA's calls do for CuPy and for Numba alike: memory, copies, streams and events."""

import itertools
import sys
import time
from types import FrameType
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

from kbench.capturing.device import device
from kbench.capturing.memory import Allocation

Kind: TypeAlias = Literal["device", "pinned", "managed"]

_kinds: WeakKeyDictionary[Allocation, Kind] = WeakKeyDictionary()
_handles = itertools.count(0x7C0_0000_0000, 16)
_recorded_at: dict[int, float] = {}


def calling_function(packages: tuple[str, ...]) -> FrameType | None:
    """The frame of the function of these packages that the user called, unless it is compiled code."""
    frame, found = sys._getframe(1), None
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in packages and not frame.f_code.co_name.startswith(("_", "<")):
            found = frame
        elif package not in (*packages, "kbench", "contextlib", "numpy"):
            break
        frame = frame.f_back  # type: ignore[assignment]
    return found


def allocate(size: int, name: str, kind: Kind) -> int:
    # The host writes pinned memory unseen, and mostly does so at once.
    address = device().allocate(size, name, is_set=kind == "pinned")
    _kinds[device().memory.find(address)] = kind  # type: ignore[index]
    if kind != "device":
        device().note_host_access()
    return address


def free(address: int, name: str) -> None:
    """Both libraries put off the real free, which would wait for the device, so this orders nothing."""
    device().free(address, name=name)


def pin(address: int, size: int, name: str) -> None:
    _kinds[device().adopt(address, size, name)] = "pinned"
    device().note_host_access()


def unpin(address: int) -> None:
    if allocation := device().memory.find(address):
        device().memory.forget(allocation)


def kind_of(address: int) -> Kind | None:
    """None for the host's ordinary memory."""
    allocation = device().memory.find(address)
    return _kinds.get(allocation, "device") if allocation else None


def copy(target: int, source: int, size: int, name: str, stream: int | None) -> None:
    """With no `stream` it is a synchronous call. So is, in CUDA, any copy to memory that is not pinned."""
    device().copy(target, source, size, name, stream=stream or 0)
    is_within_device = kind_of(target) == kind_of(source) == "device"
    if kind_of(target) is None or (stream is None and not is_within_device):
        device().streams.synchronize(stream or 0)


def create_stream(is_blocking: bool) -> int:
    device().streams.create(stream := next(_handles), is_blocking)
    return stream


def create_event() -> int:
    return next(_handles)


def record_event(event: int, stream: int) -> None:
    device().streams.record(event, stream)
    _recorded_at[event] = time.perf_counter()


def destroy_event(event: int) -> None:
    _recorded_at.pop(event, None)


def milliseconds_between(start: int, end: int) -> float:
    """The time that the emulator took. It is never 0, since programs divide by it."""
    return max(1000 * (_recorded_at.get(end, 0) - _recorded_at.get(start, 0)), 0.001)
