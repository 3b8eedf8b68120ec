"""The Python half of the second replay: the memory of the recorder, and the histories that it leaves."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import UnsupportedError
from kbench.core.faults import Space
from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper, dtype_of
from kbench.emulator.device.launch import SLOT_BYTES, Area, LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.state.structs import SITES, Machine
from kbench.replay.history.graph import Graph, Meaning, Shadow
from kbench.replay.history.history import History
from kbench.replay.history.nodes import Estimate, Node, Operand
from kbench.replay.history.replays.collecting import LEAST_GROWTH, SAMPLES_PER_SITE, collect
from kbench.replay.history.replays.copies import copied_rows, copies_between
from kbench.replay.history.replays.recorder import finish, record
from kbench.replay.history.replays.slicing import Slice, Span, begin_launch
from kbench.replay.history.replays.state import WARP_NOTES, BlockNotes, Recorder, Watched
from kbench.replay.numbers import Format, scalar_of_area
from kbench.replay.observers import compiled, native_address
from kbench.replay.variables import own_locals

_MOST_NODES = 1 << 29
"""As many as a reference can name. Only those in use take memory."""
_MOST_RESIDENT = 1 << 13


class Record:
    """Attach `events.observe` with `timeline` as its state. Call `begin` before each launch."""

    def __init__(self, found: Slice, limit: int, transparent: bool) -> None:
        """If `transparent`, shared memory that the compiler manages gets no nodes. Only faults need them."""
        self._slice, self._transparent = found, transparent
        self._tables = {
            "nodes": reserved(_MOST_NODES, dtype_of(Node)),
            "operands": reserved(2 * _MOST_NODES, dtype_of(Operand)),
            "estimates": reserved(_MOST_NODES, dtype_of(Estimate)),
            "moments": reserved(_MOST_NODES, np.uint32),
            "renumbered": reserved(_MOST_NODES, np.uint32),
            "makers": reserved(_MOST_NODES, np.uint32),
            "depths": reserved(_MOST_NODES, np.uint8),
            "meanings": reserved(SITES, dtype_of(Meaning)),
            "shadows": reserved(1 + len(found.stored) + _MOST_RESIDENT, dtype_of(Shadow)),
        }
        self._graph = graph = Graph(**{name: table.ctypes.data for name, table in self._tables.items()})
        graph.node_count, graph.limit, graph.collect_at = 1, limit, min(LEAST_GROWTH, limit)
        self._shadows = self._tables["shadows"]
        self._samples = reserved(SITES * SAMPLES_PER_SITE, np.uint32)
        graph.samples = self._add_shadow(self._samples, 0, 0)
        self._global: dict[int, tuple[NDArray[np.uint32], int]] = {}
        self._updates = reserved(SITES, np.uint32)
        self._recorder = Recorder(
            graph=ctypes.addressof(graph),
            plan=found.plan.address,
            whole_from=found.whole_from,
            collect=native_address(collect),
            updates=self._updates.ctypes.data,
            unfilled=1,
        )
        self.timeline = found.slots.timeline(self._recorder, record, finish)

    def _add_shadow(self, references: NDArray[np.uint32], low: int, high: int) -> Any:
        """Returns the address of the new `Shadow`."""
        index = self._graph.shadow_count
        self._shadows[index] = references.ctypes.data, low, high
        self._graph.shadow_count += 1
        return self._shadows[index:].ctypes.data

    def begin(self, loaded: LoadedLaunch, machine: Machine) -> None:
        if self._global:
            self._forget_copied(loaded.number)
        recorder, self._loaded = self._recorder, loaded
        self._keeper = keeper = Keeper()
        begin_launch(self.timeline, loaded, machine, keeper)
        self._graph.shadow_count = 1 + len(self._global)
        named = own_locals(loaded.program, loaded.areas)
        regions = [self._watched(area, index in named) for index, area in enumerate(loaded.areas)]
        recorder.regions = keeper.pin(np.array(regions, dtype_of(Watched)))
        recorder.local_start = loaded.program.register_slots * SLOT_BYTES
        recorder.warp_length = WARP_NOTES + recorder.local_start + loaded.program.layout.local_size
        self._notes = reserved(machine.resident_limit, dtype_of(BlockNotes))
        recorder.blocks = keeper.pin(self._notes)
        self._residents = 0
        self.after_slice(machine)

    def _forget_copied(self, launch: int) -> None:
        """What the host has copied in since the last replayed launch, and before this one, is an input."""
        memory = self._loaded.memory
        for copy in copies_between(memory.job, self._loaded.number, launch):
            if known := self._global.get(memory.first_buffer + copy.buffer):
                for rows in copied_rows(copy):
                    rows.of(known[0])[...] = 0

    def _watched(self, area: Area, is_own_local: bool) -> tuple[int, ...]:
        loaded, shadow = self._loaded, 0
        form, grain = scalar_of_area(loaded, area) or (Format.UNSIGNED, 8)
        is_initialised = area.space not in (Space.SHARED, Space.LOCAL)
        if area.space == Space.GLOBAL:
            buffer = area.number - loaded.memory.first_buffer
            is_initialised = buffer < 0 or loaded.memory.job.buffers[buffer].contents is not None
            if area.number in self._slice.stored - self._global.keys():
                references = reserved(area.size, np.uint32)
                self._global[area.number] = references, self._add_shadow(references, area.size, 0)
            shadow = self._global[area.number][1] if area.number in self._global else 0
        is_transparent = self._transparent and loaded.is_compilers_own(area)
        return shadow, grain, form, is_initialised, area.space != Space.LOCAL or is_own_local, is_transparent

    def after_slice(self, machine: Machine) -> None:
        self._slice.plan.balance()
        if self._graph.node_count > _MOST_NODES // 2:
            raise UnsupportedError(
                f"the history has over {_MOST_NODES // 2:,} values in memory at once. Use smaller arrays."
            )
        # The machine may add one resident cluster before the next slice.
        while self._residents < min(machine.resident_count + machine.cluster_size, machine.resident_limit):
            length = 1 + self._loaded.shared_size + self._loaded.warps * self._recorder.warp_length
            references = reserved(length, np.uint32)
            self._keeper.keep(references)
            self._notes[self._residents] = self._add_shadow(references, 0, 0), -1
            self._residents += 1

    def history(self, sites: Sites, spans: Sequence[Span]) -> tuple[History | None, NDArray[np.uint32]]:
        """One history of all the spans, and for each span the node that stored it, if a single one did."""
        assert self.timeline.time == self._slice.end, "the two replays differ"
        self._slice.plan.close()
        self._forget_copied(len(self._loaded.memory.job.launches))
        pieces = [self._references_in(span) for span in spans]
        references = np.concatenate(pieces)
        self._graph.shadow_count = 1
        self._add_shadow(references, 0, len(references))
        compiled(collect)(ctypes.addressof(self._graph), False)
        starts = np.cumsum([0, *map(len, pieces[:-1])])
        first, last = (each.reduceat(references >> 3, starts) for each in (np.minimum, np.maximum))
        return self._history(sites, references) if references.any() else None, first * (first == last)

    def _references_in(self, span: Span) -> NDArray[np.uint32]:
        if span.number not in self._global:
            return np.zeros(1, np.uint32)
        return self._global[span.number][0][span.offset : span.offset + span.size].copy()

    def _history(self, sites: Sites, references: NDArray[np.uint32]) -> History:
        graph = self._graph
        counts = {"nodes": graph.node_count, "operands": graph.operand_count, "estimates": graph.settled}
        nodes, operands, estimates = (_copied(self._tables[name][:count]) for name, count in counts.items())
        return History(
            sites,
            nodes,
            operands,
            tuple(dict.fromkeys(reference >> 3 for reference in references.tolist() if reference > 7)),
            moments=self._tables["moments"][: graph.node_count].copy(),
            meanings=_copied(self._tables["meanings"][: nodes["site"].max() + 1]),
            settled_estimates=estimates,
            ingredients=self._slice.ingredients,
            steering=self._slice.steering,
        )


def _copied(records: NDArray[Any]) -> NDArray[Any]:
    """NumPy copies records field by field, which is several times slower than copying their bytes."""
    return records.view(np.uint8).copy().view(records.dtype)
