"""What each operation means when nothing is rounded, as a table of rules that emit LLVM IR.

Rules work on `long double`, which holds every float and every 64-bit integer exactly.
"""

import math
import operator
from collections.abc import Callable
from inspect import signature
from typing import Any

from kbench.emulator.native.functions import emitted_call, native
from kbench.emulator.native.pointers import Array, real
from kbench.emulator.native.values import BUILDER, EXTENDED, Value, external, select

Rule = Callable[..., Any]


def _c(name: str, *arguments: Any) -> Any:
    """Call a function of the C library."""
    return Value(external(f"{name}l", EXTENDED.llvm(), *(real(x).llvm for x in arguments)), EXTENDED)


def _unary(name: str) -> Rule:
    return lambda x: _c(name, x)


def _binary(name: str) -> Rule:
    return lambda x, y: _c(name, x, y)


def magnitude(x: Any) -> Any:
    return select(x < 0, -x, x)


def square_root(x: Any) -> Any:
    return _c("sqrt", x)


def _pi() -> Any:
    return _c("acos", -1)


@native
def _inverse_erfc(y: float) -> float:
    """By bisection, which is slow but needs no table of coefficients."""
    if not (y > 0 and y < 2):
        return math.inf if y == 0 else -math.inf if y == 2 else math.nan
    middle = 0.0
    step = 64.0
    while step > 1e-30 and _c("erfc", middle) != y:
        middle += step if _c("erfc", middle) > y else -step
        step /= 2
    return middle


def _inverse_erf(x: Any) -> Any:
    rough = emitted_call(_inverse_erfc, 1 - x)
    # `1 - x` loses the digits of a small `x`. One of Newton's steps restores them.
    better = rough - (_c("erf", rough) - x) * _c("sqrt", _pi()) / 2 * _c("exp", rough * rough)
    return select(magnitude(x) < 0.5, better, rough)


_IN_C = "exp exp2 exp10 expm1 log log2 log10 log1p cbrt round erf erfc lgamma tgamma"
_TRIGONOMETRIC = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"

FUNCTIONS: dict[str, Rule] = {
    **{name: _unary(name) for name in f"{_IN_C} {_TRIGONOMETRIC}".split()},
    **{name: _binary(name) for name in ("pow", "atan2", "hypot", "fmod")},
    "rsqrt": lambda x: 1 / _c("sqrt", x),
    "rcbrt": lambda x: 1 / _c("cbrt", x),
    "sinpi": lambda x: _c("sin", _pi() * x),
    "cospi": lambda x: _c("cos", _pi() * x),
    "erfinv": _inverse_erf,
    "normcdf": lambda x: _c("erfc", -x / _c("sqrt", 2)) / 2,
    "normcdfinv": lambda x: -_c("sqrt", 2) * emitted_call(_inverse_erfc, 2 * x),
    "rhypot": lambda x, y: 1 / _c("hypot", x, y),
}
"""CUDA's functions that do tricks with bits inside, so that each is recorded and recomputed as a whole."""

RELATIONS: dict[str, Rule] = {
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    "ne": lambda a, b: (a < b) | (a > b),
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}

_RULES: dict[str, Rule] = {
    **FUNCTIONS,
    **RELATIONS,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: _unary(name) for name in ("sqrt", "rint", "trunc", "floor", "ceil")},
    "same": lambda x: x,
    "abs": magnitude,
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "rcp": lambda x: 1 / x,
    "min": lambda a, b: select((a <= b) | (b != b), a, b),
    "max": lambda a, b: select((a >= b) | (b != b), a, b),
    "minimum": lambda a, b: select((a <= b) | (a != a), a, b),
    "maximum": lambda a, b: select((a >= b) | (a != a), a, b),
    "copysign": lambda sign, x: _c("copysign", x, sign),
    # It gives a NaN for a negative base, in any precision.
    "fast_pow": lambda x, y: _c("exp2", y * _c("log2", x)),
}

NUMBERS = {name: number for number, name in enumerate(("", "mma", *_RULES))}
"""What native code calls each rule. 0 is for an operation that has no meaning but on bits."""
SAME, MATRIX_PRODUCT = NUMBERS["same"], NUMBERS["mma"]
RELU, SATURATE, NEGATE = 1, 2, 3
"""What may then be done to a rule's result."""


def _by_table(number: Any, values: Any) -> Any:
    builder = BUILDER.get()
    start, end = builder.block, builder.append_basic_block()
    switch = builder.switch(number.llvm, end)
    builder.position_at_end(end)
    result = builder.phi(EXTENDED.llvm())
    with builder.goto_block(start):
        result.add_incoming(real(math.nan).llvm, start)
    for name, rule in _RULES.items():
        block = builder.append_basic_block()
        switch.add_case(NUMBERS[name], block)
        builder.position_at_end(block)
        operands = (values.element(index).load() for index in range(len(signature(rule).parameters)))
        result.add_incoming(real(rule(*operands)).llvm, block)
        builder.branch(end)
    builder.position_at_end(end)
    return Value(result, EXTENDED)


@native
def applied(rule: int, clamp: int, values: Array[float], count: int) -> float:
    result = values[0]
    if rule == MATRIX_PRODUCT:
        for term in range(count // 2):
            result += values[2 * term + 1] * values[2 * term + 2]
    else:
        result = _by_table(rule, values)
    if clamp == RELU:
        return 0.0 if result < 0 else result
    if clamp == SATURATE:
        return 1.0 if result > 1 else result if result > 0 else 0.0
    return -result if clamp == NEGATE else result
