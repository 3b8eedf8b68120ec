"""Reads what `kbench check` prints, and its exit status."""

import json
import subprocess
import sys
from pathlib import Path

Path("kernels.py").write_text("""
import kbench as kb
kernel = kb.from_cuda("__global__ void fill(float* y) { y[threadIdx.x] = 1 << 40; }")
kb.run(kernel, kb.out(31, "float32"), grid=1, block=32)
""")
command = [sys.executable, "-c", "import sys, kbench.cli; sys.exit(kbench.cli.main())"]
done = subprocess.run([*command, "check", "kernels.py", "--json"], capture_output=True, check=False)
assert done.returncode == 1, done.stderr

result = json.loads(done.stdout)
assert (result["ok"], result["error"]) == (False, None)
[run] = result["runs"]
assert (run["kernel"], run["backend"], run["device"], run["ok"]) == ("fill", "emulator", "emulator", False)
assert all(isinstance(sentence, str) for sentence in run["unchecked"])
[finding], hint = run["findings"], run["hints"][0]
assert (finding["kind"], finding["file"], finding["line"]) == ("out-of-bounds", "kernel.cu", 1)
assert (finding["block"], finding["thread"], finding["count"]) == ([0, 0, 0], [31, 0, 0], 1)
assert finding["message"] and "shift" in hint["message"] and (hint["file"], hint["line"]) == ("kernel.cu", 1)

assert subprocess.run([*command, "check", "missing.py"], capture_output=True, check=False).returncode == 2
