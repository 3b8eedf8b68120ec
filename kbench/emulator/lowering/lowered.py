"""Lowers an entry point and its callees, and encodes them as the machine's table of ops."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import UnsupportedError
from kbench.core.garbage import without_collecting
from kbench.core.graphs import closure
from kbench.core.ptx import KERNELS_CACHED, Ptx
from kbench.emulator.isa.handlers import handler, spread_handler
from kbench.emulator.isa.semantics import Semantics
from kbench.emulator.isa.subroutines import SUBROUTINES
from kbench.emulator.lowering.agents import mark_products
from kbench.emulator.lowering.allocation import RegisterFile, allocate
from kbench.emulator.lowering.calls import address_taken, call, possible_callees
from kbench.emulator.lowering.idioms import mark_barrier_loops, mark_cas_loop_loads
from kbench.emulator.lowering.instructions import lower_body
from kbench.emulator.lowering.layout import GRID_WORKSPACE, RESERVED_SHARED, Layout
from kbench.emulator.lowering.replicas import mark_replicas
from kbench.emulator.lowering.result_uses import mark_result_uses
from kbench.emulator.lowering.scope import CannotLowerError, Scope
from kbench.emulator.lowering.steps import Routine, Step
from kbench.emulator.lowering.uniforms import Uniforms
from kbench.emulator.state.code import Kind, Op
from kbench.emulator.state.structs import SITES
from kbench.ptx.debug_info import read_names
from kbench.ptx.parser import parse
from kbench.ptx.signatures import shared_variables
from kbench.ptx.symbols import Names
from kbench.ptx.syntax import Function, Instruction
from kbench.ptx.wide_accesses import alignment_requirements

MAX_CALL_DEPTH = 64


@dataclass(frozen=True, eq=False)
class LoweredKernel:
    ptx: Ptx
    names: Names
    routines: list[Routine]
    """The entry point first."""
    steps: list[Step]
    """The steps, indexed by program counter like `ops`."""
    ops: NDArray[Any]
    operands: NDArray[np.uint32]
    layout: Layout
    uniforms: Uniforms
    register_slots: int
    original: "LoweredKernel | None" = None
    """If this is a copy with added barriers, the kernel whose loads and stores it shares."""

    @cached_property
    def has_agents(self) -> bool:
        """Whether it has asynchronous operations, mbarriers or anything to do with a cluster."""
        kinds = self.ops["kind"]
        return self.layout.maps_peers or bool(np.any((kinds >= Kind.MBARRIER) & (kinds < Kind.BARRIER)))

    @property
    def is_debug_build(self) -> bool:
        return any(known.parameters for known in self.names.functions.values())


def routine_at(kernel: LoweredKernel, pc: int) -> Routine:
    return kernel.routines[bisect_right(kernel.routines, pc, key=lambda routine: routine.start) - 1]


@lru_cache(maxsize=KERNELS_CACHED)
@without_collecting()
def lower(ptx: Ptx, entry: str, first_global: int) -> LoweredKernel:
    """`first_global` is the region number of the module's first global variable."""
    lowering = _Lowering(ptx, first_global)
    function = lowering.module.functions[entry]
    reserved = [RESERVED_SHARED] * ("%reserved_smem_offset" in ptx.text)
    lowering.layout.place_shared([*reserved, *shared_variables(lowering.module, function)])
    lowering.routine(function, level=0, depth=0)
    routines = list(lowering.routines.values())
    mark_products(routines)
    file = RegisterFile()
    steps: list[Step] = []
    for routine in routines:
        allocate(routine, file)
        routine.start = len(steps)
        steps += routine.steps
    if len(steps) > SITES:
        raise UnsupportedError(
            f"{ptx.file}: {entry} has {len(steps):,} instructions, and the emulator takes at most {SITES:,}. "
            'Unroll less, or run with backend="cuda".'
        )
    ops, operands = encode(routines)
    return LoweredKernel(
        ptx, lowering.names, routines, steps, ops, operands, lowering.layout, lowering.uniforms, file.slots
    )


class _Lowering:
    def __init__(self, ptx: Ptx, first_global: int) -> None:
        self.ptx = ptx
        self.module = parse(ptx)
        self.names = read_names(self.module)
        self.layout = Layout(self.module, self.names, first_global)
        if "%envreg" in ptx.text:
            self.layout.address(GRID_WORKSPACE)  # Every entry point must number the same variables.
        self.uniforms = Uniforms()
        self.alignments = alignment_requirements(ptx)
        self.sources = {file: ptx.sources.get(name, "").split("\n") for file, name in ptx.user_files.items()}
        self.routines: dict[tuple[str, int], Routine] = {}
        self.pointed_to = cache(lambda: address_taken(self.module))
        self.graph = {
            function: {
                callee
                for instruction in function.body or ()
                if instruction.opcode.startswith("call")
                for callee in possible_callees(instruction, self.module, self.pointed_to)
            }
            for function in self.module.functions.values()
        }
        try:
            TopologicalSorter(self.graph).prepare()
            self.has_recursion = False
        except CycleError:
            self.has_recursion = True

    def routine(self, function: Function, level: int, depth: int) -> Routine:
        """Lower `function`, or reuse its routine.

        `level` is its recursion depth, and `depth` the call depth.
        """
        if (function.name, level) in self.routines:
            return self.routines[function.name, level]
        if depth > MAX_CALL_DEPTH:
            raise CannotLowerError(f"a chain of more than {MAX_CALL_DEPTH} calls")
        routine = Routine(function, self._is_library(function))
        scope = Scope(
            routine,
            self.module,
            self.names.functions.get(function.name),
            self.sources,
            self.layout,
            self.uniforms,
        )
        # Only now, since a scope refuses parameters that it cannot hold.
        self.routines[function.name, level] = routine

        def routine_for(callee: Function) -> Routine:
            recursive = self.has_recursion and self._reaches(callee, function)
            return self.routine(callee, level + 1 if recursive else 0, depth + 1)

        def lower_call(scope: Scope, instruction: Instruction) -> None:
            call(
                scope,
                instruction,
                list(possible_callees(instruction, self.module, self.pointed_to)),
                routine_for,
            )

        lower_body(scope, lower_call, self.alignments)
        mark_barrier_loops(routine)
        mark_cas_loop_loads(routine)
        mark_replicas(routine)
        mark_result_uses(routine)
        return routine

    def _is_library(self, function: Function) -> bool:
        if function.name in SUBROUTINES:
            return True
        files = {instruction.location.file for instruction in function.body or () if instruction.location}
        return bool(self.ptx.user_files) and not function.is_entry and files.isdisjoint(self.ptx.user_files)

    def _reaches(self, start: Function, goal: Function) -> bool:
        return goal in closure([start], lambda caller: self.graph.get(caller, ()))


@cache
def _handlers(name: str, semantics: Semantics, wide: tuple[bool, ...]) -> tuple[int, int]:
    return handler(name, semantics, wide), spread_handler(name, semantics, wide) if semantics.spread else 0


def _handlers_of(step: Step, semantics: Semantics) -> tuple[int, int]:
    count = len(semantics.results) + len(semantics.sources)
    if step.kind == Kind.ATOMIC:
        return _handlers(step.name, semantics, (step.width == 8,) * count)
    return _handlers(
        step.name, semantics, tuple(register.wide for register in (*step.results, *step.sources))[:count]
    )


def encode(routines: list[Routine]) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    rows = []
    numbers: list[int] = []
    for routine in routines:
        labels = routine.label_indices()
        for step in routine.steps:
            width, target = step.width, step.replica_bits
            if step.callee:
                width, target = len(step.callee.steps), step.callee.start
            elif step.label:
                target = routine.start + labels[step.label]
            semantics = step.semantics
            rows.append((
                step.kind,
                step.mode,
                semantics.flow if semantics else 0,
                step.result_use,
                len(step.results),
                len(step.sources),
                sum(1 << source for source in semantics.steering) if semantics else 0,
                step.flags,
                step.guard.number if step.guard else 0,
                width,
                target,
                step.offset,
                *(_handlers_of(step, semantics) if semantics else (0, 0)),
                4 * len(numbers),
            ))  # fmt: skip
            numbers += [register.number for register in (*step.results, *step.sources)]
    operands = np.array([*numbers, 0], np.uint32)
    ops = np.array(rows, np.dtype(Op))
    ops["operands"] += operands.ctypes.data
    return ops, operands
