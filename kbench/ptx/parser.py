"""PTX text to a `Module`."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

from kbench.core.errors import CompileError, UnsupportedError
from kbench.core.garbage import without_collecting
from kbench.core.ptx import KERNELS_CACHED, Ptx
from kbench.ptx.declarations import (
    MAX_INITIAL_BYTES,
    Declaration,
    parse_declarations,
    parse_parameters,
    skip_parentheses,
)
from kbench.ptx.file_table import file_table
from kbench.ptx.inlining import add_call_sites, add_commented_call_sites
from kbench.ptx.operands import parse_operands
from kbench.ptx.scopes import Scopes
from kbench.ptx.syntax import Function, Instruction, Location, Module, Register, Variable
from kbench.ptx.tokens import MAX_NESTING, NAME, PtxSyntaxError, Tokens

MAX_PTX_BYTES = 256 << 20

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}?|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_SPACE = re.compile(r"\s*+")
_PLACE = r"(\d{1,9})[ \t]+(\d{1,9})[ \t]+(\d{1,9})"
_FILE = rf"\.file\s+\d+\s+{_STRING}(?:\s*,\s*\d+)*"
_LOC = rf"\.loc\s+{_PLACE}(?:\s*,\s*function_name\s+[\w$.+]+\s*,\s*inlined_at\s+{_PLACE})?"
DEBUG_DIRECTIVE = re.compile(rf"{_FILE}|{_LOC}|\.section\s+\.?[\w.]+\s*\{{[^}}]*\}}", re.ASCII)
_IGNORED = rf"{_FILE}|\.pragma\s+{_STRING}(?:\s*,\s*{_STRING})*\s*;"
_MODULE_STATEMENT = re.compile(
    rf"(?P<version>\.version\s+\d+\.\d+)|\.target\s+(?P<target>\w+)(?P<features>(?:\s*,\s*\w+)*)"
    rf"|\.address_size\s+(?P<address_size>\d+)|{_IGNORED}"
    r"|\.section\s+\.?(?P<section>[\w.]+)\s*\{"
    rf"|\.alias\s+(?P<alias>{NAME})\s*,\s*(?P<aliased>{NAME})\s*;"
    r"|(?:\.(?:extern|visible|weak)\s+)?\.(?P<function>entry|func)\b"
    rf"(?P<header>(?:{_IGNORED}|[^;{{.]++|\.)*+)(?P<opener>[;{{])"
    r"|(?P<declaration>\.[^;]*+);",
    re.ASCII,
)
_BODY_STATEMENT = re.compile(
    rf"({NAME})\s*:(?!:)"
    rf"|(?:@\s*(!?)\s*({NAME})\s+)?([a-z]\w*+(?:(?:\.|::)\w++)*+)\s*+([^;]*+);"
    rf"|{_LOC}"
    rf"|([{{}}])|{_IGNORED}|;|(\.[^;]*+);",
    re.ASCII,
)
_FUNCTION_DIRECTIVE = re.compile(
    r"\.(?:maxntid|reqntid|minnctapersm|maxnctapersm|maxnreg|noreturn|reqnctapercluster|explicitcluster"
    r"|maxclusterrank|blocksareclusters|abi_preserve|abi_preserve_control)"
)


def parse(ptx: Ptx) -> Module:
    """The module is shared between callers, who must not change it."""
    return _parse(ptx.text, ptx.file)


@lru_cache(maxsize=KERNELS_CACHED)
@without_collecting()
def _parse(text: str, file: str) -> Module:
    if len(text) > MAX_PTX_BYTES:
        raise CompileError(f"{file} is over the limit of {MAX_PTX_BYTES >> 20} MiB of PTX.", file=file)
    parser = _Parser(without_comments(text), file)
    try:
        module = parser.read_module()
    except PtxSyntaxError as error:
        shown = text.split("\n", parser.line)[parser.line - 1].strip()[:200]
        message = f"{file}:{parser.line}: {str(error)[:300]}\n    {shown}".rstrip()
        raise CompileError(message, message, file, parser.line) from None
    if parser.is_debug:
        add_call_sites(module)
    elif "inlined_at" not in text:
        add_commented_call_sites(module, text)
    return module


def without_comments(text: str) -> str:
    """Every statement stays on its line."""
    return _COMMENT.sub(_blank_comment, text)


def _blank_comment(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else " " + "\n" * match[0].count("\n")


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.line = 1
        """Where the statement being read starts."""
        self.is_debug = False
        self._start = self._end = 0
        self._module = Module("", files=file_table(text))
        self._outside_names: list[tuple[int, str]] = []
        self._initial_bytes = 0
        self._sections: dict[str, list[str]] = defaultdict(list)

    def _next(self, statement: re.Pattern[str]) -> re.Match[str] | None:
        start = _SPACE.match(self.text, self._end).end()  # type: ignore[union-attr]
        if start == len(self.text):
            return None
        self.line += self.text.count("\n", self._start, start)
        match = statement.match(self.text, start)
        if match is None:
            raise PtxSyntaxError("this is not a PTX statement that can stand here, or it lacks its ';'")
        self._start, self._end = start, match.end()
        return match

    def read_module(self) -> Module:
        module = self._module
        first = self._next(_MODULE_STATEMENT)
        second = first and first["version"] and self._next(_MODULE_STATEMENT)
        if not second or not second["target"]:
            raise PtxSyntaxError("PTX must start with .version and .target")
        module.target, self.is_debug = second["target"], "debug" in second["features"]
        while statement := self._next(_MODULE_STATEMENT):
            if statement["function"]:
                self._read_function(statement)
            elif statement["declaration"]:
                self._declare_in_module(statement["declaration"])
            elif statement["section"]:
                self._read_section(statement["section"])
            elif statement["alias"]:
                if statement["aliased"] not in module.functions:
                    raise PtxSyntaxError(f"{statement['aliased']} is not a function")
                module.functions[statement["alias"]] = module.functions[statement["aliased"]]
            elif statement["address_size"] not in (None, "64"):
                raise UnsupportedError(
                    f"{self.file}:{self.line}: only 64-bit PTX is supported. Compile with -m64."
                )
        for line, name in self._outside_names:
            if name not in module.functions and name not in module.variables:
                self.line = line
                raise PtxSyntaxError(f"{name} is not a declared register, variable, function or label")
        module.sections = {name: "".join(parts) for name, parts in self._sections.items()}
        return module

    def _read_section(self, name: str) -> None:
        end = self.text.find("}", self._end)
        if end < 0:
            raise PtxSyntaxError("this section lacks its '}'")
        self._sections[name].append(self.text[self._end : end])
        self._end = end + 1

    def _declarations(self, text: str) -> list[Declaration]:
        declarations = []
        for declaration in parse_declarations(text):
            self._initial_bytes += len(declaration.variable.initial or b"")
            if self._initial_bytes > MAX_INITIAL_BYTES:
                raise PtxSyntaxError(
                    f"the initialised variables are over {MAX_INITIAL_BYTES >> 20} MiB in all"
                )
            self._outside_names += [(self.line, symbol.name) for _, symbol in declaration.variable.pointers]
            declarations.append(declaration)
        return declarations

    def _declare_in_module(self, text: str) -> None:
        for variable, _, numbered in self._declarations(text):
            if variable.space in ("reg", "param") or numbered is not None:
                raise PtxSyntaxError(f"{variable.name} must be declared inside a function")
            earlier = self._module.variables.get(variable.name)
            if earlier and not earlier.extern and not variable.extern:
                raise PtxSyntaxError(f"{variable.name} is declared twice")
            if earlier is None or earlier.extern:
                self._module.variables[variable.name] = variable

    def _read_function(self, statement: re.Match[str]) -> None:
        tokens = Tokens(re.sub(_IGNORED, "", statement["header"]))
        if tokens.accept(".attribute"):
            skip_parentheses(tokens)
        returns = parse_parameters(tokens)
        function = Function(tokens.name(), statement["function"] == "entry", self.line)
        parameters = parse_parameters(tokens)
        function.returns = _one_for_each_lane(returns)
        function.parameters = _one_for_each_lane(parameters)
        while tokens.peek():
            if not _FUNCTION_DIRECTIVE.fullmatch(tokens.peek()):
                raise tokens.unexpected("'{' or a directive such as .maxntid")
            directive = tokens.take()[1:]
            values: list[int] = []
            while tokens.peek()[:1].isdigit() or (values and tokens.accept(",")):
                values.append(tokens.integer())
            function.directives[directive] = tuple(values)
        earlier = self._module.functions.setdefault(function.name, function)
        if statement["opener"] == "{":
            if earlier.body is not None:
                raise PtxSyntaxError(f"{function.name} is defined twice")
            self._module.functions[function.name] = function
            scopes = Scopes(function, self._module.variables)
            for declaration in returns + parameters:
                scopes.declare(declaration, is_parameter=True)
            self._read_body(scopes)

    def _read_body(self, scopes: Scopes) -> None:
        body, location, last_label = scopes.body, None, ""
        frames: dict[tuple[str, ...], tuple[Location, int]] = {}
        while statement := self._next(_BODY_STATEMENT):
            label, negation, guard, opcode, operands = statement.group(1, 2, 3, 4, 5)
            if opcode:
                predicate = _guard(scopes, guard, bool(negation)) if guard else None
                operands = parse_operands(opcode, operands, scopes)
                body.append(Instruction(opcode, operands, predicate, location, self.line))
            elif label:
                last_label = scopes.label(label)
            elif statement[6]:
                location = (
                    self._locate(statement.group(6, 7, 8), statement.group(9, 10, 11), frames) or location
                )
            elif statement[12] == "{":
                scopes.open()
            elif statement[12] == "}":
                if (outside := scopes.close()) is not None:
                    self._outside_names += [(body[index].ptx_line, name) for index, name in outside]
                    self._check_branch_targets(scopes.function)
                    return
            elif statement[13]:
                self._read_directive(statement[13], scopes, last_label)
        raise PtxSyntaxError(f"the text ends inside {scopes.function.name}, which lacks a '}}'")

    def _read_directive(self, text: str, scopes: Scopes, label: str) -> None:
        if text.startswith(".branchtargets"):
            targets = text.removeprefix(".branchtargets").split(",")
            scopes.function.branch_targets[label] = tuple(target.strip() for target in targets)
        elif not text.startswith((".callprototype", ".calltargets")):
            for declaration in self._declarations(text):
                scopes.declare(declaration)

    def _check_branch_targets(self, function: Function) -> None:
        for table, targets in function.branch_targets.items():
            for target in targets:
                if target not in function.labels:
                    raise PtxSyntaxError(f"{table} lists {target!r}, which is not a label of {function.name}")

    def _locate(
        self,
        place: tuple[str, ...],
        caller: tuple[str, ...],
        frames: dict[tuple[str, ...], tuple[Location, int]],
    ) -> Location | None:
        """Resolve a `.loc` directive and its chain of call sites.

        `inlined_at` gives only a position, so `frames` maps each position to its latest location and inlining
        depth.
        """
        inlined_at, depth = None, 0
        if caller[0]:
            inlined_at, depth = frames.get(caller) or (
                Location(self._file_name(caller[0]), int(caller[1])),
                0,
            )
            if depth >= MAX_NESTING and inlined_at.inlined_at:
                inlined_at = inlined_at.inlined_at
        # Line 0 marks compiler-generated code.
        location = (
            Location(self._file_name(place[0]), int(place[1]), inlined_at) if int(place[1]) else inlined_at
        )
        if location:
            frames[place] = location, depth + 1
        return location

    def _file_name(self, number: str) -> str:
        if int(number) not in self._module.files:
            raise PtxSyntaxError(f"no .file directive has the number {number}")
        return self._module.files[int(number)]


def _one_for_each_lane(parameters: list[Declaration]) -> list[Variable]:
    """A vector register is several registers, named as `Scopes` names them."""
    variables = []
    for variable, lanes, _ in parameters:
        if variable.space == "reg" and lanes > 1:
            variables += [replace(variable, name=f"{variable.name}.{lane}") for lane in range(lanes)]
        else:
            variables.append(variable)
    return variables


def _guard(scopes: Scopes, name: str, negated: bool) -> Register:
    register = scopes.resolve(name)
    if not isinstance(register, Register) or scopes.function.registers.get(register.name, "pred") != "pred":
        raise PtxSyntaxError(f"{name} is not a declared predicate")
    return Register(register.name, negated)
