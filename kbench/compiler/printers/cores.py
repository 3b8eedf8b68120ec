"""CUDA C++ for programs that have a launch on the tensor cores."""

import math
from dataclasses import replace

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.expressions import Buffer, Call, Expr, Load
from kbench.compiler.ir.program import Nest
from kbench.compiler.ir.statements import Declare, Statement
from kbench.compiler.ir.tiles import Instruction, MapOf
from kbench.compiler.ir.traversal import find
from kbench.compiler.printers.c import Text
from kbench.compiler.printers.cuda import CudaPrinter
from kbench.compiler.printers.instructions import CALLS, INSTRUCTIONS, SHARED_ADDRESS, TENSOR_MAP, Function
from kbench.compiler.printers.operations import ATOM
from kbench.core.kernel import PlannedLaunch, PlannedMap

_ALIGNMENT = 1024
"""The widest swizzle repeats after so many bytes."""


class CoresPrinter(CudaPrinter):
    def entry_qualifier(self) -> str:
        if not (cores := self.nest.cores):
            return super().entry_qualifier()
        return f'extern "C" __global__ void __launch_bounds__({cores.threads}, {cores.resident})'

    def _maps(self) -> list[MapOf]:
        args = (arg for each in find(self.nest.body, Instruction) for arg in each.args)
        return list(dict.fromkeys(arg for arg in args if isinstance(arg, MapOf)))

    def further_parameters(self) -> list[str]:
        if maps := self._maps():
            self.helpers.setdefault(TENSOR_MAP, self.origin)
        return [
            f"const __grid_constant__ CUtensorMap {self._declare(m, f'{m.buffer.name}.map')}" for m in maps
        ]

    def _function(self, number: int, nest: Nest) -> PlannedLaunch:
        launch = super()._function(number, nest)
        maps = tuple(PlannedMap(each.buffer.name, each.map) for each in self._maps())
        return (
            replace(launch, shared=sum(map(self.shared_bytes, self._shared())), maps=maps)
            if nest.cores
            else launch
        )

    def _shared(self) -> list[Buffer]:
        """In an order in which each is aligned to the largest power of two that divides its size."""
        buffers = dict.fromkeys(each.buffer for each in find(self.nest.body, Declare))
        shared = (buffer for buffer in buffers if buffer.space == "shared")
        return sorted(shared, key=lambda buffer: -math.gcd(self.shared_bytes(buffer), _ALIGNMENT))

    def declare_shared(self) -> None:
        if not self.nest.cores:
            super().declare_shared()
            return
        memory, offset = self._declare(Buffer("shared.memory", INDEX, ()), "shared_memory"), 0
        self.line(f"extern __shared__ __align__({_ALIGNMENT}) unsigned char {memory}[];")
        for buffer in self._shared():
            kind = f"{self.element_type(buffer)} (*){''.join(f'[{extent}]' for extent in buffer.shape)}"
            self.line(f"auto& {self._declare(buffer, buffer.name)} = *({kind})({memory} + {offset});")
            offset += self.shared_bytes(buffer)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Instruction):
            name = self._defined(INSTRUCTIONS[statement.name](*statement.variant))
            self.line(f"{name}({', '.join(map(self._argument, statement.args))});")
        else:
            super()._statement(statement)

    def call(self, call: Call) -> Text:
        if call.op not in CALLS:
            return super().call(call)
        args = map(self._argument if call.op == "describe" else self.text, call.args)
        return f"{self._defined(CALLS[call.op])}({', '.join(args)})", ATOM

    def _argument(self, expr: Expr) -> str:
        return "&" * isinstance(expr, Load | MapOf) + self.text(expr)

    def _defined(self, function: Function) -> str:
        name, text = function
        for needed in (SHARED_ADDRESS, text) if text else ():
            self.helpers.setdefault(needed, self.origin)
        return name
