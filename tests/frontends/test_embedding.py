import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import kbench as kb
from kbench.frontends.embedding.finding import find_embedding
from tests.frontends.compiling import embedded_kernel

# Each program hands one source to `use`. The line of C++ that says `wanted` must be found on the line of
# Python that says so, and no line may be found where its text is not.
PROGRAMS = {
    "plain": '''
use("""__global__ void k(float* y) {
    printf("%d é\\\\n", 1);
    y[0] = wanted;
}""")''',
    "raw": '''
code = r"""
#define TWICE(x) \\
    (2 * (x))
__global__ void k(float* y) {
    printf("a\\nb");
    y[0] = wanted;
}
"""
use(code)''',
    "escaped newlines": '''
use("""\\
__global__ void k(float* y) {\\n    int a;\\n    int b;
    y[0] = wanted;
}""")''',
    "f-string": '''
T, body = "float", "\\n".join(f"y[{i}] = 0;" for i in range(3))
use(f"""
__global__ void k({T}* y) {{
    {body}
    y[{1 + 2}] = ({T})wanted;
}}""")''',
    "adjacent": """
use(
    "__global__ void k(float* y) {\\n"  # It's "quoted".
    '    y[0] = wanted;\\n'
    "}\\n"
)""",
    "added": '''
head = """__device__ float twice(float x) {
    return 2 * x + 0 * x + 0 * x;
}"""
T = "float"
use(head + """
__global__ void k(""" + T + """* y) {
    y[0] = wanted;
}""")''',
    "dedented and formatted": '''
import textwrap
def make():
    return textwrap.dedent("""
        __global__ void k({T}* y) {{
            y[%(n)d] = wanted * SCALE;
        }}""").format(T="float").replace("SCALE", "2") % {"n": 3}
use(make())''',
    "joined": """
use("\\n".join([
    "__global__ void k(float* y) {",
    "    y[0] = wanted;",
    "}",
]))""",
    "within generated code": """
use("void k(T* y, T x) {\\n" + str.strip("y[0] = wanted") + ";\\n}")""",
    "one of two that are alike": '''
other = """__global__ void k(float* y, int a_long_name) {
    y[0] = 1;
}"""
use("""__global__ void k(float* y, int a_long_name) {
    y[0] = wanted;
}""")''',
}


def embedding_in(path, python, **options):
    path.write_text(python, "utf-8", **options)
    found = []
    runpy.run_path(str(path), {"use": lambda source: found.append((source, find_embedding(source, "k")))})
    return found[-1]


def line_with(word, text):
    return next(number for number, line in enumerate(text.split("\n"), 1) if word in line)


@pytest.mark.parametrize("case", PROGRAMS)
@pytest.mark.parametrize("saved_on_windows", [False, True])
def test_a_line_is_found_where_it_was_written(tmp_path, case, saved_on_windows):
    python, path = PROGRAMS[case], tmp_path / "a prógram.py"
    saved = ("\ufeff" + python, "\r\n") if saved_on_windows else (python, "\n")
    source, embedding = embedding_in(path, saved[0], newline=saved[1])
    origin = embedding.origins[line_with("wanted", source) - 1]
    assert (origin.file, origin.line) == (str(path), line_with("wanted", python))
    for text, origin in zip(source.split("\n"), embedding.origins, strict=True):
        if origin and origin.file == str(path):
            assert text.strip()[:2] in python.split("\n")[origin.line - 1]


def test_source_that_was_read_is_found_in_its_own_file(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/add.cu").write_text("__global__ void add(float* y, int n) {\n    y[0] = n + n;\n}\n")
    python = """
from pathlib import Path
name = "add"
use("#define N 1\\n" + (Path(__file__).parent / "kernels" / f"{name}.cu").read_text())"""
    _, embedding = embedding_in(tmp_path / "reads.py", python)
    assert str(embedding.origins[2]) == f"{tmp_path}/kernels/add.cu:2"


def test_of_equal_texts_the_one_in_the_calling_function_is_meant_and_else_neither(tmp_path):
    literal = '"""__global__ void kernel(float* output) {\n    output[threadIdx.x] = 1;\n}"""'
    functions = f"def a():\n    s = {literal}\n    use(s)\ndef b():\n    s = {literal}\n    use(s)\nb()"
    assert embedding_in(tmp_path / "a.py", functions)[1].origins[1].line == 8
    assert embedding_in(tmp_path / "b.py", f"a = {literal}\nb = {literal}\nuse(a)")[1].origins[1] is None


def test_source_is_found_in_the_latest_cell_that_has_it(tmp_path):
    cell = 'source = """\n__global__ void kernel(float* output) {\n    output[0] = 1;\n}"""'
    asking = "from kbench.frontends.embedding.finding import *; print(find_embedding(source, 'k').origins[2])"
    program = (
        "import sys, IPython; shell = IPython.InteractiveShell.instance()\n"
        "for cell in sys.argv[1:]: shell.run_cell(cell, store_history=True)"
    )
    command = [sys.executable, "-c", program, cell, f"%config Completer.greedy = False\n{cell}", asking]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "IPYTHONDIR": str(tmp_path)}
    )
    assert done.stdout.strip() == "Cell In[2]:4", done.stderr


def test_findings_and_errors_name_the_python_line_also_after_saving_and_editing(tmp_path):
    source = """
    __global__ void overrun(float* y) {
        y[threadIdx.x + 1] = 1;
    }"""
    line = line_with("y[threadIdx.x + 1]", Path(__file__).read_text())
    kernel = embedded_kernel(source, "overrun")
    run = kb.run(kernel, kb.out(2, "f4"), grid=1, block=2)
    kb.save(run, tmp_path / "run.kbench")
    for each in (run, kb.rerun(kb.load(tmp_path / "run.kbench")), kb.rerun(run, source="\n" + source)):
        assert (each.findings[0].file, each.findings[0].line) == (__file__, line)
        assert f"{line} | y[threadIdx.x + 1] = 1;" in str(each)
    edited = kb.rerun(run, source=source.replace("+ 1", "+ 2")).findings[0]
    assert (edited.file, edited.line) == ("<source of overrun>", 3)
    with pytest.raises(kb.CompileError, match=f"test_embedding.py:{line}: "):
        kb.rerun(run, source=source.replace("float* y", "float* z"))
