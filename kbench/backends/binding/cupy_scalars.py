"""Says where CuPy would give a kernel another number than kbench does.

kbench converts a scalar to the type of its parameter. CuPy does not know that type: it passes a Python float
as a double, a Python int as a long long and a NumPy scalar as it is, and the kernel reads the first bytes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kbench.backends.binding.datatypes import leaves, scalar_dtype
from kbench.core.arguments import Arguments
from kbench.core.findings import Hint
from kbench.core.job import Job
from kbench.core.types import Type
from kbench.core.wording import number


def cupy_scalar_hints(job: Job, arguments: Arguments) -> Iterator[Hint]:
    if not job.kernel.is_launched_by_cupy:
        return
    (launch,) = job.launches
    parameters = launch.module.signatures[launch.module.name].parameters
    for parameter, given, encoded in zip(parameters, arguments.values, launch.parameters, strict=True):
        if not isinstance(given, int | float | complex | np.generic) or parameter.type is None:
            continue
        passed, wanted = np.asarray(given), _dtype_of(parameter.type)
        data = passed.tobytes()[: len(encoded.data)]
        if wanted is None or data == encoded.data:
            continue
        is_whole = len(data) == wanted.itemsize
        got = number(np.frombuffer(data, wanted)[0]) if is_whole else "bytes that nobody set"
        meant = number(np.frombuffer(encoded.data, wanted)[0])
        library = "np" if hasattr(np, wanted.name) else "ml_dtypes"
        yield Hint(
            f"'{parameter.name}' is {parameter.type.name}, but CuPy passes {given!r} as {passed.dtype} and "
            f"converts nothing, so under CuPy the kernel gets {got}. This run gave it {meant}. In your "
            f"program, pass {library}.{wanted}({meant})."
        )


def _dtype_of(type: Type) -> np.dtype[Any] | None:
    """A pair of floats is a complex number."""
    lanes = {scalar_dtype(leaf) for _, leaf in leaves(type)}
    lane = lanes.pop() if len(lanes) == 1 else None
    if lane is None or lane.itemsize == type.size:
        return lane
    is_complex = lane in (np.float32, np.float64) and 2 * lane.itemsize == type.size
    return np.dtype(f"c{type.size}") if is_complex else None
