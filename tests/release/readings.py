"""What a release reads from a saved file, as JSON. It uses documented names alone.

`python readings.py FILE...` prints the readings. Run under the release that wrote the files, it gives what
every later release must read from them.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

import kbench as kb


def digest(value):
    """Stands for a text or an array, which would be too long to keep."""
    if value is None:
        return None
    if isinstance(value, str):
        return hashlib.sha256(value.encode()).hexdigest()[:12]
    array = np.asarray(value)
    if array.dtype.names:  # The padding between members means nothing.
        return " ".join(digest(array[name]) for name in array.dtype.names)
    return f"{array.dtype}{list(array.shape)} {digest(array.tobytes().hex())}"


def fields(of, names):
    return [getattr(of, name) for name in names.split()]


def place(origin):
    return fields(origin, "file line")


def remarks(of):
    return {
        "findings": [
            [*fields(each, "kind message file line block thread count"), *map(place, each.related)]
            for each in of.findings
        ],
        "hints": [fields(each, "message file line") for each in of.hints],
        "unchecked": list(of.unchecked),
    }


def reading(loaded):
    if hasattr(loaded, "runs"):  # A captured program.
        return {"error": loaded.error, **remarks(loaded), "runs": [reading(run) for run in loaded.runs]}
    kernel = loaded.kernel
    return {
        "run": fields(loaded, "ok device seconds printed"),
        **remarks(loaded),
        "kernel": [kernel.name, digest(kernel.source), dict(kernel.attrs)],
        "stages": digest(repr([fields(stage, "name text seconds") for stage in kernel.stages])),
        "outputs": [
            [digest(array) for array in fields(each, "output expected allowed status")]
            for each in loaded.comparisons
        ],
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(Path(file).stem)}: {json.dumps(reading(kb.load(file)))}" for file in sys.argv[1:])
    print("{\n" + ",\n".join(lines) + "\n}")
