"""Applies what Triton has decided about a launch to the settings and the arguments of a run."""

import math
import operator
from dataclasses import replace

import numpy as np

from kbench.backends.binding.launch import resolve_extents
from kbench.core.arguments import Arguments, Array
from kbench.core.errors import Error
from kbench.core.job import View
from kbench.core.kernel import SCRATCH, Compiled, Specialization
from kbench.core.memory import Buffer
from kbench.core.run import Settings


def specialized_settings(compiled: Compiled, chosen: Specialization, settings: Settings) -> Settings:
    kernel = compiled.kernel
    grid, block, cluster = (
        None if given is None else resolve_extents(what, given, kernel.attrs, compiled.launch_values)
        for what, given in (("grid", settings.grid), ("block", settings.block), ("cluster", settings.cluster))
    )
    if block not in (None, chosen.block):
        raise Error(f"Triton chooses the block of {kernel.name}. Leave out block=, and define num_warps.")
    if cluster not in (None, chosen.cluster):
        raise Error(f"Triton chooses the cluster of {kernel.name}. Leave out cluster=, and define num_ctas.")
    blocks = grid and tuple(map(operator.mul, grid, chosen.cluster))
    return replace(settings, grid=blocks, block=chosen.block, shared=chosen.shared, cluster=chosen.cluster)


def specialized_arguments(chosen: Specialization, arguments: Arguments, settings: Settings) -> Arguments:
    buffers = [chosen.prepared.get(number, each) for number, each in enumerate(arguments.buffers)]
    parameters = dict(chosen.parameters)
    if chosen.scratch and isinstance(settings.grid, tuple) and min(settings.grid) > 0:
        size = chosen.scratch * math.prod(settings.grid)
        parameters[SCRATCH] = Array("in", View("", len(buffers), 0, np.dtype(np.uint8), (size,), (1,)))
        buffers.append(Buffer(size, None))
    return replace(arguments, buffers=tuple(buffers), values=tuple(parameters.values()))
