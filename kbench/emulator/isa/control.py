"""Loops, branches and tables, for the few handlers that are too long as straight-line code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from kbench.emulator.native.values import BUILDER, S32, Scalar, Value, constant


class Table:
    """Vectors on the stack, for a loop to index."""

    def __init__(self, scalar: Scalar, lanes: int | None, count: int) -> None:
        builder = BUILDER.get()
        with builder.goto_entry_block():
            self._start = builder.alloca(ir.ArrayType(scalar.llvm(lanes), count))
        self._scalar = scalar

    @staticmethod
    def of(vectors: Sequence[Value]) -> "Table":
        table = Table(vectors[0].type, vectors[0].lanes, len(vectors))
        for index, vector in enumerate(vectors):
            table[index] = vector
        return table

    def _place(self, index: Value | int) -> Any:
        zero = constant(0, S32)
        return BUILDER.get().gep(self._start, [zero.llvm, zero.like(index).llvm])

    def __getitem__(self, index: Value | int) -> Value:
        return Value(BUILDER.get().load(self._place(index)), self._scalar)

    def __setitem__(self, index: Value | int, vector: Value) -> None:
        BUILDER.get().store(vector.llvm, self._place(index))

    def number(self, first: Value, distance: int, lanes: int) -> Value:
        """The one number at `first + distance`, counted through all the vectors, in each of `lanes`."""
        builder = BUILDER.get()
        place = builder.bitcast(self._start, self._scalar.llvm().as_pointer())
        for step in (first, first.like(distance)):
            place = builder.gep(place, [step.llvm])
        alone = builder.insert_element(self._scalar.llvm(1)(None), builder.load(place), first.like(0).llvm)
        return Value(alone, self._scalar).shuffled([0] * lanes)


@contextmanager
def counting(count: int) -> Iterator[Value]:
    """Emit the body of the `with` statement as a loop over `range(count)`."""
    builder = BUILDER.get()
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = Value(builder.phi(S32.llvm()), S32)
    index.llvm.add_incoming(index.like(0).llvm, before)
    yield index
    following = index + 1
    index.llvm.add_incoming(following.llvm, builder.block)
    back = builder.cbranch((following < count).llvm, body, after)
    # Unrolled, it would take longer to compile, and save nothing. LLVM wants the hint to name itself first.
    hint = builder.module.add_metadata([f"loop {len(builder.module.metadata)}"])
    hint.operands = hint, builder.module.add_metadata(["llvm.loop.unroll.disable"])
    back.set_metadata("llvm.loop", hint)
    builder.position_at_end(after)


def unless_any(exceptions: Value, usually: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Compute `usually` alone, or `otherwise` alone if `exceptions` is true in any lane."""
    builder = BUILDER.get()
    mask = builder.bitcast(exceptions.llvm, ir.IntType(exceptions.lanes))
    ways = []
    with builder.if_else(builder.icmp_unsigned("==", mask, mask.type(0)), likely=True) as branches:
        for branch, compute in zip(branches, (usually, otherwise), strict=True):
            with branch:
                ways.append((compute(), builder.block))
    result = Value(builder.phi(ways[0][0].llvm.type), ways[0][0].type)
    for value, block in ways:
        result.llvm.add_incoming(value.llvm, block)
    return result
