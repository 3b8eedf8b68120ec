"""The kernels of a run, with their texts. A run that joins a program's launches has several."""

import difflib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from kbench.core.errors import Error, UnsupportedError
from kbench.core.joined import JoinedKernel
from kbench.core.kernel import Kernel
from kbench.core.run import Run
from kbench.ui.inspecting.documents import Document, main_documents, source_origins, stage_documents


@dataclass(frozen=True, eq=False)
class ShownKernel:
    run: Run
    """A run of this kernel alone."""
    launches: tuple[int, ...]
    """The numbers of all its launches."""
    draft: str
    """The name under which an edit of its source is kept. The kernels of one file share it."""

    @property
    def kernel(self) -> Kernel:
        return self.run.kernel

    @cached_property
    def emulated(self) -> Kernel:
        """The kernel whose lines a replay names: the run's own, or its CUDA twin."""
        # OpenCL that has no twin cannot be replayed, as each view that needs a replay will say.
        with suppress(UnsupportedError):
            return self.kernel.as_cuda()
        return self.kernel

    @cached_property
    def main_documents(self) -> list[Document]:
        return main_documents(self.run, self.emulated)

    @cached_property
    def documents(self) -> dict[str, Document]:
        return {each.id: each for each in stage_documents(self.kernel) + self.main_documents}

    @cached_property
    def origins(self) -> dict[str, list[str | None]]:
        return {each.file: source_origins(each) for each in (self.kernel, self.emulated)}

    def document(self, name: str) -> Document:
        if name not in self.documents:
            raise Error(f"This run has no text called {name!r}. It has {', '.join(self.documents)}.")
        return self.documents[name]


def shown_kernels(run: Run) -> list[ShownKernel]:
    """In the order of their first launches. Each stands for its first with a finding, or else its last."""
    if not isinstance(run.kernel, JoinedKernel):
        return [
            ShownKernel(run, tuple(map(run.job.number_of, range(len(run.job.launches)))), run.kernel.file)
        ]
    launches: dict[Kernel, list[Run]] = {}
    for each in run.kernel.runs:
        launches.setdefault(each.kernel, []).append(each)
    blamed = {finding.launch for finding in run.findings}

    def draft(kernel: Kernel) -> str:
        # Sources that were given as text may have the same made-up file name.
        namesakes = (each for each in launches if each.file == kernel.file)
        texts = list(dict.fromkeys(each.source for each in namesakes))
        return f"{kernel.file} {texts.index(kernel.source)}" if texts[1:] else kernel.file

    return [
        ShownKernel(
            next((each for each in runs if each.job.number_of(0) in blamed), runs[-1]),
            tuple(each.job.number_of(0) for each in runs),
            draft(kernel),
        )
        for kernel, runs in launches.items()
    ]


def unified_diff(run: Run, file: str, text: str) -> str:
    """From the run's text of a file. Of several files with one made-up name, the most alike is meant."""
    kernels = [each.kernel for each in shown_kernels(run)]
    olds = [old for each in kernels if (old := {**each.headers, each.file: each.source}.get(file))]
    new = text.splitlines(keepends=True)
    diffs = [
        list(difflib.unified_diff(old.splitlines(keepends=True), new, file, file)) for old in olds or [""]
    ]
    ending = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + ending for line in min(diffs, key=len))
