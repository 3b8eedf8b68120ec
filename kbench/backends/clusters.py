"""The driver's rules for the shape of a cluster of blocks."""

import math

from kbench.core.findings import Dim3
from kbench.core.module import Signature
from kbench.core.wording import extents

NO_CLUSTER = (1, 1, 1)
MOST_PORTABLE, MOST_WITH_OPT_IN = 8, 16
"""How many blocks a cluster may have."""


def cluster_of(asked: Dim3 | None, signature: Signature) -> Dim3:
    """`asked` is the shape that the launch gives, if it gives one."""
    return asked or signature.required_cluster or NO_CLUSTER


def cluster_problem(grid: Dim3, asked: Dim3 | None, signature: Signature, opt_in: str | None) -> str | None:
    """Why a GPU would refuse the launch. Unless large clusters are allowed, `opt_in` says how to ask."""
    cluster, required = cluster_of(asked, signature), signature.required_cluster
    if signature.needs_cluster and not (asked or required):
        return "it must be launched in clusters. Give their shape at the launch, or in __cluster_dims__"
    size, shape = math.prod(cluster), f"it has clusters of {extents(cluster)} blocks"
    if required not in (None, cluster):
        return f"{shape}, but was compiled for clusters of {extents(required)}. Make the two agree"
    if min(cluster) < 1 or size > MOST_WITH_OPT_IN:
        return f"{shape}, and a GPU allows from 1 to {MOST_PORTABLE}, or {MOST_WITH_OPT_IN} on request"
    if size > MOST_PORTABLE and opt_in:
        return f"{shape}, and a GPU allows from 1 to {MOST_PORTABLE} unless the host opts in. {opt_in}"
    if size > (most := signature.most_in_cluster or size):
        return f"{shape}, and its __launch_bounds__ (maxclusterrank) allow {most}"
    for axis, extent, step in zip("xyz", grid, cluster, strict=True):
        if extent % step:
            return (
                f"{shape}, so a GPU refuses a grid.{axis} of {extent:,}. "
                f"Make it a multiple of {step}, such as {extent + -extent % step:,}"
            )
    return None
