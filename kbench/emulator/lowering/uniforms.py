"""Registers that are filled before a launch: constants, special registers and the kernel's parameters."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kbench.core.arithmetic import rounded_up
from kbench.core.device import MULTIPROCESSORS
from kbench.core.findings import Dim3
from kbench.emulator.lowering.steps import Reg

WORKSPACE_ADDRESS = ("%envreg1", "%envreg2")
"""The high and the low half."""
BLOCK_REGISTERS = (
    *(f"{name}.{axis}" for name in ("%ctaid", "%clusterid", "%cluster_ctaid") for axis in "xyz"),
    "%cluster_ctarank",
)
"""The machine fills these as each block starts."""


def special_values(
    grid: Dim3, block: Dim3, cluster: Dim3, shared: int, static_shared: int
) -> dict[str, NDArray[np.int64] | int]:
    """The value of each special register, or an array of them with a row for each warp.

    The emulator answers questions about the device as an H100 would.
    """
    x, y, z = block
    thread = np.arange(rounded_up(x * y * z, 32)).reshape(-1, 32)
    own_bit = 1 << thread % 32
    values: dict[str, NDArray[np.int64] | int] = {
        "%tid.x": thread % x,
        "%tid.y": thread // x % y,
        "%tid.z": thread // (x * y),
        "%laneid": thread % 32,
        "%warpid": thread // 32,
        "%lanemask_eq": own_bit,
        "%lanemask_lt": own_bit - 1,
        "%lanemask_le": 2 * own_bit - 1,
        "%lanemask_gt": ~(2 * own_bit - 1),
        "%lanemask_ge": ~(own_bit - 1),
        "%nwarpid": 64,
        "%smid": 0,
        "%nsmid": MULTIPROCESSORS,
        "%gridid": 1,
        "%dynamic_smem_size": shared,
        "%total_smem_size": static_shared + shared,
        "%is_explicit_cluster": int(math.prod(cluster) > 1),
        "%cluster_nctarank": math.prod(cluster),
        "WARP_SZ": 32,
    }
    for axis, threads, blocks, peers in zip("xyz", block, grid, cluster, strict=True):
        values |= {f"%ntid.{axis}": threads, f"%nctaid.{axis}": blocks}
        values |= {f"%cluster_nctaid.{axis}": peers, f"%nclusterid.{axis}": blocks // peers}
    return values | dict.fromkeys(BLOCK_REGISTERS, 0) | {f"%envreg{number}": 0 for number in range(32)}


SPECIAL_REGISTERS = frozenset(special_values((1, 1, 1), (1, 1, 1), (1, 1, 1), 0, 0))


@dataclass(frozen=True, slots=True)
class ParameterPart:
    index: int
    offset: int
    width: int
    signed: bool


class Uniforms:
    def __init__(self) -> None:
        self.constants: dict[tuple[int, bool], Reg] = {}
        self.short_parameters: dict[Reg, int] = {}
        """The constants that are 32-bit addresses of the kernel's parameters, with the generic ones."""
        self.specials: dict[str, Reg] = {}
        self.parameters: dict[ParameterPart, Reg] = {}

    def constant(self, value: int, wide: bool) -> Reg:
        value &= (1 << (64 if wide else 32)) - 1
        return self.constants.setdefault((value, wide), Reg(str(value), wide, pinned=True))

    def special(self, name: str) -> Reg:
        return self.specials.setdefault(name, Reg(name, name == "%gridid", pinned=True))

    def parameter(self, part: ParameterPart) -> Reg:
        return self.parameters.setdefault(part, Reg(f"parameter {part.index}", True, pinned=True))
