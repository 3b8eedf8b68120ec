"""The standard headers that NVRTC lacks."""

import re
from functools import cache
from pathlib import Path

from cuda import pathfinder

OWN_FOLDER = Path(__file__).parent / "include"

_IN_PRELUDE = """
    algorithm assert.h cassert cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring ctime cuda.h
    inttypes.h limits.h math.h memory.h new stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h sys/types.h
    time.h initializer_list
"""
_IN_LIBCUDACXX = (
    "array bit complex concepts functional limits numeric optional span tuple type_traits utility"
)
# Often included and seldom used. Code that does use them is host code, which goes to nvcc.
_HOST_ONLY = """
    chrono fstream iomanip iostream map memory random set sstream stdexcept string sys/time.h unistd.h
    unordered_map vector
"""

# nvcc reads these two for every file, so people leave them out. They are too slow to read always.
_IMPLICIT = {
    "limits": re.compile(r"\bnumeric_limits\b"),
    "type_traits": re.compile(
        r"\bstd::(?:is_(?!sorted)|remove_|make_(?:un)?signed|enable_if|conditional|decay|declval|common_type"
        r"|(?:integral|bool)_constant|(?:true|false)_type)"
    ),
}


@cache
def standard_headers() -> dict[str, str]:
    """The text of each header that kbench supplies, by the name that includes it."""
    own = ("prelude.h", "float.h", "cub/cub.cuh")
    prelude = "#include <kbench/prelude.h>\n"
    return {
        **{f"kbench/{name}": (OWN_FOLDER / name).read_text("utf-8") for name in own},
        **dict.fromkeys(_IN_PRELUDE.split(), prelude),
        **{name: f"{prelude}#include <cuda/std/{name}>\n" for name in _IN_LIBCUDACXX.split()},
        **dict.fromkeys(_HOST_ONLY.split(), prelude),
        **dict.fromkeys(("cfloat", "float.h"), "#include <kbench/float.h>\n"),
        "cub/cub.cuh": "#include <kbench/cub/cub.cuh>\n",
    }


def implicit_headers(text: str) -> list[str]:
    """What to include ahead of `text`, so that it has the names that it would have under nvcc."""
    return ["kbench/prelude.h", *(name for name, use in _IMPLICIT.items() if use.search(text))]


@cache
def toolkit_folders() -> tuple[str, ...]:
    found = (pathfinder.find_nvidia_header_directory(library) for library in ("cudart", "cccl"))
    return tuple(dict.fromkeys(folder for folder in found if folder))


def is_library_header(name: str) -> bool:
    return name in standard_headers() or any(Path(folder, name).is_file() for folder in toolkit_folders())
