"""Expands the copies that the TMA engine makes without a tensor map, and the stores that count on a barrier.

The issuing thread does the engine's work at once, between `kbench.begin` and `kbench.complete`. The machine
decides who may see it, and when.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import Rewriter, Written
from kbench.emulator.isa.subroutines import Subroutine, call, subroutine
from kbench.ptx.syntax import Address, Operand, Register

PIECE = 16
"""The bytes that the engine moves at a time."""
ON_BARRIER = "mbarrier::complete_tx::bytes"
REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")

_TYPES = ("f16", "bf16", "b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64")
_SPACES = ("global", "shared::cta", "shared::cluster")


class Route(NamedTuple):
    target: str
    source: str
    """Either is ".global" or ".shared"."""
    reduction: str
    """Such as "add", or the empty string for a copy."""
    is_multicast: bool

    @property
    def has_barrier(self) -> bool:
        return self.target == ".shared"


def take_route(opcode: Opcode) -> Route:
    reduction = opcode.take(*REDUCTIONS) if opcode.flag("reduce") else ""
    target, source = ("." + opcode.take(*_SPACES).partition("::")[0] for _ in range(2))
    route = Route(target, source, reduction, opcode.flag("multicast::cluster"))
    require(".shared" in (target, source) and (route.has_barrier or not route.is_multicast))
    opcode.take(ON_BARRIER if route.has_barrier else "bulk_group")
    return route


def operands_without_hint(opcode: Opcode, code: Rewriter, count: int) -> tuple[Operand, ...]:
    return code.operands(count + opcode.flag("L2::cache_hint"))[:count]


def completion(code: Rewriter, operands: Sequence[Operand]) -> list[Written]:
    """The arguments for `destinations`, from those of the barrier and the mask that the instruction has."""
    return [code.pointer(operands[0], ".shared"), *operands[1:]] if operands else []


@contextmanager
def destinations(code: Subroutine, route: Route, shared: Register, size: Register) -> Iterator[Register]:
    """Make the body one asynchronous operation, or one for each block of a multicast.

    It declares the last parameters, and gives the address that takes the place of `shared`.
    """
    if not route.has_barrier:
        code.emit("kbench.begin.group")
        yield shared
        return
    barrier = code.parameter("b32")
    if not route.is_multicast:
        with _operation(code, barrier, size):
            yield shared
        return
    mask = code.compute("cvt.u32.u16", code.parameter("b32"))
    blocks = Register("%cluster_nctarank")
    code.abort_if(
        code.compute("setp.ne.u32", code.compute("shr.u32", mask, blocks), 0),
        "multicasts with the mask {:#b}, which names a block that the cluster does not have",
        mask,
    )
    with (
        code.counting(0, blocks) as rank,
        code.when(code.compute("setp.ne.u32", code.compute("bfe.u32", mask, rank, 1), 0)),
        _operation(code, code.compute("mapa.shared::cluster.u32", barrier, rank), size),
    ):
        yield code.compute("mapa.shared::cluster.u32", shared, rank)


@contextmanager
def _operation(code: Rewriter, barrier: Register, size: Written) -> Iterator[None]:
    code.emit("kbench.begin.barrier")
    yield
    code.emit("kbench.complete.shared", Address(barrier), size)


def move(code: Rewriter, route: Route, places: tuple[Register, Register], size: int) -> None:
    """Copy up to 16 bytes. `places` are the target and the source."""
    target, source = places
    words = [code.fresh("b32") for _ in range(max(size // 4, 1))]
    code.emit(f"ld.engine{route.source}.{form_of(size)}", words, Address(source))
    code.emit(f"st.engine{route.target}.{form_of(size)}", Address(target), words)


def form_of(size: int) -> str:
    """Nothing is loaded as 64 bits, which the points-to analysis would take for a pointer."""
    return f"v{size // 4}.b32" if size > 4 else f"b{8 * size}"


def reduce(code: Rewriter, route: Route, places: tuple[Register, Register], type_name: str) -> None:
    """Combine one element into the target."""
    (target, source), bits = places, 8 * size_of(type_name)
    value = code.compute(f"ld.engine{route.source}.b{bits}", Address(source))
    _reduce(code, route.target, route.reduction, type_name, Address(target), value)


def _reduce(code: Rewriter, space: str, name: str, type_name: str, address: Operand, value: Operand) -> None:
    # Unlike `red`, the engine keeps subnormal numbers unless a tensor map's type says otherwise.
    if (name, type_name) == ("add", "f32"):
        name = "add_unflushed"
    type_name = type_name.removeprefix("ftz.")
    code.emit(f"red.engine.relaxed.gpu{space}.{name}.{type_name}", address, value)


def size_of(type_name: str) -> int:
    return int(type_name[-2:]) // 8


def advanced(code: Rewriter, space: str, start: Register, distance: Written) -> Register:
    if space == ".shared":
        return code.compute("add.u32", start, distance)
    return code.compute("mad.wide.u32", distance, 1, start)


def _bulk_copy(code: Subroutine, route: Route, type_name: str) -> None:
    target, source = (code.parameter("b32" if space == ".shared" else "b64") for space in route[:2])
    size = code.parameter("b32")
    code.abort_if(
        code.compute("setp.ne.u32", code.compute("rem.u32", size, PIECE), 0),
        "starts a bulk copy of {:,} bytes, and the size must be a multiple of 16",
        size,
    )
    for start, space, role in ((target, route.target, "destination"), (source, route.source, "source")):
        require_aligned(code, start, PIECE, f"starts a bulk copy whose {role} in {space[1:]} memory")
    step = size_of(type_name) if type_name else PIECE
    with destinations(code, route, target, size) as start, code.counting(0, size, step) as done:
        places = advanced(code, route.target, start, done), advanced(code, route.source, source, done)
        if type_name:
            reduce(code, route, places, type_name)
        else:
            move(code, route, places, PIECE)


def require_aligned(code: Subroutine, address: Register, size: int, deed: str) -> None:
    excess = code.compute("and.b32", address, size - 1)
    deed += f" is {{}} bytes past a multiple of {size}, and it must be aligned to {size} bytes"
    code.abort_if(code.compute("setp.ne.u32", excess, 0), deed, excess)


def copy(opcode: Opcode, code: Rewriter) -> None:
    """Expand `cp.async.bulk` or `cp.reduce.async.bulk`."""
    route = take_route(opcode)
    type_name = opcode.take(*_TYPES) if route.reduction else ""
    opcode.flag("noftz")
    target, source, size, *rest = operands_without_hint(
        opcode, code, 3 + route.has_barrier + route.is_multicast
    )
    pointers = code.pointer(target, route.target), code.pointer(source, route.source)
    call(code, subroutine(_bulk_copy, route, type_name), *pointers, size, *completion(code, rest))


def store(opcode: Opcode, code: Rewriter) -> None:
    """Expand `st.async` or `red.async`."""
    opcode.take("async")
    opcode.take(ON_BARRIER)
    opcode.maybe("weak", "relaxed")
    opcode.flag("cluster")
    address, value, barrier = code.operands(3)
    if opcode.flag("shared::cluster"):
        target, counter = (code.pointer(each, ".shared") for each in (address, barrier))
    else:
        target, counter = (
            code.compute("cvt.u32.u64", code.compute("cvta.to.shared.u64", code.pointer(each, "")))
            for each in (address, barrier)
        )
    type_name, vector = opcode.take(*_TYPES), opcode.maybe("v2", "v4")
    with _operation(code, counter, size_of(type_name) * int(vector[1:] or 1)):
        if opcode.name == "red":
            _reduce(code, ".shared", opcode.take(*REDUCTIONS), type_name, Address(target), value)
        else:
            code.emit(f"st.engine.shared{vector and '.'}{vector}.{type_name}", Address(target), value)
