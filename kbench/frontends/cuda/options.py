"""Turns the options that people pass to nvcc or NVRTC into those of one compilation."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kbench.core.errors import Error
from kbench.core.misuse import require

DEFAULT_ARCHITECTURE = "90a"
"""The suffix unlocks wgmma and setmaxnreg, and the code that libraries keep for them."""

INCLUDE_FOLDER, SYSTEM_FOLDER, PRE_INCLUDE, OPTIONS_FILE = "-I", "-isystem=", "-include=", "-optf="
_MOST_REGISTERS = "-maxrregcount="

# The options that take a value: the one spelling that kbench uses for each, and the other names that it has.
_OTHER_NAMES = {
    INCLUDE_FOLDER: "--include-path",
    SYSTEM_FOLDER: "--system-include",
    PRE_INCLUDE: "--pre-include --include",
    OPTIONS_FILE: "--options-file",
    _MOST_REGISTERS: "--maxrregcount",
    "-D": "--define-macro",
    "-U": "--undefine-macro",
    "-l": "--library",
    "-L": "--library-path",
    "-o=": "--output-file",
    "-rdc=": "--relocatable-device-code",
    "-arch=": "--gpu-architecture",
    "-gencode=": "--generate-code",
    "-code=": "--gpu-code",
    "-std=": "--std",
    "-m=": "--machine",
    "-t=": "--threads",
    "-O=": "--optimize",
    "-default-stream=": "--default-stream",
    "-cudart=": "--cudart",
    "-Xcompiler=": "--compiler-options",
    "-Xlinker=": "--linker-options",
    "-Xfatbin=": "--fatbin-options",
    "-Xptxas=": "--ptxas-options",
}
_SPELLINGS = {
    name: spelling
    for spelling, others in _OTHER_NAMES.items()
    for name in (spelling.rstrip("="), *others.split())
}
_VALUE_ATTACHED = re.compile(r"(-isystem|-include(?!-)|-[Omt](?=\d))([^=].*)", re.DOTALL)
_NAMES_A_PATH = (INCLUDE_FOLDER, SYSTEM_FOLDER, PRE_INCLUDE, OPTIONS_FILE)

_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?")
_CONFIGURES_HEADERS = re.compile(r"-D(?:NDEBUG\b|_|CUDA_|CCCL_)")
_ARCHITECTURE = re.compile(r"(?:-arch|-gencode)=.*?(?:sm|compute)_(\d+[af]?)")
_ASSEMBLER_REGISTERS = re.compile(r"-Xptxas=.*-maxrregcount[= ,](\d+)")
# kbench chooses the target and the debug level. The rest concern the host, the linker, or how nvcc works.
_DROPPED = re.compile(
    r"-g|-G|--device-debug|-lineinfo|--generate-line-info|--?(?:expt-)?(?:relaxed-constexpr|extended-lambda)"
    r"|-std=c\+\+(?:03|11|14)"  # libcu++ needs C++17, which is the default.
    r"|-m=64|-c|--compile|--?shared|--?ptx|--?cubin|-res-usage|--resource-usage|-Wno-deprecated-gpu-targets"
    r"|-L.*|-l(?!ib|to|ink)\w+|-(?:arch|gencode|code|t|o|O|cudart|default-stream)=.*"
    r"|-X(?:compiler|linker|fatbin|ptxas)=.*"
)


def listed_options(options: Sequence[str]) -> list[str]:
    """One string is split as a shell would split it."""
    require("options", options, Iterable, 'a list, such as ["-I", "include"]')
    try:
        listed = shlex.split(options) if isinstance(options, str) else [str(option) for option in options]
    except ValueError as error:
        raise Error(f"Cannot split the options {options!r}: {error}. Pass them as a list.") from None
    for option in listed:
        if "\0" in option:
            raise Error(f"The option {option!r} holds a NUL character, which no compiler takes. Remove it.")
    return listed


def respelled(options: Sequence[str]) -> list[str]:
    """Each option in one spelling, with its value in the same string."""
    return [option for option, _ in _read(options)]


def _read(options: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option in kbench's spelling, and the one or two strings that it was given as."""
    remaining = iter(options)
    for option in remaining:
        name, equals, value = option.partition("=")
        if name in _SPELLINGS and equals:
            yield _SPELLINGS[name] + value, [option]
        elif name in _SPELLINGS:
            value = next(remaining, "")
            yield _SPELLINGS[name] + value, [option, value]
        elif attached := _VALUE_ATTACHED.fullmatch(option) or re.fullmatch(r"(-I) +(.*)", option):
            yield _SPELLINGS[attached[1]] + attached[2].lstrip(" "), [option]
        else:
            yield option, [option]


def compiler_options(options: Sequence[str], optimized: bool, device: int | None = None) -> tuple[str, ...]:
    """With a `device`, such as 90, the options ask for its machine code, whatever architecture they named."""
    if device is None:
        target = f"compute_{named_architecture(options) or DEFAULT_ARCHITECTURE}"
    else:
        target = machine_target(device)
    kept = [
        re.sub(f"^{SYSTEM_FOLDER}", INCLUDE_FOLDER, option)
        for option in respelled(options)
        if not (_DROPPED.fullmatch(option) or option.startswith(_MOST_REGISTERS))
    ]
    return f"-arch={target}", "-lineinfo" if optimized else "-G", *kept, *assembler_options(options)


def machine_target(device: int) -> str:
    """Such as "sm_90a". The suffix unlocks all of a GPU's instructions."""
    return f"sm_{device}{'a' if device >= 90 else ''}"


def only_for(target: str) -> str:
    """The option for nvcc. With -arch it would also build for the target without its suffix, and fail."""
    return f"-gencode=arch={target.replace('sm_', 'compute_')},code={target}"


def named_architecture(options: Sequence[str]) -> str | None:
    """Such as "80" or "90a"."""
    named = [match[1] for option in respelled(options) if (match := _ARCHITECTURE.match(option))]
    return named[-1] if named else None


def assembler_options(options: Sequence[str]) -> tuple[str, ...]:
    """The limit on registers, if there is one. It leaves no trace in the PTX."""
    limits = [
        _MOST_REGISTERS + match[1] if (match := _ASSEMBLER_REGISTERS.match(option)) else option
        for option in respelled(options)
    ]
    return tuple([option for option in limits if option.startswith(_MOST_REGISTERS)][-1:])


def with_defines(options: Sequence[str], defines: Mapping[str, Any]) -> list[str]:
    return [*options, *(_define_option(*item) for item in defines.items())]


def without_paths(options: Sequence[str]) -> tuple[str, ...]:
    """Without the options that name folders or files of this machine."""
    return tuple(
        part for option, given in _read(options) if not option.startswith(_NAMES_A_PATH) for part in given
    )


def _define_option(name: str, value: Any) -> str:
    text = str(int(value) if isinstance(value, bool | np.bool_) else value)
    if not _MACRO_NAME.fullmatch(str(name)) or "\n" in text or "\0" in text:
        raise Error(
            f"Cannot define {name!r} as {value!r}: a macro needs a C identifier and a value of one line."
        )
    return f"-D{name}={text}"


def split_preamble(options: Sequence[str]) -> tuple[str, list[str]]:
    """The user's macros and pre-included files as the text of a header, and the other options.

    On the command line, a macro such as T would break the headers that the compiler reads first.
    """
    macros, includes, others = [], [], []
    for option in options:
        if option.startswith("-D") and not _CONFIGURES_HEADERS.match(option):
            name, equals, value = option[2:].partition("=")
            macros.append(f"#define {name} {value if equals else 1}\n")
        elif option.startswith(PRE_INCLUDE):
            includes.append(f'#include "{option.removeprefix(PRE_INCLUDE)}"\n')
        else:
            if option.startswith("-U"):
                macros.append(f"#undef {option[2:]}\n")
            others.append(option)
    return "".join(macros + includes), others
