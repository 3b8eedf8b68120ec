"""Says which of an op's kernels an edit is for."""

from collections.abc import Iterable, Mapping
from typing import Any

from kbench.core.device import Target
from kbench.core.errors import CompileError, Error, UnsupportedError
from kbench.core.joined import JoinedKernel
from kbench.core.kernel import Kernel
from kbench.core.run import Run

Edits = Mapping[tuple[str, str], Kernel]
"""As `Options.replacements`."""


def edited(
    run: Run,
    edits: Edits,
    source: str | None,
    headers: Mapping[str, str],
    attrs: Mapping[str, Any] | None,
    which: str | int | None,
) -> Edits:
    """`edits` and one more. A new `source` holds for all the kernels that had the same, as a header does."""
    launches = _launches(run)
    chosen = launches if which is None else [each for each in launches if which in _aliases(each)]
    if not chosen:
        names = ", ".join(dict.fromkeys(each.kernel.name for each in launches))
        raise Error(
            f"{run.kernel.name} has no kernel {which!r}. Give a launch's number, a file, or one of {names}."
        )
    changes: dict[tuple[str, str], Kernel] = {}
    old = None if source is None else _closest([each.kernel for each in chosen], source)
    for kernel in dict.fromkeys(each.kernel for each in launches):
        text = source if old and (kernel.file, kernel.source) == (old.file, old.source) else None
        own = {name: headers[name] for name in headers.keys() & kernel.headers.keys()}
        if own or text is not None:
            changes[_key(kernel)] = kernel.revised_with(own, None, text)
    for name, value in (attrs or {}).items():
        owners = _by_key(each.kernel for each in chosen if which is not None or name in each.kernel.attrs)
        if not owners:
            raise Error(
                f"No kernel of {run.kernel.name} has the define '{name}'. To add it to one, pass kernel=."
            )
        for key, kernel in owners.items():
            changes[key] = changes.get(key, kernel).revised(attrs={name: value})
    return {key: each for key, each in edits.items() if key not in changes} | changes


def require_applied(run: Run, edits: Edits) -> Run:
    """An edit that changed nothing must not pass for one that was tried."""
    for each in _launches(run):
        if (edit := edits.get(_key(each.kernel))) and edit.source != each.kernel.source:
            raise UnsupportedError(
                f"{run.kernel.name} launches {edit.name} in a way that kbench cannot put an edit into. "
                "Edit the kernel in your own code, and call kb.check again."
            )
    return run


def require_compiling(run: Run, edits: Edits) -> None:
    """Raises CompileError, with its line, if that is why the op failed. A library raises one of its own."""
    for each in {_key(each.kernel): each for each in _launches(run)}.values():
        if kernel := edits.get(_key(each.kernel)):
            try:
                kernel.compile(each.arguments, Target())
            except CompileError as error:
                raise error from None
            except Error:
                continue


def _launches(run: Run) -> tuple[Run, ...]:
    assert isinstance(run.kernel, JoinedKernel)
    return run.kernel.runs


def _aliases(launch: Run) -> tuple[object, ...]:
    file = launch.kernel.file
    return launch.job.number_of(0), launch.kernel.name, file, file.rpartition("/")[2]


def _key(kernel: Kernel) -> tuple[str, str]:
    return kernel.file, kernel.name


def _by_key(kernels: Iterable[Kernel]) -> dict[tuple[str, str], Kernel]:
    return {_key(each): each for each in kernels}


def _closest(kernels: list[Kernel], source: str) -> Kernel:
    """The one whose source has most of its lines in common with the edit."""
    lines = set(str(source).splitlines())

    def likeness(kernel: Kernel) -> tuple[bool, float]:
        own = set(kernel.source.splitlines())
        return kernel.name.partition("<")[0] in str(source), len(own & lines) / len(own | lines)

    return max(kernels, key=likeness)
