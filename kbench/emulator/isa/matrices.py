"""Matrix products and rearrangements, in which the lanes of a warp work together."""

import operator

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa import sums
from kbench.emulator.isa.fragments import (
    ELEMENT_BITS,
    Fragment,
    Gatherer,
    elements_of,
    filled_fragment,
    mma_fragment,
    quad_pair_fragment,
    registers_of,
    take_shape,
    wmma_fragment,
)
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.products import product
from kbench.emulator.isa.rounding import ROUNDINGS
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.native.values import U32, Value


def summation_of(
    opcode: Opcode, a: str, c: str, d: str, depth: int, *, in_warpgroup: bool = False, has_gaps: bool = False
) -> sums.Summation:
    """The rule for these types, if the hardware takes `depth` products in a pass."""
    if a == "b1":
        opcode.take("popc")
        return sums.of_bits({"and": operator.and_, "xor": operator.xor}[opcode.take("and", "xor")])
    if d == "s32":
        return sums.of_integers(opcode.flag("satfinite"))
    if d == "f64":
        return sums.of_doubles(opcode.maybe(*ROUNDINGS) or "rn")
    floats = sums.of_floats(c, d, depth)
    if ELEMENT_BITS[a] == 8:
        floats = (
            sums.of_bytes_in_a_warpgroup(d) if in_warpgroup else sums.of_bytes_in_a_warp(d, 2 + 2 * has_gaps)
        )
    return sums.without_gaps(floats) if has_gaps else floats


def _require_matching(a: str, b: str, c: str, d: str) -> None:
    require(ELEMENT_BITS[a] == ELEMENT_BITS[b] and d in ("s32", "f16", "f32", "f64"))
    require(c == d or ({c, d} == {"f16", "f32"} and a == "f16"))
    require(all((name[0] in "su" or name == "b1") == (d == "s32") for name in (a, b)))
    require((a == "f64") == (d == "f64"))


def _mma(opcode: Opcode) -> Semantics:
    take_warp_wide(opcode)
    shape, layouts = take_shape(opcode), (opcode.take("row", "col"), opcode.take("row", "col"))
    d, a, b, c = (opcode.take(*ELEMENT_BITS) for _ in range(4))
    _require_matching(a, b, c, d)
    if shape == (8, 8, 4) and a == "f16":
        factors = quad_pair_fragment("a", a, layouts[0]), quad_pair_fragment("b", b, layouts[1])
        return product(
            *factors, quad_pair_fragment("c", c), quad_pair_fragment("c", d), sums.of_quad_pairs(c, d)
        )
    require(layouts == ("row", "col") and shape[:2] in ((8, 8), (16, 8)))
    left, right, starts, results = map(mma_fragment, "abcc", (a, b, c, d), [shape] * 4)
    if has_gaps := opcode.flag("filled"):
        left = filled_fragment(a, shape)
    return product(left, right, starts, results, summation_of(opcode, a, c, d, shape[2], has_gaps=has_gaps))


def _wmma(opcode: Opcode) -> Semantics:
    opcode.take("mma")
    take_warp_wide(opcode)
    # The layout modifiers are ignored: a fragment is the same for row-major and column-major memory.
    shape, _, _ = take_shape(opcode), opcode.take("row", "col"), opcode.take("row", "col")
    d, second = opcode.take(*ELEMENT_BITS), opcode.take(*ELEMENT_BITS)
    third = opcode.maybe(*ELEMENT_BITS)
    a, b, c = (second, third, opcode.take(*ELEMENT_BITS)) if third else ("f16", "f16", second)
    _require_matching(a, b, c, d)
    left, right, starts, results = map(wmma_fragment, "abcc", (a, b, c, d), [shape] * 4)
    return product(
        left, right, starts, results, summation_of(opcode, a, c, d, 4 if a == "tf32" else shape[2])
    )


def take_warp_wide(opcode: Opcode) -> None:
    opcode.take("sync")
    opcode.flag("aligned")  # Implied before PTX 6.3.


def _rearrangement(source: Fragment, target: Fragment) -> Semantics:
    def move(*registers: Value) -> tuple[Value, ...]:
        gather = Gatherer(source.slots, elements_of(source, registers))
        return registers_of(target, [gather(slot) for slot in target.slots])

    return Semantics(
        (U32,) * target.registers,
        (U32,) * source.registers,
        move,
        Flow.WARP,
        spread=move,
        fragments=(source, target),
    )


def _tiles(count: int, transposed: bool) -> Fragment:
    """8x8 matrices of 16-bit elements, one in each register."""
    tile = mma_fragment("c", "f16", (8, 8, 8))
    slots = tile.transposed().slots if transposed else tile.slots
    return Fragment(
        "f16", tuple(tuple((*at, index) for at in slot) for index in range(count) for slot in slots)
    )


def _transpose(opcode: Opcode) -> Semantics:
    take_warp_wide(opcode)
    for modifier in ("m8n8", "trans", "b16"):
        opcode.take(modifier)
    return _rearrangement(_tiles(1, transposed=False), _tiles(1, transposed=True))


def _rows_and_tiles(opcode: Opcode) -> Semantics:
    """A pseudo-instruction for the lane exchange in `ldmatrix` and `stmatrix`.

    It converts between one matrix row per lane, as in memory, and the fragment layout.
    """
    direction, count = opcode.take("rows_to_tiles", "tiles_to_rows"), int(opcode.take("x1", "x2", "x4")[1])
    tiles = _tiles(count, opcode.flag("trans"))
    slots = (tuple((lane % 8, column, lane // 8 % count) for lane in range(WARP_SIZE)) for column in range(8))
    rows = Fragment("f16", tuple(slots))
    return _rearrangement(rows, tiles) if direction == "rows_to_tiles" else _rearrangement(tiles, rows)


ROWS = {"mma": _mma, "wmma": _wmma, "movmatrix": _transpose, "rearrange": _rows_and_tiles}
