"""Small kernels that stand for a library's copies, casts and sums, so that the emulator can follow them.

A thread makes one element of the target. Every instruction counts as the host line that called the library.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from kbench.core.arithmetic import ceil_div
from kbench.core.findings import Origin
from kbench.core.job import Launch, Value, View
from kbench.core.module import CUDA, Module
from kbench.core.ptx import Ptx
from kbench.core.python_files import line_text
from kbench.frontends.modules import ptx_module

_THREADS = 128
_FLOATS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}

_KERNEL = """\
.version 8.0
.target sm_90
.address_size 64
.file 1 "host"
.visible .entry copy(.param .u64 target, .param .u64 source)
{{
.reg .pred %p;
.reg .b16 %value16, %result16;
.reg .b32 %id, %value32, %result32, %sum32;
.reg .b64 %element, %term, %rest, %place, %to, %from, %at, %value64, %result64, %sum64;
.loc 1 {line} 0
mov.u32 %id, %ctaid.x;
mul.wide.u32 %element, %id, {threads};
mov.u32 %id, %tid.x;
cvt.u64.u32 %rest, %id;
add.s64 %element, %element, %rest;
setp.ge.u64 %p, %element, {count};
@%p bra END;
ld.param.u64 %to, [target];
ld.param.u64 %from, [source];
{body}
END:
ret;
}}
"""


def can_follow(target: View, source: View) -> bool:
    """Whether there is a kernel that makes `target` of `source`, whose last axes may be summed over."""
    if source.shape[: len(target.shape)] != target.shape or 0 in source.shape:
        return False
    if {target.dtype.name, source.dtype.name} <= _FLOATS.keys():
        return True
    is_plain = target.dtype == source.dtype and target.dtype.itemsize in (1, 2, 4, 8)
    return source.shape == target.shape and (is_plain or {target.dtype.kind, source.dtype.kind} <= {"i", "u"})


def copy_launch(operation: str, origin: Origin, target: View, source: View) -> Launch:
    count = math.prod(target.shape)
    body = "\n".join(_body(target, source))
    code = _KERNEL.format(line=origin.line, threads=_THREADS, count=count, body=body)
    return Launch(
        _module(operation, origin, line_text(origin), code),
        "copy",
        (ceil_div(count, _THREADS), 1, 1),
        (_THREADS, 1, 1),
        0,
        tuple(Value(bytes(8), {0: view}) for view in (target, source)),
        number=-1,
        origin=origin,
        views=(target, source),
        operation=operation,
    )


@lru_cache(maxsize=32)
def _module(operation: str, origin: Origin, text: str, code: str) -> Module:
    sources = {origin.file: "\n" * (origin.line - 1) + text}
    ptx = Ptx(code, f"<{operation}>", {"host": origin.file}, sources, {operation: "copy"})
    return ptx_module(operation, origin.file, CUDA, ptx, [operation], ())


def _body(target: View, source: View) -> Iterator[str]:
    axes = len(target.shape)
    yield from _advance("%to", "%element", target.shape, target.strides)
    yield from _advance("%from", "%element", target.shape, source.strides[:axes])
    if source.shape == target.shape:
        value, dtype = _register("value", source.dtype), source.dtype
        yield f"ld.global.b{8 * dtype.itemsize} {value}, [%from];"
    else:
        # As the libraries do, it sums narrow floats in float32.
        dtype = np.dtype(np.float64 if np.float64 in (source.dtype, target.dtype) else np.float32)
        value = _register("sum", dtype)
        yield from (
            f"mov.b{8 * dtype.itemsize} {value}, 0;",
            "mov.u64 %term, 0;",
            "NEXT:",
            "mov.u64 %at, %from;",
        )
        yield from _advance("%at", "%term", source.shape[axes:], source.strides[axes:])
        yield f"ld.global.b{8 * source.dtype.itemsize} {_register('value', source.dtype)}, [%at];"
        yield from _convert(dtype, _register("value", source.dtype), source.dtype)
        yield f"add.rn.{_type(dtype)} {value}, {value}, {_register('result', dtype)};"
        yield "add.s64 %term, %term, 1;"
        yield from (f"setp.lt.u64 %p, %term, {math.prod(source.shape[axes:])};", "@%p bra NEXT;")
    yield from _convert(target.dtype, value, dtype)
    yield f"st.global.b{8 * target.dtype.itemsize} [%to], {_register('result', target.dtype)};"


def _advance(pointer: str, flat: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Iterator[str]:
    """Move a pointer from the first element of an array to the one at a flat index."""
    yield f"mov.u64 %rest, {flat};"
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        yield f"rem.u64 %place, %rest, {extent};"
        yield f"div.u64 %rest, %rest, {extent};"
        yield f"mad.lo.s64 {pointer}, %place, {stride}, {pointer};"


def _convert(wanted: np.dtype[Any], value: str, given: np.dtype[Any]) -> Iterator[str]:
    """Put `value` in the result register of another type."""
    result, single = _register("result", wanted), np.dtype(np.float32)
    if wanted == given:
        yield f"mov.b{max(8 * given.itemsize, 16)} {result}, {value};"
    elif given.kind in "iu" or single in (wanted, given):
        rounding = ".rn" if given.kind not in "iu" and wanted.itemsize < given.itemsize else ""
        yield f"cvt{rounding}.{_type(wanted)}.{_type(given)} {result}, {value};"
    else:
        yield from _convert(single, value, given)
        yield from _convert(wanted, _register("result", single), single)


def _register(name: str, dtype: np.dtype[Any]) -> str:
    return f"%{name}{max(8 * dtype.itemsize, 16)}"


def _type(dtype: np.dtype[Any]) -> str:
    return _FLOATS.get(dtype.name) or f"{'s' if dtype.kind == 'i' else 'u'}{8 * dtype.itemsize}"
