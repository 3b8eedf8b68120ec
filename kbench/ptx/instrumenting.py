"""Rewrites PTX so that each write to global memory first says who makes it, and from which line.

The result is plain PTX, for a GPU or the emulator. `write_notes` describes where the notes go.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, product

from kbench.core.errors import UnsupportedError
from kbench.core.findings import Origin
from kbench.core.ptx import Ptx
from kbench.ptx.parser import DEBUG_DIRECTIVE, parse, without_comments
from kbench.ptx.syntax import (
    Address,
    Function,
    Group,
    Instruction,
    Literal,
    Module,
    Operand,
    Register,
    Symbol,
)
from kbench.ptx.tokens import NAME
from kbench.ptx.write_notes import NOTE, note_function

_WRITE = re.compile(r"(?:st|atom|red|wmma\.store)\.")
_OTHER_SPACE = re.compile(r"\.(?:shared|local|param)\b")
_UNFOLLOWED_WRITE = re.compile(
    r"cp\.(?:reduce\.)?async\.bulk(?:\.tensor\.\w+)?\.global|multimem\.(?:st|red)|sust|sured|tensormap\.|discard"
    r"|setmaxnreg"  # The notes change how many registers a thread has, and then this may wait for ever.
)
_HEADER = re.compile(
    r"\.target\s+(?P<name>sm_(?P<number>\d+)\w*)(?:\s*,\s*\w+)*(?P<rest>\s*\.address_size\s+64)?"
)
_CALLER = "kbench_caller"
_REGISTERS = (
    ".reg .b64 %kbench_address, %kbench_step; .reg .b32 %kbench_site, %kbench_row, %kbench_column; "
    ".reg .pred %kbench_is;"
)


@dataclass(frozen=True, slots=True, eq=False)
class Instrumented:
    ptx: Ptx
    """It has no debug information, so a driver optimises it."""
    origins: tuple[Origin | None, ...]
    """The line of each site, from site 1 on. None for library code that is called through a pointer."""


def instrument(ptx: Ptx, buffer_count: int, threads: Mapping[str, int], architecture: int) -> Instrumented:
    """`threads` has the largest block of each entry. `architecture` is the device's, such as 90."""
    return _Rewriting(ptx).apply(buffer_count, threads, architecture)


class _Rewriting:
    def __init__(self, ptx: Ptx) -> None:
        self._ptx = ptx
        self._module = parse(ptx)
        self._text = without_comments(ptx.text)
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self._text.split("\n"))]
        self._functions = sorted(set(self._module.functions.values()), key=lambda function: function.ptx_line)
        self._sites: dict[Origin | None, int] = {}
        self._edits: list[tuple[int, str]] = []
        self._cursor = 0
        self._pointed_to = set(_pointed_to(self._module))
        self._told_their_caller = self._functions_without_lines() - self._pointed_to

    def apply(self, buffer_count: int, threads: Mapping[str, int], architecture: int) -> Instrumented:
        for function in self._functions:
            for instruction in function.body or ():
                self._rewrite(function, instruction)
            if function.name in self._told_their_caller:
                self._add_parameter(function)
            if function.name in threads and not function.directives.keys() & {
                "maxntid",
                "reqntid",
                "maxnreg",
            }:
                self._bound_threads(function, threads[function.name])
        pieces, position = [], 0
        for place, addition in sorted(self._edits, key=lambda edit: edit[0]):
            pieces += [self._text[position:place], addition]
            position = place

        def header(match: re.Match[str]) -> str:
            number = int(match["number"])  # A suffix, as in sm_90a, ties the code to that very architecture.
            target = match["name"] if number == architecture else f"sm_{min(number, architecture)}"
            return f".target {target}\n.address_size 64\n{note_function(buffer_count)}"

        text = DEBUG_DIRECTIVE.sub("", "".join([*pieces, self._text[position:]]))
        return Instrumented(Ptx(_HEADER.sub(header, text, 1), self._ptx.file), tuple(self._sites))

    def _functions_without_lines(self) -> set[str]:
        """Library functions that write, such as a debug build's atomicAdd. The user's line is a caller's."""
        found: set[str] = set()
        while more := {
            function.name
            for function in self._functions
            if not function.is_entry and function.name not in found
            for instruction in function.body or ()
            if (_is_write(instruction) or _callee(instruction) in found) and not self._origin(instruction)
        }:
            found |= more
        return found

    def _origin(self, instruction: Instruction) -> Origin | None:
        location = instruction.location
        while location and location.file not in self._ptx.user_files:
            location = location.inlined_at
        return location and self._ptx.origin(location.file, location.line)

    def _site(self, origin: Origin | None) -> int:
        return self._sites.setdefault(origin, len(self._sites) + 1)

    def _set_site(self, function: Function, instruction: Instruction) -> str:
        """Code that puts the site of the user's innermost line in a register, or 0 if there is none."""
        if origin := self._origin(instruction):
            return f"mov.u32 %kbench_site, {self._site(origin)};"
        if function.name in self._told_their_caller:
            return f"ld.param.u32 %kbench_site, [{_CALLER}];"
        is_unknown = not function.is_entry and self._ptx.user_files
        return f"mov.u32 %kbench_site, {self._site(None) if is_unknown else 0};"

    def _rewrite(self, function: Function, instruction: Instruction) -> None:
        if _UNFOLLOWED_WRITE.match(instruction.opcode):
            raise UnsupportedError(
                f"{self._ptx.file}:{instruction.ptx_line}: cannot trace the writes of {instruction.opcode}."
            )
        callee = _callee(instruction)
        if not (_is_write(instruction) or instruction.opcode.startswith("call")):
            return
        statement = self._find(instruction)
        if _is_write(instruction):
            own = (
                self._site(Origin(self._ptx.file, instruction.ptx_line))
                if not self._origin(instruction)
                else 0
            )
            code = [_REGISTERS, self._set_site(function, instruction)]
            if own:
                code.append(
                    f"setp.eq.u32 %kbench_is, %kbench_site, 0; @%kbench_is mov.u32 %kbench_site, {own};"
                )
            # It goes first, because an atomic may overwrite the register that held its address.
            self._edits.append((statement.start(), f"{{ {' '.join([*code, *_notes(instruction)])} }} "))
        elif callee in self._told_their_caller:
            setting = f"{self._set_site(function, instruction)} st.param.b32 [kbench_argument], %kbench_site;"
            opening = f"{{ .reg .b32 %kbench_site; .param .b32 kbench_argument; {setting} "
            self._edits.append((statement.start(), opening))
            target = re.compile(rf"(?<![\w$%]){re.escape(str(callee))}(?![\w$])(\s*,\s*\((\s*\))?)?")
            self._prepend(target.search(self._text, statement.start("operands")), "kbench_argument", ", ")
            self._edits.append((statement.end(), " }"))

    def _find(self, instruction: Instruction) -> re.Match[str]:
        """Its text. Instructions are looked up in order, since a line may hold several."""
        opcode = re.escape(instruction.opcode)
        pattern = re.compile(rf"(?:@\s*!?\s*{NAME}\s+)?(?<![\w.$%]){opcode}(?![\w.:])(?P<operands>[^;]*);")
        statement = pattern.search(self._text, max(self._cursor, self._line_starts[instruction.ptx_line - 1]))
        assert statement is not None
        self._cursor = statement.end()
        return statement

    def _add_parameter(self, function: Function) -> None:
        header = rf"\.func\b[^;{{]*?(?<![\w$%]){re.escape(function.name)}(?![\w$])(\s*\((\s*\))?)?"
        for match in re.finditer(header, self._text):
            self._prepend(match, f".param .b32 {_CALLER}", "")

    def _prepend(self, match: re.Match[str] | None, item: str, separator: str) -> None:
        """Adds to a list in parentheses. Group 1 of `match` opens it, and group 2 closes an empty one."""
        assert match is not None
        if match[1] is None:
            self._edits.append((match.end(), f"{separator}({item})"))
        else:
            self._edits.append((match.start(2), item) if match[2] else (match.end(), f"{item}, "))

    def _bound_threads(self, function: Function, threads: int) -> None:
        """Otherwise the notes might take more registers than so large a block can have."""
        self._edits.append(
            (self._text.index("{", self._entry_start(function)), f".maxntid {threads}, 1, 1\n")
        )

    def _entry_start(self, function: Function) -> int:
        pattern = re.compile(rf"\.entry\s+{re.escape(function.name)}(?![\w$])")
        header = pattern.search(self._text, self._line_starts[function.ptx_line - 1])
        assert header is not None
        return header.end()


def _is_write(instruction: Instruction) -> bool:
    return bool(_WRITE.match(instruction.opcode)) and not _OTHER_SPACE.search(instruction.opcode)


def _callee(instruction: Instruction) -> str | None:
    if not instruction.opcode.startswith("call"):
        return None
    target = next(operand for operand in instruction.operands if not isinstance(operand, Group))
    return target.name if isinstance(target, Symbol) else None


def _pointed_to(module: Module) -> Iterator[str]:
    """The names that are used in other ways than as the target of a call, so their parameters must stay."""
    for variable in module.variables.values():
        yield from (symbol.name for _, symbol in variable.pointers)
    for name, function in module.functions.items():
        if name != function.name:
            yield function.name
        for instruction in function.body or ():
            if not instruction.opcode.startswith("call"):
                yield from (operand.name for operand in instruction.operands if isinstance(operand, Symbol))


def _spelled(operand: Operand) -> str:
    if isinstance(operand, Literal):
        return str(operand.value)
    assert isinstance(operand, Register | Symbol)
    return re.sub(r"@\d+", "", operand.name)  # The parser numbers the names of nested scopes.


def _notes(instruction: Instruction) -> Iterator[str]:
    modifiers = instruction.opcode.split(".")
    address = next(operand for operand in instruction.operands if isinstance(operand, Address))
    is_global = "global" in modifiers or isinstance(address.base, Symbol)
    yield f"mov.u64 %kbench_address, {_spelled(address.base) if address.base else 0};"
    yield f"add.s64 %kbench_address, %kbench_address, {address.offset};"
    yield "setp.eq.u32 %kbench_is, 0, 0;" if is_global else "isspacep.global %kbench_is, %kbench_address;"
    if guard := instruction.guard:
        yield f"@{'' if guard.negated else '!'}{_spelled(guard)} setp.ne.u32 %kbench_is, 0, 0;"
    size = _size(modifiers)
    if modifiers[0] == "wmma":
        yield from _fragment_notes(instruction, modifiers, size)
    else:
        yield _call("%kbench_address", size)


def _size(modifiers: list[str]) -> int:
    """Of a type such as `v4.f32` or `bf16x2`, in bytes."""
    scalar = next(filter(None, (re.fullmatch(r"(?:[bsuf]|bf)(\d+)(?:x(\d))?", each) for each in modifiers)))
    lanes = next((int(each[1:]) for each in modifiers if re.fullmatch(r"v\d", each)), 1)
    return lanes * int(scalar[1]) * int(scalar[2] or 1) // 8


def _call(address: str, size: int) -> str:
    return (
        "{ .param .b64 kbench_0; .param .b32 kbench_1; .param .b32 kbench_2; "
        f"st.param.b64 [kbench_0], {address}; st.param.b32 [kbench_1], {size}; "
        f"st.param.b32 [kbench_2], %kbench_site; @%kbench_is call {NOTE}, (kbench_0, kbench_1, kbench_2); }}"
    )


def _fragment_notes(instruction: Instruction, modifiers: list[str], size: int) -> Iterator[str]:
    """In each 8x8 tile of a `wmma` result, four lanes share a row, and each holds two adjacent elements.

    The ISA leaves that open, but it is how sm_80 and sm_90 do it. A result with 32 columns is transposed.
    """
    shape = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k\d+", each) for each in modifiers)))
    rows, columns = int(shape[1]), int(shape[2])
    pitch = (
        _spelled(instruction.operands[2])
        if instruction.operands[2:]
        else rows
        if "col" in modifiers
        else columns
    )
    is_transposed = columns == 32
    if is_transposed:
        rows, columns = columns, rows
    major, minor = "%kbench_row", "%kbench_column"
    if is_transposed != ("col" in modifiers):
        major, minor = minor, major
    for top, left, offset in product(range(0, rows, 8), range(0, columns, 8), range(2)):
        yield (
            "mov.u32 %kbench_row, %laneid; and.b32 %kbench_column, %kbench_row, 3; "
            f"shr.u32 %kbench_row, %kbench_row, 2; add.u32 %kbench_row, %kbench_row, {top}; "
            f"mad.lo.u32 %kbench_column, %kbench_column, 2, {left + offset}; "
            f"cvt.u64.u32 %kbench_step, {minor}; mad.wide.u32 %kbench_step, {major}, {pitch}, %kbench_step; "
            f"mad.lo.u64 %kbench_step, %kbench_step, {size}, %kbench_address;"
        )
        yield _call("%kbench_step", size)
