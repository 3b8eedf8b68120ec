"""Turns the options that people pass to nvcc or NVRTC into those of one compilation."""

import re
from collections.abc import Sequence

DEFAULT_ARCHITECTURE = "90"

_TAKES_VALUE = {
    *("-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code", "-std", "--std"),
    *("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-maxrregcount", "--maxrregcount"),
}
_ARCHITECTURE = re.compile(
    r"(?:-arch|--gpu-architecture|-gencode|--generate-code)=.*?(?:sm|compute)_(\d+[af]?)"
)
# kbench chooses the target and the debug level, and no option for the host or the assembler changes the PTX.
_DROPPED = re.compile(
    r"-O\d|-g|-G|--device-debug|-lineinfo|--generate-line-info|--?(?:expt-)?(?:relaxed-constexpr|extended-lambda)"
    r"|(?:-arch|--gpu-architecture|-gencode|--generate-code|-code|--gpu-code"
    r"|-Xcompiler|--compiler-options|-Xptxas|--ptxas-options)=.*"
)


def compiler_options(options: Sequence[str], optimized: bool, architecture: str | None) -> tuple[str, ...]:
    """`architecture`, such as "80", overrides the one in `options`."""
    joined = _join_values(options)
    asked = [match[1] for option in joined if (match := _ARCHITECTURE.match(option))]
    # "90a" is how a user unlocks the instructions of that very device, so it stands.
    if asked and architecture in (None, asked[-1].rstrip("af")):
        architecture = asked[-1]
    return (
        f"-arch=compute_{architecture or DEFAULT_ARCHITECTURE}",
        "-lineinfo" if optimized else "-G",
        *(option for option in joined if not _DROPPED.fullmatch(option)),
    )


def _join_values(options: Sequence[str]) -> list[str]:
    joined = []
    remaining = iter(options)
    for option in remaining:
        if option in _TAKES_VALUE:
            joined.append(f"{option}={next(remaining, '')}")
        elif option in ("-D", "-U"):
            joined.append(option + next(remaining, ""))
        else:
            joined.append(option)
    return joined
