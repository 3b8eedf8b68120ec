from dataclasses import replace

from kbench.compiler.attributes import Options
from kbench.compiler.ir.cleanup import without_dead_code
from kbench.compiler.ir.expressions import Call, Const, Expr, Var, cast
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.statements import Assign, Each, Let, Reduce, Statement
from kbench.compiler.ir.traversal import find, rewrite_statements
from kbench.compiler.passes.split_reductions import split_reductions
from kbench.compiler.schedule.clusters import prefers_cluster
from kbench.compiler.schedule.merging import merged
from kbench.compiler.schedule.reuse import row_fits_on_chip


def rescale_online(program: Program) -> Program:
    """Online softmax: find `m = max(f)` and `sum(exp(f - m))` in one sweep, if the row is not cached.

    The sum is kept relative to the maximum so far, and scaled down whenever that rises.
    """
    done = replace(program, nests=())
    for nest in program.nests:
        is_cached = _is_cached(nest, _asked_cache(done), program.options)
        done = replace(done, nests=(*done.nests, nest if is_cached else _rescale(nest)))
    return done


def _asked_cache(earlier: Program) -> str | None:
    """What the user asked of the next nest, whose number depends on how the earlier ones will be split."""
    options = earlier.options
    own = options.by_launch.get(len(split_reductions(earlier).nests), {}) if options.by_launch else {}
    return own.get("cache") or options.common.get("cache")


def _is_cached(nest: Nest, asked: str | None, options: Options) -> bool:
    if row_fits_on_chip(nest):
        return asked != "none"
    return asked == "cluster" or prefers_cluster(merged(nest), options)


def _rescale(nest: Nest) -> Nest:
    values = {let.var: let.value for let in find(nest.sweeps, Let)}

    def resolved(expr: Expr) -> Expr:
        return resolved(values[expr]) if isinstance(expr, Var) and expr in values else expr

    reductions = find(nest.body, Reduce)
    peaks = {(each.values[0], each.targets[0]): each for each in reductions if each.kind == "max"}
    for total in reductions:
        term = resolved(total.values[0])
        if isinstance(term, Call) and term.op == "cast":
            term = resolved(term.args[0])
        if total.kind != "sum" or total.targets[0].dtype.itemsize < term.dtype.itemsize:
            continue
        match resolved(term.args[0]) if isinstance(term, Call) and term.op == "exp" else None:
            case Call("subtract", (value, Var() as peak)) if (value, peak) in peaks and total.targets[
                0
            ].dtype.kind == "f":
                return _rescale(_join(nest, peaks[value, peak], total))
    return nest


def _join(nest: Nest, peak: Reduce, total: Reduce) -> Nest:
    (m,), (s,) = peak.targets, total.targets
    both = Reduce("max_and_sum_exp", (m, s), (*peak.values, Const(1, s.dtype)), origin=total.origin)
    start = next(let for let in find(nest.row, Let) if let.var == s)
    # An infinite maximum must make the sum NaN, as exp(inf - inf) would have.
    poison = Assign(s, s + cast(m - m, s.dtype), origin=total.origin)

    def rule(statement: Statement) -> list[Statement]:
        if isinstance(statement, Each) and both in statement.body:
            return [start, statement, poison]
        return [both] if statement == peak else [] if statement in (total, start) else [statement]

    return nest.with_row(without_dead_code(rewrite_statements(nest.row, rule)))
