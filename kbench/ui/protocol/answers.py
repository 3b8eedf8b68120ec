"""What Python sends back for each question."""

from typing import TypeAlias

from msgspec import UNSET, Struct, UnsetType

from kbench.analysis.neighbours import Neighbour
from kbench.core.findings import Origin
from kbench.replay.history.influence import Effect
from kbench.ui.protocol.pipeline import PipelineInfo


class Message(Struct, rename="camel"):
    """Field names are camelCase in JSON. A field that is UNSET is left out."""


class ThreadId(Message):
    """The block and the thread are linear ids, with x fastest."""

    launch: int
    block: int
    thread: int


class Column(Message):
    dtype: str
    data: str
    """The array's bytes in base64."""


class Patch(Message):
    """Some elements of an array, with one column for each thing that is known about them."""

    box: tuple[int, ...] | None
    """How many elements each one stands for, along each axis of the array."""
    step: tuple[int, ...] | None
    """How many elements each one stands for, along the rows and the columns of the map."""
    columns: dict[str, Column]
    files: dict[int, str] | UnsetType = UNSET
    """In a patch of writers, the file that each line number belongs to."""


class ColourScale(Message):
    field: str
    low: float
    high: float
    log: bool
    counts: list[int]
    """The histogram from `low` to `high`."""
    tolerance: tuple[float, float] | None
    """The least and the most that the tolerance allows an element, in the field's unit."""
    states: dict[str, int]
    """How many elements have each `Status`, by its name in lower case."""


class BlockThreads(Message):
    """Each list has one entry for each thread of the block. Only the last write to an element counts."""

    written: list[int]
    wrong: list[int]
    worst: list[int]
    """The flat index of the worst element that the thread wrote, or -1."""
    ran: bool
    """False for a block that a sampled run left out."""


class Elsewhere(Message):
    """Where a step of a history ran, if that is no launch of the run on show."""

    name: str
    launch: int | None = None
    """The launch's number. None for a copy or a sum that a library did."""
    position: int | None = None
    """That of the launch among the program's runs."""
    block: int = 0
    thread: int = 0


class TreeNode(Message):
    kind: str
    file: str | None
    line: int | None
    name: str | None
    suspicious: bool
    note: str | None
    text: str
    value: str | None
    thread: ThreadId | None
    elsewhere: Elsewhere | UnsetType = UNSET
    has_why: bool | UnsetType = UNSET
    """Whether the view may ask for its addresses, masks and loop bounds."""
    children: list["TreeNode"] | UnsetType = UNSET
    """Where this is left out, the view asks for the children when the node is opened."""


class Story(Message):
    verdict: str
    story: tuple[str, ...]
    culprit: Origin | None
    tree: list[TreeNode]
    neighbours: tuple[Neighbour, ...]
    ran: bool
    """False for an element that a sampled run has no result for."""


class Like(Message):
    """An element that stands for all those of its state that one line wrote."""

    state: int
    launch: int
    line: int
    index: tuple[int, ...]


class Moment(Message):
    file: str
    line: int
    text: str
    function: str
    locals: list[tuple[str, str]]
    changed: tuple[str, ...]
    passes: tuple[int, int]
    """Which pass of its line this is, from 1, and how many there are."""
    around: tuple[int | None, int | None]
    """The steps of the pass before and of the next."""


class TracePage(Message):
    length: int
    """The number of moments in the whole trace."""
    truncated: bool
    page_size: int
    moments: list[Moment]


class Footprint(Message):
    count: int
    first: list[str]
    """The subscripts of the first few elements."""
    runs: list[list[int]]
    """The touched cells of a small picture of the array, as (row, first column, end column)."""


class StrayInfo(Message):
    words: str
    place: str
    is_before: bool
    is_after: bool


class Banks(Message):
    """A warp's request to shared memory."""

    place: str
    is_read: bool
    conflicts: int
    words: tuple[int, ...]
    """How many different ones it wants of each bank."""


class ArrayAccesses(Message):
    name: str
    type: str
    cells: list[int]
    """The rows and columns of the picture."""
    read: Footprint
    written: Footprint
    window: list[tuple[int, int]]
    """The first and the last index in the picture, along each axis."""
    strays: list[StrayInfo] = []
    banks: Banks | None = None


class LineCounts(Message):
    lanes: float
    sectors: float | None
    conflicts: float | None
    wasteful: list[str]
    """The names of the counts above that deserve a warning."""


class WrongStage(Message):
    stage: int
    message: str


class ListedLine(Message):
    number: int
    places: list[str]
    """This line and then those it was generated from, each as "line:file"."""
    tokens: list[tuple[str, str]]
    """The highlighting class and the text of each token."""


class Listing(Message):
    lines: list[ListedLine]
    omitted: int


Change: TypeAlias = tuple[str, int, int, int, int]
"""An opcode of `difflib`: what to do, a range of old lines, and a range of new lines."""

Answer: TypeAlias = (
    Patch
    | ColourScale
    | BlockThreads
    | Story
    | list[TreeNode]
    | list[Effect | None]
    | list[Like]
    | list[int]
    | TracePage
    | list[ArrayAccesses]
    | dict[str, LineCounts]
    | PipelineInfo
    | WrongStage
    | Listing
    | list[Change]
    | str
    | int
    | None
)


class Reply(Message):
    """Has either an answer or an error. A live reply repeats the `view` and `id` that the request had."""

    view: str | UnsetType = UNSET
    id: int | UnsetType = UNSET
    answer: Answer | UnsetType = UNSET
    error: str | UnsetType = UNSET
