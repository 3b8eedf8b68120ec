"""The bulk and tensor copies that are recorded on a GPU, each as a kernel of one warp in one or two blocks.

Thread 0 of block 0 issues the instruction. Each block then gives back its shared memory.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

TYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"),
    *("bfloat16", "float32_ftz", "tfloat32", "tfloat32_ftz"),
)
TYPES_IN_PTX = (*TYPES[:8], "float32_ftz", "float64", "bfloat16", "tfloat32", "tfloat32_ftz")
TENSOR_BYTES, SHARED_BYTES = 16384, 4096
UNKNOWN = -1
"""In place of the bytes that a barrier is to expect: the kernel then measures them."""

_ON_BARRIER = "mbarrier::complete_tx::bytes"
_KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 p_tensor, .param .u64 p_map, .param .u64 p_shared, .param .u64 p_counts)
{cluster}
{{
    .shared .align 1024 .b8 tile[{size}];
    .shared .align 128 .b8 draft[128];
    .shared .align 8 .b64 barrier;
    .reg .pred first, issues, p;
    .reg .b16 mask, o<3>;
    .reg .b32 t, i, s, d, bar, peer, peer_bar, n, v<4>;
    .reg .b64 g, map, own, counts, a, w<2>;
    ld.param.u64 g, [p_tensor]; ld.param.u64 map, [p_map];
    ld.param.u64 own, [p_shared]; ld.param.u64 counts, [p_counts];
    mov.u32 t, %tid.x; mov.u32 i, %ctaid.x; mov.u32 s, tile; mov.u32 d, draft; mov.u32 bar, barrier;
    setp.eq.u32 first, t, 0; setp.eq.and.u32 issues, i, 0, first;
    mad.wide.u32 own, i, {size}, own; mad.wide.u32 counts, i, 4, counts;
    shl.b32 i, t, 4;
fill:
    mad.wide.u32 a, i, 1, own; add.u32 n, s, i;
    ld.global.v4.b32 {{v0, v1, v2, v3}}, [a]; st.shared.v4.b32 [n], {{v0, v1, v2, v3}};
    add.u32 i, i, 512; setp.lt.u32 p, i, {size}; @p bra fill;
    @first mbarrier.init.shared.b64 [bar], 1;
    fence.proxy.async;
    {meet}
    {preparation}
    @!issues bra issued;
    {instruction}
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
issued:
    @!first bra done;
    ld.global.u32 n, [counts]; setp.ge.s32 p, n, 0; @p bra known;
    mov.u32 n, 32768; mbarrier.arrive.expect_tx.shared.b64 _, [bar], n;
    mov.u64 w0, %globaltimer; add.u64 w0, w0, 1000000;
pause:
    mov.u64 w1, %globaltimer; setp.lt.u64 p, w1, w0; @p bra pause;
count:
    mbarrier.complete_tx.relaxed.cta.shared.b64 [bar], 1; sub.u32 n, n, 1;
    mbarrier.test_wait.parity.shared.b64 p, [bar], 0; setp.ge.and.s32 p, n, 0, !p; @p bra count;
    st.global.u32 [counts], n;
    bra done;
known:
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], n;
wait:
    mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [bar], 0; @!p bra wait;
done:
    {meet}
    shl.b32 i, t, 4;
drain:
    mad.wide.u32 a, i, 1, own; add.u32 n, s, i;
    ld.shared.v4.b32 {{v0, v1, v2, v3}}, [n]; st.global.v4.b32 [a], {{v0, v1, v2, v3}};
    add.u32 i, i, 512; setp.lt.u32 p, i, {size}; @p bra drain;
    ret;
}}
"""
_ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [map], 128;"
_PEER = "mapa.shared::cluster.u32 peer, s, 1; mapa.shared::cluster.u32 peer_bar, bar, 1;"


@dataclass(frozen=True)
class Map:
    """With `corners`, it is an im2col map, whose box is the channels and the pixels."""

    type: str
    shape: tuple
    strides: tuple
    box: tuple
    steps: tuple = ()
    swizzle: int = 0
    interleave: int = 0
    nan: int = 0
    corners: tuple = ()

    @property
    def element_strides(self):
        return self.steps or (1,) * len(self.shape)

    def built_on_device(self, skew=0):
        lists = {
            "global_dim": self.shape,
            "global_stride": self.strides,
            "box_dim": self.box,
            "element_stride": self.steps,
        }
        choices = {
            "rank": len(self.shape) - 1,
            "elemtype": TYPES_IN_PTX.index(self.type),
            "interleave_layout": self.interleave,
            "swizzle_mode": self.swizzle,
            "fill_mode": self.nan,
        }
        edits = [("global_address", 64, "a"), *((name, 32, value) for name, value in choices.items())]
        for name, values in lists.items():
            bits = 64 if name == "global_stride" else 32
            edits += [(name, bits, f"{axis}, {value}") for axis, value in enumerate(values)]
        return "\n".join(
            [
                f"mad.lo.u32 n, t, 4, d; st.shared.b32 [n], 0; bar.warp.sync -1; add.u64 a, g, {skew};",
                *(f"@first tensormap.replace.tile.{n}.shared::cta.b1024.b{b} [d], {v};" for n, b, v in edits),
                "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                f" [map], [d], 128; {_ACQUIRE}",
            ]
        )


@dataclass(frozen=True)
class Case:
    instruction: str
    map: Map | None = None
    """What the host encodes."""
    preparation: str = ""
    blocks: int = 1
    numbers: str = field(default="")
    """The type of the numbers in both memories. Without one, every two bytes hold their own position."""

    @property
    def ptx(self):
        moved = f"""@issues tensormap.replace.tile.global_address.global.b1024.b64 [map], g;
            fence.proxy.tensormap::generic.release.gpu; {_ACQUIRE}"""
        return _KERNEL.format(
            size=SHARED_BYTES,
            cluster=".reqnctapercluster 2" * (self.blocks > 1),
            meet="barrier.cluster.arrive; barrier.cluster.wait;" if self.blocks > 1 else "bar.sync 0;",
            preparation=(moved if self.map else "") + self.preparation,
            instruction=self.instruction,
        )

    def memories(self):
        """The bytes of the tensor, and those of the blocks' shared memory."""
        size = TENSOR_BYTES + self.blocks * SHARED_BYTES
        data = _numbers(self.numbers, size) if self.numbers else np.arange(1, size // 2 + 1, dtype="<u2")
        return np.split(data.view(np.uint8), [TENSOR_BYTES])


def _numbers(name, size):
    """Scrambled bits, among which are many subnormal numbers, NaNs and ties."""
    words = np.arange(1, size // 4 + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    words = (words ^ words >> 15) * np.uint32(0x85EBCA6B)
    words ^= words >> 13
    kinds = words % 13
    words[kinds < 4] &= 0x807F83FF
    words[kinds == 4] |= 0x7F807C00 * ("64" not in name)
    words[kinds == 5] = words[kinds == 5] & 0xFFFFE000 | 0x1000
    words[kinds == 6] &= 0x80008000
    return words


def _at(start):
    return "[map, {" + ", ".join(map(str, start)) + "}]"


def load(start, offset=0, more="", last=""):
    opcode = f"cp.async.bulk.tensor.{len(start)}d.shared::cluster.global.{_ON_BARRIER}{more}"
    return f"{opcode} [s+{offset}], {_at(start)}, [bar]{last};"


def store(start, offset=0, more="", reduction=""):
    name = "cp.reduce.async" if reduction else "cp.async"
    opcode = f"{name}.bulk.tensor.{len(start)}d.global.shared::cta{reduction}{more}.bulk_group"
    return f"{opcode} {_at(start)}, [s+{offset}];"


def _size(name):
    return int(name.removesuffix("_ftz").lstrip("abcdefghijklmnopqrstuvwxyz")) // 8


def _matrix(name="uint16", row=32, rows=4, **options):
    """Its rows have one element over 192 bytes."""
    return Map(name, (192 // _size(name) + 1, 20), (256,), (row // _size(name), rows), **options)


def _both(name, map, start, offset=0):
    yield f"load {name}", Case(load(start, offset), map)
    yield f"store {name}", Case(store(start, offset), map)


def _tiled():
    for rank in range(1, 6):
        map = Map(
            "uint16", (20, 5, 4, 3, 3)[:rank], (48, 256, 1024, 4096)[: rank - 1], (16, 3, 2, 2, 2)[:rank]
        )
        yield from _both(f"{rank}D", map, (0, 1, 1, 0, 1)[:rank])
        yield from _both(f"{rank}D over the end", map, (8, 3, 3, 2, 2)[:rank])
        yield f"load {rank}D before the start", Case(load((-8, -1, -1, -1, -1)[:rank]), map)
        start = (8, 3, 1, 1, 0)[:rank]
        yield f"load {rank}D built", Case(load(start), None, map.built_on_device())
    yield from _both("wholly outside", _matrix(), (400, 2))
    yield from _both("far outside", _matrix(), (2**31 - 8, 2**31 - 2))
    for swizzle, offset in product((1, 2, 3), (0, 384)):
        for row in (16, 32, 48, 64, 128):
            if row <= 16 << swizzle and (offset == 0 or row == 16 << swizzle):
                map = _matrix(row=row, rows=18, swizzle=swizzle)
                yield from _both(f"swizzle {swizzle} of {row} bytes at {offset}", map, (48, 4), offset)
    yield from _both("rows of 48 bytes", _matrix(row=48), (0, 0))
    for name in TYPES:
        start = (176 // _size(name), 18)
        yield from _both(f"{name} over the end", _matrix(name), start)
        if "float" in name:
            yield f"load {name} with NaN", Case(load(start), _matrix(name, nan=1))
            yield f"load {name} numbers", Case(load((0, 0)), _matrix(name, 128), numbers=name)
            yield f"store {name} numbers", Case(store((0, 0)), _matrix(name, 128), numbers=name)
    for steps in ((1, 2), (1, 3), (2, 1), (2, 2)):
        yield from _both(f"element strides {steps}", _matrix(row=64, rows=7, steps=steps), (72, 15))
    yield "load strided before the start", Case(load((0, -3)), _matrix(rows=8, steps=(1, 2)))
    yield from _both("with a stride of 0", Map("uint16", (16, 4), (0,), (16, 1)), (0, 2))
    for name in ("float32_ftz", "float64", "bfloat16", "tfloat32"):
        built = _matrix(name, 64, 6, swizzle=2, nan=1, steps=(1, 2)).built_on_device()
        yield f"load {name} built", Case(load((160 // _size(name), 17)), None, built, numbers=name)
    hint = "createpolicy.fractional.L2::evict_first.b64 w0;"
    yield "load with a hint", Case(hint + load((0, 0), 0, ".L2::cache_hint", ", w0"), _matrix())
    yield "load to shared::cta", Case(load((0, 0)).replace("::cluster", "::cta"), _matrix())
    yield "prefetch", Case(f"cp.async.bulk.prefetch.tensor.2d.L2.global.tile {_at((0, 0))};", _matrix())
    for mask in (2, 3):
        instruction = f"mov.b16 mask, {mask};" + load((80, 18), 128, ".multicast::cluster", ", mask")
        yield f"load multicast {mask}", Case(instruction, _matrix(), blocks=2)


def _interleaved():
    for interleave, swizzle in ((1, 0), (1, 3), (2, 1)):
        name, options = f"interleave {interleave} swizzle {swizzle}", (swizzle, interleave)
        yield from _both(name, Map("uint32", (10, 5, 4), (512, 3072), (4, 3, 2), (), *options), (1, 1, 1))
        sizes = "uint16", (10, 5, 3, 2), (384, 2048, 6144)
        map = Map(*sizes, (8, 3, 2, 2), (), *options)
        yield from _both(f"{name} 4D over the end", map, (7, 3, 1, 0))
        yield f"load {name} 4D before the start", Case(load((-2, -1, 0, 0)), map)
        yield f"load {name} 4D beyond the channels", Case(load((0, 0, 3, 0)), map)
        yield from _both(f"{name} strided", Map(*sizes, (8, 3, 3, 2), (1, 2, 2, 1), *options), (1, 1, 0, 0))
        yield from _both(
            f"{name} strided rows", Map(*sizes, (8, 2, 1, 1), (3, 1, 1, 1), *options), (5, 1, 0, 0)
        )
        map = Map("uint64", (3, 3, 3, 3, 2), (96, 320, 1024, 4096), (2, 2, 2, 2, 2), (), *options)
        yield from _both(f"{name} 5D", map, (1, 0, 1, 1, 0))
    yield (
        "load interleaved rows of 6 bytes",
        Case(load((0, 0, 0)), Map("uint16", (8, 4, 4), (128, 512), (3, 1, 1), interleave=1)),
    )


def _columns(rank, lower, upper, pixels=24, **options):
    shape, strides = (20, 5, 4, 3)[: rank - 1], (48, 256, 1024, 4096)[: rank - 1]
    corners = (lower[: rank - 2], upper[: rank - 2])
    return Map("uint16", (*shape, 3), strides, (16, pixels), corners=corners, **options)


def _im2col():
    def gather(start, offsets):
        moves = "".join(f"mov.b16 o{axis}, {offset};" for axis, offset in enumerate(offsets))
        names = ", ".join(f"o{axis}" for axis in range(len(offsets)))
        return moves + load(start, 0, ".im2col", f", {{{names}}}")

    for rank in (3, 4, 5):
        inner, padded = rank - 2, _columns(rank, (-1, -2, -1), (-1, 0, -2), 100)
        plain = _columns(rank, (0, 0, 0), (0, 0, 0))
        yield f"im2col {rank}D", Case(gather((0, *(2, 1, 1)[:inner], 0), (0,) * inner), plain)
        yield f"im2col {rank}D padded", Case(gather((8, *(-1, 0, -1)[:inner], 1), (2, 1, 1)[:inner]), padded)
        strided = _columns(rank, (-1, -1, 0), (0, -1, 0), 40, steps=(1, *(2, 3, 2)[:inner], 1), swizzle=1)
        yield f"im2col {rank}D strided", Case(gather((0, *(1, -1, 0)[:inner], 0), (1, 0, 1)[:inner]), strided)
        start = (8, *(2, 1, 1)[:inner], 1)
        yield f"im2col {rank}D store", Case(store(start, 0, ".im2col_no_offs"), plain)
    plain, inset = _columns(4, (0, 0), (0, 0)), _columns(4, (1, 1), (-1, 0))
    yield "im2col reduction", Case(store((0, 1, 1, 0), 0, ".im2col_no_offs", ".add"), Map(
        "uint32", (8, 5, 4, 3), plain.strides, (8, 24), corners=plain.corners
    ))  # fmt: skip
    yield "im2col store inset", Case(store((0, 1, 1, 0), 0, ".im2col_no_offs"), inset)
    yield (
        "im2col store padded",
        Case(store((0, 1, 1, 0), 0, ".im2col_no_offs"), _columns(4, (-1, -1), (1, 1))),
    )
    for name, corners in {"before": ((-1, 0), (0, 0)), "after": ((0, 0), (0, 1))}.items():
        map = _columns(4, *corners)
        yield f"im2col store padded {name}", Case(store((0, 1, 1, 0), 0, ".im2col_no_offs"), map)
    for name, corners in {"too far": ((-129, 0), (0, 0)), "crossed": ((3, 0), (-2, 0))}.items():
        yield f"im2col with corners {name}", Case(gather((0, 3, 0, 0), (0, 0)), _columns(4, *corners))
    yield "im2col from before its corner", Case(gather((0, 0, 0, 0), (0, 0)), inset)
    yield "im2col from beyond its corner", Case(gather((0, 4, 1, 0), (0, 0)), inset)
    yield (
        "im2col off its stride",
        Case(gather((0, 1, 1, 0), (0, 0)), _columns(4, (0, 0), (0, 0), steps=(1, 2, 2, 1))),
    )
    yield "im2col strided images", Case(gather((0, 0, 0), (0,)), _columns(3, (0,), (0,), steps=(1, 1, 2)))
    yield "im2col before the first image", Case(gather((-8, 0, -1), (0,)), _columns(3, (0,), (0,)))
    yield "im2col with a large offset", Case(gather((0, 0, 0, 0), (257, 0)), plain)
    yield (
        "im2col with a tiled map",
        Case(gather((0, 0, 0), (0,)), Map("uint16", (16, 4, 4), (32, 128), (16, 2, 2))),
    )
    yield "load with an im2col map", Case(load((0, 0, 0, 0)), plain)


def _reductions():
    words = ("uint32", "int32", "uint64", "int64")
    ordered = (*words, "float16", "bfloat16")
    for operation, names in {
        "add": TYPES,
        "min": (*ordered, "float32"),
        "max": ordered,
        "inc": ("uint32", "int32"),
        "dec": ("uint32",),
        "and": (*words, "uint16", "float32"),
        "or": ("uint32", "uint64"),
        "xor": ("uint32", "uint64"),
    }.items():
        for name in names:
            instruction = store((80 // _size(name), 16), reduction=f".{operation}")
            yield (
                f"reduce {operation} {name}",
                Case(instruction, _matrix(name, 128, 6, swizzle=3), numbers=name),
            )
    integers = [
        *(f"{name}.{word}" for name in ("add", "min", "max") for word in ("u32", "s32")),
        *("add.u64", "inc.u32", "dec.u32", "and.b32", "or.b32", "xor.b32"),
    ]
    for form in (
        *integers,
        *("min.s64", "max.u64", "xor.b64", "add.f32", "add.f64", "add.noftz.f16", "add.noftz.bf16"),
        *("min.f16", "max.bf16"),
    ):
        instruction = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{form} [g+32], [s+16], 512;"
        yield f"bulk {form}", Case(instruction, numbers=form)
    for form in integers:
        opcode = f"cp.reduce.async.bulk.shared::cluster.shared::cta.{_ON_BARRIER}.{form}"
        yield f"peer {form}", Case(f"{opcode} [peer+32], [s+16], 64, [peer_bar];", None, _PEER, 2, form)
        opcode = f"red.async.relaxed.cluster.shared::cluster.{_ON_BARRIER}.{form}"
        yield f"red.async {form}", Case(f"{opcode} [peer+8], 123456789, [peer_bar];", None, _PEER, 2, form)


def _bulk(target=0, source=0, size=64, more="", last=""):
    opcode = f"cp.async.bulk.shared::cluster.global.{_ON_BARRIER}{more}"
    return f"mov.b32 n, {size}; mov.b16 mask, 3; {opcode} [s+{target}], [g+{source}], n, [bar]{last};"


def _untiled():
    yield "bulk load", Case(_bulk(16, 48, 208))
    yield "bulk load of nothing", Case(_bulk(size=0))
    yield "bulk multicast", Case(_bulk(16, 48, 208, ".multicast::cluster", ", mask"), blocks=2)
    yield "bulk store", Case("cp.async.bulk.global.shared::cta.bulk_group [g+48], [s+16], 208;")
    yield "bulk prefetch", Case("cp.async.bulk.prefetch.L2.global [g+48], 208;")
    opcode = f"cp.async.bulk.shared::cluster.shared::cta.{_ON_BARRIER}"
    yield "bulk to a peer", Case(f"{opcode} [peer+48], [s+16], 208, [peer_bar];", None, _PEER, 2)
    values = "mov.b32 v0, 7; mov.b32 v1, 8; mov.b64 w0, -9; mov.b64 w1, 10;"
    for form, value in {"b32": "v0", "b64": "w0", "v4.b32": "{v0, v1, v1, v0}", "v2.b64": "{w0, w1}"}.items():
        instruction = f"st.async.weak.shared::cluster.{_ON_BARRIER}.{form} [peer+16], {value}, [peer_bar];"
        yield f"st.async {form}", Case(values + instruction, None, _PEER, 2)
    generic = "cvt.u64.u32 w0, peer; cvt.u64.u32 w1, peer_bar; cvta.shared::cluster.u64 w0, w0;"
    generic += f"cvta.shared::cluster.u64 w1, w1; st.async.{_ON_BARRIER}.b32 [w0+4], 5, [w1];"
    yield "st.async generic", Case(generic, None, _PEER, 2)


def _mistakes():
    yield "bulk load of 24 bytes", Case(_bulk(size=24))
    yield "bulk load to 8", Case(_bulk(target=8))
    yield "bulk load from 8", Case(_bulk(source=8))
    yield "load to 64", Case(load((0, 0), 64), _matrix())
    yield "store from 16", Case(store((0, 0), 16), _matrix())
    yield from _both("from column 3", _matrix(), (3, 0))
    yield "store before the first row", Case(store((0, -1)), _matrix())
    yield "store before the first column", Case(store((-8, 0)), _matrix())
    yield "load with too few coordinates", Case(load((0,)), _matrix())
    yield "load with too many coordinates", Case(load((0, 1, 0)), _matrix())
    yield "load with no map", Case(load((0,)))
    yield (
        "load with a map in shared memory",
        Case(
            "cvt.u64.u32 map, d; cvta.shared.u64 map, map;" + load((0, 0)), None, _matrix().built_on_device()
        ),
    )
    yield (
        "multicast beyond the cluster",
        Case(_bulk(more=".multicast::cluster", last=", mask").replace("mask, 3", "mask, 7"), blocks=2),
    )
    for name, map in {
        "rows of 24 bytes": _matrix(row=24),
        "rows longer than the swizzle": _matrix(row=64, swizzle=1),
        "257 rows": Map("uint8", (16, 20), (256,), (16, 257)),
        "no rows": _matrix(rows=0),
        "an element stride of 9": _matrix(rows=18, steps=(1, 9)),
        "a stride of 200": Map("uint16", (64, 20), (200,), (16, 4)),
        "a negative stride": Map("uint16", (64, 20), (-256,), (16, 1)),
        "2^31 rows": Map("uint16", (64, 2**31), (256,), (16, 4)),
        "over 2^31 rows": Map("uint16", (64, 2**31 + 8), (256,), (16, 4)),
        "an empty tensor": Map("uint16", (64, 0), (256,), (16, 4)),
        "NaN for integers": _matrix(nan=1),
    }.items():
        yield f"built with {name}", Case(load((0, 0)), None, map.built_on_device())
    yield "built at 8", Case(load((0, 0)), None, _matrix().built_on_device(skew=8))


def cases():
    families = (_tiled, _interleaved, _im2col, _reductions, _untiled, _mistakes)
    return {name: case for family in families for name, case in family()}
