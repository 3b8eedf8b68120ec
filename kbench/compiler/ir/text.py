"""The loop IR as text, in the manner of Python."""

from collections.abc import Iterable

from kbench.compiler.dtypes import type_name
from kbench.compiler.ir import statements as s
from kbench.compiler.ir import tiles as t
from kbench.compiler.ir.expressions import ZERO, Buffer, Call, Const, Expr, Load, Var
from kbench.compiler.ir.program import Axis, Nest, Program
from kbench.compiler.ir.traversal import bodies
from kbench.compiler.listing import Listing

_INFIX = {
    "logical_or": ("or", 1),
    "logical_and": ("and", 2),
    "less": ("<", 3),
    "less_equal": ("<=", 3),
    "greater": (">", 3),
    "greater_equal": (">=", 3),
    "equal": ("==", 3),
    "not_equal": ("!=", 3),
    "add": ("+", 4),
    "subtract": ("-", 4),
    "multiply": ("*", 5),
    "divide": ("/", 5),
    "div": ("//", 5),
    "mod": ("%", 5),
}


def program_listing(program: Program) -> Listing:
    listing = Listing()
    first = program.nests[0].origin
    listing.add(f"program {program.name}({', '.join(map(_buffer, program.inputs))}):", first)
    with listing.indented():
        for kind, buffers in (("output", program.outputs), ("scratch", program.scratch)):
            for buffer in buffers:
                listing.add(f"{kind} {_buffer(buffer)}{' = 0' * buffer.zeroed}", first)
        for number, nest in enumerate(program.nests):
            listing.add("")
            settings = f"  # grid {nest.grid}, block {nest.block}, {_settings(nest)}"
            listing.add(f"launch {number}:{settings * nest.scheduled}", nest.origin)
            with listing.indented():
                for axis in nest.axes:
                    listing.add(_axis(axis, nest), nest.origin)
                _add_body(listing, nest.body)
    return listing


def show(expr: Expr, binding: int = 0) -> str:
    match expr:
        case Const():
            return expr.text
        case Var(name):
            return name
        case t.MapOf(buffer):
            return f"{buffer.name}.map"
        case Load(buffer, index):
            return f"{buffer.name}[{_list(index)}]" if index else buffer.name
        case Call("thread_index" | "block_index" as op, (Const(dimension),)):
            return f"{op.removesuffix('_index')}.{'xyz'[int(dimension)]}"
        case Call(op, (a, b)) if op in _INFIX:
            symbol, strength = _INFIX[op]
            text = f"{show(a, strength + (strength == 3))} {symbol} {show(b, strength + 1)}"
            return f"({text})" if strength < binding else text
    assert isinstance(expr, Call)
    return f"{type_name(expr.dtype) if expr.op == 'cast' else expr.op}({_list(expr.args)})"


def _list(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(show, exprs))


def _buffer(buffer: Buffer) -> str:
    return f"{buffer.name}: {type_name(buffer.dtype)}{list(buffer.shape) or ''}"


def _settings(nest: Nest) -> str:
    if cores := nest.cores:
        return f"{cores.arch}, {cores.stages} stages, swizzle {cores.swizzle}"
    return f"unroll {nest.unroll}, cache {nest.cache}"


def _axis(axis: Axis, nest: Nest) -> str:
    text = f"axis {axis.var.name} < {axis.extent}, {axis.role}"
    if nest.cores:
        return f"{text}: tile {axis.tile}, warps {axis.warps}" + f", blocks {axis.blocks}" * axis.inner
    if nest.scheduled:
        text += f": tile {axis.tile}, threads {axis.threads}, blocks {axis.blocks}"
        text += f", cluster {axis.cluster}" * (axis.cluster > 1)
        text += f", vector {axis.vector}" * (axis.vector > 1)
    return text if axis.skew is None else f"{text}, skew {show(axis.skew)}"


def _add_body(listing: Listing, body: s.Body) -> None:
    for statement in body:
        listing.add(headline(statement), statement.origin)
        for position, inner in enumerate(bodies(statement)):
            if position and inner:
                listing.add("else:", statement.origin)
            with listing.indented():
                _add_body(listing, inner)


def headline(statement: s.Statement) -> str:
    """A statement without the statements inside it."""
    match statement:
        case s.Let(var, value):
            return f"{var.name}: {type_name(var.dtype)} = {show(value)}"
        case s.Declare(buffer):
            return f"{buffer.space} {_buffer(buffer)}"
        case s.Assign(target, value):
            return f"{show(target)} = {show(value)}"
        case s.AtomicAdd(target, value):
            return f"atomic {show(target)} += {show(value)}"
        case s.Copy(target, source, count):
            return f"copy {count} from {show(source)} to {show(target)}"
        case s.Contract(kind, targets, values, operands):
            where = "" if operands is None else f"  # on tensor cores, in {operands.name}"
            return f"contract {_list(targets)} by {kind} with {_list(values)}{where}"
        case s.Reduce(kind, targets, values):
            return f"reduce {_list(targets)} by {kind} with {_list(values)}"
        case s.Combine(kind, targets):
            return f"combine {_list(targets)} by {kind} across threads"
        case s.Exchange(target, value, receiver):
            return f"exchange {show(target)} = {show(value)} with block {show(receiver)}"
        case s.Tiles(axes):
            return f"for each tile of {_list(axes) or '()'}:"
        case s.Each(axes, _, cooperative):
            return f"for each {_list(axes) or '()'}{', by all threads together' * cooperative}:"
        case s.For(var, start, stop, step, _, kind):
            limits = [stop] if (start, step) == (ZERO, 1) else [start, stop] + [Const(step)] * (step != 1)
            return f"for {var.name} in range({_list(limits)}):" + f"  # {kind}" * (kind != "serial")
        case s.While(condition):
            return f"while {show(condition)}:"
        case s.If(condition, _, _, kind):
            return f"if {show(condition)}:" + f"  # {kind}" * (kind != "branch")
        case t.Staged():
            return "with a stage:"
        case t.Fetch(tile, starts, value, _, window, stage):
            place = f"{tile.name}{'' if stage is None else f'[{show(stage)}]'}[{_list(tile.axes)}]"
            how = "copied" if window else "computed"
            return f"fetch {place} = {show(value)} from ({_list(starts)}) on  # {how}"
        case t.Multiply(result, left, right, adds):
            return f"{result.name} {'+' * adds}= {left.name} @ {right.name}"
        case t.Finish(result):
            return f"finish {result.name}"
        case t.Instruction(name, args, variant):
            return f"{'.'.join(map(str, (name, *variant)))}({_list(args)})"
        case s.Jump(keyword):
            return keyword
        case s.Print(parts):
            return (
                f"print({', '.join(repr(part) if isinstance(part, str) else show(part) for part in parts)})"
            )
    assert isinstance(statement, s.Barrier)
    return "barrier"
