"""Memory layouts that native code and Python share, declared by annotations.

`int` is 64 bits and signed, and `float` is C's `long double`. Narrower fields widen to them when read. A
field whose type is a `Struct` or an `Array` holds a pointer, unless it is `Annotated[Array[T], length]`,
which lies in place.
"""

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeAlias, TypeVar, get_args, get_origin

from kbench.emulator.native.values import BUILDER, EXTENDED, F64, S64, U8, U16, U32, Scalar, Value, constant

T = TypeVar("T")

Byte: TypeAlias = Annotated[int, U8]
Half: TypeAlias = Annotated[int, U16]
Word: TypeAlias = Annotated[int, U32]
Double: TypeAlias = Annotated[float, F64]

_CTYPES = {
    U8: ctypes.c_uint8,
    U16: ctypes.c_uint16,
    U32: ctypes.c_uint32,
    S64: ctypes.c_int64,
    EXTENDED: ctypes.c_longdouble,
    F64: ctypes.c_double,
}


class Array(Generic[T]):
    """A pointer to elements. Only native code can follow it."""

    def __getitem__(self, index: int) -> T:
        raise TypeError("only native code can follow an Array")

    def __setitem__(self, index: int, value: T) -> None:
        raise TypeError("only native code can follow an Array")


if TYPE_CHECKING:
    from _ctypes import _PyCStructType as _StructureType
else:
    _StructureType = type(ctypes.Structure)


class _FieldsFromAnnotations(_StructureType):
    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        if fields := cls.__annotations__:
            cls._fields_ = [(name, _ctype(kind)) for name, kind in fields.items()]


class Struct(ctypes.Structure, metaclass=_FieldsFromAnnotations):
    @classmethod
    def at(cls, pointer: Any) -> Self:
        """For Python, to which a pointer field is a plain address."""
        return cls.from_address(pointer)


@dataclass(frozen=True, slots=True)
class Pointer:
    """What a `Struct` or an `Array` is while its function is being compiled."""

    kind: Any
    address: Value

    def member(self, name: str) -> "Place":
        return Place(self.kind.__annotations__[name], self.address + getattr(self.kind, name).offset)

    def element(self, index: Any) -> "Place":
        (kind,) = get_args(self.kind)
        size = ctypes.sizeof(kind if _is_struct(kind) else _ctype(kind))
        return Place(kind, self.address + integer(index) * size, embedded=_is_struct(kind))


@dataclass(frozen=True, slots=True)
class Place:
    """A member or an element."""

    kind: Any
    address: Value
    embedded: bool = False

    def load(self) -> Value | Pointer:
        if self.embedded:
            return Pointer(self.kind, self.address)
        if _length(self.kind):
            return Pointer(get_args(self.kind)[0], self.address)
        loaded = Value(BUILDER.get().load(self.pointer(), align=1), self.scalar)
        return loaded.to(EXTENDED) if is_real(loaded) else typed(self.kind, loaded.to(S64))

    def store(self, value: Any) -> None:
        number = real(value) if self.scalar.kind == "f" else integer(value)
        BUILDER.get().store(number.to(self.scalar).llvm, self.pointer(), align=1)

    @property
    def scalar(self) -> Scalar:
        return _scalar(self.kind)

    def pointer(self) -> Any:
        return BUILDER.get().inttoptr(self.address.llvm, self.scalar.llvm().as_pointer())


def integer(value: Any) -> Value:
    """Any number, truth value or pointer as the 64 bits that native code passes around."""
    if isinstance(value, Pointer):
        return value.address
    return value.to(S64) if isinstance(value, Value) else constant(value, S64)


def real(value: Any) -> Any:
    """Any number as the `float` that native code passes around."""
    return value.to(EXTENDED) if isinstance(value, Value) else constant(value, EXTENDED)


def is_real(value: Any) -> bool:
    return value.type.kind == "f" if isinstance(value, Value) else isinstance(value, float)


def passed_as(kind: Any) -> Scalar:
    """How an argument, a result or a variable of some annotation is held."""
    return EXTENDED if kind is float else S64


def typed(kind: Any, value: Value) -> Value | Pointer:
    return Pointer(kind, value) if _is_struct(kind) or get_origin(kind) is Array else value


def at(kind: type[T], address: int) -> T:
    """The `Struct` or `Array` at an address."""
    pointer: Any = Pointer(kind, integer(address))
    return pointer  # type: ignore[no-any-return]


def address_of(pointer: object) -> Any:
    return integer(pointer)


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _length(kind: Any) -> int:
    note = get_args(kind)[1] if get_origin(kind) is Annotated else None
    return note if isinstance(note, int) else 0


def _scalar(kind: Any) -> Scalar:
    scalar: Scalar = get_args(kind)[1] if get_origin(kind) is Annotated else passed_as(kind)
    return scalar


def _ctype(kind: Any) -> Any:
    if length := _length(kind):
        (element,) = get_args(get_args(kind)[0])
        return (element if _is_struct(element) else _ctype(element)) * length
    return _CTYPES[_scalar(kind)]
