"""A finished run: what went in, what came out, and what is wrong with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from numpy.typing import NDArray

from kbench.core.arguments import Arguments
from kbench.core.comparison import Comparison
from kbench.core.errors import Error
from kbench.core.findings import Finding, Hint
from kbench.core.job import Blocks, Job
from kbench.core.kernel import Kernel
from kbench.core.misuse import type_of
from kbench.core.stamps import Stamps
from kbench.core.summary import summarize, verdict

if TYPE_CHECKING:
    from kbench.core.program import Program

Backend: TypeAlias = Literal["emulator", "cuda", "opencl"]
Extents: TypeAlias = int | Sequence[int] | Callable[..., int | Sequence[int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The options of `kb.run`, as they were given."""

    grid: Extents | None = None
    block: Extents | None = None
    shared: int | Callable[..., int] = 0
    cluster: Extents | None = None
    reference: Callable[..., Any] | None = None
    """A built kernel's own, unless another was given. A saved run has none, and keeps its expected values."""
    rtol: float | None = None
    atol: float | None = None
    backend: Backend = "emulator"
    device: int | str | None = None
    budget: int | None = None
    timeout: float = 10.0
    optimized: bool = False
    blocks: Blocks | None = None


class Cached:
    """Holds something that can be worked out again, and that therefore stays behind when a run is pickled."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, ()


@dataclass(frozen=True, slots=True, eq=False)
class Captured:
    """The place of a run within the program that launched it."""

    number: int
    """That of its launch."""
    allocations: tuple[int, ...]
    """For each buffer of its job, the number of the program's allocation."""
    program: "Program"
    same_fault_as: int | None = None
    """An earlier launch whose finding stands for this one's fault too."""
    dropped: str | None = None
    """Why the run no longer has its arrays, if it has not."""
    is_trial: bool = False
    """An autotuner only tried this launch, so the program never got its results."""
    own: "Run | None" = None
    """The launch alone, if a test's comparison has made this a run of all the launches behind an array."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    job: Job
    arguments: Arguments
    settings: Settings
    comparisons: tuple[Comparison, ...]
    """One for each output."""
    findings: tuple[Finding, ...]
    """Errors, root cause first."""
    hints: tuple[Hint, ...]
    printed: str
    device: str
    seconds: float | None
    """The kernel's time on a real device."""
    unchecked: tuple[str, ...]
    """A sentence for each kind of check that did not take place."""
    stamps: Mapping[int, Stamps] = field(default_factory=dict)
    """For a GPU run from a file, the writers of each output that were saved with it."""
    provenance: Cached = field(default_factory=Cached)
    """Who wrote each element: a `replay.survey.Provenance`."""
    captured: Captured | None = None
    reference_seconds: Cached = field(default_factory=Cached)
    """How long its reference took, so that an explanation need not call a slow one to find out."""
    located: Cached = field(default_factory=Cached, init=False)
    """What `kb.locate` found last, for reports. A copy that `dataclasses.replace` makes starts without it."""

    @property
    def kernel(self) -> Kernel:
        return self.job.kernel

    @property
    def ok(self) -> bool:
        return not self.findings and self.same_fault_as is None

    @property
    def same_fault_as(self) -> int | None:
        return self.captured.same_fault_as if self.captured else None

    @property
    def alone(self) -> "Run":
        """For one of a program's runs, that of its launch alone, even if a test has made it a joined one."""
        return (self.captured and self.captured.own) or self

    @property
    def is_dropped(self) -> bool:
        """It is a launch of a program, and no longer has its arrays."""
        return self.captured is not None and self.captured.dropped is not None

    @property
    def outputs(self) -> tuple[NDArray[Any], ...]:
        return tuple(comparison.output for comparison in self.comparisons)

    def assert_ok(self) -> None:
        """Raise AssertionError, with the run's summary, if it has a finding."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __deepcopy__(self, memo: object) -> "Run":
        return self

    def __str__(self) -> str:
        return summarize(self)

    def __repr__(self) -> str:
        return f"<Run {verdict(self)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def require_run(run: object, function: str) -> None:
    if not isinstance(run, Run):
        raise Error(f"kb.{function} takes a Run, not {type_of(run)}. Make one with kb.run.")
    if run.captured and run.captured.dropped:
        raise Error(f"kb.{function} needs the arrays of launch {run.captured.number}. {run.captured.dropped}")
