"""The default arguments of a kernel.

They leave no trace in its code, since each launch works them out. So they are copied from the source into
variables beside the kernel, whose initial bytes the compiler then puts in the PTX.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np

from kbench.core.arguments import Argument, Packed
from kbench.core.errors import CompileError, Error
from kbench.core.module import Parameter, Signature
from kbench.core.ptx import Ptx
from kbench.core.types import KIND_CODES
from kbench.frontends.cuda.compilation import compile_program
from kbench.frontends.cuda.declarations import Declaration, declarations_of
from kbench.frontends.cuda.options import compiler_options
from kbench.frontends.cuda.sources import SourceFile, Sources
from kbench.ptx.naming import plain_name
from kbench.ptx.parser import parse
from kbench.ptx.syntax import Variable

_VARIABLE = "kbench_default_{}"
_PARAMETER_TYPE = (
    "template <class> struct kbench_parameter; "
    "template <class T> struct kbench_parameter<void(T)> { using type = T; }; "
)


def default_arguments(
    program: Sources, name: str, signature: Signature, wanted: Collection[str]
) -> dict[str, Argument]:
    """The value of each of the `wanted` parameters that has a default. `name` is the kernel's, as spelled."""
    parameters, count = signature.parameters, len(signature.parameters)
    scope, separator, own_name = plain_name(signature.entry).rpartition("::")
    found = {
        file: [each for each in declarations_of(own_name, file.linked) if len(each.parameters) == count]
        for file in program.files
    }
    declarations = [each for listed in found.values() for each in listed]
    places = [
        place
        for place, parameter in enumerate(parameters)
        if parameter.name in wanted and any(each.parameters[place].default for each in declarations)
    ]
    is_overloaded = name == signature.entry != own_name
    if not places or (is_overloaded and len(declarations) > 1):
        return {}
    template_arguments = name[name.index("<") :] if "<" in name else ""
    variables = tuple(f"{scope}{separator}{_VARIABLE.format(place)}{template_arguments}" for place in places)
    main, *headers = (_with_variables(*each, places) for each in found.items())
    main = replace(main, linked=f"{_PARAMETER_TYPE}\n#line 1\n{main.linked}")
    try:
        values = _compiled(replace(program, files=(main, *headers)), variables)
    except CompileError as error:
        listed = ", ".join(f"'{parameters[place].name}'" for place in places)
        raise Error(
            f"kbench cannot work out the default of {listed} in {name}, as it can only for a constant. "
            f"Pass the value. The compiler says: {str(error).splitlines()[0]}"
        ) from None
    return {
        parameters[place].name: _argument(parameters[place], variable)
        for place, variable in zip(places, values, strict=True)
        if not variable.pointers
    }


@lru_cache(maxsize=32)
def _compiled(program: Sources, variables: tuple[str, ...]) -> list[Variable]:
    output = compile_program(program, compiler_options(program.options, False), variables)
    made = parse(Ptx(output.ptx, "defaults.ptx")).variables
    return [made[output.lowered[variable]] for variable in variables]


def _argument(parameter: Parameter, variable: Variable) -> Argument:
    data = (variable.initial or b"").ljust(variable.size, b"\0")
    kind = parameter.type.kind if parameter.type else "struct"
    if kind in KIND_CODES and len(data) <= 8:
        number: float = np.frombuffer(data, f"{KIND_CODES[kind]}{len(data)}").item()
        return number
    return None if kind == "pointer" and not any(data) else Packed(data)


def _with_variables(file: SourceFile, declarations: list[Declaration], places: list[int]) -> SourceFile:
    text = file.linked
    for start, template, parameters in reversed(declarations):
        # A parameter's text may or may not end in its name, so the compiler takes the type from it.
        variables = "".join(
            f"{template} __device__ typename kbench_parameter<void({declared})>::type "
            f"{_VARIABLE.format(at)} = {default}; ".replace("__grid_constant__", "")
            for at, (declared, default) in enumerate(parameters)
            if at in places and default
        )
        text = f"{text[:start]}{variables}{text[start:]}"
    return replace(file, linked=text)
