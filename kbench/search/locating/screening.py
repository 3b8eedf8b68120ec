"""Tries many edits of one kernel quickly, on the memory that its first launch began with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kbench.analysis.replays import replayable
from kbench.core.errors import Error
from kbench.core.findings import COMPARISON_KINDS
from kbench.core.job import Copy, Launch
from kbench.core.memory import Bytes
from kbench.core.run import Run
from kbench.frontends.edits.editor import Editor, Evaluated, Switched
from kbench.frontends.edits.making import Edit
from kbench.replay.rehearsal import rehearse
from kbench.search.locating.attempts import attempt
from kbench.search.locating.watching import Effect, Watch

_LEAST_BUDGET = 30_000
_BUDGET_FACTOR = 8
"""An edit that makes the kernel this much slower is taken to hang."""

Version = Switched | Evaluated


class Screen:
    def __init__(self, run: Run, editor: Editor, watches: Sequence[Watch]) -> None:
        self._run, self._editor, self._watches = run, editor, watches
        self._job = replayable(run)
        self._budget: int | None = None
        self._memory = [
            np.full(each.size, 0xFF, np.uint8) if each.contents is None else each.contents
            for each in self._job.buffers
        ]
        log = [each for each in self._job.log if isinstance(each, Copy | Launch)]
        first = next(place for place, each in enumerate(log) if self._is_edited(each))
        self._rest = log[first:]
        for command in log[:first]:
            self._perform(command, self._memory, None, watches[-1])

    @cached_property
    def is_quick(self) -> bool:
        """Whether the unedited kernel gives the run's own results in the quick way."""
        nothing = Edit(0, 0.0, {})
        if (version := self.prepare([nothing]).get(nothing)) is None:
            return False
        most = 0
        for watch in self._watches:
            memory, _, instructions = self._outcome(version, watch)
            if not watch.resembles_run(errors := watch.errors_in(memory)) and self._has_only_wrong_values:
                return False
            watch.start_from(errors)
            most = max(
                most,
                instructions
                // (self._editor.launch.block_count if watch.blocks is None else len(watch.blocks)),
            )
        self._budget = max(_LEAST_BUDGET, _BUDGET_FACTOR * most)
        return True

    def prepare(self, edits: Sequence[Edit]) -> Mapping[Edit, Version]:
        """It may be called from another thread, while earlier edits are being tried."""
        return self._editor.quick_versions(edits)

    def effects(self, versions: Mapping[Edit, Version]) -> Iterator[tuple[Edit, Effect]]:
        for edit, version in versions.items():
            for watch in self._watches:
                memory, is_sound, _ = self._outcome(version, watch)
                effect = watch.effect(watch.errors_in(memory), is_sound)
                if not effect.passes:
                    break
            yield edit, effect

    def slow_effect(self, edit: Edit) -> Effect | None:
        """By a rerun. None if the edit does not compile, or the op refuses its result."""
        edited = attempt(self._run, lambda share: None, source=self._editor.source_with(edit))
        if edited is None:
            return None
        if edited.ok:
            return Effect(passes=True, gain=1.0, mended=1.0)
        watch = self._watches[-1]
        effect = watch.effect(watch.errors_of(edited), not has_faults(edited))
        return replace(effect, passes=False)

    @property
    def _has_only_wrong_values(self) -> bool:
        """What a race or a stray access gives depends on how the kernel is run."""
        return not has_faults(self._run)

    def _outcome(self, version: Version, watch: Watch) -> tuple[list[Bytes], bool, int]:
        memory, is_sound, total = list(self._memory), True, 0
        for command in self._rest:
            try:
                is_clean, instructions = self._perform(command, memory, version, watch)
            except Error:  # The edit has brought in something that the emulator refuses.
                return memory, False, total
            is_sound, total = is_sound and is_clean, max(total, instructions)
        return memory, is_sound, total

    def _perform(
        self, command: Copy | Launch, memory: list[Bytes], version: Version | None, watch: Watch
    ) -> tuple[bool, int]:
        if isinstance(command, Copy):
            if command.source.contents is not memory[command.buffer]:
                target = memory[command.buffer] = memory[command.buffer].copy()
                for rows, data in zip(command.source.parts, command.source.packed(), strict=True):
                    replace(rows, offset=command.offset + rows.offset).of(target)[...] = data
            return True, 0
        if version is None or not self._is_edited(command):
            # Another kernel's fault is not this edit's.
            rehearse(self._job, command, None, memory, None, {})
            return True, 0
        if not isinstance(version, Switched):
            return version(
                command, range(command.block_count) if watch.blocks is None else watch.blocks.tolist(), memory
            ), 0
        module = version.module
        launch = replace(command, module=module, entry=module.signatures[module.name].entry)
        return rehearse(self._job, launch, watch.blocks, memory, self._budget, version.symbols)

    def _is_edited(self, command: Copy | Launch) -> bool:
        return isinstance(command, Launch) and self._editor.is_launched_by(command)


def has_faults(run: Run) -> bool:
    """Whether it has a finding of memory or synchronisation, and not only of its values."""
    return any(finding.kind not in COMPARISON_KINDS for finding in run.findings)
