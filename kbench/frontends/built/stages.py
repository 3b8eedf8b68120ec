"""Makes any stage of a built kernel runnable, so that it can be held to the reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kbench.compiler.graph.evaluate import evaluate
from kbench.compiler.graph.nodes import Graph
from kbench.compiler.ir.program import Axis, Nest, Program
from kbench.compiler.ir.statements import Declare, Reduce, Tiles
from kbench.compiler.ir.tiles import Instruction
from kbench.compiler.ir.traversal import find
from kbench.compiler.passes.bind_loops import bind_loops
from kbench.compiler.passes.lower_fetches import lower_fetches
from kbench.compiler.passes.lower_products import lower_products
from kbench.compiler.passes.pipeline_stages import pipeline_stages
from kbench.compiler.passes.reduce_across_threads import reduce_across_threads
from kbench.compiler.passes.spread_fragments import spread_fragments
from kbench.compiler.passes.tile_loops import tile_loops
from kbench.compiler.printers.printing import print_program
from kbench.compiler.schedule.defaults import choose_blocks
from kbench.compiler.schedule.limits import Limits, limits_of
from kbench.core.device import WARP_SIZE
from kbench.frontends.built.printed import PrintedKernel


def runnable(kernel: PrintedKernel, position: int) -> PrintedKernel | Callable[..., Any] | None:
    """Stage `position` as a CUDA kernel or as a NumPy function, or None if it is not a whole program.

    Loops that are not bound yet get the plainest schedule, with a row in one thread, so that next to nothing
    of the later passes takes part.
    """
    stage = kernel.stages[position]
    ir = stage.ir
    if position == 0:
        return kernel.plan.reference
    if not isinstance(ir, Graph | Program):
        return ir if callable(ir) else None
    if (len(ir.inputs), len(ir.outputs)) != (len(kernel.plan.inputs), len(kernel.plan.outputs)):
        return None  # Such as the function of which the kernel is the gradient.
    if isinstance(ir, Graph):
        return lambda *arguments: evaluate(ir, arguments)
    nests = tuple(_plainly_scheduled(nest, limits_of(ir.options)) for nest in ir.nests)
    program = reduce_across_threads(bind_loops(tile_loops(_as_thread_code(replace(ir, nests=nests)))))
    program = replace(program, options=replace(program.options, target="cuda"))
    printer, plan = print_program(program, kernel.plan.reference)
    printed = printer.listing().stage(printer.language, 0.0, printer.language)
    return replace(
        kernel,
        source=printed.text,
        language=printer.language,
        file=f"{kernel.name}.{stage.name}{printer.suffix}",
        stages=(*kernel.stages[: position + 1], printed),
        plan=plan,
        edited=False,
    )


def _as_thread_code(program: Program) -> Program:
    """Tiles on the tensor cores have no plainer form than the one that the passes after them give."""
    if any(nest.cores and nest.tiled and not find(nest.body, Instruction) for nest in program.nests):
        program = pipeline_stages(program)
    return lower_products(lower_fetches(spread_fragments(program)))


def _plainly_scheduled(nest: Nest, limits: Limits) -> Nest:
    if nest.tiled:
        is_bound = not find(nest.body, Tiles)
        return (
            nest
            if is_bound
            else nest.with_axes(lambda axis: replace(axis, threads=1, cluster=1, vector=1, skew=None))
        )
    side_by_side = () if find(nest.body, Declare) else nest.outer[-1:]

    def plain(axis: Axis) -> Axis:
        threads = min(axis.extent, WARP_SIZE) if axis in side_by_side else 1
        return Axis(axis.var, axis.extent, axis.role, axis.extent if axis.inner else threads, threads)

    spread = choose_blocks(replace(nest, cores=None).with_axes(plain), limits, may_split=False)
    if not find(nest.body, Reduce):
        return spread
    # A reduction that has been split stores a part for each of its blocks.
    return spread.with_axes(
        lambda axis: replace(axis, blocks=nest.axis(axis.var).blocks) if axis.inner else axis
    )
