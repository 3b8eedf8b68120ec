"""Look for inputs on which a kernel fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from kbench.backends.binding.snapshot import to_numpy
from kbench.core.arguments import Arguments, Array
from kbench.core.comparison import Status, float_info, is_floating, members
from kbench.core.errors import Error
from kbench.core.findings import Hint
from kbench.core.job import Progress
from kbench.core.joined import require_one_kernel
from kbench.core.kernel import Kernel
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.oracles.gradients.estimate import Estimate
from kbench.oracles.precision import FLOAT32, precision_of
from kbench.oracles.reference import expected_values, fit_to_outputs, narrowed_values, reference_inputs
from kbench.oracles.tolerance import typical_magnitude
from kbench.running.presets import PRESETS, changeable, with_contents, with_preset
from kbench.running.runs import perform
from kbench.search.reshaping import awkward_changes, rebuilt, resized, shapes_of, smaller_changes

# The default tolerance is a model of rounding, and hostile inputs strain it. A fault is far beyond it.
NOT_WRONG = (Status.OK, Status.NOT_RUN)
CLEARLY_WRONG = 4
MOST_TIPPINGS = 24
MOST_SHRINKS = 60
MOST_TRIED_ALONE = 4
# All their values are close together, so a reference that underflows has lost them all.
NARROW_PRESETS = ("negative", "very negative")


def probe(run: Run, *, seed: int = 0, progress: Progress | None = None) -> list[Run]:
    """The runs that fail on hostile inputs, simplest first. The first hint of each says what was tried."""
    require_run(run, "probe")
    require_one_kernel(run, "probe")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise Error(f"seed is {seed!r}. Pass an integer from 0 up.")
    if run.settings.reference is None:
        raise Error(
            "Probing needs a reference, to tell a fault from an input that has no finite answer. "
            "Probe kb.rerun(run, reference=...)."
        )
    cases = [*_hostile_values(run, seed), *_awkward_shapes(run)]
    failures: dict[str, Run] = {}
    with reporting(f"probing {run.kernel.name}", progress) as report:
        for done, case in enumerate(cases):
            trier = _Trier(run, case, lambda share, done=done: report((done + share) / len(cases)))  # type: ignore[misc]
            if case.group not in failures and (failure := trier.failure(*case.make())):
                is_new = failure.findings[0].kind not in {each.findings[0].kind for each in failures.values()}
                failures[case.group] = trier.labelled(trier.shrunk(failure) if is_new else failure)
    return sorted(failures.values(), key=lambda each: sum(buffer.size for buffer in each.arguments.buffers))


@dataclass(frozen=True, slots=True)
class _Case:
    group: str
    """One failure is enough for a group."""
    label: str
    make: Callable[[], tuple[Kernel | None, Arguments]]


def _hostile_values(run: Run, seed: int) -> Iterator[_Case]:
    arrays = [array for array in changeable(run.arguments) if not _holds_indices(run, array)]
    choices = [[array] for array in arrays[:MOST_TRIED_ALONE]] + ([arrays] if len(arrays) > 1 else [])

    def case(preset: str, chosen: list[Array]) -> _Case:
        label = f"the preset '{preset}' on {', '.join(_name(run, array) for array in chosen)}"
        return _Case(preset, label, lambda: (run.kernel, with_preset(run.arguments, preset, seed, chosen)))

    return (case(preset, chosen) for preset in PRESETS for chosen in choices)


def _holds_indices(run: Run, array: Array) -> bool:
    """Whether the reference takes these floats for integers: it ignores fractions, yet not their size."""
    values, reference = run.arguments.contents(array).astype(np.float64), run.settings.reference
    is_estimated = any(each.is_estimated for each in run.comparisons)
    if reference is None or is_estimated or (values != np.rint(values)).any() or (values < 0).any():
        return False

    def results(contents: NDArray[np.float64]) -> list[bytes]:
        arguments = with_contents(run.arguments, array, contents)
        return [each.tobytes() for each in expected_values(reference, arguments, run.job.outputs)]

    try:
        fractions = np.random.default_rng(0).uniform(0.1, 0.4, values.shape)
        return results(values + fractions) == results(values) != results(values / 2)
    except Error:
        return False


def _name(run: Run, array: Array) -> str:
    if names := run.kernel.input_names:
        return names[run.arguments.values.index(array)]
    return next((view.name for view in run.job.views if replace(view, name="") == array.view), "a struct")


def _awkward_shapes(run: Run) -> Iterator[_Case]:
    def case(old: int, new: int) -> _Case:
        def make() -> tuple[Kernel | None, Arguments]:
            arguments = resized(run.arguments, old, new)
            return rebuilt(run.kernel, arguments), arguments

        return _Case(f"extent {old}", "other shapes", make)

    return (case(old, new) for old, new in awkward_changes(run))


@dataclass(frozen=True, slots=True)
class _Trier:
    original: Run
    case: _Case
    progress: Progress

    def failure(self, kernel: Kernel | None, arguments: Arguments) -> Run | None:
        """The run on these arguments, if it fails where a sound kernel would not."""
        self.progress(0.0)
        if kernel is None or not self._has_answer(arguments):
            return None
        settings = self.original.settings
        run = perform(kernel, arguments, replace(settings, rtol=None, atol=None), self.progress)
        if run.ok or not _is_clear(run):
            return None
        if settings.rtol is None and settings.atol is None:
            return run
        # It must fail by the user's standard too, whose atol was meant for outputs of the original size.
        atol = settings.atol and settings.atol * max(1.0, _scale(run) / (_scale(self.original) or np.inf))
        run = perform(kernel, arguments, replace(settings, atol=atol), self.progress, run)
        return None if run.ok else run

    def shrunk(self, failure: Run) -> Run:
        attempts = MOST_SHRINKS
        while attempts:
            for old, new in islice(smaller_changes(failure), attempts):
                attempts -= 1
                arguments = resized(failure.arguments, old, new)
                smaller = self.failure(rebuilt(failure.kernel, arguments), arguments)
                if smaller and smaller.findings[0].kind == failure.findings[0].kind:
                    failure = smaller
                    break
            else:
                break
        return failure

    def labelled(self, failure: Run) -> Run:
        shapes = shapes_of(failure.arguments)
        reshaped = "" if shapes == shapes_of(self.original.arguments) else f": {', '.join(map(str, shapes))}"
        return replace(
            failure, hints=(Hint(f"Found by probing with {self.case.label}{reshaped}."), *failure.hints)
        )

    def _has_answer(self, arguments: Arguments) -> bool:
        """Whether the reference bears these inputs as well as it bore the original ones."""
        try:
            troubles = _troubles(self.original, arguments)
        except Exception:  # The user's reference refuses them, so they are not valid.
            return False
        if self.case.group not in NARROW_PRESETS:
            troubles.discard("underflow")
        return not troubles or troubles <= _troubles(self.original, self.original.arguments)


def _troubles(run: Run, arguments: Arguments) -> set[str]:
    """The floating-point exceptions of the reference, and whether its results fit the outputs' dtypes."""
    assert run.settings.reference is not None
    troubles: set[str] = set()
    with np.errstate(all="call", call=lambda kind, flags: troubles.add(kind)):
        result = run.settings.reference(*reference_inputs(run.settings.reference, arguments))
    results = result if isinstance(result, tuple | list) and len(result) == len(run.outputs) else [result]
    is_estimated = any(isinstance(each, Estimate) for each in results)
    if not is_estimated and shapes_of(arguments) == shapes_of(run.arguments):
        fit_to_outputs(result, run.job.outputs)  # A histogram, say, may have grown more bins.
    results = [each.basis if isinstance(each, Estimate) else each for each in results]
    wanted = (member for values in results for member in members(to_numpy(values)))
    stored = (member for output in run.outputs for member in members(output))
    for values, output in zip(wanted, stored, strict=True):
        if is_floating(output.dtype):
            high = float(float_info(output.dtype).max)
            low = -high
        else:
            low, high = (
                (0, 1)
                if output.dtype.kind == "b"
                else (np.iinfo(output.dtype).min, np.iinfo(output.dtype).max)
            )
        if np.isnan(values).any():
            troubles.add("NaN")
        if np.isinf(values).any():
            troubles.add("Inf")
        if (np.isfinite(values) & ((values.real < low) | (values.real > high))).any():
            troubles.add("out of range")
    return troubles


def _is_clear(run: Run) -> bool:
    """Whether rounding is ruled out as the cause of a failure."""
    if any(finding.kind != "mismatch" for finding in run.findings):
        return True
    is_estimated = any(each.is_estimated for each in run.comparisons)
    possible = [np.True_] * len(run.outputs) if is_estimated else _possible_in_float32(run)
    for output, each in enumerate(run.comparisons):
        is_far = each.absolute > CLEARLY_WRONG * each.allowed
        suspects = is_far & ~np.isin(each.status, NOT_WRONG) & possible[output]
        if suspects.any() and (is_estimated or not _is_tipped(run, output, suspects)):
            return True
    return False


def _is_tipped(run: Run, output: int, suspects: NDArray[np.bool_]) -> bool:
    """No tolerance covers the jump of an argmax or a threshold, which inputs full of near ties bring on."""
    from kbench.analysis.rounding.judge import are_tipped  # Loads LLVM.

    places = np.argwhere(suspects)
    some = places[:: len(places) // MOST_TIPPINGS + 1]
    return are_tipped(run, output, [tuple(index) for index in some.tolist()])


def _possible_in_float32(run: Run) -> list[NDArray[np.bool_]]:
    """Per output, where the reference itself is right in float32, in which values may collapse into ties."""
    assert run.settings.reference is not None
    dtype = np.float32 if precision_of(run.job).accumulate == FLOAT32 else np.float64
    results = narrowed_values(
        run.settings.reference,
        run.job,
        run.arguments,
        lambda array: array.astype(dtype) if array.dtype.kind == "f" else array,
    )
    if results is None:
        return [np.ones(output.shape, np.bool_) for output in run.outputs]
    natives = (replace(each, output=result) for each, result in zip(run.comparisons, results, strict=True))
    return [native.status != Status.MISMATCH for native in natives]


def _scale(run: Run) -> float:
    return max(
        (typical_magnitude(each.expected) for each in run.comparisons if each.expected is not None),
        default=0.0,
    )
