"""Gives a product the tiles that the user asked for, or those of least estimated time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kbench.compiler.attributes import FOR_TENSOR_CORES, Options, impossible
from kbench.compiler.cores import estimates
from kbench.compiler.cores.layout import SHARED_BYTES, STEP_BYTES, Layout, share, slab_rows
from kbench.compiler.cores.masks import read_score
from kbench.compiler.cores.products import Product, read_product
from kbench.compiler.ir.indices import simplified, stride
from kbench.compiler.ir.program import Axis, Cores, Nest
from kbench.compiler.ir.traversal import writes
from kbench.compiler.schedule.merging import merged
from kbench.core.arithmetic import ceil_div, rounded_up
from kbench.core.device import MULTIPROCESSORS

MAX_SIDE = 256
"""Of a box that the copy engine moves, and of a `wgmma`."""
MAX_TEAMS = {"sm_80": 16, "sm_90": 4}
MAX_STAGES = 8
WORKING_REGISTERS = {"sm_80": 64, "sm_90": 32}
"""What a thread needs besides its fragments. On sm_80 that includes the operands."""
USUAL_SHARED_BYTES = {"sm_80": 99 * 1024, "sm_90": SHARED_BYTES["sm_90"]}
"""The defaults for sm_80 also suit sm_86 and sm_89, which have less."""
_RESERVED_BYTES = 1024
"""The shared memory that a GPU keeps for itself in each block."""
_FETCHES_AT_ONCE = 8
"""How many pieces of a tile a thread loads before it stores one."""
_MANY_RESULTS = 1 << 19
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


def schedule_on_cores(nest: Nest, number: int, options: Options) -> Nest | None:
    """`nest` as launch `number`, or None if it is not for the tensor cores."""
    if read_product(nest) is None:
        return None
    nest = fewest if read_product(fewest := merged(nest)) else nest
    product = read_product(nest)
    assert product is not None
    own = options.by_launch.get(number, {})
    if foreign := [
        name if name == "dim" else f"{name}@{number}" for name in own if name not in FOR_TENSOR_CORES
    ]:
        cause = f"launch {number} runs on the tensor cores, where {foreign[0]} has no meaning"
        raise impossible(nest.origin, cause, dict.fromkeys(foreign))
    chooser = _Chooser(product, {**options.common, **own}, options.arch)
    layouts = list(chooser.candidates())
    possible = [layout for layout in layouts if not _objection(layout)]
    if not possible:
        cause, name = _objection(layouts[-1]) or ("", "")
        asked = [each for each in FOR_TENSOR_CORES if each in chooser.asked]
        cure = sorted([name] if name in asked and chooser.works_without(name) else asked)
        raise impossible(
            nest.origin, cause, {options.key(each, number): None for each in cure} or {"tensor_cores": False}
        )
    usual = [layout for layout in possible if layout.shared_bytes <= USUAL_SHARED_BYTES[options.arch]]
    best = min(usual or possible, key=estimates.nanoseconds)
    chosen = {axis.var: axis for axis in (best.product.rows, best.product.columns, best.product.summed)}
    return replace(
        nest.with_axes(lambda axis: chosen.get(axis.var, axis)),
        cores=best.cores,
        unroll=_FETCHES_AT_ONCE,
        scheduled=True,
    )


def _units(product: Product, cores: Cores) -> tuple[int, int, int]:
    """What a warp's rows, its columns and the summed tile must be multiples of."""
    depth = STEP_BYTES // product.operands[0].value.dtype.itemsize
    return slab_rows(cores), 8 if cores.is_hopper else 16, depth


@dataclass(frozen=True, slots=True)
class _Chooser:
    product: Product
    asked: Mapping[str, Any]
    arch: str

    def works_without(self, name: str) -> bool:
        others = replace(self, asked={key: value for key, value in self.asked.items() if key != name})
        return not all(map(_objection, others.candidates()))

    def candidates(self) -> Iterator[Layout]:
        product = self.product
        for rows, columns, depth in self._block_tiles():
            warp_rows, warp_columns = self.asked.get("warp_tile") or self._warp_tile(rows, columns)
            tiled = replace(
                product,
                rows=_tiled(product.rows, rows, warp_rows),
                columns=_tiled(product.columns, columns, warp_columns),
                summed=replace(product.summed, tile=depth),
            )
            for split in self._splits(Layout(tiled, self._cores(tiled, 2))):
                yield self._completed(replace(tiled, summed=replace(tiled.summed, blocks=split)))

    def _block_tiles(self) -> list[tuple[int, int, int]]:
        if "block_tile" in self.asked:
            return [self.asked["block_tile"]]
        product = self.product
        units = _units(product, Cores(self.arch, 0, 0, ""))
        least = self.asked.get("warp_tile", units[:2])
        axes = product.rows, product.columns, product.summed
        tiles = []
        for sizes in estimates.usual_tiles(product, self.arch):
            # A tile that is a power of two keeps its panels wide.
            needed = [
                min(size, 1 << (axis.extent - 1).bit_length()) for size, axis in zip(sizes, axes, strict=True)
            ]
            if product.softmax:
                needed[1] = least[1] if "warp_tile" in self.asked else rounded_up(sizes[1], 16)
            tiles.append(
                (
                    rounded_up(needed[0], least[0]),
                    rounded_up(needed[1], least[1]),
                    rounded_up(needed[2], units[2]),
                )
            )
        return list(dict.fromkeys(tiles))

    def _warp_tile(self, rows: int, columns: int) -> tuple[int, int]:
        if self.arch == "sm_90":
            if rows == 64 and columns > 128 and columns % 16 == 0 and not self.product.softmax:
                return rows, columns // 2
            return 128 if rows == 256 and not self.product.softmax else 64, columns
        if self.product.softmax:
            return 32 if rows % 128 == 0 and columns <= 64 else 16, columns
        return _largest_share(rows), _largest_share(columns)

    def _splits(self, layout: Layout) -> list[int]:
        """No block may be left without a step."""
        steps = layout.product.summed.tiles
        if "split" in self.asked:
            wanted = [self.asked["split"]]
        else:
            wanted = [
                n
                for n in _SPLITS
                if n == 1 or (n * layout.tile_count <= 2 * MULTIPROCESSORS and 4 * n <= steps)
            ]
        return list(dict.fromkeys(ceil_div(steps, ceil_div(steps, split)) for split in wanted))

    def _cores(self, product: Product, stages: int) -> Cores:
        epilogue = self.asked.get("epilogue") or _usual_epilogue(product)
        return Cores(self.arch, stages, self.asked.get("swizzle", 128), epilogue)

    def _completed(self, product: Product) -> Layout:
        """With as many stages as are of use, and as many blocks on each multiprocessor as then fit."""
        room = USUAL_SHARED_BYTES[self.arch]
        layout = Layout(product, self._cores(product, self.asked.get("stages", 2)))
        if "stages" not in self.asked and not _objection(layout):
            for stages in range(3, min(estimates.useful_stages(layout), MAX_STAGES) + 1):
                if (deeper := Layout(product, self._cores(product, stages))).shared_bytes <= room:
                    layout = deeper
        if _objection(layout):
            return layout

        def holds(candidate: Layout, count: int) -> bool:
            has_room = (
                count * (candidate.shared_bytes + _RESERVED_BYTES)
                <= SHARED_BYTES[self.arch] + _RESERVED_BYTES
            )
            return has_room and candidate.has_registers(count, WORKING_REGISTERS[self.arch])

        resident = 2 if holds(layout, 2) and layout.tile_count > MULTIPROCESSORS else 1
        cores = replace(layout.cores, threads=layout.threads, blocks=layout.tile_count, resident=resident)
        # A block that stays fetches its next tile during an epilogue. The GPU deals unequal tiles better.
        staying = Layout(product, replace(cores, blocks=min(cores.blocks, resident * MULTIPROCESSORS)))
        stays = cores.is_hopper and not has_unequal_tiles(product) and holds(staying, resident)
        return staying if stays else Layout(product, cores)


def has_unequal_tiles(product: Product) -> bool:
    softmax, query = product.softmax, product.rows.var
    return bool(
        softmax
        and any(query in each.terms for each in read_score(softmax.score, query, product.summed.var).limits)
    )


def _tiled(axis: Axis, tile: int, warp_tile: int) -> Axis:
    """No warps stand for a warp tile that does not divide the block's."""
    return replace(axis, tile=tile, warps=0 if tile % warp_tile else tile // warp_tile)


def _largest_share(tile: int) -> int:
    return next((size for size in (64, 48, 32) if tile % size == 0 and size < tile), 16)


def _usual_epilogue(product: Product) -> str:
    """A fragment holds only 8 neighbours of a row. Longer stores pay when there are many, and along rows."""
    stores = writes(product.epilogue)
    is_along_rows = all(stride(simplified(each.offset, {}), product.columns.var) == 1 for each in stores)
    is_large = max((each.buffer.size for each in stores), default=0) >= _MANY_RESULTS
    return "shared" if is_along_rows and is_large and product.summed.blocks == 1 else "fragments"


def _objection(layout: Layout) -> tuple[str, str] | None:
    """Why a schedule cannot exist, and the attribute that is most likely to blame."""
    product, cores = layout.product, layout.cores
    rows, columns, summed = product.rows, product.columns, product.summed
    units, team = _units(product, cores), "warpgroup" if cores.is_hopper else "warp"
    tile = f"block tile of {rows.tile} x {columns.tile} x {summed.tile}"
    if max(rows.tile, columns.tile, summed.tile) > MAX_SIDE:
        return f"a {tile} has a side of more than {MAX_SIDE}", "block_tile"
    if rows.tile % units[0] or columns.tile % units[1] or summed.tile % units[2]:
        return (
            f"a {tile} is no multiple of the {' x '.join(map(str, units))} that {cores.arch} multiplies",
            "block_tile",
        )
    if not rows.warps or not columns.warps or share(rows) % units[0] or share(columns) % units[1]:
        return (
            f"a {team}'s tile must divide the {tile}, and be a multiple of {units[0]} x {units[1]}",
            "warp_tile",
        )
    if product.softmax and columns.warps > 1:
        return f"in attention a {team} needs all {columns.tile} columns of the {tile}", "warp_tile"
    if (teams := rows.warps * columns.warps) > MAX_TEAMS[cores.arch]:
        return f"the {tile} would take {teams} {team}s, and {MAX_TEAMS[cores.arch]} is the most", "warp_tile"
    if not layout.has_registers(1, min(WORKING_REGISTERS.values())):
        cause = f"with a {tile} each thread would hold {layout.fragment_registers} results"
        return f"{cause}, and a block of {layout.threads} threads has too few registers for that", "warp_tile"
    if cores.stages < 2:
        return "one stage cannot be filled while another is multiplied", "stages"
    if layout.shared_bytes > SHARED_BYTES[cores.arch]:
        cause = f"{cores.stages} stages of a {tile} need {layout.shared_bytes} bytes of shared memory"
        return f"{cause}, and a block has {SHARED_BYTES[cores.arch]}", "stages"
    if cores.epilogue == "shared" and product.softmax and summed.blocks > 1:
        return "the parts of a split attention are stored from the fragments", "epilogue"
    return None
