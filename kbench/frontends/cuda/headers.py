"""The standard headers that NVRTC lacks."""

import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kbench.core.platforms import cuda_module
from kbench.core.ptx import Ptx
from kbench.frontends.source import read_source
from kbench.ptx.file_table import file_table

OWN_FOLDER = Path(__file__).parent / "include"

_IN_PRELUDE = """
    algorithm assert.h cassert cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring ctime
    initializer_list inttypes.h limits.h math.h memory.h new stdbool.h stddef.h stdint.h stdio.h stdlib.h
    string.h sys/types.h time.h
"""
_PREDICATES = """
    conjunction disjunction negation alignment_of extent rank is_arithmetic is_array is_assignable
    is_base_of is_class is_const is_constructible is_convertible is_copy_constructible
    is_default_constructible is_empty is_enum is_floating_point is_function is_fundamental is_integral
    is_invocable is_lvalue_reference is_pointer is_reference is_rvalue_reference is_same is_scalar is_signed
    is_standard_layout is_trivial is_trivially_copyable is_trivially_destructible is_union is_unsigned
    is_void is_volatile
"""
_TRANSFORMATIONS = """
    add_const add_cv add_lvalue_reference add_pointer add_rvalue_reference aligned_storage common_type
    conditional decay enable_if invoke_result make_signed make_unsigned remove_all_extents remove_const
    remove_cv remove_cvref remove_extent remove_pointer remove_reference remove_volatile underlying_type
"""
# What each header takes from its twin in cuda::std. A using-directive would also bring in second copies of
# exp, move and the like, and so make them ambiguous wherever the user writes `using namespace std`.
_FROM_LIBCUDACXX = {
    "array": "array get",
    "bit": "bit_cast bit_ceil bit_floor bit_width countl_zero countr_zero has_single_bit popcount rotl rotr",
    "complex": "complex abs arg conj imag norm polar real",
    "functional": "divides equal_to greater greater_equal invoke less less_equal minus multiplies plus",
    "numeric": "accumulate gcd inner_product iota lcm",
    "optional": "make_optional nullopt optional",
    "span": "dynamic_extent span",
    "tuple": "apply get ignore make_tuple tie tuple tuple_element_t tuple_size_v",
    "type_traits": " ".join(
        [
            "bool_constant declval false_type integral_constant true_type void_t",
            *(f"{name} {name}_v" for name in _PREDICATES.split()),
            *(f"{name} {name}_t" for name in _TRANSFORMATIONS.split()),
        ]
    ),
    "utility": "declval exchange get index_sequence index_sequence_for integer_sequence make_index_sequence "
    "make_integer_sequence make_pair pair",
}
# Often included and seldom used. Code that does use them is host code, which goes to nvcc.
_HOST_ONLY = """
    atomic chrono fstream iomanip iostream iterator map memory mutex random set sstream stdexcept string
    sys/time.h thread unistd.h unordered_map vector
"""

# nvcc reads these two for every file, so people leave them out. They are too slow to read always.
_IMPLICIT = {
    "limits": re.compile(r"\bnumeric_limits\b"),
    "type_traits": re.compile(
        r"\bstd::(?:is_(?!sorted)|remove_|make_(?:un)?signed|enable_if|conditional|decay|declval|common_type"
        r"|(?:integral|bool)_constant|(?:true|false)_type)|\bcub::"
    ),
}
_CUTLASS_KERNEL = re.compile(r".*/(cutlass/\w+/(?:kernel|collective)/.*)")


@cache
def standard_headers() -> dict[str, str]:
    """The text of each header that kbench supplies, by the name that includes it."""
    own = ("prelude.h", "float.h", "limits.h", "cub/cub.cuh")
    prelude = "#include <kbench/prelude.h>\n"
    return {
        **{f"kbench/{name}": (OWN_FOLDER / name).read_text("utf-8") for name in own},
        **dict.fromkeys(_IN_PRELUDE.split(), prelude),
        **{header: prelude + _borrowed(header, names.split()) for header, names in _FROM_LIBCUDACXX.items()},
        **dict.fromkeys(_HOST_ONLY.split(), prelude),
        "kbench/inttypes.h": _format_macros(),
        **dict.fromkeys(("cfloat", "float.h"), "#include <kbench/float.h>\n"),
        "limits": f"{prelude}#include <kbench/limits.h>\n",
        **_using_stdint("cuda_awbarrier_helpers.h", "cuda_pipeline_helpers.h"),
        "cub/cub.cuh": "#include <kbench/cub/cub.cuh>\n",
    }


def _format_macros() -> str:
    """PRIu32 and its kin."""
    lengths = {"8": "", "16": "", "32": "", "64": "ll"}
    lengths |= {f"LEAST{bits}": length for bits, length in lengths.items()} | {"MAX": "ll", "PTR": "ll"}
    return "".join(
        f'#define PRI{conversion}{name} "{length}{conversion}"\n'
        for name, length in lengths.items()
        for conversion in "diouxX"
    )


def _borrowed(header: str, names: list[str]) -> str:
    declarations = " ".join(f"using ::cuda::std::{name};" for name in names)
    return f"#include <cuda/std/{header}>\nnamespace std {{ {declarations} }}\n"


def _using_stdint(*names: str) -> dict[str, str]:
    """These headers of the toolkit declare a uint64_t of their own under NVRTC, which clashes with ours."""
    paths = [
        path
        for folder in reversed(toolkit_folders())
        for name in names
        if (path := Path(folder, name)).exists()
    ]
    return {
        path.name: path.read_text("utf-8").replace("defined(__CUDACC_RTC__)\ntypedef", "0\ntypedef")
        for path in paths
    }


def implicit_headers(text: str) -> list[str]:
    """What to include ahead of `text`, so that it has the names that it would have under nvcc."""
    return ["kbench/prelude.h", *(name for name, use in _IMPLICIT.items() if use.search(text))]


def nvidia_headers(library: str) -> str | None:
    """The folder, in NVIDIA's wheels or else in a toolkit."""
    folder: str | None = cuda_module("cuda.pathfinder").find_nvidia_header_directory(library)
    return folder


@cache
def toolkit_folders() -> tuple[str, ...]:
    found = [nvidia_headers(library) for library in ("cudart", "cccl")]
    if found[0] and not Path(found[0], "crt").exists():
        found.append(nvidia_headers("nvcc"))  # In CUDA 12, that wheel has crt/.
    return tuple(dict.fromkeys(folder for folder in found if folder))


def pytorch_folder() -> Path | None:
    """Found without importing it, which takes seconds."""
    package = find_spec("torch")
    return Path(package.origin).parent if package and package.origin else None


def is_library_header(name: str) -> bool:
    folders = list(toolkit_folders())
    if name.startswith(("torch/", "ATen/", "c10/", "THC/", "pybind11/")) and (pytorch := pytorch_folder()):
        folders += [f"{pytorch}/include", f"{pytorch}/include/torch/csrc/api/include"]
    is_cutlass = name.startswith(("cute/", "cutlass/"))
    return is_cutlass or name in standard_headers() or any(Path(folder, name).is_file() for folder in folders)


def with_library_kernels(ptx: Ptx) -> Ptx:
    """A kernel of CUTLASS's has no line of the user's, so findings name the headers that compose it."""
    paths = file_table(ptx.text).values()
    names = {
        path: found[1] for path in paths if (found := _CUTLASS_KERNEL.search(path)) and Path(path).exists()
    }
    texts = {name: read_source(Path(path), "")[0] for path, name in names.items()}
    return replace(ptx, user_files={**ptx.user_files, **names}, sources={**ptx.sources, **texts})
