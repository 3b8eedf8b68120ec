"""How an operand lies in global memory, and whether a copy engine can fetch it."""

import math

from kbench.compiler.dtypes import HALVES
from kbench.compiler.ir.expressions import ZERO, Expr, Load, Var, subexpressions, variables
from kbench.compiler.ir.indices import Ranges, bounds, linear, simplified, stride
from kbench.compiler.ir.tiles import Window
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.tensor_maps import MOST_DIMENSIONS


def inner_axis(value: Expr, summed: Var, other: Var) -> Var:
    """The axis to lay along a tile's rows: that along which the largest array in `value` is contiguous.

    The tensor cores transpose only 16-bit elements, so for others it is the summed axis.
    """
    loads = [each for each in subexpressions(value) if isinstance(each, Load) and each.index]
    largest = max(loads, key=lambda load: load.buffer.size, default=None)
    is_across = largest is not None and stride(simplified(largest.offset, {}), other) == 1
    return other if is_across and value.dtype in HALVES else summed


def window_of(value: Expr, outer: Var, inner: Var, ranges: Ranges) -> Window | None:
    if not isinstance(value, Load) or value.buffer.space != "global":
        return None
    form = linear(simplified(value.offset, ranges))
    stack = [term for term in form.terms if term not in (inner, outer)]
    if form.terms.get(inner) != 1 or outer not in form.terms or len(stack) + 2 > MOST_DIMENSIONS:
        return None
    if any(variables(term) & {inner, outer} or bounds(term, ranges)[0] < 0 for term in stack):
        return None
    ends = [bounds(term, ranges)[1] for term in (inner, outer, *stack)]
    strides = tuple(form.terms[term] for term in (outer, *stack))
    vector = ACCESS_BYTES // value.dtype.itemsize
    if math.inf in ends or any(each < 0 or each % vector for each in (form.constant, *strides)):
        return None
    starts, rest = [0] * len(ends), form.constant
    for axis, step in sorted(enumerate((1, *strides)), key=lambda each: -each[1]):
        starts[axis], rest = divmod(rest, step)
    shape = tuple(start + int(end) + 1 for start, end in zip(starts, ends, strict=True))
    corner = tuple(at + start for at, start in zip((ZERO, ZERO, *stack), starts, strict=True))
    return Window(value.buffer, shape, strides, corner)
