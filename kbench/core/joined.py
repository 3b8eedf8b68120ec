"""What stands for the kernel in a run that joins several launches of a program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.errors import UnsupportedError
from kbench.core.kernel import Compiled, Kernel, PortableKernel
from kbench.core.run import Run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JoinedKernel(Kernel):
    """It has the op's name, and the source of the first kernel with a finding, or else of the first."""

    runs: tuple[Run, ...]
    """The program's own run of each launch, which has that launch's kernel and arguments."""
    repeat: Callable[..., Run] | None = None
    """After `kb.check`, it takes the run and the options of `kb.rerun`, and calls the function again."""
    vary: Callable[[Callable[[Any], Any], Mapping[int, int]], tuple[Any, ...]] | None = None
    """After `kb.check`, it gives the function's arguments with each array's values changed by a function of
    NumPy arrays, and with some integers replaced."""
    ask: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """After `kb.check` with a reference, it takes other values for some inputs, and gives what the reference
    then expects. Both are NumPy arrays, by name."""
    askable: frozenset[str] = frozenset()
    """The names of those inputs. The op's kernels may read other arrays too."""

    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> Kernel:
        self.refuse("Changing a kernel")

    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        self.refuse("Compiling")

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        return PortableKernel(**self.common_fields())

    def refuse(self, what: str) -> NoReturn:
        cure = "kb.rerun calls the whole op again." if self.repeat else "Run the program again."
        raise UnsupportedError(
            f"{what} needs the run of one kernel, and {self.name} is a part of a program. "
            f"{cure} For one launch, use the runs of kb.capture()."
        )


def require_one_kernel(run: Run, function: str) -> None:
    if isinstance(run.kernel, JoinedKernel):
        run.kernel.refuse(f"kb.{function}")


def parts_of(run: Run) -> tuple[Run, ...]:
    """A run for each launch."""
    return run.kernel.runs if isinstance(run.kernel, JoinedKernel) else (run,)
