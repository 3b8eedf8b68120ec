"""The formats in which bits stand for a number."""

import math
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kbench.core.job import View
from kbench.core.wording import element
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.device.outputs import pages_of, pieces
from kbench.ptx.symbols import Type
from kbench.replay.naming import member_at, spot

Number: TypeAlias = float | int | bool


class Format(IntEnum):
    UNSIGNED = 0
    SIGNED = auto()
    TRUTH = auto()
    ADDRESS = auto()
    E4M3 = auto()
    E5M2 = auto()
    F16 = auto()
    BF16 = auto()
    F32 = auto()
    F64 = auto()


FIRST_FLOAT = Format.E4M3
FLOATS: dict[Format, np.dtype[Any]] = {
    Format.E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    Format.E5M2: np.dtype(ml_dtypes.float8_e5m2),
    Format.F16: np.dtype(np.float16),
    Format.BF16: np.dtype(ml_dtypes.bfloat16),
    Format.F32: np.dtype(np.float32),
    Format.F64: np.dtype(np.float64),
}
_WRAPPED = {
    "__half": Format.F16,
    "__half2": Format.F16,
    "__nv_bfloat16": Format.BF16,
    "__nv_bfloat162": Format.BF16,
    "__nv_fp8_e4m3": Format.E4M3,
    "__nv_fp8_e5m2": Format.E5M2,
}
_BY_KIND = {
    "bool": Format.TRUTH,
    "signed": Format.SIGNED,
    "unsigned": Format.UNSIGNED,
    "pointer": Format.ADDRESS,
}

Scalar: TypeAlias = tuple[Format, int]
"""A format and its size in bytes."""


def scalar_of_type(kind: Type) -> Scalar | None:
    """The one kind of number that a C++ type is made of, if there is only one."""
    if wrapped := _WRAPPED.get(kind.name.rpartition(" ")[2]):
        return wrapped, FLOATS[wrapped].itemsize
    if kind.kind == "float":
        return {2: Format.F16, 4: Format.F32}.get(kind.size, Format.F64), kind.size
    if kind.kind in _BY_KIND:
        return (_BY_KIND[kind.kind], kind.size) if 0 < kind.size <= 8 else None
    parts = [kind.element] if kind.element else [member for _, _, member in kind.members]
    return _only({scalar_of_type(part) for part in parts})


def scalar_of_dtype(dtype: np.dtype[Any]) -> Scalar | None:
    if dtype.fields or dtype.subdtype:
        parts = [field[0] for field in dtype.fields.values()] if dtype.fields else [dtype.base]
        return _only({scalar_of_dtype(part) for part in parts})
    real = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    plain = {"b": Format.TRUTH, "i": Format.SIGNED}.get(dtype.kind, Format.UNSIGNED)
    form = next((form for form, known in FLOATS.items() if known == real), plain)
    return (form, real.itemsize) if real.itemsize in (1, 2, 4, 8) else None


def scalar_of_area(loaded: LoadedLaunch, area: Area) -> Scalar | None:
    if area.extent:
        return scalar_of_type(area.extent.type) if area.extent.type else None
    return _only({scalar_of_dtype(view.dtype) for view in loaded.views.of(loaded.buffer_of(area))})


def _only(scalars: set[Scalar | None]) -> Scalar | None:
    return scalars.pop() if len(scalars) == 1 else None


def named_number(
    loaded: LoadedLaunch, area: Area, offset: int, size: int, pcs: Sequence[int] = ()
) -> tuple[str, Format | None]:
    """What to call some bytes of memory, such as `tile[2].x`, and their format if they are one number."""
    kind = area.extent.type if area.extent else None
    if kind is None or not 0 <= offset < area.size:
        found = spot(loaded, area, offset, pcs)
        path, dtype = _field_at(*found.record, size) if found.record else ("", None)
        scalar = scalar_of_dtype(dtype) if dtype is not None and path else scalar_of_area(loaded, area)
        return found.element + path, scalar[0] if scalar and scalar[1] == size else None
    path, kind = member_at(kind, offset, size)
    scalar = scalar_of_type(kind)
    return spot(loaded, area, 0).array + path, scalar[0] if scalar and scalar[1] == size else None


def _field_at(dtype: np.dtype[Any], offset: int, size: int) -> tuple[str, np.dtype[Any]]:
    """Like `member_at`, for an element of an argument."""
    if dtype.kind == "c" and 2 * size == dtype.itemsize:
        return ".imag" if offset else ".real", dtype
    for name, (member, start, *_) in (dtype.fields or {}).items():
        position, inside = divmod(offset - start, member.base.itemsize or 1)
        if 0 <= position < math.prod(member.shape) and inside + size <= member.base.itemsize:
            rest, innermost = _field_at(member.base, inside, size)
            index = tuple(map(int, np.unravel_index(position, member.shape)))
            return f".{element(name, index)}{rest}", innermost
    return "", dtype


def decoded(bits: int, size: int, form: int) -> Number:
    bits &= (1 << 8 * size) - 1
    if form >= FIRST_FLOAT:
        return float(np.array(bits, f"u{size}").view(FLOATS[Format(form)]))
    if form == Format.SIGNED:
        return int.from_bytes(bits.to_bytes(size, "little"), "little", signed=True)
    return bool(bits) if form == Format.TRUTH else bits


def decoded_floats(records: NDArray[Any]) -> NDArray[np.float64]:
    """The values of records that have `bits` and a `format`, with 0 for those that are no floats."""
    values = np.zeros(len(records))
    formats = np.ascontiguousarray(records["format"])
    with np.errstate(invalid="ignore"):
        for form, dtype in FLOATS.items():
            chosen = formats == form
            values[chosen] = records["bits"][chosen].astype(f"u{dtype.itemsize}").view(dtype)
    return values


def touched_elements(
    view: View, touched: NDArray[np.uint8], pages: NDArray[np.bool_] | None = None
) -> NDArray[np.intp]:
    """The flat indices of the elements of which any byte is marked in `touched`, a shadow of their buffer.

    `pages` says which pages have any mark, so that the rest of a huge buffer need not be read.
    """
    word = math.gcd(view.dtype.itemsize, 8)
    shape, strides = (*view.shape, view.dtype.itemsize // word), (*view.strides, word)
    marks: Any = np.ndarray(shape, f"u{word}", touched, view.offset, strides)
    found = [
        flat.start + np.flatnonzero(marks[region].any(-1))
        for region, flat, span in pieces(view)
        if pages is None or pages[pages_of(span)].any()
    ]
    return np.concatenate([np.zeros(0, np.intp), *found])


def brief(value: Number | complex) -> str:
    """Short enough for a sentence."""
    if not isinstance(value, float | complex):
        return str(value).lower()
    return f"{value:.2g}" if value and not 1e-9 < abs(value) < 1e15 else f"{value:.7g}"
