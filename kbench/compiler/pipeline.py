"""The passes in their order, and what runs them."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from kbench.compiler.graph.nodes import Graph
from kbench.compiler.graph.text import graph_listing
from kbench.compiler.ir.program import Program
from kbench.compiler.ir.text import program_listing
from kbench.compiler.ir.verify import defects
from kbench.compiler.passes.bind_loops import bind_loops
from kbench.compiler.passes.choose_precision import choose_precision
from kbench.compiler.passes.choose_schedule import choose_schedule
from kbench.compiler.passes.divide_once import divide_once
from kbench.compiler.passes.find_contractions import find_contractions
from kbench.compiler.passes.fuse import fuse
from kbench.compiler.passes.lower_fetches import lower_fetches
from kbench.compiler.passes.lower_products import lower_products
from kbench.compiler.passes.lower_to_loops import lower_to_loops
from kbench.compiler.passes.pack_operands import pack_operands
from kbench.compiler.passes.peel_edges import peel_edges
from kbench.compiler.passes.pipeline_stages import pipeline_stages
from kbench.compiler.passes.place_barriers import place_barriers
from kbench.compiler.passes.promote_rows import promote_rows
from kbench.compiler.passes.promote_short_rows import promote_short_rows
from kbench.compiler.passes.promote_tiles import promote_tiles
from kbench.compiler.passes.reduce_across_threads import reduce_across_threads
from kbench.compiler.passes.rescale_online import rescale_online
from kbench.compiler.passes.simplify_graph import simplify_graph
from kbench.compiler.passes.simplify_loops import simplify_loops
from kbench.compiler.passes.split_reductions import split_reductions
from kbench.compiler.passes.spread_fragments import spread_fragments
from kbench.compiler.passes.tile_contractions import tile_contractions
from kbench.compiler.passes.tile_loops import tile_loops
from kbench.compiler.passes.unroll_loops import unroll_loops
from kbench.compiler.passes.vectorize import vectorize
from kbench.core.errors import Error
from kbench.core.kernel import Stage
from kbench.core.misuse import type_of

Pass: TypeAlias = Callable[[Any], Graph | Program]

PIPELINE: list[Pass] = [
    simplify_graph,
    find_contractions,  # While a softmax still divides.
    divide_once,  # While the types still say which values are float16.
    choose_precision,
    pack_operands,
    fuse,
    lower_to_loops,
    rescale_online,  # Before splitting, where every sweep costs a launch.
    split_reductions,
    choose_schedule,  # After splitting, which gives the launches their numbers.
    tile_contractions,
    pipeline_stages,
    spread_fragments,
    lower_fetches,
    lower_products,
    promote_rows,
    tile_loops,
    promote_tiles,
    promote_short_rows,
    bind_loops,
    reduce_across_threads,
    vectorize,
    peel_edges,
    unroll_loops,  # After vectorize, so that a fast path also drops the tests for whole vectors.
    simplify_loops,
    place_barriers,  # Last, when it is known which loops run more than once.
]

_STANDARD = tuple(PIPELINE)
_REQUIRED: tuple[Pass, ...] = (
    choose_precision,
    fuse,
    lower_to_loops,
    split_reductions,
    choose_schedule,
    tile_loops,
    bind_loops,
    reduce_across_threads,
)
_AFTER_CONTRACTIONS: tuple[Pass, ...] = (
    pack_operands,
    tile_contractions,
    pipeline_stages,
    spread_fragments,
    lower_fetches,
    lower_products,
)
"""These are required only together with `find_contractions`."""


def pass_name(step: Pass) -> str:
    return str(getattr(getattr(step, "func", step), "__name__", type(step).__name__))


def run_passes(ir: Graph | Program, passes: Sequence[Pass]) -> Iterator[Stage]:
    """A stage for each pass. A front end that made loops itself skips the passes over graphs."""
    _check_order(passes)
    if isinstance(ir, Program):
        passes = passes[passes.index(lower_to_loops) + 1 :]
    for step in passes:
        started = time.perf_counter()
        ir = _checked(_applied(step, ir), step, Program if step is lower_to_loops else type(ir))
        seconds = time.perf_counter() - started
        yield (graph_listing(ir) if isinstance(ir, Graph) else program_listing(ir)).stage(
            pass_name(step), seconds, "ir", ir
        )


def _check_order(passes: Sequence[Pass]) -> None:
    for step in passes:
        if not callable(step):
            raise Error(
                f"passes holds {step!r}. A pass is a function from IR to IR, like those in kb.PIPELINE."
            )
    required = _REQUIRED + _AFTER_CONTRACTIONS * (find_contractions in passes)
    if missing := [pass_name(step) for step in required if step not in passes]:
        raise Error(
            f"passes lacks {', '.join(missing)}, without which no kernel results. Start from kb.PIPELINE."
        )
    ranks = [_STANDARD.index(step) for step in passes if step in _STANDARD and step is not simplify_loops]
    if ranks != sorted(set(ranks)):
        raise Error(
            "passes repeats or reorders those of kb.PIPELINE. Keep their order, and put yours between them."
        )


def _applied(step: Pass, ir: Graph | Program) -> Any:
    try:
        return step(ir)
    except Exception as error:
        if step not in _STANDARD:
            error.add_note(
                f"The pass {pass_name(step)} was given {type_of(ir)}. "
                "Passes before lower_to_loops get a Graph, and those after it a Program."
            )
        raise


def _checked(result: Any, step: Pass, expected: type[Graph | Program]) -> Graph | Program:
    if not isinstance(result, expected):
        raise Error(
            f"The pass {pass_name(step)} returned {type(result).__name__}. "
            f"It must return a {expected.__name__}."
        )
    if isinstance(result, Program) and (defect := next(defects(result), None)):
        raise Error(
            f"{defect}. The pass {pass_name(step)} made this invalid IR; docs/how-to/passes.md has the rules."
        )
    return result
