import os
import re
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from kbench.core.findings import Origin
from kbench.frontends.comments import continued_comments
from kbench.frontends.cuda.headers import standard_headers
from kbench.frontends.cuda.nvcc import find_nvcc
from kbench.frontends.source import MAX_SOURCE_BYTES
from tests.frontends.compiling import compile_cubin, compile_ptx

FILL = """\
__global__ void fill(float* out) {
    out[threadIdx.x] = VALUE;
}
"""
WHOLE_FILE = """\
#include <iostream>
#include <vector>
#include "factor.h"
namespace {
template <class T, int N> __global__ void fill(T* out) {
    out[threadIdx.x] = N * FACTOR * SUM(1, 2);
}
}
int main() {
    std::vector<float> host(4);
    float* out;
    cudaMalloc(&out, 16);
    fill<float, 1><<<1, 4>>>(out);
    std::cout << host[0];
}
"""
needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")


def first_output(kernel, count=1):
    run = kb.run(kernel, kb.out(count, np.float32), grid=1, block=count)
    run.assert_ok()
    return run.outputs[0][0]


def evaluate(expression, before=""):
    return first_output(kb.from_cuda(f"{before}\n{FILL.replace('VALUE', expression)}"))


def compile_error(*args, **options):
    with pytest.raises(kb.CompileError) as caught:
        kb.from_cuda(*args, **options)
    return caught.value


@pytest.fixture
def no_nvcc(monkeypatch, tmp_path):
    monkeypatch.setattr("kbench.frontends.cuda.nvcc.toolkit_folders", tuple)
    monkeypatch.setattr("kbench.frontends.cuda.compilation.find_nvcc", lambda: None)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_stages_are_the_source_and_its_ptx_traced_to_it():
    kernel = kb.from_cuda(FILL, defines={"VALUE": 2})
    source, ptx = kernel.stages
    assert (kernel.name, kernel.attrs, source.text) == ("fill", {"VALUE": 2}, FILL)
    assert ".debug_info" not in ptx.text
    traced = dict(zip(ptx.text.splitlines(), ptx.origins, strict=True))
    assert [origin for line, origin in traced.items() if "\tst." in line] == [Origin(kernel.file, 2)]


def test_revised_merges_defines_and_replaces_source():
    kernel = kb.from_cuda(FILL, defines={"VALUE": 2, "OTHER": True})
    assert first_output(kernel.revised(attrs={"VALUE": "OTHER + 3"})) == 4
    assert kernel.revised(attrs={"OTHER": None}).attrs == {"VALUE": 2}
    renamed = kernel.revised(source=FILL.replace("fill", "negate").replace("VALUE", "-VALUE"))
    assert (renamed.name, first_output(renamed), first_output(kernel)) == ("negate", -2, 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("plain", 1), ("ns::inner", 2), ("inner", 2), ("hidden", 3), ("t<float, 4>", 4), ("t<float, N>", 5)],
)
def test_kernels_are_found_by_their_cpp_names(name, value):
    source = """
        extern "C" __global__ void plain(float* out) { *out = 1; }
        namespace ns { __global__ void inner(float* out) { *out = 2; } }
        namespace { __global__ void hidden(float* out) { *out = 3; } }
        template <class T, int M> __global__ void t(T* out) { *out = M; }
    """
    assert first_output(kb.from_cuda(source, name, defines={"N": 5})) == value


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("__global__ void a() {} __global__ void b() {}", None, "2 kernels. Pass one of these as name: a, b"),
        ("__global__ void a() {}", "b", "no kernel named 'b'. It has a"),
        ("__global__ void a(int) {} __global__ void a(float) {}", "a", "_Z1ai, _Z1af"),
        ("template <int N> __global__ void a() {}", "a", "Name a template with its arguments"),
        ("template <int N> __global__ void a() {}", "a<1, 2>", "cannot instantiate a<1, 2>"),
        ("", None, "has no kernel"),
        ("softmax.cu", None, "pass Path('softmax.cu')"),
        (Path("missing.cu"), None, "Cannot read missing.cu"),
        (b"__global__ void a() {}", None, "not bytes"),
    ],
)
def test_a_kernel_that_cannot_be_found_is_explained(source, name, message):
    with pytest.raises(kb.Error, match=re.escape(message)):
        kb.from_cuda(source, name)


def test_variables_are_found_by_their_cpp_names():
    kernel = kb.from_cuda(
        "namespace ns { __constant__ int taps[2]; } __global__ void k(int* o) { *o = ns::taps[1]; }"
    )
    assert compile_ptx(kernel, symbols=["ns::taps"]).entries["ns::taps"] == "_ZN2ns4tapsE"
    with pytest.raises(kb.Error, match=r"named 'tap'\. It has ns::taps"):
        compile_ptx(kernel, symbols=["tap"])


def test_a_compile_error_points_at_the_line_and_shows_it_as_written():
    error = compile_error("__global__ void k() {\n  __shared__ float s[4]; s[0] = missing;\n}")
    assert (error.file, error.line) == ("kernel.cu", 2)
    assert 'identifier "missing" is undefined' in str(error)
    assert "__shared__ float s[4]; s[0] = missing;" in error.log


def test_an_error_inside_a_library_points_at_the_line_that_uses_it():
    error = compile_error(
        "#include <array>\nstruct Unknown;\n__global__ void k() {\n  std::array<Unknown, 2> a;\n}"
    )
    assert (error.file, error.line) == ("kernel.cu", 4)


def test_options_of_nvcc_are_taken_and_unknown_ones_are_named():
    options = [
        "-O3",
        "-arch",
        "sm_80",
        "-std=c++20",
        "-lineinfo",
        "--expt-relaxed-constexpr",
        "-D",
        "VALUE=__CUDA_ARCH__",
    ]
    assert first_output(kb.from_cuda(FILL, options=options)) == 800
    assert "--no-such" in str(compile_error(FILL, options=["--no-such"]))


def test_headers_are_followed_and_a_change_to_one_is_seen(tmp_path):
    folder = tmp_path / "my kernels é"
    for name, text in {
        "main.cu": '#include "a/outer.h"\n#include "a/outer.h"\n#include <far.h>\n' + FILL,
        "a/outer.h": '#pragma once\n#include "inner.h"\n#include "../inner.h"\nconstexpr int SUM = A + B;',
        "a/inner.h": "#define A 1",
        "inner.h": "#define B 10",
        "include/far.h": "#define VALUE (SUM + 100)",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    before = kb.from_cuda(folder / "main.cu", options=[f"-I{folder / 'include'}"])
    (folder / "a/inner.h").write_text("#define A 2")
    assert (first_output(before), first_output(before.revised())) == (111, 112)
    (folder / "inner.h").write_text("\n\nnonsense;")
    with pytest.raises(kb.CompileError) as caught:
        before.revised()
    assert (caught.value.file, caught.value.line) == (str(folder / "inner.h"), 3)


def test_a_header_that_a_macro_names_is_never_stale(tmp_path):
    (tmp_path / "main.cu").write_text('#define HEADER "value.h"\n#include HEADER\n' + FILL)
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert first_output(kb.from_cuda(tmp_path / "main.cu")) == value


def test_a_fault_in_a_header_names_the_header(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("put.h").write_text("__device__ __forceinline__ void put(float* p) {\n  p[1] = 1;\n}")
    kernel = kb.from_cuda('#include "put.h"\n__global__ void k(float* out) { *out = 0; put(out); }')
    finding = kb.run(kernel, kb.out(1, np.float32), grid=1, block=1).findings[0]
    assert (finding.kind, finding.file, finding.line) == ("out-of-bounds", "put.h", 2)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("gbk", "\r\n"), ("latin-1", "\r")]
)
def test_files_as_people_save_them_give_the_same_lines(tmp_path, encoding, newline):
    path = tmp_path / "ma clé 核 (1).cu"
    text = (
        "// déjà vu: 核函数\n\f\n__global__ void k(float* out) {\n\tout[0] = 0;\n\tout[1] = 0; /* é */\n}\n"
    )
    path.write_text(text, encoding, "replace", newline)
    finding = kb.run(kb.from_cuda(path), kb.out(1, np.float32), grid=1, block=1).findings[0]
    assert (finding.kind, finding.file, finding.line) == ("out-of-bounds", str(path), 5)


def test_what_is_too_large_or_not_text_is_refused(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text(FILL, "utf-16")
    with pytest.raises(kb.Error, match="Save it as UTF-8"):
        kb.from_cuda(path)
    os.truncate(path, 64 * MAX_SOURCE_BYTES)
    with pytest.raises(kb.Error, match="over the limit of 16 MiB"):
        kb.from_cuda(path)


@pytest.mark.parametrize(
    ("before", "expression", "expected"),
    [
        ("", "-INFINITY", -np.inf),
        ("constexpr float x = NAN;", "isnan(x)", 1),
        ("", "M_PI + uint32_t(1) + uint(1) + sizeof(int64_t) + offsetof(float4, z)", np.pi + 18),
        ("", "std::numeric_limits<float>::min()", np.finfo(np.float32).tiny),
        ("#include <cfloat>", "-FLT_MAX", np.finfo(np.float32).min),
        ("#include <float.h>", "FLT_EPSILON", 2.0**-23),
        ("#include <cmath>", "std::sqrt(16) + std::fmax(1.f, 2.0) + std::pow(2, 3) + std::abs(-.5f)", 14.5),
        ("#include <cmath>", "sizeof(std::exp(1.f)) + 10 * sizeof(std::exp(1))", 84),
        ("#include <algorithm>\nusing namespace std;", "max(1, 2) + std::min(3.f, 4.f) + clamp(9, 0, 5)", 10),
        ("#include <cstdint>", "max(int64_t(1), 0L) + min(uint64_t(1), sizeof(int))", 2),
        ("#include <cstdlib>", "RAND_MAX + 1.0 + EXIT_SUCCESS", 2**31),
        ("#include <cinttypes>", "PRIu32[0] + sizeof(PRIX8 PRIdPTR)", ord("u") + 5),
        ("#include <cuda.h>", "CUDA_VERSION >= 12000", 1),
        (
            "#include <utility>\nusing namespace std;",
            "move(1) + make_pair(2, 3).first + std::max({1, 5, 2})",
            8,
        ),
        ("#include <cstdint>", "std::uint8_t(257) + INT8_MAX", 128),
        ("#include <type_traits>", "sizeof(std::conditional_t<std::is_same_v<int, int>, double, char>)", 8),
        ("typedef unsigned long uint64_t;\nconstexpr float INFINITY = 9;", "INFINITY + uint64_t(1)", 10),
        (
            "__host__ void a() {}\nvoid b() {}\n__host__ __device__ int c() { return 2; }",
            "c()",
            2,
        ),
    ],
)
def test_what_nvcc_provides_is_there(no_nvcc, before, expression, expected):
    assert evaluate(expression, before) == np.float32(expected)


def test_short_defines_do_not_break_the_supplied_headers():
    defines = {
        "T": "float",
        "A": 1,
        "B": 2,
        "N": 3,
        "VALUE": "std::max<T>(A, B) + std::numeric_limits<T>::radix",
    }
    assert first_output(kb.from_cuda(FILL, defines=defines)) == 4


def test_all_the_standard_headers_go_together(no_nvcc):
    names = [
        *(name for name in standard_headers() if "helpers" not in name),
        "cuda_runtime.h",
        "cuda_fp16.h",
        "cooperative_groups.h",
        "mma.h",
    ]
    names += [
        "cuda/barrier",
        "cuda/pipeline",
        "cuda_pipeline.h",
        "cuda_awbarrier.h",
        "cuda_bf16.h",
        "cuda_fp8.h",
    ]
    includes = "".join(f"#include <{name}>\n" for name in names)
    assert evaluate("std::get<1>(std::make_tuple(1, std::array<int, 2>{2, 3}))[1]", includes) == 3


def test_an_odd_shared_declaration_still_compiles():
    source = """
        #define SHARED __shared__ float
        __global__ void k(float* out) { SHARED s; if (1) __shared__ int t; s = 3; *out = s; }
    """
    assert first_output(kb.from_cuda(source)) == 3


@needs_nvcc
def test_a_whole_file_goes_through_nvcc(tmp_path):
    (tmp_path / "a b.cu").write_text(WHOLE_FILE)
    (tmp_path / "factor.h").write_text("#define FACTOR 10")
    kernel = kb.from_cuda(tmp_path / "a b.cu", "fill<float, 4>", defines={"SUM(a, b)": "(a + b)"})
    run = kb.run(kernel, kb.out(1, np.float32), grid=1, block=2)
    assert (run.outputs[0][0], run.findings[0].file, run.findings[0].line) == (120, kernel.file, 6)
    assert compile_ptx(kernel).entries[kernel.name].encode() in compile_cubin(kernel, 90)
    with pytest.raises(kb.CompileError) as caught:
        kernel.revised(source=WHOLE_FILE.replace("host[0]", "nothing"))
    assert (caught.value.file, caught.value.line) == (kernel.file, 14)


@needs_nvcc
def test_a_variable_that_is_never_set_is_found_through_nvcc():
    source = (
        "__global__ void k(float* y) {\nfloat s;\ns += y[1];\ny[0] = s;\n}\nint main() { k<<<1, 1>>>(0); }"
    )
    run = kb.run(kb.from_cuda(source), kb.inout(np.ones(2, np.float32)), grid=1, block=1)
    assert [(finding.kind, finding.line) for finding in run.findings] == [("uninitialized", 3)]


@needs_nvcc
def test_nvcc_takes_what_the_supplied_headers_lack():
    assert evaluate("EDOM > 0", "#include <cerrno>") == 1


def test_without_nvcc_a_whole_file_says_so_and_the_cure_works(no_nvcc):
    source = WHOLE_FILE.replace('#include "factor.h"', "#define FACTOR 10\n#define SUM(a, b) 3")
    assert "Install kbench's nvcc extra" in str(compile_error(source, "fill<float, 4>"))
    fenced = source.replace("int main", "#ifndef __CUDACC_RTC__\nint main") + "#endif"
    assert first_output(kb.from_cuda(fenced, "fill<float, 4>")) == 120


@needs_nvcc
def test_without_a_host_compiler_a_whole_file_says_so(monkeypatch):
    monkeypatch.setattr("kbench.frontends.cuda.nvcc.find_nvcc", lambda: "nvcc")
    monkeypatch.setenv("PATH", "")
    assert "apt install g++" in str(compile_error("__global__ void k() {}\nint main() { k<<<2, 1>>>(); }"))


def test_what_cuda_13_removed_from_cub_has_a_cure(no_nvcc):
    source = "#include <cuda/functional>\nnamespace cub {}\n"
    source += "__global__ void k(int* y) { *y = cub::Max{}(1, 2); }"
    assert "cuda::maximum<>{}" in str(compile_error(source))
    assert kb.from_cuda(source.replace("cub::Max{}", "cuda::maximum<>{}")).name == "k"


def test_machine_code_has_the_entries_of_the_ptx():
    kernel = kb.from_cuda(f"namespace {{ {FILL} }}", defines={"VALUE": 1}, options=["-arch=sm_75"])
    cubin = compile_cubin(kernel, 90)
    assert cubin.startswith(b"\x7fELF")
    assert compile_ptx(kernel).entries["fill"].encode() in cubin


def test_a_warning_that_may_matter_becomes_a_hint():
    kernel = kb.from_cuda("__global__ void k(int* y, int n) {\n  int unused;\n  if (n = 3) *y = n;\n}")
    assert [(hint.line, '"=="' in hint.message) for hint in kernel.hints] == [(3, True)]


@pytest.mark.parametrize(
    "options",
    [
        "-m64 --threads 4 -DVALUE=3",
        "-m 64 -t0 --define-macro VALUE=3 -c -lcublas -L/nowhere --cudart shared",
        "--machine=64 --threads=2 -t 2 --optimize 3 -DVALUE=2 -UVALUE --define-macro=VALUE=3",
    ],
)
def test_options_that_only_nvcc_knows_need_no_nvcc(no_nvcc, options):
    assert first_output(kb.from_cuda(FILL, options=options)) == 3


@pytest.mark.parametrize(
    "script", ["kill -9 $$", "exit 137", "echo \"nvcc error   : 'cicc' died due to signal 9\" >&2; exit 9"]
)
def test_a_killed_nvcc_is_no_compile_error(no_nvcc, tmp_path, script):
    (tmp_path / "nvcc").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "g++").symlink_to(tmp_path / "nvcc")
    with pytest.raises(kb.Error, match="nvcc was killed") as caught:
        kb.from_cuda("__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    assert not isinstance(caught.value, kb.CompileError)


@pytest.mark.parametrize(("encoding", "word"), [("shift_jis", "表"), ("gbk", "乗"), ("utf-8", "C:\\")])
def test_a_comment_that_continues_gets_a_hint(tmp_path, encoding, word):
    path = tmp_path / "k.cu"
    path.write_text(
        f"__global__ void k(float* y) {{\n  *y = 1; // {word}\n  *y = 2;\n}}", encoding, newline="\r\n"
    )
    run = kb.run(kb.from_cuda(path), kb.out(1, np.float32), grid=1, block=1)
    (hint,) = run.hints
    assert (run.outputs[0][0], hint.line, "line 3 is not compiled" in hint.message) == (1, 2, True)
    assert [hint.line for hint in kb.from_opencl(path, "k").hints] == [2]
    path.write_text(f"// {word}\nconstexpr int N = 1;\n__global__ void k(float* y) {{ *y = N; }}", encoding)
    assert "line 2 is not compiled" in str(compile_error(path))


@pytest.mark.parametrize(
    "text",
    ["// a \\\n// b", "// a \\\n", "/* // a \\\nb */", '#define URL "a://b" \\\n "c"', "// #define A \\\n 1"],
)
def test_a_backslash_that_hides_no_code_gets_none(text):
    assert not continued_comments(f"{text}\nint x;", "k.cu")


@pytest.mark.parametrize("host_code", ["", pytest.param("int main() {}", marks=needs_nvcc)])
def test_a_folder_whose_name_is_not_utf8_gives_the_same_lines(tmp_path, host_code):
    folder = tmp_path / os.fsdecode(b'caf\xe9 "1"')
    folder.mkdir()
    (folder / "put.h").write_text("__device__ void put(float* p) {\n  p[1] = 1;\n}")
    (folder / "k.cu").write_text(
        f'#include "put.h"\n__global__ void k(float* y) {{ *y = 0; put(y); }}{host_code}'
    )
    run = kb.run(kb.from_cuda(folder / "k.cu"), kb.out(1, np.float32), grid=1, block=1)
    assert (run.findings[0].file, run.findings[0].line) == (str(folder / "put.h"), 2)
    assert b"put.h:2" in str(run).encode()
    assert kb.rerun(kb.load(kb.save(run, folder / "run.kbench"))).findings[0].line == 2
    assert kb.report(run, folder / "run.html").exists()
    (folder / "put.h").write_text("\n\nnonsense;")
    assert compile_error(folder / "k.cu").line == 3


def test_a_deleted_working_folder_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    run = kb.run(kb.from_cuda(FILL, defines={"VALUE": 71}), kb.out(1, np.float32), grid=1, block=1)
    assert kb.load(kb.save(run, tmp_path / "run.kbench")).outputs[0][0] == 71
    for write in (kb.save, kb.report):
        with pytest.raises(kb.Error, match="No such file"):
            write(run, "here")


def test_a_nul_in_a_path_is_refused():
    run = kb.run(kb.from_cuda(FILL, defines={"VALUE": 2}), kb.out(1, np.float32), grid=1, block=1)
    for call in (
        *(kb.from_cuda, kb.from_ptx, kb.from_opencl, kb.load),
        lambda path: kb.from_cuda(FILL, options=["-I", path]),
        lambda path: kb.save(run, path),
        lambda path: kb.report(run, path),
    ):
        with pytest.raises(kb.Error, match="NUL"):
            call(Path("a\0b"))
