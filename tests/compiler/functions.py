"""Everyday kernels in their ordinary NumPy text, and inputs for them."""

import math

import numpy as np

import kbench as kb

REPORTED = {"dim": "0 0 1 1 0 1 1001 1", "bind_block": "1 1", "bind_thread": "1001 1"}
"""The attributes of a softmax over 1x1001 that another compiler got wrong."""


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def checked(function, *inputs, **attrs):
    """A run on the checking emulator that has no finding."""
    run = kb.run(kb.build(function, *inputs, attrs=attrs), *inputs)
    run.assert_ok()
    return run


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def log_softmax(x, axis=-1):
    z = x - x.max(axis, keepdims=True)
    return z - np.log(np.exp(z).sum(axis, keepdims=True))


def broadcast_sum(a, b):
    return (a + b).sum(0)


def layernorm(x, w, b):
    mean = x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - mean) * scale * w + b, mean[..., 0], scale


def rmsnorm(x, w):
    return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6) * w


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def cross_entropy(logits, labels):
    return -log_softmax(logits)[np.arange(len(labels)), labels].mean()


def stencil(x):
    out = np.zeros_like(x)
    out[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    out[1:-1, 1:-1] -= 4 * x[1:-1, 1:-1]
    return out


def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    causal = np.tril(np.ones(scores.shape[-2:], bool))
    return softmax(np.where(causal, scores, -np.inf)) @ v


def dense(x, w, b):
    return np.maximum(x @ w + b, 0)
