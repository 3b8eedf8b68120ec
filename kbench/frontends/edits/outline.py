"""The statements and expressions of one function, with their places in its file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal


class Sort(Enum):
    """As much of a type as it takes to tell which edits make sense."""

    INT = auto()
    FLOAT = auto()
    BOOL = auto()
    POINTER = auto()
    OTHER = auto()


Kind = Literal[
    "name", "number", "binary", "unary", "assign", "choice", "call", "index", "member", "group", "other"
]  # fmt: skip


@dataclass(eq=False)
class Expr:
    kind: Kind
    start: int
    text: str
    sort: Sort
    op: str = ""
    """An operator, the name of a function, or that of a member."""
    children: list["Expr"] = field(default_factory=list)
    """Of a choice: the condition, the value if it holds, and the value if not. Of a call: the arguments."""
    parent: "Expr | None" = None
    keyword: str = ""
    """Its name, if it is an argument that is passed by name."""

    def __post_init__(self) -> None:
        for child in self.children:
            child.parent = self

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def bare(self) -> "Expr":
        """Without the parentheses around it."""
        return self.children[0].bare if self.kind == "group" else self

    @property
    def is_target(self) -> bool:
        """Whether it is assigned to."""
        parent = self.parent
        if parent is not None and parent.op == ",":  # A member of a tuple.
            return parent.is_target
        is_changed = parent is not None and (parent.kind == "assign" or parent.op in ("++", "--"))
        return parent is not None and is_changed and parent.children[0] is self

    def walk(self) -> Iterator["Expr"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def names(self) -> set[str]:
        return {each.text for each in self.walk() if each.kind == "name"}


def joined_sort(*operands: Expr) -> Sort:
    """That of what arithmetic makes of them."""
    sorts = {each.sort for each in operands}
    return next(
        (each for each in (Sort.POINTER, Sort.FLOAT, Sort.INT, Sort.BOOL) if each in sorts), Sort.OTHER
    )


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    sort: Sort
    role: Literal["local", "parameter", "constant", "builtin"] = "local"
    element: Sort = Sort.OTHER
    """Of a pointer, an array or a vector."""


@dataclass(eq=False)
class Unit:
    """A stretch of source that an edit replaces whole: an outermost expression, a statement, or a gap."""

    role: Literal["value", "condition", "step", "statement", "gap", "fixed"]
    """A `fixed` one is needed at compile time, so that no switch can choose between its versions."""
    start: int
    text: str
    line: int
    scope: tuple[Variable, ...]
    expr: Expr | None = None
    target: str = ""
    """The variable that a `value` is the first value of."""
    type: str = ""
    """That variable's declared type."""
    indentation: str = ""
    """For a gap, that of the statements around it."""
    is_needed: bool = False
    """For a statement, that its block would be ill-formed without it."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(eq=False)
class Statement:
    kind: Literal["simple", "declaration", "jump", "loop", "branch", "other"]
    start: int
    text: str
    line: int
    units: list[Unit]
    """Its own, without those of the statements within it."""
    blocks: list["Block"] = field(default_factory=list)

    @property
    def expr(self) -> Expr | None:
        return self.units[0].expr if self.kind == "simple" else None

    def walk(self) -> Iterator["Statement"]:
        yield self
        for block in self.blocks:
            for statement in block.statements:
                yield from statement.walk()

    def names(self) -> set[str]:
        expressions = (unit.expr for each in self.walk() for unit in each.units if unit.expr)
        return set[str]().union(*(expr.names() for expr in expressions))


@dataclass(eq=False)
class Block:
    statements: list[Statement]
    gaps: list[Unit]
    """One before each statement and one after the last. Empty where nothing can be inserted."""

    def walk(self) -> Iterator["Block"]:
        yield self
        for statement in self.statements:
            for block in statement.blocks:
                yield from block.walk()


@dataclass(frozen=True, slots=True)
class Helper:
    """One of the user's own functions, which an edit may call."""

    name: str
    parameter_count: int
    sort: Sort


@dataclass(eq=False)
class Outline:
    name: str
    parameters: tuple[Variable, ...]
    body: Block
    helpers: tuple[Helper, ...] = ()

    def statements(self) -> Iterator[Statement]:
        for statement in self.body.statements:
            yield from statement.walk()

    def units(self) -> Iterator[Unit]:
        return (unit for statement in self.statements() for unit in statement.units)
