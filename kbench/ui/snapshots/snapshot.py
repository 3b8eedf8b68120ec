"""A run or a program with the answers to its views' questions worked out, so that the views need no Python.

web/hosts/snapshot.js mounts one. Version 1 files carry snapshots, so a change that old ones cannot meet
needs a new VERSION.
"""

import gzip
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from kbench.core.program import Program
from kbench.core.run import Run
from kbench.ui.inspecting.located import describe_located
from kbench.ui.inspecting.palette import palettes
from kbench.ui.inspecting.programs import describe_program, opening_position, shows_a_fault
from kbench.ui.protocol.answers import Reply
from kbench.ui.protocol.state import Activity, KeptRun, Snapshot, SnapshotState
from kbench.ui.protocol.wire import encode
from kbench.ui.snapshots.recorded_replays import record_replays
from kbench.ui.snapshots.recording import BRIEF, FULL, Detail, Recording, record_maps

VERSION = 1
NAMED_RANGES = 12


@dataclass(frozen=True)
class Room:
    """A program's snapshot takes no further run of a kind once that kind has reached one of these."""

    runs: int
    size: int
    """In bytes of JSON."""
    seconds: float
    """Of processor time."""
    detail: Detail


FOR_FAULTY = Room(runs=200, size=64 << 20, seconds=45, detail=FULL)
FOR_SOUND = Room(runs=50, size=12 << 20, seconds=4, detail=BRIEF)


def take_snapshot(shown: Run | Program) -> bytes:
    """Gzipped JSON for `kbench.mountSnapshot` in static/views.js."""
    snapshot = _of_program(shown) if isinstance(shown, Program) else _of_run(shown)
    return gzip.compress(encode(snapshot).encode(), compresslevel=4, mtime=0)


def _record(run: Run, detail: Detail) -> Recording:
    record_replays(recording := record_maps(run, detail))
    return recording


def _of_run(run: Run) -> Snapshot:
    recording = _record(run, FULL)
    state = SnapshotState(recording.description, Activity(), [], None, palettes(), recording.left_out)
    state.located = describe_located(run)
    return Snapshot(VERSION, state, recording.answers)


def _of_program(program: Program) -> Snapshot:
    runs, kept, replies = program.runs, dict[int, KeptRun](), _Replies()
    order = _by_importance(runs, opening_position(program))
    for is_faulty, positions in groupby(order, key=lambda position: shows_a_fault(runs[position])):
        room = FOR_FAULTY if is_faulty else FOR_SOUND
        most_bytes, deadline = replies.size + room.size, time.thread_time() + room.seconds
        for position in islice(positions, room.runs):
            if kept and (replies.size >= most_bytes or time.thread_time() >= deadline):
                break
            recording = _record(runs[position], room.detail)
            description = recording.description
            description.position = position
            located = describe_located(runs[position])
            replies.size += len(encode([description, located]))
            answers = {key: replies.position(reply) for key, reply in recording.answers.items()}
            kept[position] = KeptRun(description, recording.left_out, answers, located)
    info = describe_program(program)
    info.left_out = _left_out([run for position, run in enumerate(runs) if position not in kept])
    state = SnapshotState(None, Activity(), [], None, palettes(), [], info)
    return Snapshot(VERSION, state, {}, kept, replies.listed)


class _Replies:
    """Launches of one kernel have their texts in common, and launches that repeat have everything."""

    def __init__(self) -> None:
        self.listed: list[Reply] = []
        self.size = 0
        self._positions: dict[str, int] = {}

    def position(self, reply: Reply) -> int:
        text = encode(reply)
        if text not in self._positions:
            self._positions[text] = len(self.listed)
            self.listed.append(reply)
            self.size += len(text)
        return self._positions[text]


def _by_importance(runs: Sequence[Run], opening: int | None) -> list[int]:
    """Runs with findings come first, in order, and then those nearest to the opening one.

    Among those, each kind of launch gets its turn before any gets a second.
    """
    turns, seen = dict[int, int](), Counter[object]()
    for position in sorted(range(len(runs)), key=lambda position: abs(position - (opening or 0))):
        run, launch = runs[position], runs[position].alone.job.launches[0]
        kind = run.kernel.name, launch.origin, launch.grid, launch.block
        seen[kind] += 1
        turns[position] = seen[kind]
    faulty = [position for position, run in enumerate(runs) if shows_a_fault(run)]
    sound = (position for position in turns if not shows_a_fault(runs[position]))
    return faulty + sorted(sound, key=lambda position: (runs[position].is_dropped, turns[position]))


def _left_out(runs: Sequence[Run]) -> str | None:
    if not runs:
        return None
    numbers = [run.alone.job.number_of(0) for run in runs]
    stretches = [
        [number for _, number in stretch]
        for _, stretch in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    ]
    named = [f"{each[0]} to {each[-1]}" if each[1:] else str(each[0]) for each in stretches[:NAMED_RANGES]]
    if rest := sum(map(len, stretches[NAMED_RANGES:])):
        named.append(f"and {rest:,} more")
    launches = "launches" if runs[1:] else "launch"
    return f"The views of {launches} {', '.join(named)}, to keep this copy small."
