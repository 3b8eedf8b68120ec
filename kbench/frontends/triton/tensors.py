"""The tensors that Triton and the user's heuristics, hooks and grids get in place of a run's arrays."""

import math
import sys
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arguments import Arguments, Array, Mapped
from kbench.core.errors import Error
from kbench.core.job import ALLOCATION_ALIGNMENT
from kbench.core.memory import Buffer, Bytes, reserved
from kbench.frontends.triton.descriptors import descriptor_fields, descriptor_of

# What a pure output holds when a hook sees it. This is a NaN in every floating type of 16 bits or more.
_UNWRITTEN = 0xFFF5

_NEEDS_NO_VALUES = {
    *("data_ptr", "device", "dim", "dtype", "element_size", "is_contiguous", "is_floating_point", "ndim"),
    *("nelement", "numel", "shape", "size", "storage_offset", "stride", "__len__"),
}
_AS_IN_NUMPY = ("all", "any", "item", "max", "min", "sum", "tolist")


class Tensors:
    """Makes tensors over private memory, with the strides, alignment and aliasing of the arguments.

    Most kernels' Python asks only for shapes and types, so a buffer is copied when its values are first used.
    """

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._memory = [_aligned_like(buffer) for buffer in arguments.buffers]
        self._copied: set[int] = set()
        self._made: list[tuple[Any, Array]] = []

    def tensor(self, array: Array) -> Any:
        elements = array.view.of(self._memory[array.view.buffer])
        made = _torch_tensor(elements) if _suits_torch(elements) else NumPyTensor(elements)
        made.fetch_values = lambda: self._copy(array.view.buffer)
        self._made.append((made, array))
        return made

    def array(self, tensor: Any) -> Array | None:
        """The argument that `tensor` stands for."""
        return next((array for made, array in self._made if made is tensor), None)

    def written(self) -> dict[int, Buffer]:
        """The buffers that were changed through their tensors, by number."""
        changed = {}
        for number in sorted(self._copied):
            buffer = self._arguments.buffers[number]
            now = [part.of(self._memory[number]) for part in buffer.parts]
            if not all(map(np.array_equal, now, _initial(buffer))):
                changed[number] = buffer.filled(now)
        return changed

    def is_written_in_part(self, output: Array) -> bool:
        number, width = output.view.buffer, output.view.dtype.itemsize
        if number not in self._copied:
            return False
        # A single byte may equal its half of the pattern by chance.
        width = max(width, 2)
        (initial,) = _initial(self._arguments.buffers[number])
        same = self._memory[number][: initial.size] == initial
        untouched = same[: same.size - same.size % width].reshape(-1, width).all(1)
        return bool(untouched.any() and not untouched.all())

    def _copy(self, number: int) -> None:
        if number not in self._copied:
            self._copied.add(number)
            buffer = self._arguments.buffers[number]
            for part, data in zip(buffer.parts, _initial(buffer), strict=True):
                part.of(self._memory[number])[...] = data


def python_value(value: Any, tensors: Tensors, is_gluon: bool = False) -> Any:
    """An argument as one would pass it to Triton."""
    if type(value) is tuple:
        return tuple(python_value(member, tensors, is_gluon) for member in value)
    if isinstance(value, dict):
        return _with_fields({name: python_value(member, tensors, is_gluon) for name, member in value.items()})
    if isinstance(value, Mapped):
        return _with_fields(descriptor_fields(tensors.tensor(value.array), value.map, is_gluon))
    if isinstance(value, Array):
        return tensors.tensor(value)
    return value.item() if isinstance(value, np.generic) else value


def _with_fields(fields: dict[str, Any]) -> Any:
    """A dict stands for a tensor descriptor if it has the fields of one, and else for a named tuple."""
    is_descriptor = {"base", "block_shape"} <= fields.keys()
    try:
        return descriptor_of(fields) if is_descriptor else namedtuple("Fields", fields)(**fields)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        wanted = "tensor descriptor" if is_descriptor else "named tuple"
        raise Error(f"Triton can make no {wanted} of {', '.join(fields)}: {error}") from None


def _aligned_like(buffer: Buffer) -> Bytes:
    # A spare byte keeps the address of an empty array, which NumPy would otherwise reset.
    skew = buffer.skew % ALLOCATION_ALIGNMENT
    return reserved(skew + buffer.size + 1, np.uint8)[skew : skew + max(buffer.size, 1)]


def _initial(buffer: Buffer) -> list[Bytes]:
    if buffer.contents is not None:
        return buffer.packed()
    return [np.full(buffer.size // 2 + 1, _UNWRITTEN, np.uint16).view(np.uint8)[: buffer.size]]


def _suits_torch(elements: NDArray[Any]) -> bool:
    """Code that names a dtype or a function of PyTorch has imported it, so kbench never needs to."""
    torch = sys.modules.get("torch")
    has_dtype = torch is not None and isinstance(getattr(torch, elements.dtype.name, None), torch.dtype)
    return has_dtype and all(stride >= 0 and stride % elements.itemsize == 0 for stride in elements.strides)


def _torch_tensor(elements: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    # PyTorch takes no bfloat16 or float8 from NumPy, so the elements cross over as plain bits.
    is_builtin = elements.dtype.type.__module__ == "numpy"
    plain = torch.from_numpy(elements if is_builtin else elements.view(f"i{elements.itemsize}"))
    return plain.view(getattr(torch, elements.dtype.name)).as_subclass(_torch_class())


@cache
def _torch_class() -> type:
    import torch
    from torch.utils._pytree import tree_leaves

    class Tensor(torch.Tensor):  # type: ignore[misc]
        is_cuda = True

        @classmethod
        def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            is_property = function.__name__ == "__get__"
            if (
                getattr(function.__self__ if is_property else function, "__name__", "")
                not in _NEEDS_NO_VALUES
            ):
                for each in tree_leaves((args, kwargs)):
                    if isinstance(each, cls):
                        each.fetch_values()
            return torch.Tensor.__torch_function__(function, (), args, kwargs)

    return Tensor


class NumPyTensor:
    """The commonest parts of `torch.Tensor`, for use without PyTorch or where it cannot hold the array."""

    is_cuda = True
    fetch_values: Callable[[], None]

    def __init__(self, elements: NDArray[Any]) -> None:
        self._elements = elements
        self.shape, self.ndim = elements.shape, elements.ndim

    @property
    def dtype(self) -> Any:
        """PyTorch's, from the moment that a heuristic imports it."""
        return getattr(sys.modules.get("torch"), self._elements.dtype.name, self._elements.dtype)

    def data_ptr(self) -> int:
        return int(self._elements.ctypes.data)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(stride // self.element_size() for stride in self._elements.strides)
        return strides if dim is None else strides[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self._elements.itemsize

    def is_contiguous(self) -> bool:
        return self._elements.flags.c_contiguous

    def numpy(self) -> NDArray[Any]:
        self.fetch_values()
        return self._elements

    def copy_(self, values: Any) -> "NumPyTensor":
        self[...] = values
        return self

    fill_ = copy_

    def zero_(self) -> "NumPyTensor":
        return self.fill_(0)

    def add_(self, values: Any) -> "NumPyTensor":
        return self.copy_(self.numpy() + values)

    def mul_(self, values: Any) -> "NumPyTensor":
        return self.copy_(self.numpy() * values)

    def __len__(self) -> int:
        return len(self._elements)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        found = self.numpy()[index]
        if not isinstance(found, np.ndarray):
            return found
        part = NumPyTensor(found)
        part.fetch_values = self.fetch_values
        return part

    def __setitem__(self, index: Any, values: Any) -> None:
        self.numpy()[index] = values

    def __getattr__(self, name: str) -> Any:
        if name in _AS_IN_NUMPY:
            # With an axis, `max` and `min` return other things than NumPy's.
            return lambda: getattr(self.numpy(), name)()
        raise AttributeError(
            f"a NumPy array stands in for this tensor, and has no '{name}'. "
            "For real tensors, import torch before the run, and pass arrays with no negative strides"
        )
