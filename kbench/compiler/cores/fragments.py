"""Which elements of a fragment a thread holds. `mma.sync` and `wgmma` agree on it.

A warp has 16 rows of each slab. Its lanes form 8 quads, and quad q has the rows q and q + 8. Of every 8
columns, each lane of a quad has two neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kbench.compiler.cores.layout import LANE, WARP_NUMBER, share, slab_rows
from kbench.compiler.ir.expressions import ZERO, Buffer, Const, Expr, Var
from kbench.compiler.ir.program import Cores, Nest
from kbench.compiler.ir.statements import For, Statement
from kbench.core.findings import Origin

SLAB, HALF, OCTET, PAIR = Var("slab."), Var("row.half"), Var("octet."), Var("pair.")


@dataclass(frozen=True, slots=True)
class Fragments:
    nest: Nest
    cores: Cores

    @property
    def slabs(self) -> int:
        return share(self.nest.outer[-2]) // slab_rows(self.cores)

    def width(self, axis: Var) -> int:
        return share(self.nest.axis(axis))

    def team_start(self, axis: Var) -> Expr:
        """Where the part of this warp or warpgroup begins in the block's tile."""
        rows, columns = self.nest.outer[-2:]
        team = WARP_NUMBER // 4 if self.cores.is_hopper else WARP_NUMBER
        if axis == rows.var and rows.warps > 1:
            return team // columns.warps * share(rows)
        return team % columns.warps * share(columns) if axis == columns.var and columns.warps > 1 else ZERO

    def slab_start(self) -> Expr:
        return self.team_start(self.nest.outer[-2].var) + SLAB * slab_rows(self.cores)

    def half_start(self) -> Expr:
        """The first of the 8 rows that the warp has in `HALF` of `SLAB`."""
        return self.slab_start() + (WARP_NUMBER % 4 * 16 if self.cores.is_hopper else ZERO) + HALF * 8

    def row(self) -> Expr:
        return self.half_start() + LANE // 4

    def column(self, axis: Var) -> Expr:
        return self.team_start(axis) + OCTET * 8 + LANE % 4 * 2 + PAIR

    def registers(self, fragment: Buffer) -> Buffer:
        """A thread's part. A fragment with one axis has a value for each row, in each lane of the quad."""
        count = self.width(fragment.axes[1]) // 2 if len(fragment.axes) > 1 else 2
        return Buffer(fragment.name, fragment.dtype, (self.slabs, count), "register")

    def element(self, fragment: Buffer) -> Expr:
        return self.registers(fragment)[SLAB, OCTET * 4 + HALF * 2 + PAIR if len(fragment.axes) > 1 else HALF]


def unrolled(var: Var, count: int, body: Sequence[Statement], origin: Origin) -> For:
    return For(var, ZERO, Const(count), 1, tuple(body), "unrolled", origin=origin)
