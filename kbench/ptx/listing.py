"""Prepares PTX for display, with each line linked to the user's source line."""

import re
from dataclasses import replace

from kbench.core.findings import Origin
from kbench.core.kernel import Stage
from kbench.core.ptx import Ptx
from kbench.ptx.file_table import file_table

_DEBUG_SECTION = re.compile(r"\.section\s+\.debug_\w+\s*\{[^{}]*\}")
_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_NEEDS_DEBUG_SECTIONS = re.compile(
    r"^([ \t]*\.target\b.*),[ \t]*debug\b|,[ \t]*function_name\b.*", re.MULTILINE
)


def ptx_stage(ptx: Ptx, seconds: float) -> Stage:
    # Compilers put the debug sections last, so the lines that remain keep their numbers.
    text = _DEBUG_SECTION.sub("", ptx.text).rstrip() + "\n"
    own = {str(n): name for n, name in file_table(text).items() if name in ptx.user_files}
    origins: list[Origin | None] = []
    frames: dict[tuple[str, ...], Origin | None] = {}
    current = None
    for line in text.split("\n")[:-1]:
        if ".loc" in line and (match := _LOCATION.match(line)):
            if match[1] in own and match[2] != "0":
                current = ptx.origin(own[match[1]], int(match[2]))
            elif match[4]:
                current = frames.get(match.group(4, 5, 6))
            # Any other location is inlined library code, which stays attributed to the user's previous line.
            frames[match.group(1, 2, 3)] = current
        elif ".entry" in line or ".func" in line:
            current = None
        origins.append(current if line.strip() and ".file" not in line else None)
    return Stage("ptx", text, seconds, "ptx", tuple(origins))


def for_assembler(ptx: Ptx) -> Ptx:
    """People load the text of a stage again. The assembler refuses its references to the missing sections."""
    if _DEBUG_SECTION.search(ptx.text):
        return ptx
    text = _NEEDS_DEBUG_SECTIONS.sub(r"\1", ptx.text)
    return ptx if text == ptx.text else replace(ptx, text=text)


def source_origins(text: str, file: str) -> tuple[Origin, ...]:
    return tuple(Origin(file, line) for line in range(1, text.removesuffix("\n").count("\n") + 2))
