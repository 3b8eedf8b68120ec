"""Reads the PTX and the IRs that Triton's compiler made."""

import linecache
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from kbench.core.findings import Dim3, Origin
from kbench.core.kernel import Stage
from kbench.core.ptx import KERNELS_CACHED, Ptx
from kbench.core.python_files import file_name
from kbench.frontends.ptx import is_library_file
from kbench.frontends.triton.functions import texts_of
from kbench.ptx.file_table import file_table
from kbench.ptx.inline_asm import with_statement_lines
from kbench.ptx.listing import ptx_stage

_ENTRY_PARAMETERS = re.compile(r"\.entry\s+\w+\s*\(([^)]*)\)")
_WARPS = re.compile(r'"ttg\.num-warps" = (\d+)')
_LOCATION_DEFINITION = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_LOCATION_PART = re.compile(r'"([^"]+)":(\d+):\d+|(#loc\d*)')

_Pairs = tuple[tuple[str, str], ...]


class Binary(NamedTuple):
    ptx: Ptx
    stages: tuple[Stage, ...]
    parameter_count: int
    threads: int
    shared: int
    cluster: Dim3
    """The blocks that make one of Triton's programs."""
    scratch: int
    """The bytes of global memory that each block needs for itself."""

    def with_scratch(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Triton adds pointers of its own to the user's parameters. Few kernels use them."""
        count = self.parameter_count - len(parameters)
        return {**parameters, **{f"scratch_{position}": None for position in range(count)}}


def read_binary(binary: Any, function: Any, seconds: float) -> Binary:
    code = with_statement_lines(binary.asm["ptx"])
    own = {path: file_name(path) for path in file_table(code).values() if not is_library_file(path)}
    texts = texts_of(function)
    sources = {name: "".join(linecache.getlines(path)) for path, name in own.items()}
    sources |= {file_name(path): text for path, text in texts.items()}
    ptx = _ptx_of(code, function.__name__, binary.metadata.name, tuple(own.items()), tuple(sources.items()))
    irs = [_ir_stage(name, binary.asm[name]) for name in ("ttir", "ttgir") if name in binary.asm]
    stages = (*irs, ptx_stage(ptx, seconds))
    count = _ENTRY_PARAMETERS.findall(code)[0].count(".param")
    metadata = binary.metadata
    threads, scratch = 32 * metadata.num_warps, metadata.global_scratch_size
    return Binary(ptx, stages, count, threads, metadata.shared, cluster_of(metadata), scratch)


@lru_cache(maxsize=KERNELS_CACHED)
def _ptx_of(code: str, name: str, entry: str, own: _Pairs, sources: _Pairs) -> Ptx:
    """The same object for each run of a kernel, since the emulator keeps its lowered code by that."""
    return Ptx(code, f"{name}.ptx", dict(own), dict(sources), {name: entry})


def cluster_of(metadata: Any) -> Dim3:
    """Since 3.6, a program's blocks all lie along x."""
    x, y, z = getattr(metadata, "cluster_dims", None) or (metadata.num_ctas, 1, 1)
    return x, y, z


def options_used(binary: Any) -> dict[str, Any]:
    """Its metadata, but for `num_warps`. There, that counts the warps that specialisation has added."""
    asked = _WARPS.search(binary.asm.get("ttgir", ""))
    return {**binary.metadata._asdict(), **({"num_warps": int(asked[1])} if asked else {})}


@lru_cache(maxsize=KERNELS_CACHED)
def _ir_stage(name: str, text: str) -> Stage:
    """Triton's IR, with its `loc(...)` notes turned into origins."""
    definitions = dict(_LOCATION_DEFINITION.findall(text))

    def origin(note: str) -> Origin | None:
        # A call site lists the callee first, so the first hit is the innermost.
        for path, line, alias in _LOCATION_PART.findall(note):
            found = origin(definitions.get(alias, "")) if alias else Origin(path, int(line))
            if found and not is_library_file(found.file):
                return found
        return None

    lines = [line for line in text.split("\n") if line and not line.startswith("#loc")]
    origins = tuple(origin(line[line.rfind(" loc(") :]) for line in lines)
    shown = "".join(re.sub(r' loc\((?:[^()"]|"[^"]*"|\([^()]*\))*\)', "", line) + "\n" for line in lines)
    return Stage(name, shown, 0.0, "ir", origins)
