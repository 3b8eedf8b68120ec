from dataclasses import replace

from kbench.compiler.attributes import Options
from kbench.compiler.ir.cleanup import without_dead_code
from kbench.compiler.ir.expressions import Buffer, Call, Expr, Load, Space, Var, cast
from kbench.compiler.ir.program import Nest, Program, axis_vars
from kbench.compiler.ir.statements import Assign, Declare, Each, Let, Statement
from kbench.compiler.ir.traversal import mentioned, substituted
from kbench.compiler.schedule.reuse import is_direct
from kbench.compiler.schedule.short_rows import stages_rows


def promote_rows(program: Program) -> Program:
    """Cache values that several sweeps of a row need, in registers or shared memory.

    The loads move to a separate sweep, so that a thread issues them all before it waits for the first.
    """
    return replace(program, nests=tuple(_promote(nest, program.options) for nest in program.nests))


def _promote(nest: Nest, options: Options) -> Nest:
    if nest.cache == "none" or len(nest.sweeps) < 2 or nest.repeats_reductions:
        return nest
    axes = axis_vars(nest.axes)
    space: Space = "shared" if nest.cache == "shared" and not stages_rows(nest, options) else "register"
    declarations: list[Statement] = []
    loads: list[Statement] = []
    keeping: dict[Var, Assign] = {}
    kept: dict[Var, Expr] = {}
    for let in _reused(nest):
        source = let.value.args[0] if isinstance(let.value, Call) and let.value.op == "cast" else let.value
        early = isinstance(source, Load) and is_direct(source.offset, nest)
        value = source if early else let.value
        shape = tuple(axis.span if axis.inner else axis.tile for axis in nest.axes)
        name = f"{source.buffer.name}.row" if isinstance(source, Load) else let.var.name
        name += f".{len(declarations)}" * any(
            isinstance(d, Declare) and d.buffer.name == name for d in declarations
        )
        buffer = Buffer(name, value.dtype, shape, space, axes=axes, owned=True)
        declarations.append(Declare(buffer, origin=let.origin))
        kept[let.var] = cast(buffer[axes], let.var.dtype)
        store = Assign(buffer[axes], value, origin=let.origin)
        if early:
            loads.append(store)
        else:
            keeping[let.var] = store

    def without_repeats(sweep: Each) -> Each:
        body: list[Statement] = []
        for statement in sweep.body:
            if not isinstance(statement, Let) or statement.var not in kept:
                body.append(statement)
            elif statement.var in keeping:
                body.append(keeping.pop(statement.var))
        return replace(sweep, body=substituted(tuple(body), kept))

    row = [without_repeats(each) if isinstance(each, Each) else each for each in nest.row]
    loading = [Each((), tuple(loads), origin=loads[0].origin)] if loads else []
    return nest.with_row(without_dead_code((*declarations, *loading, *row)))


def _reused(nest: Nest) -> list[Let]:
    """The values from earlier sweeps that a later sweep recomputes and uses directly."""
    earlier: dict[Var, Let] = {}
    reused: dict[Var, Let] = {}
    for sweep in nest.sweeps:
        new = [each for each in sweep.body if not (isinstance(each, Let) and each.var in earlier)]
        used = mentioned(new)
        reused |= {var: let for var, let in earlier.items() if var in used}
        earlier |= {each.var: each for each in new if isinstance(each, Let)}
    return list(reused.values())
