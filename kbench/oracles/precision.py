"""The precision that a kernel computes in, as its arrays and its code show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kbench.core.comparison import float_info, is_floating, members
from kbench.core.job import Job
from kbench.core.module import Module
from kbench.core.ptx import Ptx
from kbench.ptx.parser import parse
from kbench.ptx.syntax import Function, Symbol

FLOAT32 = 2.0**-24

# TF32 operands are often truncated, not rounded. So is the sum of a `wgmma` on 8-bit floats.
_NARROW = {"bf16": 2.0**-8, "tf32": 2.0**-10, "f16": 2.0**-11, "short sum": 2.0**-13}
_ARITHMETIC = ("add", "sub", "mul", "fma", "ex2", "tanh", "atom", "red")
_MATRIX_PRODUCTS = ("mma", "wmma", "wgmma")


@dataclass(frozen=True, slots=True)
class Precision:
    """The unit roundoffs of arithmetic in general, and of the additions within a sum."""

    work: float
    accumulate: float


def roundoff(dtype: np.dtype[Any]) -> float:
    """The largest relative error of rounding to `dtype`."""
    return float(float_info(dtype).eps) / 2


def precision_of(job: Job) -> Precision:
    """Sums are taken to be in float32, unless all of a kernel's floating arrays are float64."""
    dtypes = [member.dtype for view in job.views for member in members(np.empty(0, view.dtype))]
    arrays = [roundoff(dtype) for dtype in dtypes if is_floating(dtype)]
    accumulate = min(max(arrays, default=FLOAT32), FLOAT32)
    scratch = [view for view in job.made if view not in job.outputs]
    handed_on = [roundoff(view.dtype) for view in scratch if is_floating(view.dtype)]
    arithmetic = [_narrowest_arithmetic(launch.module, launch.entry, dtypes) for launch in job.launches]
    return Precision(max([accumulate, *arithmetic, *handed_on]), accumulate)


def _narrowest_arithmetic(module: Module, entry: str, dtypes: list[np.dtype[Any]]) -> float:
    if module.opencl:
        # Generic code enables half even when it is built for float.
        uses_half = np.float16 in dtypes and re.search(r"cl_khr_fp16\s*:\s*enable", module.opencl.text)
        return 2.0**-11 if uses_half else 0.0
    return _narrowest_in(module.ptx, entry) if module.ptx else 0.0


@lru_cache(maxsize=32)
def _narrowest_in(ptx: Ptx, entry: str) -> float:
    """A product of narrow matrices is exact, unless the kernel rounds its factors or its sums."""
    rounded, multiplied, converted = set[str](), set[str](), set[str]()
    for opcode in _opcodes_from(parse(ptx).functions, entry):
        name, *words = opcode.replace("x2", "").replace("x4", "").split(".")
        types = [word for word in words if word in _NARROW or word in ("f32", "f64")]
        if opcode.partition(".")[0] in _ARITHMETIC:
            rounded.update(types)
        elif name == "cvt":
            converted.update(types[:1])
        elif name in _MATRIX_PRODUCTS and "load" not in words and "store" not in words:
            rounded.update(types[:1], {"tf32"}.intersection(types))
            multiplied.update(types)
            if name == "wgmma" and {"e4m3", "e5m2"}.intersection(words):
                rounded.add("short sum")
    return max((_NARROW.get(name, 0.0) for name in rounded | (multiplied & converted)), default=0.0)


def _opcodes_from(functions: Mapping[str, Function], entry: str) -> set[str]:
    """Those of an entry point and of every function that it names."""
    opcodes, seen, pending = set[str](), {entry}, [entry]
    while pending:
        for instruction in functions[pending.pop()].body or ():
            opcodes.add(instruction.opcode)
            names = {each.name for each in instruction.operands if isinstance(each, Symbol)}
            pending += (new := (names & functions.keys()) - seen)
            seen |= new
    return opcodes
