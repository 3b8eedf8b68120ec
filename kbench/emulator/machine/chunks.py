"""Deals the chunks of a launch to the machines of a crew, in order."""

from kbench.emulator.native.functions import out_of_line
from kbench.emulator.native.threads import fetch_and_add
from kbench.emulator.state.seniority import finish_chunk, give_up
from kbench.emulator.state.structs import Machine

NO_CHUNK = -1


@out_of_line
def next_chunk(m: Machine) -> None:
    """Call it once all the machine's blocks have ended. It is left with none if there are no more."""
    crew = m.crew
    if m.chunk != NO_CHUNK:
        if m.now > m.time_limit or m.agent_count >= crew.first_agent + (m.chunk + 1) * crew.stride:
            give_up(m)
        finish_chunk(m)
    if crew.has_failed or m.is_retiring:
        return
    chunk = fetch_and_add(crew.next_chunk, 0, 1)
    if chunk >= crew.chunk_count:
        return
    m.chunk = chunk
    m.is_junior = True
    m.next_block = crew.first_block + (chunk - 1) * crew.chunk_size
    m.block_count = min(m.next_block + crew.chunk_size, crew.block_count)
    # Each chunk's numbers lie above those of the one before, so stamps and nodes compare as on one machine.
    m.now = crew.first_time + chunk * crew.stride
    m.chunk_time = m.now
    m.time_limit = m.now + crew.stride - 1
    m.agent_count = crew.first_agent + chunk * crew.stride
    if crew.node_stride:
        m.knowledge_count = crew.first_node + chunk * crew.node_stride
        m.knowledge_kept = m.knowledge_count
        m.knowledge_limit = m.knowledge_count + crew.node_stride
