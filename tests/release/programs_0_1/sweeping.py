"""Sweeps and controls, with defines whose names mean something else to later releases."""

import numpy as np

import kbench as kb

SOURCE = """#ifndef cluster
#define cluster 1
#endif
__global__ void fill(float* y) { y[blockIdx.x * blockDim.x + threadIdx.x] = cluster; }"""
kernel = kb.from_cuda(SOURCE, defines={"blocks": 2})
launch = {"grid": lambda blocks: blocks, "block": lambda blocks: 64 // blocks}
run = kb.run(kernel, kb.out(64, "float32"), reference=lambda: np.ones(64), **launch)

found = kb.sweep(run, {"cluster": [1, 2], "block": [32, 2048]})
assert [trial.status for trial in found] == ["ok", "refused", "wrong", "refused"]
assert (found[0].attrs, found.best, found.untried) == ({"cluster": 1, "block": 32}, None, 0)
assert found.table()[0]["status"] == "ok"
assert [trial.status for trial in kb.sweep(run, {"UNUSED": [1]})] == ["ok"]

bench = kb.Workbench(run)
bench.controls["blocks"].value = "4"
changed = bench.wait()
assert changed.ok and kb.writers(changed).block[-1] == 3
assert list(bench.history) == [run, changed] and bench.run is changed
assert bench.selection.finding is None
assert bench.heatmap(field="value").axes and bench.thread_map(by="block").axes
bench.close()
