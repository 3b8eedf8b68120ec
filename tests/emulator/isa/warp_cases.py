"""Candidates for the instructions that involve other lanes, or memory."""

from tests.emulator.isa.cases import Case, braced, registers, spellings
from tests.emulator.isa.samples import width

# Each half of the warp, or each third lane, on its own.
_MASKS = {
    "all": "mov.u32 %r7, -1;",
    "halves": "and.b32 %r7, %lane, 16; shl.b32 %r7, 0xffff, %r7;",
    "thirds": "rem.u32 %r7, %lane, 3; shl.b32 %r7, 0x49249249, %r7;",
}
_OWN_SLOT = """
    mad.lo.u32 %r0, %lane, 16, %shared; mad.wide.u32 %w0, %lane, 16, %global;
    cvt.u64.u32 %w1, %r0; cvta.shared.u64 %w1, %w1;"""
_PLACES = {
    "shared": (".shared", "%r0"),
    "global": (".global", "%w0"),
    "generic shared": ("", "%w1"),
    "generic global": ("", "%w0"),
}


def _shuffles():
    for opcode in spellings("shfl.sync.{up,down,bfly,idx}.b32"):
        body = f"{opcode} %d0|%d1, %s0, %s1, %s2, -1;"
        yield Case(f"{opcode} with any clamp", body, ("b32", "pred"), ("b32:any", "u32:count", "u32:any"), 8)
        for size in (1, 2, 8, 16, 32):
            clamp = 32 - size << 8 | (0 if ".up" in opcode else 31)
            body = f"{opcode} %d0|%d1, %s0, %s1, {clamp}, -1; {opcode} %d2, %s0, 3, {clamp}, -1;"
            yield Case(f"{opcode} in {size}", body, ("b32", "pred", "b32"), ("b32:any", "u32:count"), 2)
        clamp = 0x1000 if ".up" in opcode else 0x101F
        body = f"{_MASKS['halves']} mov.b32 %d0, %s0; {opcode} %d0, %d0, %s1, {clamp}, %r7;"
        yield Case(f"{opcode} in place by halves", body, ("b32",), ("b32:any", "u32:16"), 2)


def _collectives():
    for name, mask in _MASKS.items():
        for opcode in spellings("vote.sync.{all.pred,any.pred,uni.pred,ballot.b32}"):
            kind = opcode.rpartition(".")[2]
            body = f"{mask} setp.eq.u32 %p0, %s0, 0; {opcode} %d0, %p0, %r7; {opcode} %d1, !%p0, %r7;"
            yield Case(f"{opcode} by {name}", body, (kind, kind), ("u32:32",), 8)
        for word in ("b32", "b64"):
            rare = f"{mask} shr.{word} %s0, %s0, 4; shl.{word} %s0, %s0, {width(word) - 2};"
            body = f"{rare} match.any.sync.{word} %d0, %s0, %r7;"
            yield Case(f"match.any.sync.{word} by {name}", body, ("b32",), (f"{word}:64",), 8)
            body = f"{rare} match.all.sync.{word} %d0|%d1, %s0, %r7;"
            yield Case(f"match.all.sync.{word} by {name}", body, ("b32", "pred"), (f"{word}:17",), 8)
        for opcode in spellings("redux.sync.{add,min,max,and,or,xor}.{s32,u32,b32}"):
            yield Case(f"{opcode} by {name}", f"{mask} {opcode} %d0, %s0, %r7;", ("b32",), ("b32",), 8)
    for opcode in spellings("{bar,barrier}.red.{popc.u32,and.pred,or.pred}"):
        body = f"setp.eq.u32 %p0, %s0, 0; {opcode} %d0, 0, %p0; {opcode} %d1, 1, 32, !%p0;"
        yield Case(opcode, body, (opcode.rpartition(".")[2],) * 2, ("u32:32",), 8)
    yield Case("elect.sync", "elect.sync %d0|%d1, -1;", ("b32", "pred"), ("b32",), 1)
    yield Case("activemask.b32", "activemask.b32 %d0;", ("b32",), ("b32",), 1)
    for name in spellings("%{laneid,lanemask_eq,lanemask_lt,lanemask_le,lanemask_gt,lanemask_ge}"):
        yield Case(f"mov from {name}", f"mov.u32 %d0, {name};", ("b32",), ("b32",), 1)


def _atomics():
    operations = [
        *spellings("{and,or,xor,exch,cas}.{b16,b32,b64}"),
        *spellings("{add,min,max,inc,dec}.{s32,u32,s64,u64}"),
        *spellings("add.{f32,f64,noftz.f16,noftz.f16x2,noftz.bf16,noftz.bf16x2}"),
    ]
    for operation in operations:
        kind = operation.rpartition(".")[2]
        word, swaps = f"b{width(kind)}", operation.startswith("cas")
        sources = (f"{kind}:3", f"{kind}:3", kind) if swaps else (kind, kind)
        for name, (space, at) in _PLACES.items():
            if not space and kind != "f32":
                continue
            around = f"{_OWN_SLOT} st{space}.{word} [{at}], %s0; {{}} ld{space}.{word} %d0, [{at}];"
            atom = f"atom{space}.{operation} %d1, [{at}], %s1{', %s2' * swaps};"
            yield Case(f"atom.{operation} in {name}", around.format(atom), (kind, word), sources)
            red = f"red{space}.{operation} [{at}], %s1;"
            yield Case(f"red.{operation} in {name}", around.format(red), (kind,), sources)
    for operation in spellings("{add.u32,min.s32,max.u32,xor.b32}"):
        for space, at in ((".shared", "%shared"), (".global", "%global")):
            body = f"""
                setp.eq.u32 %p0, %lane, 0; @%p0 st{space}.b32 [{at}], %s0; bar.sync 0;
                red{space}.{operation} [{at}], %s1; bar.sync 0; ld{space}.b32 %d0, [{at}];"""
            yield Case(f"red{space}.{operation} by all lanes", body, ("b32",), ("b32", "b32"), 4)


def _vector_atomics():
    for operation in spellings("{add,min,max}{.noftz,}.{v2,v4,v8}.{f32,f16,bf16,f16x2,bf16x2}"):
        *_, vector, kind = operation.split(".")
        kinds, size = (kind,) * int(vector[1]), width(kind)
        slots = [f"[%w0+{index * size // 8}]" for index in range(len(kinds))]
        fill = " ".join(f"st.global.b{size} {slot}, %s{index};" for index, slot in enumerate(slots))
        read = " ".join(f"ld.global.b{size} %d{index}, {slot};" for index, slot in enumerate(slots))
        values, olds = (braced(registers(letter, kinds, len(kinds))) for letter in "sd")
        body = f"{_OWN_SLOT} {fill} atom.global.{operation} {olds}, [%w0], {values}; {read}"
        yield Case(f"atom.{operation}", body, kinds * 2, kinds * 2, 1)
        body = f"{_OWN_SLOT} {fill} red.global.{operation} [%w0], {values}; {read}"
        yield Case(f"red.{operation}", body, kinds, kinds * 2, 1)


def _accesses():
    for space, at in list(_PLACES.values())[:3]:
        body = f"""{_OWN_SLOT} .reg .b128 %q<3>; mov.b128 %q0, {{%s0, %s1}}; mov.b128 %q1, %q0;
            st{space}.b128 [{at}], %q1; ld{space}.b128 %q2, [{at}];
            mov.b128 {{%d0, %d1}}, %q2; ld{space}.b64 %d2, [{at}+8];"""
        yield Case(f"ld{space}.b128", body, ("b64",) * 3, ("b64",) * 2, 1)
        for name in spellings("{s,u}{8,16,32}"):
            body = f"""{_OWN_SLOT} st{space}.b64 [{at}], %s0; st{space}.{name} [{at}], %s1;
                ld{space}.{name} %d0, [{at}]; ld{space}.v2.{name} {{%d1, %d2}}, [{at}];"""
            yield Case(
                f"ld{space}.{name} into wide registers", body, ("b64", "b32", "b32"), ("b64", "b64"), 2
            )


def _copies():
    prepare = (
        f"{_OWN_SLOT} st.global.v2.b64 [%w0], {{%s0, %s1}}; st.shared.v2.b64 [%r0], {{%s1, %s0}}; membar.gl;"
    )
    for opcode in spellings("cp.async.{ca,cg}.shared{,::cta}.global{,.L2::128B}"):
        for size in (4, 8, 16):
            limits = {
                "whole": "",
                "literal": f", {size - 1}",
                "none": ", 0",
                "register": ", %s2",
                "ignored": ", %s3",
            }
            for name, limit in limits.items():
                if opcode.count("::") and name != "register":
                    continue
                body = f"""{prepare} {opcode} [%r0], [%w0], {size}{limit};
                    cp.async.commit_group; cp.async.wait_group 0; ld.shared.v2.b64 {{%d0, %d1}}, [%r0];"""
                sources = ("b64:any", "b64:any", f"u32:{size + 1}", "pred")
                yield Case(f"{opcode} of {size}, {name}", body, ("b64", "b64"), sources, 2)
    body = f"""{prepare} createpolicy.fractional.L2::evict_last.b64 %w2, 1.0;
        cp.async.cg.shared.global.L2::cache_hint [%r0], [%w0], 16, %s2, %w2;
        cp.async.wait_all; ld.shared.v2.b64 {{%d0, %d1}}, [%r0];"""
    yield Case("cp.async with a cache policy", body, ("b64", "b64"), ("b64:any", "b64:any", "u32:17"), 2)


def _barriers():
    """Each lane has a barrier of its own, and looks at it after every step."""
    steps = {
        "arrive": "mbarrier.arrive.shared.b64 %w2, [%r0];",
        "generic arrive": "mbarrier.arrive.b64 %w2, [%w1];",
        "arrive twice": "mbarrier.arrive.release.cta.shared::cta.b64 %w2, [%r0], 2;",
        "arrive_drop": "mbarrier.arrive_drop.shared.b64 %w2, [%r0];",
        "expect_tx": "mbarrier.arrive.expect_tx.shared.b64 %w2, [%r0], 48;",
        "complete_tx": "mbarrier.complete_tx.relaxed.cta.shared.b64 [%r0], 48;",
    }
    for sequence in (
        ["arrive"] * 9,
        ["arrive twice", "generic arrive", "arrive"] * 2,
        ["arrive_drop", *["arrive"] * 7],
        ["expect_tx", "arrive twice", "arrive", "complete_tx", "arrive"],
    ):
        body = f"{_OWN_SLOT} mbarrier.init.shared.b64 [%r0], 4;"
        for index, step in enumerate(sequence):
            body += f"""{steps[step]} mbarrier.test_wait.shared.b64 %d{2 * index}, [%r0], %w2;
                mbarrier.test_wait.parity.shared.b64 %d{2 * index + 1}, [%r0], %s0;"""
        body += "mbarrier.inval.shared.b64 [%r0];"
        yield Case(f"mbarrier: {', '.join(sequence)}", body, ("pred",) * 2 * len(sequence), ("u32:2",), 1)
    body = f"""{_OWN_SLOT} add.u32 %r1, %s0, 3; mbarrier.init.shared.b64 [%r0], %r1;
        mbarrier.arrive.noComplete.shared.b64 %w2, [%r0], 1;
        mbarrier.arrive.noComplete.shared.b64 %w2, [%r0], 1;
        mbarrier.pending_count.b64 %d0, %w2;"""
    yield Case("mbarrier.pending_count", body, ("b32",), ("u32:1000",), 1)
    for modifier, count in (("", 32), (".noinc", 64)):
        body = f"""{_OWN_SLOT} st.global.b64 [%w0], %s0; membar.gl;
            setp.eq.u32 %p0, %lane, 0; @%p0 mbarrier.init.shared.b64 [tile+1024], {count}; bar.sync 0;
            cp.async.ca.shared.global [%r0], [%w0], 8;
            cp.async.mbarrier.arrive{modifier}.shared.b64 [tile+1024];
            mbarrier.arrive.shared.b64 %w2, [tile+1024];
            WAIT: mbarrier.try_wait.shared.b64 %p1, [tile+1024], %w2; @!%p1 bra WAIT;
            xor.b32 %r0, %r0, 16; ld.shared.b64 %d0, [%r0];"""
        yield Case(f"cp.async.mbarrier.arrive{modifier}", body, ("b64",), ("b64:any",), 1)


def cases():
    for family in (_shuffles, _collectives, _atomics, _vector_atomics, _accesses, _copies, _barriers):
        yield from family()
