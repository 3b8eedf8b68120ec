"""Calls Triton's own launcher, up to the point at which it would hand the kernel to a GPU."""

import copy
import inspect
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from kbench.core.arguments import Argument, Arguments, Mapped, Omitted
from kbench.core.device import Limits
from kbench.core.errors import Error, UnsupportedError
from kbench.frontends.triton.architectures import AMPERE, FOR_E4M3, default_architecture
from kbench.frontends.triton.decorators import Decorated, Decorators, supplied_names, tuned_names
from kbench.frontends.triton.driver import showing, targeting
from kbench.frontends.triton.functions import is_gluon, texts_of
from kbench.frontends.triton.parameters import SCALARS, flattened, scalar
from kbench.frontends.triton.refusals import compile_error, hook_error, wants_e4m3
from kbench.frontends.triton.tensors import Tensors, python_value


@dataclass(frozen=True, slots=True)
class Launch:
    """All that Triton's launcher had decided when it was stopped."""

    binary: Any
    seconds: float
    values: dict[str, Any]
    """Every parameter's value, as a grid function gets them."""
    config: dict[str, Any]
    """The values of the autotuner's configuration."""
    tensors: Tensors

    def parameters(self) -> dict[str, Argument]:
        """What is left to pass to the compiled kernel."""
        source = self.binary.src
        return {
            name: _argument(f"{name} of {source.name}", kind, value, self.tensors)
            for name, kind, value in flattened(self.binary, self.values)
        }


def launch(
    function: Any,
    decorators: Decorators,
    defines: Mapping[str, Any],
    types: Mapping[str, str],
    arguments: Arguments,
    architecture: int | None,
) -> Launch:
    """With no `architecture`, each configuration gets the one that it needs."""
    values = _matched(function, arguments.values, defines, supplied_names(decorators))
    typed = copy.copy(function)
    typed.params = [_typed(each, values.get(each.name), types.get(each.name)) for each in function.params]
    with showing(texts_of(function)):
        try:
            return _first_that_fits(typed, decorators, defines, values, arguments, architecture)
        except Error as error:
            if architecture not in (None, AMPERE) or not wants_e4m3(error):
                raise
        return _first_that_fits(typed, decorators, defines, values, arguments, FOR_E4M3)


def _first_that_fits(
    function: Any,
    decorators: Decorators,
    defines: Mapping[str, Any],
    values: Mapping[str, Any],
    arguments: Arguments,
    architecture: int | None,
) -> Launch:
    """Skip the configurations that the autotuner would. If none is left, the first one's fault stands."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import PTXASError

    from kbench.frontends.triton.stand_in import StandInDriver

    rejected: list[Launch | Error] = []
    for position in count():
        tensors, compiler = Tensors(arguments), _Compiler(function, architecture)
        given = {name: python_value(value, tensors, is_gluon(function)) for name, value in values.items()}
        positional, keywords = _split(function, given, tuned_names(decorators))
        try:
            with targeting(StandInDriver(architecture or AMPERE)):
                kernel = Decorated(compiler, decorators, defines, position)
                kernel.run(*positional, grid=None, warmup=False, **keywords)
        except Error as error:
            if not isinstance(error.__cause__, CompileTimeAssertionFailure | PTXASError):
                raise
            rejected.append(error)
        except Exception as error:
            raise hook_error(error, function) from error
        else:
            made = Launch(compiler.binary, compiler.seconds, compiler.values, kernel.chosen, tensors)
            if made.binary.metadata.shared <= Limits().shared:
                return made
            rejected.append(made)
        if len(rejected) >= kernel.candidates:
            break
    if isinstance(rejected[0], Error):
        raise rejected[0]
    return rejected[0]


class _Compiler:
    """Takes the jit function's place within its decorators. It compiles a copy, and launches nothing."""

    binary: Any
    seconds: float
    values: dict[str, Any]

    def __init__(self, function: Any, architecture: int | None) -> None:
        self._architecture = architecture
        self.arg_names = function.arg_names
        self.fn = copy.copy(function)
        self.fn.device_caches = defaultdict(self.fn.create_binder)
        self.fn.pre_run_hooks = []
        self._hooks = function.pre_run_hooks

    def run(self, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        import triton

        from kbench.frontends.triton.stand_in import StandInDriver

        function = self.fn
        for hook in self._hooks:
            hook(*args, **keywords)
        self.values = _bound(function, args, keywords)
        # Triton warns of a change to come unless this is spelled out.
        keywords.setdefault("enable_fp_fusion", triton.knobs.language.default_fp_fusion)
        # Since 3.5 Triton reads the variable only on import, which in a notebook is long past.
        if os.environ.get("TRITON_DEBUG") == "1":
            keywords["debug"] = True
        driver = StandInDriver(self._architecture or default_architecture(function, args, keywords))
        started = time.perf_counter()
        try:
            function.hash = None  # The globals that it reads may have changed since Triton last hashed it.
            with targeting(driver):
                self.binary = function.run(*args, grid=grid, warmup=True, **keywords)
        except Exception as error:  # Triton raises many kinds, AssertionError among them.
            raise compile_error(error, function) from error
        self.seconds = time.perf_counter() - started


def _typed(parameter: Any, value: Any, kind: str | None) -> Any:
    """Triton takes no NumPy scalar but float64, as a float. Any other declares the type of its parameter."""
    if isinstance(value, np.generic) and not isinstance(value, float):
        kind = next((name for name, dtype in SCALARS.items() if dtype == value.dtype), None)
    if kind is None or parameter.annotation:
        return parameter
    declared = copy.copy(parameter)
    declared.annotation_type = kind
    return declared


def _matched(
    function: Any, arguments: Sequence[Argument], defines: Mapping[str, Any], supplied: set[str]
) -> dict[str, Any]:
    """`kb.run`'s arguments go, in order, to the parameters that no define or decorator gives a value to."""
    open_ = [each for each in function.params if each.name not in defines and each.name not in supplied]
    names = [each.name for each in open_]
    if (rest := variadic(function)) in names:
        arguments = (*arguments[: names.index(rest)], tuple(arguments[names.index(rest) :]))
    missing = [each for each in open_[len(arguments) :] if not each.has_default]
    if len(arguments) > len(open_) or any(not each.is_constexpr for each in missing):
        wanted = [each.name for each in open_ if not each.is_constexpr]
        takes = f"{len(wanted)} arguments ({', '.join(wanted)})"
        raise Error(f"{function.__name__} takes {takes}, but got {len(arguments)}.")
    if missing:
        example = ", ".join(f"{each.name!r}: ..." for each in missing)
        raise Error(
            f"{function.__name__} lacks a tl.constexpr. Pass defines={{{example}}} to kb.from_triton."
        )
    given = zip(names, arguments, strict=False)
    return {**{name: value for name, value in given if not isinstance(value, Omitted)}, **defines}


def variadic(function: Any) -> str | None:
    """The name of the `*args` parameter."""
    parameters = function.signature.parameters.values()
    return next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)


def _split(function: Any, values: Mapping[str, Any], tuned: set[str]) -> tuple[list[Any], dict[str, Any]]:
    """A call with as many positional arguments as can be. The autotuner passes the tuned ones itself."""
    given = {name: value for name, value in values.items() if name not in tuned}
    call = inspect.BoundArguments(function.signature, given)
    options = {name: value for name, value in given.items() if name not in function.arg_names}
    return list(call.args), call.kwargs | options


def _bound(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter's value. Triton's binder refuses a bad one too, but does not say which it is."""
    try:
        call = function.signature.bind(
            *args, **{n: v for n, v in keywords.items() if n in function.arg_names}
        )
    except TypeError as error:
        raise Error(f"Triton cannot call {function.__name__}: {error}. Pass it in defines.") from None
    call.apply_defaults()
    for parameter in function.params:
        place, value = f"{parameter.name} of {function.__name__}", call.arguments[parameter.name]
        if not parameter.is_constexpr:
            _check_value(place, value)
        elif hasattr(value, "data_ptr"):
            raise Error(f"{place} is a tl.constexpr, so it cannot be an array.")
    return dict(call.arguments)


def _check_value(place: str, value: Any) -> None:
    from triton.runtime.jit import mangle_type

    if isinstance(value, tuple):
        for member in value:
            _check_value(f"A member of {place}", member)
        return
    try:
        mangle_type(value)
    except (TypeError, KeyError, OverflowError):
        if hasattr(value, "data_ptr"):
            raise Error(f"{place} cannot be a {str(value.dtype).removeprefix('torch.')} array.") from None
        raise Error(
            f"{place} must be an array, a number of up to 64 bits, None or a tuple of those, "
            f"not {type(value).__name__}."
        ) from None


def _argument(place: str, kind: str, value: Any, tensors: Tensors) -> Argument:
    """`value` with exactly the type that Triton calls `kind`."""
    if isinstance(value, Mapped):
        return Mapped(_argument(place, "*", value.array, tensors), value.map)
    if kind in SCALARS and tensors.array(value) is None:
        return scalar(place, kind, value)
    if value is not None and tensors.array(value) is None:
        raise UnsupportedError(
            f"{place} is {kind}, and gets a {type(value).__name__} that is no array among the arguments of "
            "kb.run. Pass the array itself there."
        )
    return tensors.array(value)
