"""Loads a Triton kernel. Triton itself is imported only when one is used."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NoReturn

from kbench.core import job
from kbench.core.arguments import Argument, Arguments, Array, Mapped
from kbench.core.device import Target
from kbench.core.errors import Error, UnsupportedError
from kbench.core.findings import Hint
from kbench.core.kernel import Compiled, Kernel, LaunchValues, PortableKernel, Specialization, Stage
from kbench.core.misuse import require
from kbench.core.module import TRITON, Module
from kbench.core.ptx import Ptx
from kbench.core.python_files import file_name
from kbench.frontends.loaded import merged
from kbench.frontends.modules import finished_module
from kbench.frontends.source import read_source
from kbench.frontends.triton.architectures import named_architecture
from kbench.frontends.triton.binary import options_used, read_binary
from kbench.frontends.triton.decorators import Decorators, first_values, supplied_names, unwrap
from kbench.frontends.triton.functions import frozen, path_of, text_of
from kbench.frontends.triton.launcher import Launch, launch
from kbench.frontends.triton.pickling import Portable
from kbench.frontends.triton.source import as_edited, redefine
from kbench.frontends.triton.tensors import Tensors, python_value
from kbench.ptx.listing import source_origins

DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 3}
_COMMON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "enable_fp_fusion", "debug", "maxnreg")


@dataclass(frozen=True, slots=True)
class TritonBuild:
    """What Triton made for one set of arguments."""

    ptx: Ptx
    specialization: Specialization
    layout: object
    """The `layout_of` those arguments."""


def layout_of(arguments: Arguments, specialization: Specialization) -> object:
    """All that Triton may have specialised on. Scalars are compared as text, since NaN equals nothing."""
    # What a hook wrote may depend on the values in any array.
    read = [each for each in arguments.buffers if each.contents is not None and specialization.prepared]
    return (
        [each.skew for each in arguments.buffers],
        [(type(each), repr(each)) for each in arguments.values],
        [zlib.crc32(part.tobytes()) for each in read for part in each.packed()],
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TritonKernel(Kernel):
    """Triton compiles for the arguments' types and alignments, so only the kernel of a run has PTX."""

    function: Any
    """None for a kernel from a saved file, whose source is only ever shown."""
    decorators: Decorators = ()
    defines: Mapping[str, Any] = field(default_factory=dict)
    """What the user asked for. `attrs` adds the autotuner's configuration and the default options."""
    launched_with: Mapping[str, Any] = field(default_factory=dict)
    """The constants and options of the captured launch that it came from. `defines` override them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Triton's type for each parameter whose value does not show it, as after `triton.reinterpret`."""
    architecture: int | None = None
    """The one that was asked for, or that a GPU or a captured launch has had it compiled for."""
    build: TritonBuild | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Defines and configurations may hold jit functions too.
        return _unpickled, (Portable(vars(self)),)

    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> Kernel:
        text = self.source if source is None else read_source(source, self.file)[0]
        function, decorators = self.function, self.decorators
        if function is None:
            if (text, merged(self.attrs, attrs)) != (self.source, self.attrs):
                self._refuse_change("its source or defines")
            return self
        if text != self.source:
            function, decorators = redefine(function, decorators, text, self.file)
        # None removes a define, unless its parameter would then have no value at all.
        required = {each.name for each in function.params if not each.has_default} - supplied_names(
            decorators
        )
        changes = attrs or {}
        removed = {name for name, value in changes.items() if value is None} - required
        defines = {name: value for name, value in {**self.defines, **changes}.items() if name not in removed}
        defines, launched_with = (
            {name: as_edited(each, {self.file: text}) for name, each in values.items()}
            for values in (defines, self.launched_with)
        )
        return load(function, decorators, defines, launched_with, self.types, self.architecture, self.file)

    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        if self.function is None:
            kernel, build = self, self._saved_build(arguments)
            tensors = Tensors(arguments)
            saved = build.specialization.parameters.items()
            values = LaunchValues(
                {},
                {
                    name: python_value(each.array if isinstance(each, Mapped) else each, tensors)
                    for name, each in saved
                },
            )
        else:
            defines = {**self.launched_with, **self.defines}
            architecture = self.architecture or target.architecture
            launched = launch(self.function, self.decorators, defines, self.types, arguments, architecture)
            kernel, build = replace(self, architecture=architecture)._specialized(launched, arguments)
            constants = (each.name for each in self.function.params if each.is_constexpr)
            values = LaunchValues({name: launched.values[name] for name in constants}, launched.values)
        module = module_of(
            kernel, build.ptx, build.specialization.parameters, tuple(arguments.symbols), target
        )
        return Compiled(kernel, module, build.specialization, values)

    def editor(self, launch: job.Launch, arguments: Arguments) -> Any:
        from kbench.frontends.triton.editing.editor import TritonEditor

        return self.function and TritonEditor(self, launch, self.function, arguments)

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        build = self._saved_build(arguments)
        return PortableKernel(
            **self.common_fields(), debug_ptx=build.ptx, specialization=build.specialization
        )

    @property
    def parameter_names(self) -> tuple[str, ...]:
        if self.function is None:
            return ()
        supplied = {*self.launched_with, *self.defines, *supplied_names(self.decorators)}
        return tuple(each.name for each in self.function.params if each.name not in supplied)

    @property
    def constant_names(self) -> tuple[str, ...]:
        parameters = self.function.params if self.function else ()
        return (*(each.name for each in parameters if each.is_constexpr), *_COMMON_OPTIONS)

    def defaults(self, names: Sequence[str]) -> Mapping[str, Argument]:
        """Triton fills them in itself, so one that is not plain data can be given as None."""
        return {
            each.name: each.default if isinstance(each.default, int | float | str) else None
            for each in (self.function.params if self.function else ())
            if each.name in names and each.has_default
        }

    def _specialized(self, launched: Launch, arguments: Arguments) -> tuple["TritonKernel", TritonBuild]:
        binary, parameters = (
            read_binary(launched.binary, self.function, launched.seconds),
            launched.parameters(),
        )
        block, written = (binary.threads, 1, 1), launched.tensors.written()
        chosen = Specialization(
            binary.with_scratch(parameters), block, binary.shared, written, binary.cluster, binary.scratch
        )
        build = TritonBuild(binary.ptx, chosen, layout_of(arguments, chosen))
        options = {name: options_used(launched.binary)[name] for name in DEFAULT_OPTIONS}
        hints = tuple(
            Hint(
                f"A hook wrote a part of {name}. kbench counts all of it as written, so it cannot tell "
                "whether the kernel reads the rest too early, or leaves it out.",
                self.file,
                self.function.starting_line_number,
            )
            for name, each in parameters.items()
            if isinstance(each, Array) and each.role == "out" and launched.tensors.is_written_in_part(each)
        )
        attrs = {**launched.config, **self.launched_with, **self.defines, **options}
        stages = (self.stages[0], *binary.stages)
        return replace(self, attrs=attrs, build=build, stages=stages, hints=hints), build

    def _saved_build(self, arguments: Arguments) -> TritonBuild:
        build = self.build
        if build is None or build.layout != layout_of(arguments, build.specialization):
            is_hooked = build is not None and build.specialization.prepared
            arrays = "the arrays that its hooks saw" if is_hooked else "the types and shapes of its arrays"
            self._refuse_change(f"its scalars, or {arrays}")
        return build

    def _refuse_change(self, what: str) -> NoReturn:
        raise UnsupportedError(
            f"{self.name} was saved as the PTX that Triton made, and kbench runs no Python from a saved "
            f"file. To change {what}, copy its source into a file of your own and use kb.from_triton."
        )


def from_triton(
    kernel: Any, *, defines: Mapping[str, Any] | None = None, arch: Literal["sm_80", "sm_90"] | None = None
) -> Kernel:
    """A kernel from a `@triton.jit` function, compiled when it is run, with no need for a GPU.

    `defines` has its `tl.constexpr` parameters, and options such as `num_warps`; they become its attrs.
    They override `@triton.autotune` and `@triton.heuristics`. Pass `kb.run` the other arguments and the grid.

    Without `arch`, a GPU gets code for its own architecture. The emulator gets sm_90 if the kernel uses
    tensor descriptors, `num_ctas`, warp specialisation or Gluon, and otherwise sm_80.
    """
    require("defines", defines, Mapping | None, 'a dict, such as {"BLOCK": 256}')
    given, decorators = unwrap(kernel)
    return load(frozen(given), decorators, dict(defines or {}), {}, {}, named_architecture(arch))


def load(
    function: Any,
    decorators: Decorators,
    defines: dict[str, Any],
    launched_with: Mapping[str, Any],
    types: Mapping[str, str],
    architecture: int | None,
    file: str | None = None,
) -> TritonKernel:
    _check_names(function, defines)
    file = file or file_name(path_of(function))
    # An edit may have removed a parameter, or left its value to a decorator.
    still_open = _known_names(function) - supplied_names(decorators)
    launched_with = {name: value for name, value in launched_with.items() if name in still_open}
    # An option of None is one that was not given, whereas a parameter may well be None.
    defines = {name: each for name, each in defines.items() if each is not None or name in function.arg_names}
    attrs, text = first_values(decorators) | launched_with | defines, text_of(function)
    return TritonKernel(
        name=function.__name__,
        source=text,
        language="python",
        file=file,
        attrs=attrs | {name: value for name, value in DEFAULT_OPTIONS.items() if name not in attrs},
        stages=(Stage("source", text, 0.0, "python", source_origins(text, file)),),
        function=function,
        decorators=decorators,
        defines=defines,
        launched_with=launched_with,
        types=types,
        architecture=architecture,
    )


def module_of(
    kernel: Kernel, ptx: Ptx, names: Iterable[str], symbols: Sequence[str], target: Target
) -> Module:
    """`names` are those of the entry point's parameters, which Triton's PTX only numbers."""
    module = finished_module(kernel, TRITON, ptx, symbols, target)
    signature = module.signatures[kernel.name]
    named = tuple(replace(each, name=name) for each, name in zip(signature.parameters, names, strict=True))
    return replace(module, signatures={kernel.name: replace(signature, parameters=named)})


def _known_names(function: Any) -> set[str]:
    from triton.backends.nvidia.compiler import CUDAOptions

    return {*function.arg_names, *(option.name for option in fields(CUDAOptions))}


def _check_names(function: Any, defines: Mapping[str, Any]) -> None:
    for name in defines:
        if name not in _known_names(function):
            constants = [parameter.name for parameter in function.params if parameter.is_constexpr]
            choices = ", ".join([*constants, *_COMMON_OPTIONS])
            raise Error(f"{function.__name__} has no parameter {name!r}. Define any of {choices}.")


def _unpickled(values: dict[str, Any]) -> TritonKernel:
    return TritonKernel(**values)
