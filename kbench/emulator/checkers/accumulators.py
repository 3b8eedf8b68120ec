"""Finds a use of a `wgmma`'s result before the wait for it.

A debug build keeps accumulators in local memory, and so stores and reloads them right after each `wgmma`.
Moving a result therefore does not count as using it, and its token moves along with it. A warp multiplies as
one, so one token serves all its lanes.
"""

from kbench.core.faults import FaultKind, Space
from kbench.emulator.checkers.ordering import stamp_site
from kbench.emulator.native.functions import inlined, out_of_line
from kbench.emulator.native.primitives import lowest_bit
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, thread_of
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.registers import read
from kbench.emulator.state.structs import Machine

_NOT_LOCAL = -1


@out_of_line
def follow_products(m: Machine, op: Op, lanes: int, site: int) -> None:
    """Call it before each op while the warp `has_open_products`. At other times all tokens are complete."""
    agents = m.warp.agents
    marks = agents.products_in_registers
    word = _local_word(m, op, lowest_bit(lanes)) if op.kind in (Kind.LOAD, Kind.STORE) else _NOT_LOCAL
    if word != _NOT_LOCAL:
        _follow_spill(m, op, word)
        return
    token = 0
    for source in range(op.results, op.results + op.sources):
        token = max(token, marks[op.operands[source] >> 1])
    if op.flags & Flag.PRODUCT:
        token = agents.product_token
    elif token and (op.kind == Kind.STORE or not op.flags & Flag.PASSES_ON):
        _require_complete(m, token, lanes, site)
        token = 0
    for result in range(op.results):
        marks[op.operands[result] >> 1] = token


@inlined
def _local_word(m: Machine, op: Op, lane: int) -> int:
    """Where lane 0 has the word that an access begins at, if that is in local memory."""
    address = read(m.warp.registers, op.operands[op.results], lane) + op.offset
    if address >> SPACE_SHIFT != Space.LOCAL or region_index(m, address) == NO_REGION:
        return _NOT_LOCAL
    region = m.regions[region_index(m, address)]
    offset = address - region.start
    return (region.base + offset) >> 2 if offset >= 0 and offset < region.size else _NOT_LOCAL


@inlined
def _follow_spill(m: Machine, op: Op, word: int) -> None:
    marks = m.warp.agents.products_in_registers
    memory = m.warp.agents.products_in_memory
    for element in range(op.results if op.kind == Kind.LOAD else op.sources - 1):
        first = word + (element * op.width >> 2)
        last = first + (op.width >> 3)
        if op.kind == Kind.LOAD:
            marks[op.operands[element] >> 1] = max(memory[first], memory[last])
        else:
            memory[first] = marks[op.operands[1 + element] >> 1]
            memory[last] = memory[first]


@inlined
def _require_complete(m: Machine, number: int, lanes: int, site: int) -> None:
    token = m.tokens[number]
    agents = m.warp.agents
    if token.agent == m.tokens[agents.product_token].agent and token.step >= agents.finished_groups:
        slot = fault_slot(m, FaultKind.EARLY_ACCUMULATOR, site, NO_REGION, stamp_site(token.shared_read))
        count_fault(m, m.faults[slot], thread_of(m, lowest_bit(lanes)), agents.product_groups - token.step)
