"""The instructions of the tensor cores and the copy engines, each as a small CUDA function."""

from collections.abc import Callable, Iterable

_HEAD = "__device__ __forceinline__"
_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32"}
_BARRIER = "unsigned long long* barrier"
_AT_BARRIER = '"r"(shared_address(barrier))'

TENSOR_MAP = "struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };"
SHARED_ADDRESS = f"""\
{_HEAD} unsigned shared_address(const void* pointer) {{
    return (unsigned)__cvta_generic_to_shared(pointer);
}}"""

Function = tuple[str, str]
"""Its name and its text."""


def _function(name: str, parameters: str, body: str, comment: str = "", returns: str = "void") -> Function:
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return name, f"// {comment}\n" * bool(comment) + f"{_HEAD} {returns} {name}({parameters}) {{\n{lines}}}"


def _asm(name: str, text: str, parameters: str = "", inputs: str = "", comment: str = "") -> Function:
    operands = f"\n    :: {inputs} :" if inputs else " :::"
    return _function(name, parameters, f'asm volatile("{text};"{operands} "memory");', comment)


def _wrapped(items: Iterable[str], per_line: int, between: str) -> str:
    listed = list(items)
    return between.join(", ".join(listed[at : at + per_line]) for at in range(0, len(listed), per_line))


def _numbers(first: int, count: int) -> str:
    return "{" + _wrapped((f"%{first + at}" for at in range(count)), 16, ', "\n    "') + "}"


def _operands(constraint: str, array: str, count: int) -> str:
    return _wrapped((f'"{constraint}"({array}[{at}])' for at in range(count)), 8, ",\n      ")


def _wgmma(width: int, dtype: str, left: str, is_transposed: int) -> Function:
    count, kind, words = width // 2, _TYPES[dtype], 4 if left == "registers" else 1
    shape = f"m64n{width}k{8 if kind == 'tf32' else 16}"
    flags = [] if kind == "tf32" else [int(left == "transposed"), is_transposed][left == "registers" :]
    a_type, a_text, a_inputs = (
        ("const unsigned*", _numbers(count, 4), _operands("r", "a", 4))
        if left == "registers"
        else ("unsigned long long", f"%{count}", '"l"(a)')
    )
    body = f"""\
asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{count + words + 1}, 0; "
    "wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind} "
    "{_numbers(0, count)}, "
    "{a_text}, %{count + words}, adds, {", ".join(map(str, [1, 1, *flags]))}; }}"
    : {_operands("+f", "d", count)}
    : {a_inputs}, "l"(b), "r"((int)adds) : "memory");"""
    name = f"wgmma_{shape}_{kind}_{left[0]}{'st'[is_transposed]}"
    comment = f"The warpgroup begins d = a @ b, or d += a @ b, for 64 rows and {width} columns."
    return _function(name, f"float* d, {a_type} a, unsigned long long b, bool adds", body, comment)


def _mma(dtype: str) -> Function:
    kind = _TYPES[dtype]
    shape = f"m16n8k{8 if kind == 'tf32' else 16}"
    body = f"""\
asm volatile("mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "
    "{_numbers(0, 4)}, {_numbers(4, 4)}, {_numbers(8, 2)}, {_numbers(0, 4)};"
    : {_operands("+f", "d", 4)}
    : {_operands("r", "a", 4)}, {_operands("r", "b", 2)});"""
    comment = "The warp computes d += a @ b for 16 rows and 8 columns."
    return _function(f"mma_{shape}_{kind}", "float* d, const unsigned* a, const unsigned* b", body, comment)


def _load_matrices(is_transposed: int) -> Function:
    body = f"""\
asm volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * is_transposed}.shared.b16 {_numbers(0, 4)}, [%4];"
    : {_operands("=r", "words", 4)} : "r"(shared_address(row)) : "memory");"""
    comment = "The warp loads four squares of 8 rows of 16 bytes. Each lane names one row."
    return _function(
        "load_matrices" + "_transposed" * is_transposed, "unsigned* words, const void* row", body, comment
    )


def _load_box(rank: int) -> Function:
    corner = [f"x{axis}" for axis in range(rank)]
    copy = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    return _asm(
        f"load_box_{rank}d",
        f'{copy} "\n    "[%0], [%1, {_numbers(3, rank)}], [%2]',
        ", ".join(["void* tile", "const CUtensorMap* map", _BARRIER, *(f"int {x}" for x in corner)]),
        ", ".join(['"r"(shared_address(tile))', '"l"(map)', _AT_BARRIER, *(f'"r"({x})' for x in corner)]),
        "Begins a copy by the TMA. The barrier counts its bytes as they arrive.",
    )


def _pin(dtype: str, count: int) -> Function:
    kind, constraint = ("float", "+f") if dtype == "float32" else ("unsigned", "+r")
    body = f'asm volatile(""\n    : {_operands(constraint, "d", count)}\n    :: "memory");'
    return _function(
        f"pin_{count}",
        f"{kind}* d",
        body,
        "Keeps the compiler from moving a use of these registers past this point.",
    )


def _pack(kind: str) -> Function:
    body = f"""\
unsigned word;
asm("cvt.rn.{kind}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
return word;"""
    return _function(f"pack_{kind}", "float low, float high", body, returns="unsigned")


_WAIT = f"""\
unsigned done;
do {{
    asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }}"
        : "=r"(done) : {_AT_BARRIER}, "r"(parity) : "memory");
}} while (!done);"""
_DESCRIBE = """\
const unsigned mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
const unsigned low = (shared_address(tile) & 0x3ffff) / 16 + offset / 16 + (leading / 16 << 16);
return (unsigned long long)(stride / 16 | mode << 30) << 32 | low;"""

INSTRUCTIONS: dict[str, Callable[..., Function]] = {
    "wgmma": _wgmma,
    "mma": _mma,
    "load_matrices": _load_matrices,
    "load_box": _load_box,
    "pin": _pin,
    "begin_products": lambda: _asm("begin_products", "wgmma.fence.sync.aligned"),
    "commit_products": lambda: _asm("commit_products", "wgmma.commit_group.sync.aligned"),
    "wait_for_products": lambda n: _asm(
        f"wait_for_products{f'_but_{n}' * (n > 0)}", f"wgmma.wait_group.sync.aligned {n}"
    ),
    "copy_async": lambda: _asm(
        "copy_async",
        "cp.async.cg.shared.global [%0], [%1], 16, %2",
        "void* target, const void* source, int bytes",
        '"r"(shared_address(target)), "l"(source), "r"(bytes)',
        "Begins to fill 16 bytes. Those beyond `bytes` become zeros.",
    ),
    "commit_copies": lambda: _asm("commit_copies", "cp.async.commit_group"),
    "wait_for_copies": lambda n: _asm(f"wait_for_copies{f'_but_{n}' * (n > 0)}", f"cp.async.wait_group {n}"),
    "init_barrier": lambda: _asm(
        "init_barrier",
        "mbarrier.init.shared::cta.b64 [%0], %1",
        f"{_BARRIER}, int arrivals",
        f'{_AT_BARRIER}, "r"(arrivals)',
    ),
    "expect_bytes": lambda: _asm(
        "arrive_and_expect",
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1",
        f"{_BARRIER}, int bytes",
        f'{_AT_BARRIER}, "r"(bytes)',
    ),
    "arrive": lambda: _asm("arrive_at", "mbarrier.arrive.shared::cta.b64 _, [%0]", _BARRIER, _AT_BARRIER),
    "wait_for_phase": lambda: _function("wait_for_phase", f"{_BARRIER}, int parity", _WAIT),
    "fence_for_engines": lambda: _asm(
        "fence_for_engines",
        "fence.proxy.async.shared::cta",
        comment="Shows this thread's stores to the TMA and to wgmma.",
    ),
    "give_up_registers": lambda n: _asm(f"lower_registers_to_{n}", f"setmaxnreg.dec.sync.aligned.u32 {n}"),
    "take_registers": lambda n: _asm(f"raise_registers_to_{n}", f"setmaxnreg.inc.sync.aligned.u32 {n}"),
    "sync_warp": lambda: ("__syncwarp", ""),
}

CALLS: dict[str, Function] = {
    "describe": _function(
        "describe_tile",
        "const void* tile, unsigned offset, unsigned leading, unsigned stride, int swizzle",
        _DESCRIBE,
        "Tells wgmma where an operand lies in shared memory. All sizes are in bytes.",
        "unsigned long long",
    ),
    "pack_float16": _pack("f16"),
    "pack_bfloat16": _pack("bf16"),
    "quick_exp2": _function(
        "quick_exp2", "float x", 'asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));\nreturn x;', returns="float"
    ),
    "same_in_warp": _function(
        "same_in_warp",
        "int x",
        "return __shfl_sync(0xffffffff, x, 0);",
        "The compiler keeps what follows from such a value in the registers that a warp shares.",
        "int",
    ),
}
"""The operations that only nests on the tensor cores have."""
