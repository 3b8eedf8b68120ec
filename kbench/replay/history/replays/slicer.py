"""Goes back through a trace, and finds the lanes and bytes of each event that an element depends on.

That is the dynamic slice. It goes into the slots, with a journal, so that the recorder can step through it.
"""

from kbench.emulator.machine.memory import access_size
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, address_of, at
from kbench.emulator.native.primitives import count_bits, fill_bytes, set_bits, shift_in_zeros
from kbench.emulator.state.code import ALL_LANES, Kind, Mode, Op
from kbench.replay.history.graph import NODE_BYTES, OPERAND_BYTES
from kbench.replay.history.nodes import Role
from kbench.replay.history.plans import Action, Part, Recipe, lane_of, part_of
from kbench.replay.history.replays.events import Fact, Phase, Slot
from kbench.replay.history.replays.journal import change, undo_after
from kbench.replay.history.replays.liveness import (
    INGREDIENT,
    STEERS,
    LiveBlock,
    LiveWarp,
    Slicer,
    flags_at,
    flags_in,
    for_both_reasons,
    lanes_in,
    mask_with,
    masks_of,
    may_be_live,
    note_live,
)
from kbench.replay.history.replays.tracer import ABSENT, is_swap


@native
def slice_back_to(s: Slicer, time: int) -> None:
    tracer = s.tracer
    while s.time > time:
        slot = tracer.last
        block = at(LiveBlock, s.blocks + tracer.running[1] * s.block_bytes)
        s.cluster = at(LiveBlock, address_of(block) - tracer.running[1] % s.cluster_size * s.block_bytes)
        if s.cluster.block != tracer.running[0]:
            fill_bytes(address_of(s.cluster), 0, s.cluster_size * s.block_bytes)
            s.cluster.block = tracer.running[0]
        s.block = block
        s.warp = at(LiveWarp, address_of(block) + s.first_warp + slot.warp * s.warp_bytes)
        s.plan.time = -s.time
        change(s.plan, slot.needed, 0, _slice(s, slot, slot.recipe, slot.facts[Fact.LANES]))
        s.time -= 1
        if s.size <= s.limit:
            s.whole_from = s.time
        slot.base -= slot.facts[Fact.STRIDE]
        tracer.last = at(Slot, slot.facts[Fact.PREVIOUS])
        undo_after(tracer.journal, s.time)


@inlined
def _slice(s: Slicer, slot: Slot, recipe: Recipe, lanes: int) -> int:
    """Replace what an event made by what it was made from. Returns the lanes that are in the slice."""
    if slot.phase == Phase.TALLY:
        return _tally(s, recipe.tally, lanes)
    if slot.phase == Phase.OFFER:
        return _offer(s, recipe.parts[1], lanes)
    if recipe.action == Action.COPY:
        return _copy(s.warp, recipe.op.operands[0], recipe.op.operands[1], lanes)
    if recipe.action == Action.FORGET:
        return _forget(s, recipe.op, lanes)
    if recipe.action == Action.VOTE:
        _need(s, recipe.parts[1], _in_every_lane(s.block.votes, lanes))
        return lanes if s.block.votes else 0
    if recipe.action == Action.ACCESS and recipe.op.kind != Kind.LOAD:
        if recipe.op.kind == Kind.STORE:
            return _accessed(s, recipe, _store(s, slot, recipe))
        return _accessed(s, recipe, _atomic(s, slot, recipe, lanes))
    needed = _take_outputs(s, recipe, lanes)
    if needed:
        _follow_outputs(s, slot, recipe, needed)
    return needed


@native
def _follow_outputs(s: Slicer, slot: Slot, recipe: Recipe, needed: int) -> None:
    for output in range(recipe.outputs):
        _publish(s, slot, output)
    if recipe.action == Action.ACCESS:
        _load(s, slot, recipe, needed)
        _accessed(s, recipe, needed)
    elif recipe.action == Action.SHUFFLE:
        _shuffle(s, slot, needed)
    elif recipe.action == Action.COMBINE:
        mask = _whole_output(s, 0) | (_whole_output(s, 1) if recipe.outputs > 1 else 0)
        for byte in range(8):
            s.warp.offered[byte] |= _in_every_lane(_any_flags(mask), slot.facts[Fact.CHOSEN])
        _makes_nodes(s, needed, 1)
    else:
        for output in range(recipe.outputs):
            if recipe.action in (Action.MOVE, Action.SELECT):
                _move(s, slot, recipe, output)
            else:
                _make(s, recipe, output)


@inlined
def _any_flags(mask: int) -> int:
    return (STEERS if mask & ALL_LANES else 0) | (INGREDIENT if shift_in_zeros(mask, 32) else 0)


@inlined
def _in_every_lane(flags: int, lanes: int) -> int:
    return (lanes if flags & STEERS else 0) | (lanes << 32 if flags & INGREDIENT else 0)


@inlined
def _need(s: Slicer, part: Part, mask: int) -> None:
    masks = masks_of(s.warp, part.register)
    for byte in range(part.byte, part.byte + part.size):
        masks[byte] |= mask


@inlined
def _makes_nodes(s: Slicer, lanes: int, operands: int) -> None:
    s.warp.deciding |= lanes
    s.size += count_bits(lanes) * (NODE_BYTES + operands * OPERAND_BYTES)


@inlined
def _copy(warp: LiveWarp, target: int, source: int, lanes: int) -> int:
    targets = masks_of(warp, target)
    sources = masks_of(warp, source)
    needed = 0
    for byte in range(4 << (target & 1)):
        mask = targets[byte] & for_both_reasons(lanes)
        targets[byte] ^= mask
        sources[byte] |= mask
        needed |= mask
    return lanes_in(needed)


@inlined
def _take_outputs(s: Slicer, recipe: Recipe, lanes: int) -> int:
    """Move the masks of an event's outputs to `s.taken`, since no earlier event can have made them."""
    both = for_both_reasons(lanes)
    deciding = lanes & s.warp.deciding if recipe.decides else 0
    needed = deciding
    for output in range(recipe.outputs):
        part = part_of(recipe, 0, output, 0)
        masks = masks_of(s.warp, part.register)
        for byte in range(part.byte, part.byte + part.size + part.padding):
            needed |= masks[byte] & both
    for output in range(recipe.outputs if needed else 0):
        part = part_of(recipe, 0, output, 0)
        masks = masks_of(s.warp, part.register)
        for byte in range(8):
            s.taken[8 * output + byte] = 0
        for byte in range(part.size + part.padding):
            s.taken[8 * output + min(byte, part.size - 1)] |= masks[part.byte + byte] & both | deciding
            masks[part.byte + byte] &= ~both
    return lanes_in(needed)


@inlined
def _publish(s: Slicer, slot: Slot, output: int) -> None:
    for byte in range(part_of(slot.recipe, 0, output, 0).size):
        change(s.plan, slot.needed_bytes, 8 * output + byte, lanes_in(s.taken[8 * output + byte]))


@inlined
def _whole_output(s: Slicer, output: int) -> int:
    mask = 0
    for byte in range(8):
        mask |= s.taken[8 * output + byte]
    return mask


@inlined
def _make(s: Slicer, recipe: Recipe, output: int) -> None:
    mask = _whole_output(s, output)
    inputs = recipe.inputs if recipe.role == Role.COMPUTED else 0
    _makes_nodes(s, lanes_in(mask), inputs)
    if not recipe.lane_stride:
        for position in range(1, 1 + inputs):
            _need(s, part_of(recipe, 0, output, position), mask)
        return
    for lane in set_bits(lanes_in(mask)):
        for position in range(1, 1 + inputs):
            source = part_of(recipe, lane, output, position)
            _need(s, source, mask_with(flags_in(mask, lane), lane_of(source, lane)))


@inlined
def _move(s: Slicer, slot: Slot, recipe: Recipe, output: int) -> None:
    lanes = lanes_in(_whole_output(s, output))
    if part_of(recipe, 0, output, 0).name or recipe.action == Action.SELECT:
        _makes_nodes(s, lanes, 1)
    if recipe.action == Action.SELECT:
        _pass_back(s, recipe.parts[1], output, slot.facts[Fact.CHOSEN])
        _pass_back(s, recipe.parts[2], output, ALL_LANES & ~slot.facts[Fact.CHOSEN])
    elif not recipe.lane_stride:
        _pass_back(s, part_of(recipe, 0, output, 1), output, lanes)
    else:
        for lane in set_bits(lanes):
            source = part_of(recipe, lane, output, 1)
            masks = masks_of(s.warp, source.register)
            for byte in range(source.size):
                flags = flags_in(s.taken[8 * output + byte], lane)
                masks[source.byte + byte] |= mask_with(flags, lane_of(source, lane))


@inlined
def _pass_back(s: Slicer, source: Part, output: int, lanes: int) -> None:
    masks = masks_of(s.warp, source.register)
    for byte in range(source.size):
        masks[source.byte + byte] |= s.taken[8 * output + byte] & for_both_reasons(lanes)


@inlined
def _shuffle(s: Slicer, slot: Slot, needed: int) -> None:
    _makes_nodes(s, needed, 1)
    for lane in set_bits(needed):
        for byte in range(4 if slot.pattern[lane] != ABSENT else 0):
            s.warp.offered[byte] |= mask_with(flags_in(s.taken[byte], lane), slot.pattern[lane])


@native
def _offer(s: Slicer, source: Part, lanes: int) -> int:
    needed = 0
    for byte in range(8):
        mask = s.warp.offered[byte] & for_both_reasons(lanes)
        s.warp.offered[byte] ^= mask
        needed |= mask
        if byte < source.size:
            masks_of(s.warp, source.register)[byte] |= mask
    return lanes_in(needed)


@native
def _tally(s: Slicer, register: int, lanes: int) -> int:
    masks = masks_of(s.warp, register)
    needed = lanes & s.warp.deciding
    for byte in range(4):
        needed |= masks[byte] & for_both_reasons(lanes)
        masks[byte] &= ~for_both_reasons(lanes)
    s.block.votes |= _any_flags(needed)
    _makes_nodes(s, lanes_in(needed), 1)
    return lanes_in(needed)


@native
def _forget(s: Slicer, op: Op, lanes: int) -> int:
    needed = 0
    for lane in set_bits(lanes if s.warp.has_locals else 0):
        flags = at(Array[Byte], address_of(s.warp) + s.local_start + op.offset + lane * op.width)
        for byte in range(op.width):
            needed |= (flags[byte] != 0) << lane
            flags[byte] = 0
    return needed


@inlined
def _accessed(s: Slicer, recipe: Recipe, lanes: int) -> int:
    if lanes and recipe.follows_pointer:
        pointer = recipe.op.operands[recipe.op.results]
        for byte in range(4 << (pointer & 1)):
            masks_of(s.warp, pointer)[byte] |= lanes
    s.warp.deciding |= lanes
    return lanes


@inlined
def _count_bytes_moved(s: Slicer, size: int) -> None:
    """Most numbers have four bytes."""
    s.size += size * ((NODE_BYTES + OPERAND_BYTES) // 4)


@inlined
def _load(s: Slicer, slot: Slot, recipe: Recipe, needed: int) -> None:
    width = recipe.op.width
    size = access_size(recipe.op)
    for lane in set_bits(needed & slot.facts[Fact.CHOSEN]):
        address = slot.base + slot.pattern[lane]
        flags = flags_at(s, address, size, lane)
        if not flags:
            continue
        note_live(s, address, size)
        count = 0
        for output in range(recipe.outputs):
            for byte in range(width):
                found = flags_in(s.taken[8 * output + byte], lane)
                # What an input is an ingredient of says more than what the same load steers.
                flags[output * width + byte] |= min(found, INGREDIENT)
                count += found != 0
        _count_bytes_moved(s, count)


@native
def _store(s: Slicer, slot: Slot, recipe: Recipe) -> int:
    width = recipe.op.width
    size = access_size(recipe.op)
    needed = 0
    # Where lanes store to one address the last of them wins, so this goes from the last lane to the first.
    for turn in range(32):
        lane = 31 - turn
        address = slot.base + slot.pattern[lane]
        if not (slot.facts[Fact.CHOSEN] >> lane) & 1 or not may_be_live(s, address):
            continue
        flags = flags_at(s, address, size, lane)
        count = 0
        for byte in range(size if flags else 0):
            count += flags[byte] != 0
        if not count:
            continue
        if not needed:
            fill_bytes(address_of(s.taken), 0, 64 * recipe.outputs)
        needed |= 1 << lane
        s.window.is_stored = True
        _count_bytes_moved(s, count)
        for output in range(recipe.outputs):
            for byte in range(width):
                s.taken[8 * output + byte] |= mask_with(flags[output * width + byte], lane)
                flags[output * width + byte] = 0
    for output in range(recipe.outputs if needed else 0):
        _publish(s, slot, output)
        _pass_back(s, recipe.parts[output], output, needed)
    return needed


@native
def _atomic(s: Slicer, slot: Slot, recipe: Recipe, lanes: int) -> int:
    op = recipe.op
    needed = 0
    for turn in range(32):
        lane = 31 - turn
        if not (lanes >> lane) & 1:
            continue
        results = masks_of(s.warp, op.operands[0])
        for byte in range(8):
            s.taken[byte] = 0
        for byte in range(4 << (op.operands[0] & 1) if op.results else 0):
            s.taken[min(byte, op.width - 1)] |= flags_in(results[byte], lane)
            results[byte] &= ~for_both_reasons(1 << lane)
        found = _whole_output(s, 0)
        address = slot.base + slot.pattern[lane]
        flags = flags_at(s, address, op.width, lane)
        if flags and (slot.facts[Fact.CHOSEN] >> lane) & 1:
            found |= _update(s, slot, recipe, flags, lane)
            for byte in range(op.width if found else 0):
                flags[byte] |= s.taken[byte]
            if found:
                note_live(s, address, op.width)
                s.window.is_stored = True
        needed |= (found != 0) << lane
    s.size += count_bits(needed) * 3 * (NODE_BYTES + OPERAND_BYTES)
    return needed


@inlined
def _update(s: Slicer, slot: Slot, recipe: Recipe, flags: Array[Byte], lane: int) -> int:
    """Follow what one lane of an atomic left in memory. Returns the flags that this had."""
    op = recipe.op
    if is_swap(op) and not (slot.facts[Fact.SWAPPED] >> lane) & 1:
        return 0
    replaces = op.mode == Mode.EXCH or is_swap(op)
    all_found = 0
    for output in range(recipe.outputs):
        part = recipe.parts[output]
        found = 0
        for byte in range(part.byte, part.byte + part.size):
            found |= flags[byte]
        for byte in range(part.byte, part.byte + part.size):
            flags[byte] = 0 if replaces else found
        _need(s, part, mask_with(found, lane))
        all_found |= found
    return all_found
