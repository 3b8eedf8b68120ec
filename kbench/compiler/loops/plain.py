"""Runs a user's function as a reference: in float64 throughout, and without printing."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kbench.compiler.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, DType
from kbench.compiler.front_end import definition, function_name
from kbench.compiler.tracing.recorder import is_library
from kbench.core.errors import Error
from kbench.core.findings import Origin
from kbench.core.python_files import file_name

_ALLOCATORS = "empty zeros ones full empty_like zeros_like ones_like full_like".split()  # noqa: SIM905
_NARROW = (*HALVES, FLOAT32)
_LIBRARIES = ("numpy", "kbench", "scipy", "torch", "jax")


def helper_function(value: Any) -> FunctionType | None:
    """The user's own Python function behind `value`, if there is one. Another kernel counts."""
    function = getattr(value, "loops", None) if type(value).__module__.startswith("kbench.") else value
    if not isinstance(function, FunctionType) or str(function.__module__).split(".")[0] in _LIBRARIES:
        return None
    return function


@dataclass(frozen=True, slots=True)
class PlainPython:
    """A loop kernel's own reference."""

    function: Callable[..., Any]
    narrowest: DType = FLOAT64

    def __call__(self, *args: Any) -> Any:
        # As plain arrays: simulated rounding error cannot follow scalars, and only slows them down.
        plain = [np.asarray(each) if isinstance(each, np.ndarray) else each for each in args]
        try:
            return Widener(casts_too=False, narrowest=self.narrowest).value(self.function)(*plain)
        except Exception as error:
            frames = [each for each in traceback.walk_tb(error.__traceback__) if not is_library(each[0])]
            frame, line = frames[-1] if frames else (None, 0)
            place = Origin(file_name(frame.f_code.co_filename), line) if frame else definition(self.function)
            raise Error(
                f"{place}: {function_name(self.function)} raised {type(error).__name__} as plain Python: "
                f"{error}. That is its reference, so repair the line or pass reference=."
            ) from error


class Widener:
    """Copies a function and its helpers, so that they see other values behind `print` and NumPy's names.

    Redirecting the standard output instead would also silence other threads.
    """

    def __init__(self, *, casts_too: bool, narrowest: DType = FLOAT64) -> None:
        """`casts_too` keeps the function from rounding on purpose, which would make it a staircase."""
        self._casts_too, self._narrowest = casts_too, narrowest
        self._copies: dict[FunctionType, FunctionType] = {}
        self.avoided: set[DType] = set()
        """The narrow types that the function has asked for so far."""

    def value(self, value: Any) -> Any:
        if value is np:
            return _Numpy(self.value)
        if isinstance(value, functools.partial):
            keywords = {name: self.value(each) for name, each in value.keywords.items()}
            return functools.partial(self.value(value.func), *map(self.value, value.args), **keywords)
        if callable(value) and (helper := helper_function(value)):
            return self._copies.get(helper) or self._copy(helper)
        if any(value is getattr(np, name) for name in _ALLOCATORS):
            return functools.partial(
                _allocate, self._narrowest, getattr(np, value.__name__.replace("empty", "zeros"))
            )
        if self._casts_too and value is np.finfo:
            return lambda dtype: np.finfo(getattr(dtype, "original", dtype))
        if self._casts_too and any(value is each.type for each in _NARROW):
            self.avoided.add(np.dtype(value))
            return _WideType(value)
        if self._casts_too and isinstance(value, str | np.dtype) and str(value) in map(str, _NARROW):
            self.avoided.add(np.dtype(value))
            return "float64"
        if self._casts_too and inspect.iscode(value):
            return value.replace(co_consts=tuple(map(self.value, value.co_consts)))
        return value

    def _copy(self, function: FunctionType) -> FunctionType:
        names = {"print": lambda *values, **options: None, **function.__globals__}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = self._copies[function] = FunctionType(self.value(function.__code__), names, closure=cells)
        copy.__defaults__ = tuple(map(self.value, function.__defaults__ or ()))
        copy.__kwdefaults__ = {name: self.value(v) for name, v in (function.__kwdefaults__ or {}).items()}
        for name in _names_in(function.__code__) & function.__globals__.keys():
            names[name] = self.value(names[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                cell.cell_contents = self.value(original.cell_contents)
        return copy


def _names_in(code: Any) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if inspect.iscode(each)))


class _WideType:
    """Stands for a type such as np.float32, both as a dtype and as a conversion."""

    dtype = FLOAT64

    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, value: Any) -> Any:
        return np.float64(value)


class _Numpy(ModuleType):
    def __init__(self, change: Callable[[Any], Any]) -> None:
        super().__init__("numpy")
        self._change = change

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = self._change(getattr(np, name))
        return value


def _allocate(narrowest: DType, allocator: Callable[..., Any], *args: Any, **options: Any) -> Any:
    array = allocator(*args, **options)
    return array.astype(narrowest) if array.dtype in FLOATS and array.itemsize < narrowest.itemsize else array
