"""Try every combination of attributes, checking each and timing it on a real device."""

import difflib
import inspect
import math
import re
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from dataclasses import replace
from itertools import islice, product
from typing import Any

import cloudpickle

from kbench.analysis.efficiency import efficiency
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.joined import require_one_kernel
from kbench.core.kernel import Kernel
from kbench.core.misuse import require
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.threads import on_one_thread
from kbench.running.runs import LAUNCH_OPTIONS, rerun
from kbench.search.stopping import stoppable
from kbench.search.trials import Sweep, Trial

MOST_TRIALS = 100_000
RERUN_OPTIONS = (*LAUNCH_OPTIONS, "preset", "backend")


def sweep(
    run: Run,
    space: Mapping[str, Iterable[Any]],
    executor: Executor | None = None,
    *,
    progress: Progress | None = None,
) -> Sweep:
    """Rerun `run` for each combination in `space`, which maps attributes or defines to the values to try.

    `space` may hold "grid", "block", "shared", "cluster", "preset" and "backend" too. An interrupt ends the
    sweep with the results so far. A name that changes nothing gets a warning, which the table repeats.
    """
    require_run(run, "sweep")
    require_one_kernel(run, "sweep")
    combinations = _combinations(space)
    if "preset" in trial_options(run, combinations[0]) and run.settings.reference is None:
        raise Error("Other inputs need a reference to judge them. Sweep kb.rerun(run, reference=...).")
    # These are not errors, since programs written for release 0.1 may sweep such names.
    caveats = tuple(_caveats(run, combinations))
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)
    trials: dict[int, Trial] = {}
    with reporting(f"sweeping {run.kernel.name}", progress) as report:

        def advance(share: float) -> None:
            report((len(trials) + share) / len(combinations))

        results = (
            _in_turn(run, combinations, advance)
            if executor is None
            else _spread(run, combinations, executor, advance)
        )
        try:
            with closing(results):
                for place, trial in results:
                    trials[place] = trial
                    advance(0.0)
        except KeyboardInterrupt:
            pass
    is_compared = any(comparison.expected is not None for comparison in run.comparisons)
    done = tuple(trials[place] for place in sorted(trials))
    return Sweep(done, len(combinations) - len(done), is_compared, caveats)


def trial_options(run: Run, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `rerun` that give the run behind a trial, whose `attrs` may hold options too."""
    options = {
        name: value
        for name, value in attrs.items()
        if name in RERUN_OPTIONS and not _is_define(run.kernel, name)
    }
    rest = {name: value for name, value in attrs.items() if name not in options}
    return options | ({"attrs": rest} if rest else {})


def _is_define(kernel: Kernel, name: str) -> bool:
    """The kernel has a value for `name`, or its source has a default behind an #ifndef."""
    asks = rf"\b(?:ifn?def|defined)[\s(]+{name}\b"
    return name in kernel.attrs or (kernel.attrs_are_macros and bool(re.search(asks, kernel.source)))


def require_effective(run: Run, space: Mapping[str, Iterable[Any]]) -> None:
    """Refuse a space that `sweep` would only warn of."""
    require_one_kernel(run, "sweep")
    for caveat in _caveats(run, _combinations(space)):
        raise Error(caveat)


def _caveats(run: Run, combinations: list[dict[str, Any]]) -> Iterator[str]:
    """Why trials would seem to pass although they are not of what was asked for."""
    kernel = run.kernel
    names = list(trial_options(run, combinations[0]).get("attrs", ()))
    if names and kernel.rebuildable and kernel.rebuildable.edited:
        yield (
            f"The source of {kernel.name} was edited, and each value of '{names[0]}' prints it afresh, "
            "without the edit. Sweep the run from before the edit."
        )
    known = [*kernel.attrs, *RERUN_OPTIONS]
    for name in names if kernel.attrs_are_macros else ():
        if name not in kernel.attrs and not _is_used(run, name, [each[name] for each in combinations]):
            nearest = difflib.get_close_matches(name, known) or difflib.get_close_matches(name.upper(), known)
            cure = f"Did you mean '{nearest[0]}'?" if nearest else f"Sweep one of {', '.join(known)}."
            yield f"Nothing in {kernel.file} uses '{name}', so its values change nothing. {cure}"


def _is_used(run: Run, macro: str, values: list[Any]) -> bool:
    kernel = run.kernel
    sizes = (getattr(run.settings, name) for name in LAUNCH_OPTIONS)
    launch = [inspect.signature(size) for size in sizes if callable(size)]
    texts = [kernel.source, *kernel.headers.values(), *kernel.attrs.values(), *launch]
    if macro in re.findall(r"\w+", " ".join(map(str, texts))):
        return True
    # A library's header may use it, as with NDEBUG. The compiler knows, if its output can be seen.
    if kernel.stages[-1].language != "ptx":
        return "#include" in kernel.source
    try:
        codes = (kernel.revised(attrs={macro: each}).stages[-1].text for each in set(map(str, values)))
        return any(code != kernel.stages[-1].text for code in codes)
    except Error:
        return True


def _combinations(space: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(space, Mapping) or not space:
        raise Error(
            f'The space is {space!r}. Pass a dict of the values to try, such as {{"unroll": [1, 2, 4]}}.'
        )
    choices = {}
    for name, values in space.items():
        require("A key of the space", name, str, "the name of an attribute or define")
        listed = (
            []
            if isinstance(values, str) or not isinstance(values, Iterable)
            else list(islice(values, MOST_TRIALS + 1))
        )
        if not listed:
            raise Error(f"The space has {values!r} for '{name}'. Give a list with at least one value.")
        choices[name] = listed
    if math.prod(map(len, choices.values())) > MOST_TRIALS:
        raise Error(
            f"The space has more than {MOST_TRIALS:,} combinations. Sweep fewer attributes at a time."
        )
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _in_turn(
    run: Run, combinations: list[dict[str, Any]], advance: Progress
) -> Generator[tuple[int, Trial], None, None]:
    for place, attrs in enumerate(combinations):
        with stoppable(advance) as guarded:
            trial = _trial(run, attrs, guarded)
        yield place, trial


def _spread(
    run: Run, combinations: list[dict[str, Any]], executor: Executor, advance: Progress
) -> Generator[tuple[int, Trial], None, None]:
    require("executor", executor, Executor, "a concurrent.futures.Executor; for Dask, client.get_executor()")
    try:
        # Unlike an executor's own pickle, this takes functions that were defined in a notebook.
        packed = cloudpickle.dumps(run)
    except Exception as error:
        raise Error(f"The run cannot be sent to an executor: {error}. Sweep without one.") from error
    pending: dict[Future[Trial], int] = {}
    try:
        for place, attrs in enumerate(combinations):
            try:
                pending[executor.submit(_packed_trial, packed, cloudpickle.dumps(attrs))] = place
            except Exception as error:
                if not pending:
                    raise Error(f"The executor took no trial: {error}. Pass another, or none.") from error
                yield place, Trial(attrs, "crashed", f"no worker took it: {error!r}")
        while pending:
            done, _ = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
            for future in done:
                place = pending.pop(future)
                try:
                    trial = replace(future.result(), attrs=combinations[place])
                except Exception as error:
                    trial = Trial(combinations[place], "crashed", f"its worker was lost: {error!r}")
                yield place, trial
            advance(0.0)
    finally:
        for future in pending:
            future.cancel()


@on_one_thread()
def _packed_trial(run: bytes, attrs: bytes) -> Trial:
    return replace(_trial(cloudpickle.loads(run), cloudpickle.loads(attrs), lambda share: None), attrs={})


def _trial(run: Run, attrs: dict[str, Any], progress: Progress) -> Trial:
    try:
        result = rerun(run, progress=lambda share: progress(share / 2), **trial_options(run, attrs))
        counts: Mapping[str, float] = {}
        if result.ok and result.settings.backend == "emulator":
            counts = efficiency(result, progress=lambda share: progress((1 + share) / 2)).totals
    except Error as error:
        return Trial(attrs, "refused", str(error))
    except Exception as error:  # The user's own passes run here.
        return Trial(attrs, "crashed", repr(error))
    if result.ok:
        return Trial(attrs, "ok", seconds=result.seconds, counts=counts)
    root = result.findings[0]
    return Trial(attrs, "crashed" if root.kind in ("crash", "hang") else "wrong", str(root))
