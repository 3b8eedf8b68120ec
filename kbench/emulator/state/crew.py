"""What the machines share that run one launch side by side: see `state.seniority`."""

from typing import Annotated

from kbench.emulator.native.pointers import Array, Struct


class Chunk(Struct):
    """Some clusters in a row, which one machine runs. Chunk 0 is the cluster at which the launch forked."""

    is_done: int
    turns: int
    turn_count: int
    """Once it is done, the table of turns of the machine that ran it."""


class Crew(Struct):
    chunks: Array[Chunk]
    chunk_count: int
    chunk_size: int
    first_block: int
    block_count: int
    """Chunk 1 starts with the block at the position `first_block`, and the last one ends at this."""
    first_time: int
    first_agent: int
    stride: int
    """Each chunk has this many ticks of the clock to itself, and as many agents."""
    first_node: int
    node_stride: int
    """The same for `Knowledge`, if it may pass between blocks. Else 0, and each machine has its own nodes."""
    may_exchange: int
    """Whether the code has a strong access to global memory."""
    claims: Array[int]
    """See `checkers.claims`."""
    has_failed: int
    """The launch cannot be finished as one machine would have, or Python has been interrupted."""
    apart: Annotated[Array[int], 8]
    """Keeps what changes often out of the cache lines of what is only read."""
    next_chunk: Annotated[Array[int], 1]
    fault_count: int
    context_count: int
    site_count: int
    exchange_site: int
    """These four are those of `Machine`, as the last senior chunk left them."""
