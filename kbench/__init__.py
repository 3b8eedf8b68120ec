"""kbench finds out why a GPU kernel gives wrong numbers.

The names in `__all__` are the whole public interface. Every module below this one is private.
"""

from kbench.core.arguments import inout, out
from kbench.core.errors import CompileError, Error, ScheduleError, UnsupportedError
from kbench.core.findings import Finding
from kbench.core.kernel import Kernel

__all__ = [
    "CompileError",
    "Error",
    "Finding",
    "Kernel",
    "ScheduleError",
    "UnsupportedError",
    "inout",
    "out",
]
