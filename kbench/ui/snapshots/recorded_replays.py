"""Adds to a recording the answers that each run the kernel again. A slow kernel gets fewer of them."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

import numpy as np
from msgspec import UNSET

from kbench.core.arithmetic import ceil_div
from kbench.core.device import WARP_SIZE
from kbench.core.findings import Origin
from kbench.core.wording import counted
from kbench.ui.inspecting.arrays import ShownArray
from kbench.ui.inspecting.documents import place
from kbench.ui.inspecting.stepping import PAGE
from kbench.ui.protocol import requests
from kbench.ui.protocol.answers import Answer, BlockThreads, Like, Story, ThreadId, TracePage, TreeNode
from kbench.ui.protocol.wire import request_key
from kbench.ui.snapshots.recording import Recording

EXPLAINED = 8
FEW_WRONG = 64
"""Where no more elements of an output than this are wrong, each gets its own explanation."""
FOLLOWED_FINDINGS = 8
LISTED_THREADS = 8
TRACE_PAGES = 20
STEP_QUESTIONS = 100
COUNTED_BLOCKS = 64
SAMPLED_REPLAY_SECONDS = 3
"""Someone who runs a sample wants a quick answer."""


def record_replays(recording: Recording) -> None:
    _Replays(recording).record()


class _Replays:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._description = recording, recording.description
        seconds = recording.detail.replay_seconds
        seconds = min(seconds, SAMPLED_REPLAY_SECONDS) if self._description.sampled else seconds
        self._deadline = time.thread_time() + seconds
        self._answered: Counter[type] = Counter()
        self._cut_traces = False

    def _ask(self, question: requests.Question) -> Answer:
        if reply := self._recording.answers.get(request_key(question)):
            return None if reply.answer is UNSET else reply.answer
        answer = self._recording.ask(question) if time.thread_time() < self._deadline else None
        self._answered[type(question)] += answer is not None
        return answer

    def record(self) -> None:
        """The most useful come first."""
        arrays, description = self._recording.inspector.arrays, self._description
        outputs = [each.id for each in description.arrays if each.output and each.worst is not None]
        outputs.sort(key=lambda number: number != description.worst_output)
        firsts = [requests.Explain(number, description.arrays[number].worst or ()) for number in outputs]
        stories = {first: story for first in firsts if isinstance(story := self._ask(first), Story)}
        threads = self._follow(stories)
        # After a hang, the rest would run the endless loop again and again, and add little to the finding.
        if any(finding.kind == "hang" for finding in description.findings):
            self._recording.left_out.append(
                "The efficiency counts and the search for a wrong pass, since the run hung."
            )
        else:
            self._explain_each_kind(outputs)
            if description.bisectable:
                self._ask(requests.Bisect())
            self._ask(requests.Efficiency())
            for first, story in stories.items():
                if story.ran and story.verdict != "correct":
                    for question in islice(_about_steps(first, story), STEP_QUESTIONS):
                        self._ask(question)
            self._count_stores()
            for launch, block, thread in threads:
                self._ask(requests.Accesses(launch, block, warp=thread // WARP_SIZE))
                self._ask(requests.Accesses(launch, block))
            for number in outputs:
                for index in _worst_elements(arrays[number]):
                    self._ask(requests.Explain(number, index))
            for ids, (length, opening) in threads.items():
                self._page_through(ids, length, opening)
        self._tell_what_is_left_out(len(threads))

    def _follow(self, stories: dict[requests.Explain, Story]) -> dict[tuple[int, int, int], tuple[int, int]]:
        """The threads that the views select by themselves, with each trace's length and opening step."""
        description, findings = self._description, self._description.findings[:FOLLOWED_FINDINGS]
        threads = [each for story in stories.values() for each in _first_threads(story)]
        threads += [finding.thread for finding in findings if finding.thread]
        # The views select a launch's first thread when its row is chosen, or when they have no other.
        if description.launch_list or not threads:
            launches = [at for at, each in enumerate(description.launches) if each.number is not None]
            threads += [ThreadId(launch, 0, 0) for launch in launches[-LISTED_THREADS:]]
        followed = {}
        for ids in dict.fromkeys((each.launch, each.block, each.thread) for each in threads):
            if description.launches[ids[0]].has_pipeline:
                self._ask(requests.Pipeline(*ids[:2]))
            if isinstance(page := self._ask(requests.Trace(*ids, page=0)), TracePage):
                steps = [
                    step for each in self._seeks(ids, stories) if isinstance(step := self._ask(each), int)
                ]
                for step in steps:
                    self._ask(requests.Trace(*ids, page=step // PAGE))
                followed[ids] = page.length, next(iter(steps), 0)
                self._cut_traces |= page.length > TRACE_PAGES * PAGE
            self._ask(requests.Accesses(*ids))
        return followed

    def _seeks(
        self, ids: tuple[int, int, int], stories: dict[requests.Explain, Story]
    ) -> Iterator[requests.Seek]:
        """As web/views/stepper.js asks them."""
        for finding in self._description.findings[:FOLLOWED_FINDINGS]:
            if (
                finding.file
                and finding.line
                and finding.kind != "mismatch"
                and finding.launch in (None, ids[0])
            ):
                yield requests.Seek(*ids, place(Origin(finding.file, finding.line)), fault=finding.kind)
        for asked, story in stories.items():
            for node in islice((each for each in _nodes(story) if each.thread), 1):
                if node.thread == ThreadId(*ids) and node.file and node.line:
                    line = place(Origin(node.file, node.line))
                    yield requests.Seek(*ids, line, array=asked.array, index=asked.index)

    def _page_through(self, ids: tuple[int, int, int], length: int, opening: int) -> None:
        pages = sorted(range(ceil_div(length, PAGE)), key=lambda page: abs(page - opening // PAGE))
        for page in pages[:TRACE_PAGES]:
            self._cut_traces |= self._ask(requests.Trace(*ids, page=page)) is None

    def _explain_each_kind(self, outputs: list[int]) -> None:
        for finding in self._description.findings[:FOLLOWED_FINDINGS]:
            if finding.element:
                self._ask(requests.Explain(*finding.element))
        for number in outputs:
            found = self._recording.ask(requests.Likes(number))
            for like in found if isinstance(found, list) else ():
                assert isinstance(like, Like)
                self._ask(requests.Explain(number, like.index))

    def _count_stores(self) -> None:
        """Only a thread that is the last writer of nothing leaves any doubt."""
        for block in self._recording.blocks[:COUNTED_BLOCKS]:
            threads = self._ask(requests.Block(*block))
            if isinstance(threads, BlockThreads) and not all(threads.written):
                self._ask(requests.Stores(*block))

    def _tell_what_is_left_out(self, traced: int) -> None:
        if not (explained := self._answered[requests.Explain]):
            return
        elements = sum(output.size for output in self._recording.inspector.run.outputs)
        threads = f"all but {counted(traced, 'thread')}" if traced else "every thread"
        threads += ", and the far steps of long traces" * self._cut_traces
        self._recording.left_out += [
            f"The explanations of all but {counted(explained, 'element')}, and their deep branches."
            if explained < elements
            else "The deep branches of the explanations.",
            "The addresses, masks, loop bounds and effects of "
            + (
                "all but the worst element's first steps."
                if self._answered[requests.Effects]
                else "every step."
            ),
            f"The steps, reads and writes of {threads}.",
        ]


def _about_steps(asked: requests.Explain, story: Story) -> Iterator[requests.Steps | requests.Effects]:
    """The questions that unfolding the story's tree leads to, from its root down."""
    waiting = deque[tuple[requests.Path, TreeNode]](((), node) for node in story.tree)
    while waiting:
        path, node = waiting.popleft()
        if node.children:
            yield requests.Effects(asked.array, asked.index, path)
            waiting += (((*path, at), child) for at, child in enumerate(node.children))
        if node.has_why:
            yield requests.Steps(asked.array, asked.index, (*path, "why"))


def _nodes(story: Story) -> Iterator[TreeNode]:
    nodes = deque(story.tree)
    while nodes:
        yield (node := nodes.popleft())
        nodes += node.children or []


def _first_threads(story: Story) -> list[ThreadId]:
    """The first thread that the history comes to in each launch."""
    threads: dict[int, ThreadId] = {}
    for node in _nodes(story):
        if node.thread:
            threads.setdefault(node.thread.launch, node.thread)
    return list(threads.values())


def _worst_elements(array: ShownArray) -> list[tuple[int, ...]]:
    wrong = np.flatnonzero(array.comparison.checked.status)
    wrong = wrong[np.argsort(-array.badness.flat[wrong], kind="stable")]
    return list(map(array.comparison.index_of, wrong if wrong.size <= FEW_WRONG else wrong[:EXPLAINED]))
