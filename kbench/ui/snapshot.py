"""A run with the answers to its views' questions worked out, so that the views need no Python.

web/hosts/snapshot.js mounts one. Saved files carry snapshots, so a change that old ones cannot meet needs a
new VERSION.
"""

import gzip
import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from kbench.core.run import Run
from kbench.core.summary import counted
from kbench.ui.arrays import ShownArray, shown_arrays
from kbench.ui.inspector import Inspector, refusal, request_key
from kbench.ui.palette import palettes
from kbench.ui.pooling import box_for

VERSION = 1
CELLS = 1 << 17
"""Shared among the outputs. An element, with its writer and three inputs, takes at most 160 bytes."""
EXPLAINED = 8
REPLAY_SECONDS = 20
"""Of processor time, so that a busy machine writes the same report."""
MAPPED_THREADS = 1 << 17
SCANNED_ELEMENTS = 1 << 29


@dataclass
class _Recording:
    inspector: Inspector
    answers: dict[str, Any] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def ask(self, question: str, **details: Any) -> Any:
        """The answer, or None where there is none, in which case the views will say why."""
        try:
            reply = {"answer": getattr(self.inspector, question)(**details)}
        except Exception as error:
            reply = refusal(error)
        self.answers[request_key(question, **details)] = reply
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
    _record_replays(recording)
    state = {
        "run": {"id": 1, **recording.inspector.description},
        "status": {"activity": None, "share": 0, "error": None},
        "history": [],
        "trials": None,
        "palettes": palettes(),
        "leftOut": recording.left_out,
    }
    text = json.dumps(
        {"version": VERSION, "state": state, "answers": recording.answers},
        separators=(",", ":"),
        allow_nan=False,
    )
    return gzip.compress(text.encode(), compresslevel=4, mtime=0)


def _record_texts(recording: _Recording) -> None:
    inspector = recording.inspector
    for document in inspector.documents:
        recording.ask("document", document=document)
    for number in range(1, len(inspector.run.kernel.stages)):
        old, new = f"stage {number - 1}", f"stage {number}"
        key = request_key("diff", document=new, old_run=1, old_document=old)
        recording.answers[key] = {"answer": inspector.diff(new, inspector, old)}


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


def _record_replays(recording: _Recording) -> None:
    """Each of these runs the kernel again. They come most useful first, and a slow kernel gets fewer."""
    inspector, deadline = recording.inspector, time.thread_time() + REPLAY_SECONDS
    answered: Counter[str] = Counter()

    def ask(question: str, **details: Any) -> Any:
        answer = recording.ask(question, **details) if time.thread_time() < deadline else None
        answered[question] += answer is not None
        return answer

    outputs = sorted(
        range(len(inspector.run.outputs)), key=lambda at: at != inspector.description["worstOutput"]
    )
    worst = {number: _worst_elements(inspector.arrays[number]) for number in outputs}
    stories = [ask("explain", array=number, index=index) for number in outputs for index in worst[number][:1]]
    struck = [
        *(root for story in stories if story for root in story["tree"]),
        *inspector.description["findings"][:1],
    ]
    for thread in {str(each["thread"]): each["thread"] for each in struck if each["thread"]}.values():
        ask("trace", **thread, page=0)
        ask("accesses", **thread)
    if inspector.description["bisectable"]:
        ask("bisect")
    ask("efficiency")
    for number in outputs:
        for index in worst[number][1:]:
            ask("explain", array=number, index=index)
    if not answered["explain"]:
        return
    explained, traced = answered["explain"], answered["trace"]
    elements = sum(output.size for output in inspector.run.outputs)
    threads = f"all but {counted(traced, 'thread')}" if traced else "every thread"
    recording.left_out += [
        f"The explanations of all but {counted(explained, 'element')}, and their deep branches."
        if explained < elements
        else "The deep branches of the explanations.",
        f"The steps, reads and writes of {threads}.",
    ]


def _worst_elements(array: ShownArray) -> list[list[int]]:
    """The worst, then the next few wrong ones."""
    worst = array.comparison.worst
    if worst is None:
        return []
    wrong = np.flatnonzero(array.comparison.status)
    runners_up = wrong[np.argsort(-array.badness.flat[wrong], kind="stable")[:EXPLAINED]]
    indices = [worst, *(tuple(map(int, np.unravel_index(flat, array.shape))) for flat in runners_up)]
    return [list(index) for index in dict.fromkeys(indices)][:EXPLAINED]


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
