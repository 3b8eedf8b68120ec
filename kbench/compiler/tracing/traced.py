"""The placeholder for an array during tracing. NumPy dispatches every call on it to this class."""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kbench.compiler.dtypes import BOOL, DType, as_scalar
from kbench.compiler.graph.nodes import Node
from kbench.compiler.tracing.elementwise import Operand, apply_operator, apply_ufunc, cast, embed, where
from kbench.compiler.tracing.indexing import broadcast, index_arrays, is_basic, take_item, with_item
from kbench.compiler.tracing.recorder import record, refusal
from kbench.compiler.tracing.reductions import matmul, reduce

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For a NumPy function, what traces it. The modules `functions` and `shorthands` fill it."""

_METHODS = """
    sum prod max min mean var std argmax argmin any all clip round dot take swapaxes squeeze ravel
    repeat diagonal trace conj conjugate
"""
_UFUNC_REDUCTIONS = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}
# A result with no axes can be a 0-d array or a scalar. The first set always returns an array, and the second
# returns one if it was given one.
_MAKE_ARRAYS = {
    np.zeros_like, np.ones_like, np.empty_like, np.full_like,
    np.where, np.select, np.copy, np.broadcast_to, np.tensordot, np.roll, np.tile,
}  # fmt: skip
_KEEP_ARRAYS = {np.reshape, np.squeeze, np.transpose, np.moveaxis, np.astype, np.real}
_SEE_DOCS = "docs/how-to/builder.md lists what it can, and the rest can be written as loops in a @kb.kernel"


class Traced(NDArrayOperatorsMixin):
    def __init__(self, node: Node, weak: bool = False, is_array: bool = False) -> None:
        self._node = node
        self.is_array = is_array or bool(node.shape)
        """This matters for `+=`, which updates an array in place (even a 0-d one) but rebinds a scalar."""
        self.weak = weak
        """It stands for a Python number."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees, so that the function takes the branches that it takes in NumPy."""
        if self.weak:
            return type(as_scalar(0, self.dtype))
        return np.ndarray if self.is_array else self.dtype.type

    @property
    def node(self) -> Node:
        """What the array holds now."""
        return self._node

    def overwrite(self, node: Node) -> None:
        self._node = node

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.__array_function__(
            np.reshape, (), (self, shape[0] if len(shape) == 1 else shape), options
        )

    def copy(self, order: str = "C") -> "Traced":
        return Traced(self.node, is_array=self.is_array)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order=order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def astype(self, dtype: Any, *, copy: bool = True, **options: Any) -> "Traced":
        np.zeros(0, self.dtype).astype(dtype, **options)
        if not copy and self.dtype == dtype:
            return self
        return Traced(cast(self.node, np.dtype(dtype)), is_array=self.is_array)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            function = getattr(np, name)
            if isinstance(function, np.ufunc):
                return partial(function, self)
            return lambda *args, **kwargs: self.__array_function__(function, (), (self, *args), kwargs)
        if name == "real":
            return self
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise refusal(f"kbench cannot build an array's .{name}", _SEE_DOCS)
        raise AttributeError(f"an array has no attribute {name!r}")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        items = _key(key)
        if is_basic(items) and (take_item(self.node, items).shape or any(item is ... for item in items)):
            return View(
                self, lambda node: take_item(node, items), lambda node, new: with_item(node, items, new)
            )
        return Traced(take_item(self.node, items))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.overwrite(with_item(self.node, _key(key), node_of(value)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            raise refusal(f"kbench cannot build np.{function.__name__}", _SEE_DOCS)
        out = kwargs.pop("out", None)
        if kwargs.get("order") == "C":
            del kwargs["order"]
        try:
            call = inspect.signature(FUNCTIONS[function]).bind(*args, **kwargs)
        except TypeError as error:
            raise refusal(f"kbench cannot build this np.{function.__name__}: {error}", _SEE_DOCS) from None
        result = FUNCTIONS[function](*args, **kwargs)
        if isinstance(result, Traced) and not result.shape:
            result.is_array = function in _MAKE_ARRAYS or (
                function in _KEEP_ARRAYS and isinstance(call.args[0], np.ndarray)
            )
        return result if out is None else _written(out, result.node)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (out,) = kwargs.pop("out", [None])[:1]
        if method == "at" and ufunc is np.add and isinstance(inputs[0], Traced):
            return inputs[0].add_at(*inputs[1:])
        if method == "outer":
            first, second = (Traced(node_of(each)) for each in inputs)
            return ufunc(first[(..., *[None] * second.ndim)], second, out=out, **kwargs)
        if method == "__call__" and out is not None and "where" in kwargs:
            mask = cast(node_of(kwargs.pop("where")), BOOL)
            result = _fitted(ufunc(*inputs, **kwargs).node, out)
            return _written(out, where(mask, (result, False), operand(out)))
        if ufunc is np.divmod and out is None and not kwargs:
            return inputs[0] // inputs[1], inputs[0] % inputs[1]
        if method == "reduce" and ufunc in _UFUNC_REDUCTIONS and kwargs.keys() <= {"axis", "keepdims"}:
            axis, keepdims = kwargs.get("axis", 0), kwargs.get("keepdims", False)
            result = reduce(_UFUNC_REDUCTIONS[ufunc], node_of(inputs[0]), axis, keepdims)
        elif method != "__call__" or kwargs:
            what = f"np.{ufunc.__name__}" + (
                f" with {next(iter(kwargs))}=" if method == "__call__" else f".{method}"
            )
            raise refusal(f"kbench cannot build {what}", _SEE_DOCS)
        elif ufunc is np.matmul:
            result = matmul(*map(node_of, inputs))
        elif ufunc is np.vecdot:
            rows, columns = (Traced(node_of(each)) for each in inputs)
            result = (rows[..., None, :] @ columns[..., None])[..., 0, 0].node
        elif _stays_python(inputs):
            return Traced(apply_operator(ufunc, *map(node_of, inputs)), weak=True)
        else:
            result = apply_ufunc(ufunc, *map(operand, inputs))
        if out is None or (isinstance(out, Traced) and not out.is_array):
            return Traced(result)
        return _written(out, result)

    def add_at(self, key: Any, values: Any) -> None:
        items = _key(key)
        if any(item is ... or isinstance(item, slice | None) for item in items):
            raise refusal("kbench cannot build np.add.at with slices", "Index the leading axes with arrays")
        indices = index_arrays(items, self.shape[: len(items)])
        spread = broadcast(cast(node_of(values), self.dtype), indices[0].shape + self.shape[len(items) :])
        if not spread.size:
            return
        sums = record("scatter_add", self.dtype, self.shape, spread, *indices)
        blank = self.node.op == "constant" and self.node.detail == 0
        self.overwrite(sums if blank else apply_ufunc(np.add, (self.node, False), (sums, False)))

    def __bool__(self) -> NoReturn:
        raise refusal(
            "a Python `if`, `while`, `and`, `or`, `min` or `max` depends on a value "
            "that only the kernel will know",
            "Use np.where, & and |, np.minimum and np.maximum, or write a @kb.kernel",
        )

    def __index__(self) -> NoReturn:
        raise refusal(
            "a Python number is needed here, but only the kernel will know this value",
            "Use NumPy's functions in place of math's, and bind sizes and axes with functools.partial",
        )

    __int__ = __float__ = __complex__ = __index__

    def __round__(self, digits: int | None = None) -> NoReturn:
        raise refusal("kbench cannot build Python's round", "Use np.round")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise refusal(
            "a traced value cannot become, index or be written into an ordinary array",
            f"{_MAKE_IT_TRACED}. Convert with .astype, and join a list with np.stack",
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


_MAKE_IT_TRACED = (
    "Leave out np.array and np.asarray, pass tables as arguments, and allocate with np.zeros_like"
)


class View(Traced):
    """An array that shares its elements with another, so that each sees what is written to the other."""

    def __init__(
        self, base: Traced, derive: Callable[[Node], Node], update: Callable[[Node, Node], Node] | None
    ) -> None:
        self._base = base if base.is_array else Traced(base.node)  # NumPy copies a scalar to view it.
        self._seen, self._derive, self._update = base.node, derive, update
        super().__init__(derive(self._seen), is_array=True)

    @property
    def node(self) -> Node:
        if self._base.node is not self._seen:
            if self._update is None:
                raise refusal("this array is a view of one that has changed since", "Make it from a .copy()")
            self._seen = self._base.node
            self._node = self._derive(self._seen)
        return self._node

    def overwrite(self, node: Node) -> None:
        if self._update is None:
            raise refusal("kbench can write only through slices and transposes", "Write to a .copy()")
        self._base.overwrite(self._update(self._base.node, node))


def read_only(base: Traced, view: Traced) -> View:
    """Mark `view` as sharing its elements with `base`, as in NumPy.

    Writes that would reveal that are refused.
    """
    return View(base, lambda _: view.node, None)


def _fitted(result: Node, out: Any) -> Node:
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot write {result.dtype} into an array of {out.dtype}")
    return broadcast(cast(result, out.dtype), out.shape)


def _written(out: Any, result: Node) -> Traced:
    if not isinstance(out, Traced):
        raise refusal("a traced value cannot be written into an ordinary array", _MAKE_IT_TRACED)
    out.overwrite(_fitted(result, out))
    return out


def operand(value: Any) -> Operand:
    if isinstance(value, Traced):
        return value.node, value.weak
    return embed(value), type(value) in (bool, int, float)


def node_of(value: Any) -> Node:
    return operand(value)[0]


def last_node(value: object) -> Node | None:
    """What a traced value held when it was last used. Unlike `node_of`, this records nothing."""
    return value._node if isinstance(value, Traced) else None


def _key(key: Any) -> list[Any]:
    return [
        item.node if isinstance(item, Traced) else item for item in (key if isinstance(key, tuple) else [key])
    ]


def _stays_python(inputs: tuple[Any, ...]) -> bool:
    """Whether this is an operator between Python numbers. A call of the ufunc would give a NumPy scalar."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and frame.f_back.f_back
    by_operator = frame.f_back.f_back.f_globals.get("__name__") == NDArrayOperatorsMixin.__module__
    return by_operator and all(
        e.weak if isinstance(e, Traced) else type(e) in (bool, int, float) for e in inputs
    )
