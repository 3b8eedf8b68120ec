"""The CUDA that stands in for OpenCL C on the emulator."""

import math

from kbench.compiler.ir.expressions import Call
from kbench.compiler.listing import Listing
from kbench.compiler.printers.c import CPrinter
from kbench.compiler.printers.cuda import NONFINITE, CudaPrinter
from kbench.compiler.printers.opencl import OpenCLPrinter
from kbench.compiler.printers.operations import helper_body


class TwinPrinter(CudaPrinter):
    """Puts each statement on the line that it has in the OpenCL text, so that a line number holds for both.

    So it does without those of CUDA's macros and tunings that take lines of their own.
    """

    def nonfinite(self, value: float) -> str:
        return "-" * (value < 0) + NONFINITE["NAN" if math.isnan(value) else "INFINITY"]

    def define_coordinate(self, index: Call, name: str) -> None:
        CPrinter.define_coordinate(self, index, name)

    def helper(self, call: Call, body: str) -> str:
        return super().helper(call, helper_body(call.op, call.args[0].dtype) or body)

    def listing(self) -> Listing:
        listing = super().listing()
        missing = len(OpenCLPrinter(self.program).listing().lines) - len(listing.lines)
        assert missing >= 0
        listing.lines[:0] = [("", None)] * missing
        return listing
