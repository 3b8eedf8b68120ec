"""The structs that describe a launch to cudaLaunchKernelExC and to cuLaunchKernelEx."""

import ctypes
from typing import Any

from kbench.core.findings import Dim3

_COOPERATIVE, _CLUSTER = 2, 4  # Each a cudaLaunchAttributeID.
Triple = ctypes.c_uint32 * 3


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("_", ctypes.c_int), ("value", ctypes.c_uint32 * 16))


class Configuration(ctypes.Structure):
    @property
    def cluster(self) -> Dim3 | None:
        """A shape of zeros counts as none."""
        x, y, z = self._value(_CLUSTER)
        return (x, y, z) if x or y or z else None

    @property
    def is_cooperative(self) -> bool:
        return bool(self._value(_COOPERATIVE)[0])

    def _value(self, id: int) -> list[int]:
        attributes = self.attributes[: self.count] if self.count else ()
        return next((each.value[:3] for each in attributes if each.id == id), [0, 0, 0])


def _fields(shared: Any) -> tuple[tuple[str, Any], ...]:
    return (
        *(("grid", Triple), ("block", Triple), ("shared", shared), ("stream", ctypes.c_size_t)),
        *(("attributes", ctypes.POINTER(_Attribute)), ("count", ctypes.c_uint)),
    )


class RuntimeConfiguration(Configuration):
    _fields_ = _fields(ctypes.c_size_t)


class DriverConfiguration(Configuration):
    _fields_ = _fields(ctypes.c_uint32)
