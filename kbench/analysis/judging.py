"""Turn wrong elements into findings, after those of the backend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.findings.spoiling import Culprits, culprits_in
from kbench.analysis.joining.wording import at_first_launch, at_source, writer_in_words
from kbench.analysis.patterns.places import likely_tiles, place_pattern
from kbench.analysis.patterns.threads import thread_pattern
from kbench.analysis.patterns.tiles import TileEvidence
from kbench.analysis.patterns.values import value_pattern
from kbench.analysis.rounding.doubts import Reason
from kbench.analysis.writers import writers_at
from kbench.core.comparison import Comparison, Status, is_floating, members
from kbench.core.findings import COMPARISON_KINDS, INDEPENDENT, SOME_CAUSE, Finding, Hint
from kbench.core.grids import coordinates
from kbench.core.job import Progress, View
from kbench.core.run import Run
from kbench.core.wording import counted, element, number, told_apart
from kbench.oracles.tolerance import looseness
from kbench.replay.writers import Writers

Mask = NDArray[np.bool_]

_BLOCKS_NAMED = 12


def judge(
    run: Run,
    damaged: Sequence[Mask] | Culprits,
    progress: Progress,
    reasons: Mapping[int, Reason] | None = None,
) -> Run:
    """`run` comes with the backend's findings alone. `damaged` tells which elements those account for."""
    findings, spoiled = list(run.findings), dict[int, list[str]]()
    culprits_of = culprits_in(run, damaged, progress) if run.findings else None
    hints = [hint for comparison in run.comparisons if (hint := looseness(comparison, run.settings))]
    for output, comparison in enumerate(run.comparisons):
        if comparison.expected is None and not _is_intermediate(run, output):
            hints += _infinities(comparison)
        if not comparison.wrong_count:
            continue
        status = comparison.checked.status
        if _is_intermediate(run, output):
            status = np.where(status == Status.UNWRITTEN.value, np.uint8(Status.OK), status)
        if culprits_of and status.any():
            status, wrong = np.array(status, order="C"), np.flatnonzero(status)
            culprits = culprits_of(output, wrong if comparison.ran is None else comparison.ran[wrong])
            status.flat[wrong[culprits != INDEPENDENT]] = Status.OK
            for culprit in np.unique(culprits[culprits != INDEPENDENT]).tolist():
                spoiled.setdefault(culprit, []).append(_share(comparison, _count(culprits == culprit)))
        for found in _findings(run, output, status, (reasons or {}).get(output), progress):
            if isinstance(found, Hint):
                hints.append(found)
            else:
                _add(findings, found, comparison.name)
    for culprit, shares in sorted(spoiled.items(), reverse=True):
        who = "This or a later fault" if culprit == SOME_CAUSE and run.findings[1:] else "This"
        if run.job.launches[0].views is not None:  # The finding has said what it spoils in its own launch.
            who = "In the end it"
        position = max(culprit, 0)
        findings[position] = findings[position].continued(f"{who} spoils {' and '.join(shares)}.")
    # What nothing wrote may be what another output's NaN or wrong value was made from.
    own = sorted(findings[len(run.findings) :], key=lambda finding: COMPARISON_KINDS.index(finding.kind))
    return replace(run, findings=(*findings[: len(run.findings)], *own), hints=(*hints, *run.hints))


def _is_intermediate(run: Run, output: int) -> bool:
    """Whether it is memory of a captured program, of which another launch may write the rest."""
    view = run.job.outputs[output]
    is_captured = run.job.buffers[view.buffer].made_by is not None
    return is_captured and run.comparisons[output].expected is None and view not in run.job.made


def _checked_index(comparison: Comparison) -> Any:
    assert comparison.ran is not None
    return np.unravel_index(comparison.ran, comparison.output.shape or (1,))


def _places(run: Run, comparison: Comparison, chosen: Mask) -> str | None:
    """In a sample, the places would show only which blocks ran."""
    if comparison.ran is not None:
        return None
    evidence = TileEvidence(run, run.comparisons.index(comparison), chosen)
    return place_pattern(chosen, likely_tiles(run.job), evidence.has_tile)


def _add(findings: list[Finding], new: Finding, output_name: str) -> None:
    """NaNs that one line made have one cause, however many outputs they reach."""
    for position, old in enumerate(findings):
        if old.kind == new.kind == "nonfinite" and new.line and (old.file, old.line) == (new.file, new.line):
            sentence = f"That line also spoils {counted(new.count, 'element')} of {output_name}."
            findings[position] = replace(old.continued(sentence), count=old.count + new.count)
            return
    findings.append(new)


def _findings(
    run: Run, output: int, status: NDArray[Any], reason: Reason | None, progress: Progress
) -> Iterator[Finding | Hint]:
    """`status`, and the masks that are made of it, are shaped like the comparison's `checked`."""
    comparison = run.comparisons[output]
    counts = comparison.counts
    if counts[Status.UNWRITTEN] and (unwritten := np.asarray(status == Status.UNWRITTEN.value)).any():
        first = element(comparison.name, _first(comparison, unwritten))
        message = f"nothing wrote {_share(comparison, _count(unwritten))}, starting at {first}."
        finding = Finding(
            "unwritten", _with(message, _places(run, comparison, unwritten)), count=_count(unwritten)
        )
        yield at_first_launch(finding, run.job, run.job.outputs[output])
    has_any = counts[Status.NAN] + counts[Status.INF]
    nonfinite = np.asarray(has_any and (status == Status.NAN.value) | (status == Status.INF.value))
    if nonfinite.any() and (comparison.expected is not None or not _has_nan_input(run)):
        from kbench.analysis.nonfinite import with_origin  # Loads LLVM.

        finding = _nonfinite(run, comparison, status, nonfinite)
        index = _first(comparison, nonfinite)
        if found := at_source(finding, run.job, run.job.outputs[output], index) or with_origin(
            finding, run, output, index, progress, _is_intermediate(run, output)
        ):
            yield found
    if counts[Status.MISMATCH] and (wrong := np.asarray(status == Status.MISMATCH.value)).any():
        finding = _mismatch(run, output, wrong, progress)
        yield _with_reason(finding, reason) if reason else finding


def _nonfinite(run: Run, comparison: Comparison, status: NDArray[Any], nonfinite: Mask) -> Finding:
    kinds = " or ".join(
        word for word, kind in (("NaN", Status.NAN), ("Inf", Status.INF)) if (status == kind).any()
    )
    index = _first(comparison, nonfinite)
    first = f"{element(comparison.name, index)} is {number(comparison.output[index])}"
    if comparison.expected is not None:
        first += f", expected {number(comparison.expected[index])}"
    message = f"{kinds} in {_share(comparison, _count(nonfinite))}; {first}."
    return Finding(
        "nonfinite",
        _with(message, _places(run, comparison, nonfinite)),
        count=_count(nonfinite),
    )


def _mismatch(run: Run, output: int, wrong: Mask, progress: Progress) -> Finding:
    comparison, worst = run.comparisons[output], run.comparisons[output].worst_of(wrong)
    assert worst is not None and comparison.expected is not None
    count = _count(wrong)
    got, wanted = told_apart(comparison.output[worst], comparison.expected[worst])
    message = _with(
        f"{_share(comparison, count)} {'is' if count == 1 else 'are'} wrong; "
        f"{element(comparison.name, worst)} is {got}, expected {wanted}.",
        value_pattern(comparison, wrong, _before(run, run.job.outputs[output])),
        _places(run, comparison, wrong),
    )
    if finding := at_source(
        Finding("mismatch", message, count=count), run.job, run.job.outputs[output], worst
    ):
        return finding
    if run.settings.backend != "emulator":  # What is quick on a device may take hours to replay.
        return Finding("mismatch", message, count=count)
    index = ... if comparison.ran is None or not worst else _checked_index(comparison)
    among = writers_at(run, output, index, progress)
    if among.block.shape == wrong.shape:
        message = _with(message, thread_pattern(wrong, among), _sampled_blocks(run, comparison, wrong, among))
    who = writers_at(run, output, worst, progress)
    if who.thread < 0:
        return Finding("mismatch", message, count=count)
    number, line = run.job.number_of(int(who.launch)), int(who.line)
    launch, file = run.job.launches[int(who.launch)], who.files.get(line)
    if launch.number is not None and len(run.job.launches) > 1:
        behind = run.provenance.value.blocks_behind([(output, worst)])
        message = _with(message, writer_in_words(run.job, run.job.outputs[output], int(who.launch), behind))
    message = _with(message, _overflow(run, who, progress))
    block, thread = coordinates(int(who.block), launch.grid), coordinates(int(who.thread), launch.block)
    return Finding("mismatch", message, file, line if file else None, block, thread, count, launch=number)


def _overflow(run: Run, who: Writers, progress: Progress) -> str | None:
    """Looking costs a replay of one block, and is done only where a product of two indices can overflow."""
    if (
        run.settings.backend != "emulator"
        or max(math.prod(view.shape) for view in run.job.views) ** 2 < 2**31
    ):
        return None
    from kbench.analysis.findings.emulated import (
        overflow_of_writer,  # Loads LLVM, as the emulator has by now.
    )

    return overflow_of_writer(
        run.provenance.value, int(who.launch), int(who.block), int(who.thread), progress
    )


def _sampled_blocks(run: Run, comparison: Comparison, wrong: Mask, who: Writers) -> str | None:
    """Which blocks of a sample are wrong, where others are right."""
    if comparison.ran is None or not wrong.any():
        return None
    faulty, every = np.unique(who.block[wrong]), np.unique(who.block)
    if not 1 < len(faulty) < len(every) or len(faulty) > _BLOCKS_NAMED:
        return None
    grid = run.job.launches[int(who.launch[wrong][0])].grid
    listed = ", ".join("({},{},{})".format(*coordinates(block, grid)) for block in faulty)
    return f"Of the {len(every):,} blocks that ran, they are in {listed}."


def _with_reason(finding: Finding, reason: Reason) -> Finding:
    """The line that loses the digits matters more than the one that stores them."""
    finding = finding.continued(reason.sentence)
    return replace(finding, file=reason.origin.file, line=reason.origin.line) if reason.origin else finding


def _infinities(comparison: Comparison) -> Iterator[Hint]:
    if is_floating(comparison.output.dtype):
        infinite = np.isinf(comparison.checked.output) & ~comparison.checked.unwritten
        if infinite.any():
            share = _share(comparison, _count(infinite))
            yield Hint(f"Inf in {share}. Pass reference= to learn whether that is right.")


def _has_nan_input(run: Run) -> bool:
    """Only a NaN excuses a NaN. An infinity that turns into one, as in a masked row, is a fault."""
    for array in run.arguments.arrays():
        if array.role == "out":
            continue
        contents, undefined = (
            run.arguments.contents(array),
            run.arguments.buffers[array.view.buffer].undefined,
        )
        if undefined is not None:
            contents = contents[replace(array.view, dtype=np.dtype(np.uint8)).of(undefined) == 0]
        nans = [np.isnan(part) for part in members(contents) if is_floating(part.dtype)]
        # A program may fill an output with NaN, to see what stays unwritten. A history tells if that is read.
        is_captured = run.settings.backend == "emulator" and run.arguments.buffers[array.view.buffer].made_by
        is_marked = is_captured and all(map(np.all, nans))
        if any(map(np.any, nans)) and not (is_marked and _was_written(run, array.view)):
            return True
    return False


def _was_written(run: Run, view: View) -> bool:
    pairs = zip(run.job.outputs, run.comparisons, strict=True)
    return any(output == view and not part.unwritten.all() for output, part in pairs)


def _count(chosen: Mask) -> int:
    return int(np.count_nonzero(chosen))


def _share(comparison: Comparison, count: int) -> str:
    size, which = comparison.checked.output.size, " that ran" * (comparison.ran is not None)
    if size == 1:
        return f"the one element of {comparison.name}{which}"
    some = "all" if count == size else f"{count:,} of the"
    return f"{some} {size:,} elements of {comparison.name}{which}"


def _with(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _first(comparison: Comparison, chosen: Mask) -> tuple[int, ...]:
    return comparison.index_of(int(chosen.argmax()))


def _before(run: Run, view: View) -> NDArray[Any] | None:
    contents = run.job.buffers[view.buffer].contents
    return None if contents is None or view in run.job.made else view.of(contents)
