"""Candidates for `wgmma`. A and B lie in one tile of random numbers, where they may overlap."""

import itertools

from tests.emulator.isa.cases import Case, braced, registers, spellings
from tests.emulator.isa.matrix_cases import kind_of, metadata_kind, spreads
from tests.emulator.isa.samples import FLOATS, width

_WARPGROUP = 128
_TYPES = (
    "{f32.f16.f16,f16.f16.f16,f32.bf16.bf16,f32.tf32.tf32}",
    "{f32.e4m3.e4m3,f32.e5m2.e4m3,f16.e4m3.e5m2,f16.e5m2.e5m2}",
    "{s32.s8.u8,s32.u8.s8.satfinite,s32.b1.b1.and.popc}",
)
_SWIZZLES = {"no": 0, "128-byte": 1, "64-byte": 2, "32-byte": 3}


def _descriptor(swizzle="128-byte", start=0, base_offset=0):
    leading, stride = 768, 384
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | _SWIZZLES[swizzle] << 62


def _case(label, types, n, *, sparse="", spread=("whole", "whole"), in_registers=False, **settings):
    d, a, b = types.split(".")[:3]
    opcode = f"wgmma.mma_async{sparse}.sync.aligned.m64n{n}k{(512 if sparse else 256) // width(a)}.{types}"
    results = (kind_of("c", d, spread[1]),) * (n * width(d) // 64)
    tile, rows = (kind_of("b", b, spread[0], 64),) * 8, (kind_of("a", a, spread[0]),) * 4
    operands = [
        braced(registers("d", results)),
        braced(registers("s", rows, 8)) if in_registers else "%w1",
        "%w2",
    ]
    operands += ["%s12", int(a in FLOATS and width(a) > 8 and in_registers)] if sparse else []
    operands += [settings.get("keeps", 1), *settings.get("scales", (1, 1) if a in FLOATS else ())]
    operands += settings.get("transposes", (0, 0))[in_registers:] if width(a) == 16 else ()
    descriptor = settings.get("descriptor", _descriptor())
    body = [
        "mad.lo.u32 %r0, %lane, 64, %shared;",
        *(f"st.shared.b64 [%r0+{8 * index}], %s{index};" for index in range(len(tile))),
        "fence.proxy.async; bar.sync 0; setp.ne.u32 %p0, %block, 0;",
        "bfe.u32 %r1, %shared, 4, 14; cvt.u64.u32 %w0, %r1;",
        f"add.u64 %w1, %w0, {descriptor:#x}; add.u64 %w2, %w1, 32;",
        *(f"mov.b32 %d{index}, %s{13 + index};" for index in range(len(results))),
        f"wgmma.fence.sync.aligned; {opcode} {', '.join(map(str, operands))};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
    ]
    sources = (*tile, *rows, metadata_kind(opcode), *results)
    warps = 8 if "%p0" in operands else 4
    name = f"{opcode} {label}" + " from registers" * in_registers
    return Case(name, "\n".join(body), results, sources, warps, _WARPGROUP)


def _types(sparse):
    for types in (types for pattern in _TYPES for types in spellings(pattern)):
        d, a, b = types.split(".")[:3]
        for label, spread in spreads(a, d).items():
            yield _case(f"of {label} numbers", types, 8, sparse=sparse, spread=spread, in_registers=True)
        yield _case("of wide matrices", types, 48, sparse=sparse)
        if a in FLOATS and not sparse:
            yield _case("negated", types, 8, scales=(-1, 1) if a == b else (1, -1), in_registers=True)


def _layouts(sparse):
    for swizzle, transposes in itertools.product(_SWIZZLES, ((0, 1), (1, 0))):
        for start, base_offset in ((0, 0), (416, 3)):
            yield _case(
                f"with {swizzle} swizzle from {start}, {'AB'[transposes[1]]} transposed",
                "f16.f16.f16",
                88,
                sparse=sparse,
                descriptor=_descriptor(swizzle, start, base_offset),
                transposes=transposes,
            )


def cases():
    for sparse in ("", ".sp"):
        yield from _types(sparse)
        yield from _layouts(sparse)
    yield _case("negated twice", "f32.bf16.bf16", 8, scales=(-1, -1))
    yield _case("of the widest matrices", "f16.f16.f16", 256, descriptor=_descriptor("no") - (16 << 32))
    for keeps in ("0", "%p0", "!%p0"):
        yield _case(f"keeping {keeps}", "f32.bf16.bf16", 8, keeps=keeps, in_registers=True)
