"""Makes the blocks of a launch give the same results on many machines as on one.

A chunk of blocks is *senior* once all the chunks before it are done. Until then it may only do what no other
block can notice. For anything whose order matters, such as an atomic, a `printf` or the first report of a
fault, it waits until it is senior. It then finds the state that a single machine would have had.
"""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.threads import nanoseconds, order_memory, rest
from kbench.emulator.state.structs import Machine, Status

_NANOSECONDS_PER_OP = 6


@inlined
def pause(m: Machine, fuel: int) -> None:
    """Return to Python that much sooner, without counting it as work."""
    m.unspent += fuel
    m.fuel -= fuel


@native
def give_up(m: Machine) -> None:
    """Have Python start again, and run this launch on one machine."""
    m.crew.has_failed = True
    m.status = Status.GAVE_UP


@inlined
def become_senior(m: Machine) -> bool:
    """False if the crew has failed, and the caller must leave all that is shared alone."""
    return not m.is_junior or _await_earlier_chunks(m)


@out_of_line
def _await_earlier_chunks(m: Machine) -> bool:
    crew = m.crew
    started = nanoseconds(m.clock)
    while m.chunks_done < m.chunk and not crew.has_failed:
        if crew.chunks[m.chunks_done].is_done:
            m.chunks_done += 1
        else:
            rest(nanoseconds(m.clock) - started)
    order_memory()
    waited = nanoseconds(m.clock) - started
    m.waited += waited
    pause(m, waited // _NANOSECONDS_PER_OP)
    if crew.has_failed:
        give_up(m)
        return False
    m.is_junior = False
    m.fault_count = crew.fault_count
    m.context_count = crew.context_count
    m.site_count = crew.site_count
    m.exchange_site = crew.exchange_site
    return True


@native
def finish_chunk(m: Machine) -> None:
    crew = m.crew
    if not m.is_junior:
        crew.fault_count = m.fault_count
        crew.context_count = m.context_count
        crew.site_count = m.site_count
        crew.exchange_site = m.exchange_site
    chunk = crew.chunks[m.chunk]
    chunk.turns = address_of(m.turns)
    chunk.turn_count = m.turn_count
    order_memory()
    chunk.is_done = True


@inlined
def has_exchanged(m: Machine) -> bool:
    """Whether any block so far has polled global memory, or used the result of an atomic there."""
    if m.is_junior and m.crew.may_exchange and not m.exchange_site:
        become_senior(m)
    return m.exchange_site != 0
