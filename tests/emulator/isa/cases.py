"""A case is a few lines of PTX that each thread runs on operands of its own."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from tests.emulator.isa.samples import samples, width

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n"
WARP = 32
TILE_BYTES_PER_THREAD = 64

_KERNEL = """
.visible .entry {name}(.param .u64 sources, .param .u64 results, .param .u64 scratch, .param .u32 pitch)
{{
.shared .align 1024 .b8 tile[{tile}];
.reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .b64 %w<4>;
.reg .b32 %lane, %block, %shared, %pitch; .reg .b64 %at, %global, %offset, %word;
{declarations}
mov.u32 %lane, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %shared, tile;
ld.param.u64 %global, [scratch]; mad.wide.u32 %global, %block, {tile}, %global;
ld.param.u32 %pitch, [pitch]; mad.lo.u32 %r0, %block, {block}, %lane; mul.wide.u32 %offset, %r0, 8;
ld.param.u64 %at, [sources]; add.u64 %at, %at, %offset;
{loads}
{body}
ld.param.u64 %at, [results]; add.u64 %at, %at, %offset;
{stores}
ret;
}}
"""
_NEXT_ROW = "mad.wide.u32 %at, %pitch, 1, %at;"


@dataclass(frozen=True)
class Case:
    """The body reads %s0, %s1... and writes %d0, %d1..., which have the kinds in `sources` and `results`.

    A block has a tile of its own at %shared and another at %global.
    """

    name: str
    body: str
    results: tuple[str, ...]
    sources: tuple[str, ...]
    warps: int = 0
    """Zero for as many as the recording has."""
    block: int = WARP

    def kernel(self, name):
        operands = [*zip(registers("s", self.sources), self.sources, strict=True)]
        results = [*zip(registers("d", self.results), self.results, strict=True)]
        return _KERNEL.format(
            name=name,
            block=self.block,
            tile=TILE_BYTES_PER_THREAD * self.block,
            declarations=" ".join(f".reg .{_register_type(kind)} {at};" for at, kind in operands + results),
            loads="\n".join(f"{_load(at, kind)} {_NEXT_ROW}" for at, kind in operands),
            body=self.body,
            stores="\n".join(
                f"{_widen(at, kind)} st.global.u64 [%at], %word; {_NEXT_ROW}" for at, kind in results
            ),
        )

    def operands(self, threads):
        return np.stack([samples(kind, index, threads) for index, kind in enumerate(self.sources)])


def registers(letter, kinds, start=0):
    return [f"%{letter}{start + index}" for index in range(len(kinds))]


def braced(names):
    return "{" + ", ".join(names) + "}"


def spellings(pattern):
    """Every way to choose among the `{a,b}` in a pattern, as in a shell."""
    parts = [part.split(",") for part in re.split("[{}]", pattern)]
    return ["".join(choice) for choice in itertools.product(*parts)]


def _register_type(kind):
    return "pred" if kind == "pred" else f"b{max(width(kind), 16)}"


def _load(register, kind):
    if kind == "pred":
        return f"ld.global.u64 %word, [%at]; setp.ne.u64 {register}, %word, 0;"
    return f"ld.global.{_register_type(kind)} {register}, [%at];"


def _widen(register, kind):
    if kind == "pred":
        return f"selp.u64 %word, 1, 0, {register};"
    return f"cvt.u64.u{max(width(kind), 16)} %word, {register};"
