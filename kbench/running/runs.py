"""Run a kernel against its reference, and run it again with something changed."""

import difflib
import inspect
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any, Literal

from kbench.analysis.judging import judge
from kbench.analysis.rounding.doubts import Reason, doubtful_outputs
from kbench.backends.binding.cupy_scalars import cupy_scalar_hints
from kbench.backends.binding.snapshot import snapshot
from kbench.backends.preparing import prepare
from kbench.core.arguments import Arguments
from kbench.core.errors import Error
from kbench.core.findings import Finding, Origin
from kbench.core.job import Job, Progress, Value, View
from kbench.core.joined import JoinedKernel, parts_of
from kbench.core.kernel import Kernel
from kbench.core.memory import Buffer
from kbench.core.misuse import require, type_of
from kbench.core.progress import reporting
from kbench.core.run import Backend, Cached, Extents, Run, Settings, require_run
from kbench.oracles.comparing import compare_outputs
from kbench.oracles.reference import rounded_numbers
from kbench.running.naming import changed, in_order, with_new_defaults
from kbench.running.presets import with_preset
from kbench.running.sampling import checked_blocks, largest_copy, warning_if_long, without_unfinished

NOT_COMPARED = "the values of the outputs, since there is no reference. Pass reference= to compare them."
LAUNCH_OPTIONS = ("grid", "block", "shared", "cluster")
SYMBOLS = "a dict from the names of variables to their contents"


def run(
    kernel: Kernel,
    *args: Any,
    grid: Extents | None = None,
    block: Extents | None = None,
    shared: int | Callable[..., int] = 0,
    cluster: Extents | None = None,
    reference: Callable[..., Any] | None = None,
    expected: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    backend: Backend = "emulator",
    device: int | str | None = None,
    symbols: Mapping[str, Any] | None = None,
    budget: int | None = None,
    timeout: float = 10.0,
    optimized: bool = False,
    blocks: Literal["sample"] | Iterable[int | Sequence[int]] | None = None,
    progress: Progress | None = None,
    arguments: Mapping[str, Any] | None = None,
    **named: Any,
) -> Run:
    """Run `kernel` on copies of `args`, and compare its outputs with those of `reference`.

    Mark outputs with `kb.out` or `kb.inout`. `reference` gets every argument but the pure outputs, with
    floating ones in float64, and returns one array per output. `expected` gives fixed values in its place:
    an array of any library, or a tuple of them. A built kernel takes only its inputs.
    `grid`, `block`, `shared` and `cluster` may be functions of the kernel's defines, by name. `cluster` is
    the shape of a cluster of blocks, for a kernel that has no `__cluster_dims__`.

    Arguments may also be given by their parameters' names, or in the dict `arguments` where a name is that of
    an option here. Those with a default may be left out.

    `symbols` fills `__constant__` and `__device__` variables. On the emulator, `budget` is the number of warp
    instructions after which a block counts as hung, `optimized` runs optimised code, and `blocks` runs only
    some blocks: "sample", or a list of linear ids or of (x, y, z). On a real `device`, given by its number or
    part of its name, a kernel counts as hung after `timeout` seconds.
    """
    if not isinstance(kernel, Kernel):
        raise Error(
            f"kb.run takes a Kernel, not {type_of(kernel)}. Make one with kb.build, "
            "kb.from_cuda, kb.from_ptx, kb.from_cupy, kb.from_triton or kb.from_opencl."
        )
    require("symbols", symbols, Mapping | None, SYMBOLS)
    settings = Settings(
        grid=grid,
        block=block,
        shared=shared,
        cluster=cluster,
        reference=kernel.reference if reference is None and expected is None else reference,
        rtol=rtol,
        atol=atol,
        backend=backend,
        device=device,
        budget=budget,
        timeout=timeout,
        optimized=optimized,
        blocks=checked_blocks(blocks),
    )
    require("arguments", arguments, Mapping | None, "a dict from the names of parameters to their values")
    for name in named.keys() & (arguments or {}).keys():
        raise Error(f"{kernel.name} got two values for '{name}': {name}=, and one in arguments=.")
    named |= arguments or {}
    if constants := {name: named.pop(name) for name in kernel.constant_names if name in named}:
        kernel = kernel.revised(attrs=constants)
    values = in_order(kernel, settings, args, named, _OPTIONS)
    return perform(
        kernel, snapshot(values, symbols, largest_copy(settings)), settings, progress, expected=expected
    )


_OPTIONS = ("kernel", *(run.__kwdefaults__ or ()))


def rerun(
    run: Run,
    *,
    attrs: Mapping[str, Any] | None = None,
    source: str | None = None,
    headers: Mapping[str, str] | None = None,
    kernel: str | int | None = None,
    arguments: Sequence[Any] | Mapping[str, Any] | None = None,
    symbols: Mapping[str, Any] | None = None,
    preset: str | None = None,
    expected: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """`run` again, with `attrs` merged in, another `source` or `arguments`, or other options of `kb.run`.

    `arguments` is a tuple of all of them, or a dict of those to change, by name. `headers` has other texts
    for the user's own headers, by the names that findings give them.
    `preset` names one of the hostile kinds of input that `kb.probe` tries. After `kb.check`, the whole op is
    called again, and `kernel` may say which of its kernels an edit is for: by name, file or launch number.
    """
    require_run(run, "rerun")
    require("attrs", attrs, Mapping | None, "a dict of attributes or defines")
    require("arguments", arguments, Iterable | None, "a tuple of all the kernel's arguments, or a dict")
    require("symbols", symbols, Mapping | None, SYMBOLS)
    _check_headers(run, headers)
    known = [field.name for field in fields(Settings)]
    for name in options.keys() - known:
        nearest = difflib.get_close_matches(
            name, [*known, "attrs", "source", "arguments", "symbols", "expected"], 1
        )
        cure = (
            f"Did you mean '{nearest[0]}'?"
            if nearest
            else f"For a define or attribute, pass attrs={{'{name}': ...}}."
        )
        raise Error(f"kb.rerun has no option '{name}'. {cure}")
    if options.get("backend", run.settings.backend) != run.settings.backend:
        options = {"device": None, "blocks": None, **options}
    if "blocks" in options:
        options["blocks"] = checked_blocks(options["blocks"])
    if expected is not None:
        options = {"reference": None, **options}
    if isinstance(run.kernel, JoinedKernel):
        if run.kernel.repeat is None or symbols is not None or preset is not None:
            run.kernel.refuse("This rerun")
        if isinstance(arguments, Mapping):
            raise Error("After kb.check, arguments= is a tuple of all the op's positional arguments.")
        edit = {"source": source, "headers": headers, "attrs": attrs, "kernel": kernel}
        return run.kernel.repeat(
            run, arguments=arguments, expected=expected, progress=progress, **edit, **options
        )
    if kernel is not None:
        raise Error(
            f"kernel= chooses among the kernels of kb.check's op, and this run has only {run.kernel.name}."
        )
    settings = replace(run.settings, **options)
    is_edited = attrs or headers or source is not None
    revised = run.kernel.revised_with(headers or {}, attrs, source) if is_edited else run.kernel
    _check_spelling(run.kernel, revised, settings)
    inputs = run.arguments
    if arguments is None or isinstance(arguments, Mapping):
        run.job.require_unchanged()
    if isinstance(arguments, Mapping):
        arguments = changed(run.kernel, revised, settings, inputs.given(), arguments)
    elif arguments is not None:
        arguments = in_order(revised, settings, tuple(arguments), {})
    if arguments is not None or symbols is not None:
        values = inputs.given() if arguments is None else arguments
        inputs = snapshot(values, {**inputs.given_symbols(), **(symbols or {})}, largest_copy(settings))
    if revised is not run.kernel:
        inputs = with_new_defaults(revised, inputs)
    if preset is not None:
        inputs = with_preset(inputs, preset)
    is_expected_alike = inputs is run.arguments and "reference" not in options
    earlier = run if is_expected_alike else None
    written = run.job.outputs if inputs.buffers is run.arguments.buffers else ()
    return perform(revised, inputs, settings, progress, earlier, expected, written)


def _check_headers(run: Run, headers: Mapping[str, str] | None) -> None:
    require("headers", headers, Mapping | None, "a dict from the names of headers to their texts")
    known = dict.fromkeys(name for each in parts_of(run) for name in each.kernel.headers)
    for name, text in (headers or {}).items():
        require(f"headers[{name!r}]", text, str, "its new text")
        if name not in known:
            raise Error(f"{run.kernel.name} has no header {name!r}. It has {', '.join(known) or 'none'}.")


def _check_spelling(old: Kernel, new: Kernel, settings: Settings) -> None:
    """A misspelt define changes nothing, so each of its values would seem to pass."""
    added = new.attrs.keys() - old.attrs.keys()
    has_own_headers = new.headers or re.search(r'#\s*include\s*"', new.source)
    if not added or not new.attrs_are_macros or has_own_headers:
        return
    launch = [inspect.signature(f) for name in LAUNCH_OPTIONS if callable(f := getattr(settings, name))]
    used = re.findall(r"\w+", " ".join(map(str, [new.source, *new.attrs.values(), *launch])))
    known = {name.upper(): name for name in old.attrs}
    for name in sorted(added - set(used)):
        if nearest := difflib.get_close_matches(name.upper(), known, 1, 0.8):
            raise Error(f"Nothing in {new.file} uses '{name}'. Did you mean '{known[nearest[0]]}'?")


def perform(
    kernel: Kernel,
    arguments: Arguments,
    settings: Settings,
    progress: Progress | None,
    earlier: Run | None = None,
    expected: Any = None,
    written: Sequence[View] = (),
) -> Run:
    """`earlier` is a run with the same arguments and reference, whose expected values still hold.

    `written` has the outputs of a run over the same buffers.
    """
    check_settings(settings)
    if expected is not None and settings.reference is not None:
        raise Error("Both reference= and expected= say what is right. Pass one of them.")
    program, job = prepare(kernel, arguments, settings)
    job = replace(job, blocks=settings.blocks, outputs=_with_stored_outputs(job, arguments, written))
    with reporting(kernel.name, progress) as report:
        execution = program.execute(job, warning_if_long(job, settings, report))
        if execution.survey:
            from kbench.analysis.findings.emulated import worded  # Loads LLVM, as the emulator has by now.

            execution = worded(execution)
        known = earlier.comparisons if earlier and _expects_alike(earlier, job) else ()
        started = time.monotonic()
        comparisons = compare_outputs(job, arguments, settings, execution, known, expected, report)
        spent = earlier.reference_seconds if earlier and known else Cached(time.monotonic() - started)
        if execution.is_provisional:
            comparisons = tuple(map(without_unfinished, comparisons))
        gaps = tuple(dict.fromkeys(sentence for part in comparisons for sentence in part.unchecked))
        is_compared = any(part.expected is not None for part in comparisons)
        raw = Run(
            job=job,
            arguments=arguments,
            settings=settings,
            comparisons=comparisons,
            findings=execution.findings,
            hints=(*job.kernel.hints, *cupy_scalar_hints(job, arguments), *execution.hints),
            printed=execution.printed,
            device=execution.device,
            seconds=execution.seconds,
            unchecked=(
                *program.unchecked,
                *execution.unchecked,
                *(gaps if is_compared or gaps else (NOT_COMPARED,)),
            ),
            provenance=Cached(execution.survey),
            reference_seconds=spent,
        )
        reasons: dict[int, Reason] = {}
        raw, doubtful = doubtful_outputs(raw)
        if doubtful:
            from kbench.analysis.rounding.judge import with_rounding_judged  # Loads LLVM.

            raw, reasons = with_rounding_judged(raw, doubtful, report)
        judged = judge(raw, execution.damaged, report, reasons)
    return replace(judged, findings=tuple(_with_python_lines(each, job) for each in judged.findings))


def _with_stored_outputs(job: Job, arguments: Arguments, written: Sequence[View]) -> tuple[View, ...]:
    """No argument marks an array that a captured launch wrote through a pointer in a table or a variable."""
    holders: list[Buffer | Value] = [*arguments.buffers, *job.symbols.values()]
    stored = {replace(view, name=""): view for each in holders for view in each.pointers.values()}
    for view in job.outputs:
        stored.pop(replace(view, name=""), None)
    found = (stored.pop(replace(view, name=""), None) for view in written)
    return (*job.outputs, *filter(None, found))


def _expects_alike(earlier: Run, job: Job) -> bool:
    """An edit may have changed the type of a parameter, and with it the number that the reference gets."""
    return earlier.settings.reference is None or rounded_numbers(earlier.job) == rounded_numbers(job)


def _with_python_lines(finding: Finding, job: Job) -> Finding:
    """A finding in generated source also quotes the Python that its lines came from."""
    module = job.launches[job.position_of(finding.launch)].module
    if not module.origins or finding.file != module.file or finding.line is None:
        return finding
    python = job.kernel.stages[0]
    texts = dict(zip(python.origins, python.text.splitlines(), strict=False))
    origins = dict.fromkeys(map(module.python_origin, (Origin(module.file, finding.line), *finding.related)))
    quotes = (f"From {origin}: {texts.get(origin, '').strip()}" for origin in origins if origin)
    return replace(finding, message="\n".join([finding.message, *quotes]))


def portable(run: Run) -> Run:
    """`run` without its functions, yet with all it takes to rerun it against the same expected values."""
    settings = run.settings
    sizes = {
        name: getattr(run.job.launches[0], "asked_grid" if name == "grid" else name)
        for name in LAUNCH_OPTIONS
        if callable(getattr(settings, name))
    }
    device = int(settings.device) if isinstance(settings.device, Integral) else settings.device
    settings = replace(settings, reference=None, device=device, **sizes)
    return replace(run, settings=settings)


def check_settings(settings: Settings) -> None:
    for name in ("rtol", "atol"):
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise Error(f"{name} is {value!r}. Pass a finite number from 0 up, or None for the default.")
    if settings.budget is not None and not (isinstance(settings.budget, Integral) and settings.budget > 0):
        raise Error(f"budget is {settings.budget!r}. Pass a positive integer, such as 10**9.")
    if not (isinstance(settings.timeout, Real) and settings.timeout > 0):
        raise Error(f"timeout is {settings.timeout!r}. Pass a positive number of seconds.")
    if checked_blocks(settings.blocks) is not None and settings.backend != "emulator":
        raise Error(f'backend="{settings.backend}" runs every block. Leave out blocks=, or use the emulator.')
    require("device", settings.device, Integral | str | None, "its number, or part of its name")
    if settings.reference is not None:
        wanted = "a function; fixed values go in expected="
        require("reference", settings.reference, Callable, wanted)
