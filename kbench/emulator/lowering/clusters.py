"""Lowers the instructions that make and read addresses in the shared memory of a cluster's other blocks.

A block's own variables have the first `n` shared regions. Those of rank `r` start at `(r + 1) * n`.
"""

from kbench.core.faults import Space
from kbench.emulator.lowering.scope import CannotLowerError, Scope
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.native.values import U32, U64
from kbench.emulator.state.code import SHARED_REGIONS, SHORT_SHIFT, WINDOW_SHIFT
from kbench.ptx.syntax import Instruction


def _word(scope: Scope, opcode: str, *sources: Reg | int) -> Reg:
    registers = (scope.constant(source) if isinstance(source, int) else source for source in sources)
    return scope.compute(opcode, Reg("peer", False), *registers)


def _region_of(scope: Scope, address: Reg, is_generic: bool) -> Reg:
    shift = scope.constant(WINDOW_SHIFT if is_generic else SHORT_SHIFT)
    shifted = scope.compute(f"shr.u{64 if address.wide else 32}", Reg("peer", address.wide), address, shift)
    return _word(scope, "and.b32", shifted, SHARED_REGIONS - 1)


def rank_of(scope: Scope, address: Reg, is_generic: bool) -> Reg:
    """The rank of the block whose shared memory an address lies in."""
    peer = _word(scope, "div.u32", _region_of(scope, address, is_generic), _own_regions(scope))
    is_mapped = _word(scope, "setp.ne.u32", peer, 0)
    own = scope.uniforms.special("%cluster_ctarank")
    return _word(scope, "selp.b32", _word(scope, "sub.u32", peer, 1), own, is_mapped)


def _own_regions(scope: Scope) -> int:
    return len(scope.layout.extents[Space.SHARED])


def _operands(scope: Scope, instruction: Instruction, count: int) -> tuple[Reg, bool]:
    """The address that an instruction takes, and whether it is a generic one."""
    *space, kind = instruction.opcode.split(".")[1:]
    if space not in ([], ["shared::cluster"]) or len(instruction.operands) != count:
        raise CannotLowerError
    return scope.source(instruction.operands[1], U64 if kind == "u64" else U32), not space


def peer_of(scope: Scope, instruction: Instruction) -> None:
    """Lower `getctarank`."""
    rank = rank_of(scope, *_operands(scope, instruction, 2))
    scope.move(scope.result(instruction.operands[0], U32), rank)


def map_to_peer(scope: Scope, instruction: Instruction) -> None:
    """Lower `mapa`. All ranks past the last go to one more set of regions, which are empty."""
    address, is_generic = _operands(scope, instruction, 3)
    scope.layout.maps_peers = True
    count, size = _own_regions(scope), scope.uniforms.special("%cluster_nctarank")
    rank = _word(scope, "min.u32", scope.source(instruction.operands[2], U32), size)
    before = _word(scope, "div.u32", _region_of(scope, address, is_generic), count)
    distance = _word(scope, "sub.s32", _word(scope, "add.u32", rank, 1), before)
    result = scope.result(instruction.operands[0], U64 if address.wide else U32)
    stride = scope.constant(count << (WINDOW_SHIFT if is_generic else SHORT_SHIFT), result.wide)
    if result.wide:
        distance = scope.compute("cvt.s64.s32", Reg("peer", True), distance)
    scope.compute(f"mad.lo.s{64 if result.wide else 32}", result, distance, stride, address)
