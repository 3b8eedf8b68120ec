"""Kernels, to the schema and back."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.findings import Hint
from kbench.core.joined import JoinedKernel
from kbench.core.kernel import (
    Kernel,
    Plan,
    PlannedLaunch,
    PlannedMap,
    PortableKernel,
    Slot,
    Specialization,
    Stage,
)
from kbench.core.module import Module
from kbench.core.ptx import Ptx
from kbench.core.run import Run, Settings
from kbench.frontends.portable import no_reference, restore
from kbench.storage import schema
from kbench.storage.archive import MOST_BYTES, Reader, Writer
from kbench.storage.buffers import read_buffer, require_pointers_held, write_buffer
from kbench.storage.layouts import read_dtype, write_dtype
from kbench.storage.modules import PtxTable, read_origins, write_origins
from kbench.storage.recorded import RecordedKernel
from kbench.storage.values import read_argument, read_tensor_map, write_argument


def write_run_kernel(run: Run, table: PtxTable, writer: Writer) -> schema.Kernel:
    """What compiles a captured kernel again may be Python, which is not saved. Its launch has the PTX."""
    kernel = run.kernel
    is_python = run.captured is not None and kernel.language == "python"
    if not (is_python or run.is_dropped or isinstance(kernel, RecordedKernel | JoinedKernel)):
        return write_kernel(
            kernel.portable(run.arguments, Target(bool(run.settings.optimized))), table, writer
        )
    saved = write_kernel(PortableKernel(**kernel.common_fields()), table, writer)
    saved.is_recorded = True
    saved.headers = {name: writer.text(text) for name, text in kernel.headers.items()}
    return saved


def restored_kernel(
    saved: schema.Kernel,
    ptx: Sequence[Ptx],
    modules: Sequence[Module],
    arguments: Arguments,
    settings: Settings,
    reader: Reader,
    trusted: bool = False,
) -> Kernel:
    """`modules` are those of the run's job."""
    plain = read_kernel(saved, ptx, arguments, reader)
    if not saved.is_recorded:
        return restore(plain, arguments, Target(settings.optimized), trusted)
    if plain.plan or modules[0].ptx is None or modules[0].name not in modules[0].signatures:
        raise ValueError("its kernel lacks its PTX")
    headers = {name: reader.text(member) for name, member in saved.headers.items()}
    return RecordedKernel(**plain.common_fields(), module=modules[0], saved_headers=headers)


def write_kernel(kernel: PortableKernel, table: PtxTable, writer: Writer) -> schema.Kernel:
    specialization = None
    if chosen := kernel.specialization:
        parameters = {name: write_argument(value) for name, value in chosen.parameters.items()}
        prepared = [(number, write_buffer(each, writer)) for number, each in chosen.prepared.items()]
        specialization = schema.Specialization(
            parameters, chosen.block, chosen.shared, prepared, chosen.cluster, chosen.scratch
        )
    return schema.Kernel(
        **_write_common(kernel, writer),
        debug_ptx=table.position(kernel.debug_ptx) if kernel.debug_ptx else None,
        optimized_ptx=table.position(kernel.optimized_ptx) if kernel.optimized_ptx else None,
        options=list(kernel.options),
        includes={name: dict(links) for name, links in kernel.includes.items()},
        specialization=specialization,
        twin=write_kernel(kernel.twin, table, writer) if kernel.twin else None,
    )


def read_kernel(
    saved: schema.Kernel, ptx: Sequence[Ptx], arguments: Arguments, reader: Reader
) -> PortableKernel:
    chosen = saved.specialization
    return PortableKernel(
        **read_common(saved, reader),
        language=saved.language,
        debug_ptx=None if saved.debug_ptx is None else ptx[saved.debug_ptx],
        optimized_ptx=None if saved.optimized_ptx is None else ptx[saved.optimized_ptx],
        options=tuple(saved.options),
        includes=saved.includes,
        specialization=read_specialization(chosen, arguments, reader) if chosen else None,
        twin=read_kernel(saved.twin, ptx, arguments, reader) if saved.twin else None,
    )


def read_specialization(saved: schema.Specialization, arguments: Arguments, reader: Reader) -> Specialization:
    parameters = {name: read_argument(each, arguments.buffers) for name, each in saved.parameters.items()}
    prepared = {number: read_buffer(each, reader) for number, each in saved.prepared}
    for number, buffer in prepared.items():
        given = arguments.buffers[number]
        if buffer.contents is None or (buffer.size, buffer.skew) != (given.size, given.skew):
            raise ValueError("what a hook wrote does not fit its buffer")
    require_pointers_held(prepared.values(), arguments.buffers)
    return Specialization(parameters, saved.block, saved.shared, prepared, saved.cluster, saved.scratch)


def _write_common(kernel: PortableKernel, writer: Writer) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "language": kernel.language,
        "file": kernel.file,
        "source": writer.text(kernel.source),
        "attrs": {name: _write_attribute(value) for name, value in kernel.attrs.items()},
        "stages": [_write_stage(stage, writer) for stage in kernel.stages],
        "hints": write_hints(kernel.hints),
        "plan": kernel.plan and _write_plan(kernel.plan),
    }


def read_common(saved: schema.KernelData, reader: Reader) -> dict[str, Any]:
    return {
        "name": saved.name,
        "file": saved.file,
        "source": reader.text(saved.source),
        "attrs": {
            name: tuple(each) if isinstance(each, list) else each for name, each in saved.attrs.items()
        },
        "stages": tuple(_read_stage(stage, reader) for stage in saved.stages),
        "hints": read_hints(saved.hints),
        "plan": saved.plan and _read_plan(saved.plan),
    }


def _write_attribute(value: Any) -> bool | int | float | str | list[int]:
    """What is not plain JSON is kept as the text that a define would have."""
    if isinstance(value, bool) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, tuple | list) and all(isinstance(size, Integral) for size in value):
        return [int(size) for size in value]
    return str(value)


def write_hints(hints: Sequence[Hint]) -> list[schema.Hint]:
    return [schema.Hint(hint.message, hint.file, hint.line) for hint in hints]


def read_hints(saved: Sequence[schema.Hint]) -> tuple[Hint, ...]:
    return tuple(Hint(hint.message, hint.file, hint.line) for hint in saved)


def _write_stage(stage: Stage, writer: Writer) -> schema.Stage:
    origins = write_origins(stage.origins)
    return schema.Stage(stage.name, stage.language, writer.text(stage.text), stage.seconds, origins)


def _read_stage(saved: schema.Stage, reader: Reader) -> Stage:
    origins = read_origins(saved.origins)
    return Stage(saved.name, reader.text(saved.text), saved.seconds, saved.language, origins)


def _write_plan(plan: Plan) -> schema.Plan:
    inputs, outputs, scratch = (
        [schema.Slot(at.name, write_dtype(at.dtype), at.shape, at.by_value, at.zeroed) for at in slots]
        for slots in (plan.inputs, plan.outputs, plan.scratch)
    )
    launches = [
        schema.PlannedLaunch(
            at.entry,
            at.grid,
            at.block,
            at.shared,
            list(at.slots),
            [(each.slot, each.map.encoded().hex()) for each in at.maps],
        )
        for at in plan.launches
    ]
    return schema.Plan(inputs, outputs, scratch, launches)


def _read_plan(saved: schema.Plan) -> Plan:
    inputs, outputs, scratch = (
        tuple(Slot(at.name, at.shape, read_dtype(at.dtype), at.by_value, at.zeroed) for at in slots)
        for slots in (saved.inputs, saved.outputs, saved.scratch)
    )
    if sum(math.prod(at.shape) * at.dtype.itemsize for at in (*inputs, *outputs, *scratch)) > MOST_BYTES:
        raise ValueError(f"its kernel asks for more than {MOST_BYTES >> 30} GiB")
    launches = (
        PlannedLaunch(
            at.entry,
            at.grid,
            at.block,
            at.shared,
            tuple(at.slots),
            tuple(PlannedMap(slot, read_tensor_map(text)) for slot, text in at.maps),
        )
        for at in saved.launches
    )
    return Plan(inputs, outputs, scratch, tuple(launches), no_reference)
