"""Each limit of docs/reference/limits.md refuses, in a process with little memory and time to spare."""

import sys

import pytest

from tests.release.processes import output_of, start

CAPPED = """
import functools, pathlib, resource, zipfile
run = scaled()
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

def sparse(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return pathlib.Path(name)

def bomb():
    kb.save(run, "run.kbench")
    source = zipfile.ZipFile("run.kbench")
    with zipfile.ZipFile("bomb.kbench", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in source.namelist():
            with copy.open(name, "w", force_zip64=True) as member:
                member.write(source.read(name))
                for _ in range(300 * name.endswith("run.json")):
                    member.write(b" " * (1 << 20))
    return "bomb.kbench"

def long_formula(x):
    for _ in range(10**9):
        x = np.sin(x) + 1
    return x

PTX = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.visible .entry k() {%s}"
try:
    {call}
except kb.Error as error:
    print(error)
"""

LIMITS = {
    "source size": ("kb.from_cuda(sparse('k.cu', 1 << 34))", "16 MiB"),
    "PTX size": ("kb.from_ptx(sparse('k.ptx', 1 << 34))", "16 MiB"),
    "PTX nesting": ("kb.run(kb.from_ptx(PTX % ('{' * 10**6 + '}' * 10**6)), grid=1, block=1)", "64"),
    "launch size": ("kb.rerun(run, grid=(2**31 - 1, 65535))", "too large to emulate"),
    "elements": ("kb.rerun(run, arguments=(x, kb.out(1 << 36, 'float32')))", "too large to emulate"),
    "argument nesting": (
        "kb.rerun(run, arguments=(functools.reduce(lambda inner, _: (inner,), range(10**4), x), x))",
        "32",
    ),
    "expression depth": ("kb.build(long_formula, x)", "5000 operations"),
    "sweep size": ("kb.sweep(run, {name: range(1000) for name in 'ABCD'})", "100,000"),
    "saved file size": ("kb.load(sparse('big.kbench', 1 << 34))", "GiB"),
    "saved file growth": ("kb.load(bomb())", "MiB"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("limit", LIMITS)
def test_input_past_a_limit_is_refused_cheaply(limit, tmp_path):
    call, words = LIMITS[limit]
    assert words in output_of(start(CAPPED.replace("{call}", call), tmp_path))
