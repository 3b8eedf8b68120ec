"""From a bound program to source text and the plan that runs it."""

import math
from collections.abc import Callable
from typing import Any

from kbench.compiler.attributes import impossible
from kbench.compiler.ir.expressions import Buffer
from kbench.compiler.ir.program import Program
from kbench.compiler.ir.statements import Declare
from kbench.compiler.ir.traversal import find
from kbench.compiler.printers.c import CPrinter
from kbench.compiler.printers.cores import CoresPrinter
from kbench.compiler.printers.cuda import CudaPrinter
from kbench.compiler.printers.extensions import within_extensions
from kbench.compiler.printers.opencl import OpenCLPrinter
from kbench.compiler.printers.twin import TwinPrinter
from kbench.compiler.schedule.limits import ACCESS_BYTES, limits_of
from kbench.core.device import WARP_SIZE
from kbench.core.kernel import Plan, Slot

PRINTERS: dict[str, type[CPrinter]] = {"cuda": CudaPrinter, "opencl": OpenCLPrinter}


def print_program(program: Program, reference: Callable[..., Any]) -> tuple[CPrinter, Plan]:
    program = within_extensions(program)
    _check_shared_memory(program)
    target, device = program.options.target, program.options.device
    usual = CoresPrinter if any(nest.cores for nest in program.nests) else PRINTERS[target]
    printer = (TwinPrinter if device and target == "cuda" else usual)(program)
    inputs, outputs, scratch = (
        tuple(map(_slot, each)) for each in (program.inputs, program.outputs, program.scratch)
    )
    return printer, Plan(inputs, outputs, scratch, printer.launches, reference)


def _slot(buffer: Buffer) -> Slot:
    return Slot(buffer.name, buffer.shape, buffer.dtype, buffer.space == "scalar", buffer.zeroed)


def _check_shared_memory(program: Program) -> None:
    options, limit = program.options, limits_of(program.options).shared_bytes
    size_of = PRINTERS[options.target].shared_bytes
    for number, nest in enumerate(program.nests):
        shared = {each.buffer for each in find(nest.body, Declare) if each.buffer.space == "shared"}
        size = sum(math.ceil(size_of(each) / ACCESS_BYTES) * ACCESS_BYTES for each in shared)
        if size > limit and not nest.cores:
            name, value = ("cache", "none") if nest.cache == "shared" else ("bind_thread", (WARP_SIZE,))
            cause = f"launch {number} needs {size} bytes of shared memory, and a block has {limit}"
            raise impossible(nest.origin, cause, {options.key(name, number): value})
