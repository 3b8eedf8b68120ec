"""Makes a `Call` of one of CuPy's launches. It reads none of the device's memory."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

from kbench.backends.binding.datatypes import scalar_dtype, wanted_dtype
from kbench.capturing.calls import Call, Described, Tensor
from kbench.capturing.cupy.modules import Code
from kbench.core.errors import Error
from kbench.core.findings import Dim3
from kbench.core.module import Parameter
from kbench.core.wording import counted, number


def tensor_of(array: Any) -> Tensor:
    return Tensor(array.data.ptr, array.dtype, array.shape, array.strides)


class Entry:
    """One kernel of a module."""

    def __init__(self, code: Code, lowered: str) -> None:
        module = code.module(lowered)
        signature = module.signatures[module.name]
        # An ElementwiseKernel's array `x` is the parameter `_raw_x`.
        parameters = tuple(
            replace(each, name=each.name.removeprefix("_raw_")) for each in signature.parameters
        )
        self.code, self.kernel = code, code.kernel(module.name)
        self.signature = replace(signature, parameters=parameters)
        self.module = replace(module, signatures={module.name: self.signature})

    def raw_parameters(self, pointers: int, given: Sequence[Any] | None) -> list[bytes]:
        """From the table that `cuLaunchKernel` gets. `given` are the arguments in Python, if known."""
        parameters = self.signature.parameters
        if given is not None and len(given) < len(parameters):
            raise Error(
                f"{self.module.name} takes {counted(len(parameters), 'argument')} "
                f"({', '.join(each.name for each in parameters)}), and was given {len(given)}."
            )
        table = (ctypes.c_void_p * len(parameters)).from_address(pointers) if parameters else ()
        return [
            ctypes.string_at(place, each.size or 0) for place, each in zip(table, parameters, strict=True)
        ]

    def call(
        self, raw: Sequence[bytes], given: Sequence[Any], grid: Dim3, block: Dim3, shared: int, stream: int
    ) -> Call:
        """`given` has a `Tensor` in the place of each argument that was an array. It may be empty."""
        parameters: list[Tensor | Described | bytes] = list(raw)
        for place, (data, each) in enumerate(zip(raw, given, strict=False)):
            if isinstance(each, Tensor) and len(data) >= 8:
                parameters[place] = Described(each, data[8:]) if data[8:] else each
        return Call(
            kernel=self.kernel,
            module=self.module,
            parameters=tuple(parameters),
            grid=grid,
            block=block,
            shared=shared,
            stream=stream,
        )

    def misreadings(self, raw: Sequence[bytes], given: Sequence[Any]) -> Iterator[str]:
        """CuPy converts no argument of a raw kernel, so the kernel may read one as another type."""
        for parameter, data, each in zip(self.signature.parameters, raw, given, strict=False):
            if sentence := _misreading(parameter, data, each):
                yield sentence


def with_tensors(arguments: Sequence[Any]) -> list[Any]:
    return [tensor_of(each) if isinstance(each, cupy.ndarray) else each for each in arguments]


def _misreading(parameter: Parameter, data: bytes, given: Any) -> str | None:
    if (type := parameter.type) is None:
        return None
    declared = f"'{parameter.name}' is {type.name}, but"
    if isinstance(given, Tensor) and type.kind == "pointer" and type.element:
        wanted = wanted_dtype(type.element, given.dtype)
        return None if wanted is None else f"{declared} its array has {given.dtype}: make that {wanted}."
    dtype = scalar_dtype(type)
    if dtype is None or not isinstance(given, int | float | np.integer | np.floating):
        return None
    with np.errstate(all="ignore"):
        passed, got = np.asarray(given), np.frombuffer(data, dtype)[0]
        if passed.nbytes >= dtype.itemsize and passed.astype(dtype).tobytes() == data:
            return None
    read = number(got) if passed.nbytes >= dtype.itemsize else "bytes that nobody set"
    cure = f"pass np.{dtype}({given})"
    return f"{declared} CuPy passes {given} as {passed.dtype}, so the kernel gets {read}: {cure}."
