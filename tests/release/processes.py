import os
import subprocess
import sys
import textwrap

PRELUDE = """
import numpy as np
import kbench as kb

SOURCE = "__global__ void k(const float* x, float* y) { y[threadIdx.x] = SCALE * x[threadIdx.x]; }"
x = np.arange(64, dtype="float32")

def scaled(scale=2):
    kernel = kb.from_cuda(SOURCE, defines={"SCALE": scale})
    return kb.run(kernel, x, kb.out(64, "float32"), grid=1, block=64, reference=lambda x: 2 * x)
"""


def start(code, folder, name="script.py", **environment):
    script = folder / name
    script.write_text(PRELUDE + textwrap.dedent(code))
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, script], cwd=folder, env=environment, text=True, **pipes)


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output
