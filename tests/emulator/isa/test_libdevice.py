"""CUDA's maths library leans on approximate instructions, directed rounding and bit tricks at once."""

import math

import numpy as np
import pytest

import kbench as kb

# The reference, and the error in units in the last place that CUDA allows it.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 2),
    "expm1": (np.expm1, 1),
    "log": (np.log, 1),
    "log2": (np.log2, 1),
    "log1p": (np.log1p, 1),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tan": (np.tan, 4),
    "tanh": (np.tanh, 2),
    "sinh": (np.sinh, 3),
    "atan": (np.arctan, 2),
    "asin": (np.arcsin, 2),
    "cbrt": (np.cbrt, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "erf": (np.vectorize(math.erf), 2),
}
SOURCE = f"""
template <class T> __global__ void apply(const T* in, T* out, int count) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T x = in[i], results[] = {{{", ".join(f"{name}(x)" for name in FUNCTIONS)}}};
    for (T result : results) out[i] = result, i += count;
}}
"""


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
@np.errstate(all="ignore")
def test_functions_are_as_accurate_as_cuda_promises(name, dtype):
    random = np.random.default_rng(0)
    x = np.ldexp(
        random.uniform(-1, 1, 1024), np.r_[random.integers(-2, 8, 768), random.integers(-140, 127, 256)]
    )
    x = np.r_[0, -0.0, 1, -1, np.inf, -np.inf, np.nan, x[7:]].astype(dtype)
    kernel = kb.from_cuda(SOURCE, f"apply<{name}>")
    run = kb.run(kernel, x, kb.out((len(FUNCTIONS), len(x)), dtype), len(x), grid=8, block=128)
    assert [finding.message for finding in run.findings if finding.kind != "nonfinite"] == []
    for ours, (function, (reference, allowed)) in zip(run.outputs[0], FUNCTIONS.items(), strict=True):
        true = reference(x.astype(np.float64)).astype(dtype)
        # A float64 reference may itself be one unit out.
        is_close = abs(ours - true) <= (allowed + (dtype == np.float64)) * abs(np.spacing(true))
        agrees = is_close | (ours == true) | np.isnan(ours) & np.isnan(true)
        assert agrees.all(), f"{function} of {x[~agrees][:3]}"
