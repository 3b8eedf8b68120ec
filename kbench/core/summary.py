"""A run as plain text, for a terminal or a CI log."""

import textwrap
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from kbench.core.comparison import Comparison, Status, is_floating
from kbench.core.findings import Finding, Hint
from kbench.core.job import Job
from kbench.core.kernel import Kernel
from kbench.core.pieces import CHUNK, for_each_share, regions
from kbench.core.terminal import printable
from kbench.core.wording import counted, element, extents, number, told_apart

PRINTED_LINES = 10
STATUS_WORDS = {Status.MISMATCH: "wrong", Status.NAN: "NaN", Status.INF: "Inf", Status.UNWRITTEN: "unwritten"}


class Result(Protocol):
    """What a summary reads of a `Run`, which imports this module to print itself."""

    @property
    def job(self) -> Job: ...
    @property
    def kernel(self) -> Kernel: ...
    @property
    def comparisons(self) -> tuple[Comparison, ...]: ...
    @property
    def findings(self) -> tuple[Finding, ...]: ...
    @property
    def hints(self) -> tuple[Hint, ...]: ...
    @property
    def unchecked(self) -> tuple[str, ...]: ...
    @property
    def printed(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def seconds(self) -> float | None: ...
    @property
    def same_fault_as(self) -> int | None: ...


def is_sampled(run: Result) -> bool:
    return any(comparison.ran is not None for comparison in run.comparisons)


def verdict(run: Result) -> str:
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in run.findings))
    if not kinds and run.same_fault_as is not None:
        kinds = f"as launch {run.same_fault_as} did"
    passed = "ok in the blocks that ran" if is_sampled(run) else "ok"
    return printable(f"{run.kernel.name} on {run.device}: {f'FAILED ({kinds})' if kinds else passed}")


def summarize(run: Result) -> str:
    return printable("\n".join(_lines(run)))


def _lines(run: Result) -> Iterator[str]:
    yield verdict(run)
    for launch in run.job.launches:
        if launch.operation:
            continue
        shared = f", {launch.shared:,} bytes of dynamic shared memory" if launch.shared else ""
        number = "" if launch.number is None else f" {launch.number} ({launch.module.name})"
        origin = f", from {launch.origin}" if launch.origin else ""
        cluster = f", cluster {extents(launch.cluster)}" if max(launch.cluster) > 1 else ""
        target = f", for {launch.module.architecture}" if launch.module.dialect.has_varying_target else ""
        shape = f"grid {extents(launch.grid)}{cluster}, block {extents(launch.block)}"
        yield f"  launch{number}: {shape}{shared}{target}{origin}"
    if run.seconds is not None:
        yield f"  time: {run.seconds * 1e6:,.1f} us"
    for finding in run.findings:
        yield from located(finding.kind, finding, run)
    for comparison in run.comparisons:
        yield from _output(comparison)
    for hint in run.hints:
        yield from located("hint", hint, run)
    for sentence in run.unchecked:
        yield f"  not checked: {sentence}"
    if printed := run.printed.splitlines():
        yield "  printed:"
        yield from (f"    {line}" for line in printed[:PRINTED_LINES])
        if len(printed) > PRINTED_LINES:
            yield f"    ... and {counted(len(printed) - PRINTED_LINES, 'more line')} in run.printed"


def located(label: str, remark: Finding | Hint, run: Result | None) -> Iterator[str]:
    """A remark with its place, and the text of that line if `run` has it."""
    place = f"{remark.file}:{remark.line}: " if remark.file and remark.line else ""
    yield f"  {place}{label}: {textwrap.indent(remark.message, '    ').lstrip()}"
    if run and remark.file and remark.line:
        for text in source_of(remark.file, run).split("\n")[remark.line - 1 : remark.line]:
            if text.strip():
                yield f"    {remark.line} | {textwrap.shorten(text, 200)}"


def source_of(file: str, run: Result) -> str:
    if file == run.kernel.file:
        return run.kernel.source
    codes = filter(None, (launch.module.ptx for launch in run.job.launches))
    return next((ptx.texts[file] for ptx in codes if file in ptx.texts), "")


def _output(comparison: Comparison) -> Iterator[str]:
    output, worst = comparison.output, comparison.worst
    title = f"  {comparison.name} {output.dtype}{list(output.shape)}"
    counts, checked = comparison.counts, comparison.checked
    size = checked.output.size
    rest = f"; {counts[Status.NOT_RUN]:,} more not run" if counts[Status.NOT_RUN] else ""
    if faults := ", ".join(f"{counts[kind]:,} {word}" for kind, word in STATUS_WORDS.items() if counts[kind]):
        yield f"{title}: {faults} of {counted(size, 'element')}{rest}"
    elif rest and not size:
        yield f"{title}: {counted(output.size, 'element')} not run"
    elif comparison.expected is None:
        yield f"{title}: {f'{size:,} ' * bool(rest)}not compared{rest}"
    else:
        yield f"{title}: {size:,} of {size:,} match{rest}"
    if comparison.expected is None or worst is None:
        return
    pair = output[worst], comparison.expected[worst]
    got, wanted = told_apart(*pair) if comparison.wrong_count else map(number, pair)
    got = "unwritten" if comparison.unwritten[worst] else got
    allowed = float(comparison[worst].allowed)
    yield f"    worst: {element(comparison.name, worst)} is {got}, expected {wanted} +/- {allowed:.2g}"
    if is_floating(output.dtype):
        peaks = for_each_share(lambda share: _largest_errors(checked[share]), checked.output.shape)
        absolute, relative, ulp = np.max(peaks, axis=0)
        if absolute:
            yield f"    largest errors: {absolute:.2g} absolute, {relative:.2g} relative, {ulp:.3g} ULP"


def _largest_errors(comparison: Comparison) -> Any:
    parts = (comparison[region] for region in regions(comparison.output.shape, 4 * CHUNK))
    return np.max(
        [[_largest(part.absolute), _largest(part.relative), _largest(part.ulp)] for part in parts], 0
    )


def _largest(errors: Any) -> float:
    return float(np.max(errors, where=np.isfinite(errors), initial=0.0))
