"""An undefined value is a fault only where it can change what is stored."""

import numpy as np
import pytest

import kbench as kb
from tests.emulator.isa.cases import HEADER

KERNEL = """
.visible .entry kernel(.param .u64 out)
{
.shared .align 16 .b8 never_written[512];
.reg .pred %p, %q; .reg .b16 %h, %g, %bad16; .reg .b32 %r, %t, %lane, %bad, %low_bad, %d<4>, %a<4>;
.reg .f32 %bad_float; .reg .b64 %at, %w;
mov.u32 %lane, %tid.x;
ld.shared.b32 %bad, [never_written]; ld.shared.b16 %bad16, [never_written]; mov.b32 %bad_float, %bad;
mov.b16 %h, 0x3c00; mov.b32 %low_bad, {%bad16, %h};
BODY
ld.param.u64 %at, [out]; mad.wide.u32 %at, %lane, 4, %at; st.global.b32 [%at], %r;
}
"""
UPPER, LOWER = "shr.u32 %r, %t, 16;", "and.b32 %r, %t, 0xffff;"


def product(result):
    """Lane 0 has an undefined element in row 0 of A. Each lane's results 0 and 1 are of row `lane / 4`."""
    return f"""setp.eq.u32 %p, %lane, 0; selp.b32 %a0, %low_bad, 0, %p; mov.b32 %t, 0;
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%d0,%d1,%d2,%d3}},
            {{%a0,%t}}, {{%t}}, {{%t,%t,%t,%t}};
        {result}"""


# Each has an ending that drops the undefined part, and one that keeps it.
CASES = {
    "mask": ("", "and.b32 %r, %low_bad, 0xffff0000;", "and.b32 %r, %low_bad, 0xffff8000;"),
    "shift": ("", "shr.u32 %r, %low_bad, 16;", "shr.u32 %r, %low_bad, 15;"),
    "shift count": ("", "shl.b32 %r, %bad, 32;", "shl.b32 %r, 1, %bad;"),
    "field": ("", "bfe.u32 %r, %low_bad, 16, 8;", "bfe.u32 %r, %low_bad, 12, 8;"),
    "insertion": ("", "bfi.b32 %r, 7, %low_bad, 0, 16;", "bfi.b32 %r, 7, %low_bad, 0, 8;"),
    "permutation": ("", "prmt.b32 %r, %low_bad, %bad, 0x3232;", "prmt.b32 %r, %low_bad, %bad, 0x3234;"),
    "unpacking": ("mov.b32 {%g, %h}, %low_bad;", "cvt.u32.u16 %r, %h;", "cvt.u32.u16 %r, %g;"),
    "truncation": ("mov.b64 %w, {%lane, %bad};", "cvt.u32.u64 %r, %w;", "cvt.sat.u32.u64 %r, %w;"),
    "choice": ("setp.lt.u32 %p, %lane, 32;", "selp.b32 %r, 1, %bad, %p;", "selp.b32 %r, %bad, 1, %p;"),
    "chooser": ("setp.eq.u32 %p, %bad, 5;", "mov.b32 %r, 1;", "selp.b32 %r, 1, 2, %p;"),
    "exclusive or": ("ld.shared.b32 %t, [never_written+4];", "mov.b32 %r, 1;", "xor.b32 %r, %bad, %t;"),
    "carry": ("mov.b32 %t, {%h, %bad16}; add.u32 %t, %t, %lane;", LOWER, UPPER),
    "packed arithmetic": ("fma.rn.f16x2 %t, %low_bad, %low_bad, %low_bad;", UPPER, LOWER),
    "packed comparison": (
        "setp.gt.f16x2 %p|%q, %low_bad, %lane;",
        "selp.b32 %r, 1, 2, %q;",
        "selp.b32 %r, 1, 2, %p;",
    ),
    "packing conversion": ("cvt.rn.bf16x2.f32 %t, 0f3F800000, %bad_float;", UPPER, LOWER),
    "packing to 8 bits": (
        "cvt.rn.satfinite.e4m3x2.f32 %g, 0f3F800000, %bad_float; cvt.rn.f16x2.e4m3x2 %t, %g;",
        UPPER,
        LOWER,
    ),
    "transposition": (
        "movmatrix.sync.aligned.m8n8.trans.b16 %t, %low_bad; and.b32 %r, %lane, 4; setp.ne.u32 %p, %r, 0;",
        "selp.b32 %r, %t, 0, %p;",
        "selp.b32 %r, 0, %t, %p;",
    ),
    "row of a product": (
        product("setp.ge.u32 %p, %lane, 4;"),
        "selp.b32 %r, %d0, %d2, %p;",
        "mov.b32 %r, %d1;",
    ),
}


def kinds(body):
    run = kb.run(kb.from_ptx(HEADER + KERNEL.replace("BODY", body)), kb.out(32, np.uint32), grid=1, block=32)
    return [finding.kind for finding in run.findings]


@pytest.mark.parametrize("name", CASES)
def test_only_undefined_bits_that_are_kept_are_a_fault(name):
    start, drops, keeps = CASES[name]
    assert kinds(start + drops) == []
    assert kinds(start + keeps) == ["uninitialized"]
