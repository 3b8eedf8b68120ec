"""Describes an argument, and guesses its parameter's type from it where the code does not say."""

import numpy as np

from kbench.backends.binding.datatypes import leaves, scalar_type
from kbench.backends.binding.tensor_maps import TENSOR_MAP
from kbench.core.arguments import Argument, Array, Local, Mapped
from kbench.core.errors import Error
from kbench.core.module import Parameter
from kbench.core.types import VOID, Type
from kbench.core.wording import counted


def described(argument: Argument) -> str:
    match argument:
        case Array(view=view):
            return f"an array of {view.dtype} with shape {view.shape}"
        case Local():
            return "kb.local(...)"
        case Mapped():
            return "kb.tensor_map(...)"
        case tuple():
            return f"a sequence of {len(argument)}"
        case dict():
            return "a dict"
        case np.void():
            return f"a struct of {argument.nbytes} bytes"
    return repr(argument)


def guess_type(kernel: str, parameter: Parameter, argument: Argument) -> Type:
    """Without debug information there is only the PTX declaration, so the argument must say what it is."""
    declared = parameter.declared + (f" ({counted(parameter.size, 'byte')})" if parameter.size else "")
    code = parameter.declared[:1]
    is_number = isinstance(argument, int | float | np.integer | np.floating)
    if is_number and code in ("f", "s", "u", "b") and parameter.size in (1, 2, 4, 8):
        is_float = isinstance(argument, float | np.floating)
        if code == "f" or (is_float and code == "b" and parameter.size != 1 and type(argument) is float):
            return scalar_type(np.dtype(f"f{parameter.size}"), declared)
        if not is_float or code != "b":
            signed = np.asarray(argument) < 0
            return scalar_type(np.dtype(f"{'i' if signed else 'u'}{parameter.size}"), declared)
    is_pointer_to_map = isinstance(argument, Mapped) and parameter.size == 8
    guess = _natural_type(None if is_pointer_to_map else argument)
    if guess is None or parameter.size not in (None, guess.size) or (guess.kind == "pointer" and code == "f"):
        raise Error(
            f"{kernel}: '{parameter.name}' is {declared}, but got {described(argument)}. No more is known of "
            "its type, so pass a value of its size: a NumPy scalar, an array for a pointer, "
            "or a tuple of those."
        )
    return guess


def _natural_type(argument: Argument) -> Type | None:
    """The type that a C compiler would give to these values, or None where one has no size of its own."""
    if argument is None or isinstance(argument, Array):
        return Type("pointer", "void*", 8, VOID)
    if isinstance(argument, Mapped):
        return TENSOR_MAP
    if isinstance(argument, np.generic):
        return scalar_type(argument.dtype)
    if not isinstance(argument, tuple | dict):
        return None
    struct = Type("struct", "a struct", 0)
    items = argument.items() if isinstance(argument, dict) else enumerate(argument)
    for name, value in items:
        if (member := _natural_type(value)) is None:
            return None
        start = _rounded_up(struct.size, member)
        struct.members.append((str(name), start, member))
        struct.size = start + member.size
    struct.size = _rounded_up(struct.size, struct)
    return struct


def _rounded_up(offset: int, type: Type) -> int:
    alignment = max((leaf.size for _, leaf in leaves(type)), default=type.size) or 1
    return offset + -offset % alignment
