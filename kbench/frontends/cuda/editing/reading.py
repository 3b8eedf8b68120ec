"""Reads the functions of a CUDA C++ file into outlines. What tree-sitter cannot parse is left as it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from kbench.frontends.cuda.editing.expressions import BUILTINS, ExpressionReader, sort_of_type
from kbench.frontends.edits.outline import Block, Helper, Outline, Sort, Statement, Unit, Variable

_ATTRIBUTES = re.compile(
    r"\b(__restrict__|__restrict|__grid_constant__|__(align__|launch_bounds__)\s*\([^()]*\))"
)
_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_IS_STATIC = re.compile(r"\b(constexpr|static)\b")
_MOST_ELEMENTS = 5
MOST_NESTING = 100


@cache
def _language() -> Language:
    return Language(tree_sitter_cuda.language())


class FileReader:
    def __init__(self, source: str, defines: Mapping[str, Any]) -> None:
        self._source = source
        # One byte for each character, so that the parser's offsets are those of the text.
        plain = _ATTRIBUTES.sub(lambda found: " " * len(found[0]), source).encode("ascii", "replace")
        self._root = Parser(_language()).parse(plain).root_node
        self._text = ExpressionReader(source, {}).text
        self.functions: dict[str, list[Node]] = {}
        """Those that run on the device, by name."""
        outermost = list(_outermost(self._root))
        for node in outermost:
            head = source[node.start_byte : (node.child_by_field_name("body") or node).start_byte]
            if node.type == "function_definition" and "constexpr" not in head:
                self.functions.setdefault(
                    self._declared(node.child_by_field_name("declarator"))[0], []
                ).append(node)
        results = {
            name: sort_of_type(self._text(first.child_by_field_name("type")))[0]
            for name, (first, *_) in self.functions.items()
        }
        self._helpers = tuple(
            Helper(name, _parameter_count(first), results[name])
            for name, (first, *_) in self.functions.items()
            if "__device__" in self._text(first).partition("(")[0]
        )
        self._expressions = ExpressionReader(source, results)
        self._globals = [
            Variable(name, Sort.FLOAT if isinstance(value, float) else Sort.INT, "constant")
            for name, value in defines.items()
        ]
        self._constants: list[Statement] = []
        for node in outermost:
            self._read_global(node)

    def constants(self, names: set[str]) -> Outline:
        """The definitions of some macros and constants, as if they were a function's statements."""
        statements = [each for each in self._constants if any(unit.target in names for unit in each.units)]
        return Outline("", (), Block(statements, []))

    def outline(self, function: Node) -> Outline:
        declarator, body = function.child_by_field_name("declarator"), function.child_by_field_name("body")
        lists = [function.parent.child_by_field_name("parameters") if function.parent else None]
        lists += [each.child_by_field_name("parameters") for each in _nested(declarator)]
        parameters = [
            self._variable(
                each, each.child_by_field_name("declarator"), "constant" if position == 0 else "parameter"
            )
            for position, holder in enumerate(lists)
            if holder
            for each in holder.named_children
            if each.child_by_field_name("declarator")
        ]
        text = self._text(function)
        builtins = [
            Variable(name, Sort.INT, "builtin")
            for name in BUILTINS
            if name[-1] == "x" or f"Idx.{name[-1]}" in self._source
        ]
        used = [each for each in self._globals if each.name in text or each.sort != Sort.POINTER]
        block = self._block(body, [*used, *builtins, *parameters], 0) if body else Block([], [])
        return Outline(self._declared(declarator)[0], tuple(parameters), block, self._helpers)

    def _read_global(self, node: Node) -> None:
        if node.type == "preproc_def" and (value := node.child_by_field_name("value")):
            name, text = (
                self._text(node.child_by_field_name("name")),
                self._text(value).partition("//")[0].strip(),
            )
            if (
                re.fullmatch(r"[-+*/<>()\w\s.]+", text)
                and re.search(r"\d|[A-Z]{2}", text)
                and not _FLOAT_TYPE.search(text)
            ):
                sort = Sort.FLOAT if re.search(r"\d\.|\.\d|\de", text) else Sort.INT
                self._globals.append(Variable(name, sort, "constant"))
                padded = b" " * value.start_byte + text.encode("ascii", "replace") + b";"
                inner = Parser(_language()).parse(padded).root_node.named_children[0]
                if inner.type == "expression_statement" and not inner.has_error:
                    unit = self._unit("fixed", inner.named_children[0], self._globals, target=name)
                    self._constants.append(Statement("other", unit.start, unit.text, unit.line, [unit]))
        elif node.type == "declaration" and re.search(
            r"\b(const|constexpr|__constant__|__device__)\b", self._text(node)
        ):
            self._constants.append(self._declaration(node, self._globals, "constant"))

    def _block(self, node: Node, outer: Sequence[Variable], depth: int) -> Block:
        scope, statements, gaps = list(outer), list[Statement](), list[Unit]()
        if node.type != "compound_statement":
            statement = self._statement(node, scope, depth)
            for unit in statement.units:
                unit.is_needed = True
            return Block([statement], [])
        children = [each for each in node.named_children if each.type != "comment"]
        for position, child in enumerate(children):
            # A pragma must stay next to the loop that it concerns.
            start = (
                children[position - 1]
                if position and children[position - 1].type == "preproc_call"
                else child
            )
            if child.type != "preproc_call":
                gaps.append(self._gap(start.start_byte, child, scope))
                statements.append(self._statement(child, scope, depth))
        if children:
            gaps.append(self._gap(node.end_byte - 1, children[-1], scope, self._line(children[-1].end_byte)))
        return Block(statements, gaps)

    def _statement(self, node: Node, scope: list[Variable], depth: int) -> Statement:
        def made(kind: Any, units: Sequence[Unit] = (), blocks: Sequence[Block] = ()) -> Statement:
            return Statement(
                kind, node.start_byte, self._text(node), self._line(node.start_byte), [*units], [*blocks]
            )

        def blocks(within: Sequence[Variable], *names: str) -> list[Block]:
            bodies = filter(None, map(node.child_by_field_name, names))
            return [
                self._block(
                    each.named_children[-1] if each.type == "else_clause" else each, within, depth + 1
                )
                for each in bodies
            ]

        if depth > MOST_NESTING:
            return made("other")
        if node.type == "compound_statement":
            return made("other", (), [self._block(node, scope, depth + 1)])
        if node.type in _LOOPS or node.type == "if_statement":
            inner, units = list(scope), list[Unit]()
            if first := node.child_by_field_name("initializer"):
                is_declared = first.type == "declaration"
                units += (
                    self._declaration(first, inner).units
                    if is_declared
                    else [self._unit("step", first, inner)]
                )
            if test := node.child_by_field_name("condition"):
                test = test.child_by_field_name("value") or test
                is_fixed = re.match(r"if\s+constexpr", self._text(node))
                units += (
                    []
                    if test.type == "declaration"
                    else [self._unit("fixed" if is_fixed else "condition", test, inner)]
                )
            if step := node.child_by_field_name("update"):
                units.append(self._unit("step", step, inner))
            kind = (
                "branch"
                if node.type == "if_statement" and units
                else "loop"
                if node.type in _LOOPS
                else "other"
            )
            return made(kind, units, blocks(inner, "body", "consequence", "alternative"))
        if node.type == "declaration":
            return self._declaration(node, scope)
        value = next((each for each in node.named_children if each.type != "comment"), None)
        if node.type in ("expression_statement", "return_statement") and value and not node.has_error:
            unit = self._unit("statement", node, scope, value)
            is_assembly = value.type == "gnu_asm_expression"
            return made(
                "simple" if node.type == "expression_statement" and not is_assembly else "jump", [unit]
            )
        if node.type in ("break_statement", "continue_statement", "return_statement"):
            return made("jump")
        return made("other")

    def _declaration(self, node: Node, scope: list[Variable], role: Any = "local") -> Statement:
        units, text = [], self._text(node)
        for declarator in node.children_by_field_name("declarator"):
            value = declarator.child_by_field_name("value")
            variable = self._variable(node, declarator, role)
            if (
                value
                and value.type not in ("initializer_list", "argument_list", "lambda_expression")
                and not node.has_error
            ):
                unit = self._unit("value", value, scope, target=variable.name)
                assert unit.expr is not None
                constants = {each.name for each in scope if each.role == "constant"}
                is_known = (
                    re.search(r"\bconst\b", text)
                    and unit.expr.names() <= constants
                    and "*" not in self._declared(declarator)[1]
                )
                if role == "constant" or is_known or _IS_STATIC.search(text):
                    unit.role, variable = (
                        "fixed",
                        Variable(variable.name, variable.sort, "constant", variable.element),
                    )
                type = self._type(node, declarator)
                if "auto" in type:
                    variable = Variable(variable.name, unit.expr.sort, variable.role)
                unit.type = f"decltype({variable.name})" if "auto" not in type else ""
                units += [] if "&" in type else [unit]
            elif value and not (node.has_error or role == "constant" or _IS_STATIC.search(text)):
                units += self._elements(value, scope, self._text(node.child_by_field_name("type")))
            scope[:] = [*(each for each in scope if each.name != variable.name), variable]
        return Statement("declaration", node.start_byte, text, self._line(node.start_byte), units)

    def _elements(self, value: Node, scope: Sequence[Variable], type: str) -> Iterator[Unit]:
        """Those of a short list of integers, such as the coordinates of a tensor copy."""
        is_list = value.type == "initializer_list" and value.named_child_count <= _MOST_ELEMENTS
        for element in value.named_children if is_list and sort_of_type(type)[0] == Sort.INT else ():
            if element.type not in ("initializer_list", "initializer_pair", "comment"):
                unit = self._unit("value", element, scope)
                unit.type = type
                yield unit

    def _variable(self, declaration: Node, declarator: Node | None, role: Any) -> Variable:
        sort, element = sort_of_type(self._type(declaration, declarator))
        return Variable(self._declared(declarator)[0], sort, role, element)

    def _type(self, declaration: Node, declarator: Node | None) -> str:
        return self._text(declaration.child_by_field_name("type")) + self._declared(declarator)[1]

    def _declared(self, declarator: Node | None) -> tuple[str, str]:
        """The name in a declarator, and the stars and ampersands that it adds to the type."""
        nested = list(_nested(declarator))
        marks = {"pointer_declarator": "*", "array_declarator": "*", "reference_declarator": "&"}
        name = self._text(nested[-1]).rpartition("::")[2].partition("<")[0] if nested else ""
        return name, "".join(marks.get(each.type, "") for each in nested)

    def _unit(
        self, role: Any, node: Node, scope: Sequence[Variable], value: Node | None = None, target: str = ""
    ) -> Unit:
        expr = self._expressions.read(value or node, scope)
        return Unit(
            role, node.start_byte, self._text(node), self._line(node.start_byte), tuple(scope), expr, target
        )

    def _gap(self, start: int, neighbour: Node, scope: Sequence[Variable], line: int | None = None) -> Unit:
        head = self._source[self._source.rfind("\n", 0, neighbour.start_byte) + 1 : neighbour.start_byte]
        indentation = head[: len(head) - len(head.lstrip())]
        return Unit("gap", start, "", line or self._line(start), tuple(scope), indentation=indentation)

    def _line(self, offset: int) -> int:
        return self._source.count("\n", 0, offset) + 1


_FLOAT_TYPE = re.compile(r"\b(float|double|half|__half|int)\d*\b")


def _parameter_count(function: Node) -> int:
    lists = (
        each.child_by_field_name("parameters") for each in _nested(function.child_by_field_name("declarator"))
    )
    return sum(each.named_child_count for each in lists if each)


def _nested(declarator: Node | None) -> Iterator[Node]:
    while declarator is not None:
        yield declarator
        is_reference = declarator.type == "reference_declarator"
        declarator = (
            declarator.named_children[-1] if is_reference else declarator.child_by_field_name("declarator")
        )


def _outermost(root: Node) -> Iterator[Node]:
    """Functions, macros and declarations, also those within namespaces, templates, classes and #if."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in ("function_definition", "preproc_def", "declaration"):
            yield node
        else:
            pending += reversed(node.named_children)
