"""The hardware's fragment layouts: which matrix element each lane of a warp holds in each register."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.words import join, split, unsigned
from kbench.emulator.native.values import PRED, Scalar, Value, select

Element = tuple[int, ...]
"""A row and a column. If the warp holds several matrices, the matrix's number follows."""

Slot = tuple[Element, ...]
"""One position in a fragment's registers, given as the element that each of the 32 lanes keeps there."""

ELEMENT_BITS = {
    "f64": 64,
    "f32": 32,
    "tf32": 32,
    "s32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
    "b1": 1,
}

_WMMA_SHAPES = {
    **dict.fromkeys(("f16", "bf16", "s8", "u8"), ((16, 16, 16), (32, 8, 16), (8, 32, 16))),
    **dict.fromkeys(("s4", "u4"), ((8, 8, 32),)),
    "tf32": ((16, 16, 8),),
    "f64": ((8, 8, 4),),
    "b1": ((8, 8, 128),),
}


@dataclass(frozen=True, slots=True)
class Fragment:
    """A matrix spread over a warp's registers. The slots fill the registers in order, lowest bits first."""

    type: str
    slots: tuple[Slot, ...]

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.type]

    @property
    def word(self) -> Scalar:
        return unsigned(max(self.bits, 32))

    @property
    def per_register(self) -> int:
        return self.word.bits // self.bits

    @property
    def registers(self) -> int:
        return len(self.slots) // self.per_register

    def transposed(self) -> "Fragment":
        swapped = (tuple((column, row, *rest) for row, column, *rest in slot) for slot in self.slots)
        return Fragment(self.type, tuple(swapped))


def take_shape(opcode: Opcode) -> tuple[int, ...]:
    shapes = [
        modifier for modifier in opcode.modifiers if re.fullmatch(r"m\d{1,2}n\d{1,3}k\d{1,3}", modifier)
    ]
    return tuple(map(int, re.findall(r"\d+", opcode.take(*shapes))))


def _tiled(name: str, rows: int, columns: int, run: int, stacked: int) -> Fragment:
    """Tiles of 8 rows, in which four lanes share a row and each holds `run` adjacent elements.

    The tiles go down `stacked` rows, then across, and then down again.
    """
    require(rows % 8 == 0 and columns % (4 * run) == 0)
    return Fragment(
        name,
        tuple(
            tuple((top + lane // 4, left + lane % 4 * run + offset) for lane in range(WARP_SIZE))
            for band in range(0, rows, stacked)
            for left in range(0, columns, 4 * run)
            for top in range(band, min(band + stacked, rows), 8)
            for offset in range(run)
        ),
    )


def mma_fragment(role: str, name: str, shape: Sequence[int]) -> Fragment:
    """The "a", "b" or "c" operand of `mma`, with elements of the type `name`."""
    m, n, k = shape
    run = max(32 // ELEMENT_BITS[name], 1)
    if role == "a":
        return _tiled(name, m, k, run, stacked=16)
    if role == "b":
        return _tiled(name, n, k, run, stacked=8).transposed()
    return _tiled(name, m, n, 2, stacked=16)


def filled_fragment(name: str, shape: Sequence[int]) -> Fragment:
    """A sparse A with its gaps filled in, so that each of its registers has become two."""
    m, _, k = shape
    return _tiled(name, m, k, 64 // ELEMENT_BITS[name], stacked=16)


def quad_pair_fragment(role: str, name: str, layout: str = "row") -> Fragment:
    """An operand of the f16 `mma.m8n8k4`, where each group of eight lanes multiplies its own matrices."""
    if role == "b":
        return quad_pair_fragment("a", name, "row" if layout == "col" else "col").transposed()

    def element(lane: int, index: int) -> Element:
        if name == "f32":
            row, column = lane & 1 | index & 2, index & 5 | lane & 2
        else:
            row, column = (lane % 4, index) if layout == "row" else (index, lane % 4)
        return row + lane // 16 * 4, column, lane // 4 % 4

    indices = range(4 if role == "a" else 8)
    return Fragment(
        name, tuple(tuple(element(lane, index) for lane in range(WARP_SIZE)) for index in indices)
    )


def wmma_fragment(role: str, name: str, shape: Sequence[int]) -> Fragment:
    """An operand of `wmma`.

    The ISA leaves these layouts unspecified, but kernels rely on those of sm_80 and sm_90.
    """
    m, n, k = shape
    kinds = _WMMA_SHAPES if role == "c" else [name]
    require(any((m, n, k) in _WMMA_SHAPES.get(kind, ()) for kind in kinds))
    if n == 32:
        return wmma_fragment({"a": "b", "b": "a", "c": "c"}[role], name, (n, m, k)).transposed()
    fragment = mma_fragment(role, name, shape)
    copies = 8 // fragment.registers if name == "f16" and role != "c" else 1
    return Fragment(name, fragment.slots * copies)


def elements_of(fragment: Fragment, registers: Sequence[Value]) -> list[Value]:
    return [element for register in registers for element in split(register, unsigned(fragment.bits))]


def registers_of(fragment: Fragment, elements: Sequence[Value]) -> tuple[Value, ...]:
    step = fragment.per_register
    return tuple(join(elements[start : start + step]) for start in range(0, len(elements), step))


class Gatherer:
    """Fetches any elements of a matrix that is spread over vectors, as one vector."""

    def __init__(self, slots: Sequence[Slot], values: Sequence[Value]) -> None:
        self._values = values
        self._places: dict[Element, tuple[int, int]] = {}
        for index, slot in enumerate(slots):
            for lane, element in enumerate(slot):
                self._places.setdefault(element, (index, lane))

    def __call__(self, wanted: Slot) -> Value:
        indices, lanes = zip(*(self._places[element] for element in wanted), strict=True)
        first, *others = sorted(set(indices))
        fetched: Value = self._values[first].shuffled(lanes)
        for other in others:
            chosen = Value(PRED.llvm(len(wanted))([int(index == other) for index in indices]), PRED)
            fetched = select(chosen, self._values[other].shuffled(lanes), fetched)
        return fetched
