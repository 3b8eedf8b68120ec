"""Bind arguments to a compiled kernel, which gives a `Job`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kbench.backends.binding.encoding import encode
from kbench.backends.binding.guessing import described
from kbench.backends.binding.launch import check_launch, in_clusters, resolve_extents, resolve_shared
from kbench.backends.binding.snapshot import packed_strides
from kbench.backends.binding.specializing import specialized_arguments, specialized_settings
from kbench.core.arguments import Argument, Arguments, Array, Local, Mapped, arrays_in
from kbench.core.device import Limits
from kbench.core.errors import Error, UnsupportedError
from kbench.core.findings import Dim3
from kbench.core.job import Job, Launch, Value, View, uploads
from kbench.core.kernel import SCRATCH, Compiled, Plan, PlannedMap, Slot
from kbench.core.memory import Buffer
from kbench.core.module import Module, Parameter, Signature
from kbench.core.run import Settings
from kbench.core.wording import counted


def bind(compiled: Compiled, arguments: Arguments, settings: Settings, limits: Limits) -> Job:
    kernel, module = compiled.kernel, compiled.module
    if chosen := compiled.specialization:
        settings = specialized_settings(compiled, chosen, settings)
        arguments = specialized_arguments(chosen, arguments, settings)
    tables: list[Buffer] = []
    symbols = dict(_symbols(module, arguments, tables))
    if kernel.plan is None:
        bound = _bind_by_hand(module, kernel.attrs, arguments, tables, settings, limits)
    else:
        bound = _bind_plan(module, kernel.plan, kernel.attrs, arguments, settings, limits)
    values = [*(value for launch in bound.launches for value in launch.parameters), *symbols.values()]
    holders: list[Value | Buffer] = [*values, *bound.buffers]
    views = dict.fromkeys([*(view for each in holders for view in each.pointers.values()), *bound.outputs])
    return Job(
        kernel,
        (*uploads(bound.buffers), *bound.launches),
        tuple(views),
        bound.outputs,
        symbols,
        settings.budget,
        settings.timeout,
        made=(*bound.made, *(view for view in views if chosen and view.name == SCRATCH)),
    )


class _Bound(NamedTuple):
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    outputs: tuple[View, ...]
    made: tuple[View, ...] = ()


def _symbols(module: Module, arguments: Arguments, tables: list[Buffer]) -> Iterator[tuple[str, Value]]:
    for lowered, variable in module.variables.items():
        argument = arguments.symbols[variable.name]
        if any(array.role != "in" for array in arrays_in(argument)):
            raise UnsupportedError(
                f"symbols['{variable.name}'] holds an output. Pass outputs as the kernel's arguments."
            )
        yield lowered, encode(module.name, variable, argument, arguments, tables)


def _bind_by_hand(
    module: Module,
    defines: Mapping[str, Any],
    arguments: Arguments,
    tables: list[Buffer],
    settings: Settings,
    limits: Limits,
) -> _Bound:
    signature = module.signatures[module.name]
    if settings.grid is None or (settings.block is None and signature.required_block is None):
        raise Error(f"{module.name} needs a launch. Pass grid= and block=, as in <<<grid, block>>>.")
    grid = resolve_extents("grid", settings.grid, defines)
    block = signature.required_block if settings.block is None else settings.block
    launch = Launch(
        module,
        signature.entry,
        grid,
        resolve_extents("block", block, defines),
        resolve_shared(settings.shared, defines),
        (),
    )
    launch = in_clusters(launch, signature, _asked_cluster(settings, defines))
    launch = _filled(launch, signature, arguments.values, arguments, tables, limits)
    buffers = (*arguments.buffers, *tables)

    def views_in(holder: Value | Buffer) -> Iterator[View]:
        for view in holder.pointers.values():
            yield from views_in(buffers[view.buffer]) if view.buffer >= len(arguments.buffers) else (view,)

    outputs = [
        next(view for view in views_in(value) if replace(view, name=array.view.name) == array.view)
        for value, argument in zip(launch.parameters, arguments.values, strict=True)
        for array in arrays_in(argument)
        if array.role != "in"
    ]
    return _Bound(buffers, (launch,), tuple(outputs))


def _asked_cluster(settings: Settings, defines: Mapping[str, Any]) -> Dim3 | None:
    return None if settings.cluster is None else resolve_extents("cluster", settings.cluster, defines)


def _filled(
    launch: Launch,
    signature: Signature,
    values: Sequence[Argument],
    arguments: Arguments,
    tables: list[Buffer],
    limits: Limits,
) -> Launch:
    kernel, parameters = launch.module.name, signature.parameters
    if len(values) != len(parameters):
        listed = ", ".join(
            f"{each.type.name if each.type else each.declared} {each.name}" for each in parameters
        )
        missing = ", ".join(f"'{each.name}'" for each in parameters[len(values) :])
        cure = f"Pass a value for {missing}." if missing else "Leave out the surplus."
        if len(values) == 1 and isinstance(values[0], tuple) and len(values[0]) == len(parameters):
            cure = "Pass them one by one, not as a tuple: kb.run(kernel, *arguments, ...)."
        raise Error(
            f"{kernel}({listed}) takes {counted(len(parameters), 'argument')}, not {len(values)}. {cure}"
        )
    encoded = tuple(
        _local(kernel, parameter, value)
        if parameter.is_local
        else encode(kernel, parameter, value, arguments, tables)
        for parameter, value in zip(parameters, values, strict=True)
    )
    shared = launch.shared + sum(value.size for value in values if isinstance(value, Local))
    launch = replace(launch, shared=shared, parameters=encoded)
    check_launch(launch, signature, limits)
    return launch


def _local(kernel: str, parameter: Parameter, argument: Argument) -> Value:
    if not isinstance(argument, Local) or argument.size == 0:
        raise Error(
            f"{kernel}: '{parameter.name}' is a __local pointer, but got {described(argument)}. "
            "Pass kb.local(shape, dtype), with at least one element."
        )
    return Value(argument.size.to_bytes(8, "little"))


def _bind_plan(
    module: Module,
    plan: Plan,
    attrs: Mapping[str, Any],
    arguments: Arguments,
    settings: Settings,
    limits: Limits,
) -> _Bound:
    if len(arguments.values) != len(plan.inputs):
        raise Error(
            f"{module.name}({', '.join(slot.name for slot in plan.inputs)}) takes "
            f"{counted(len(plan.inputs), 'argument')}, not {len(arguments.values)}. "
            "A built kernel makes its own outputs: pass only its inputs."
        )
    buffers: list[Buffer] = []
    slots: dict[str, Argument] = {}

    def add(slot: Slot, buffer: Buffer) -> View:
        view = View(
            slot.name, len(buffers), 0, slot.dtype, slot.shape, packed_strides(slot.shape, slot.dtype)
        )
        buffers.append(buffer)
        slots[slot.name] = Array("in", view)
        return view

    for slot, argument in zip(plan.inputs, arguments.values, strict=True):
        contents = _planned_input(module.name, slot, argument, arguments)
        if slot.by_value:
            # The encoder notes what it rounds, for the reference.
            is_rounded = isinstance(argument, float) and slot.dtype == np.float32
            slots[slot.name] = np.asarray(argument).item() if is_rounded else contents.flat[0]
        else:
            add(slot, _read_only(contents))
    made = [add(slot, _fresh(slot)) for slot in (*plan.outputs, *plan.scratch)]
    is_overridden = settings.grid is not None or settings.block is not None or settings.shared != 0
    if is_overridden and len(plan.launches) != 1:
        raise Error(f"{module.name} has {len(plan.launches)} launches. Set their sizes through its attrs.")
    launches = []
    for planned in plan.launches:
        signature = module.signatures[planned.entry]
        launch = Launch(
            module,
            signature.entry,
            resolve_extents("grid", planned.grid if settings.grid is None else settings.grid, attrs),
            resolve_extents("block", planned.block if settings.block is None else settings.block, attrs),
            resolve_shared(settings.shared or planned.shared, attrs),
            (),
        )
        launch = in_clusters(launch, signature, _asked_cluster(settings, attrs))
        values = [slots[name] for name in planned.slots]
        values += [_mapped(each, slots[each.slot]) for each in planned.maps]
        launch = _filled(launch, signature, values, Arguments(tuple(buffers), ()), [], limits)
        launches.append(replace(launch, parameters=tuple(map(_with_own_name, launch.parameters, values))))
    return _Bound(tuple(buffers), tuple(launches), tuple(made[: len(plan.outputs)]), tuple(made))


def _mapped(planned: PlannedMap, array: Argument) -> Mapped:
    if not isinstance(array, Array):
        raise Error(f"'{planned.slot}' is a number, which a tensor map cannot describe.")
    return Mapped(array, planned.map)


def _with_own_name(value: Value, argument: Argument) -> Value:
    """A slot goes by one name, whatever each launch calls its parameter."""
    array = argument.array if isinstance(argument, Mapped) else argument
    return Value(value.data, {0: array.view}) if isinstance(array, Array) else value


def _planned_input(kernel: str, slot: Slot, argument: Argument, arguments: Arguments) -> np.ndarray:
    """Generated code takes no strides, so it gets a packed copy of a view."""
    if isinstance(argument, Array):
        if argument.role == "in" and (argument.view.shape, argument.view.dtype) == (slot.shape, slot.dtype):
            return np.asarray(arguments.contents(argument), order="C")
    elif isinstance(argument, int | float | np.generic) and not slot.shape:
        with np.errstate(all="ignore"), suppress(OverflowError):
            converted = np.asarray(argument).astype(slot.dtype)
            if slot.dtype.kind not in "biu" or converted == argument:
                return converted
    raise Error(
        f"{kernel} was built for '{slot.name}' as an input of {slot.dtype} with shape {slot.shape}, "
        f"but got {described(argument)}. Pass such a value, or build the kernel again for this one."
    )


def _read_only(contents: np.ndarray) -> Buffer:
    memory = contents.reshape(-1).view(np.uint8)
    memory.flags.writeable = False
    return Buffer(memory.size, memory)


def _fresh(slot: Slot) -> Buffer:
    size = math.prod(slot.shape) * slot.dtype.itemsize
    return _read_only(np.zeros(size, np.uint8)) if slot.zeroed else Buffer(size, None)
