"""Candidates for every scalar and packed instruction. The recording keeps those that ptxas accepts."""

import re

from tests.emulator.isa.cases import Case, braced, registers, spellings

INTEGER = "{s16,u16,s32,u32,s64,u64}"
WORD = "{s32,u32,s64,u64}"
SIGN = "{s32,u32}"
FLOAT = "{f32,f64,f16,f16x2,bf16,bf16x2}"
ROUND = "{,.rn,.rz,.rm,.rp}"
ANY_INTEGER = "{s8,u8,s16,u16,s32,u32,s64,u64}"
ANY_FLOAT = "{f16,bf16,f32,f64}"
ORDER = "{eq,ne,lt,le,gt,ge}"
UNORDERED = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"

# Patterns of opcodes, with the kinds of their results and sources.
# T stands for the opcode's last type, F for its first, and W for the last at twice the width.
FORMS = {
    "{add,sub,min,max}{,.sat,.relu}.{s16,u16,s32,u32,s64,u64,s16x2,u16x2}": "T = T T",
    f"{{mul,mul24}}.{{lo,hi}}.{INTEGER}": "T = T T",
    f"{{mad,mad24}}.{{lo,hi}}{{,.sat}}.{INTEGER}": "T = T T T",
    "mul.wide.{s16,u16,s32,u32}": "W = T T",
    "mad.wide.{s16,u16,s32,u32}": "W = T T W",
    f"{{div,rem}}.{INTEGER}": "T = T T",
    f"sad.{INTEGER}": "T = T T T",
    "{abs,neg}.{s16,s32,s64}": "T = T",
    f"{{dp4a,dp2a.lo,dp2a.hi}}.{SIGN}.{SIGN}": "u32 = u32 u32 u32",
    "{popc,clz}.{b32,b64}": "u32 = T",
    f"bfind{{,.shiftamt}}.{WORD}": "u32 = T",
    "brev.{b32,b64}": "T = T",
    "fns.b32": "u32 = u32 u32:32 s32:count",
    f"bfe.{WORD}": "T = T u32:count u32:count",
    "bfi.{b32,b64}": "T = T T u32:count u32:count",
    f"szext.{{clamp,wrap}}.{SIGN}": "T = T u32:count",
    "bmsk.{clamp,wrap}.b32": "T = u32:count u32:count",
    "{and,or,xor}.{pred,b16,b32,b64}": "T = T T",
    "{not,cnot,mov}.{pred,b16,b32,b64,f32,f64}": "T = T",
    "{shl,shr}.{b16,b32,b64,s16,u16,s32,u32,s64,u64}": "T = T u32:count",
    "shf.{l,r}.{clamp,wrap}.b32": "T = T T u32:count",
    "prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}": "T = u32:any u32:any u32:any",
    "selp.{b16,s32,u64,f32,f64}": "T = T T pred",
    "slct{,.ftz}.{b16,s32,u64,f32,f64}.{s32,f32}": "F = F F T",
    f"{{add,sub,mul,div}}{ROUND}{{,.ftz}}{{,.sat}}.{FLOAT}": "T = T T",
    "{fma,mad}.{rn,rz,rm,rp}{,.ftz}{,.sat}.{f32,f64}": "T = T T T",
    "fma.rn{,.ftz}{,.sat,.relu}.{f16,f16x2,bf16,bf16x2}": "T = T T T",
    "div.{approx,full}{,.ftz}.f32": "T = T T",
    "{rcp,sqrt}.{rn,rz,rm,rp}{,.ftz}.{f32,f64}": "T = T",
    f"{{rcp,sqrt,rsqrt,sin,cos,lg2,ex2,tanh}}.approx{{,.ftz}}.{FLOAT}": "T = T",
    f"{{abs,neg}}{{,.ftz}}.{FLOAT}": "T = T",
    f"{{min,max}}{{,.ftz}}{{,.NaN}}{{,.xorsign.abs}}.{FLOAT}": "T = T T",
    "copysign.{f32,f64}": "T = T T",
    "testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}": "pred = T",
    "setp.{eq,ne,lt,le,gt,ge,lo,ls,hi,hs}.{b16,b32,b64,s16,u16,s32,u32,s64,u64}": "pred = T T",
    f"setp.{UNORDERED}{{,.ftz}}.{{f32,f64,f16,bf16}}": "pred = T T",
    f"setp.{UNORDERED}{{,.ftz}}.{{f16x2,bf16x2}}": "pred pred = T T",
    "setp.{lt,gtu}.{and,or,xor}.{s32,u64,f32,f64,f16x2}": "pred pred = T T pred",
    "set.{lt,neu}{,.ftz}.{u16,s16,u32,s32,f32,f16,bf16,f16x2,bf16x2}"
    ".{s16,u32,s64,f32,f64,f16,bf16,f16x2,bf16x2}": "F = T T",
    "set.ge.{and,or,xor}.{u32,f32,f16x2}.{s32,f32,f16x2}": "F = T T pred",
    f"cvt{{,.sat}}.{ANY_INTEGER}.{ANY_INTEGER}": "F = T",
    f"cvt.{{rn,rz,rm,rp}}.{ANY_FLOAT}.{ANY_INTEGER}": "F = T",
    f"cvt.rn{{.ftz,.sat}}.{ANY_FLOAT}.{{s32,u64}}": "F = T",
    f"cvt.{{rni,rzi,rmi,rpi}}.{ANY_INTEGER}.{ANY_FLOAT}": "F = T",
    f"cvt.{{rmi,rpi}}{{.ftz,.sat}}.{{u8,s32,u64}}.{ANY_FLOAT}": "F = T",
    f"cvt{{,.rn,.rz,.rm,.rp,.rni,.rzi,.rmi,.rpi}}{{,.ftz}}{{,.sat}}.{ANY_FLOAT}.{ANY_FLOAT}": "F = T",
    "cvt.{rn,rz,rna}{,.relu}{,.satfinite}.{f16,bf16,tf32}.f32": "F = T",
    "cvt.{rn,rz}{,.relu}{,.satfinite}.{f16x2,bf16x2,e4m3x2,e5m2x2}.f32": "F = T T",
    "cvt.rn{,.relu}{.satfinite.e4m3x2.f16x2,.satfinite.e5m2x2.f16x2,.f16x2.e4m3x2,.f16x2.e5m2x2}": "F = T",
    "cvt.pack.sat.{u16,s16}.s32": "u32 = s32 s32",
    "cvt.pack.sat.{u8,s8,u4,s4,u2,s2}.s32.b32": "u32 = s32 s32 u32",
    f"v{{add,sub,absdiff,min,max}}.{SIGN}.{{s32.s32,u32.u32,s32.u32}}{{,.sat}}": "u32 = u32 u32",
    "v{add,absdiff}.{s32.s32.s32,u32.u32.u32}{,.sat}.add": "u32 = u32 u32 u32",
    "v{add,sub,avrg,absdiff,min,max}{2,4}.{s32.s32.s32,u32.u32.u32,u32.s32.u32}"
    "{,.sat,.add}": "u32 = u32 u32 u32",
    "{vshl,vshr}.{s32.s32,u32.u32,s32.u32}.u32.{clamp,wrap}": "u32 = u32 u32:count",
    "vshr.{s32.u32,u32.s32}.u32.sat.clamp": "u32 = u32 u32:count",
    "{vshl,vshr}.{s32.s32,u32.u32}.u32.{clamp,wrap}.add": "u32 = u32 u32:count u32",
    f"vset.{{s32.s32,s32.u32}}.{ORDER}": "u32 = u32 u32",
    f"vset{{2,4}}.{{s32.s32,u32.u32}}.{ORDER}{{,.add}}": "u32 = u32 u32 u32",
}

_TYPE = re.compile(r"pred|([subf]|bf|tf)\d+(x2)?|e\dm\dx2")


def _kinds(opcode, text):
    types = [part for part in opcode.split(".") if _TYPE.fullmatch(part)]
    doubled = types[-1].replace("32", "64").replace("16", "32")
    return tuple({"T": types[-1], "F": types[0], "W": doubled}.get(kind, kind) for kind in text.split())


def single_instructions():
    for pattern, signature in FORMS.items():
        for opcode in spellings(pattern):
            results, sources = (_kinds(opcode, side) for side in signature.split("="))
            body = f"{opcode} {'|'.join(registers('d', results))}, {', '.join(registers('s', sources))};"
            yield Case(opcode, body, results, sources)


def _carry_chains():
    for word in spellings(WORD):
        for first in ("add.cc", "sub.cc", "mad.lo.cc", "mad.hi.cc"):
            for second in spellings("{addc,subc,madc.lo,madc.hi}.cc"):
                if ("sub" in first) != ("sub" in second) and word != "u32":
                    continue
                body = f"""
                    {first}.{word} %d0, %s0, %s1{", %s2" * ("mad" in first)};
                    {second}.{word} %d1, %s2, %s3{", %s0" * ("mad" in second)};
                    {second.removesuffix(".cc")}.{word} %d2, %s1, 0{", 0" * ("mad" in second)};"""
                yield Case(f"{first}.{word} then {second}", body, (word,) * 3, (word,) * 4)


def _special_operands():
    for table in (0x00, 0x1E, 0x80, 0x96, 0xCA, 0xE8, 0xFE):
        yield Case(f"lop3.b32 {table}", f"lop3.b32 %d0, %s0, %s1, %s2, {table};", ("b32",), ("b32",) * 3)
    for opcode in spellings("lop3.{and,or}.b32"):
        body = f"{opcode} %d0|%d1, %s0, %s1, %s2, 0x80, %s3;"
        yield Case(opcode, body, ("b32", "pred"), ("b32", "b32", "b32", "pred"))
    for whole, parts in (("b32", ("b16",) * 2), ("b64", ("b32",) * 2), ("b64", ("b16",) * 4)):
        name = f"mov.{whole} of {len(parts)}"
        yield Case(f"{name} packed", f"mov.{whole} %d0, {braced(registers('s', parts))};", (whole,), parts)
        yield Case(f"{name} unpacked", f"mov.{whole} {braced(registers('d', parts))}, %s0;", parts, (whole,))
    yield Case("mov.v2.b32", "mov.v2.b32 {%d0, %d1}, {%s1, %s0};", ("b32",) * 2, ("b32",) * 2)
    for opcode in spellings("cvt.{s8,u8,s16,u16}.s32") + spellings("cvt.s32.{s8,u8,s16}"):
        yield Case(f"{opcode} in wide registers", f"{opcode} %d0, %s0;", ("b64",), ("b64",))
    body = "setp.lt.and.s32 %d0|%d1, %s0, %s1, !%s2;"
    yield Case("setp with a negated source", body, ("pred", "pred"), ("s32", "s32", "pred"))
    for opcode in spellings("{add,mul,min}.f32"):
        yield Case(f"{opcode} with a literal", f"{opcode} %d0, %s0, 0f3FC00000;", ("f32",), ("f32",))


def _underflows():
    """Results within a few steps of the smallest normal number, where it matters when a GPU flushes."""
    for opcode in spellings("{mul,div,fma}.{rn,rz,rm,rp}{,.ftz}.{f32,f16}"):
        name, fused = opcode[-3:], opcode.startswith("fma")
        body = f"{opcode} %d0, %s0, %s1{', %s2' * fused};"
        sources = (f"{name}:tiny", f"{name}:one", f"{name}:whole")
        yield Case(f"{opcode} near underflow", body, (name,), sources, 16)
    for opcode in spellings("cvt.{rn,rz,rm,rp}{,.ftz}.f32.f64"):
        yield Case(f"{opcode} near underflow", f"{opcode} %d0, %s0;", ("f32",), ("f64:underflow",), 4)


def cases():
    yield from single_instructions()
    yield from _carry_chains()
    yield from _special_operands()
    yield from _underflows()
