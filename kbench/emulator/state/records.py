"""The entries of the tables that the machine fills as it runs."""

from kbench.emulator.native.pointers import Byte, Struct, Word


class Context(Struct):
    """One call stack. A site is an op within a context, numbered as if every call were inlined."""

    parent: int
    call_pc: int
    depth: int
    first_site: int
    site_offset: int
    """An op's site is its pc plus this offset."""
    result_use: int


class Knowledge(Struct):
    """A node of the happens-before graph.

    A thread that knows it is ordered after the accesses that `lanes` of `warp` in `block` made before `time`,
    and after everything in the nodes `left` and `right`.
    """

    left: Word
    right: Word
    time: Word
    lanes: Word
    block: Word
    warp: Byte
    created: Word
    """When it was added. Neither it nor the nodes that it points to cover any later access."""
    proxied: Word
    """The node for those accesses among all that it covers which a proxy fence has followed."""
    visited: Word
    next_cover: Word


class Turn(Struct):
    """A period in which one block ran without interruption. It starts at `time`."""

    time: int
    block: int
    launch: int
    last_reader: int
    links_noted: int
    """`last_reader` is the time of the latest turn to read this one's writes.

    This has a bit for each kind of link recorded.
    """


class Dependency(Struct):
    """One turn read what another had written to global memory. Each is given by its time."""

    reader: Word
    writer: Word
    flags: Word


class FaultRecord(Struct):
    """All faults of one kind at one site, with the details of the first."""

    kind: int
    site: int
    region: int
    other_site: int
    order: int
    count: int
    block: int
    thread: int
    offset: int
    """Depending on the kind: a byte offset in the region, a lane, a mask or a register."""
    other_block: int
    other_thread: int
    detail: int
    """For an undefined value, the site whose branch or address depended on it.

    For a race, a `MissingOrder`.
    """
    owner: int
    """The block whose shared memory it is in."""
    barrier: int
    phase: int
    missing_arrivals: int
    arrivals: int
    missing_bytes: int
    expected_bytes: int
    """The address of the mbarrier that it concerns, and what is known of that barrier's phase."""
