"""Compiled code, as the loaders hand it to the backends."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, eq=False)
class Ptx:
    text: str
    file: str
    """What to call `text` itself, when an instruction has no line information."""
    user_files: Mapping[str, str] = field(default_factory=dict)
    """For each of the user's own files, its name in a `.file` directive and its name in findings."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The text of each of the user's own files, by its name in findings."""
    entries: Mapping[str, str] = field(default_factory=dict)
    """For a kernel or variable as the user spells it, such as `softmax<float, 4>`, its name in `text`."""
    optimized: "Callable[[], Ptx] | None" = None
    """For a debug build, compiles the same source as a GPU would get it."""
