"""The Python that makes a run of the workbench again, from the `run` that the workbench was opened on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Recipe:
    steps: tuple["dict[str, Any] | int | str | Recipe", ...] = ()
    """Each is the options of a `kb.rerun`, an index into `kb.probe`'s results, the path to one of a joined
    run's launches, or a run to compare with.
    """

    def probed(self, position: int) -> "Recipe":
        return Recipe((*self.steps, position))

    def part(self, position: int) -> "Recipe":
        return Recipe((*self.steps, f"kernel.runs[{position}]"))

    def compared_with(self, other: "Recipe") -> "Recipe":
        return Recipe((*self.steps, other))

    def rerun(self, options: dict[str, Any]) -> "Recipe":
        steps = list(self.steps)
        # A preset applies to the inputs as they were given, so it replaces any earlier preset.
        for position in reversed(range(len(steps)) if "preset" in options else ()):
            if isinstance(step := steps[position], int | str):
                break
            if isinstance(step, dict):
                steps[position] = {name: value for name, value in step.items() if name != "preset"}
        # New attributes regenerate a built kernel's source, so they cannot be merged with an edit.
        if steps and isinstance(last := steps[-1], dict) and not _is_mixed(last, options):
            merged = {name: last.get(name, {}) | options.get(name, {}) for name in ("attrs", "headers")}
            options = last | options | {name: values for name, values in merged.items() if values}
            steps.pop()
        return Recipe((*steps, options))

    def in_words(self) -> str:
        """All that has changed since the first run, such as "edited source, BLOCK = 64"."""
        return ", ".join(dict.fromkeys(words for step in self.steps for words in _in_words(step)))

    def python(self, name: str = "again") -> str:
        lines: list[str] = []
        for step in self.steps:
            start = name if lines else "run"
            if isinstance(step, int):
                lines.append(f"{name} = kb.probe({start})[{step}]")
            elif isinstance(step, str):
                lines.append(f"{name} = {start}.{step}")
            elif isinstance(step, Recipe):
                lines += [step.python(f"{name}_other"), f"{name} = kb.compare({start}, {name}_other)"]
            else:
                listed = [f"{option}={_literal(option, value)}" for option, value in step.items()]
                lines.append(f"{name} = kb.rerun({', '.join([start, *listed])})")
        return "\n".join(lines) or f"{name} = run"


def _in_words(step: dict[str, Any] | int | str | Recipe) -> Iterator[str]:
    if isinstance(step, int):
        yield "inputs from a probe"
    elif isinstance(step, str):
        yield "one launch alone"
    elif isinstance(step, Recipe):
        yield "held against another run in place of the reference"
    else:
        yield from (f"edited {name}" for name in ("source", "headers") if name in step)
        options = {name: step[name] for name in step if name not in ("source", "headers", "attrs", "kernel")}
        for name, value in (step.get("attrs", {}) | options).items():
            yield f"{name} = {'default' if value is None or callable(value) else value}"


def _is_mixed(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if one.get("kernel") != other.get("kernel"):  # An edit of one kernel does not undo that of another.
        return True
    return ("source" in one and "attrs" in other) or ("attrs" in one and "source" in other)


def _literal(option: str, value: Any) -> str:
    if callable(value):
        return f"run.settings.{option}"
    if not (isinstance(value, str) and "\n" in value):
        return repr(value)
    escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace("\r", "\\r")
    return f"'''\\\n{escaped}'''"
