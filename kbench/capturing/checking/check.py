"""`kb.check`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from kbench.analysis.joining.building import join
from kbench.analysis.joining.events import events_of
from kbench.analysis.joining.selecting import select_all
from kbench.capturing.checking.arrays import Copier, library_of, map_arrays, on_host, with_values
from kbench.capturing.checking.calling import Invocation, differentiable
from kbench.capturing.checking.editing import Edits, edited, require_applied, require_compiling
from kbench.capturing.checking.folding import Folding
from kbench.capturing.checking.judged import compared, judged
from kbench.capturing.checking.performing import Performance, perform, unrecorded
from kbench.capturing.checking.reference import Reference, Values, fixed_values
from kbench.capturing.device import device
from kbench.capturing.gpu.presence import has_gpu
from kbench.capturing.options import Options
from kbench.core.errors import Error, UnsupportedError
from kbench.core.findings import Finding, Hint
from kbench.core.job import Progress
from kbench.core.joined import JoinedKernel
from kbench.core.kernel import Kernel
from kbench.core.program import Program
from kbench.core.progress import reporting
from kbench.core.run import Run, Settings
from kbench.oracles.reference import fit_as_given
from kbench.running.runs import NOT_COMPARED, check_settings
from kbench.running.sampling import checked_blocks

_ALL_MEMORY = 1 << 62
_OPTIONS = ("reference", "rtol", "atol", "blocks", "backend", "budget")


def check(
    fn: Callable[..., Any],
    /,
    *args: Any,
    reference: Callable[..., Any] | None = None,
    expected: Any = None,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    blocks: Literal["sample"] | Iterable[int | Sequence[int]] | None = None,
    backend: Literal["emulator", "cuda"] | None = None,
    **kwargs: Any,
) -> Run:
    """A run of all the kernels that `fn(*args, **kwargs)` launches, whose outputs are what it returns.

    `fn` gets copies of the arrays, and `reference` the same arguments in float64. `expected` gives fixed
    values in its place. With `backward`, the gradients are outputs too, such as `x.grad`. On the emulator,
    `blocks` runs only some blocks of each launch whose results nothing later uses. The op runs where its
    arrays are, unless `backend` says otherwise.
    """
    if isinstance(fn, Kernel) or not callable(fn):
        raise Error(
            f"kb.check takes a function that launches kernels, not {fn!r}. For one Kernel, use kb.run."
        )
    op = Invocation(fn, args, kwargs)
    settings = Settings(reference=reference, rtol=rtol, atol=atol, blocks=checked_blocks(blocks))
    settings = replace(settings, backend=backend or _backend_of(op))
    return _Check.of(op, settings, expected, bool(backward), op.parameters()).run(None)


@dataclass(frozen=True, eq=False)
class _Check:
    op: Invocation
    """With its own copies of the arrays, which nothing changes."""
    settings: Settings
    expected: Any
    backward: bool
    users_parameters: Mapping[str, Any]
    edits: Edits = field(default_factory=dict)

    @classmethod
    def of(
        cls, op: Invocation, settings: Settings, expected: Any, backward: bool, parameters: Mapping[str, Any]
    ) -> "_Check":
        check_settings(settings)
        if expected is not None and settings.reference is not None:
            raise Error("Both reference= and expected= say what is right. Pass one of them.")
        with unrecorded(Options(backend=settings.backend)):  # type: ignore[arg-type]
            own = op.with_arrays(Copier(_device_for(op, settings)))
            return cls(own, settings, map_arrays(expected, on_host), backward, parameters)

    def run(self, progress: Progress | None) -> Run:
        settings, name = self.settings, self.op.name
        differentiated, are_asked = differentiable(self.op) if self.backward else ([], False)
        options = Options(
            memory=_ALL_MEMORY,
            seconds=math.inf,
            backend=settings.backend,  # type: ignore[arg-type]
            budget=settings.budget,
            blocks=settings.blocks,
            replacements=self.edits,
            progress=progress,
        )
        done = perform(self.op, differentiated, options)
        _require_checkable(done, name)
        reference = None
        if settings.reference is not None and done.outputs:
            reference = Reference(
                settings.reference, self.op, self.users_parameters, differentiated, done, options
            )
        values = reference.values if reference else {}
        if self.expected is not None and done.outputs:
            values = fixed_values(self.expected, done, name)
        with reporting(name, progress) as report:
            run = self._judged(done, values, reference, report)
        lacking = [each for each in differentiated if done.outputs and f"{each}.grad" not in _names(done)]
        run = _with_lacking(run, lacking, values, {*self.users_parameters, *(differentiated * are_asked)})
        assert isinstance(run.kernel, JoinedKernel)
        kernel = replace(run.kernel, repeat=self.repeat, vary=self.vary)
        if reference:
            # It outlives this call, so it must not keep the program or the caller's `progress`.
            bare = Performance(Program(), returned=done.returned, cotangents=done.cotangents)
            asked = replace(reference, done=bare, options=Options(backend=options.backend, seconds=math.inf))
            kernel = replace(
                kernel, ask=asked.with_inputs, askable=frozenset(each.view.name for each in done.inputs)
            )
        return replace(run, job=replace(run.job, kernel=kernel))

    def vary(self, change: Callable[[Any], Any], numbers: Mapping[int, int]) -> tuple[Any, ...]:
        def renumbered(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(renumbered, value))
            return numbers.get(value, value) if type(value) is int else value

        with unrecorded(Options(backend=self.settings.backend)):  # type: ignore[arg-type]
            changed = map_arrays(self.op.args, lambda array: with_values(array, change(on_host(array))))
        return tuple(renumbered(changed))

    def repeat(
        self,
        run: Run,
        *,
        source: str | None = None,
        headers: Mapping[str, str] | None = None,
        attrs: Mapping[str, Any] | None = None,
        kernel: str | int | None = None,
        arguments: Iterable[Any] | None = None,
        expected: Any = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Run:
        """The options are those of `kb.rerun`."""
        for name, value in options.items():
            if name not in _OPTIONS and value != getattr(self.settings, name):
                raise UnsupportedError(
                    f"{self.op.name} launches its kernels itself, so {name}= does not apply. Change the "
                    "function or its arguments, and call kb.check again."
                )
        settings = replace(self.settings, **options)
        op = self.op if arguments is None else replace(self.op, args=tuple(arguments))
        if expected is None and settings.reference is None and arguments is None:
            expected = self.expected
        changed = _Check.of(op, settings, expected, self.backward, self.users_parameters)
        edits = edited(run, self.edits, source, headers or {}, attrs, kernel)
        try:
            return require_applied(replace(changed, edits=edits).run(progress), edits)
        except Exception:
            require_compiling(run, edits)
            raise

    def _judged(
        self, done: Performance, values: Values, reference: Reference | None, progress: Progress
    ) -> Run:
        program, outputs = done.program, done.outputs
        events, source = events_of(program), "The reference returned" if reference else "expected= gives"
        selection = select_all(events)
        joined = join(self.op.name, selection, outputs, done.inputs)
        expected = tuple(
            fit_as_given((values[each.view.name],), [each.view], source)[0]
            if each.view.name in values
            else None
            for each in outputs
        )
        run = compared(joined.job, program, selection, outputs, expected, self.settings, progress)
        is_sampled = any(launch.blocks for launch in joined.job.launches)
        whole = Hint(
            "Every launch ran whole, since a later step uses its results or blocks= does not fit its grid."
        )
        run = replace(
            run,
            hints=(*program.hints, *[whole] * (self.settings.blocks is not None and not is_sampled)),
            printed="".join(each.printed for each in program.runs),
            unchecked=(*program.unchecked, *_uncompared(done, values)),
        )
        folding = Folding(program, events, joined.followed, outputs, run.comparisons, keeps_all=True)
        sensitivity = partial(_sensitivity, reference, done) if reference else None
        return judged(run, joined, events, outputs, folding, progress, sensitivity)


def _sensitivity(reference: Reference, done: Performance, output: int) -> Any:
    view = done.outputs[output].view
    return reference.sensitivity(view.name).reshape(view.shape)


def _names(done: Performance) -> list[str]:
    return [each.view.name for each in done.outputs]


def _backend_of(op: Invocation) -> Literal["emulator", "cuda"]:
    """NumPy's arrays say nothing, since Numba takes them to the GPU itself."""
    if device().recordings:
        return device().backend  # type: ignore[return-value,unused-ignore]
    on_cpu = [library_of(each) == "torch" and each.is_cpu for each in op.arrays().values()]
    return "cuda" if has_gpu() and not (on_cpu and all(on_cpu)) else "emulator"


def _device_for(op: Invocation, settings: Settings) -> str | None:
    """Where PyTorch's tensors must move, if the user has asked for the other backend than theirs."""
    if device().recordings[1:] or not has_gpu():
        return None
    arrays = op.arrays().values()
    if settings.backend == "cuda":
        return None if any(library_of(each) == "torch" and not each.is_cpu for each in arrays) else "cuda"
    if any(library_of(each) in ("cupy", "numba") for each in arrays):
        raise UnsupportedError(
            f"The arrays of {op.name} are on a GPU, where the emulator cannot use them. Leave out "
            "backend=, or use `kbench run --backend emulator`."
        )
    return "cpu"


def _require_checkable(done: Performance, name: str) -> None:
    if not done.program.runs:
        why = "".join(f" Not checked: {sentence}" for sentence in done.program.unchecked)
        raise Error(
            f"{name} launched no kernel that kbench can check.{why} It checks those of Triton, CuPy, "
            "Numba and PyTorch extensions, and not PyTorch's own ops. Does it fall back on those for tensors "
            "on the CPU?"
        )
    if not done.outputs and not done.program.error:
        raise Error(
            f"{name} returned no array. If it works in place, wrap it in a function that returns the arrays "
            "that it changes."
        )


def _uncompared(done: Performance, values: Values) -> list[str]:
    if not done.outputs:
        return [f"the outputs, since {done.program.error}"]
    if not values:
        return [NOT_COMPARED]
    names = ", ".join(name for name in _names(done) if name not in values)
    return [f"the values of {names}, for which the reference or expected= has none."] * bool(names)


def _with_lacking(run: Run, names: Sequence[str], values: Values, asked: set[str]) -> Run:
    """The op gave `names` no gradient. That is wrong for a tensor that the user has `asked` for one."""
    for name in names:
        wanted = values.get(f"{name}.grad")
        if wanted is not None and not wanted.any():
            continue
        if wanted is not None and name in asked:
            message = (
                f"the backward pass gives no gradient for {name}, but that of the reference is not zero."
            )
            run = replace(run, findings=(*run.findings, Finding("mismatch", message)))
        else:
            run = replace(
                run, unchecked=(*run.unchecked, f"{name}.grad, which the backward pass does not give.")
            )
    return run
