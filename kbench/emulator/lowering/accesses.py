"""Lowers the instructions that touch memory or make addresses."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from kbench.core.faults import Space
from kbench.emulator.isa.lookup import atomic
from kbench.emulator.isa.semantics import Semantics
from kbench.emulator.lowering.clusters import rank_of
from kbench.emulator.lowering.scope import CannotLowerError, Scope, flattened
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.lowering.uniforms import ParameterPart
from kbench.emulator.native.values import F32, F64, PRED, U16, U32, U64, Scalar
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Mode, lengthened, shortened
from kbench.ptx.syntax import Address, Instruction, Literal, Symbol

_TYPES = {
    f"{kind}{bits}": Scalar("s" if kind == "s" else "u", bits) for kind in "bus" for bits in (8, 16, 32, 64)
}
_TYPES |= {"f16": U16, "bf16": U16, "f16x2": U32, "bf16x2": U32, "f32": F32, "f64": F64}
_SPACES = {"global", "const", "local", "param", "param::entry", "param::func", "shared", "shared::cta"}
_SPACES |= {"shared::cluster"}
_FLAGS = {
    "volatile": Flag.VOLATILE,
    "cv": Flag.VOLATILE,
    "relaxed": Flag.STRONG,
    "acquire": Flag.STRONG | Flag.ACQUIRES,
    "release": Flag.STRONG | Flag.RELEASES,
    "acq_rel": Flag.STRONG | Flag.ACQUIRES | Flag.RELEASES,
    "nc": Flag.READ_ONLY_CACHE,
    "cta": Flag.BLOCK_SCOPE,
    "cluster": Flag.BLOCK_SCOPE,
    "async_copy": Flag.ASYNC,
    "engine": Flag.ENGINE,
    "global": Flag.GLOBAL_ONLY,
}
_NO_EFFECT = {
    "weak",
    "gpu",
    "sys",
    "mmio",
    "ca",
    "cg",
    "cs",
    "lu",
    "wb",
    "wt",
    "noftz",
    "v2",
    "v4",
    "v8",
}


@dataclass(frozen=True, slots=True)
class _Modifiers:
    space: str
    type_name: str
    scalar: Scalar
    flags: int
    others: tuple[str, ...]


@cache
def _modifiers(opcode: str) -> _Modifiers:
    words = opcode.split(".")[1:]
    type_name = next((word for word in words if word in _TYPES), None)
    if type_name is None:
        raise CannotLowerError
    space = next((word.split("::")[0] for word in words if word in _SPACES), "")
    flags = Flag.SIGNED if _TYPES[type_name].kind == "s" else 0
    for word in words:
        flags |= _FLAGS.get(word, 0)
    known = {type_name, *_SPACES, *_FLAGS, *_NO_EFFECT}
    others = tuple(word for word in words if word not in known and not word.startswith(("L1::", "L2::")))
    if opcode.startswith("ld.") and "relaxed" in words:
        flags |= Flag.RELAXED
    return _Modifiers(space, type_name, _TYPES[type_name], flags, others)


def _emit(
    scope: Scope,
    kind: Kind,
    how: _Modifiers,
    address: Any,
    results: tuple[Reg, ...],
    values: tuple[Reg, ...],
    **fields: Any,
) -> None:
    base, offset, flags = scope.address(address, how.space == "shared")
    flags |= how.flags
    if how.space in ("local", "param") and (
        not base.wide or _is_short_in_a_wide_register(scope, how, address)
    ):
        wide = base if base.wide else scope.compute("cvt.u64.u32", Reg("address", True), base)
        base = _to_generic_address(scope, Reg("address", True), wide, Space[how.space.upper()])
    if flags & Flag.VOLATILE and scope.routine.is_library:
        # Libraries older than PTX's memory model use volatile where they mean a relaxed atomic.
        flags |= Flag.STRONG
    scope.emit(
        kind, results, (base, *values), width=how.scalar.bits // 8, offset=offset, flags=flags, **fields
    )


def _is_short_in_a_wide_register(scope: Scope, how: _Modifiers, address: Address) -> bool:
    is_resolved = isinstance(address.base, Symbol) or scope.frame_address(address.base, 0) is not None
    return how.space == "local" and not is_resolved and Space.LOCAL in scope.short_spaces


def _vector(instruction: Instruction, position: int) -> tuple[Any, ...]:
    lanes = next((count for count in (2, 4, 8) if f"v{count}" in instruction.opcode.split(".")), 1)
    if len(instruction.operands) < 2 or len(flattened(instruction.operands[position])) != lanes:
        raise CannotLowerError
    return flattened(instruction.operands[position])


def load(scope: Scope, instruction: Instruction) -> None:
    how = _modifiers(instruction.opcode)
    results = tuple(scope.result(operand, how.scalar) for operand in _vector(instruction, 0))
    address = instruction.operands[1]
    if how.others or how.flags & Flag.ASYNC or not isinstance(address, Address):
        raise CannotLowerError
    if not (how.space == "param" and _load_parameter(scope, how.scalar, results, address)):
        _emit(scope, Kind.LOAD, how, address, results, ())


def _load_parameter(scope: Scope, scalar: Scalar, results: tuple[Reg, ...], address: Address) -> bool:
    """Lower a parameter load to register moves. Returns False if the parameter has to be read from memory."""
    if not isinstance(address.base, Symbol):
        return False
    width, signed = scalar.bits // 8, scalar.kind == "s"
    offsets = range(address.offset, address.offset + width * len(results), width)
    if isinstance(home := scope.parameter_home(address.base), Reg):
        bits = 64 if home.wide else 32
        for result, offset in zip(results, offsets, strict=True):
            if scalar.bits == bits and result.wide == home.wide:
                scope.move(result, home)
            else:
                field = scope.constant(8 * offset), scope.constant(scalar.bits)
                scope.compute(f"bfe.{'s' if signed else 'u'}{bits}", result, home, *field)
        return True
    for index, parameter in enumerate(scope.function.parameters if scope.function.is_entry else ()):
        if parameter.name == address.base.name and 0 <= offsets.start < offsets.stop <= parameter.size:
            for result, offset in zip(results, offsets, strict=True):
                scope.move(result, scope.uniforms.parameter(ParameterPart(index, offset, width, signed)))
            return True
    return False


def store(scope: Scope, instruction: Instruction) -> None:
    how = _modifiers(instruction.opcode)
    values = tuple(scope.source(operand, how.scalar) for operand in _vector(instruction, 1))
    address = instruction.operands[0]
    if how.others or not isinstance(address, Address) or (how.flags & Flag.ASYNC and how.space != "shared"):
        raise CannotLowerError
    home = scope.parameter_home(address.base)
    if not isinstance(home, Reg):
        _emit(scope, Kind.STORE, how, address, (), values)
        return
    bits = 64 if home.wide else 32
    for index, value in enumerate(values):
        if how.scalar.bits == bits:
            scope.move(home, value)
        else:
            field = (
                scope.constant(8 * address.offset + index * how.scalar.bits),
                scope.constant(how.scalar.bits),
            )
            scope.compute(f"bfi.b{bits}", home, value, home, *field)


def read_modify_write(scope: Scope, instruction: Instruction) -> None:
    how = _modifiers(instruction.opcode)
    semantics = atomic(how.others[0], how.type_name, how.space == "shared") if len(how.others) == 1 else None
    returned = int(instruction.opcode.startswith("atom"))
    if semantics is None or len(instruction.operands) < returned + len(semantics.sources):
        raise CannotLowerError
    results = tuple(scope.result(operand, how.scalar) for operand in instruction.operands[:returned])
    address, *operands = instruction.operands[returned : returned + len(semantics.sources)]
    values = tuple(scope.source(operand, how.scalar) for operand in operands)
    mode = {"exch": Mode.EXCH, "cas": Mode.CAS}.get(how.others[0], Mode.NONE)
    _emit(
        scope,
        Kind.ATOMIC,
        how,
        address,
        results,
        values,
        name=instruction.opcode,
        semantics=semantics,
        mode=mode,
    )


_TO_GENERIC = Semantics((U64,), (U64,), lengthened)  # type: ignore[arg-type]
_TO_SHARED = Semantics((U64,), (U64,), shortened)  # type: ignore[arg-type]


def _to_generic_address(scope: Scope, result: Reg, short: Reg, space: Space) -> Reg:
    """Convert a 32-bit address in `space` to a generic one.

    All 32-bit addresses use the encoding of shared ones.
    """
    as_shared = Reg("address", True)
    scope.apply("cvta.shared.u64", _TO_GENERIC, (as_shared,), (short,))
    distance = scope.constant((space - Space.SHARED) << SPACE_SHIFT, True)
    return scope.compute("add.u64", result, as_shared, distance)


def convert_address(scope: Scope, instruction: Instruction) -> None:
    """Lower `cvta`. It is a plain move, except in spaces whose pointers have 32 bits."""
    words = instruction.opcode.split(".")
    if len(instruction.operands) != 2 or words[-1] != "u64" or words[-2] not in _SPACES:
        raise CannotLowerError
    result, source = scope.result(instruction.operands[0], U64), scope.source(instruction.operands[1], U64)
    space = Space[words[-2].partition("::")[0].upper()]
    if space in scope.short_spaces and "to" not in words:
        _to_generic_address(scope, result, source, space)
    elif space in scope.short_spaces or space == Space.SHARED:
        scope.apply(instruction.opcode, _TO_SHARED if "to" in words else _TO_GENERIC, (result,), (source,))
    else:
        scope.move(result, source)


def is_in_space(scope: Scope, instruction: Instruction) -> None:
    space = instruction.opcode.split(".")[-1].split("::")[0].upper()
    if len(instruction.operands) != 2 or space not in Space.__members__:
        raise CannotLowerError
    address = scope.source(instruction.operands[1], U64)
    found = scope.compute("shr.u64", Reg("space", True), address, scope.constant(SPACE_SHIFT))
    result = scope.result(instruction.operands[0], PRED)
    scope.compute("setp.eq.u64", result, found, scope.constant(Space[space], True))
    if space == "SHARED" and not instruction.opcode.endswith("::cluster"):
        own = scope.uniforms.special("%cluster_ctarank")
        is_own = scope.compute("setp.eq.u32", Reg("own", False), rank_of(scope, address, True), own)
        scope.compute("and.pred", result, result, is_own)


def require_alignment(scope: Scope, instruction: Instruction) -> None:
    """The pseudo-instruction `kbench.aligned`, which expansions use."""
    match instruction.operands:
        case (pointer, Literal(int(alignment))):
            base, offset, flags = scope.address(Address(pointer), "shared" in instruction.opcode)  # type: ignore[arg-type]
            scope.emit(Kind.CHECK_ALIGNMENT, (), (base,), width=alignment, offset=offset, flags=flags)
        case _:
            raise CannotLowerError
