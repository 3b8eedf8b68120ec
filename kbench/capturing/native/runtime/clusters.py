"""The clusters that a kernel may be launched in, and how many of them the GPU holds at once."""

import math
from dataclasses import dataclass, field, replace

from kbench.backends.clusters import MOST_PORTABLE, MOST_WITH_OPT_IN, cluster_problem
from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.core.findings import Dim3
from kbench.core.module import Signature

_WIDTH, _DEPTH, _NOT_PORTABLE = 11, 13, 14  # Each a cudaFuncAttribute. The height lies between.
_OPT_IN = "Call cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)"


@dataclass
class ClusterRules:
    """Those of one kernel: what it was compiled with, and what the program has set since."""

    signature: Signature
    allows_large: bool = False
    _set: list[int] = field(default_factory=lambda: [0, 0, 0])

    @property
    def required(self) -> Dim3 | None:
        x, y, z = self._set
        return self.signature.required_cluster or ((x, y, z) if x or y or z else None)

    @property
    def largest(self) -> int:
        most = MOST_WITH_OPT_IN if self.allows_large else MOST_PORTABLE
        return min(most, self.signature.most_in_cluster or most)

    def set_attribute(self, attribute: int, value: int) -> None:
        if attribute == _NOT_PORTABLE:
            self.allows_large = bool(value)
        elif _WIDTH <= attribute <= _DEPTH:
            if self.signature.required_cluster:
                raise Failure(Status.cudaErrorInvalidValue, "the kernel has __cluster_dims__ already")
            self._set[attribute - _WIDTH] = value

    def attributes(self) -> tuple[int, ...]:
        """The fields of cudaFuncAttributes from clusterDimMustBeSet on."""
        return self.signature.needs_cluster, *(self.required or (0, 0, 0)), 0, self.allows_large

    def checked(self, grid: Dim3, asked: Dim3 | None) -> Dim3 | None:
        """The shape that a launch gets, if it has clusters."""
        signature = replace(self.signature, required_cluster=self.required)
        if problem := cluster_problem(grid, asked, signature, None if self.allows_large else _OPT_IN):
            raise Failure(Status.cudaErrorInvalidClusterSize, problem)
        return asked or self.required


def resident_clusters(cluster: Dim3, blocks_in_multiprocessor: int) -> int:
    """A cluster lies within one group of multiprocessors."""
    size = math.prod(cluster)
    return sum(count * blocks_in_multiprocessor // size for count in gpu.MULTIPROCESSOR_GROUPS)
