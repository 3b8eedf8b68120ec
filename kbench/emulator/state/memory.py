"""Memory with its shadows, the regions that lie in it, and the access that is under way."""

from typing import Annotated

from kbench.emulator.native.pointers import Array, Byte, Struct, Word


class Arena(Struct):
    """A piece of memory with its shadow state.

    The tables after `undefined` have one entry for each granule, which is `1 << granule_shift` bytes.
    """

    data: int
    undefined: int
    """One shadow bit for each bit of `data`. It is null if the memory is always fully defined."""
    granule_shift: int
    origins: Array[int]
    """The origin of the granule's undefined bits (see `checkers.undefined`), or 0 if it was never written."""
    has_origins: int
    writes: Array[int]
    """The stamp of the last non-atomic write (see `checkers.ordering`).

    It is null if races are not checked.
    """
    accesses: Annotated[Array[Array[int]], 12]
    """Two stamps for each `races.Use`."""
    kinds_seen: int
    released: Array[Word]
    """The `Knowledge` node that any thread may acquire by reading this granule atomically."""
    released_in_block: Array[Word]
    """The node that only the block which made it may acquire: see `checkers.releases`."""
    routes: Array[Word]
    """An `aliasing.Route` for each op. It is null unless this launch might reach the memory by two routes."""
    routed_writer: Array[int]
    first_reader: Array[int]
    other_reader: Array[int]
    """The stamps of the last write, of the first read, and of a read by another route than the first."""
    writable: int
    size: int
    pages: Array[Byte]
    """For writable global memory, whether each page has been filled yet: see `machine.pages`."""
    source: int
    """The address of the initial contents that pages are filled from, or null for uninitialised memory."""
    lowest_page: int
    highest_page: int
    """Of those that this launch has touched, until it forks."""
    first_claim: int
    """Where its words begin in `Crew.claims`."""
    is_frozen: int
    """A crew takes it that this launch only reads it, and so keeps neither claims nor stamps."""


class ViewLayout(Struct):
    """The bytes of one view of a buffer, as `View.rows` gives them."""

    start: int
    """The address of its lowest byte."""
    row_size: int
    rank: int
    axes: Array[int]
    """A stride and an extent for each axis of rows."""
    next: int
    """The address of another view that the same op may go through, or 0."""


class Region(Struct):
    """One buffer or variable."""

    start: int
    """Its address."""
    size: int
    base: int
    """The offset of its first byte in its arena."""
    lane_stride: int
    arena: Arena
    """Null in shared and local memory, whose arenas belong to a block or a warp."""
    peer: int
    """For shared memory that `mapa` has mapped, one more than the rank of its block. Otherwise 0."""
    views: Array[int]
    """For each op, the address of the first `ViewLayout` that it may touch. Null if all may touch any byte.

    A call has those that it passes to its callee, or 0 if that is not known.
    """
    is_heap: int
    """Then its live allocations take the place of views, and `views` is only not null."""
    is_grid_barrier: int


class Access(Struct):
    """The state that the lanes of the current memory instruction share while they access one region."""

    arena: Arena
    region: int
    is_shared: int
    is_private: int
    """Whether it is shared memory that no other block can reach."""
    owner: int
    """The index of the block whose shared memory it is."""
    is_run: int
    """Whether all 32 lanes take part, each right after the one before."""
    site: int
    floor: int
    """Accesses with a lower stamp happened before those of every thread, so they cannot race."""
    stamp: int
    """The stamp of this access for lane 0."""
    released: int
    """For a write marked `release`, the `Knowledge` node that it releases."""
