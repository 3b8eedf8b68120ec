"""CUDA C++ that both NVRTC and nvcc take."""

import math
from types import MappingProxyType

from kbench.compiler.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HALVES, INT64, DType
from kbench.compiler.ir.expressions import Buffer, Call, Const, Expr, Var, cast
from kbench.compiler.ir.program import Nest
from kbench.compiler.ir.statements import AtomicAdd, Copy, Exchange, Statement
from kbench.compiler.ir.traversal import find
from kbench.compiler.printers import exchanges
from kbench.compiler.printers.c import CPrinter, Text
from kbench.compiler.printers.operations import ATOM, helper_body
from kbench.compiler.schedule.defaults import resident_blocks

_HEADERS = {FLOAT16: "cuda_fp16.h", BFLOAT16: "cuda_bf16.h"}
_HALF_NAMES = {FLOAT16: "half", BFLOAT16: "bfloat16"}
_APPROXIMATE = {"exp": "__expf", "log": "__logf", "sin": "__sinf", "cos": "__cosf", "divide": "__fdividef"}
_VECTORS = {"float32": "float", "float64": "double", "int32": "int", "int64": "longlong"}
_RAW_VECTORS = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_ARRIVALS = Var("cluster.arrivals")
NONFINITE = {"INFINITY": "(1.0f / 0.0f)", "NAN": "(0.0f / 0.0f)"}  # NVRTC has no math.h.
_NAN_PROPAGATING = """\
#if __CUDA_ARCH__ >= 800
asm("{}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
return a;
#else
{}
#endif"""


class CudaPrinter(CPrinter):
    language = "cuda"
    suffix = ".cu"
    types = MappingProxyType(
        {
            "bool": "bool",
            "int8": "signed char",
            "int16": "short",
            "int32": "int",
            "int64": "long long",
            "uint8": "unsigned char",
            "uint16": "unsigned short",
            "uint32": "unsigned",
            "uint64": "unsigned long long",
            "float16": "__half",
            "bfloat16": "__nv_bfloat16",
            "float32": "float",
            "float64": "double",
        }
    )
    float_suffix = "f"
    long_suffix = "LL"
    helper_qualifier = "__device__ inline"
    table_qualifier = "__device__ const"
    barrier = "__syncthreads();"

    def type(self, dtype: DType) -> str:
        if dtype in _HEADERS:
            self.preamble.setdefault(f"#include <{_HEADERS[dtype]}>", self.origin)
        return super().type(dtype)

    def entry_qualifier(self) -> str:
        bounds = [math.prod(self.nest.block)]
        if (blocks := resident_blocks(self.nest)) > 1:
            bounds.append(blocks)
        cluster = f" __cluster_dims__{self.nest.cluster}" * (max(self.nest.cluster) > 1)
        return f'extern "C" __global__ void{cluster} __launch_bounds__({", ".join(map(str, bounds))})'

    def pointer(self, buffer: Buffer, name: str, *, written: bool) -> str:
        return f"{'const ' * (not written)}{self.type(buffer.dtype)}* __restrict__ {name}"

    def coordinate(self, index: Call) -> str:
        (dimension,) = index.args
        assert isinstance(dimension, Const)
        return f"{index.op.removesuffix('_index')}Idx.{'xyz'[int(dimension.value)]}"

    def _prologue(self, nest: Nest) -> None:
        super()._prologue(nest)
        buffers = [each.target.buffer for each in find(nest.body, Exchange)]
        if not buffers:
            return
        self.helpers.setdefault(exchanges.EXPECT, self.origin)
        arrivals = self._declare(_ARRIVALS, _ARRIVALS.name)
        self.line(f"__shared__ unsigned long long {arrivals}[{len(buffers)}];")
        self.line("if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {")
        for number, buffer in enumerate(buffers):
            size = buffer.size * self.concrete(buffer.dtype).itemsize
            self.line(f"    expect_from_cluster(&{arrivals}[{number}], {size});")
        self.line("}")
        self.line(exchanges.ANNOUNCE)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Exchange):
            self._exchange(statement)
        else:
            super()._statement(statement)

    def _exchange(self, statement: Exchange) -> None:
        dtype, number = self.concrete(statement.value.dtype), find(self.nest.body, Exchange).index(statement)
        for helper in (exchanges.send_function(self.type(dtype), dtype.itemsize), exchanges.RECEIVE):
            self.helpers.setdefault(helper, self.origin)
        if number == 0:
            self.line(exchanges.AWAIT_ANNOUNCEMENTS)
        receiver, slot, value = map(self.text, (statement.receiver, statement.target, statement.value))
        arrivals = f"&{self.text(_ARRIVALS)}[{number}]"
        self.line(f"if ({receiver} < {math.prod(self.nest.cluster)})")
        self.line(f"    send_to_block({receiver}, &{slot}, {value}, {arrivals});")
        self.line(f"receive_from_cluster({arrivals});")

    def array_qualifier(self, buffer: Buffer) -> str:
        if buffer.space == "shared":
            return "__shared__ " + "__align__(16) " * (len(buffer.shape) > 1)
        copied = any(
            buffer in (copy.source.buffer, copy.target.buffer) for copy in find(self.nest.body, Copy)
        )
        return "__align__(16) " * copied

    def nonfinite(self, value: float) -> str:
        name = "NAN" if math.isnan(value) else "INFINITY"
        self.preamble.setdefault(f"#ifndef {name}\n#define {name} {NONFINITE[name]}\n#endif", self.origin)
        return "-" * (value < 0) + name

    def atomic_add(self, statement: AtomicAdd) -> str:
        address = f"&{self.element(statement.target)}"
        # atomicAdd has no signed 64-bit form, and the unsigned one gives the same bits.
        if statement.target.dtype == INT64:
            address = f"(unsigned long long*){address}"
        return f"atomicAdd({address}, {self.text(statement.value)});"

    def copy(self, statement: Copy) -> str:
        dtype, count = statement.source.dtype, statement.count
        kind = (
            f"{_VECTORS[dtype.name]}{count}"
            if dtype.name in _VECTORS
            else _RAW_VECTORS[count * dtype.itemsize]
        )
        target, source = self.element(statement.target), self.element(statement.source)
        return f"*({kind}*)&{target} = *(const {kind}*)&{source};"

    def convert(self, value: Expr, dtype: DType) -> Text:
        if value.dtype in HALVES and dtype == FLOAT32:
            return self.apply(f"__{_HALF_NAMES[value.dtype]}2float", [value])
        if value.dtype in HALVES:
            return self.convert(cast(value, FLOAT32), dtype)
        if dtype not in HALVES:
            return super().convert(value, dtype)
        self.type(dtype)
        if value.dtype == FLOAT64:
            return self.apply(f"__double2{_HALF_NAMES[dtype]}", [value])
        return self.apply(f"__float2{_HALF_NAMES[dtype]}", [cast(value, FLOAT32)])

    def call(self, call: Call) -> Text:
        if call.op == "shuffle_xor":
            return f"__shfl_xor_sync(0xffffffff, {', '.join(map(self.text, call.args))})", ATOM
        if call.op in ("maximum", "minimum") and call.dtype == FLOAT32:
            portable = helper_body(call.op, FLOAT32)
            return self.apply(self.helper(call, _NAN_PROPAGATING.format(call.op[:3], portable)), call.args)
        if call.op in _APPROXIMATE and call.dtype == FLOAT32 and self.program.options.fast_math:
            return self.apply(_APPROXIMATE[call.op], call.args)
        return super().call(call)
