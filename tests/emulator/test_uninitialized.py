import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import X, clean, launch, only_finding

HALF_WRITTEN = "__shared__ float s[64]; if (t < 32) s[t] = x[t]; __syncthreads();\n"

USES = {
    "an output": (HALF_WRITTEN + "y[t] = 2 * s[t]; // here", "reads s[32]"),
    "times zero": (HALF_WRITTEN + "y[t] = (x[0] - 1) * s[t]; // here", "ends up in y[32]"),
    "a branch": (
        HALF_WRITTEN + "float v = s[t]; // here\nif (v > 0) y[t] = 1;",
        "decides a branch on line 6",
    ),
    "an address": ("__shared__ int s[64];\nint j = s[t]; // here\ny[t] = x[j];", "decides an address"),
    "an atomic": (HALF_WRITTEN + "atomicAdd(y, s[t]); // here", "ends up in y[0]"),
    "an atomic's target": (
        "__shared__ int n;\natomicAdd(&n, 1); // here\n__syncthreads(); z[t] = n;",
        "reads n,",
    ),
    "a library function": (HALF_WRITTEN + "y[t] = powf(s[t], 2.5f); // here", "reads s[32]"),
    "a chain of copies": (
        HALF_WRITTEN
        + """__shared__ float copy[64];
        copy[63 - t] = s[t]; // here
        __syncthreads();
        y[t] = __shfl_xor_sync(~0u, copy[t], 1);""",
        "reads s[",
    ),
    "a register": ("float sum;\nfor (int j = 0; j < 4; j++) sum += x[j]; // here\ny[t] = sum;", "uses `sum`"),
    "a sum that the compiler would fold": ("float sum;\n\tsum += x[t]; // here\ny[t] = sum;", "uses `sum`"),
    "an index that the compiler would fold": ("int j; /* é */ y[t] = x[j]; // here", "uses `j`"),
    "a flag that the compiler would fold": ("bool on; if (on) y[t] = 1; // here", "uses `on`"),
    "a register on one path": ("float v;\nif (t < 9) v = 1;\ny[t] = v; // here", "uses `v`"),
    "a local array": ("float a[4]; a[t % 4] = 1;\ny[t] = a[0]; // here", "reads a[0], local memory"),
    "the previous block's": (
        "__shared__ float s; if (i == 0) s = 1; __syncthreads();\ny[i] = s; // here",
        "block (1,0,0)",
    ),
}


@pytest.mark.parametrize("case", USES)
def test_the_first_consumer_of_a_value_that_matters_is_blamed(case):
    body, words = USES[case]
    run = launch(body, grid=2 if "previous" in case else 1)
    assert words in only_finding(run, "uninitialized").message


HARMLESS = {
    "loaded and dropped": HALF_WRITTEN + "float v = s[t] * 2; if (t < 32) y[t] = v;",
    "not selected": HALF_WRITTEN + "float v = s[t]; y[t] = t < 32 ? v : 0;",
    "overwritten": HALF_WRITTEN + "y[t] = s[t]; if (t >= 32) y[t] = 0;",
    "through a library function": HALF_WRITTEN + "float v = sinf(s[t]) + tanhf(s[t]); if (t < 32) y[t] = v;",
    "shuffled to idle lanes": """float v; if (t % 32 == 0) v = x[t];
        y[t] = __shfl_sync(~0u, v, 0);""",
    "padding": """struct __align__(8) P { char c; int n; } p, q;
        p.c = 1; p.n = t;
        __shared__ long long s[64]; s[t] = *(long long*)&p; *(long long*)&q = s[t];
        if (q.c) z[t] = q.n;""",
    "bit fields": "struct { unsigned a : 3, b : 9, c : 4; } f; f.b = t; if (f.b > 3) z[t] = f.b;",
    "masked away": "unsigned u; z[t] = (u & (t / 64)) | t;",
}


@pytest.mark.parametrize("case", HARMLESS)
@pytest.mark.parametrize("optimized", [False, True])
def test_an_undefined_value_that_goes_nowhere_is_no_fault(case, optimized):
    y, _ = clean(launch(HARMLESS[case], optimized=optimized and case != "through a library function"))
    assert np.isfinite(y).all()


def test_each_half_of_a_pair_is_followed_by_itself():
    pair = """__shared__ __half2 s[64]; s[t].x = __float2half(x[t]);
        __half2 v = __hadd2(s[t], s[t]); // here
        """
    y, _ = clean(launch(pair + "y[t] = __low2float(v);", "#include <cuda_fp16.h>"))
    np.testing.assert_array_equal(y[:64], 2 * X[:64])
    only_finding(launch(pair + "y[t] = __high2float(v);", "#include <cuda_fp16.h>"), "uninitialized")


def test_locals_do_not_survive_from_one_call_to_the_next():
    helper = """__device__ float f(bool fill, int j) {
        float a[2];
        if (fill) a[0] = a[1] = 1;
        return a[j]; // here
    }"""
    only_finding(launch("y[t] = f(true, t % 2) + f(false, t % 2);", helper), "uninitialized")


@pytest.mark.parametrize(("declared", "v"), [("v", "v"), ("v[2]", "v[t % 2]")])
def test_locals_do_not_survive_from_one_pass_of_a_loop_to_the_next(declared, v):
    body = f"""for (int j = t; j < 128; j += 64) {{
        float {declared} START;
        if (j < 100) {v} = x[j];
        y[t] += {v}; // here
    }}"""
    only_finding(launch(body.replace("START", "")), "uninitialized")
    assert clean(launch(body.replace("START", "= {}")))[0][63] == 64


def test_a_second_unwritten_operand_is_named_too():
    run = launch("__shared__ float top, total; y[t] = (x[t] - top) / total; // here")
    assert "written in total" in only_finding(run, "uninitialized").message


def test_a_pure_output_starts_uninitialised():
    finding = only_finding(launch("y[t] += 1; // here", y=kb.out(64, "f4")), "uninitialized")
    assert "kb.inout" in finding.message


def test_unwritten_elements_are_told_from_spoiled_ones():
    run = launch(HALF_WRITTEN + "if (t < 40) y[t] = s[t];", y=kb.out(64, "f4"))
    assert [(finding.kind, finding.count) for finding in run.findings] == [
        ("uninitialized", 8),
        ("unwritten", 24),
    ]


def test_padding_in_an_output_may_stay_undefined():
    kernel = kb.from_cuda("""struct P { char c; int n; };
    __global__ void k(P* out) { P p; p.c = 1; p.n = threadIdx.x; out[threadIdx.x] = p; }""")
    dtype = np.dtype([("c", "i1"), ("n", "i4")], align=True)
    (out,) = clean(kb.run(kernel, kb.out(8, dtype), grid=1, block=8))
    np.testing.assert_array_equal(out["n"], np.arange(8))
