"""What Python publishes to the views without being asked."""

from typing import Literal, TypeAlias

from msgspec import UNSET, UnsetType, field

from kbench.core.findings import Dim3, Hint, Origin
from kbench.ui.protocol.answers import Answer, Message, Reply, ThreadId
from kbench.ui.protocol.launch_list import LaunchList, ProgramInfo, Tone
from kbench.ui.protocol.located import LocatedInfo


class FindingInfo(Message):
    kind: str
    message: str
    file: str | None
    line: int | None
    block: Dim3 | None
    thread: ThreadId | None
    count: int
    related: tuple[Origin, ...]
    launch: int | None
    """Here and in all other messages about a run, a launch goes by its position in `RunInfo.launches`."""
    element: tuple[int, tuple[int, ...]] | None
    """The output and the index that it names, if it is about the values of an output."""


class LaunchInfo(Message):
    grid: Dim3
    block: Dim3
    number: int | None
    """None if it only stands for a library's copy or sum, whose threads are not the library's own."""
    name: str
    file: str
    kernel: int
    """A position in `RunInfo.kernels`."""
    has_pipeline: bool


class ArrayInfo(Message):
    id: int
    name: str
    output: bool
    scalar: bool
    shape: tuple[int, ...]
    size: int
    small: bool
    """Whether the array is always sent whole."""
    sampled: bool
    """Whether some of its elements belong to blocks that did not run."""
    fields: tuple[str, ...]
    """The quantities that the heatmap can show."""
    worst: tuple[int, ...] | None
    worst_is_miswritten: bool
    """Whether a thread wrote a wrong value to the worst element."""


class DocumentInfo(Message):
    id: str
    title: str
    file: str | None
    secondary: bool


class StageInfo(Message):
    name: str
    seconds: float
    changed: bool


class KernelInfo(Message):
    name: str
    file: str
    source: str
    documents: list[DocumentInfo]
    stages: list[StageInfo]
    draft: str
    """The name under which an edit of `source` is kept."""
    can_edit: bool
    edit_meaning: str | None
    """What running an edit does, unless that is plain."""
    index: int | UnsetType = UNSET
    """What a request about it has as its `kernel`. The first needs none."""
    headers: dict[str, str] | UnsetType = UNSET
    """In a live workbench, the texts of the user's headers, by their files. Each file names its draft."""


FactGroup: TypeAlias = tuple[str, list[tuple[str, str]]]
"""A heading in the Details tab, and the names and values under it."""


class RunInfo(Message):
    """What the views know of a run before they ask anything."""

    name: str
    ok: bool
    sampled: bool
    """Whether only some of the blocks ran."""
    is_partly_checked: bool
    """It is of a captured program, and some of the checks did not take place."""
    differs: bool
    """An output differs from what was expected. In a program, the finding on that may be another launch's."""
    tally: str
    setting: str
    findings: list[FindingInfo]
    hints: tuple[Hint, ...]
    unchecked: tuple[str, ...]
    printed: str
    launches: list[LaunchInfo]
    arrays: list[ArrayInfo]
    worst_output: int | None
    kernels: list[KernelInfo]
    """The snapshot in a version 1 file has the fields of its only kernel here in `RunInfo` instead."""
    origins: dict[str, list[str | None]]
    """For each line of each generated file, the line of Python that it came from, as "line:file"."""
    bisectable: bool
    can_rerun: bool
    facts: list[FactGroup]
    notes: list[str]
    """What else the verdict has to say, such as that the arrays are gone."""
    launch_list: LaunchList | None
    """Of a run that joins several of a program's launches."""
    position: int | UnsetType = UNSET
    """Which of a program's runs this is, or is a rerun of."""
    against: int | UnsetType = UNSET
    """The run whose outputs stand in for the reference, if this is only a comparison."""
    id: int = 1
    ready: dict[str, Answer] | None = None
    """Answers to the views' first questions, by `request_key`."""


class Failure(Message):
    title: str
    summary: str
    log: str
    line: int | None
    source: str | None
    """The edited text that `line` is in."""


class Activity(Message):
    """What Python is doing now, and why the last change gave no run."""

    activity: str | None = None
    share: float = 0
    error: Failure | None = None


class HistoryRow(Message):
    id: int
    tone: Tone
    verdict: str
    change: str
    seconds: float | None
    kernel_seconds: float | None
    clock: float
    kernels: list[str]
    """Their names, since a kernel need not have the same position in each run."""


class TrialRow(Message):
    label: str
    status: str
    message: str
    best: bool
    figures: list[str]


class Trials(Message):
    id: int
    """Counts the experiments, so that the views notice a repeat that gave the same results."""
    title: str
    columns: list[str]
    rows: list[TrialRow]


class Palette(Message):
    """Colours as "#rrggbb"."""

    values: list[str]
    within: list[str]
    """The ramp for errors within the tolerance."""
    beyond: list[str]
    groups: list[str]
    nan: str
    inf: str
    unwritten: str
    not_run: str


StateKey: TypeAlias = Literal[
    "run", "status", "history", "trials", "palettes", "drafts", "program", "located"
]
StateValue: TypeAlias = (
    RunInfo
    | Activity
    | list[HistoryRow]
    | Trials
    | dict[str, Palette]
    | dict[str, str]
    | ProgramInfo
    | LocatedInfo
    | None
)
"""A live host sends each key of the state on its own. The types are in the order of the keys."""


class SnapshotState(Message):
    run: RunInfo | None
    status: Activity
    history: list[HistoryRow]
    trials: Trials | None
    palettes: dict[str, Palette]
    left_out: list[str]
    program: ProgramInfo | None = None
    located: LocatedInfo | None = None


class KeptRun(Message):
    run: RunInfo
    left_out: list[str]
    answers: dict[str, int]
    """By `request_key`, a position in `Snapshot.replies`."""
    located: LocatedInfo | None = None


class Snapshot(Message):
    version: int
    state: SnapshotState
    answers: dict[str, Reply]
    """By `request_key`."""
    runs: dict[int, KeptRun] = field(default_factory=dict)
    """A program has these in place of `answers`, by their positions."""
    replies: list[Reply] = field(default_factory=list)
