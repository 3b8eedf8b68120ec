"""Candidates for the matrix instructions."""

import re

from tests.emulator.isa.cases import Case, braced, registers, spellings
from tests.emulator.isa.samples import FLOATS, width

_TILE = ("b64:any",) * 8
_WMMA_SHAPES = "{m16n16k16,m32n8k16,m8n32k16}"
_SPARSE = "mma.{sp,sp::ordered_metadata}.sync.aligned"
_OWN_PART = "mad.lo.u32 %r0, %lane, 64, %shared; mad.wide.u32 %w0, %lane, 64, %global;"
_PLACES = {".shared": ("%shared", "%r0"), ".global": ("%global", "%w0"), "": ("%global", "%w0")}

_PRODUCTS = (
    "mma.sync.aligned.m8n8k4.{row,col}.{row,col}.{f16.f16.f16.f16,f32.f16.f16.f16,f32.f16.f16.f32}",
    "mma.sync.aligned.m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}",
    "mma.sync.aligned.m16n8k{4,8}.row.col.f32.tf32.tf32.f32",
    "mma.sync.aligned.{m8n8k4,m16n8k4,m16n8k8,m16n8k16}.row.col.f64.f64.f64.f64",
    "mma.sync.aligned.m8n8k4.row.col.{rz,rm,rp}.f64.f64.f64.f64",
    "mma.sync.aligned.m16n8k{16,32}.row.col.{f32.e4m3.e4m3.f32,f32.e5m2.e4m3.f32,f16.e4m3.e5m2.f16}",
    "mma.sync.aligned.{m8n8k16,m16n8k16,m16n8k32}.row.col{,.satfinite}.s32.{s8.s8,u8.s8}.s32",
    "mma.sync.aligned.{m8n8k32,m16n8k32,m16n8k64}.row.col.{s32.s4.u4,satfinite.s32.u4.s4}.s32",
    "mma.sync.aligned.{m8n8k128,m16n8k128,m16n8k256}.row.col.s32.b1.b1.s32.{and,xor}.popc",
    f"wmma.mma.sync.aligned.{{row.col,col.row}}.{_WMMA_SHAPES}.{{f32.f32,f32.bf16.bf16.f32,s32.s8.s8.s32}}",
    f"wmma.mma.sync.aligned.row.row.{_WMMA_SHAPES}.{{f16.f16,f32.f16,f16.f32,s32.u8.u8.s32.satfinite}}",
    "wmma.mma.sync.aligned.{row.col,col.row}.{m16n16k8.f32.tf32.tf32.f32,m8n8k4.f64.f64.f64.f64}",
    "wmma.mma.sync.aligned.row.col.m8n8k32.s32.{s4.s4,u4.u4}.s32",
    "wmma.mma.{and,xor}.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32",
    f"{_SPARSE}.m16n8k{{16,32}}.row.col.{{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}}",
    f"{_SPARSE}.m16n8k{{8,16}}.row.col.f32.tf32.tf32.f32",
    f"{_SPARSE}.m16n8k64.row.col.f32.e4m3.e5m2.f32",
    f"{_SPARSE}.m16n8k{{32,64}}.row.col.{{s32.s8.u8,satfinite.s32.u8.s8}}.s32",
    f"{_SPARSE}.m16n8k{{64,128}}.row.col.s32.s4.u4.s32",
)
_FRAGMENTS = (
    f"{{a,b}}.{_WMMA_SHAPES}.{{f16,bf16,s8}}",
    f"c.{_WMMA_SHAPES}.{{f16,f32,s32}}",
    "{a,b}.{m16n16k8.tf32,m8n8k4.f64,m8n8k32.u4,m8n8k128.b1}",
    "c.{m16n16k8.f32,m8n8k4.f64,m8n8k32.s32,m8n8k128.s32}",
)


def _extents(opcode, role):
    m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", opcode).groups())
    return {"a": (m, k), "b": (k, n), "c": (m, n)}[role]


def _register_count(opcode, role, name):
    rows, columns = _extents(opcode, role)
    if opcode.startswith("wmma") and name == "f16" and role != "c":
        return 8
    matrices = 4 if "m8n8k4" in opcode and "f16" in opcode else 1
    rows //= 2 if ".sp" in opcode and role == "a" else 1
    return matrices * rows * columns * width(name) // (32 * max(width(name), 32))


def kind_of(role, name, spread, bits=32):
    if name in FLOATS:
        return f"{name}x{max(bits // width(name), 1)}:{spread}"
    return "s32" if role == "c" else f"b{bits}:any"


def spreads(a, d):
    """By name, the ranges of the factors and of the accumulators.

    Whole numbers test the layouts, since their sums are exact. The others test how terms are cut off.
    """
    if d in ("s32", "f64"):
        return {"whole": ("whole",) * 2} if d == "s32" else {"unit": ("unit",) * 2}
    faint, huge = ("2^-66", "2^66") if a in ("bf16", "tf32") else ("2^-4" if a == "e4m3" else "2^-8", "2^8")
    return {
        **{name: (name, name) for name in ("whole", "unit", "spiked")},
        "ragged": ("2^4", "2^4"),
        "faint": (faint, "2^-18" if d == "f16" else "2^-140"),
        "huge": (huge, "2^15" if d == "f16" else "2^127"),
    }


def metadata_kind(opcode):
    return "b4x8:" + ("paired" if "tf32" in opcode else "unordered" if "mma.sp." in opcode else "ordered")


def _products():
    for index, opcode in enumerate(opcode for pattern in _PRODUCTS for opcode in spellings(pattern)):
        types = re.findall(r"\.((?:[subf]|bf|tf)\d+|e\dm\d)\b", opcode)
        d, a, b, c = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
        results = (kind_of("c", d, "any"),) * _register_count(opcode, "c", d)
        for label, (factors, sums) in spreads(a, d).items():
            sources, operands = (), [braced(registers("d", results))]
            for role, name, spread in zip("abc", (a, b, c), (factors, factors, sums), strict=True):
                kinds = (kind_of(role, name, spread),) * _register_count(opcode, role, name)
                operands.append(braced(registers("s", kinds, len(sources))))
                sources += kinds
            if ".sp" in opcode:
                givers = _register_count(opcode, "a", a) // (1 + (a in FLOATS and width(a) > 8))
                operands += [f"%s{len(sources)}", str(index % (4 // givers))]
                sources += (metadata_kind(opcode),)
            yield Case(
                f"{opcode} of {label} numbers", f"{opcode} {', '.join(operands)};", results, sources, 1
            )


def _ties():
    """Half of the least f16, and a product that tips it upwards unless it is cut off."""
    opcode = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16"
    body = "shr.u32 %r1, %lane, 2; shl.b32 %r1, 0x10000, %r1; and.b32 %r2, %lane, 3; setp.eq.u32 %p0, %r2, 0;"
    body += "or.b32 %r2, %r1, 0xC00; or.b32 %r3, %r1, 0x800; selp.b32 %r2, %r2, 0, %p0; mov.b32 %r4, 0;"
    body += f"{opcode} {{%d0, %d1}}, {{%r2, %r4}}, {{%r3}}, {{%r4, %r4}};"
    yield Case(f"{opcode} of ties", body, ("f16x2",) * 2, ("b32",), 1)


def _fill(space):
    stores = (f"st{space}.b64 [{_PLACES[space][1]}+{8 * index}], %s{index};" for index in range(len(_TILE)))
    return f"{_OWN_PART} {' '.join(stores)} bar.sync 0;"


def _read(space):
    loads = (f"ld{space}.b64 %d{index}, [{_PLACES[space][1]}+{8 * index}];" for index in range(len(_TILE)))
    return f"bar.sync 0; {' '.join(loads)}"


def _clear(space):
    return re.sub(r"%s\d", "0", _fill(space))


def _fragments():
    forms = [
        (form, layout) for pattern in _FRAGMENTS for form in spellings(pattern) for layout in ("row", "col")
    ]
    for index, (form, layout) in enumerate(forms):
        role, shape, name = form.split(".")
        space = list(_PLACES)[index % len(_PLACES)]
        tail = f"sync.aligned.{layout}.{shape}{space}.{name}"
        kinds = (f"b{max(width(name), 32)}:any",) * _register_count(f"wmma.{shape}", role, name)
        length = _extents(shape, role)[layout == "row"]
        padded = f"mov.u32 %r1, {length + max(128 // width(name), 8)};"
        for label, stride in (("packed", ""), ("padded", ", %r1")):
            opcode, at = f"wmma.load.{role}.{tail}", _PLACES[space][0]
            body = f"{_fill(space)} {padded} {opcode} {braced(registers('d', kinds))}, [{at}]{stride};"
            yield Case(f"{opcode} {label}", body, kinds, _TILE, 1)
            if role == "c":
                opcode = f"wmma.store.d.{tail}"
                body = f"{_clear(space)} {padded} {opcode} [{at}], {braced(registers('s', kinds))}{stride};"
                yield Case(f"{opcode} {label}", body + _read(space), _TILE, kinds, 1)


def _rows():
    scattered = "mul.lo.u32 %r1, %lane, 37; and.b32 %r1, %r1, 127; mad.lo.u32 %r1, %r1, 16, %shared;"
    scattered += "cvt.u64.u32 %w1, %r1; cvta.shared.u64 %w1, %w1;"
    for form in spellings("sync.aligned.m8n8.{x1,x2,x4}{,.trans}{.shared,}.b16"):
        kinds, at = ("b32:any",) * int(form.partition(".x")[2][0]), "%r1" if "shared" in form else "%w1"
        body = f"{_fill('.shared')} {scattered} ldmatrix.{form} {braced(registers('d', kinds))}, [{at}];"
        yield Case(f"ldmatrix.{form}", body, kinds, _TILE, 1)
        body = f"{_clear('.shared')} {scattered} stmatrix.{form} [{at}], {braced(registers('s', kinds))};"
        yield Case(f"stmatrix.{form}", body + _read(".shared"), _TILE, kinds, 1)
    opcode = "movmatrix.sync.aligned.m8n8.trans.b16"
    yield Case(opcode, f"{opcode} %d0, %s0;", ("b32",), ("b32:any",), 1)


def cases():
    for family in (_products, _ties, _fragments, _rows):
        yield from family()
