"""Runs a stretch of ops at once, where that leaves the warp just as the single ops would."""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, address_of
from kbench.emulator.native.primitives import call_address
from kbench.emulator.native.threads import order_memory
from kbench.emulator.state.code import Kind, Stretch
from kbench.emulator.state.structs import Machine, Warp


@native
def publish(stretches: Array[int], pc: int, stretch: int) -> None:
    """Other threads are running, and must not see the address of a stretch before what it holds."""
    order_memory()
    stretches[pc] = stretch


@inlined
def run_stretch(m: Machine, warp: Warp, stretch: Stretch, lanes: int, site: int) -> bool:
    """Tell whether it did. Only the single ops follow undefined values and the results of `wgmma`."""
    if warp.has_open_products or warp.tainted_lanes & lanes:
        return False
    for index in range(stretch.operand_count if warp.undefined_count else 0):
        if warp.undefined_lanes[stretch.operands[index] >> 1] & lanes:
            return False
    for index in range(stretch.call_count):
        if not m.callee_contexts[site + stretch.calls[index]]:
            return False  # A first call numbers the sites of its callee.
    return not call_address(stretch.handler, warp.registers, address_of(stretch.operands), lanes)


@out_of_line
def announce(m: Machine, start: int, end: int, site_offset: int, lanes: int) -> None:
    """Show the ops of a stretch to an observer that `only_counts`."""
    for pc in range(start, end):
        op = m.ops[pc]
        call_address(m.observer, m, op, lanes, site_offset + pc)
        if op.kind == Kind.CALL:
            order_memory()  # Another machine may have added the callee's context.
            callee = m.contexts[m.callee_contexts[site_offset + pc]]
            announce(m, op.target, op.target + op.width, callee.site_offset, lanes)
        elif op.kind == Kind.RETURN:
            return
