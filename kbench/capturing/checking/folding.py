"""Says which of a program's findings account for the wrong elements of some of its arrays."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.findings.causes import findings_from
from kbench.analysis.findings.emulated import damage_of, reported_faults
from kbench.analysis.findings.spoiling import Culprits
from kbench.analysis.joining.building import Held
from kbench.analysis.joining.events import Event, flow
from kbench.analysis.replays import provenance_of
from kbench.capturing.recording import kind_and_line
from kbench.core.comparison import Comparison, Status
from kbench.core.findings import INDEPENDENT, Finding
from kbench.core.job import Progress
from kbench.core.program import Program
from kbench.core.run import Run
from kbench.replay.damage.blaming import Damage
from kbench.replay.survey import Survey


class _Spoiler(NamedTuple):
    finding: Finding
    is_followed: bool
    """Every step from its launch to the array is in the job, so that a replay can tell what it spoils."""


class Folding:
    def __init__(
        self,
        program: Program,
        events: Sequence[Event],
        followed: frozenset[Event],
        arrays: Sequence[Held],
        comparisons: Sequence[Comparison],
        keeps_all: bool = False,
    ) -> None:
        """Unless it `keeps_all`, its `findings` are only those that lie behind the arrays."""
        of_launch: dict[int | None, list[Finding]] = {}
        for finding in program.findings:
            of_launch.setdefault(finding.launch, []).append(finding)

        def label(event: Event, given: frozenset[_Spoiler]) -> frozenset[_Spoiler]:
            numbers = {event.number, event.run.same_fault_as} - {None} if event.run else set()
            given |= {_Spoiler(finding, True) for number in numbers for finding in of_launch.get(number, ())}
            return given if event in followed else frozenset(_Spoiler(each.finding, False) for each in given)

        def of_host(event: Event) -> set[_Spoiler]:
            """A finding with no launch is on the host's line of a copy or an op."""
            place = event.origin and (event.origin.file, event.origin.line)
            return {
                _Spoiler(each, False) for each in of_launch.get(None, ()) if (each.file, each.line) == place
            }

        spoilers = flow(events, lambda event, given: label(event, given | of_host(event)))
        self._comparisons = comparisons
        self._spoilers = [
            {each for each in spoilers[array.view.buffer] if _may_spoil(each.finding, comparison)}
            for array, comparison in zip(arrays, comparisons, strict=True)
        ]
        behind = {each.finding for found in self._spoilers for each in found}
        is_compared = any(each.expected is not None for each in comparisons)
        # A reference knows better than a launch alone whether a NaN is a fault.
        self.findings = tuple(
            each
            for each in program.findings
            if each in behind or (keeps_all and not (is_compared and each.kind == "nonfinite"))
        )

    def culprits(self, run: Run, progress: Progress) -> Culprits:
        """A replay follows the faults that it has too. Any other counts for all that lies downstream."""

        @cache
        def replayed() -> tuple[Damage, list[int | None]] | None:
            survey = provenance_of(run, progress) if run.settings.backend == "emulator" else None
            if not isinstance(survey, Survey):
                return None
            places = {
                kind_and_line(finding): number for number, finding in reversed(list(enumerate(self.findings)))
            }
            own = findings_from(reported_faults(survey))
            return damage_of(survey, progress), [places.get(kind_and_line(finding)) for finding in own]

        def culprits(output: int, flat: NDArray[np.intp]) -> NDArray[np.int16]:
            found = np.full(len(flat), INDEPENDENT, np.int16)
            spoilers = sorted(
                (self.findings.index(each.finding), each.is_followed) for each in self._spoilers[output]
            )
            numbers: list[int | None] = []
            if any(is_followed for _, is_followed in spoilers) and (replay := replayed()):
                damage, numbers = replay
                causes = damage.culprits(output, flat)
                # The replay may see consequences that the program has folded into an earlier finding.
                for cause in np.unique(causes[causes != INDEPENDENT]).tolist():
                    number = numbers[cause] if cause >= 0 else None
                    found[causes == cause] = spoilers[0][0] if number is None else number
            is_nonfinite = np.isin(self._comparisons[output].status.flat[flat], (Status.NAN, Status.INF))
            for number, is_followed in spoilers:
                if not is_followed or number not in numbers:
                    among = is_nonfinite | (self.findings[number].kind != "nonfinite")
                    found[(found == INDEPENDENT) & among] = number
            return found

        return culprits


def _may_spoil(finding: Finding, comparison: Comparison) -> bool:
    return finding.kind != "nonfinite" or bool(comparison.counts[Status.NAN] + comparison.counts[Status.INF])
