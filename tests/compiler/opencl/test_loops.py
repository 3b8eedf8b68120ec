import numpy as np
import pytest

import kbench as kb
from tests.compiler.opencl.running import checked, normal, softmax

pytestmark = pytest.mark.opencl


@kb.kernel
def histogram(bins, weights):
    totals = np.zeros(7, weights.dtype)
    for i in range(bins.shape[0]):
        totals[bins[i]] += weights[i]
    return totals


@kb.kernel
def collatz(starts):
    steps = np.zeros(starts.shape, np.int32)
    for i in range(starts.shape[0]):
        n = starts[i]
        while True:
            if n == 1:
                break
            n = 3 * n + 1 if n % 2 else n // 2
            steps[i] += 1
    return steps


@kb.kernel
def chatty(x, count):
    y = np.empty(x.shape, x.dtype)
    for i in range(x.shape[0]):
        y[i] = x[i] * 0.5 + i / 4
        if i == 2:
            print("100% é", i, x[i], count)
    return y


@kb.kernel
def smoothed(x):
    y = np.zeros((x.shape[0] - 1, x.shape[1] - 1), x.dtype)
    for i, j in kb.ndrange(y.shape[0], y.shape[1]):
        for at in kb.grouped(kb.ndrange(2, 2)):
            y[i, j] += np.tanh(x[i + at[0], j + at[1]])
    return y


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32", "uint32", "int64"])
def test_a_histogram_adds_atomically(dtype):
    bins = np.random.default_rng(0).integers(0, 7, 1000)
    run = checked(histogram, bins, np.ones(1000, dtype))
    assert "atom" in run.kernel.source
    assert np.array_equal(run.outputs[0], np.bincount(bins))


def test_threads_leave_a_loop_at_different_times():
    assert checked(collatz, np.arange(1, 100)).outputs[0][26] == 111


def test_print_shows_what_the_emulator_shows(pretend):
    pretend(without="cl_khr_fp64")
    run = checked(chatty, np.array([0, 1, -2.5, 3], "float16"), -(2**40))
    assert run.printed == "100% é 2 -2.5 -1099511627776\n" == kb.rerun(run, backend="emulator").printed


def test_the_gradient_of_a_loop_kernel():
    checked(kb.grad(smoothed), normal((6, 9)), normal((5, 8)))


def test_the_gradient_of_a_numpy_function():
    gradient = kb.grad(lambda table, rows: softmax(table[rows]))
    checked(gradient, normal((5, 40)), np.array([0, 3, 3, 1]), normal((4, 40))[::-1])
