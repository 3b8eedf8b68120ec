"""Version 2 of `run.json`, as docs/reference/file-format.md describes it.

Files that people have saved depend on every name here, which is why none of it is borrowed from the classes
that kbench works with. A new field needs a default. Anything else is a new version, with a reader of its own.
Version 1 shares the classes here that have not changed since; version_1.py has the others.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

VERSION = 2

Member: TypeAlias = str
"""The name of another member of the archive."""
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 62)]
Line: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 31)]
Position: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 31)]
"""A place in one of the file's lists, counted from 0."""
Span: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 40)]
Skew: TypeAlias = Annotated[int, Meta(ge=0, lt=256)]
Width: TypeAlias = Annotated[int, Meta(ge=1, le=128)]
Place: TypeAlias = tuple[str, Line]
"""A file and a line."""
Origins: TypeAlias = dict[str, list[Line]]
Stride: TypeAlias = Annotated[int, Meta(gt=-(1 << 40), lt=1 << 40)]
Shape: TypeAlias = Annotated[tuple[Count, ...], Meta(max_length=32)]
Dim3: TypeAlias = tuple[Count, Count, Count]
Language: TypeAlias = Literal["python", "ir", "cuda", "opencl", "ptx"]
Blocks: TypeAlias = Literal["sample"] | Annotated[list[int | list[int]], Meta(min_length=1)] | None
FEW = Meta(max_length=1024)


class Header(Struct):
    """What every version has."""

    format: Literal["kbench"]
    version: Annotated[int, Meta(ge=1)]
    written_by: str


class Field(Struct):
    name: str
    dtype: "Dtype"
    shape: Shape
    offset: Count


class Record(Struct):
    fields: list[Field]
    size: Count


Dtype: TypeAlias = str | Record


class Layout(Struct):
    buffer: Count
    offset: Count
    dtype: Dtype
    shape: Shape
    strides: tuple[Stride, ...]


class Array(Layout, tag="array"):
    role: Literal["in", "out", "inout"]
    name: str = ""


class View(Layout):
    name: str


class Packed(Struct, tag="packed"):
    hex: str
    pointers: list[tuple[Count, Array]]


class Mapped(Struct, tag="tensor_map"):
    hex: str
    array: Array


class Scalar(Struct, tag="scalar"):
    dtype: Dtype
    hex: str


class Number(Struct, tag="number"):
    """A Python number, which takes the type of its parameter. As text, since JSON has no NaN."""

    kind: Literal["int", "float", "complex"]
    text: str


class Members(Struct, tag="struct"):
    members: "dict[str, Argument]"


class Local(Struct, tag="local"):
    size: Count


class Omitted(Struct, tag="omitted"):
    name: str
    default: "Argument"


class Items(Struct, tag="tuple"):
    items: "list[Argument]"


Argument: TypeAlias = (
    Array | Packed | Mapped | Scalar | Number | Members | Items | Local | Omitted | bool | str | None
)


class Part(Struct):
    offset: Span
    shape: Annotated[tuple[Span, ...], Meta(min_length=1, max_length=33)]
    strides: tuple[Span, ...]
    contents: Member


class Buffer(Struct, omit_defaults=True):
    size: Span
    skew: Skew
    contents: Member | None
    parts: list[Part] | None = None
    undefined: Member | None = None
    pointers: list[tuple[Count, View]] = []
    made_by: str | None = None
    freed_at: str | None = None
    allows_any_offset: bool = False


class Arguments(Struct):
    buffers: list[Buffer]
    values: list[Argument]
    symbols: dict[str, Argument]


class Embedding(Struct):
    name: str
    origins: Origins
    texts: Annotated[dict[str, Member], FEW]


class Ptx(Struct):
    text: Member
    file: str
    files: dict[str, str]
    sources: Annotated[dict[str, Member], FEW]
    entries: dict[str, str]
    optimized_widths: list[tuple[str, Line, str, list[Width]]] = field(default_factory=list)
    embedding: Embedding | None = None


class Stage(Struct):
    name: str
    language: Language
    text: Member
    seconds: float
    origins: Origins


class Slot(Struct):
    name: str
    dtype: Dtype
    shape: Shape
    by_value: bool
    zeroed: bool


class PlannedLaunch(Struct):
    entry: str
    grid: Dim3
    block: Dim3
    shared: Count
    slots: list[str]
    maps: list[tuple[str, str]] = []
    """Each has its slot, and its bytes in hexadecimal."""


class Plan(Struct):
    inputs: Annotated[list[Slot], FEW]
    outputs: Annotated[list[Slot], FEW]
    scratch: Annotated[list[Slot], FEW]
    launches: Annotated[list[PlannedLaunch], Meta(min_length=1, max_length=1024)]


class Hint(Struct):
    message: str
    file: str | None
    line: Line | None


class Specialization(Struct):
    parameters: dict[str, Argument]
    block: Dim3
    shared: Count
    prepared: list[tuple[Position, Buffer]] = []
    cluster: Dim3 = (1, 1, 1)
    scratch: Annotated[int, Meta(ge=0, le=1 << 24)] = 0


class KernelData(Struct, kw_only=True):
    name: str
    file: str
    source: Member
    attrs: dict[str, bool | int | float | str | list[int]]
    stages: Annotated[list[Stage], FEW]
    hints: list[Hint]
    plan: Plan | None


class Kernel(KernelData):
    language: Literal["python", "cuda", "opencl", "ptx"]
    debug_ptx: Position | None
    optimized_ptx: Position | None
    options: list[str]
    includes: dict[str, dict[str, str]]
    specialization: Specialization | None
    twin: "Kernel | None"
    is_recorded: bool = False
    headers: Annotated[dict[str, Member], FEW] = {}


class OpenCLSource(Struct):
    text: Member
    options: list[str]
    has_twin: bool


class Module(Struct):
    name: str
    file: str
    dialect: str
    code: Position | OpenCLSource
    origins: Origins
    entries: Annotated[list[str], FEW]
    variables: Annotated[list[str], FEW]
    parameter_names: dict[str, list[str]] = {}


class Value(Struct):
    hex: str
    pointers: list[tuple[Count, Position]]
    rounded: list[str]


class Allocate(Struct, tag="allocate"):
    size: Span
    skew: Skew


class Copy(Struct, tag="copy"):
    buffer: Position
    offset: Count
    source: Position | Buffer | None


class Launch(Struct, tag="launch", omit_defaults=True):
    module: Position
    entry: str
    grid: Dim3
    block: Dim3
    shared: Count
    parameters: list[Value]
    number: Position | None = None
    origin: Place | None = None
    allows_grid_sync: bool = True
    operation: str | None = None
    arrays: list[Position] | None = None
    symbols: dict[str, Value] = {}
    blocks: Blocks = None
    cluster: Dim3 = (1, 1, 1)


class Source(Struct):
    name: str
    origin: Place | None
    array: View
    position: Position
    launches: list[Position]
    why: str
    is_final: bool


class Job(Struct):
    modules: list[Module | Position]
    arrays: list[View]
    log: list[Allocate | Copy | Launch]
    outputs: list[Position]
    made: list[Position]
    symbols: dict[str, Value]
    launch_arrays: list[View] = []
    sources: list[Source] = []


class Settings(Struct):
    grid: Dim3 | None
    block: Dim3 | None
    shared: Count
    rtol: float | None
    atol: float | None
    backend: Literal["emulator", "cuda", "opencl"]
    device: int | str | None
    budget: Count | None
    timeout: float | None
    optimized: bool
    blocks: Blocks = None
    cluster: Dim3 | None = None


class Tolerance(Struct):
    rtol: float
    atol: float
    rounding: Member | None
    members: "list[Tolerance]"


class Expected(Struct):
    dtype: Dtype
    values: Member
    tolerance: Tolerance
    roundoff: Annotated[float, Meta(ge=0, le=1)] = 0.0
    is_estimated: bool = False


class Writers(Struct):
    stamps: Member
    sites: list[tuple[Position, Place | None]]


class Output(Struct):
    values: Member
    unwritten: Member | None
    expected: Expected | None
    unchecked: list[str]
    ran: Member | None = None
    writers: Writers | None = None


class Finding(Struct):
    kind: Annotated[str, Meta(pattern=r"^[a-z-]{1,40}\Z")]
    message: str
    file: str | None
    line: Line | None
    block: Dim3 | None
    thread: Dim3 | None
    count: Count
    related: list[Place]
    launch: Position | None = None


class Captured(Struct):
    allocations: list[Count]
    same_fault_as: Position | None
    dropped: str | None
    is_trial: bool = False


class Suspect(Struct):
    file: str
    line: Line
    evidence: str
    text: str
    is_guess: bool


class Repair(Struct):
    file: str
    line: Line
    diff: Member
    source: Member
    tried: str


class InputUse(Struct):
    name: str
    element: str
    shape: Shape
    needed: Member | None
    used: Member


class Located(Struct):
    suspects: Annotated[list[Suspect], FEW]
    repairs: Annotated[list[Repair], FEW]
    inputs: Annotated[list[InputUse], FEW]
    edits_tried: Count
    unchecked: list[str]


class Results(Struct, kw_only=True):
    arguments: Arguments
    settings: Settings
    outputs: list[Output]
    findings: list[Finding]
    hints: list[Hint]
    unchecked: list[str]
    printed: Member
    device: str
    seconds: float | None
    captured: Captured | None = None
    located: Located | None = None


class Run(Results):
    kernel: Kernel
    ptx: Annotated[list[Ptx], FEW]
    job: Job
