"""Finds the granules of global memory that two chunks of blocks touch, while those run side by side.

A chunk claims each granule before it first touches it, by an atomic on a word for 32 granules. The word holds
a bit for each of them that is claimed, and above those the last chunk to claim any. So of two chunks exactly
one finds a granule claimed, even if they come at the same moment. That one waits until it is senior. If the
other is an earlier chunk, all is then in order. If it may be a later one, the crew gives up.
"""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.native.threads import replace_if
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.seniority import become_senior, give_up
from kbench.emulator.state.structs import Machine, Status


@out_of_line
def claim(m: Machine, arena: Arena, lanes: int, size: int) -> bool:
    """Tell whether the access at `Machine.places` may go ahead."""
    shift = arena.granule_shift
    first = arena.first_claim << 5
    places = m.places
    start = places[0] >> shift
    end = (places[0] + 32 * size - 1 >> shift) + 1
    if not m.access.is_run:
        end = start
        for lane in set_bits(lanes):
            place = places[lane]
            if place >> shift < start or place >> shift > end:
                _claim_granules(m, first + start, first + end)
                start = place >> shift
                end = start
            end = max(end, (place + size - 1 >> shift) + 1)
    _claim_granules(m, first + start, first + end)
    return m.status != Status.GAVE_UP


@inlined
def _claim_granules(m: Machine, start: int, end: int) -> None:
    while start < end:
        count = min(end, (start | 31) + 1) - start
        wanted = ((1 << count) - 1) << (start & 31)
        own = m.own_claims[start >> 5]
        own = own & ALL_LANES if own >> 32 == m.chunk else 0
        if wanted & ~own:
            _claim_word(m, start >> 5, wanted & ~own)
            m.own_claims[start >> 5] = (m.chunk << 32) | own | wanted
        start += count


@native
def _claim_word(m: Machine, index: int, wanted: int) -> None:
    claims = m.crew.claims
    while True:
        old = claims[index]
        if old & wanted and (old >> 32 > m.chunk or not become_senior(m)):
            give_up(m)
            return
        if replace_if(claims, index, old, (max(old >> 32, m.chunk) << 32) | (old & ALL_LANES) | wanted):
            return
