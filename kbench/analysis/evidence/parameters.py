"""The numbers that a kernel was given, and the parameters that it never reads."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kbench.core.findings import Origin
from kbench.core.joined import parts_of
from kbench.core.run import Run

_COMMENTS = {"triton": r'#[^\n]*|""".*?"""', "cuda": r"//[^\n]*|/\*.*?\*/"}


@dataclass(frozen=True, slots=True)
class Unread:
    name: str
    origin: Origin
    """Where it is declared."""
    value: int | float | None
    """None for an array or a struct."""


def scalars_of(run: Run) -> dict[str, int | float]:
    return {
        name: np.asarray(value).item()
        for part in parts_of(run)
        for name, value in zip(part.kernel.parameter_names or (), part.arguments.values, strict=False)
        if isinstance(value, int | float | np.integer | np.floating)
    }


def unread_parameters(run: Run) -> Iterator[Unread]:
    """Those that no statement of their kernel names, and no macro either."""
    for part in {(each.kernel.file, each.kernel.name): each for each in parts_of(run)}.values():
        launch = part.job.launches[0]
        if not (editor := part.kernel.editor(launch, part.arguments)) or not launch.module.ptx:
            continue
        name, source = part.kernel.name.partition("<")[0].rpartition("::")[2], part.kernel.source
        overloads = [each for each in editor.outlines() if each.name == name]
        if len(overloads) != 1 or not (statements := overloads[0].body.statements):
            continue
        start, end = statements[0].start, statements[-1].start + len(statements[-1].text)
        body = re.sub(_COMMENTS.get(launch.module.dialect.name, "$^"), "", source[start:end], flags=re.DOTALL)
        texts = [source, *launch.module.ptx.texts.values()]
        macros = [each for text in texts for each in re.findall(r"#\s*define(?:\\\r?\n|[^\n])*", text)]
        named = set(re.findall(r"\w+", " ".join([body, *macros])))
        for parameter in overloads[0].parameters:
            declared = list(re.finditer(rf"\b{re.escape(parameter.name)}\b", source[:start]))
            if declared and parameter.name not in named and parameter.role == "parameter":
                origin = editor.origin(source.count("\n", 0, declared[-1].start()) + 1)
                yield Unread(parameter.name, origin, scalars_of(part).get(parameter.name))
