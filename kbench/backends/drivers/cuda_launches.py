"""Launches a kernel through the driver itself, since CuPy has no way to ask for clusters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from kbench.backends.clusters import MOST_PORTABLE, NO_CLUSTER
from kbench.backends.workload import DeviceLaunch
from kbench.core.errors import Error
from kbench.core.memory import Bytes
from kbench.core.wording import extents

_NOT_PORTABLE = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED


class PreparedLaunch:
    """All is worked out beforehand, so that `start` adds little to the time that is measured."""

    def __init__(
        self, function: int, launch: DeviceLaunch, values: Sequence[Bytes], is_cooperative: bool
    ) -> None:
        self._function, self._values = driver.CUfunction(function), values
        self._addresses = np.array([value.ctypes.data for value in values], np.uint64)
        self._config = config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared
        attributes = [_cooperative()] if is_cooperative else []
        attributes += [_in_clusters(launch)] if launch.cluster != NO_CLUSTER else []
        config.attrs, config.numAttrs = attributes, len(attributes)
        if math.prod(launch.cluster) > MOST_PORTABLE:
            driver.cuFuncSetAttribute(self._function, _NOT_PORTABLE, 1)
        if (
            launch.cluster != NO_CLUSTER
            and not driver.cuOccupancyMaxActiveClusters(self._function, config)[1]
        ):
            raise Error(
                f"This GPU cannot run {launch.entry} in clusters of {extents(launch.cluster)} blocks. "
                "They need sm_90 or later, and room for all their blocks: use smaller ones."
            )

    def start(self) -> None:
        parameters = self._addresses.ctypes.data if self._values else 0
        (status,) = driver.cuLaunchKernelEx(self._config, self._function, parameters, 0)
        if status:
            raise RuntimeError(status.name)


def _cooperative() -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    attribute.value.cooperative = 1
    return attribute


def _in_clusters(launch: DeviceLaunch) -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape = attribute.value.clusterDim
    shape.x, shape.y, shape.z = launch.cluster
    return attribute
