"""Answers the views' questions about one run. Every host asks through here."""

import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import assert_never

from msgspec.structs import replace

from kbench.analysis.accesses import accesses
from kbench.analysis.efficiency import efficiency
from kbench.analysis.elements import checked_index
from kbench.analysis.explain import Explanation, explain
from kbench.analysis.pipeline import pipeline
from kbench.analysis.steps import Step
from kbench.analysis.trace import trace
from kbench.core.errors import Error
from kbench.core.run import Run
from kbench.core.wording import element
from kbench.replay.survey import Survey
from kbench.search.bisect import bisect
from kbench.ui.inspecting import patches, stories
from kbench.ui.inspecting.affordable import if_affordable
from kbench.ui.inspecting.arrays import ShownArray, shown_arrays
from kbench.ui.inspecting.description import describe
from kbench.ui.inspecting.documents import changes, listing, origin_at
from kbench.ui.inspecting.footprints import footprints
from kbench.ui.inspecting.kernels import ShownKernel, shown_kernels
from kbench.ui.inspecting.likes import likes
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.inspecting.mapping import OutputWriters, writer_columns
from kbench.ui.inspecting.pipelines import describe_pipeline
from kbench.ui.inspecting.scales import scale_of
from kbench.ui.inspecting.stepping import opening_step, page_of
from kbench.ui.protocol import answers, requests
from kbench.ui.protocol.state import RunInfo
from kbench.ui.protocol.wire import request_key

OPENING_STEPS = 60
WHY_STEPS = 12
"""The steps that come along with a `why`, so that a report can open its addresses and masks too."""


def _stop_if_abandoned(abandoned: threading.Event, share: float) -> None:
    if abandoned.is_set():
        raise Error("That run is no longer on show.")


class Inspector:
    def __init__(self, run: Run, cells: int = patches.SMALL) -> None:
        """`cells` is the most elements to send when a whole array is asked for."""
        self.run = run
        self.arrays = shown_arrays(run)
        self.abandoned = threading.Event()
        """Setting it stops the replays that are under way."""
        self._progress = partial(_stop_if_abandoned, self.abandoned)
        self._cells = cells
        self.kernels = shown_kernels(run)
        self._output_writers = [
            OutputWriters(run, number, array, self._progress)
            for number, array in enumerate(self.arrays)
            if array.is_output
        ]
        # Opening a branch of the tree or another page of a trace asks for the same replay again.
        self._explain = lru_cache(maxsize=2)(partial(explain, run, progress=self._progress))
        self._trace = lru_cache(maxsize=1)(partial(trace, run, progress=self._progress))

    @cached_property
    def description(self) -> RunInfo:
        return describe(self.run, self.arrays, self.kernels)

    @cached_property
    def opening(self) -> RunInfo:
        """The description with the first answers that need no replay, which show while Python is busy."""
        questions: list[requests.Question] = [requests.Document("source")]
        output = self.description.worst_output
        if output is not None and 0 < self.arrays[output].size <= patches.SMALL:
            questions += [requests.Values(output), requests.Scale(output, self.arrays[output].fields[0])]
            questions += [requests.Writers(output)] * isinstance(self.run.provenance.value, Survey)
        kernels = [
            replace(info, headers=dict(shown.kernel.headers))
            for info, shown in zip(self.description.kernels, self.kernels, strict=True)
        ]
        ready = {request_key(each): self.answer(each) for each in questions}
        return replace(self.description, kernels=kernels, ready=ready)

    def writers(self, output: int) -> OutputWriters:
        return numbered(self._output_writers, output, "output")

    def answer(self, question: requests.Question) -> answers.Answer:
        with if_affordable(self.run, question):
            return self._answer(question)

    def _answer(self, question: requests.Question) -> answers.Answer:
        match question:
            case requests.Values():
                return self._values(question)
            case requests.Scale():
                return scale_of(self._array(question.array), question.field)
            case requests.Document():
                kernel = self._kernel(question.kernel)
                return listing(kernel.document(question.document), kernel.origins)
            case requests.Writers():
                return self._writers(question)
            case requests.Block():
                return self.writers(question.array).threads_of(question.launch, question.block)
            case requests.Explain():
                return stories.story(self.run, self._explanation(question), OPENING_STEPS)
            case requests.Steps():
                return stories.branches(
                    self.run, self._steps(question), WHY_STEPS * (question.path[-1:] == ("why",))
                )
            case requests.Effects():
                return [step.effect for step in self._steps(question)]
            case requests.Trace():
                launch = self._launch_number(question.launch)
                return page_of(self._trace(question.block, question.thread, launch), question.page)
            case requests.Seek():
                return self._seek(question)
            case requests.Stores():
                return self.writers(question.array).stores_of(question.launch, question.block)
            case requests.Likes():
                return self._likes(question.array)
            case requests.Accesses():
                return self._accesses(question)
            case requests.Pipeline():
                return self._pipeline(question)
            case requests.Efficiency():
                return stories.margins(efficiency(self.run, progress=self._progress))
            case requests.Bisect():
                return self._bisect()
            case _:
                assert_never(question)

    def diff(self, question: requests.Diff, old: "Inspector") -> list[answers.Change]:
        before = old._kernel(question.old_kernel).document(question.old_document)
        return changes(before, self._kernel(question.kernel).document(question.document))

    def _array(self, number: int) -> ShownArray:
        return numbered(self.arrays, number, "array")

    def _launch_number(self, position: int) -> int:
        if name := numbered(self.run.job.launches, position, "launch").operation:
            raise Error(
                f"{name} is a library's op, whose threads kbench does not see. Choose an earlier step."
            )
        return self.run.job.number_of(position)

    def _kernel(self, index: int) -> ShownKernel:
        return numbered(self.kernels, index, "kernel")

    def _pick(self, array: ShownArray, region: requests.Region | None) -> patches.Sample:
        return patches.sample_region(array, region) if region else patches.sample_all(array, self._cells)

    def _values(self, question: requests.Values) -> answers.Patch:
        array = self._array(question.array)
        picked = self._pick(array, question.region)
        return patches.patch(array, picked, patches.value_columns(array, picked))

    def _writers(self, question: requests.Writers) -> answers.Patch:
        array = self._array(question.array)
        picked = self._pick(array, question.region)
        writers = self.writers(question.array).at(picked.index)
        return replace(patches.patch(array, picked, writer_columns(writers)), files=dict(writers.files))

    def _explanation(self, question: requests.Explain | requests.Steps | requests.Effects) -> Explanation:
        return self._explain(self._array(question.array).index_in_run(question.index), question.array)

    def _steps(self, question: requests.Steps | requests.Effects) -> Sequence[Step]:
        step = numbered(self._explanation(question).steps, 0, "step")
        is_why = False
        for turn in question.path:
            if isinstance(turn, int):
                step = numbered(step.why if is_why else step.children, turn, "step")
            is_why = turn == "why"
        return step.why if is_why else step.children

    def _likes(self, output: int) -> list[answers.Like]:
        array = self._array(output)
        index = self._pick(array, None).index
        return likes(array, index, self.writers(output).at(index))

    def _seek(self, question: requests.Seek) -> int | None:
        name, value = question.name, question.value
        if question.array is not None:
            array = self._array(question.array)
            found = array.comparison[checked_index(question.index, array.comparison)].output
            name = element(array.comparison.name, array.index_in_run(question.index))
            value = None if found.dtype.names else stories.shown_value(found[()])
        followed = self._trace(question.block, question.thread, self._launch_number(question.launch))
        return opening_step(followed, origin_at(question.place), question.fault, name, value)

    def _accesses(self, question: requests.Accesses) -> list[answers.ArrayAccesses]:
        found = accesses(
            self.run,
            question.block,
            question.thread,
            warp=question.warp,
            launch=self._launch_number(question.launch),
            progress=self._progress,
        )
        return footprints(self.run.job.launches[question.launch].views or self.run.job.views, found)

    def _pipeline(self, question: requests.Pipeline) -> answers.Answer:
        found = pipeline(self.run, question.block, self._launch_number(question.launch), self._progress)
        dialect = self.run.job.launches[question.launch].module.dialect
        return describe_pipeline(found, question.block, not dialect.manages_threads)

    def _bisect(self) -> answers.WrongStage | None:
        culprit = bisect(self.run, progress=self._progress)
        if culprit is None:
            return None
        return answers.WrongStage(culprit.position, culprit.reason.partition("\n")[0])
