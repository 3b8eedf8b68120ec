"""Words all that a pass of the emulator found: its findings, its hints, and what it could not check."""

from collections.abc import Iterator
from dataclasses import replace

from kbench.analysis.findings.causes import faults_by_finding, findings_from
from kbench.analysis.findings.messages import overflow_in_words
from kbench.analysis.findings.phrases import line_in, verb
from kbench.analysis.waste import waste_hints
from kbench.core.faults import FaultKind, Hang, Space
from kbench.core.findings import Hint
from kbench.core.job import Execution, Progress
from kbench.core.wording import counted
from kbench.replay.damage.blaming import Damage
from kbench.replay.faults import Fault
from kbench.replay.overflows import overflow_behind, overflow_in_thread
from kbench.replay.survey import Survey

_BLOCKS_NAMED = 12
_OVERFLOWS_SOUGHT = 3
"""Each costs a replay of one block."""


def worded(execution: Execution) -> Execution:
    survey: Survey = execution.survey
    faults = _with_overflows(survey, reported_faults(survey))
    return replace(
        execution,
        findings=tuple(findings_from(faults)),
        hints=tuple(_hints(survey)),
        unchecked=tuple(_unchecked(survey)),
    )


def damage_of(survey: Survey, progress: Progress) -> Damage:
    """Its causes are numbered as the findings of `worded` are."""
    return Damage(survey, faults_by_finding(reported_faults(survey)), progress)


def _with_overflows(survey: Survey, faults: list[Fault]) -> list[Fault]:
    """Looks for an overflow behind each of the first findings of an access out of bounds."""
    strays = [first for first, *_ in faults_by_finding(faults) if first.kind == FaultKind.OUT_OF_BOUNDS]
    found = {fault.slot: overflow_behind(survey, fault, None) for fault in strays[:_OVERFLOWS_SOUGHT]}
    return [replace(fault, overflow=found.get(fault.slot)) for fault in faults]


def overflow_of_writer(
    survey: Survey, launch: int, block: int, thread: int, progress: Progress
) -> str | None:
    """An index that wraps round may land within its array, and then shows only as a wrong value."""
    found = overflow_in_thread(survey, launch, block, thread, progress)
    if found is None:
        return None
    line = line_in(survey.job.launches[launch].module, found.access.origin)
    effect = f"In the thread that wrote it, {line} {verb(found.access)} the wrong element."
    return f"{effect} {overflow_in_words(found)}"


def reported_faults(survey: Survey) -> list[Fault]:
    return [fault for fault in survey.faults if not _may_be_for_want_of_a_block(survey, fault)]


def _may_be_for_want_of_a_block(survey: Survey, fault: Fault) -> bool:
    """A block that synchronises with others may wait for, or read, what a block outside the sample writes."""
    if survey.schedule[fault.launch] is None or fault.launch not in survey.exchanges:
        return False
    if fault.kind == FaultKind.HANG:
        return fault.offset == Hang.WAITING
    return (
        fault.kind == FaultKind.UNDEFINED_MEMORY
        and fault.area is not None
        and fault.area.space == Space.GLOBAL
    )


def _hints(survey: Survey) -> Iterator[Hint]:
    for finding in findings_from(list(survey.harmless)):
        yield Hint(finding.message, finding.file, finding.line)
    for view in survey.written_inputs:
        yield Hint(f"the kernel writes to {view.name}, an input. Pass it as kb.inout(array) to check it.")
    if survey.print_limit:
        yield Hint(f"only the first {survey.print_limit:,} characters that the kernel printed were kept.")
    if survey.has_too_many_faults:
        yield Hint("the run was stopped early, as it had faults at thousands of places.")
    for profile in survey.profiles if survey.completed else ():
        yield from waste_hints(profile)


def _unchecked(survey: Survey) -> Iterator[str]:
    if survey.sites.whole_frames:
        functions = counted(survey.sites.whole_frames, "function")
        yield (
            f"overruns from one local variable into the next in {functions}, since the kernel has more "
            "of them than the emulator can tell apart."
        )
    for view in survey.unforeseen:
        yield (
            f"races with the reads of {view.name} that came before the first write to it, since the kernel "
            "writes it through a pointer that kbench could not follow. Pass it as kb.inout(array)."
        )
    for number, blocks in survey.schedule.items():
        if blocks is None:
            continue
        total = survey.job.launches[number].block_count
        launch = f" of launch {number}" * (len(survey.schedule) > 1)
        listed = ", ".join(map(str, blocks[:_BLOCKS_NAMED])) + ", ..." * (len(blocks) > _BLOCKS_NAMED)
        yield (
            f"{total - len(blocks):,} of the {total:,} blocks{launch}, which did not run. Their elements "
            "count as not run, and neither races with them nor elements that no block writes can show. "
            f"Those that ran: {listed}."
        )
        if site := survey.exchanges.get(number):
            yield (
                f"what the blocks that ran need from the others, with which they exchange values at "
                f"{site.origin}. An element that differs from the reference counts as not run, since it may "
                "be unfinished. Leave out blocks= to check it."
            )
    for finding in findings_from(
        [fault for fault in survey.faults if _may_be_for_want_of_a_block(survey, fault)]
    ):
        verb = "waits for" if finding.kind == "hang" else "reads"
        yield (
            f"the rest of block {finding.block}, which at {finding.file}:{finding.line} {verb} a value that "
            "no block that ran has written. Leave out blocks=, or add the block that writes it."
        )
    for view, output in zip(survey.job.outputs, survey.outputs, strict=True):
        if output.written is not None and (sums := int(survey.are_sums(output).sum())):
            yield (
                f"{counted(sums, 'element')} of {view.name} that the blocks updated with atomics. They count "
                "as not run, since other blocks may add to them too."
            )
