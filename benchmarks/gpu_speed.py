"""Built kernels with default attributes, beside PyTorch, torch.compile and CuPy on one GPU.

    python benchmarks/gpu_speed.py [--more] [--no-compile] [--only memory|products]

Each result is checked against the same function in float64. Times are medians of event timings with the
cache flushed: first as called from Python, then, in brackets, replayed from a CUDA graph, which leaves out
the host's time. Rows under 16 MB would only time the host, so they are always replayed, 50 calls to a graph.
The floor is the bytes that must move (each input once, each output once) at the measured speed of a copy.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import cupy as cp
import numpy as np
import torch
from gpu_products import GROUPS, Product
from torch.nn import functional
from triton.testing import do_bench

import kbench as kb

SMALL_BYTES = 16 << 20
REPLAYED_CALLS = 50
f32, f16 = torch.float32, torch.float16


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layernorm(x, w, b):
    d = x - x.mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5) * w + b


def rmsnorm(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


@dataclass
class Row:
    name: str
    function: Callable[..., Any]
    """In NumPy, which also dispatches it to CuPy."""
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype = f32
    in_torch: Callable[..., Any] | None = None

    @property
    def label(self) -> str:
        shape = max(self.shapes, key=math.prod)
        return f"{self.name} {'x'.join(map(str, shape))} f{8 * self.dtype.itemsize}"


def softmax_row(shape, dtype=f32, axis=-1):
    name = "softmax" if axis == -1 else f"softmax(axis {axis})"
    return Row(name, lambda x: softmax(x, axis), [shape], dtype, lambda x: torch.softmax(x, axis))


def norm_row(rows, n, dtype):
    shapes = [(rows, n), (n,), (n,)]
    return Row("layernorm", layernorm, shapes, dtype, lambda x, w, b: functional.layer_norm(x, (n,), w, b))


MEMORY_BOUND = [
    softmax_row((1, 1001)),
    softmax_row((65536, 1001)),
    softmax_row((16384, 4096), f16),
    softmax_row((1048576, 32), f16),
    softmax_row((512, 131073)),
    softmax_row((8, 4194304)),
    Row("(a+b).sum(0)", lambda a, b: (a + b).sum(0), [(327680,), (4, 327680)]),
    Row("(a+b).sum(0)", lambda a, b: (a + b).sum(0), [(4096,), (16384, 4096)]),
    Row("sum", lambda a: a.sum(), [(1 << 27,)]),
    norm_row(16384, 4096, f16),
    Row("a.T+b", lambda a, b: b + a.T, [(8192, 8192)] * 2),
]
MORE = [
    softmax_row((262144, 197), f16),
    softmax_row((131072, 128)),
    softmax_row((2048, 32000)),
    softmax_row((1024, 50257), f16),
    softmax_row((96, 152064)),
    softmax_row((4000000, 10)),
    softmax_row((4096, 8192), axis=0),
    softmax_row((64, 256, 2048), axis=1),
    norm_row(65536, 768, f32),
    norm_row(8192, 5120, f16),
    Row(
        "rmsnorm",
        rmsnorm,
        [(8192, 8192), (8192,)],
        f16,
        lambda x, w: functional.rms_norm(x, (8192,), w, 1e-6),
    ),
    Row("gelu", gelu, [(8191, 8191)], f16, lambda x: functional.gelu(x, approximate="tanh")),
    Row("a*b+c", lambda a, b, c: a * b + c, [(10007, 4099), (10007, 1), (4099,)]),
    Row("stencil", stencil, [(8192, 8192)]),
    Row("sum(1)", lambda a: a.sum(1), [(30000, 3001)]),
    Row("sum(0)", lambda a: a.sum(0), [(30000, 3001)]),
    Row("sum(0)", lambda a: a.sum(0), [(2000000, 24)]),
    Row("mean((0, 2))", lambda a: a.mean((0, 2)), [(128, 256, 3136)]),
    Row("argmax(1)", lambda a: a.argmax(1), [(4096, 16384)]),
    Row("a.T+b", lambda a, b: b + a.T, [(5001, 7003), (7003, 5001)]),
    Row("matvec", lambda a, b: a @ b, [(8192, 8192), (8192,)]),
    Row("matmul", lambda a, b: a @ b, [(4096, 4096)] * 2),
    Row("matmul", lambda a, b: a @ b, [(3001, 2050), (2050, 2999)]),
    Row("a@b.T", lambda a, b: a @ b.T, [(2048, 2048)] * 2),
    Row("matmul", lambda a, b: a @ b, [(64, 256, 256)] * 2),
]


def microseconds(call):
    return 1e3 * do_bench(call, warmup=10, rep=60, return_mode="median")


def replayed(call, times):
    """The time of one call on the GPU alone."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), cp.cuda.Stream.from_external(stream):
        call()
        with torch.cuda.graph(graph, stream=stream):
            for _ in range(times):
                call()
    return microseconds(graph.replay) / times


def check(row, args, result):
    expected = torch.from_dlpack(row.function(*(cp.from_dlpack(arg.double()) for arg in args))).double()
    error = (result.double() - expected).norm()
    unavoidable = (expected.to(result.dtype).double() - expected).norm()
    assert error <= unavoidable + 1e-5 * expected.norm(), (
        f"{row.label} is off by {error / expected.norm():.1e}"
    )


def check_product(row, args, result):
    """Tensor cores round on the way, so the error may be half as large again as PyTorch's own."""
    expected = row.in_torch(*(arg.double() for arg in args))
    error, theirs = ((each.double() - expected).norm() for each in (result, row.in_torch(*args)))
    assert error <= 1.5 * theirs, f"{row.label} is off by {error / expected.norm():.1e}"


def measure(row, copy_speed, with_compile):
    """Prints the row. Returns how many times faster than the best peer kbench is, called and replayed."""
    args = [torch.randn(shape, device="cuda", dtype=row.dtype) for shape in row.shapes]
    kernel, eager = kb.build(row.function, *args), row.in_torch or row.function
    result = kernel(*args)
    (check_product if isinstance(row, Product) else check)(row, args, result)
    moved = sum(arg.nbytes for arg in args) + result.nbytes
    calls = {
        "kbench": lambda: kernel(*args),
        "PyTorch": lambda: eager(*args),
    }
    if isinstance(row, Row):
        views = [cp.from_dlpack(arg) for arg in args]
        calls["CuPy"] = lambda: row.function(*views)
    if with_compile:
        torch._dynamo.reset()
        compiled = torch.compile(eager, dynamic=False)
        calls["torch.compile"] = lambda: compiled(*args)
    if moved < SMALL_BYTES:
        called = on_gpu = {name: replayed(call, REPLAYED_CALLS) for name, call in calls.items()}
    else:
        called = {name: microseconds(call) for name, call in calls.items()}
        # CuPy cannot capture cuBLAS, and on large rows it takes far longer than its launches.
        on_gpu = {name: called[name] if name == "CuPy" else replayed(call, 1) for name, call in calls.items()}
    ratios = [
        min(times[name] for name in times if name != "kbench") / times["kbench"] for times in (called, on_gpu)
    ]
    cells = [f"{called[name]:.1f} ({on_gpu[name]:.1f})" for name in calls]
    print(
        row.label,
        f"{moved / copy_speed:.1f}",
        *cells,
        "{:.2f} ({:.2f})".format(*ratios),
        sep=" | ",
        flush=True,
    )
    return ratios


def measure_group(title, rows, copy_speed, with_compile):
    peers = ["PyTorch", *["CuPy"] * isinstance(rows[0], Row), *["torch.compile"] * with_compile]
    print(f"\n{title}", "floor", "kbench", *peers, "best peer / kbench", sep=" | ")
    measured = [measure(row, copy_speed, with_compile) for row in rows]
    for method, ratios in zip(("Called", "Replayed"), zip(*measured, strict=True), strict=True):
        print(f"{method}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--more", action="store_true", help="also measure other functions and shapes")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which starts slowly"
    )
    parser.add_argument("--only", choices=["memory", "products"], help="measure one kind of work")
    options = parser.parse_args()
    torch.manual_seed(0)
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    speed = 2 * source.nbytes / microseconds(lambda: target.copy_(source))
    print(f"{torch.cuda.get_device_name()}, copy {speed / 1e6:.2f} TB/s; times in microseconds")
    groups = {} if options.only == "products" else {"Memory-bound": MEMORY_BOUND, "More": MORE * options.more}
    for title, rows in (groups | ({} if options.only == "memory" else GROUPS)).items():
        if rows:
            measure_group(title, rows, speed, not options.no_compile)


if __name__ == "__main__":
    main()
