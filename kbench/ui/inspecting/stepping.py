"""A thread's trace as the pages of the stepper, and the step on which that opens."""

import numpy as np

from kbench.analysis.trace import Moment, Trace
from kbench.core.findings import Origin
from kbench.ui.inspecting.stories import shown_value
from kbench.ui.protocol import answers

PAGE = 500
"""How many moments of a trace are sent in one answer."""
MOST_SEARCHED = 2000
"""How many passes of a line are looked through for a value."""


def page_of(trace: Trace, page: int) -> answers.TracePage:
    def listed(step: int, moment: Moment) -> answers.Moment:
        passes = trace.passes(Origin(moment.file, moment.line))
        at = int(np.searchsorted(passes, step))
        return answers.Moment(
            file=moment.file,
            line=moment.line,
            text=moment.text.strip(),
            function=moment.function,
            locals=[(name, shown_value(value)) for name, value in moment.locals.items()],
            changed=tuple(moment.changed),
            passes=(at + 1, len(passes)),
            around=(
                int(passes[at - 1]) if at else None,
                int(passes[at + 1]) if at + 1 < len(passes) else None,
            ),
        )

    start = page * PAGE
    moments = [listed(step, moment) for step, moment in enumerate(trace[start : start + PAGE], start)]
    return answers.TracePage(len(trace), trace.truncated, PAGE, moments)


def opening_step(
    trace: Trace, line: Origin, fault: str | None, name: str | None, value: str | None
) -> int | None:
    """The pass of a line that had a kind of `fault`, or gave `name` its `value`. With neither, the first."""
    passes: list[int] = trace.passes(line).tolist()
    if not passes or not (fault or name or value):
        return next(iter(passes), None)

    def made(step: int) -> dict[str, str]:
        moment = trace[step]
        return {each: shown_value(moment.locals[each]) for each in moment.changed}

    if fault == "nonfinite":
        spoiling = (
            step for step in passes[:MOST_SEARCHED] if {"NaN", "Inf", "-Inf"} & {*made(step).values()}
        )
        return next(spoiling, passes[-1])
    if fault:
        return min(set(passes).intersection(trace.faulty_steps), default=passes[-1])
    # An op's outputs have other names than its kernels' parameters, so the value alone may have to tell.
    best = 0, passes[-1]
    for step in reversed(passes[-MOST_SEARCHED:]):
        values = made(step)
        if values.get(name or "", "") == value:
            return step
        best = max(best, (2 * (value in values.values()) + (name in values), step))
    return best[1]
