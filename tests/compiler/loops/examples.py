"""Kernels that the tests of loops and of gradients share."""

# ruff: noqa: E741, RUF005

import inspect
import math

import numpy as np

import kbench as kb


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def checked(function, *arguments, attrs=None, **options):
    run = kb.run(kb.build(function, *arguments, attrs=attrs), *arguments, **options)
    run.assert_ok()
    return run


def line_with(function, text):
    """The number of the one line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    (number,) = (number for number, line in enumerate(lines, first) if text in line)
    return number


@kb.kernel
def by_indices(x):
    y = np.zeros_like(x)
    for i, j in kb.ndrange(2, 2):
        print(i, j)
        y[i, j] = x[i, j] * x[i, j]
    return y


@kb.kernel
def by_vector(x):
    y = np.zeros_like(x)
    for I in kb.grouped(kb.ndrange(2, 2)):
        print(I[0], I[1])
        y[I] = x[I] * x[I]
    return y


@kb.kernel
def stencil(u, rate):
    n, m = u.shape
    new = u.copy()
    for I in kb.grouped(kb.ndrange((1, n - 1), (1, m - 1))):
        around = u[I + (1, 0)] + u[I - (1, 0)] + u[I + (0, 1)] + u[I - (0, 1)]
        new[I] = u[I] + rate * (around - 4 * u[I]) * u[I]
    return new


@kb.kernel
def histogram(x, bins=16):
    counts = np.zeros(bins, np.int32)
    for i in range(len(x)):
        slot = math.floor((x[i] + 2) / 4 * bins)
        if 0 <= slot < bins:
            counts[slot] += 1
    return counts


def inverse_cube(squared):
    return 1 / (squared * math.sqrt(squared))


@kb.kernel
def forces(position, mass):
    force = np.empty_like(position)
    for i in range(len(mass)):
        fx = fy = 0.0
        for j in range(len(mass)):
            if i == j:
                continue
            dx, dy = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1]
            pull = mass[i] * mass[j] * inverse_cube(dx**2 + dy**2 + 0.01)
            fx += pull * dx
            fy += pull * dy
        force[i, 0], force[i, 1] = fx, fy
    return force


@kb.kernel
def softmax_loops(x):
    rows, columns = x.shape
    y = np.empty_like(x)
    for i in range(rows):
        top = -math.inf
        for j in range(columns):
            top = max(top, x[i, j])
        total = 0
        for j in range(columns):
            total += math.exp(x[i, j] - top)
        for j in range(columns):
            y[i, j] = math.exp(x[i, j] - top) / total
    return y


@kb.kernel
def matmul_loops(a, b):
    c = np.zeros((a.shape[0], b.shape[1]), a.dtype)
    for i, j in kb.ndrange(*c.shape):
        for k in range(a.shape[1]):
            c[i, j] += a[i, k] * b[k, j]
    return c


@kb.kernel
def normalized(x, gain):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 2
    length = math.sqrt(total)
    y = np.empty_like(x)
    for i in range(len(x)):
        y[i] = gain * x[i] / length
    return y, length


@kb.kernel
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


SPARSE = np.array([0, 2, 2, 5], np.int32), np.array([0, 3, 1, -1, 3]), normal(5), normal(4)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layernorm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias
