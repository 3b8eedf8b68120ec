"""Answers the views' questions about one run. Every host asks through here, and gets plain JSON data."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

from kbench.core.run import Run
from kbench.ui import patches
from kbench.ui.arrays import shown_arrays
from kbench.ui.description import describe
from kbench.ui.documents import Document, changes, listing, main_documents, stage_documents
from kbench.ui.mapping import Authors
from kbench.ui.scales import scale_of

QUICK = ("values", "scale", "document")
REPLAYS = ("writers", "block", "bisect")
"""The questions that may run the kernel again."""


class Inspector:
    def __init__(self, run: Run, cells: int = patches.SMALL) -> None:
        """`cells` is the most elements to send when a whole array is asked for."""
        self.run = run
        self.arrays = shown_arrays(run)
        self._cells = cells
        self._main = main_documents(run)
        self.documents: dict[str, Document] = {
            each.id: each for each in stage_documents(run.kernel) + self._main
        }
        self._authors: dict[int, Authors] = {}

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe(self.run, self.arrays, self._main)

    def authors(self, output: int) -> Authors:
        if output not in self._authors:
            self._authors[output] = Authors(self.run, output, self.arrays[output])
        return self._authors[output]

    def values(self, array: int, region: Mapping[str, Any] | None = None) -> dict[str, Any]:
        shown, sample = self.arrays[array], self._sample(array, region)
        return patches.patch(shown, sample, patches.value_columns(shown, sample))

    def writers(self, array: int, region: Mapping[str, Any] | None = None) -> dict[str, Any]:
        sample = self._sample(array, region)
        return patches.patch(self.arrays[array], sample, self.authors(array).columns(sample.index))

    def _sample(self, array: int, region: Mapping[str, Any] | None) -> patches.Sample:
        shown = self.arrays[array]
        return patches.sample_region(shown, region) if region else patches.sample_all(shown, self._cells)

    def scale(self, array: int, field: str) -> dict[str, Any]:
        return {**asdict(scale_of(self.arrays[array], field)), "states": self.arrays[array].counts}

    def block(self, array: int, launch: int, block: int) -> dict[str, list[int]]:
        return self.authors(array).threads_of(launch, block)

    def document(self, document: str) -> dict[str, Any]:
        return listing(self.documents[document], self.run.kernel)

    def diff(self, document: str, old: "Inspector", old_document: str) -> list[Any]:
        return changes(old.documents[old_document], self.documents[document])
