"""The user's names as identifiers that C will take."""

import re
import unicodedata

from kbench.compiler.printers.opencl_functions import FUNCTIONS
from kbench.compiler.printers.operations import CLASSIFIERS, FLOAT_FUNCTIONS

_KEYWORDS = """
    alignas alignof asm auto bitand bitor bool case catch char compl concept const constexpr decltype default
    delete do double enum explicit export extern false float friend goto inline int long mutable namespace new
    noexcept not_eq and_eq or_eq xor_eq nullptr operator private protected public register requires restrict
    short signed sizeof static struct switch template this throw true typedef typeid typename typeof union
    unsigned using virtual void volatile xor linux unix errno stdin stdout stderr printf
    threadIdx blockIdx blockDim gridDim warpSize atomicAdd
    CUtensorMap shared_address describe_tile quick_exp2 same_in_warp copy_async load_matrices
    half bfloat16 uchar ushort uint ulong quad complex imaginary kernel global local constant generic pipe
    read_only write_only read_write vec_step barrier get_local_id get_group_id atomic_add atom_add
"""
_FUNCTIONS = [*FLOAT_FUNCTIONS.values(), *CLASSIFIERS]
RESERVED = frozenset([*_KEYWORDS.split(), *FUNCTIONS, *_FUNCTIONS, *(f"{name}f" for name in _FUNCTIONS)])


def identifier(name: str) -> str:
    letters = (c if c.isascii() else unicodedata.name(c, "u").split()[-1].lower() for c in name)
    plain = re.sub(r"[\W_]+", "_", "".join(letters), flags=re.ASCII).strip("_") or "unnamed"
    plain = f"n{plain}" if plain[0].isdigit() else plain
    # Headers define macros in capitals, types such as float4, and OpenCL's extensions and functions.
    risky = plain in RESERVED or re.fullmatch(
        r"[A-Z][A-Z0-9_]{2,}|u?(char|short|int|long|half|float|double)\d+|(cl|native)_\w+|v(load|store)\w+"
        r"|(image\dd\w*|sampler|event|size)_t",
        plain,
    )
    return f"{plain}_" if risky else plain
