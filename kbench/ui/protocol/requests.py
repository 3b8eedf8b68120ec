"""What the browser sends: questions, which have an answer, and commands, which change the state.

In JSON, a request's "type" is the name of its class in lower case.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

SEARCH_SECONDS = 60

Natural: TypeAlias = Annotated[int, Meta(ge=0)]
Positive: TypeAlias = Annotated[int, Meta(gt=0)]
Index: TypeAlias = tuple[Natural, ...]
Place: TypeAlias = Annotated[str, Meta(pattern=r"^[0-9]+:")]
"""A line, written as "line:file"."""
Path: TypeAlias = tuple[Natural | Literal["why"], ...]
"""Which child to take at each level of a history, from the root. "why" turns to the step's `why` instead."""


class Region(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One element of an array if `index` is given, and otherwise the cells that a map is showing."""

    index: Index | None = None
    row: Natural | None = None
    """The axis that runs down the map. With None, the column axis wraps into rows of `fold` elements."""
    column: Natural = 0
    at: Index = ()
    """Where the other axes are sliced."""
    fold: Positive = 1
    start: tuple[Natural, Natural] = (0, 0)
    step: tuple[Positive, Positive] = (1, 1)
    """The rows and columns of elements in one cell."""
    count: tuple[Positive, Positive] = (1, 1)


class _Request(Struct, frozen=True, tag=str.lower, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _AboutRun(_Request, frozen=True, kw_only=True):
    run: Positive = 1
    """The run's number in the history. A snapshot holds only run 1."""


class Values(_AboutRun, frozen=True):
    array: Natural
    region: Region | None = None
    """None asks for the whole array."""


class Scale(_AboutRun, frozen=True):
    array: Natural
    field: str


class Document(_AboutRun, frozen=True):
    document: str
    kernel: Natural = 0


class Writers(_AboutRun, frozen=True):
    array: Natural
    region: Region | None = None


class Block(_AboutRun, frozen=True):
    array: Natural
    launch: Natural
    block: Natural


class Stores(_AboutRun, frozen=True):
    """Asks how often each thread of a block wrote to an output. It is None if that cannot be told."""

    array: Natural
    launch: Natural
    block: Natural


class Likes(_AboutRun, frozen=True):
    array: Natural


class Explain(_AboutRun, frozen=True):
    array: Natural
    index: Index


class Steps(_AboutRun, frozen=True):
    """Asks for the children of one step in an explanation's tree."""

    array: Natural
    index: Index
    path: Path


class Effects(_AboutRun, frozen=True):
    """Asks what became of the values of the steps that `Steps` gives. It may take another replay."""

    array: Natural
    index: Index
    path: Path


class Trace(_AboutRun, frozen=True):
    launch: Natural
    block: Natural
    thread: Natural
    page: Natural


class Seek(_AboutRun, frozen=True):
    """Asks for the step of a trace at a line that had a kind of fault, or made an element or a variable."""

    launch: Natural
    block: Natural
    thread: Natural
    place: Place
    fault: str | None = None
    array: Natural | None = None
    index: Index = ()
    name: str | None = None
    value: str | None = None


class Accesses(_AboutRun, frozen=True):
    launch: Natural
    block: Natural
    thread: Natural | None = None
    warp: Natural | None = None


class Pipeline(_AboutRun, frozen=True):
    launch: Natural
    block: Natural


class Efficiency(_AboutRun, frozen=True):
    pass


class Bisect(_AboutRun, frozen=True):
    pass


class Diff(_AboutRun, frozen=True):
    document: str
    old_run: Positive
    old_document: str
    kernel: Natural = 0
    old_kernel: Natural = 0


class Python(_AboutRun, frozen=True):
    """Asks for the code that makes this run from the first one."""


class Unified(_Request, frozen=True):
    """Asks for the changes from the first run's text of a file to `text`, as `patch` takes them."""

    file: str
    text: str


class Report(_AboutRun, frozen=True):
    """Asks for the text of the run's report."""


class Editor(_Request, frozen=True):
    """Asks for the editor's JavaScript, which is large and so is loaded on first use."""


class Select(_AboutRun, frozen=True):
    output: Natural
    index: Index | None
    launch: Natural | None
    block: Natural | None
    thread: Natural | None
    place: Place | None
    finding: Natural | None


class Draft(_Request, frozen=True):
    """Keeps the editor's text without running it."""

    text: str | None
    name: str
    """The `draft` of the kernel that is being edited, or the file of a header."""


class Edit(_Request, frozen=True):
    text: str | None
    """None leaves the kernel's own source as it is."""
    kernel: Natural = 0
    headers: dict[str, str] = {}


class Show(_Request, frozen=True):
    """Opens one of a program's runs."""

    position: Natural


class Restore(_AboutRun, frozen=True):
    pass


class Compare(_AboutRun, frozen=True):
    pass


class Extend(_AboutRun, frozen=True):
    """Adds one block to a sample: that of an id, or else the one that writes an element."""

    block: Natural | None = None
    array: Natural = 0
    index: Index = ()


class Open(_Request, frozen=True):
    trial: Natural


class Locate(_Request, frozen=True):
    seconds: Positive = SEARCH_SECONDS


class Stop(_Request, frozen=True):
    pass


QuickQuestion: TypeAlias = Values | Scale | Document
WriterQuestion: TypeAlias = Writers | Block | Likes
"""These may run the kernel again, once for each output."""
ReplayQuestion: TypeAlias = (
    Explain | Steps | Effects | Trace | Seek | Stores | Accesses | Pipeline | Efficiency | Bisect
)
"""These may run the kernel again each time."""
Question: TypeAlias = QuickQuestion | WriterQuestion | ReplayQuestion
"""All that an `Inspector` answers from its own run."""
Command: TypeAlias = Select | Draft | Edit | Show | Restore | Compare | Extend | Open | Locate | Stop
Request: TypeAlias = Question | Diff | Unified | Python | Report | Editor | Command
