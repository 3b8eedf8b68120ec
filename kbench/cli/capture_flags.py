"""The flags that `kbench run` and `pytest --kbench` share. Declaring them imports nothing heavy."""

import argparse
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kbench.capturing.options import Options


@dataclass(frozen=True, slots=True)
class _Ranges:
    ranges: tuple[range, ...]

    def __contains__(self, number: object) -> bool:
        return any(number in each for each in self.ranges)


def _launches(text: str) -> _Ranges:
    parts = [re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part) for part in text.split(",")]
    ranges = tuple(range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part)
    if len(ranges) < len(parts) or not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} is no list of launches. Write one such as 3 or 0,10-19.")
    return _Ranges(ranges)


def _mebibytes(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Write a whole number of MiB, such as 4096.")
    return int(text) << 20


_FLAGS: dict[str, dict[str, Any]] = {
    "kernels": {
        "action": "append",
        "metavar": "PATTERN",
        "help": "check only the kernels of this name, in which * stands for anything; may be repeated",
    },
    "launches": {"type": _launches, "metavar": "LIST", "help": "check only these launches, such as 0,10-19"},
    "memory": {"type": _mebibytes, "metavar": "MIB", "help": "keep at most this much data (default: 1024)"},
    "seconds": {"type": float, "metavar": "N", "help": "the most that the emulator may take (default: 600)"},
    "budget": {
        "type": int,
        "metavar": "N",
        "help": "the warp instructions after which a block counts as hung",
    },
    "autotune": {"choices": ("first", "all"), "help": "Triton's configurations to check (default: first)"},
    "arch": {
        "choices": ("sm_80", "sm_90"),
        "help": "what Triton compiles for and PyTorch sees (default: as each kernel needs)",
    },
    "backend": {"choices": ("emulator", "cuda"), "help": "where to run (default: on a GPU if there is one)"},
}


def add_flags(add: Callable[..., object], prefix: str = "") -> None:
    for name, settings in _FLAGS.items():
        add(f"--{prefix}{name}", **settings)


def options_from(values: Mapping[str, Any], prefix: str = "") -> "Options":
    from kbench.capturing.options import Options, kernel_patterns
    from kbench.frontends.triton.architectures import named_architecture

    given = {name: values[prefix + name] for name in _FLAGS if values[prefix + name] is not None}
    kernels, autotune = kernel_patterns(given.pop("kernels", None)), given.pop("autotune", None)
    architecture = named_architecture(given.pop("arch", None))
    return Options(kernels=kernels, architecture=architecture, autotune_all=autotune == "all", **given)
