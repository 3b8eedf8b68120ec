from dataclasses import replace

from kbench.compiler.attributes import FOR_THREADS, impossible
from kbench.compiler.cores.products import read_product
from kbench.compiler.ir.program import Program
from kbench.compiler.schedule.scheduling import describe_axes, real_axes, schedule, takes_tile


def choose_schedule(program: Program) -> Program:
    """Give each axis its tile, threads and blocks. The passes that follow carry these out."""
    if all(nest.scheduled for nest in program.nests) and any(nest.tiled for nest in program.nests):
        return program
    _check_attributes_apply(program)
    nests = (schedule(nest, number, program.options) for number, nest in enumerate(program.nests))
    scheduled = replace(program, nests=tuple(nests))
    _check_kinds_of_launch(scheduled)
    return scheduled


def _check_kinds_of_launch(program: Program) -> None:
    """An attribute for threads means nothing on the tensor cores, and the other way round."""
    on_cores = [nest.cores is not None for nest in program.nests if not nest.auxiliary]
    origin, asked = program.nests[0].origin, program.options.common
    if all(on_cores) and (unused := [name for name in asked if name in FOR_THREADS]):
        cause = (
            f"{unused[0]} has no meaning on the tensor cores, where block_tile and warp_tile set the schedule"
        )
        raise impossible(origin, cause, dict.fromkeys(unused))
    if (
        program.options.tensor_cores
        and not any(on_cores)
        and (unused := [n for n in asked if n not in FOR_THREADS])
    ):
        cause = f"{unused[0]} is for the tensor cores, and no launch runs on them"
        raise impossible(origin, cause, dict.fromkeys(unused))


def _check_attributes_apply(program: Program) -> None:
    """Reject any attribute that applies to none of the launches, so that none is silently ignored."""
    options, count = program.options, len(program.nests)
    origin = program.nests[0].origin
    for launch, asked in options.by_launch.items():
        if launch >= count:
            keys = ["dim" if name == "dim" else f"{name}@{launch}" for name in asked]
            cause = f"{keys[0]} names launch {launch}, but the last launch is number {count - 1}"
            raise impossible(origin, cause, dict.fromkeys(keys))
    tile = options.common.get("tile")
    nests = [
        nest for nest in program.nests if not nest.auxiliary and not nest.cores and not read_product(nest)
    ]
    if tile and nests and not any(takes_tile(nest, tile) for nest in nests):
        axes = "; ".join(dict.fromkeys(map(describe_axes, nests)))
        fitting = ((1,) * len(real_axes(nests[0])) + tile)[len(tile) :] or None
        cause = f"the tile has {len(tile)} sizes but needs one for each axis, and the axes are: {axes}"
        raise impossible(origin, cause, {"tile": fitting})
