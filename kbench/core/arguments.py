"""The arguments of a run: the marks that users put on them, and the snapshot that a run keeps."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import ml_dtypes  # noqa: F401  (gives NumPy the names "bfloat16" and "float8_...")
import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import Error
from kbench.core.memory import Buffer
from kbench.core.tensor_maps import TensorMap
from kbench.core.view import View


@dataclass(frozen=True, slots=True)
class Out:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class InOut:
    array: Any


@dataclass(frozen=True, slots=True)
class Local:
    size: int
    """In bytes."""


def out(shape: int | tuple[int, ...], dtype: Any) -> Out:
    """A pure output, which starts uninitialised. `dtype` may be NumPy's or PyTorch's."""
    return Out(_extents("kb.out", shape), as_dtype(dtype))


def inout(array: Any) -> InOut:
    """An array that the kernel updates in place. The kernel gets a copy, so `array` never changes."""
    return InOut(array)


def local(shape: int | tuple[int, ...], dtype: Any) -> Local:
    """Work-group memory for a `__local` parameter of an OpenCL kernel."""
    return Local(int(np.prod(_extents("kb.local", shape))) * as_dtype(dtype).itemsize)


def as_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype)
    try:
        return np.dtype(name.removeprefix("torch.") if name.startswith("torch.") else dtype)
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{dtype!r} is not a dtype. Pass one such as np.float32 or 'bfloat16'.") from None


def _extents(caller: str, shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise Error(f"{caller} takes a shape, such as x.shape or (4, 32), not {shape!r}.") from None
    if any(extent < 0 for extent in extents):
        raise Error(f"{caller} got the shape {extents}. No extent may be negative.")
    try:
        np.broadcast_to(False, extents)
    except ValueError:
        raise Error(
            f"{caller} got {extents}, a shape that no array can have. "
            "Keep to 64 axes, with extents that multiply to less than 2^63."
        ) from None
    return extents


@dataclass(frozen=True, slots=True)
class Array:
    """An array argument, whose bytes lie in one of a snapshot's buffers."""

    role: Literal["in", "out", "inout"]
    view: View


@dataclass(frozen=True, slots=True)
class Packed:
    """A parameter as a captured program laid it out."""

    data: bytes
    pointers: Mapping[int, Any] = field(default_factory=dict)
    """For an offset into `data`, the `Array` whose address belongs there."""


@dataclass(frozen=True, slots=True)
class Mapped:
    """A tensor map over an array."""

    array: Any
    """As the user gave it, and in a snapshot an `Array`."""
    map: TensorMap
    """Its address is 0, since only a backend knows the array's."""


@dataclass(frozen=True, slots=True)
class Omitted:
    """Stands for a parameter that the user left at its default."""

    name: str
    default: "Argument"


Argument: TypeAlias = (
    "Array | Local | Mapped | Omitted | Packed | np.generic | bool | int | float | complex | str"
    " | tuple[Argument, ...] | dict[str, Argument] | None"
)


@dataclass(frozen=True, slots=True, eq=False)
class Arguments:
    """The arguments as they were when `kb.run` was called. Plain data, which knows nothing of the kernel."""

    buffers: tuple[Buffer, ...]
    values: tuple[Argument, ...]
    symbols: Mapping[str, Argument] = field(default_factory=dict)

    def arrays(self) -> Iterator[Array]:
        """Every array, those within structs and symbols too."""
        return arrays_in((*self.values, *self.symbols.values()))

    def contents(self, array: Array) -> NDArray[Any]:
        """What an input or an in-place output held before the run. Read-only."""
        memory = self.buffers[array.view.buffer].contents
        assert memory is not None
        return array.view.of(memory)

    def given(self) -> tuple[Any, ...]:
        """The positional arguments, as `kb.run` takes them."""

        def marked(array: Array) -> Any:
            if array.role == "out":
                return Out(array.view.shape, array.view.dtype)
            return InOut(self.contents(array)) if array.role == "inout" else self.contents(array)

        return tuple(map_arrays(value, marked) for value in self.values)

    def given_symbols(self) -> dict[str, Any]:
        return {name: map_arrays(value, self.contents) for name, value in self.symbols.items()}


def arrays_in(argument: Argument) -> Iterator[Array]:
    if isinstance(argument, Array):
        yield argument
    elif isinstance(argument, Mapped):
        yield argument.array
    elif isinstance(argument, Packed):
        yield from argument.pointers.values()
    elif isinstance(argument, tuple | dict):
        for member in argument.values() if isinstance(argument, dict) else argument:
            yield from arrays_in(member)


def map_arrays(argument: Argument, change: Callable[[Array], Any]) -> Any:
    if isinstance(argument, Array):
        return change(argument)
    if isinstance(argument, Mapped):
        return Mapped(change(argument.array), argument.map)
    if isinstance(argument, Packed):
        return Packed(argument.data, {offset: change(each) for offset, each in argument.pointers.items()})
    if isinstance(argument, tuple):
        return tuple(map_arrays(member, change) for member in argument)
    if isinstance(argument, dict):
        return {name: map_arrays(member, change) for name, member in argument.items()}
    return argument
