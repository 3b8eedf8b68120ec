"""What the user has typed or edited, and no run has used yet."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from kbench.core.errors import CompileError, Error
from kbench.core.job import Progress
from kbench.core.joined import JoinedKernel
from kbench.core.run import Run
from kbench.running.runs import rerun
from kbench.ui.inspecting.kernels import ShownKernel
from kbench.ui.live.controls import label_of, rerun_options
from kbench.ui.live.history import Entry
from kbench.ui.live.recipes import Recipe
from kbench.ui.protocol.state import Failure


@dataclass(frozen=True)
class Edit:
    shown: ShownKernel
    source: str | None
    headers: Mapping[str, str]

    @property
    def options(self) -> dict[str, Any]:
        source = {} if self.source is None else {"source": self.source}
        return source | ({"headers": dict(self.headers)} if self.headers else {})

    @property
    def words(self) -> str:
        names = ["source"] * (self.source is not None) + [PurePath(name).name for name in self.headers]
        return f"edited {' and '.join(names)}"

    @property
    def texts(self) -> dict[str, str]:
        """By the names that errors give to their files."""
        return dict(self.headers) | ({} if self.source is None else {self.shown.kernel.file: self.source})


@dataclass(frozen=True)
class Changes:
    typed: Mapping[str, str] = field(default_factory=dict)
    """By the name of the control. A bad value stays here until the user corrects it."""
    edit: Edit | None = None

    def __bool__(self) -> bool:
        return bool(self.typed or self.edit)

    def run(self, first: Run, base: Entry, progress: Progress) -> Entry:
        """`first` is the run whose settings are the defaults."""
        edit = self.edit
        options = rerun_options(first, base.run, self.typed) | (edit.options if edit else {})
        preset = options.get("preset", base.preset)
        words = [f"{label_of(name)} = {text.strip() or 'default'}" for name, text in self.typed.items()]
        change = ", ".join([*words, edit.words] if edit else words)
        start, recipe, options = _rerun_plan(base.run, base.recipe, edit.shown if edit else None, options)
        given = base.given if start is base.run else start.arguments
        if "preset" in options:
            options = options | {"arguments": given.given()}
        run = rerun(start, progress=progress, **options)
        alone = start.captured.number if start.captured else base.alone
        return Entry(run, change, recipe, given, preset, edit is not None, alone, base.is_probed)

    def failure(self, error: Exception) -> Failure:
        texts = self.edit.texts if self.edit else {}
        if not isinstance(error, CompileError):
            log = "" if isinstance(error, Error) else "".join(traceback.format_exception(error))
            title = "Cannot run" if type(error) is Error else type(error).__name__
            return Failure(title, str(error), log, None, None)
        source = texts.get(error.file or "")
        line = None if source is None else error.line
        return Failure(type(error).__name__, str(error).partition("\n")[0], error.log, line, source)


def _rerun_plan(
    run: Run, recipe: Recipe, edited: ShownKernel | None, options: dict[str, Any]
) -> tuple[Run, Recipe, dict[str, Any]]:
    """The run to give `kb.rerun`, the recipe of what that makes, and its options."""
    if edited and isinstance(run.kernel, JoinedKernel):
        if run.kernel.repeat:
            options = options | {"kernel": edited.launches[0]}
        else:
            recipe, run = recipe.part(run.kernel.runs.index(edited.run)), edited.run
    return run, recipe.rerun(options), options
