"""Converts between the user's source and a syntax tree whose nodes record their positions."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from kbench.compiler.listing import Listing
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Origin
from kbench.core.python_files import file_name

Block: TypeAlias = list[ast.stmt]
N = TypeVar("N", bound=ast.AST)

MAX_NESTING = 60


@dataclass(frozen=True, slots=True)
class Place:
    origin: Origin
    text: str
    """The whole line."""
    start: int
    stop: int
    """`start` and `stop` are character offsets in `text`."""

    def __deepcopy__(self, memo: Any) -> "Place":
        return self

    def quoted(self) -> str:
        number, indent = str(self.origin.line), len(self.text) - len(self.text.lstrip())
        carets = " " * (self.start - indent) + "^" * max(self.stop - self.start, 1)
        return f"    {number} | {self.text.strip()}\n    {' ' * len(number)} | {carets}"


@dataclass(frozen=True, slots=True)
class Source:
    """The text of one function."""

    file: str
    first_line: int
    lines: tuple[str, ...]

    @staticmethod
    def of(function: Any) -> "Source":
        code = function.__code__
        lines, first = inspect.getsourcelines(code)
        return Source(file_name(code.co_filename), first, tuple(line.rstrip("\r\n") for line in lines))

    def parse(self) -> ast.FunctionDef:
        # An indented function is parsed inside a dummy `if`, which keeps its column numbers.
        is_indented = self.lines[0][:1].isspace()
        tree: Any = ast.parse("\n".join(["if True:" if is_indented else "", *self.lines])).body[0]
        function: ast.FunctionDef = tree.body[0] if is_indented else tree
        pending: list[tuple[Any, int]] = [(function, 0)]
        while pending:
            node, depth = pending.pop()
            if hasattr(node, "lineno"):
                node.place = self._place(node)
                if depth > MAX_NESTING:
                    cause = f"this is nested more than {MAX_NESTING} deep"
                    raise refusal(node, cause, "Split it into several statements")
            pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
        return function

    def _place(self, node: Any) -> Place:
        text = self.lines[node.lineno - 2]
        encoded = text.encode()  # The column offsets in an AST count UTF-8 bytes.
        stop = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        start, stop = (len(encoded[:column].decode(errors="ignore")) for column in (node.col_offset, stop))
        return Place(Origin(self.file, self.first_line + node.lineno - 2), text, start, stop)


def place_of(node: ast.AST) -> Place:
    place: Place = node.__dict__["place"]
    return place


def origin_of(node: ast.AST) -> Origin:
    return place_of(node).origin


def located(node: N, like: ast.AST) -> N:
    """Return `node`, giving the source position of `like` to each of its parts that has none."""
    for each in ast.walk(node):
        each.__dict__.setdefault("place", place_of(like))
    return ast.fix_missing_locations(node)


def refusal(node: ast.AST, cause: str, cure: str) -> UnsupportedError:
    place = place_of(node)
    return UnsupportedError(f"{place.origin}: {cause}. {cure}.\n{place.quoted()}")


def source_listing(sources: Iterable[Source]) -> Listing:
    listing = Listing()
    for source in sources:
        if listing.lines:
            listing.add("")
        for number, line in enumerate(textwrap.dedent("\n".join(source.lines)).split("\n")):
            listing.add(line, Origin(source.file, source.first_line + number))
    return listing


def tree_listing(function: ast.FunctionDef, parameters: Iterable[str], body: Block) -> Listing:
    listing = Listing()
    _add_block(listing, f"def {function.name}({', '.join(parameters)}):", body, origin_of(function))
    return listing


def _add_block(listing: Listing, head: str, body: Block, origin: Origin) -> None:
    listing.add(head, origin)
    with listing.indented():
        for statement in body:
            _add_statement(listing, statement)
        if not body:
            listing.add("pass", origin)


def _add_statement(listing: Listing, statement: ast.stmt) -> None:
    origin = origin_of(statement)
    match statement:
        case ast.For(target, indices, body):
            names = ast.unparse(target).removeprefix("(").removesuffix(")") or "()"
            note = "  # parallel" * is_parallel(statement)
            _add_block(listing, f"for {names} in {ast.unparse(indices)}:{note}", body, origin)
        case ast.While(test, body):
            _add_block(listing, f"while {ast.unparse(test)}:", body, origin)
        case ast.If(test, body, orelse):
            _add_block(listing, f"if {ast.unparse(test)}:", body, origin)
            if orelse:
                _add_block(listing, "else:", orelse, origin)
        case _:
            listing.add(ast.unparse(statement), origin)


def is_parallel(statement: ast.AST) -> bool:
    return bool(statement.__dict__.get("parallel"))


def mark_parallel(loop: ast.For) -> None:
    loop.__dict__["parallel"] = True
