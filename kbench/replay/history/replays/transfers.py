"""Follows values through loads, stores and atomics."""

from kbench.core.faults import Space
from kbench.emulator.machine.cells import peek
from kbench.emulator.machine.memory import access_size, arena_of
from kbench.emulator.machine.pages import touch
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Word, address_of, at
from kbench.emulator.native.primitives import call_address, set_bits
from kbench.emulator.state.clusters import owner_slot
from kbench.emulator.state.code import SPACE_SHIFT, Kind, Mode, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.registers import read, write
from kbench.emulator.state.structs import Machine
from kbench.replay.history.graph import (
    Graph,
    bytes_of,
    gather,
    is_float,
    is_whole,
    pass_on,
    piece_length,
    place_node,
    shifted,
)
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.history.plans import Part, Recipe
from kbench.replay.history.replays.events import needed_bytes
from kbench.replay.history.replays.state import (
    Recorder,
    Watched,
    clear_references,
    copy_references,
    drop_unneeded,
    gather_part,
    references_in,
    turn_to,
    value_in,
)
from kbench.replay.numbers import Format
from kbench.replay.observers import addressing_lanes, region_holding

_ALL_BYTES = 0xFF
_READ = Trait.VARIES | Trait.FROM_MEMORY


@native
def label(g: Graph, references: Array[Word], bits: int, size: int, role: int, name: int) -> None:
    """Give each number among some bytes a new node, which passes it on under `name`.

    Part of a float gets none, so that it still refers to that float when the parts are joined again.
    """
    has_zeros_below = size == 4 and references[0] | references[1] < 8 and not bits & 0xFFFF
    if has_zeros_below and _is_bfloat16(g, shifted(references, 2)):
        # A bfloat16 above two bytes of zeros is a float32 of the same value.
        pass_on(g, references, bits, size, role, 0).name = name
        return
    byte = 0
    while byte < size:
        piece = shifted(references, byte)
        length = piece_length(g, piece, size - byte, 8)
        is_padding = length < size and piece[0] < 8
        if not is_padding and (not is_float(g, piece[0]) or is_whole(g, piece, length)):
            pass_on(g, piece, bytes_of(bits, byte, length), length, role, 0).name = name
        byte += length


@inlined
def _is_bfloat16(g: Graph, references: Array[Word]) -> bool:
    return g.nodes[references[0] >> 3].format == Format.BF16 and is_whole(g, references, 2)


@native
def record_access(r: Recorder, m: Machine, op: Op, recipe: Recipe, lanes: int) -> None:
    addressing = addressing_lanes(m, op, lanes)
    size = access_size(op)
    for lane in set_bits(lanes):
        turn_to(r, m, lane)
        address = m.addresses[lane]
        pointer = references_in(r, op.operands[op.results], lane)[0] if recipe.follows_pointer else 0
        index = region_holding(m, op, address, size) if (addressing >> lane) & 1 else NO_REGION
        if index == NO_REGION:
            for element in range(op.results):
                target = _cleared(r, op.operands[element], lane)
                node = place_node(r.graph, target, -1, op.width, Role.STRAY, Format.UNSIGNED, pointer)
                node.address = address
                node.traits = _READ
        elif _splits_numbers(op, r.regions[index], size):
            for pair in range(size // 8):
                _move_pair(r, m, op, 2 * pair, lane, index, pointer)
        elif op.kind == Kind.LOAD:
            for element in range(op.results):
                needed = needed_bytes(r.slot, element, op.width, lane)
                if needed:
                    place = address + element * op.width
                    _load(r, m, recipe.parts[element], lane, index, place, pointer, needed)
        elif op.kind == Kind.STORE:
            for element in range(op.sources - 1):
                needed = needed_bytes(r.slot, element, op.width, lane)
                if needed:
                    part = recipe.parts[element]
                    copy_references(r.staged, references_in(r, part.register, lane), op.width)
                    drop_unneeded(r.staged, op.width, needed)
                    bits = value_in(m, part, lane)
                    _store(r, m, lane, index, address + element * op.width, bits, op.width, pointer, needed)
        else:
            _atomic(r, m, op, recipe, lane, index, pointer)


@inlined
def _splits_numbers(op: Op, watched: Watched, size: int) -> bool:
    """Compilers copy a `double2` as four 32-bit words."""
    return op.width == 4 and size >= 8 and watched.grain == 8 and watched.format != Format.UNSIGNED


@native
def _move_pair(r: Recorder, m: Machine, op: Op, element: int, lane: int, index: int, pointer: int) -> None:
    """Load or store two neighbouring words of a vector as the one number that they are."""
    needed = needed_bytes(r.slot, element, 4, lane) | needed_bytes(r.slot, element + 1, 4, lane) << 4
    parts = r.slot.recipe.parts
    address = m.addresses[lane] + 4 * element
    if needed and op.kind == Kind.LOAD:
        clear_references(r.staged, 8)
        _fetch(
            r, m, r.staged, lane, index, address, _in_memory(m, lane, index, address, 8), 8, pointer, needed
        )
        for half in range(2):
            copy_references(_cleared(r, parts[element + half].register, lane), shifted(r.staged, 4 * half), 4)
    elif needed:
        bits = 0
        for half in range(2):
            part = parts[element + half]
            copy_references(shifted(r.staged, 4 * half), references_in(r, part.register, lane), 4)
            bits |= value_in(m, part, lane) << (32 * half)
        drop_unneeded(r.staged, 8, needed)
        _store(r, m, lane, index, address, bits, 8, pointer, needed)


@inlined
def _cleared(r: Recorder, register: int, lane: int) -> Array[Word]:
    references = references_in(r, register, lane)
    clear_references(references, 4 << (register & 1))
    return references


@inlined
def _place(m: Machine, lane: int, index: int, address: int) -> int:
    region = m.regions[index]
    return region.base + region.lane_stride * lane + address - region.start


@inlined
def _shadow(r: Recorder, m: Machine, lane: int, index: int, address: int) -> Array[Word]:
    """The references for the bytes at an address. Null for memory to which the slice never stores."""
    place = _place(m, lane, index, address)
    if address >> SPACE_SHIFT == Space.SHARED:
        return shifted(r.blocks[owner_slot(m, m.regions[index])].shadow.references, 1 + place)
    if address >> SPACE_SHIFT == Space.LOCAL:
        return shifted(r.warp.registers, r.local_start + place)
    if r.regions[index].shadow:
        return shifted(r.regions[index].shadow.references, place)
    return at(Array[Word], 0)


@inlined
def _in_memory(m: Machine, lane: int, index: int, address: int, size: int) -> int:
    arena = arena_of(m, m.regions[index])
    place = _place(m, lane, index, address)
    if arena.pages:  # The machine has not yet done this access, so its page may still be empty.
        touch(arena, place, size)
    return peek(arena.data + place, size)


@inlined
def _is_undefined(m: Machine, lane: int, index: int, address: int) -> bool:
    """A program's array may have been set only in part."""
    arena = arena_of(m, m.regions[index])
    return arena.writable != 0 and peek(arena.undefined + _place(m, lane, index, address), 1) != 0


@native
def _load(
    r: Recorder, m: Machine, part: Part, lane: int, index: int, address: int, pointer: int, needed: int
) -> None:
    target = _cleared(r, part.register, lane)
    bits = _in_memory(m, lane, index, address, part.size)
    _fetch(r, m, target, lane, index, address, bits, part.size, pointer, needed)
    if part.name and r.graph.nodes[target[0] >> 3].name != part.name:
        label(r.graph, target, bits, part.size, Role.ASSIGNED, part.name)


@native
def _fetch(
    r: Recorder,
    m: Machine,
    target: Array[Word],
    lane: int,
    index: int,
    address: int,
    bits: int,
    size: int,
    pointer: int,
    needed: int,
) -> None:
    """`needed` has a bit for each byte that is in the slice."""
    g = r.graph
    watched = r.regions[index]
    shadow = _shadow(r, m, lane, index, address)
    if shadow:
        copy_references(target, shadow, size)
        drop_unneeded(target, size, needed)
    is_noted = _is_chosen(g, pointer) if address >> SPACE_SHIFT == Space.LOCAL else True
    is_noted &= not _is_transparent(g, watched, pointer)
    byte = 0
    while byte < size:
        piece = shifted(target, byte)
        length = piece_length(g, piece, size - byte, watched.grain)
        for later in range(1, length):
            if (piece[later] == 0) != (piece[0] == 0):
                length = later
                break
        value = bytes_of(bits, byte, length)
        if not _bits_of(needed, byte, length):
            clear_references(piece, length)
        elif not piece[0]:
            is_set = watched.is_initialised and not _is_undefined(m, lane, index, address + byte)
            role = Role.INPUT if is_set else Role.UNSET
            form = watched.format if length == watched.grain else Format.UNSIGNED
            node = place_node(g, piece, value, length, role, form, pointer)
            node.address = address + byte
            node.traits = _READ
        elif is_noted and (not is_float(g, piece[0]) or is_whole(g, piece, length)):
            node = pass_on(g, piece, value, length, Role.LOADED, pointer)
            node.address = address + byte
            node.traits = _READ
        byte += length


@inlined
def _bits_of(mask: int, first: int, count: int) -> int:
    return mask >> first & (1 << count) - 1


@inlined
def _is_chosen(g: Graph, pointer: int) -> bool:
    """Whether data chose the address."""
    return g.nodes[pointer >> 3].traits & Trait.FROM_MEMORY != 0


@inlined
def _is_transparent(g: Graph, watched: Watched, pointer: int) -> bool:
    return watched.is_transparent != 0 and not g.decision and not _is_chosen(g, pointer)


@native
def _store(
    r: Recorder,
    m: Machine,
    lane: int,
    index: int,
    address: int,
    bits: int,
    size: int,
    pointer: int,
    needed: int,
) -> None:
    """The references to store are in `r.staged`."""
    g = r.graph
    watched = r.regions[index]
    shadow = _shadow(r, m, lane, index, address)
    if not shadow:
        return
    if watched.shadow:
        offset = _place(m, lane, index, address)
        watched.shadow.low = min(watched.shadow.low, offset)
        watched.shadow.high = max(watched.shadow.high, offset + size)
    is_noted = watched.notes_stores and not _is_transparent(g, watched, pointer)
    byte = 0
    while byte < size:
        piece = shifted(r.staged, byte)
        length = piece_length(g, piece, size - byte, watched.grain)
        is_number = not is_float(g, piece[0]) or is_whole(g, piece, length)
        if _bits_of(needed, byte, length) and (watched.shadow or (is_noted and is_number)):
            pass_on(g, piece, bytes_of(bits, byte, length), length, Role.STORED, pointer).address = (
                address + byte
            )
        else:
            # In memory, reference 0 means that nothing was written, so a literal is stored as reference 1.
            for position in range(length):
                piece[position] = max(piece[position], 1)
        byte += length
    copy_references(shadow, r.staged, size)


@native
def _atomic(r: Recorder, m: Machine, op: Op, recipe: Recipe, lane: int, index: int, pointer: int) -> None:
    """The machine has not yet done any lane, so what earlier lanes will leave is read from their nodes."""
    g = r.graph
    r.updates[g.site] += 1
    g.ordinal = r.updates[g.site]
    address = m.addresses[lane]
    shadow = _shadow(r, m, lane, index, address)
    old = _in_memory(m, lane, index, address, op.width)
    for byte in range(op.width if shadow else 0):
        if shadow[byte] >> 3 >= r.unfilled:
            newer = bytes_of(g.nodes[shadow[byte] >> 3].bits, shadow[byte] & 7, 1)
            old ^= (bytes_of(old, byte, 1) ^ newer) << (8 * byte)
    before = shifted(r.staged, 8)
    clear_references(before, 8)
    _fetch(r, m, before, lane, index, address, old, op.width, pointer, _ALL_BYTES)
    new = _updated(r, m, op, lane, old)
    last = op.operands[op.results + op.sources - 1]
    is_swap = op.sources == 3
    if op.mode == Mode.EXCH or (is_swap and new != old):
        copy_references(r.staged, references_in(r, last, lane), op.width)
        _store(r, m, lane, index, address, new, op.width, pointer, _ALL_BYTES)
    elif not is_swap:
        for output in range(recipe.outputs):
            part = recipe.parts[output]
            value = bytes_of(old, part.byte, part.size)
            gather(g, shifted(before, part.byte), value, part.size, part.format)
            gather_part(r, m, part, lane)
            value = bytes_of(new, part.byte, part.size)
            place_node(g, shifted(r.staged, part.byte), value, part.size, Role.UPDATED, part.format, 0)
        _store(r, m, lane, index, address, new, op.width, pointer, _ALL_BYTES)
    if op.results:
        copy_references(_cleared(r, op.operands[0], lane), before, op.width)


@inlined
def _updated(r: Recorder, m: Machine, op: Op, lane: int, old: int) -> int:
    """What an atomic will write. Its handler takes the result, the old value and then the op's sources."""
    scratch = address_of(r.scratch_registers)
    operands = r.scratch_operands
    for position in range(op.sources + 1):
        operands[position] = 4 * position + (op.width == 8)
    write(scratch, operands[1], 0, old)
    for source in range(1, op.sources):
        write(
            scratch, operands[1 + source], 0, read(m.warp.registers, op.operands[op.results + source], lane)
        )
    call_address(op.handler, scratch, address_of(operands), 1)
    return bytes_of(read(scratch, operands[0], 0), 0, op.width)
