"""The CUDA that stands in for OpenCL C on the emulator."""

import math

from kbench.compiler.ir.expressions import Call
from kbench.compiler.listing import Listing
from kbench.compiler.printers.cuda import NONFINITE, CudaPrinter
from kbench.compiler.printers.opencl import OpenCLPrinter
from kbench.compiler.printers.operations import helper_body


class TwinPrinter(CudaPrinter):
    """Prints each statement on the same line as in the OpenCL text, so that line numbers hold for both.

    It therefore leaves out the CUDA macros and tuning hints that would need extra lines.
    """

    def nonfinite(self, value: float) -> str:
        return "-" * (value < 0) + NONFINITE["NAN" if math.isnan(value) else "INFINITY"]

    def helper(self, call: Call, body: str) -> str:
        return super().helper(call, helper_body(call.op, call.args[0].dtype) or body)

    def listing(self) -> Listing:
        listing = super().listing()
        missing = len(OpenCLPrinter(self.program).listing().lines) - len(listing.lines)
        assert missing >= 0
        listing.lines[:0] = [("", None)] * missing
        return listing
