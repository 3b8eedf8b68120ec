"""`kb.build`, and the kernels that it makes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Any

from kbench.compiler.attributes import merged, read_options, spelled_out
from kbench.compiler.front_end import Argument, read_examples
from kbench.compiler.ir.program import Program
from kbench.compiler.passes.follow_strides import follow_strides
from kbench.compiler.passes.lower_to_loops import lower_to_loops
from kbench.compiler.pipeline import PIPELINE, Pass, run_passes
from kbench.compiler.printers.printing import print_program
from kbench.compiler.schedule.choices import chosen_attributes
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.compiler.tracing.trace import enter
from kbench.core.device import OpenCLDevice
from kbench.core.errors import Error, ScheduleError
from kbench.core.findings import Hint
from kbench.core.kernel import Kernel, Rebuildable, Stage
from kbench.core.misuse import type_of
from kbench.frontends.built.direct import Strides, launch
from kbench.frontends.built.printed import PrintedKernel
from kbench.frontends.built.stages import runnable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BuiltKernel(PrintedKernel):
    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    asked: Mapping[str, Any]
    """The attributes that the user gave. `attrs` adds those that the compiler chose."""
    passes: tuple[Pass, ...]

    @property
    def rebuildable(self) -> Rebuildable:
        return self

    def for_examples(self, *examples: Any) -> "BuiltKernel":
        """The same function, attributes and passes, built for other shapes or types."""
        return build(self.function, *examples, attrs=self.asked, passes=self.passes)

    def as_printed(self) -> Stage:
        return self._rescheduled({"target": self.language}).stages[-1]

    def runnable_stage(self, position: int) -> Kernel | Callable[..., Any] | None:
        return runnable(self, position)

    def __call__(self, *args: Any) -> Any:
        """Run on CuPy or PyTorch arrays where they lie, unchecked, and return the same kind of array."""
        return launch(self, args, for_layout)

    def for_architecture(self, architecture: int) -> PrintedKernel:
        is_settled = architecture == 90 or self.edited or "arch" in self.asked
        return self if is_settled else _for_other_architecture(self, architecture)

    @property
    def _has_twin(self) -> bool:
        """Printing the schedule in another language would drop an edit."""
        return not self.edited

    def _rescheduled(self, attrs: Mapping[str, Any]) -> "BuiltKernel":
        return _build(self.function, self.arguments, merged(self.asked, attrs), self.passes)

    def _printed_for(self, device: OpenCLDevice) -> "BuiltKernel":
        wanted = {"target": "opencl", "device": asdict(device)}
        is_ready = all(self.attrs.get(name) == value for name, value in wanted.items())
        return self if is_ready else self._rescheduled(wanted)


@lru_cache(maxsize=32)
def _for_other_architecture(kernel: BuiltKernel, architecture: int) -> BuiltKernel:
    """Only compute capability 9.0 has `wgmma`, and none before 8.0 has the instructions of sm_80."""
    attrs = {"arch": "sm_80"} | ({"tensor_cores": False} if architecture < 80 else {})
    other = kernel._rescheduled(attrs)
    return kernel if other.source == kernel.source else other


@lru_cache(maxsize=32)
def for_layout(kernel: BuiltKernel, strides: Strides, aligned: bool) -> PrintedKernel:
    """The kernel for arrays with other strides, as `x.T` has, or a start in mid-vector, as `x[1:]` has."""
    if kernel.edited:
        raise Error(
            f"The edited source of {kernel.name} needs contiguous arrays that start on a multiple of "
            f"{ACCESS_BYTES} bytes. Pass copies."
        )
    at = kernel.passes.index(lower_to_loops) + 1
    follow: Callable[[Any], Any] = partial(follow_strides, strides=dict(strides))
    passes = (*kernel.passes[:at], follow, *kernel.passes[at:])
    vectors = {} if aligned else {key: 1 for key in ("vector", *kernel.asked) if key.startswith("vector")}
    cores = {} if aligned else {"tensor_cores": False}
    return replace(kernel, passes=passes).revised(attrs={"target": "cuda", **vectors, **cores})


def build(
    fn: Callable[..., Any],
    *examples: Any,
    attrs: Mapping[str, Any] | None = None,
    passes: Sequence[Pass] | None = None,
) -> BuiltKernel:
    """Compile a NumPy function or a `@kb.kernel` for arguments with the shapes and types of `examples`.

    `attrs` are schedule attributes, and `passes` replaces `kb.PIPELINE`.
    """
    if not isinstance(attrs, Mapping | None):
        raise Error(f"attrs is {type_of(attrs)}. Give a dict, such as {{'bind_thread': '256'}}.")
    asked = merged({}, attrs or {})
    return _build(fn, read_examples(fn, examples), asked, tuple(PIPELINE if passes is None else passes))


def _build(
    function: Callable[..., Any],
    arguments: tuple[Argument, ...],
    asked: Mapping[str, Any],
    passes: tuple[Pass, ...],
) -> BuiltKernel:
    """Build as asked, but forgive a copy of the default `kernel.attrs` in which something was changed.

    Programs written for release 0.1 change a tile or the target in such a copy. The defaults may now use
    tensor cores or clusters, which rule those changes out. Then only the changes count.
    """
    try:
        return _build_as_asked(function, arguments, asked, passes)
    except ScheduleError:
        if "pragma_enable_tensor_core" not in asked and "cluster" not in map(str, asked.values()):
            raise
        default = _build_as_asked(function, arguments, {}, passes).attrs
        changes = {key: value for key, value in asked.items() if str(value) != str(default.get(key))}
        if not default.keys() <= spelled_out(asked):
            raise
    kernel = _build_as_asked(function, arguments, changes, passes)
    hint = Hint(
        f"attrs is a copy of the default schedule, which does not go with your {', '.join(changes)}. "
        "So the rest of the schedule was chosen anew."
    )
    return replace(kernel, hints=(*kernel.hints, hint))


def _build_as_asked(
    function: Callable[..., Any],
    arguments: tuple[Argument, ...],
    asked: Mapping[str, Any],
    passes: tuple[Pass, ...],
) -> BuiltKernel:
    options = read_options(asked)
    entry = enter(function, arguments, options)
    stages = (*entry.stages, *run_passes(entry.ir, passes))
    programs: list[Program] = [stage.ir for stage in stages if isinstance(stage.ir, Program)]
    program = programs[-1]
    started = time.perf_counter()
    printer, plan = print_program(program, entry.reference)
    printed = printer.listing().stage(printer.language, time.perf_counter() - started, printer.language)
    return BuiltKernel(
        name=program.name,
        source=printed.text,
        language=printer.language,
        file=program.name + printer.suffix,
        attrs=chosen_attributes(programs[0], program, asked),
        stages=(*stages, printed),
        plan=plan,
        hints=printer.program.hints,
        function=function,
        arguments=arguments,
        asked=asked,
        passes=passes,
    )
