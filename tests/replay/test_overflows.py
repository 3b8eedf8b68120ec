"""Addresses that went wrong because 32-bit arithmetic overflowed."""

import numpy as np
import pytest

import kbench as kb
from kbench.core.memory import reserved
from tests.emulator.launching import only_finding


def gather(body, x, *numbers, before="", **options):
    kernel = kb.from_cuda(f"{before}\n__global__ void k(const char* x, char* y, int a, int b) {{\n{body}}}")
    return kb.run(kernel, x, kb.out(1, "i1"), *numbers, grid=1, block=1, blocks=[0], **options)


@pytest.mark.parametrize("optimized", [False, True])
def test_a_product_that_is_divided_after_it_wrapped(optimized):
    start = "__device__ long long start(int a, int b) { return a * b / (a + 1); }"
    run = gather(
        "y[0] = x[start(a, b)]; // here\n",
        np.zeros((1, 65536), np.int8),
        32768,
        65536,
        before=start,
        optimized=optimized,
    )
    finding = only_finding(run, "out-of-bounds")
    assert "reads x[-65534], but that is 65,534 elements before the start of x" in finding.message
    assert "On line 1 (called from line 3) the product" in finding.message
    assert (
        "= 2,147,483,648 overflows a signed 32-bit integer, and wraps round to -2,147,483,648"
        in finding.message
    )
    assert [origin.line for origin in finding.related] == [1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "int i = a * b;\ny[0] = x[i];",
            "On line 3 the product 50,000 * 50,000 = 2,500,000,000 overflows a signed",
        ),
        ("int i = a * (b / 2);\ny[0] = x[i + i];", "On line 4 the sum 1,250,000,000 + 1,250,000,000"),
        ("int i = (long long)a * b;\ny[0] = x[i];", "On line 3 the value 2,500,000,000 overflows"),
        ("int i[2] = {a * b, 0};\ny[0] = x[i[a & 1]];", "On line 3 the product"),
        ("__shared__ char s[64];\ny[0] = s[a * b / 50000000];", "On line 4 the product"),
        ("int i = a * b;\ny[0] = x[i % 1000];", "On line 3 the product"),
    ],
)
def test_an_index_into_an_array_of_over_2_gib(body, words):
    run = gather(body, reserved(5 << 29, np.int8), 50000, 50000)
    assert words in run.findings[0].message


def test_an_unsigned_product_that_wraps_within_its_array():
    x = np.arange(65536).astype(np.int8)
    body = "unsigned i = (unsigned)a * b / (a + 1u);\ny[0] = x[i];"
    run = gather(body, x, 70000, 65000, reference=lambda x, a, b: x[a * b // (a + 1)].reshape(1))
    words = "the product 70,000 * 65,000 = 4,550,000,000 overflows an unsigned 32-bit integer"
    assert words in " ".join(kb.explain(run, 0).story)
    assert words in run.findings[0].message


@pytest.mark.parametrize(
    "index", ["a * 2654435761u % 100 + 1", "(a * 2654435761u >> 25) + 99", "a * b / a + 100"]
)
def test_an_overflow_that_is_not_the_cause_is_not_blamed(index):
    run = gather(f"y[0] = x[{index}]; // here\n", np.zeros(4, np.int8), 50001, 50000)
    assert "overflows" not in only_finding(run, "out-of-bounds").message
