"""Suspects, repairs, and the inputs that were needed and used, as the data that their view draws."""

from difflib import SequenceMatcher
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.core.located import InputUse, Located, Repair, Suspect
from kbench.core.run import Run
from kbench.ui.inspecting.documents import highlighted
from kbench.ui.inspecting.footprints import cells_for, footprint
from kbench.ui.inspecting.kernels import ShownKernel, shown_kernels
from kbench.ui.protocol.located import DiffRow, LocatedInfo, Overlay, RepairInfo, SuspectInfo

MOST_INPUTS = 12


def describe_located(run: Run, number: int = 1, so_far: Located | None = None) -> LocatedInfo | None:
    """What a search that is under way has `so_far`, or else what the last search left with the run."""
    located: Located | None = so_far or run.located.value
    if located is None:
        return None
    kernels = shown_kernels(run)
    return LocatedInfo(
        run=number,
        is_searching=so_far is not None,
        edits_tried=located.edits_tried,
        suspects=[_suspect(each, kernels) for each in located.suspects],
        repairs=[_repair(each, kernels) for each in located.repairs],
        inputs=[_overlay(each) for each in located.inputs[:MOST_INPUTS] if each.used.size],
        unchecked=located.unchecked,
    )


def _origins(shown: ShownKernel) -> list[Origin]:
    """What findings call each line of its source. Those of a Python string are lines of the Python file."""
    kernel, ptx = shown.kernel, shown.run.job.launches[0].module.ptx
    own = [Origin(kernel.file, line) for line in range(1, kernel.source.count("\n") + 2)]
    return list(map(ptx.embedding.placed, own)) if ptx and ptx.embedding else own


def _suspect(suspect: Suspect, kernels: list[ShownKernel]) -> SuspectInfo:
    # Sources that were given as text may have the same made-up file name, so the line's text decides.
    homes = [
        (text.strip() not in suspect.text or not text.strip(), index)
        for index, shown in enumerate(kernels)
        for origin, text in zip(_origins(shown), shown.kernel.source.split("\n"), strict=True)
        if origin == Origin(suspect.file, suspect.line)
    ]
    kernel = min(homes)[1] if homes else None
    return SuspectInfo(suspect.file, suspect.line, suspect.evidence, suspect.text, suspect.is_guess, kernel)


def _repair(repair: Repair, kernels: list[ShownKernel]) -> RepairInfo:
    lines = repair.source.split("\n")
    matchers = [SequenceMatcher(None, each.kernel.source.split("\n"), lines, False) for each in kernels]
    index = max(range(len(kernels)), key=lambda at: matchers[at].quick_ratio())
    kernel, origins = kernels[index].kernel, _origins(kernels[index])
    old, new = (highlighted(text, kernel.language) for text in (kernel.source, repair.source))
    hunks = []
    for changes in matchers[index].get_grouped_opcodes(1):
        rows = []
        for change, old_start, old_end, start, end in changes:
            kind: Literal["same", "removed"] = "same" if change == "equal" else "removed"
            rows += [DiffRow(kind, origins[at].line, old[at]) for at in range(old_start, old_end)]
            rows += [DiffRow("added", None, tokens) for tokens in new[start:end] if change != "equal"]
        hunks.append(rows)
    return RepairInfo(repair.file, repair.line, repair.tried, hunks, repair.source, index)


def _overlay(use: InputUse) -> Overlay:
    used, needed = use.used, use.needed
    masks = (
        {"used": used}
        if needed is None
        else {"both": needed & used, "missed": needed & ~used, "surplus": used & ~needed}
    )
    # One output element takes a sliver of a large input, which a picture of the whole would blur.
    window = _bounds(used if needed is None else used | needed)
    shape = used[window].shape
    parts = {name: footprint(shape, np.flatnonzero(mask[window])) for name, mask in masks.items()}
    for name, part in parts.items():
        part.first = [_sliced(use, _bounds(masks[name]))] if part.count else []
    return Overlay(use.name, use.element, used.shape, _sliced(use, window), cells_for(shape), parts)


def _bounds(mask: NDArray[np.bool_]) -> tuple[slice, ...]:
    """The smallest box around its true elements. With none, the whole."""
    return tuple(
        slice(int(at.min()), int(at.max()) + 1) if at.size else slice(0, extent)
        for at, extent in zip(np.argwhere(mask).T, mask.shape, strict=True)
    )


def _sliced(use: InputUse, box: tuple[slice, ...]) -> str:
    spans = [str(each.start) if each.stop - each.start == 1 else f"{each.start}:{each.stop}" for each in box]
    return f"{use.name}[{', '.join(spans)}]" if spans else use.name
