"""Finds the kernels and variables of a PTX module by the names that their author gave them."""

import re
import zlib

from kbench.core import heap
from kbench.core.errors import Error

_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)")
_VARIABLE = re.compile(
    r"(?<![\w.])\.(?:const|global)\s+(?:\.(?:align\s+\d+|attribute\(.{0,80}?\)|\w+)\s+){1,4}([\w$%]+)"
)
_MANGLED_PART = re.compile(r"L?(\d{1,4})")


def plain_name(lowered: str) -> str:
    """`ns::softmax` for `_ZN2ns7softmaxIfEEvPT_`: the C++ name without template arguments or parameters."""
    nested = lowered.startswith("_ZN")
    if not lowered.startswith("_Z"):
        return lowered
    if local := local_static_name(lowered):
        return local
    parts: list[str] = []
    position = 3 if nested else 2
    while (nested or not parts) and (length := _MANGLED_PART.match(lowered, position)):
        position = length.end() + int(length[1])
        parts.append(lowered[length.end() : position])
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_"))) or lowered


def tagged_name(lowered: str) -> str:
    """Such as `apply@3f2a`: a short name for one of several overloads or instances that share a plain one."""
    return f"{plain_name(lowered)}@{zlib.crc32(lowered.encode()) & 0xFFFF:04x}"


def local_static_name(lowered: str) -> str | None:
    """`tile` for `_ZZ9transposePfE4tile`, a static or shared variable that a function declares."""
    if lowered.startswith("_ZZ"):
        for length in reversed(list(re.finditer(r"E(\d{1,4})", lowered))):
            end = length.end() + int(length[1])
            if end <= len(lowered) and re.fullmatch(r"(_\d|__\d+_)?", lowered[end:]):
                return lowered[length.end() : end]
    return None


def find_entry(ptx: str, name: str | None, file: str) -> str:
    """Return the mangled name of the kernel `name`, or of the user's only kernel if `name` is None."""
    entries = list(dict.fromkeys(_ENTRY.findall(_COMMENT.sub("", ptx))))
    own = [entry for entry in entries if not plain_name(entry).startswith(("cub::", "thrust::"))]
    matches = (own or entries) if name is None else _matches(entries, name)
    if len(matches) == 1:
        return matches[0]
    template = 'Name a template with its arguments, as in "softmax<float, 4>".'
    if not entries:
        missing = "no kernel" if name is None else f"no kernel named {name!r}"
        raise Error(f"{file} has {missing}. A kernel is a __global__ function. {template}")
    if not matches:
        raise Error(f"{file} has no kernel named {name!r}. It has {_listed(entries)}. {template}")
    called = "" if name is None else f" named {name!r}"
    raise Error(f"{file} has {len(matches)} kernels{called}. Pass one of these as name: {_listed(matches)}.")


def find_variable(ptx: str, name: str, file: str) -> str:
    """Return the mangled name of a `__constant__` or `__device__` variable."""
    if name == heap.NAME:
        return name
    declared = _VARIABLE.findall(_COMMENT.sub("", ptx))
    variables = [found for found in declared if not found.startswith(("$", "__", "kbench_"))]
    matches = _matches(declared, name)
    if len(matches) == 1:
        return matches[0]
    problem = "several" if matches else "no"
    raise Error(
        f"{file} has {problem} __constant__ or __device__ variable{'s' * bool(matches)} named {name!r}. "
        f"It has {_listed(variables) or 'none'}."
    )


def _matches(lowered: list[str], name: str) -> list[str]:
    if name in lowered:
        return [name]
    name = name.strip().removeprefix("::")
    exact = [found for found in lowered if name in (plain_name(found), tagged_name(found))]
    return exact or [found for found in lowered if plain_name(found).endswith(f"::{name}")]


def _listed(lowered: list[str]) -> str:
    """List names for an error message.

    Overloads and template instances share a plain name, so they stay mangled.
    """
    shown = lowered[:20]
    plain = [plain_name(found) for found in shown]
    names = [name if plain.count(name) == 1 else found for name, found in zip(plain, shown, strict=True)]
    return ", ".join(names + ["..."] * (len(lowered) > len(shown)))
