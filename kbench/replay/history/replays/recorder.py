"""The observer of the second replay, which makes a node for each value in the slice.

This file follows values through registers, and `transfers` through memory. References outside the slice are
stale, and nothing in the slice reads them.
"""

from kbench.emulator.machine.cells import peek
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, Word, address_of
from kbench.emulator.native.primitives import call_address, fill_bytes, set_bits
from kbench.emulator.state.clusters import peer
from kbench.emulator.state.code import Op
from kbench.emulator.state.lanes import increment_words
from kbench.emulator.state.registers import read
from kbench.emulator.state.structs import Machine
from kbench.replay.history.graph import (
    Graph,
    Meaning,
    add_node,
    bytes_of,
    bytes_used,
    gather,
    gather_reference,
    place_node,
    refer,
    shifted,
)
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.history.plans import Action, Part, Recipe, lane_of, part_of
from kbench.replay.history.replays.events import Phase, Slot, needed_bytes, needed_lanes
from kbench.replay.history.replays.journal import undo_after
from kbench.replay.history.replays.state import (
    BlockNotes,
    Recorder,
    clear_references,
    copy_references,
    drop_unneeded,
    gather_part,
    notes_on_warp,
    offset_in_file,
    references_in,
    turn_to,
    value_in,
)
from kbench.replay.history.replays.tracer import ABSENT, source_lane
from kbench.replay.history.replays.transfers import label, record_access
from kbench.replay.numbers import Format


@native
def record(r: Recorder, m: Machine, op: Op, slot: Slot, lanes: int) -> None:
    undo_after(r.plan, -r.timeline.time)
    if slot.needed[0]:
        _record(r, m, op, slot, slot.needed[0])


@out_of_line
def _record(r: Recorder, m: Machine, op: Op, slot: Slot, lanes: int) -> None:
    notes = r.blocks[m.resident_turn]
    if notes.block != m.block.index:
        for rank in range(m.cluster_size):
            _begin_block(r, m, r.blocks[m.resident_turn - m.block.rank + rank], peer(m, rank).index)
    r.warp = notes_on_warp(r, m)
    recipe = slot.recipe
    if recipe.action == Action.COPY and slot.phase == Phase.DO:
        _copy(r, op.operands[0], op.operands[1], lanes)
        return
    if slot.block != m.block.index:
        slot.block = m.block.index
        fill_bytes(address_of(slot.runs), 0, 4 * 32)
    increment_words(slot.runs, lanes)
    r.slot = slot
    r.graph.block = m.block.index
    r.graph.site = slot.site
    r.graph.moment = m.block.work
    r.timeline.awaits_results = True
    if not r.graph.meanings[slot.site].line:
        _note_meaning(r, m, r.graph.meanings[slot.site], recipe, lanes)
    if slot.phase == Phase.TALLY:
        _tally(r, m, notes, recipe.tally, lanes)
    elif slot.phase == Phase.OFFER:
        for lane in set_bits(lanes):
            _stage(r, recipe.parts[1], lane, shifted(r.warp.offered, 8 * lane))
    else:
        _act(r, m, op, recipe, lanes)


@inlined
def _act(r: Recorder, m: Machine, op: Op, recipe: Recipe, lanes: int) -> None:
    if recipe.action in (Action.MOVE, Action.SELECT):
        _move(r, m, recipe)
    elif recipe.action in (Action.MAKE, Action.LEAVE):
        _make(r, m, recipe)
    elif recipe.action == Action.ACCESS:
        record_access(r, m, op, recipe, lanes)
    elif recipe.action == Action.FORGET:
        for lane in set_bits(lanes):
            clear_references(shifted(r.warp.registers, r.local_start + op.offset + lane * op.width), op.width)
    elif recipe.action == Action.SHUFFLE:
        _shuffle(r, m, op, recipe, lanes)
    elif recipe.action == Action.COMBINE:
        _combine(r, m, recipe)
    elif recipe.action == Action.VOTE:
        _vote(r, m, recipe.parts[1], lanes)


@native
def _note_meaning(r: Recorder, m: Machine, meaning: Meaning, recipe: Recipe, lanes: int) -> None:
    meaning.launch = m.launch
    meaning.rule = recipe.rule
    meaning.clamp = recipe.clamp
    meaning.accuracy = recipe.accuracy
    index = 0
    while not m.warp.paths[index].lanes & lanes:
        index += 1
    # Library code counts as the line that called it.
    context = m.contexts[m.warp.paths[index].context]
    line = recipe.line
    while not line and context.depth:
        line = r.timeline.recipes[context.call_pc].line
        context = m.contexts[context.parent]
    meaning.line = line if line else r.graph.site


@native
def finish(r: Recorder) -> None:
    """Read the values that the last op computed. Between two ops is also the time to collect."""
    g = r.graph
    for index in range(r.unfilled, g.node_count):
        node = g.nodes[index]
        if node.role == Role.COMPUTED:
            node.bits = peek(node.address, node.size)
            node.address = 0
    if bytes_used(g) > g.collect_at:
        call_address(r.collect, g, r.timeline.time <= r.whole_from)
    r.unfilled = g.node_count


@native
def _begin_block(r: Recorder, m: Machine, notes: BlockNotes, block: int) -> None:
    """Registers need no clearing, as none is read before it is written or marked as unset."""
    notes.block = block
    references = notes.shadow.references
    notes.shadow.high = 1 + m.shared_size + m.warp_count * r.warp_length
    clear_references(references, 1 + m.shared_size)
    for warp in range(m.warp_count):
        clear_references(shifted(references, 1 + m.shared_size + warp * r.warp_length), 32)


@inlined
def _copy(r: Recorder, target: int, source: int, lanes: int) -> None:
    targets = references_in(r, target, 0)
    sources = references_in(r, source, 0)
    for lane in set_bits(lanes):
        start = lane << (2 + (target & 1))
        copy_references(shifted(targets, start), shifted(sources, start), 4)
        if target & 1:
            copy_references(shifted(targets, start + 4), shifted(sources, start + 4), 4)


@inlined
def _staged(r: Recorder, lane: int, output: int) -> Array[Word]:
    """Results wait here until all inputs are read, since an op may overwrite its own."""
    return shifted(r.staged, 8 * (32 * output + lane))


@inlined
def _lanes_of_output(r: Recorder, output: int) -> int:
    return needed_lanes(r.slot, output, part_of(r.slot.recipe, 0, output, 0).size)


@native
def _commit(r: Recorder, recipe: Recipe) -> None:
    for output in range(recipe.outputs):
        part = part_of(recipe, 0, output, 0)
        for lane in set_bits(_lanes_of_output(r, output)):
            target = shifted(references_in(r, part.register, lane), part.byte)
            copy_references(target, _staged(r, lane, output), part.size)
            clear_references(shifted(target, part.size), part.padding)


@inlined
def _stage(r: Recorder, part: Part, lane: int, staged: Array[Word]) -> None:
    copy_references(staged, shifted(references_in(r, part.register, lane), part.byte), part.size)


@native
def _move(r: Recorder, m: Machine, recipe: Recipe) -> None:
    for output in range(recipe.outputs):
        name = part_of(recipe, 0, output, 0).name
        for lane in set_bits(_lanes_of_output(r, output)):
            passes_second = recipe.action == Action.SELECT and not value_in(m, part_of(recipe, 0, 0, 3), lane)
            source = part_of(recipe, lane, output, 1 + passes_second)
            staged = _staged(r, lane, output)
            _stage(r, source, lane_of(source, lane), staged)
            if name or recipe.action == Action.SELECT:
                drop_unneeded(staged, source.size, needed_bytes(r.slot, output, source.size, lane))
            is_literal = (
                recipe.action == Action.SELECT and staged[0] < 8 and r.slot.needed_bytes[0] >> lane & 1
            )
            if (name and r.graph.nodes[staged[0] >> 3].name != name) or is_literal:
                turn_to(r, m, lane)
                bits = value_in(m, source, lane_of(source, lane))
                label(r.graph, staged, bits, source.size, Role.ASSIGNED, name)
    _commit(r, recipe)


@native
def _make(r: Recorder, m: Machine, recipe: Recipe) -> None:
    for output in range(recipe.outputs):
        for lane in set_bits(_lanes_of_output(r, output)):
            turn_to(r, m, lane)
            for position in range(1, 1 + recipe.inputs):
                source = part_of(recipe, lane, output, position)
                gather_part(r, m, source, lane_of(source, lane))
            _add_result(r, m, recipe, output, lane)
    _commit(r, recipe)


@inlined
def _add_result(r: Recorder, m: Machine, recipe: Recipe, output: int, lane: int) -> None:
    g = r.graph
    part = part_of(recipe, 0, output, 0)
    # Nothing is computed for a leaf: its value is its one input's, if it has any.
    bits = g.gathered[0].bits if g.gathered_count else -1
    if recipe.role != Role.COMPUTED:
        g.gathered_count = 0
    index = add_node(g, recipe.role, bits, part.size, part.format, 0)
    node = g.nodes[index]
    node.name = part.name
    node.traits |= recipe.traits
    if recipe.role == Role.COMPUTED:
        node.address = m.warp.registers + offset_in_file(part.register, lane) + part.byte
    elif recipe.role == Role.UNSET:
        node.address = part.register
    if recipe.decides and node.traits & Trait.FROM_MEMORY:
        r.warp.decisions[lane] = 8 * index
    refer(_staged(r, lane, output), index, part.size)


@inlined
def _offered_by(r: Recorder, m: Machine, lane: int) -> Part:
    """The lanes of a shuffle or a vote may have come to different instructions."""
    return r.timeline.recipes[m.warp.paths[m.lane_paths[lane]].pc].parts[1]


@native
def _shuffle(r: Recorder, m: Machine, op: Op, recipe: Recipe, lanes: int) -> None:
    g = r.graph
    for lane in set_bits(lanes):
        clear_references(_staged(r, lane, 1), 1)
    for lane in set_bits(_lanes_of_output(r, 0)):
        turn_to(r, m, lane)
        source = source_lane(m, op, lane, r.timeline.members)
        staged = _staged(r, lane, 0)
        first_new = g.node_count
        if source == ABSENT:
            place_node(g, staged, -1, 4, Role.UNSET, Format.UNSIGNED, 0).traits = Trait.VARIES
        else:
            copy_references(staged, shifted(r.warp.offered, 8 * source), 4)
            drop_unneeded(staged, 4, needed_bytes(r.slot, 0, 4, lane))
            bits = value_in(m, _offered_by(r, m, source), source)
            label(g, staged, bits, 4, Role.SHUFFLED, recipe.parts[0].name)
        # The other lane may have chosen it by data, of which this lane's decisions know nothing.
        for index in range(first_new, g.node_count):
            g.nodes[index].traits |= Trait.FROM_MEMORY
    _commit(r, recipe)


@inlined
def _pooled(g: Graph) -> int:
    """A reference to one node for all that has been gathered."""
    index = add_node(g, Role.MIXED, 0, 4, Format.UNSIGNED, 0)
    g.nodes[index].traits = Trait.VARIES | Trait.FROM_MEMORY
    return 8 * index


@native
def _combine(r: Recorder, m: Machine, recipe: Recipe) -> None:
    g = r.graph
    for lane in set_bits(r.timeline.members):
        turn_to(r, m, lane)
        part = _offered_by(r, m, lane)
        gather(g, shifted(r.warp.offered, 8 * lane), value_in(m, part, lane), part.size, part.format)
    everyone = _pooled(g)
    for output in range(recipe.outputs):
        for lane in set_bits(_lanes_of_output(r, output)):
            turn_to(r, m, lane)
            gather_reference(g, everyone, 0, 4, Format.UNSIGNED)
            _add_result(r, m, recipe, output, lane)
    _commit(r, recipe)


@native
def _vote(r: Recorder, m: Machine, predicate: Part, lanes: int) -> None:
    votes = r.blocks[m.resident_turn].shadow.references
    gather_reference(r.graph, votes[0], 0, 4, Format.UNSIGNED)
    for lane in set_bits(lanes):
        turn_to(r, m, lane)
        gather_part(r, m, predicate, lane)
    votes[0] = _pooled(r.graph)


@native
def _tally(r: Recorder, m: Machine, notes: BlockNotes, register: int, lanes: int) -> None:
    for lane in set_bits(lanes):
        turn_to(r, m, lane)
        gather_reference(r.graph, notes.shadow.references[0], 0, 4, Format.UNSIGNED)
        bits = bytes_of(read(m.warp.registers, register, lane), 0, 4)
        references = references_in(r, register, lane)
        place_node(r.graph, references, bits, 4, Role.MIXED, Format.UNSIGNED, 0)
        r.warp.decisions[lane] = references[0]
