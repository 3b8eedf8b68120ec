"""Runs for the views to show."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import kbench as kb
from kbench.compiler.passes.simplify_loops import simplify_loops
from tests.emulator.hopper.gemm import run_gemm
from tests.search.test_bisect import after, promote_again

MARKUP = "</script><img src=x onerror=window.injected=1>"

SCALE = """\
__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i < n && i != SKIPPED)
    y[i] = i == SPOILED ? x[i] : 2 * x[i];
}
"""


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@cache
def built_softmax():
    x = np.random.default_rng(0).uniform(-10, 10, (1, 1001)).astype("float32")
    attrs = {"dim": "0 0 1 1 0 1 1001 1", "bind_block": "1 1", "bind_thread": "1001 1"}
    return kb.run(kb.build(softmax, x, attrs=attrs), x)


def scaled(shape, spoiled=-1, skipped=-1, **options):
    """Doubles an array, with one element wrong and one unwritten if their flat indices are given."""
    x = np.random.default_rng(0).uniform(1, 2, shape).astype("float32")
    kernel = kb.from_cuda(SCALE, defines={"BLOCK": 64, "SPOILED": spoiled, "SKIPPED": skipped})
    settings = {
        "grid": lambda BLOCK: max(1, -(-x.size // BLOCK)),
        "block": lambda BLOCK: BLOCK,
        "reference": lambda x, n: 2 * x,
    }
    return kb.run(kernel, x, kb.out(shape, "float32"), x.size, **settings | options)


def marked_up():
    """A run with markup in its source, its name, a define, a finding and what it prints."""
    source = f"""
    // {MARKUP}
    struct img;
    template <typename> __global__ void b(float* y) {{
      printf("{MARKUP}\\n");
      y[threadIdx.x] = 1; // {MARKUP}
      assert(!"{MARKUP}");
    }}"""
    kernel = kb.from_cuda(source, "b<img>", defines={"NOTE": MARKUP})
    return kb.run(kernel, kb.out(1, "float32"), grid=1, block=1, reference=lambda: np.zeros(1))


def miscompiled_softmax():
    kernel, x = built_softmax().kernel, built_softmax().arguments.given()[0]
    passes = [*after("reduce_across_threads", promote_again), simplify_loops]
    return kb.run(kb.build(softmax, x, attrs=kernel.asked, passes=passes), x)


def short_sums():
    """Line 3 rounds down, so each row loses its last 8 columns."""
    kernel = kb.from_cuda("""#define TILE 16
__global__ void row_sums(const float* x, float* y, int cols) {
    int tiles = cols / TILE;
    float sum = 0;
    for (int t = 0; t < tiles; t++)
        for (int c = t * TILE; c < min(cols, (t + 1) * TILE); c++) sum += x[threadIdx.x * cols + c];
    y[threadIdx.x] = sum;
}""")
    x = np.random.default_rng(0).standard_normal((32, 40), np.float32)
    return kb.run(kernel, x, kb.out(32, x.dtype), 40, grid=1, block=32, reference=lambda x, cols: x.sum(1))


def absolute():
    """It is right only for positive inputs."""
    return kb.rerun(scaled(100), source=SCALE.replace("2 * x[i]", "2 * fabsf(x[i])"))


def with_faulty_header():
    folder = Path(tempfile.mkdtemp())
    (folder / "put.h").write_text("__device__ void put(float* y) {\n  y[threadIdx.x + 1] = ONE;\n}\n")
    (folder / "fill.cu").write_text('#include "put.h"\n\n\n__global__ void fill(float* y) { put(y); }\n')
    kernel = kb.from_cuda(folder / "fill.cu", defines={"ONE": 1})
    return kb.run(kernel, kb.out(8, "float32"), grid=1, block=8)


@cache
def overrunning():
    """Each thread reads a column of shared memory, and past the end of x in pass 601 of 700. All add to y."""
    kernel = kb.from_cuda("""__global__ void sums(const float* x, float* y) {
  __shared__ float tile[32][32];
  float sum = 0;
  for (int j = 0; j < 700; j++)
    if (threadIdx.y == 1) sum += x[j];
  for (int j = 0; j < 32; j++) if (threadIdx.y == 0) tile[j][threadIdx.x] = 1;
  __syncthreads();
  atomicAdd(y, tile[threadIdx.x][0]);
  if (threadIdx.x == 99) y[0] = sum;
}""")
    x, y = np.ones(600, np.float32), kb.inout(np.zeros(1, np.float32))
    return kb.run(kernel, x, y, grid=1, block=(32, 2), reference=lambda x, y: y + 64)


@cache
def hung_pipeline():
    """Each stage expects more bytes than its copies bring."""
    return run_gemm("sizeof a_tiles[s] + sizeof b_tiles[s]", "sizeof a_tiles")
