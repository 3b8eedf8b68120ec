"""A run with the answers to its views' questions worked out, so that the views need no Python.

web/hosts/snapshot.js mounts one. A snapshot is for the views of the same release, and is no storage format.
"""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from kbench.core.errors import Error
from kbench.core.run import Run
from kbench.core.summary import counted
from kbench.ui.arrays import ShownArray, shown_arrays
from kbench.ui.inspector import Inspector
from kbench.ui.palette import palettes
from kbench.ui.pooling import box_for

CELLS = 1 << 18
"""Shared among the outputs. An element takes about 45 bytes, with its writer and its inputs."""
MAPPED_THREADS = 1 << 17
SCANNED_ELEMENTS = 1 << 29


@dataclass
class _Recording:
    inspector: Inspector
    answers: dict[str, Any] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def keep(self, request: dict[str, Any], reply: dict[str, Any]) -> None:
        self.answers[json.dumps(request, sort_keys=True, separators=(",", ":"), ensure_ascii=False)] = reply

    def ask(self, question: str, **details: Any) -> Any:
        """The answer, or None where there is none, in which case the views will say why."""
        try:
            reply = {"answer": getattr(self.inspector, question)(**details)}
        except Error as error:
            reply = {"error": str(error)}
        self.keep({"type": question, **details}, reply)
        return reply.get("answer")


def take_snapshot(run: Run) -> bytes:
    """Gzipped JSON for `kbench.mountSnapshot` in static/views.js."""
    arrays = shown_arrays(run)
    outputs = len(run.comparisons)
    cells = CELLS // max(outputs, (len(arrays) - outputs + 2) // 3, 1)
    recording = _Recording(Inspector(run, cells))
    _record_texts(recording)
    for number, array in enumerate(recording.inspector.arrays):
        if array.size:
            _record_array(recording, number, array, cells)
    state = {
        "run": {"id": 1, **recording.inspector.description},
        "status": {"activity": None, "share": 0, "error": None},
        "history": [],
        "trials": None,
        "palettes": palettes(),
        "leftOut": recording.left_out,
    }
    text = json.dumps({"state": state, "answers": recording.answers}, separators=(",", ":"), allow_nan=False)
    return gzip.compress(text.encode(), compresslevel=4, mtime=0)


def _record_texts(recording: _Recording) -> None:
    inspector = recording.inspector
    for document in inspector.documents:
        recording.ask("document", document=document)
    for number in range(1, len(inspector.run.kernel.stages)):
        old, new = f"stage {number - 1}", f"stage {number}"
        request = {"type": "diff", "document": new, "old_run": 1, "old_document": old}
        recording.keep(request, {"answer": inspector.diff(new, inspector, old)})


def _record_array(recording: _Recording, number: int, array: ShownArray, cells: int) -> None:
    recording.ask("values", array=number)
    for name in array.fields:
        recording.ask("scale", array=number, field=name)
    if array.size > cells:
        box = "\N{MULTIPLICATION SIGN}".join(map(str, box_for(array.shape, cells)))
        kept = "largest" if array.comparison.expected is None else "worst"
        recording.left_out.append(
            f"Of {array.comparison.name}, all but the {kept} element in each box of {box}."
        )
    if not array.is_output or recording.ask("writers", array=number) is None:
        return
    launches = recording.inspector.run.job.launches
    room = min(
        MAPPED_THREADS // max(prod(launch.block) for launch in launches), SCANNED_ELEMENTS // array.size
    )
    blocks = list(
        islice(_blocks(recording.inspector, number), max(room // len(recording.inspector.run.outputs), 1))
    )
    for launch, block in blocks:
        recording.ask("block", array=number, launch=launch, block=block)
    if len(blocks) < sum(prod(launch.grid) for launch in launches):
        recording.left_out.append(f"The threads of all but {counted(len(blocks), 'block')}.")


def _blocks(inspector: Inspector, output: int) -> Iterator[tuple[int, int]]:
    """Each launch and block once, those that the user is likeliest to look at first."""
    worst = inspector.arrays[output].comparison.worst or ()
    author = inspector.authors(output).columns(tuple(np.array([at]) for at in worst))
    struck = [finding["thread"] for finding in inspector.description["findings"] if finding["thread"]]
    first = [(int(author["launch"][0]), max(int(author["block"][0]), 0))]
    first = list(dict.fromkeys(first + [(thread["launch"], thread["block"]) for thread in struck]))
    yield from first
    for number, launch in enumerate(inspector.run.job.launches):
        yield from ((number, block) for block in range(prod(launch.grid)) if (number, block) not in first)
