"""What the printers of C dialects share: statements, expressions, names and the plan."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from string import Template
from typing import ClassVar, TypeAlias

import numpy as np

from kbench.compiler.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INDEX, INT32, INT64, DType
from kbench.compiler.ir import statements as s
from kbench.compiler.ir.expressions import (
    BLOCK_INDEX,
    THREAD_INDEX,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Var,
    cast,
    subexpressions,
)
from kbench.compiler.ir.indices import simplified
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.traversal import accesses, assigned, expressions, find, reads, walk, writes
from kbench.compiler.listing import Listing
from kbench.compiler.names import Names
from kbench.compiler.printers.identifiers import identifier
from kbench.compiler.printers.operations import (
    ATOM,
    CLASSIFIERS,
    FLOAT_FUNCTIONS,
    INFIX,
    PREFIX,
    TERNARY,
    UNARY,
    helper_body,
)
from kbench.core.findings import Origin
from kbench.core.kernel import Language, PlannedLaunch

Text: TypeAlias = tuple[str, int]
"""The text of an expression, and its precedence."""

_COORDINATES = dict(zip(THREAD_INDEX + BLOCK_INDEX, ("tx", "ty", "tz", "bx", "by", "bz"), strict=True))


class CPrinter(ABC):
    language: ClassVar[Language]
    suffix: ClassVar[str]
    """The extension of a source file."""
    types: ClassVar[Mapping[str, str]]
    """The C type for each NumPy type name."""
    float_suffix: ClassVar[str]
    """The suffix of a math function's float32 version."""
    long_suffix: ClassVar[str]
    helper_qualifier: ClassVar[str]
    table_qualifier: ClassVar[str]
    barrier: ClassVar[str]

    def __init__(self, program: Program) -> None:
        self.program = program
        self.preamble: dict[str, Origin] = {}
        """Includes and macros, with the first line that needed each."""
        self.helpers: dict[str, Origin] = {}
        """Constant tables and helper functions, with the first line that needed each."""
        self._functions = Listing()
        self._scope: ChainMap[Expr | Buffer, str] = ChainMap()
        self.nest, self.origin = program.nests[0], program.nests[0].origin
        self._mutable: set[Var] = set()
        self.launches = tuple(self._function(number, nest) for number, nest in enumerate(program.nests))

    @staticmethod
    def shared_bytes(buffer: Buffer) -> int:
        return buffer.size * buffer.dtype.itemsize

    @abstractmethod
    def entry_qualifier(self) -> str:
        """The qualifiers that precede a kernel's name."""

    @abstractmethod
    def pointer(self, buffer: Buffer, name: str, *, written: bool) -> str:
        """A parameter for an array in global memory."""

    @abstractmethod
    def coordinate(self, index: Call) -> str:
        """A `thread_index` or `block_index`."""

    @abstractmethod
    def array_qualifier(self, buffer: Buffer) -> str:
        """The qualifiers that precede the type of a declared array."""

    @abstractmethod
    def nonfinite(self, value: float) -> str: ...

    @abstractmethod
    def atomic_add(self, statement: s.AtomicAdd) -> str: ...

    @abstractmethod
    def copy(self, statement: s.Copy) -> str: ...

    def listing(self) -> Listing:
        listing = Listing()
        for text, origin in sorted(
            self.preamble.items(), key=lambda item: not item[0].startswith("#include")
        ):
            listing.add(text, origin)
        for text, origin in self.helpers.items():
            if listing.lines:
                listing.add("")
            listing.add(text, origin)
        listing.lines += self._functions.lines[not listing.lines :]
        return listing

    def _function(self, number: int, nest: Nest) -> PlannedLaunch:
        self.nest, self.origin = nest, nest.origin
        used = dict.fromkeys(load.buffer for load in accesses(nest.body))
        written = {load.buffer for load in writes(nest.body)}
        self._mutable = assigned(nest.body)
        entry = f"{identifier(self.program.name).rstrip('_')}_kernel" + f"_{number}" * (
            len(self.program.nests) > 1
        )
        for table in (buffer for buffer in used if buffer.space == "constant" and buffer not in self._scope):
            self._table(table)
        arguments = [buffer for buffer in self.program.buffers if buffer in used]
        with self._scoped():
            parameters = [
                f"const {self.element_type(buffer)} {self._declare(buffer, buffer.name)}"
                if buffer.space == "scalar"
                else self.pointer(buffer, self._declare(buffer, buffer.name), written=buffer in written)
                for buffer in arguments
            ] + self.further_parameters()
            self._functions.add("")
            self.line(f"// grid {nest.grid}, block {nest.block}")
            listed = ",".join(f"\n    {parameter}" for parameter in parameters) + "\n" * bool(parameters)
            self.line(f"{self.entry_qualifier()} {entry}({listed}) {{")
            with self._functions.indented():
                self._prologue(nest)
                self._body(nest.body)
            self.origin = nest.origin
            self.line("}")
        return PlannedLaunch(entry, nest.grid, nest.block, 0, tuple(buffer.name for buffer in arguments))

    def _prologue(self, nest: Nest) -> None:
        exprs = {
            e
            for statement in walk(nest.body)
            for expr in expressions(statement)
            for e in subexpressions(expr)
        }
        for index, name in _COORDINATES.items():
            if index in exprs:
                self.line(
                    f"const {self.type(INDEX)} {self._declare(index, name)} = {self.coordinate(index)};"
                )
        self.declare_shared()

    def further_parameters(self) -> list[str]:
        return []

    def declare_shared(self) -> None:
        for declaration in dict.fromkeys(find(self.nest.body, s.Declare)):
            if declaration.buffer.space == "shared":
                self.origin = declaration.origin
                self.line(f"{self._declaration(declaration.buffer)};")

    def table_entries(self, table: Buffer) -> list[str]:
        return [self.text(Const(value, table.dtype)) for value in np.frombuffer(table.contents, table.dtype)]

    def _table(self, table: Buffer) -> None:
        values = self.table_entries(table)
        rows = "".join(f"    {', '.join(values[at : at + 8])},\n" for at in range(0, len(values), 8))
        name = self._declare(table, f"{self.program.name}.{table.name}")
        head = f"{self.table_qualifier} {self.element_type(table)} {name}[{table.size}]"
        self.helpers[f"{head} = {{\n{rows}}};"] = self.origin

    def line(self, text: str) -> None:
        self._functions.add(text, self.origin)

    @contextmanager
    def _scoped(self) -> Iterator[None]:
        self._scope = self._scope.new_child()
        yield
        self._scope = self._scope.parents

    def _declare(self, thing: Expr | Buffer, wanted: str) -> str:
        """Choose a name that shadows no other, so that each name in the output has one meaning."""
        name = Names(name for level in self._scope.maps for name in level.values()).fresh(identifier(wanted))
        if thing in self._scope.maps[0]:
            self._scope[Var(f"hidden.{name}")] = self._scope[thing]
        self._scope[thing] = name
        return name

    def _declaration(self, buffer: Buffer) -> str:
        extents = "".join(f"[{extent}]" for extent in buffer.shape)
        kind = self.array_qualifier(buffer) + self.element_type(buffer)
        return f"{kind} {self._declare(buffer, buffer.name)}{extents}"

    def _block(self, head: str, body: s.Body, origin: Origin) -> None:
        self.origin = origin
        self.line(f"{head} {{")
        with self._functions.indented(), self._scoped():
            self._body(body)
        self.origin = origin

    def _body(self, body: s.Body) -> None:
        """A buffer in registers is declared at its first use, with its value if that use gives it one."""
        waiting: dict[Buffer, Origin] = {}
        for statement in body:
            if isinstance(statement, s.Declare) and statement.buffer.space == "register":
                waiting[statement.buffer] = statement.origin
                continue
            started = _scalar_given_value(statement)
            for buffer in dict.fromkeys(load.buffer for load in accesses([statement] if waiting else [])):
                if buffer in waiting and buffer != started:
                    self.origin = waiting.pop(buffer)
                    self.line(f"{self._declaration(buffer)};")
            self.origin = statement.origin
            if isinstance(statement, s.Assign) and started and waiting.pop(started, None):
                value = self.text(statement.value)
                self.line(f"{self._declaration(started)} = {value};")
            else:
                self._statement(statement)

    def _statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Let(var, value):
                text = self.text(value)
                constant = "const " * (var not in self._mutable)
                self.line(f"{constant}{self.type(var.dtype)} {self._declare(var, var.name)} = {text};")
            case s.Assign():
                self.line(self.assignment(statement))
            case s.AtomicAdd():
                self.line(self.atomic_add(statement))
            case s.Copy():
                self.line(self.copy(statement))
            case s.For():
                self._for(statement)
            case s.While(condition, body):
                self._block(f"while ({self.text(condition)})", body, statement.origin)
                self.line("}")
            case s.If(condition, body, orelse, kind):
                if kind == "fast path":
                    self.line("// Fast path: every step is in bounds.")
                self._block(f"if ({self.text(condition)})", body, statement.origin)
                if orelse:
                    self._block("} else", orelse, statement.origin)
                self.line("}")
            case s.Jump(keyword):
                self.line(f"{keyword};")
            case s.Print():
                self.line(self.printf(statement))
            case s.Barrier():
                self.line(self.barrier)
            case _:
                assert isinstance(statement, s.Declare), statement

    def unrolling(self, loop: s.For) -> str:
        return "#pragma unroll"

    def _for(self, loop: s.For) -> None:
        start, stop = self.text(loop.start), self.text(loop.stop, INFIX["less"][1] + 1)
        if loop.kind in ("lanes", "unrolled"):
            self.line(self.unrolling(loop))
        with self._scoped():
            name = self._declare(loop.var, loop.var.name)
            advance = f"++{name}" if loop.step == 1 else f"{name} += {loop.step}"
            test = f"{name} {'<' if loop.step > 0 else '>'} {stop}"
            self._block(
                f"for ({self.type(loop.var.dtype)} {name} = {start}; {test}; {advance})",
                loop.body,
                loop.origin,
            )
        self.line("}")

    def assignment(self, statement: s.Assign) -> str:
        match statement.value:
            case Call("add" | "multiply" as op, (first, second)) if (
                first == statement.target and first.dtype != BOOL
            ):
                return f"{self.text(first)} {INFIX[op][0]}= {self.text(second)};"
        return f"{self.text(statement.target)} = {self.text(statement.value)};"

    def printf(self, statement: s.Print) -> str:
        pattern, values = "", []
        for part in statement.parts:
            if isinstance(part, str):
                plain = part.replace("%", "%%").encode()
                pattern += "".join(
                    "\\n"
                    if byte == 10
                    else chr(byte)
                    if 32 <= byte < 127 and byte not in b'"\\?'
                    else f"\\{byte:03o}"
                    for byte in plain
                )
            elif part.dtype in FLOATS:
                pattern += "%g"
                values.append(self.text(cast(part, FLOAT32) if part.dtype in HALVES else part))
            else:
                unsigned = part.dtype.kind == "u"
                pattern += f"%{self.long_suffix.lower()}{'u' if unsigned else 'd'}"
                values.append(f"({self.types['uint64' if unsigned else 'int64']}){self.text(part, UNARY)}")
        quoted = f'"{pattern}"'
        return f"printf({', '.join([quoted, *values])});"

    def concrete(self, dtype: DType) -> DType:
        return (INT64 if self.nest.wide else INT32) if dtype == INDEX else dtype

    def type(self, dtype: DType) -> str:
        return self.types[self.concrete(dtype).name]

    def element_type(self, buffer: Buffer) -> str:
        return self.type(buffer.dtype)

    def name(self, buffer: Buffer) -> str:
        return self._scope[buffer]

    def offset(self, load: Load, binding: int = 0) -> str:
        return self.text(simplified(load.offset, {}), binding)

    def text(self, expr: Expr, binding: int = 0) -> str:
        """Print `expr`, in parentheses if its precedence is lower than `binding`."""
        match expr:
            case Const():
                text, strength = self.literal(expr)
            case Load():
                text, strength = self.element(expr), ATOM
            case Call() if expr not in _COORDINATES:
                text, strength = (
                    self.convert(expr.args[0], expr.dtype) if expr.op == "cast" else self.call(expr)
                )
            case _:
                text, strength = self._scope[expr], ATOM
        return f"({text})" if strength < binding else text

    def element(self, load: Load) -> str:
        name = self.name(load.buffer)
        if load.buffer.space in ("global", "constant"):
            return f"{name}[{self.offset(load)}]"
        return name + "".join(f"[{self.text(position)}]" for position in load.index)

    def literal(self, constant: Const) -> Text:
        value, dtype = constant.value, constant.dtype
        if dtype in HALVES:
            return self.convert(Const(value, FLOAT32), dtype)
        if dtype == BOOL:
            text = str(value).lower()
        elif dtype in FLOATS:
            with np.errstate(over="ignore"):
                rounded = dtype.type(value)
            text = (
                f"{rounded!s}{'f' * (dtype == FLOAT32)}"
                if np.isfinite(rounded)
                else self.nonfinite(float(rounded))
            )
            if not np.isfinite(rounded) and dtype != FLOAT32:
                text = f"({self.type(dtype)}){text}"
        else:
            long = dtype.itemsize == 8 and dtype != INDEX
            suffix = "u" * (dtype.kind == "u" and dtype.itemsize >= 4) + self.long_suffix * long
            # C has no literal for it: without the minus sign, it does not fit its type.
            lowest = value in (-(2**31), -(2**63))
            text = f"({value + 1}{suffix} - 1)" if lowest else f"{value}{suffix}"
        return text, UNARY if text[0] in "-(" else ATOM

    def convert(self, value: Expr, dtype: DType) -> Text:
        if dtype == BOOL:
            return f"{self.text(value, INFIX['add'][1])} != 0", INFIX["not_equal"][1]
        if self.type(dtype) == self.type(value.dtype) and not isinstance(value, Const):
            return self.text(value, UNARY), UNARY
        # A float that is out of a small integer's range wraps around, as it does in NumPy.
        through = "(int)" * (value.dtype in FLOATS and dtype.kind in "iu" and dtype.itemsize < 4)
        return f"({self.type(dtype)}){through}{self.text(value, UNARY)}", UNARY

    def call(self, call: Call) -> Text:
        op, args, dtype = call.op, call.args, call.args[-1].dtype
        if op == "where":
            condition, chosen, otherwise = (self.text(arg, TERNARY + 1) for arg in args)
            return f"{condition} ? {chosen} : {otherwise}", TERNARY
        if (body := helper_body(op, dtype)) and not (dtype == INDEX and op in INFIX):
            return self.apply(self.helper(call, body), args)
        if op in CLASSIFIERS:
            return f"({self.type(BOOL)}){self.apply(op, args)[0]}", UNARY
        if op in FLOAT_FUNCTIONS:
            return self.apply(FLOAT_FUNCTIONS[op] + self.float_suffix * (dtype == FLOAT32), args)
        if op in PREFIX:
            text, strength = PREFIX[op] + self.text(args[0], ATOM), UNARY
        else:
            symbol, strength = INFIX[op]
            # Add parentheses among shifts, bitwise operators and comparisons, whose precedence few readers
            # know.
            left = (
                strength
                if op in ("logical_and", "logical_or") or strength >= INFIX["add"][1]
                else INFIX["add"][1]
            )
            text = f"{self.text(args[0], left)} {symbol} {self.text(args[1], max(left, strength + 1))}"
        if call.dtype.kind in "iu" and call.dtype.itemsize < 4:  # C computes these as int.
            return f"({self.type(call.dtype)})({text})", UNARY
        return text, strength

    def apply(self, function: str, args: Sequence[Expr]) -> Text:
        return f"{function}({', '.join(map(self.text, args))})", ATOM

    def helper(self, call: Call, body: str) -> str:
        dtype = self.concrete(call.args[0].dtype)
        name, kind = f"{call.op}_{dtype.name}", self.type(dtype)
        unsigned = self.types["uint64" if dtype.itemsize == 8 else "uint32"]
        lines = (
            Template(body)
            .substitute(T=kind, U=unsigned, f=self.float_suffix * (dtype == FLOAT32))
            .split("\n")
        )
        parameters = ", ".join(f"{kind} {letter}" for letter in "ab"[: len(call.args)])
        head = f"{self.helper_qualifier} {self.type(call.dtype)} {name}({parameters}) {{"
        self.helpers.setdefault("\n".join([head, *(f"    {line}" for line in lines), "}"]), self.origin)
        return name


def _scalar_given_value(statement: s.Statement) -> Buffer | None:
    match statement:
        case s.Assign(Load(buffer, ()) as target) if target not in reads([statement]):
            return buffer
    return None
