"""The device that a program sees: its memory, its streams, and the emulator behind its launches."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn
from weakref import WeakKeyDictionary

from kbench.capturing.binding import Bound, Snapshot, bind_call
from kbench.capturing.calls import Call, Tensor
from kbench.capturing.emulating import Emulator, Outcome, Repeats, emulated
from kbench.capturing.host_lines import called, host_line
from kbench.capturing.memory import AddressSpace, Allocation
from kbench.capturing.options import Options
from kbench.capturing.recording import Recording
from kbench.capturing.replacing import with_replacement
from kbench.capturing.sampling import sampled
from kbench.capturing.streams import Streams
from kbench.capturing.unset_values import Placed, carry_unset, loses_unset, report_reduced
from kbench.capturing.variables import Variables
from kbench.core import heap
from kbench.core.errors import Error, UnsupportedError
from kbench.core.findings import STOPPING_KINDS, Finding, Hint, Origin
from kbench.core.module import Module
from kbench.core.program import Operation, Program
from kbench.core.progress import reporting
from kbench.ptx.signatures import read_variable
from kbench.replay.effects import reached_variables


class BadAccess(Error):
    """A copy or a fill would have gone outside live memory, and was not done. It has its finding."""


class Fatal(Error):
    """A launch failed as no program can recover from on a GPU either. It has its finding."""


class Device:
    backend = "emulator"

    def __init__(self) -> None:
        self.memory = AddressSpace()
        self.streams = Streams(self.unchecked)
        self.recordings: list[Recording] = []
        """Of the captures that are open. Only the innermost sees what happens."""
        self.lock = threading.RLock()
        self.is_comparing = False
        """Whether the ops are within a test's comparison, which has a finding of its own if it fails."""
        self.heap_limit: int | None = None
        """What the program has asked for as cudaLimitMallocHeapSize."""
        self._variables: WeakKeyDictionary[object, Variables] = WeakKeyDictionary()
        self._repeats = Repeats()
        self._process = os.getpid()

    @property
    def recording(self) -> Recording:
        """A library that is patched for good goes on working between captures, but nothing is kept."""
        return self.recordings[-1] if self.recordings else Recording(Program(), Options())

    @property
    def options(self) -> Options:
        return self.recording.options

    @property
    def architecture(self) -> int | None:
        """The one that was asked for, by this capture or by one around it."""
        return next(filter(None, (each.options.architecture for each in reversed(self.recordings))), None)

    @contextmanager
    def recording_into(self, recording: Recording) -> Iterator[None]:
        self.streams.synchronize()  # Work from before has no place in this program.
        self.recordings.append(recording)
        try:
            yield
        finally:
            recording.close()
            self.recordings.remove(recording)

    def allocate(self, size: int, name: str, *, is_set: bool = False, origin: Origin | None = None) -> int:
        """Memory that `is_set` holds zeros."""
        with self.lock:
            allocation = self.memory.allocate(size, name, origin or host_line())
            if not is_set:
                allocation.unset_all()
            return allocation.address

    def adopt(
        self,
        address: int,
        size: int,
        name: str,
        *,
        is_set: bool = True,
        owner: object = None,
        stream: int = 0,
        origin: Origin | None = None,
    ) -> Allocation:
        """Take in memory that a library has allocated. It is forgotten when `owner` dies.

        `stream` is the one on which a pool has given it out.
        """
        with self.lock:
            known = self.memory.find(address)
            if known and not known.freed_at and address + size <= known.address + known.size and size:
                if is_set:
                    return known
                if (known.address, known.size) == (address, size):
                    known.name, known.origin = name, origin or host_line()
                    self._leave_unset(known, stream)
                    return known
            allocation = self.memory.adopt(address, size, name, origin or host_line(), owner)
            if not is_set:
                self._leave_unset(allocation, stream)
            return allocation

    def free(self, address: int, origin: Origin | None = None, name: str = "the free") -> None:
        """Raises BadAccess unless a live allocation starts at `address`."""
        with self.lock:
            origin, found = origin or host_line(), self.memory.find(address)
            if found is None or found.address != address:
                self._bad_access(
                    f"{name} gets the address {address:#x}, at which no allocation starts.", origin
                )
            if found.freed_at:
                self._bad_access(f"{name} gets memory that was freed before, by {found.freed_at}.", origin)
            self.memory.free(found, called(name, origin))

    def variable(self, module: Module, name: str) -> Allocation:
        """The memory of a `__device__` or `__constant__` variable, by its name in the PTX."""
        assert module.ptx is not None
        with self.lock:
            return self._variables_of(module).use(module.ptx, name)

    def copy(
        self, target: int, source: int, size: int, name: str, *, stream: int = 0, origin: Origin | None = None
    ) -> None:
        """Either address may be in the host's own memory."""
        with self.lock:
            origin = origin or host_line()
            self._require_inside(target, size, f"{name} writes", origin)
            self._require_inside(source, size, f"{name} reads", origin)
            ctypes.memmove(target, source, size)
            writes, reads = [Tensor.of_bytes(target, size)], [Tensor.of_bytes(source, size)]
            self.note(name, writes, reads, is_copy=True, stream=stream, origin=origin)

    def fill(
        self, target: int, byte: int, size: int, name: str, *, stream: int = 0, origin: Origin | None = None
    ) -> None:
        with self.lock:
            origin = origin or host_line()
            self._require_inside(target, size, f"{name} writes", origin)
            ctypes.memset(target, byte, size)
            self.note(name, [Tensor.of_bytes(target, size)], stream=stream, origin=origin)

    def note(
        self,
        name: str,
        writes: Sequence[Tensor],
        reads: Sequence[Tensor] = (),
        *,
        is_copy: bool = False,
        is_sum: bool = False,
        stream: int | None = 0,
        origin: Origin | None = None,
    ) -> None:
        """Log an op that a library has just done. Arrays outside the device's memory are passed over.

        With no `stream`, the caller knows better which bytes it touched, and tells `streams` itself.
        """
        with self.lock:
            targets, sources = self._placed(writes), self._placed(reads)
            if not (targets or sources):
                return
            recording, is_copy = self.recording, is_copy and bool(targets and sources)
            outputs, inputs = (tuple(view for _, view in placed) for placed in (targets, sources))
            operation = Operation(
                name, origin or host_line(), recording.launch_count, outputs, inputs, is_copy, is_sum
            )
            self._follow(operation, targets, sources, stream)

    def launch(self, call: Call) -> None:
        """Emulate and check a launch, and write its results back. Raises Error to stop the program."""
        with self.lock:
            recording = self.recording
            name = f"launch {recording.launch_count} of {call.module.name}"
            bound, outcome = self.emulate(call, name, Allocation.snapshot, emulated)
            if not call.is_trial:
                self._write_back(bound, outcome)
            self._record(bound, outcome, recording)
        if outcome.run.printed:
            print(outcome.run.printed, end="", file=sys.stdout, flush=True)
        fatal = next((finding for finding in outcome.run.findings if finding.kind in STOPPING_KINDS), None)
        if fatal or not outcome.has_finished:
            what = called(name, bound.call.origin)
            why = f"{what} did not finish: {fatal or 'it had faults at thousands of places.'}"
            recording.stop(why)
            raise Fatal(why)

    def emulate(self, call: Call, name: str, snapshot: Snapshot, emulator: Emulator) -> tuple[Bound, Outcome]:
        """Work out what a kernel does, within the limit on time. The program's memory stays as it is."""
        if os.getpid() != self._process:  # Its findings would be lost.
            self.refuse(f"{call.module.name} in a forked process", "Launch it in the main one.", call.origin)
        recording, started = self.recording, time.monotonic()
        call = replace(call, origin=call.origin or host_line())
        try:
            variables, budget = self._variables_of(call.module), recording.options.budget
            if (edited := with_replacement(call, recording.options)) is not call:
                call, self._variables[edited.module.ptx] = edited, variables
            self._limit_heap(call.module)
            bound = bind_call(call, recording.launch_count, self.memory, variables.in_use, budget, snapshot)
            bound = sampled(bound, recording.options) if emulator is emulated else bound
            return bound, self._outcome(bound, recording, started, emulator)
        except Error as error:
            recording.stop(why := f"{called(name, call.origin)}: {error}")
            raise (UnsupportedError if isinstance(error, UnsupportedError) else Error)(why) from None
        finally:
            recording.seconds += time.monotonic() - started

    def settle(self) -> None:
        """Bring the program's runs up to date. On the emulator they always are."""

    def refuse(self, what: str, cure: str = "", origin: Origin | None = None) -> NoReturn:
        """Stop the program at something that cannot be run. It fails even if it catches the error."""
        origin = origin or host_line()
        message = f"{f'{origin}: ' * bool(origin)}kbench cannot run {what}. {cure}".rstrip()
        self.recording.stop(message)
        raise UnsupportedError(message)

    def report(self, finding: Finding) -> None:
        self.recording.report(finding)

    def hint(self, hint: Hint) -> None:
        self.recording.hint(hint)

    def unchecked(self, sentence: str) -> None:
        self.recording.unchecked(sentence)

    def note_host_access(self) -> None:
        """The program has memory that the host can touch unseen while the device is still at work on it."""
        self.unchecked("whether the host waits for the GPU before it touches pinned or managed memory.")

    def _leave_unset(self, allocation: Allocation, stream: int) -> None:
        allocation.unset_all()

    def _follow(
        self, operation: Operation, targets: list[Placed], sources: list[Placed], stream: int | None
    ) -> None:
        written, read = ([allocation for allocation, _ in placed] for placed in (targets, sources))
        if (reduced := carry_unset(operation, targets, sources)) and not self.is_comparing:
            report_reduced(reduced, operation, self.recording)
        if (lost := loses_unset(operation, targets, sources)) and not self.is_comparing:
            self.unchecked(
                f"whether the results of {called(operation.name, operation.origin)} are initialised. "
                f"Part of its input, from {lost.unset_from}, is not, and kbench follows that only in floats."
            )
        self.recording.note(operation, written, read)
        for finding in () if stream is None else self.streams.operated(stream, operation, written, read):
            self.recording.report(finding)

    def _outcome(self, bound: Bound, recording: Recording, started: float, emulator: Emulator) -> Outcome:
        limit = recording.options.seconds
        with reporting(bound.call.module.name, recording.options.progress) as show:

            def progress(share: float) -> None:
                show(share)
                if recording.seconds + time.monotonic() - started > limit:
                    raise Error(
                        f"the emulator has used up its {limit:g} seconds. Give the program smaller sizes or "
                        "fewer repeats, or allow more with --seconds (seconds= in Python)."
                    )

            progress(0.0)
            return self._repeats.outcome(bound, progress, emulator)

    def _write_back(self, bound: Bound, outcome: Outcome) -> None:
        for number, buffer in outcome.effects.buffers.items():
            bound.allocations[number].write_back(buffer, bound.allocations)
        for name, buffer in outcome.effects.variables.items():
            if name == heap.NAME:
                self._variables_of(bound.call.module).renew_heap(buffer.size)
            self.variable(bound.call.module, name).write_back(buffer, bound.allocations)
        for number in outcome.read_unset:  # The next kernel that reads them has no fault of its own.
            bound.allocations[number].unset = None

    def _variables_of(self, module: Module) -> Variables:
        return self._variables.setdefault(module.ptx, Variables(self.memory))

    def _limit_heap(self, module: Module) -> None:
        assert module.ptx is not None
        if self.heap_limit is None or heap.NAME in self._variables_of(module).in_use:
            return
        if read_variable(module.ptx, heap.NAME, heap.NAME):
            empty = self._variables_of(module).renew_heap(heap.FIRST_ENTRY)
            empty.data[:] = list(bytes(heap.Header(self.heap_limit)))

    def _record(self, bound: Bound, outcome: Outcome, recording: Recording) -> None:
        run, variables = outcome.run, self._variables_of(bound.call.module)
        is_chosen = recording.options.chooses(bound.call.module.name, recording.launch_count)
        (recording.add if is_chosen else recording.leave_out)(run, bound.allocations, bound.call.is_trial)
        recording.launch_count += 1
        reached = {variables.place_of(each.name, each.size): each for each in reached_variables(run.job)}
        written = {place for place, each in reached.items() if each.name in outcome.effects.variables}
        for finding in self.streams.launched(
            bound.call.stream, run, bound.allocations, None, reached, written
        ):
            recording.report(finding)

    def _placed(self, tensors: Iterable[Tensor]) -> list[Placed]:
        found = ((self.memory.find(tensor.address), tensor) for tensor in tensors if 0 not in tensor.shape)
        return [
            (allocation, allocation.view(tensor))
            for allocation, tensor in found
            if allocation
            and not allocation.freed_at
            and tensor.address < allocation.address + allocation.size
        ]

    def _require_inside(self, address: int, size: int, action: str, origin: Origin | None) -> None:
        if not size or (found := self.memory.find(address)) is None:
            return
        if found.freed_at:
            self._bad_access(f"{action} memory that was freed by {found.freed_at}.", origin)
        if (excess := address + size - found.address - found.size) > 0:
            self._bad_access(
                f"{action} {size:,} bytes, of which {excess:,} lie past the end of the {found.size:,} that "
                f"came from {found.made_by}.",
                origin,
            )

    def _bad_access(self, message: str, origin: Origin | None) -> NoReturn:
        file, line = (origin.file, origin.line) if origin else (None, None)
        self.report(Finding("out-of-bounds", message, file, line))
        raise BadAccess(message)


_devices = [Device()]
"""The emulated one lasts as long as the process, since memory and patched libraries outlive a capture."""


def device() -> Device:
    return _devices[-1]


@contextmanager
def using(other: Device) -> Iterator[None]:
    """Meanwhile `device()` gives `other`."""
    _devices.append(other)
    try:
        yield
    finally:
        _devices.pop()
