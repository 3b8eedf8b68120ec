"""`malloc` and `free`, and `new` and `delete`, in a kernel."""

import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import X, clean, launch, only_finding


def test_each_thread_sums_an_array_of_its_own():
    body = """float* own = new float[1 + i];
    for (int j = 0; j <= i; j++) own[j] = x[j];
    for (int j = 0; j <= i; j++) y[i] += own[j];
    z[i] = (size_t)own % 16;
    delete[] own;
    free(nullptr);"""
    run = launch(body, grid=2)
    y, z = clean(run)
    np.testing.assert_array_equal(y[:128], np.cumsum(X[:128]))
    assert not z.any()
    assert "x[:71]" in str(kb.explain(run, 70)).replace("[0:", "[:")


def test_a_full_heap_gives_null_until_something_is_freed():
    body = """void* kept[8];
    while (z[0] < 8 && (kept[z[0]] = malloc(3 << 20))) z[0]++;
    z[1] = !malloc(1ull << 63);
    free(kept[0]);
    z[2] = !!malloc(3 << 20);"""
    assert clean(launch(body, block=1))[1][:3].tolist() == [2, 1, 1]


SHARED = "__shared__ int* p; if (!t) p = (int*)malloc(256); __syncthreads(); p[t] = t;\n"
FAULTS = {
    "overrun": (
        "int* p = (int*)malloc(10);\np[2] = 1; // here",
        "out-of-bounds",
        "4 bytes from byte 8 of the allocation from line 4, but that has 10 bytes",
    ),
    "underrun": ("int* p = new int[4];\np[-1] = 1; // here", "out-of-bounds", "byte -4 of the allocation"),
    "unset": ("int* p = new int[4]; p[0] = 1;\nz[t] = p[1]; // here", "uninitialized", "byte 4 of the alloc"),
    "stale": (
        "int* p = new int(1);\ndelete p;\nnew int(2);\nz[t] = *p; // here",
        "out-of-bounds",
        "after it was freed on line 5",
    ),
    "twice": ("int* p = new int;\ndelete p;\ndelete p; // here", "crash", "freed before"),
    "middle": ("char* p = new char[64];\nfree(p + 16); // here", "crash", "+16 bytes from the one"),
    "foreign": ("free(z); // here", "crash", "no `malloc` or `new`"),
    "early": (SHARED + "if (t == 0) free(p); // here", "race", "the allocation from line 4"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_misuse_is_found_on_its_line(name):
    body, kind, words = FAULTS[name]
    assert words in only_finding(launch(body), kind).message


@pytest.mark.parametrize("use", ["z[0] = p[0]", "p[0] = 1"])
def test_a_race_with_free_says_so(use):
    body = SHARED + f"__syncthreads(); if (t == 1) {use}; // here\nif (t == 32) free(p); // here"
    message = only_finding(launch(body), "race").message
    assert "line 6 frees" in message and "last use. Put __syncthreads()" in message
    assert "element of its own" not in message


def test_a_barrier_before_the_free_cures_the_race():
    clean(launch(SHARED + "__syncthreads(); if (t == 63) free(p);", grid=2))


def test_objects_on_the_heap_have_virtual_functions_of_like_arity():
    classes = """struct Big { int v[5]; };
    template <class T> struct Box { T held; __device__ virtual void put(T value) { held = value; } };"""
    body = """auto* small = new Box<int>; auto* big = new Box<Big>;
    small->put(t); big->put({0, 0, 0, 0, 100});
    z[t] = small->held + big->held.v[4];
    delete small; delete big;"""
    np.testing.assert_array_equal(clean(launch(body, classes))[1][:64], np.arange(100, 164))
