"""Recognises the instructions of GPUs after sm_90, so that the emulator can say why it refuses them."""

import re

_FROM_SM_100 = re.compile(
    r"""
    (tcgen05|clusterlaunchcontrol|st\.bulk)\b.*
    | .*\.(cta_group::|kind::|block_scale|tile::gather4|tile::scatter4|im2col::w|cp_mask).*
    | .*\.(f32x2|e2m1|e2m3|e3m2|ue8m0|ue4m3).*
    | cvt\.rs\..*
    | (ld|st)matrix\..*\.b8.*
    | redux\..*\.f32
    """,
    re.VERBOSE,
)


def described(opcode: str) -> str:
    """How a message names an instruction that the emulator cannot run."""
    needs = ", which needs compute capability 10.0 where the emulator has 9.0"
    return f"`{opcode}`" + (needs if _FROM_SM_100.fullmatch(opcode) else "")
