"""Multiplies matrices that are spread over a warp's registers.

A loop makes one column of D in each turn, from the columns of A and single elements of B. That needs few
shuffles, and keeps the code short, however wide the matrices are.
"""

from collections.abc import Sequence

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa.control import Table, counting
from kbench.emulator.isa.fragments import Fragment, Gatherer, Slot, elements_of, registers_of
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.isa.sums import Factor, Summation, of_undefined_bits
from kbench.emulator.isa.words import unsigned
from kbench.emulator.native.values import PRED, S32, Value, constant, select


def product(a: Fragment, b: Fragment, c: Fragment, d: Fragment, summation: Summation) -> Semantics:
    """D = A B + C."""
    if a.type == "b1":
        a, b = _in_words(a, 1), _in_words(b, 0)
    return Semantics(
        (d.word,) * d.registers,
        tuple(part.word for part in (a, b, c) for _ in range(part.registers)),
        lambda *registers: _multiply(a, b, c, d, summation, registers),
        Flow.WARP,
        spread=lambda *registers: _multiply(a, b, c, d, of_undefined_bits(d.bits), registers),
        fragments=(a, b, c, d),
    )


def _in_words(fragment: Fragment, axis: int) -> Fragment:
    """View a matrix of single bits as a matrix of 32-bit words, packing the bits along `axis`."""
    slots = (
        tuple((row, column // 32) if axis else (row // 32, column) for row, column in slot)
        for slot in fragment.slots[::32]
    )
    return Fragment("s32", tuple(slots))


def _multiply(
    a: Fragment, b: Fragment, c: Fragment, d: Fragment, summation: Summation, registers: Sequence[Value]
) -> tuple[Value, ...]:
    remaining = iter(registers)
    in_a, in_b, in_c = (
        elements_of(part, [next(remaining) for _ in range(part.registers)]) for part in (a, b, c)
    )
    columns, from_a, from_c = _columns(d), Gatherer(a.slots, in_a), Gatherer(c.slots, in_c)
    lefts = [summation.read(a.type, from_a(column)) for column in _columns(a)]
    rights = _RightFactors(b, [summation.read(b.type, element) for element in in_b], columns)
    starts = Table.of([from_c(column) for column in columns])
    sums = Table(unsigned(d.bits), len(columns[0]), len(columns))
    with counting(len(columns)) as column:
        sums[column] = summation.add(starts[column], [*zip(lefts, rights.in_column(column), strict=True)])
    from_d = Gatherer(columns, [sums[index] for index in range(len(columns))])
    return registers_of(d, [from_d(slot) for slot in d.slots])


def _columns(fragment: Fragment) -> list[Slot]:
    """Where a warp holds several matrices, a column runs through all of them."""
    elements = sorted({element for slot in fragment.slots for element in slot})
    count = 1 + max(element[1] for element in elements)
    return [tuple(element for element in elements if element[1] == column) for column in range(count)]


class _RightFactors:
    """The elements of B. In every layout, a column is the first one moved by some number of positions."""

    def __init__(self, b: Fragment, slots: Sequence[Factor], columns_of_d: Sequence[Slot]) -> None:
        self._parts = [Table.of(part) for part in zip(*slots, strict=True)]
        self._matrices = [tuple(matrix) for _, _, *matrix in columns_of_d[0]]
        self._positions: dict[tuple[int, ...], int] = {}
        for index, slot in enumerate(b.slots):
            for lane, element in enumerate(slot):
                self._positions.setdefault(element, index * WARP_SIZE + lane)
        moves = [self._positions[0, column, *self._matrices[0]] for column in range(len(columns_of_d))]
        assert all(
            position == self._positions[k, 0, *matrix] + moves[column]
            for (k, column, *matrix), position in self._positions.items()
        )
        self._moves = Table.of([constant(move, S32) for move in moves])

    def in_column(self, column: Value) -> list[Factor]:
        move, depth = self._moves[column], 1 + max(self._positions)[0]
        return [tuple(self._element(part, move, k) for part in self._parts) for k in range(depth)]

    def _element(self, part: Table, move: Value, k: int) -> Value:
        lanes = len(self._matrices)
        first, *others = dict.fromkeys(self._matrices)
        element = part.number(move, self._positions[k, 0, *first], lanes)
        for other in others:
            chosen = Value(PRED.llvm(lanes)([int(matrix == other) for matrix in self._matrices]), PRED)
            element = select(chosen, part.number(move, self._positions[k, 0, *other], lanes), element)
        return element
