"""What an OpenCL driver tells of its device and of a kernel's parameters."""

import re
from dataclasses import dataclass, replace

import numpy as np

from kbench.backends.binding.datatypes import scalar_type
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Dim3
from kbench.core.module import Parameter
from kbench.core.types import VOID, Type

SCALARS = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "long": "i8",
    "ulong": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}
_OPAQUE = re.compile(r"image[123]d(?:_array|_buffer|_msaa|_depth)*_t|sampler_t|queue_t|pipe\b.*")
_BUILT_IN = re.compile(rf"({'|'.join(SCALARS)})(\d*)")


@dataclass(frozen=True, slots=True)
class EntryInfo:
    parameters: tuple[tuple[str, str, bool], ...]
    """The name and type of each, and whether it is `__local`."""
    static_shared: int
    required_block: Dim3 | None


def opencl_parameter(kernel: str, name: str, spelled: str, is_local: bool) -> Parameter:
    """A typedef or a struct has no type or size here, since a driver gives only its name."""
    if _OPAQUE.fullmatch(spelled):
        raise UnsupportedError(f"{kernel}: '{name}' is {spelled}, which kbench cannot pass. Use a buffer.")
    type = _built_in(spelled.rstrip("* ").replace("unsigned ", "u"))
    if spelled.endswith("*"):
        type = Type("pointer", spelled, 8, type or VOID)
    return Parameter(name, type, type.size if type else None, spelled, is_local)


def _built_in(spelled: str) -> Type | None:
    if not (match := _BUILT_IN.fullmatch(spelled)):
        return None
    lane = replace(scalar_type(np.dtype(SCALARS[match[1]])), name=match[1])
    if not match[2]:
        return lane
    lanes = int(match[2])
    return Type(
        "array", spelled, lane.size * (4 if lanes == 3 else lanes), lane, (4 if lanes == 3 else lanes,)
    )
