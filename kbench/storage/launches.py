"""Launches and their values, to the schema and back. As jobs.py says, reading one proves that it is sound."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kbench.backends.binding.launch import check_launch
from kbench.core.device import Limits
from kbench.core.job import Blocks, Launch, Value
from kbench.core.module import Module, Signature
from kbench.core.view import View
from kbench.ptx.signatures import read_variable
from kbench.running.sampling import checked_blocks
from kbench.storage import schema
from kbench.storage.buffers import require_room
from kbench.storage.modules import read_place, write_place

ANY_DEVICE = Limits(1 << 16, (1 << 16,) * 3, (1 << 32,) * 3, 1 << 32)
"""For OpenCL launches, which a loaded job only shows. A rerun builds the kernel and binds it again."""


def write_launch(launch: Launch, module: int, views: Mapping[View, int]) -> schema.Launch:
    """`module` and the values of `views` are positions in the saved job."""
    return schema.Launch(
        module,
        launch.entry,
        launch.grid,
        launch.block,
        launch.shared,
        [write_value(each, views) for each in launch.parameters],
        number=None if launch.operation else launch.number,
        origin=write_place(launch.origin),
        allows_grid_sync=launch.allows_grid_sync,
        operation=launch.operation,
        arrays=None if launch.views is None else [views[view] for view in launch.views],
        symbols={name: write_value(each, views) for name, each in launch.symbols.items()},
        blocks=write_blocks(launch.blocks),
        cluster=launch.cluster,
    )


def read_launch(saved: schema.Launch, module: Module, views: Sequence[View], allocated: int) -> Launch:
    """`allocated` counts the buffers that exist by then."""
    if saved.symbols and module.ptx:
        # The file holds equal PTX once, but the emulator gives variables of their own only to other objects.
        module = replace(module, ptx=replace(module.ptx))
    launch = Launch(
        module,
        saved.entry,
        saved.grid,
        saved.block,
        saved.shared,
        tuple(read_value(value, views, allocated) for value in saved.parameters),
        number=-1 if saved.operation else saved.number,
        origin=read_place(saved.origin),
        allows_grid_sync=saved.allows_grid_sync,
        operation=saved.operation,
        views=None if saved.arrays is None else tuple(views[position] for position in saved.arrays),
        symbols={name: read_value(value, views, allocated) for name, value in saved.symbols.items()},
        blocks=checked_blocks(read_blocks(saved.blocks)),
        cluster=saved.cluster,
    )
    _require_allocated(launch.views or (), allocated)
    check_symbols(launch.symbols, [module])
    check_launch(launch, *_demands(launch))
    return launch


def _demands(launch: Launch) -> tuple[Signature, Limits]:
    if launch.module.ptx is None:
        return Signature(launch.entry, ()), ANY_DEVICE
    signature = next((each for each in launch.module.signatures.values() if each.entry == launch.entry), None)
    if signature is None:
        raise ValueError(f"its module has no entry point {launch.entry!r}")
    if [len(value.data) for value in launch.parameters] != [each.size for each in signature.parameters]:
        raise ValueError(f"the parameters of a launch are not those that {launch.entry} takes")
    return signature, Limits()


def write_value(value: Value, views: Mapping[View, int]) -> schema.Value:
    pointers = [(offset, views[view]) for offset, view in value.pointers.items()]
    return schema.Value(value.data.hex(), pointers, sorted(repr(float(number)) for number in value.rounded))


def read_value(saved: schema.Value, views: Sequence[View], allocated: int) -> Value:
    data = bytes.fromhex(saved.hex)
    pointers = {offset: views[position] for offset, position in saved.pointers}
    require_room(pointers, len(data))
    _require_allocated(pointers.values(), allocated)
    return Value(data, pointers, frozenset(map(float, saved.rounded)))


def _require_allocated(views: Iterable[View], allocated: int) -> None:
    if any(view.buffer >= allocated for view in views):
        raise ValueError("a pointer leads to a buffer that is not allocated yet")


def check_symbols(symbols: Mapping[str, Value], modules: Sequence[Module]) -> None:
    for name, value in symbols.items():
        declared = [read_variable(module.ptx, name, name) for module in modules if module.ptx]
        if {variable and (variable.size or len(value.data)) for variable in declared} != {len(value.data)}:
            raise ValueError(f"its PTX has no variable {name!r} of {len(value.data):,} bytes")


def write_blocks(blocks: Blocks | None) -> schema.Blocks:
    if blocks is None or isinstance(blocks, str):
        return blocks
    return [list(map(int, each)) if isinstance(each, tuple) else int(each) for each in blocks]


def read_blocks(saved: schema.Blocks) -> Blocks | None:
    if saved is None or isinstance(saved, str):
        return saved
    return tuple(tuple(each) if isinstance(each, list) else each for each in saved)
