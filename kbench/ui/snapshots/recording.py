"""Asks one run the questions that its views are likeliest to, and keeps the answers for a snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import prod

import numpy as np

from kbench.analysis.replays import blocks_that_ran
from kbench.core.run import Run
from kbench.core.wording import counted
from kbench.ui.inspecting.arrays import ShownArray, shown_arrays
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.pooling import box_for
from kbench.ui.protocol import requests
from kbench.ui.protocol.answers import Answer, Reply
from kbench.ui.protocol.state import RunInfo
from kbench.ui.protocol.wire import refusal, request_key

SCANNED_ELEMENTS = 1 << 29
LARGEST_INPUT = 1 << 25
"""Reading through an input with more elements would take far longer than a sampled run does."""


@dataclass(frozen=True)
class Detail:
    cells: int
    """How many elements of all outputs are kept. Each takes up to 160 bytes, with its writer and inputs."""
    mapped_threads: int
    replay_seconds: float
    """This is processor time, so that a busy machine writes the same report as an idle one."""


FULL = Detail(cells=1 << 17, mapped_threads=1 << 17, replay_seconds=20)
BRIEF = Detail(cells=1 << 12, mapped_threads=1 << 12, replay_seconds=0.5)
"""For the launches of a program that have no finding."""


@dataclass
class Recording:
    inspector: Inspector
    detail: Detail
    answers: dict[str, Reply] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    blocks: list[tuple[int, int, int]] = field(default_factory=list)
    """The output, launch and block of each view of a block's threads that it has."""

    @property
    def description(self) -> RunInfo:
        return self.inspector.description

    def ask(self, question: requests.Question) -> Answer:
        """Records and returns the answer. If there is none, it records why not and returns None."""
        try:
            answer = self.inspector.answer(question)
        except Exception as error:
            self.answers[request_key(question)] = refusal(error)
            return None
        self.answers[request_key(question)] = Reply(answer=answer)
        return answer


def record_maps(run: Run, detail: Detail) -> Recording:
    """All that needs no more than one replay for each output."""
    arrays = shown_arrays(run)
    outputs = len(run.comparisons)
    cells = max(detail.cells // max(outputs, (len(arrays) - outputs + 2) // 3, 1), 1)
    recording = Recording(Inspector(run, cells), detail)
    _record_texts(recording)
    for number, array in enumerate(recording.inspector.arrays):
        if array.size:
            _record_array(recording, number, array, cells)
    return recording


def _record_texts(recording: Recording) -> None:
    inspector = recording.inspector
    for index, kernel in enumerate(inspector.kernels):
        for document in kernel.documents:
            recording.ask(requests.Document(document, index))
        for number in range(1, len(kernel.kernel.stages)):
            question = requests.Diff(f"stage {number}", 1, f"stage {number - 1}", index, index)
            recording.answers[request_key(question)] = Reply(answer=inspector.diff(question, inspector))


def _record_array(recording: Recording, number: int, array: ShownArray, cells: int) -> None:
    if not array.is_output and array.size > LARGEST_INPUT:
        recording.left_out.append(f"The input {array.comparison.name}, which has {array.size:,} elements.")
        return
    recording.ask(requests.Values(number))
    for name in array.fields:
        recording.ask(requests.Scale(number, name))
    if array.size > cells:
        box = "\N{MULTIPLICATION SIGN}".join(map(str, box_for(array.shape, cells)))
        kept = "largest" if array.comparison.expected is None else "worst"
        recording.left_out.append(
            f"Of {array.comparison.name}, all but the {kept} element in each box of {box}."
        )
    if not array.is_output or recording.ask(requests.Writers(number)) is None:
        return
    launches = recording.inspector.run.job.launches
    room = min(
        recording.detail.mapped_threads // max(prod(launch.block) for launch in launches),
        SCANNED_ELEMENTS // max(array.badness.size, 1),
    )
    blocks = list(
        islice(_blocks(recording.inspector, number), max(room // len(recording.inspector.run.outputs), 1))
    )
    for launch, block in blocks:
        recording.ask(requests.Block(number, launch, block))
    recording.blocks += [(number, *each) for each in blocks]
    if len(blocks) < sum(launch.block_count for launch in launches if not launch.operation):
        recording.left_out.append(f"The threads of all but {counted(len(blocks), 'block')}.")


def _blocks(inspector: Inspector, output: int) -> Iterator[tuple[int, int]]:
    """Each launch and block that ran, starting with those that the user is likeliest to look at."""
    first = [
        (each.thread.launch, each.thread.block) for each in inspector.description.findings if each.thread
    ]
    if (worst := inspector.arrays[output].comparison.worst) is not None:
        writer = inspector.writers(output).at(tuple(np.array([at]) for at in worst))
        if writer.block[0] >= 0:
            first.insert(0, (int(writer.launch[0]), int(writer.block[0])))
    yield from dict.fromkeys(first)
    # The last launch is the likeliest to have written the output.
    for number, launch in reversed(list(enumerate(inspector.run.job.launches))):
        if launch.operation:
            continue
        chosen = blocks_that_ran(inspector.run, number)
        blocks = range(launch.block_count) if chosen is None else chosen.tolist()
        yield from ((number, block) for block in blocks if (number, block) not in first)
