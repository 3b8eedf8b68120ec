"""Reads the schedule that the builder chose, and changes a copy of it."""

import numpy as np

import kbench as kb


def product(a, b):
    return a @ b


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


a = np.random.default_rng(0).standard_normal((32, 32)).astype("float16")
kernel = kb.build(product, a, a)
rows, columns, summed = kernel.attrs["tile"]
assert np.prod(kernel.attrs["bind_thread"]) % 32 == 0 and kernel.attrs["unroll"] >= 1
assert kb.build(product, a, a, attrs=kernel.attrs).source == kernel.source
assert kb.build(product, a, a, attrs={"dim": "0 0 16 1 0 1 16 1"}).attrs["tile"][:2] == (16, 16)

changes = {"tile": (16, 16, 8), "bind_thread": (16, 4), "bind_block": (2, 2, 1), "unroll": 1}
run = kb.run(kb.build(product, a, a, attrs={**kernel.attrs, **changes}), a, a)
run.assert_ok()
assert changes.items() <= run.kernel.attrs.items() and kb.writers(run).thread.max() < 64

odd = a[:20, :21], a[:21, :22]
attrs = kb.build(product, *odd).attrs
assert kb.build(product, *odd, attrs={**attrs, **changes}).attrs["tile"] == (16, 16, 8)

long_rows = np.zeros((2, 40_000), "float32")
attrs = kb.build(softmax, long_rows).attrs
assert "__kernel" in kb.build(softmax, long_rows, attrs={**attrs, "target": "opencl"}).source

bench = kb.Workbench(run)
assert {"tile", "bind_thread", "vector", "cache", "target", "preset", "rtol"} <= bench.controls.keys()
bench.close()

try:
    kb.build(product, a, a, attrs={**kernel.attrs, "bind_thread": "64 32"})
except kb.ScheduleError as error:
    assert isinstance(error, kb.Error)
else:
    raise AssertionError("a block has at most 1024 threads")
