"""Reads one statement out of a thread's log: the values that it took, and its addresses and conditions."""

from enum import Enum, auto
from typing import NamedTuple

from kbench.emulator.device.sites import user_lines
from kbench.emulator.isa.semantics import Flow
from kbench.emulator.lowering.steps import Step, literal_in
from kbench.emulator.state.code import Flag, Kind
from kbench.replay.history.logs.control import Way, control_of
from kbench.replay.history.logs.log import Log, Operand
from kbench.replay.history.logs.logger import THREAD_BITS
from kbench.replay.history.parts import scalars_in
from kbench.replay.history.relevance import ACCESSES, is_field
from kbench.replay.naming import spot
from kbench.replay.numbers import Scalar
from kbench.replay.variables import mentions, text_at


class Form(Enum):
    RESULT = auto()
    GIVEN = auto()
    """A parameter, a special register or a literal."""
    FETCHED = auto()
    """What a load or a shuffle brought. `senders` looks for where that came from."""
    SENT = auto()
    """What a store or a shuffle was given."""
    ADDRESS = auto()
    """Of an access, or the lane that a shuffle takes from."""
    CONDITION = auto()


class Item(NamedTuple):
    form: Form
    operand: Operand
    read_as: Scalar | None = None
    """The type that the op which took this value stated for it."""


def is_choice(step: Step) -> bool:
    return step.name.startswith("selp")


def _compares(step: Step) -> bool:
    """Not so the tests within an instruction that the emulator expands, such as `cp.async`."""
    return step.instruction.opcode.startswith("setp") and not step.flags & Flag.BUILT_IN


def is_copy(step: Step) -> bool:
    return bool(step.semantics and step.semantics.flow == Flow.COPY)


def scalar_read_by(step: Step) -> Scalar | None:
    return next(reversed(scalars_in(step.name)), None)


def condition_of(log: Log, entry: int) -> Item:
    return Item(Form.CONDITION, log.reads(entry)[-1])


def passed_over(condition: Item) -> Item | None:
    """The value that a choice did not take, such as the loser of an argmax."""
    log, entry, _ = condition.operand
    if condition.form != Form.CONDITION or not is_choice(log.step(entry)):
        return None
    read = log.reads(entry)[1 if condition.operand.field("bits") else 0]
    read_as = condition.read_as or scalar_read_by(log.step(entry))
    return Item(Form.RESULT, read.giver, read_as) if read.giver else Item(Form.GIVEN, read, read_as)


def is_bound(log: Log, entry: int) -> bool:
    return control_of(log.routine(entry)).ends_loop(Way(log.index(entry), log.has_run(entry)))


def senders(fetched: Operand) -> list[Operand]:
    """There are none for global memory. Those in another thread cost a replay."""
    log, entry, position = fetched
    step, address = log.step(entry), log.entries["address"].item(entry)
    if step.kind == Kind.SHUFFLE:
        other = log.of_thread(address)
        offer = other.at_moment(log.entries["moment"].item(entry), Kind.SHUFFLE)
        return other.reads(offer)[:1] if offer else []
    found = []
    for end, stamp in enumerate(fetched.field("stores")):
        moment, thread = divmod(stamp, 1 << THREAD_BITS)
        if thread and (store := (other := log.of_thread(thread - 1)).at_moment(moment, Kind.STORE)):
            byte = address + (position + end) * step.width - end - other.entries["address"].item(store)
            found.append(other.reads(store)[1 + byte // other.step(store).width])
    return list(dict.fromkeys(found))


class Reading:
    """A statement reaches back as far as a variable, another line, or the pass before."""

    def __init__(self, item: Item) -> None:
        self._item, (self._log, self._head, _) = item, item.operand
        self._frames = self._log.place(self._head).frames
        self.values: dict[Item, None] = {}
        self.reasons: dict[Item, None] = {}
        """Its own addresses and conditions, and the branches that skipped a write to what it reads."""
        self.comparisons: list[int] = []
        self._seen, self._sites = set[Operand](), dict[int, int]()
        self._pending: list[Operand] = []
        self._types: dict[int, Scalar | None] = {self._head: item.read_as}
        """For each entry that only passes a value on, the type with which that was read in the end."""
        if item.form in (Form.RESULT, Form.FETCHED):
            self._take_in(item.operand)
        elif item.form != Form.GIVEN:
            self._pending.append(item.operand)
        if item.form == Form.SENT and self._log.step(self._head).kind in ACCESSES:
            self._note_access(self._head)
        while self._pending:
            self._follow(self._pending.pop())

    def _follow(self, read: Operand) -> None:
        log, giver = self._log, read.giver
        step = log.step(read.entry)
        register = (*step.results, *step.reads)[read.position]
        passes_on = step.kind != Kind.COMPUTE or is_copy(step) or is_choice(step)
        read_as = self._types.get(read.entry) if passes_on else scalar_read_by(step)
        if giver is None:
            if literal_in(register) is None or _compares(step):
                self.values[Item(Form.GIVEN, read, read_as)] = None
            return
        routine = log.routine(read.entry)
        if not register.pinned and not routine.is_library:
            for way in control_of(routine).ways_past_writes(register):
                self._note_branches(log.going(read.entry, way, giver.entry, read.entry))
        if giver in self._seen or is_field(log.step(giver.entry)):
            return
        self._seen.add(giver)
        if self._begins_another(giver, step):
            self.values[Item(Form.RESULT, giver, read_as)] = None
        else:
            self._types[giver.entry] = read_as
            self._take_in(giver)

    def _begins_another(self, result: Operand, reader: Step) -> bool:
        log, entry, _ = result
        step, place = log.step(entry), log.place(entry)
        is_parameter = is_copy(step) and step.sources[0] in log.loaded.program.uniforms.parameters.values()
        if not is_parameter and log.variable(result):
            return True
        is_fetched = step.kind in (Kind.LOAD, Kind.SHUFFLE) and log.has_run(entry)
        if is_copy(step) or log.routine(entry).is_library or (is_fetched and not step.guard):
            return False
        repeats = self._sites.get(log.site(entry), entry) != entry
        return place.frames != self._frames or repeats or (_compares(reader) and not is_fetched)

    def _take_in(self, result: Operand) -> None:
        log, entry, _ = result
        step, reads = log.step(entry), log.reads(entry)
        is_users = not log.routine(entry).is_library
        self._sites[log.site(entry)] = entry
        if entry != self._head and is_users and log.place(entry).frames == self._frames:
            # Such as those of `c ? a : b` and `a && b`.
            self._note_branches([each for each in log.branches_around(entry) if self._is_on_line(each)])
        if step.kind in ACCESSES:
            self._note_access(entry)
        elif step.guard and is_users:
            self.reasons[condition_of(log, entry)] = None
        if not log.has_run(entry):
            self._pending.append(result)
        elif step.kind in (*ACCESSES, Kind.SHUFFLE):
            self._fetch(result)
        elif (
            is_choice(step)
            and self._item.form == Form.CONDITION
            and None not in map(literal_in, step.sources[:2])
        ):
            self._pending.append(reads[2])  # It only turns a truth value into a number.
        elif is_choice(step):
            self._pending.append(reads[0 if reads[2].field("bits") else 1])
            if is_users:
                self.reasons[Item(Form.CONDITION, reads[2], self._types.get(entry))] = None
        elif step.kind == Kind.COMPUTE:
            self.comparisons += [entry] * (_compares(step) and is_users)
            self._pending += reversed(reads[: len(step.sources)])
        elif step.kind == Kind.ABSORB:
            self._pending.append(result)
        elif step.kind in (Kind.VOTE, Kind.MATCH, Kind.REDUCE):
            self._pending.append(reads[0])

    def _is_on_line(self, branch: int) -> bool:
        return self._log.place(branch).frames == self._frames and not is_bound(self._log, branch)

    def _is_first_half(self, branch: int) -> bool:
        """Of a condition such as `a && b`: on its line, and in the same pass of the same loop."""
        log, head = self._log, self._head
        if not self._is_on_line(branch) or log.routine(branch) is not log.routine(head):
            return False
        runs, loops_around = log.runs_of(log.site(head)), control_of(log.routine(head)).loops_around
        is_in_pass = runs[runs < head].max(initial=0) < branch < head
        return bool(is_in_pass) and loops_around(log.index(branch)) == loops_around(log.index(head))

    def _note_branches(self, branches: list[int]) -> None:
        for branch in branches:
            condition = condition_of(self._log, branch)
            if self._item.form == Form.CONDITION and self._is_first_half(branch):
                if condition.operand not in self._seen:
                    self._seen.add(condition.operand)
                    self._pending.append(condition.operand)
            else:
                self.reasons[condition] = None

    def _note_access(self, entry: int) -> None:
        log = self._log
        if log.is_users_access(entry):
            if (pointer := log.reads(entry)[0]).giver:
                self.reasons[Item(Form.ADDRESS, pointer)] = None
            # The emulator gives an atomic a guard of its own, which tells the memory spaces apart.
            if (step := log.step(entry)).guard and (step.instruction.guard or step.kind != Kind.ATOMIC):
                self.reasons[condition_of(log, entry)] = None

    def _fetch(self, result: Operand) -> None:
        log, entry, _ = result
        if log.step(entry).kind == Kind.SHUFFLE:
            if not log.place(entry).manages_threads:
                self.reasons[Item(Form.ADDRESS, log.reads(entry)[1])] = None
        elif log.is_users_access(entry):
            self._note_skipped_stores(result)
        elif all(stamp % (1 << THREAD_BITS) == log.thread + 1 for stamp in result.field("stores")):
            self._pending += (sent := senders(result))
            self._types |= {each.entry: self._types.get(entry) for each in sent}
            return
        if self._item[:2] != (Form.FETCHED, result):
            self.values[Item(Form.FETCHED, result, self._types.get(entry))] = None

    def _note_skipped_stores(self, loaded: Operand) -> None:
        """A store that did not run has no address, so it is known by the array's name on its line."""
        log, entry, _ = loaded
        stamp, routine = min(loaded.field("stores")), log.routine(entry)
        if not stamp or routine.is_library or not (area := log.area_at(log.entries["address"].item(entry))):
            return
        program, array = log.loaded.program, spot(log.loaded, area, 0).array
        stores = [
            index
            for index, step in enumerate(routine.steps)
            if step.kind == Kind.STORE
            and any(
                mentions(text_at(program.ptx, at), array) for at in user_lines(program, routine.start + index)
            )
        ]
        since = int(log.entries["moment"].searchsorted(stamp >> THREAD_BITS, "right"))
        for way in control_of(routine).ways_past(stores):
            self._note_branches(log.going(entry, way, since, entry))
