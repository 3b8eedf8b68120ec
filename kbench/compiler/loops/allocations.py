"""The calls with which a kernel makes its arrays."""

import ast
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kbench.compiler.dtypes import SUPPORTED
from kbench.compiler.loops.ranges import grouped, ndrange
from kbench.compiler.loops.scope import Array, Scope
from kbench.compiler.loops.source import Block, located, mark_parallel, refusal
from kbench.compiler.loops.trees import assign, load

FIXED_CURE = "Take it from an array's shape, or bind the argument with functools.partial"

# Each maps the call's arguments to (source array or None, shape, dtype, fill value).
_FORMS: dict[Any, Callable[..., tuple[Any, Any, Any, Any]]] = {
    np.empty: lambda shape, dtype=None: (None, shape, dtype, None),
    np.zeros: lambda shape, dtype=None: (None, shape, dtype, 0),
    np.ones: lambda shape, dtype=None: (None, shape, dtype, 1),
    np.full: lambda shape, fill_value, dtype=None: (None, shape, dtype, fill_value),
    np.empty_like: lambda a, dtype=None, *, shape=None: (a, shape, dtype, None),
    np.zeros_like: lambda a, dtype=None, *, shape=None: (a, shape, dtype, 0),
    np.ones_like: lambda a, dtype=None, *, shape=None: (a, shape, dtype, 1),
    np.full_like: lambda a, fill_value, dtype=None, *, shape=None: (a, shape, dtype, fill_value),
    np.copy: lambda a: (a, None, None, ...),
}
ALLOCATORS = tuple(_FORMS)


def allocation(
    wanted: str, call: ast.expr, scope: Scope, *, outermost: bool
) -> tuple[ast.Name, Block] | None:
    """If `call` allocates an array, return its name and an equivalent np.zeros or np.empty and loop."""
    if not isinstance(call, ast.Call):
        return None
    function, args = scope.resolve(call.func), call.args
    match call.func:
        case ast.Attribute(ast.Name(name) as copied, "copy") if name in scope.arrays:
            function, args = np.copy, [copied, *args]
    if not any(function is each for each in ALLOCATORS):
        return None
    if not outermost:
        cause = "an array cannot be allocated inside a loop or a branch"
        raise refusal(call, cause, "Use scalars, or allocate it at the top with a row for each iteration")
    try:
        like, shape, dtype, contents = _FORMS[function](*args, **{str(k.arg): k.value for k in call.keywords})
    except TypeError:
        usage = f"np.{function.__name__}{inspect.signature(_FORMS[function])}"
        raise refusal(call, "a kernel cannot allocate with these arguments", f"Write {usage}") from None
    if function is np.full and dtype is None:
        dtype = ast.Constant(np.asarray(_known(contents, scope, "type")).dtype.name)
    is_zero = contents == 0 or (isinstance(contents, ast.Constant) and bool(contents.value == 0))
    array = _describe(call, scope, like, shape, dtype, is_zero)
    is_free = wanted in scope.taken and wanted not in scope.arrays and wanted not in scope.arguments
    name = wanted if is_free and wanted != "result" else scope.taken.fresh(wanted)
    scope.arrays[name] = array
    maker = _spelled(scope, "zeros", np.zeros) if is_zero else _spelled(scope, "empty", np.empty)
    statements: Block = [assign(name, _parsed(f"{maker}({array.shape}, {array.dtype.name!r})").value, call)]
    if contents is not None and not is_zero:
        index = scope.taken.fresh("I")
        indices = (
            f"{_spelled(scope, 'grouped', grouped)}({_spelled(scope, 'ndrange', ndrange)}(*{array.shape}))"
        )
        loop = _parsed(f"for {index} in {indices}: {name}[{index}] = 1")
        if contents != 1:
            element = ast.Subscript(like, ast.Name(index, ast.Load()), ast.Load())
            loop.body[0].value = element if contents is ... else contents
        mark_parallel(loop)
        statements.append(located(loop, call))
    return load(name, call), statements


def _describe(call: ast.Call, scope: Scope, like: Any, shape: Any, dtype: Any, zeroed: bool) -> Array:
    model = np.empty(()) if like is None else _known(like, scope, "shape")
    extents, kind = (
        None if n is None else _known(n, scope, what) for n, what in ((shape, "shape"), (dtype, "type"))
    )
    try:
        array = Array(
            np.broadcast_shapes(model.shape if extents is None else extents),
            np.dtype(model.dtype if kind is None else kind),
            zeroed,
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise refusal(call, f"this allocates no array: {error}", "Give a shape and a dtype") from None
    if array.dtype not in SUPPORTED:
        cure = "Use bool, an integer or a real floating-point type"
        raise refusal(call, f"kbench cannot compute with {array.dtype}", cure)
    return array


def _known(node: ast.expr, scope: Scope, what: str) -> Any:
    if scope.is_known(node):
        # The expression needs an array's contents, which are unknown at compile time.
        with contextlib.suppress(TypeError, AttributeError):
            return scope.evaluate(node)
    raise refusal(node, f"an array's {what} must be known when the kernel is built", FIXED_CURE)


def _parsed(text: str) -> Any:
    return ast.parse(text).body[0]


def _spelled(scope: Scope, wanted: str, function: Any) -> str:
    """A name under which the kernel can call `function`."""
    for name, value in scope.outside.items():
        if value is function:
            return name
        if inspect.ismodule(value) and getattr(value, wanted, None) is function:
            return f"{name}.{wanted}"
    name = scope.taken.fresh(wanted)
    scope.outside[name] = function
    return name
