"""Finds the statements of a history in the logs of their threads, to say why they ran as they did."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import filterfalse

import numpy as np

from kbench.core.findings import Origin
from kbench.emulator.device.sites import user_lines
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import literal_in
from kbench.emulator.state.code import Kind
from kbench.replay.history.history import IN_MEMORY, History
from kbench.replay.history.logs.log import Logs, Operand
from kbench.replay.history.logs.logger import RESULT_BITS
from kbench.replay.history.logs.reading import (
    Form,
    Item,
    Reading,
    condition_of,
    is_bound,
    is_choice,
    is_copy,
    senders,
)
from kbench.replay.history.nodes import Role
from kbench.replay.history.statements import Statements


def item_of(logs: Logs, history: History, node: int) -> Item | None:
    """None if the node's thread had by then done more than a log can hold."""
    log, entry = logs.entry_of(history, node)
    if not entry:
        return None
    step = log.step(entry)
    offset = history.nodes["address"].item(node) - log.entries["address"].item(entry)
    index = (
        offset // step.width if history.roles.item(node) in IN_MEMORY and 0 <= offset < 64 * step.width else 0
    )
    if step.kind in (Kind.STORE, Kind.ATOMIC):
        return Item(Form.SENT, log.reads(entry)[min(1 + index, len(step.sources) - 1)])
    if not step.results:
        return Item(Form.GIVEN, Operand(log, entry, 0))
    result = Operand(log, entry, min(index, len(step.results) - 1))
    return Item(Form.RESULT, (history.is_constant(node) and _masked_load(result)) or result)


def _masked_load(result: Operand) -> Operand | None:
    """The load that would have replaced a value, had its mask been on."""
    log, entry, position = result
    firsts = log.entries["first_register"]
    for register in np.flatnonzero(log.registers["giver"] == (entry << RESULT_BITS) + position)[:1].tolist():
        load = int(firsts.searchsorted(register, "right")) - 1
        step, position = log.step(load), register - firsts.item(load)
        if step.kind == Kind.LOAD and position < len(step.results) and not log.has_run(load):
            return Operand(log, load, position)
    return None


def node_of(history: History, fetched: Operand) -> int:
    """The node that a load made of what a thread had stored, or 0 if the history has none."""
    log, entry, position = fetched
    address = log.entries["address"].item(entry) + position * log.step(entry).width
    is_alike = (history.nodes["address"] == address) & (history.moments == log.entries["moment"][entry])
    for node in np.flatnonzero(is_alike)[::-1].tolist():
        is_own = (history.place(node).launch, *history.author(node)) == (
            log.loaded.number,
            log.block,
            log.thread,
        )
        if is_own and history.roles.item(node) == Role.LOADED:
            return int(node)
    return 0


def reasons_for(item: Item, is_in_history: bool) -> list[Item]:
    """A statement's addresses, its conditions, those around it, and the loops that made what it reads.

    The tests that end its loops come after it, and may be made from it. Only a step of the history has them,
    so that no way through the steps goes round in a circle.
    """
    log, entry, _ = item.operand
    reading = Reading(item)
    found = sorted(reading.reasons, key=lambda each: (each.form != Form.ADDRESS, each.operand.entry))
    if is_in_history:
        found += _choices_on_the_way(reading)
    earlier_loops = [each for each in found if each.form == Form.CONDITION and is_bound(*each.operand[:2])]
    found = list(filterfalse(set(earlier_loops).__contains__, found))
    if item.form not in (Form.ADDRESS, Form.CONDITION):
        found += [
            condition_of(log, each) for each in log.branches_around(entry) if is_in_history or each < entry
        ]
    return list(dict.fromkeys([*found, *earlier_loops]))


def _choices_on_the_way(start: Reading) -> Iterator[Item]:
    """A history has no step for a choice that sets no variable, in whichever thread that was made."""
    pending, seen = [start], set[Item]()
    while pending:
        values = [value for value in pending.pop().values if value not in seen]
        seen.update(values)
        fetched = [
            value for value in values if value.form == Form.FETCHED and _is_compilers_own(value.operand)
        ]
        # A reduction fetches several values, and to follow them all would replay the block for every thread.
        sent = senders(fetched[0].operand) if len(fetched) == 1 else []
        for item in (*filter(_is_unnamed_choice, values), *(Item(Form.SENT, each) for each in sent)):
            if len((reading := Reading(item)).values) <= 1 or item.form == Form.RESULT:
                yield from (reason for reason in reading.reasons if reason.form == Form.CONDITION)
                pending.append(reading)


def _is_compilers_own(fetched: Operand) -> bool:
    log, entry, _ = fetched
    return log.place(entry).manages_threads and (
        log.step(entry).kind == Kind.SHUFFLE or not log.is_users_access(entry)
    )


def _is_unnamed_choice(item: Item) -> bool:
    log, entry, _ = item.operand
    return item.form == Form.RESULT and is_choice(log.step(entry)) and not log.variable(item.operand)


def may_be_masked(statements: Statements, head: int) -> bool:
    """What the history alone can tell, which spares most replays."""
    h, place = statements.history, statements.history.place(head)
    if h.is_constant(head):
        return True
    if h.roles.item(head) in IN_MEMORY or place.origin not in _lines_with_masks(place.loaded.program):
        return False
    inputs = (node for node in statements.ingredients(head) if h.roles.item(node) in IN_MEMORY)
    return all(h.place(node).frames != place.frames for node in inputs)


@lru_cache(maxsize=8)
def _lines_with_masks(program: LoweredKernel) -> set[Origin]:
    loads = (pc for pc, step in enumerate(program.steps) if step.kind == Kind.LOAD and step.guard)
    return {origin for pc in loads for origin in user_lines(program, pc)}


def is_masked(item: Item) -> bool:
    """Whether all of a statement's loads were masked off, or a condition on its line gave it a constant."""
    if item.form not in (Form.RESULT, Form.SENT):
        return False
    log, head, _ = item.operand
    reading, frames = Reading(item), log.place(head).frames
    own = [each for each in reading.reasons if log.place(each.operand.entry).frames == frames]
    if any(each.form == Form.FETCHED for each in reading.values):
        return False
    if any(each.form == Form.ADDRESS and not log.has_run(each.operand.entry) for each in own):
        return True
    value = item.operand if item.form == Form.RESULT else item.operand.giver
    return any(each.form == Form.CONDITION for each in own) and _is_literal(value)


def _is_literal(result: Operand | None) -> bool:
    while result:
        log, entry, _ = result
        step, reads = log.step(entry), log.reads(entry)
        if not (is_copy(step) or is_choice(step) or step.name.startswith("cvt")):
            return False
        chosen = int(is_choice(step) and not reads[2].field("bits"))
        if literal_in(step.sources[chosen]) is not None:
            return True
        result = reads[chosen].giver
    return False
