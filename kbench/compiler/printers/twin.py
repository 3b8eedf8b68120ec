"""The CUDA that stands in for OpenCL C on the emulator."""

import math

from kbench.compiler.listing import Listing
from kbench.compiler.printers.cuda import NONFINITE, CudaPrinter
from kbench.compiler.printers.opencl import OpenCLPrinter


class TwinPrinter(CudaPrinter):
    """Puts each statement on the line that it has in the OpenCL text, so that a line number holds for both.

    The kernels are alike line for line. What precedes them must be no longer here than it is there.
    """

    def nonfinite(self, value: float) -> str:
        return "-" * (value < 0) + NONFINITE["NAN" if math.isnan(value) else "INFINITY"]

    def listing(self) -> Listing:
        listing = super().listing()
        missing = len(OpenCLPrinter(self.program).listing().lines) - len(listing.lines)
        assert missing >= 0
        listing.lines[:0] = [("", None)] * missing
        return listing
