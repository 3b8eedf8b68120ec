"""Gives each variable that a kernel uses its own region of the address space."""

from dataclasses import dataclass, replace

from kbench.core.arithmetic import rounded_up
from kbench.core.errors import UnsupportedError
from kbench.core.faults import Space
from kbench.emulator.state.code import REGIONS_PER_SPACE, SHARED_REGIONS, WINDOW_SHIFT, region_address
from kbench.ptx.heap import HEAP, has_heap
from kbench.ptx.symbols import Name, Names, Type
from kbench.ptx.syntax import Module, Variable

DYNAMIC_SHARED = 1
"""The region that all `extern __shared__` arrays refer to. Region 0 stays empty to catch null pointers."""

RESERVED_SHARED = Variable("the driver's shared memory", "shared", "b8", (1024,), 1024, 16)
"""Cooperative groups keep their barriers here, and expect the memory to start as zeros."""

GRID_WORKSPACE = Variable("the grid's barrier", "global", "b32", (2,), 8, 8)
"""A cooperative launch leaves its address in two environment registers, where `grid.sync()` finds it."""

MAX_FRAME = 512 << 10

_PADDING = 16

# Templates such as CuTe's make more local variables in a debug build than there are regions. Once these
# shares of the regions are in use, a whole frame gets only one.
_SHARE_FOR_LIBRARIES = 1 / 2
_SHARE_FOR_VARIABLES = 7 / 8


@dataclass(frozen=True, slots=True)
class Extent:
    """A variable's name and location. `base` and `lane_stride` are as in `state.memory.Region`."""

    name: str
    size: int
    type: Type | None = None
    base: int = 0
    lane_stride: int = 0
    variable: Variable | None = None
    skew: int = 0
    """How far past the middle of its address window it starts.

    A local keeps its offset in the frame, and so its alignment. A shared variable keeps that in the block.
    """


def padded(size: int, alignment: int = _PADDING) -> int:
    return rounded_up(size, max(alignment, _PADDING))


class Layout:
    def __init__(self, module: Module, names: Names, first_global: int) -> None:
        self._first_global = first_global
        self._module = module
        self._names = names
        self._numbers: dict[tuple[Space, str], int] = {}
        self.extents: dict[Space, list[Extent]] = {space: [] for space in Space}
        self.extents[Space.SHARED] += [Extent("shared memory", 0), Extent("dynamic shared memory", 0)]
        self.maps_peers = False
        """Whether the kernel makes addresses in the shared memory of other blocks."""
        self.whole_frames = 0
        """How many frames are one region each, for want of a region for every variable."""
        self.static_shared = 0
        self.local_size = 0
        """The bytes of local memory that one warp needs."""
        # Global and constant variables persist between launches, so all entry points must number them the
        # same way.
        for variable in [*module.variables.values(), *[HEAP] * has_heap(module)]:
            if variable.space in ("global", "const"):
                self._add(Space[variable.space.upper()], variable)

    def address(self, variable: Variable) -> int:
        """The generic address of anything but local memory and a device function's parameters."""
        space = Space[variable.space.upper()]
        if (space, variable.name) not in self._numbers:
            self._add(space, variable)
        number = self._numbers[space, variable.name]
        return region_address(space, number) + (space == Space.SHARED and self.extents[space][number].skew)

    def place_shared(self, variables: list[Variable]) -> None:
        """Give shared variables the offsets of an optimised build, as swizzles and descriptors use those."""
        extents, end = self.extents[Space.SHARED], RESERVED_SHARED.size
        for variable in variables:
            if not variable.extern and (Space.SHARED, variable.name) not in self._numbers:
                self._add(Space.SHARED, variable)
                if variable is not RESERVED_SHARED:
                    extents[-1] = replace(extents[-1], skew=padded(end, variable.align))
                    end = extents[-1].skew + variable.size
        for variable in variables:
            if variable.extern:
                end = padded(end, variable.align)
                self._numbers[Space.SHARED, variable.name] = DYNAMIC_SHARED
                extents[DYNAMIC_SHARED] = self._extent(variable)
        extents[DYNAMIC_SHARED] = replace(extents[DYNAMIC_SHARED], skew=padded(end))

    def zeroed_shared(self) -> range:
        number = self._numbers.get((Space.SHARED, RESERVED_SHARED.name))
        base = self.extents[Space.SHARED][number].base if number else 0
        return range(base, base + RESERVED_SHARED.size if number else 0)

    def function_address(self, name: str) -> int:
        return region_address(Space.FUNCTION, 0) + _PADDING * list(self._module.functions).index(name)

    def has_room_for(self, variables: list[Name], is_library: bool) -> bool:
        """Whether each variable of a frame, and each gap, can have a region. The user's own come first."""
        share = _SHARE_FOR_LIBRARIES if is_library else _SHARE_FOR_VARIABLES
        ends = {variable.offset + variable.type.size for variable in variables}
        regions = len(variables) + len(ends - {variable.offset for variable in variables}) + 1
        return len(self.extents[Space.LOCAL]) + regions <= share * REGIONS_PER_SPACE

    def frame(self, size: int, variables: list[Name], fallback: str) -> list[tuple[int, int]]:
        """Reserve local memory for each lane, and cut it into a region for each variable and each gap.

        Returns the offset and address of each region, in order.
        """
        if size > MAX_FRAME:
            raise UnsupportedError(
                f"{fallback} takes {size:,} bytes in each thread, and a GPU gives a thread at most "
                f"{MAX_FRAME >> 10} KiB. Make the local arrays smaller, or move them to global memory. "
                "If only the debug build needs so much, run with optimized=True."
            )
        stride = padded(size)
        pieces: list[tuple[int, Extent]] = []
        end = 0

        def cut(name: str, start: int, length: int, kind: Type | None) -> None:
            pieces.append((start, Extent(name, length, kind, self.local_size + start, stride, skew=start)))

        for variable in sorted(variables, key=lambda name: (name.offset, -name.type.size)):
            if variable.offset >= end and 0 < variable.type.size <= size - variable.offset:
                if variable.offset > end:
                    cut(fallback, end, variable.offset - end, None)
                cut(variable.name, variable.offset, variable.type.size, variable.type)
                end = variable.offset + variable.type.size
        if end < size or not pieces:
            cut(fallback, end, size - end, None)
        self.local_size += 32 * stride
        return [
            (start, region_address(Space.LOCAL, self._append(Space.LOCAL, piece)) + start)
            for start, piece in pieces
        ]

    def set_apart(self, address: int) -> Extent:
        """Move a local variable out of its stack frame, so that it can be marked uninitialised on its own."""
        extents, number = self.extents[Space.LOCAL], (address >> WINDOW_SHIFT) % REGIONS_PER_SPACE
        extents[number] = replace(
            extents[number], base=self.local_size, lane_stride=padded(extents[number].size)
        )
        self.local_size += 32 * extents[number].lane_stride
        return extents[number]

    def _extent(self, variable: Variable, base: int = 0) -> Extent:
        known = self._names.variables.get(variable.name)
        name, kind = (known.name, known.type) if known else (variable.name, None)
        return Extent(name, variable.size, kind, base, variable=variable)

    def _add(self, space: Space, variable: Variable) -> None:
        extent = self._extent(variable, self.static_shared if space == Space.SHARED else 0)
        if space == Space.SHARED:
            self.static_shared += padded(variable.size)
        first = self._first_global if space == Space.GLOBAL else 0
        self._numbers[space, variable.name] = first + self._append(space, extent)

    def _append(self, space: Space, extent: Extent) -> int:
        # Half of the global regions are reserved for the kernel's arguments.
        limit = {Space.SHARED: SHARED_REGIONS, Space.GLOBAL: REGIONS_PER_SPACE // 2}.get(
            space, REGIONS_PER_SPACE
        )
        if len(self.extents[space]) == limit:
            raise UnsupportedError(
                f"`{extent.name}` is one more than the {limit} {space.name.lower()} variables "
                'that the emulator can tell apart. Merge some into arrays, or run with backend="cuda".'
            )
        self.extents[space].append(extent)
        return len(self.extents[space]) - 1
