"""Finds the faults of a CUDA kernel, asks why, and keeps the run."""

from pathlib import Path

import numpy as np

import kbench as kb

SOURCE = """__global__ void reverse(const float* expected, float* blocks, int cluster) {
    __shared__ float tile[BLOCK];
    int t = threadIdx.x;
    tile[t] = expected[t];
    WAIT;
    blocks[t] = fmaxf(tile[BLOCK - 1 - t], 0) * cluster;
}"""
x = np.arange(64, dtype="float32")
kernel = kb.from_cuda(SOURCE, "reverse", defines={"BLOCK": 64, "WAIT": ""}, options=["-std=c++17"])
assert (kernel.name, kernel.source, kernel.attrs["BLOCK"]) == ("reverse", SOURCE, 64)

arguments = x, kb.out(64, "float32"), 2
racy = kb.run(kernel, *arguments, grid=1, block=lambda BLOCK: BLOCK, reference=lambda x, n: n * x[::-1])
[race] = racy.findings
assert isinstance(race, kb.Finding) and not racy.ok
assert (race.kind, race.file, race.block) == ("race", "kernel.cu", (0, 0, 0))
assert {race.line, *(other.line for other in race.related)} == {4, 6}
assert kb.explain(racy, 0).verdict == "fault"

run = kb.rerun(racy, attrs={"WAIT": "__syncthreads()"})
run.assert_ok()
assert (run.device, run.seconds, run.printed) == ("emulator", None, "")
assert run.outputs[0].tolist() == list(2 * x[::-1]) and not run.outputs[0].flags.writeable

short = kb.rerun(run, arguments=(x, kb.out(65, "float32"), 2), reference=lambda x, n: np.arange(126, -3, -2))
assert [finding.kind for finding in short.findings] == ["unwritten"]
assert short.comparisons[0].status[[0, 64]].tolist() == [0, 4]
assert kb.writers(short).thread[[5, 64]].tolist() == [5, -1]
assert kb.explain(short, 64).neighbours[0].index == (63,)

wrong = kb.rerun(run, source=SOURCE.replace("* cluster", "+ cluster"))
assert wrong.findings[0].kind == kb.compare(wrong, run).findings[0].kind == "mismatch"
comparison = wrong.comparisons[0]
assert (comparison.status[0], comparison.absolute[0], comparison.expected[0]) == (1, 61, 126)
why = kb.explain(wrong, 3, output=0)
assert (why.verdict, why.value, why.expected) == ("logic", 62, 120)
assert (why.launch, why.block, why.thread, why.line) == (0, (0, 0, 0), (3, 0, 0), 6)
assert why.steps[0].kind == "statement" and why.steps[0].children
assert any(step.kind == "input" and step.value == 60 for step in why.steps)

assert kb.trace(run, block=0, thread=3)[-1].locals["t"] == 3
touched = kb.accesses(run, 0, thread=3)
assert (touched.read["expected"].tolist(), touched.written["blocks"].tolist()) == ([3], [3])
assert kb.efficiency(run).totals["sectors_per_request"] == 4
assert kb.probe(run, seed=0)[0].findings[0].kind == "mismatch"
assert not kb.rerun(run, preset="negative").ok

as_ptx = kb.from_ptx(run.kernel.stages[-1].text)
assert kb.compare(kb.run(as_ptx, x, kb.out(64, "float32"), np.int32(2), grid=1, block=64), run).ok

kb.save(wrong, "wrong.kbench")
assert kb.rerun(kb.load("wrong.kbench"), source=SOURCE).ok
kb.report(wrong, "wrong.html")
assert "reverse" in Path("wrong.html").read_text("utf-8")

try:
    kb.from_cuda(SOURCE, defines={"BLOCK": 64})
except kb.CompileError as error:
    assert (error.file, error.line) == ("kernel.cu", 5) and "WAIT" in error.log
else:
    raise AssertionError("WAIT is not defined")
