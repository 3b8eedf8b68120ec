"""The contract between passes: names are defined before use, and types agree."""

from collections.abc import Iterator

from kbench.compiler.dtypes import BOOL, INDEX, type_name
from kbench.compiler.ir.expressions import Buffer, Call, Expr, Load, Var
from kbench.compiler.ir.program import Program
from kbench.compiler.ir.statements import Assign, AtomicAdd, Body, Declare, Each, For, Let, Statement
from kbench.compiler.ir.text import headline, show
from kbench.compiler.ir.tiles import Fetch
from kbench.compiler.ir.traversal import bodies, expressions


def defects(program: Program) -> Iterator[str]:
    for nest in program.nests:
        yield from _check_body(nest.body, set(program.buffers))


def _check_body(body: Body, enclosing: set[Var | Buffer]) -> Iterator[str]:
    known = set(enclosing)
    for statement in body:
        own = set(statement.tile.axes) if isinstance(statement, Fetch) else set()
        for problem in _check_statement(statement, known | own if own else known):
            yield f"{statement.origin}: in `{headline(statement)}`, {problem}"
        match statement:
            case Let(defined) | Declare(defined):
                known.add(defined)
            case For(var):
                yield from _check_body(statement.body, known | {var})
            case Each(axes):
                yield from _check_body(statement.body, known | set(axes))
            case _:
                for inner in bodies(statement):
                    yield from _check_body(inner, known)


def _check_statement(statement: Statement, known: set[Var | Buffer]) -> Iterator[str]:
    match statement:
        case Let(target, value) | Assign(target, value) | AtomicAdd(target, value) if (
            target.dtype != value.dtype
        ):
            yield f"{show(target)} is {type_name(target.dtype)} but is given {type_name(value.dtype)}"
    for expr in expressions(statement):
        yield from _check_expression(expr, known)


def _check_expression(expr: Expr, known: set[Var | Buffer]) -> Iterator[str]:
    match expr:
        case Var(name) if expr not in known:
            yield f"{name} is not defined"
        case Load(buffer, index):
            if buffer not in known and buffer.space != "constant":
                yield f"the buffer {buffer.name} is not declared"
            if len(index) not in (1, len(buffer.shape)) or any(each.dtype != INDEX for each in index):
                yield f"{buffer.name} needs {len(buffer.shape)} indices of the type index"
            for each in index:
                yield from _check_expression(each, known)
        case Call("describe", args):
            for each in args:
                yield from _check_expression(each, known)
        case Call(op, args) if op != "part":
            alike = args[1:] if op == "where" else args[:1] if op == "shuffle_xor" else args
            if len({arg.dtype for arg in alike}) > 1 or (op == "where" and args[0].dtype != BOOL):
                yield f"the operands of {op} are {', '.join(type_name(arg.dtype) for arg in args)}"
            for each in args:
                yield from _check_expression(each, known)
