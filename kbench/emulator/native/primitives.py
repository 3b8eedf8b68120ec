"""Operations that native functions need and Python's operators cannot say."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from kbench.emulator.native.pointers import integer
from kbench.emulator.native.values import (
    BUILDER,
    PRED,
    S32,
    S64,
    U64,
    Value,
    constant,
    external,
    intrinsic,
)


def set_bits(mask: int) -> Iterator[int]:
    """In a `for` statement: the position of each set bit, lowest first."""
    raise TypeError("only a native `for` statement can use set_bits")


def lowest_bit(mask: int) -> Any:
    return intrinsic("cttz", integer(mask), constant(0, PRED))


def count_bits(mask: int) -> Any:
    return intrinsic("ctpop", integer(mask))


def shift_in_zeros(value: int, distance: int) -> Any:
    return (integer(value).to(U64) >> integer(distance).to(U64)).to(S64)


def fill_bytes(address: int, byte: int, size: int) -> None:
    external("memset", S64.llvm(), integer(address).llvm, integer(byte).to(S32).llvm, integer(size).llvm)


def copy_bytes(target: int, source: int, size: int) -> None:
    external("memcpy", S64.llvm(), integer(target).llvm, integer(source).llvm, integer(size).llvm)


def call_address(address: int, *arguments: object) -> Any:
    builder = BUILDER.get()
    signature = ir.FunctionType(S64.llvm(), [S64.llvm()] * len(arguments))
    function = builder.inttoptr(integer(address).llvm, signature.as_pointer())
    return Value(builder.call(function, [integer(argument).llvm for argument in arguments]), S64)
