"""Holds an edit that passes to inputs that the search never saw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kbench.analysis.explain import explain_without_evidence
from kbench.core.comparison import Status
from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.core.wording import counted, enumerated
from kbench.search.locating.attempts import attempt
from kbench.search.locating.variants import Variant, fresh_variants, hostile_variants, shape_variants

_GIVEN = "the given inputs"


@dataclass(frozen=True, slots=True)
class Verdict:
    failure: str | None
    """The inputs on which it fails although a right kernel would not."""
    tried: str = ""
    shapes: frozenset[str] = frozenset()
    """The other shapes on which it passes."""
    is_complete: bool = False
    """That is all of them, so no other edit can hold better."""

    @property
    def passes_as_given(self) -> bool:
        return self.failure != _GIVEN


class Checker:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._originals: dict[Variant, Run | None] = {}

    @property
    def has_other_inputs(self) -> bool:
        return self._run.settings.reference is not None

    def verdict(self, source: str) -> Verdict:
        edited = self._rerun(self._run, source=source)
        if edited is None or not edited.ok:
            return Verdict(_GIVEN)
        counts = list[int]()
        for variants, is_failure in ((self._fresh, self._fails), (self._hostile, self._fails_by_logic)):
            usable = [each for each in variants if self._is_usable(each)]
            for variant in usable:
                if is_failure(self._rerun(edited, **variant.options)):
                    return Verdict(variant.name)
            counts.append(len(usable))
        shapes = set()
        for variant in self._shapes:
            # The kernel may not be meant for this shape, unless it was right on it before the edit.
            if (result := self._rerun(edited, **variant.options)) is not None and result.ok:
                shapes.add(variant.name)
            elif (original := self._original(variant)) is not None and original.ok:
                return Verdict(variant.name)
        return Verdict(
            None,
            _in_words(counts[0], counts[1], len(shapes)),
            frozenset(shapes),
            len(shapes) == len(self._shapes),
        )

    @cached_property
    def _fresh(self) -> list[Variant]:
        return self._made(fresh_variants)

    @cached_property
    def _hostile(self) -> list[Variant]:
        return self._made(hostile_variants)

    @cached_property
    def _shapes(self) -> list[Variant]:
        return self._made(shape_variants)

    def _made(self, make: Callable[[Run], Iterator[Variant]]) -> list[Variant]:
        return list(make(self._run)) if self.has_other_inputs else []

    def _is_usable(self, variant: Variant) -> bool:
        """Inputs break the kernel's contract if the reference refuses them, or they bring a new fault."""
        if (original := self._original(variant)) is None:
            return False
        known = {"mismatch", "nonfinite", *(finding.kind for finding in self._run.findings)}
        return all(finding.kind in known for finding in original.findings)

    def _original(self, variant: Variant) -> Run | None:
        if variant not in self._originals:
            # Of fresh and hostile values only the faults matter, so no time need go into judging rounding.
            loose = {"rtol": 1e-3, "atol": 1e-3} if variant not in self._shapes else {}
            self._originals[variant] = self._rerun(self._run, **variant.options | loose)
        return self._originals[variant]

    def _fails(self, run: Run | None) -> bool:
        return run is None or not run.ok

    def _fails_by_logic(self, run: Run | None) -> bool:
        """Hostile values may overflow or cancel in a kernel that is right."""
        if run is None or run.ok:
            return False
        for output, comparison in enumerate(run.comparisons):
            if comparison.counts[Status.MISMATCH]:
                worst = comparison.worst_of(comparison.checked.status == Status.MISMATCH)
                assert worst is not None
                return explain_without_evidence(run, worst, output, progress=self._progress).verdict in (
                    "logic",
                    "fault",
                )
        return any(finding.kind != "nonfinite" for finding in run.findings)

    def _rerun(self, run: Run, **options: Any) -> Run | None:
        return attempt(run, self._progress, **options)


def _in_words(fresh: int, hostile: int, shapes: int) -> str:
    kinds = (fresh, "fresh input"), (hostile, "hostile input"), (shapes, "other shape")
    parts = [counted(count, noun) for count, noun in kinds if count]
    if not parts:
        return "on the given inputs alone"
    return f"on the given inputs, {enumerated(parts)}"
