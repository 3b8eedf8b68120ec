import numpy as np

import kbench as kb


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def checked(function, *inputs, **attrs):
    """A run on the default OpenCL device that matches NumPy."""
    kernel = kb.build(function, *inputs, attrs={"target": "opencl", **attrs})
    run = kb.run(kernel, *inputs, backend="opencl")
    run.assert_ok()
    return run
