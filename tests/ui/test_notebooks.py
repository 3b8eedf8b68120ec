"""Each notebook runs in a kernel of its own, and must show what its text says that it will."""

import re
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.backends.devices import why_missing

FOLDER = Path(__file__).parents[2] / "notebooks"
HAS_TRITON = find_spec("torch") and find_spec("triton")
SHOWN = {
    "01_tour": [
        *(["dequantize.py:12: An edit of this line", "+ col // GROUP"] if HAS_TRITON else ["need Triton"]),
        *["FAILED (uninitialized)", "total[3]", "True", "FAILED (nonfinite)", "softmax.kbench"],
        "softmax on emulator: ok",
    ],
    "02_your_own_kernel": [
        "FAILED (race)",
        "reads x[40, 0]" if find_spec("triton") else "needs Triton",
        "FAILED (uninitialized" if find_spec("cupy") else "needs CuPy",
    ],
    "03_tuning_a_matmul": ["requests to global memory", "refused", "4 of 6"],
    "04_a_copy_that_nothing_writes": [
        "top_1[0]",
        "1 of 1,001 threads",
        "too loose",
        "stage is promote_again",
    ],
    "05_an_unguarded_fast_path": ["16 rows: True", "b[4, 0]", "(4, 327680)", "if (i < 4)"],
    "06_nan_on_negative_rows": ["0/0", "line 17", "\n[]\n"],
    "07_half_on_opencl": ["vstore_half"],
    "08_gradients_of_loops": ["[True, True]", "by_group [[3.0, 140.0], [610.0, 9000.0]]", "| y[at] = sum("],
    "09_an_op_of_three_launches": [
        "FAILED (mismatch)",
        "launch 2 of column_sums",
        "x[0:16, 0:50]",
        "emulator: ok",
    ],
}

pytestmark = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def test_it_has_no_outputs_and_its_links_lead_somewhere(path):
    cells = nbformat.read(path, 4).cells
    assert not any(cell.get("outputs") for cell in cells)
    links = re.findall(r"\]\((.+?)\)", "".join(cell.source for cell in cells if cell.cell_type == "markdown"))
    assert [link for link in links if not (FOLDER / link).exists()] == []


def test_it_runs(path, tmp_path, monkeypatch):
    if "three_launches" in path.stem and not HAS_TRITON:
        pytest.skip("It needs PyTorch and Triton.")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns of a coming change otherwise.
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}, startup_timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    text = "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    assert [words for words in SHOWN[path.stem] if words not in text] == [], text
    if "opencl" in path.stem and not why_missing("opencl"):
        assert "FAILED" not in text and text.count("1,024 of 1,024 match") >= 3, text
