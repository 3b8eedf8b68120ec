import pytest

from tests.release.processes import output_of, start

SHELL = """
from IPython import InteractiveShell
shell = InteractiveShell.instance(user_ns={"kb": kb, "np": np, "x": x})
for cell in CELLS:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def printed_by(folder, *cells):
    return output_of(start(f"CELLS = {cells!r}{SHELL}", folder, IPYTHONDIR=str(folder)))


def test_a_built_kernel_names_its_cell(tmp_path):
    definition = """@kb.kernel
def f(x):
    y = np.zeros_like(x)
    for i in range(64):
        y[i] = x[i + 1]
    return y"""
    assert "From Cell In[1]:5: y[i] = x[i + 1]" in printed_by(
        tmp_path, definition, "print(kb.run(kb.build(f, x), x))"
    )


def test_a_triton_kernel_names_its_cell_before_and_after_an_edit(tmp_path):
    pytest.importorskip("triton")
    definition = """import triton, triton.language as tl
@triton.jit
def f(x, y):
    i = tl.arange(0, 64)
    tl.store(y + i, tl.load(x + i + 1))"""
    use = """run = kb.run(kb.from_triton(f), x, kb.out(64, "f4"), grid=1)
edited = kb.rerun(run, source=run.kernel.source.replace("+ 1", "+ 2"))
print([(each.kernel.file, each.findings[0].file, each.findings[0].line) for each in (run, edited)])"""
    assert str([("Cell In[1]", "Cell In[1]", 5)] * 2) in printed_by(tmp_path, definition, use)
