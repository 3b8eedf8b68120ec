"""Candidates for the matrix instructions."""

import re

from tests.emulator.isa.cases import Case, braced, registers, spellings
from tests.emulator.isa.samples import FLOATS, width

_TILE = ("b64:any",) * 8
_WMMA_SHAPES = "{m16n16k16,m32n8k16,m8n32k16}"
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
    return matrices * rows * columns * width(name) // (32 * max(width(name), 32))


def _kinds(opcode, role, name, spread):
    if name in FLOATS:
        kind = f"{name}x{max(32 // width(name), 1)}:{spread}"
    else:
        kind = "s32" if role == "c" else "b32:any"
    return (kind,) * _register_count(opcode, role, name)


def _products():
    """Sums of whole numbers are exact, so they must match to the bit. Others show the precision."""
    for opcode in (opcode for pattern in _PRODUCTS for opcode in spellings(pattern)):
        types = re.findall(r"\.((?:[subf]|bf|tf)\d+|e\dm\d)\b", opcode)
        d, a, b, c = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
        for spread in {"s32": ["whole"], "f64": ["unit"]}.get(d, ["whole", "unit"]):
            results, sources, groups = _kinds(opcode, "c", d, spread), (), []
            for role, name in zip("abc", (a, b, c), strict=True):
                kinds = _kinds(opcode, role, name, spread)
                groups.append(braced(registers("s", kinds, len(sources))))
                sources += kinds
            body = f"{opcode} {braced(registers('d', results))}, {', '.join(groups)};"
            yield Case(f"{opcode} of {spread} numbers", body, results, sources, 1)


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
    for family in (_products, _fragments, _rows):
        yield from family()
