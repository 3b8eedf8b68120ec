"""The schedule that a program ended up with, as attributes that would give it again."""

from collections.abc import Mapping
from typing import Any

from kbench.compiler.attributes import spelled_out
from kbench.compiler.dtypes import FLOAT64
from kbench.compiler.ir.program import Cores, Nest, Program
from kbench.compiler.ir.statements import Reduce
from kbench.compiler.ir.traversal import find
from kbench.compiler.schedule.scheduling import real_axes


class Attributes(dict[str, Any]):
    """A built kernel's `attrs`.

    Programs written for release 0.1 read `attrs["tile"]` and the like of any launch. For one on the tensor
    cores such values are `implied`: they can be read, but are not listed, since they could not be given back.
    """

    def __init__(self, listed: Mapping[str, Any], implied: Mapping[str, Any]) -> None:
        super().__init__(listed)
        self.implied = implied

    def __missing__(self, key: str) -> Any:
        return self.implied[key]


def chosen_attributes(lowered: Program, final: Program, asked: Mapping[str, Any]) -> Attributes:
    """Return the attributes that reproduce the schedule. Those that the user gave keep their spelling."""
    options = final.options
    chosen: dict[str, Any] = {}
    implied: dict[str, Any] = {}
    for number, nest in enumerate(final.nests):
        on_threads = _of_launch(number, _on_threads(nest, options.by_launch.get(number, {}).get("dim", {})))
        if nest.cores:
            chosen |= _of_launch(number, _on_cores(nest, nest.cores))
            implied |= on_threads
        else:
            chosen |= on_threads
    sums = [
        each for nest in lowered.nests for each in find(nest.body, Reduce) if each.kind in ("sum", "prod")
    ]
    is_double = any(each.targets[0].dtype == FLOAT64 for each in sums)
    chosen |= {
        "enable_akg_reduce_lib": options.thread_reduction,
        "enable_atomic_add": options.atomic_reduction,
        "accumulate": "float64" if is_double else "float32",
        "fast_math": options.fast_math,
        "target": options.target,
    }
    if any(nest.cores for nest in final.nests):
        chosen |= {"pragma_enable_tensor_core": True, "tf32": options.tf32, "arch": options.arch}
        if is_double:
            del chosen["accumulate"]  # Each sum has its own type, and either choice would change some.
    aliased = spelled_out(asked) - set(asked)
    listed = {key: value for key, value in chosen.items() if key not in aliased} | dict(asked)
    return Attributes(listed, implied)


def _of_launch(number: int, attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}@{number}" if number else name: value for name, value in attrs.items() if value != ()}


def _on_threads(nest: Nest, by_dim: Mapping[int, int]) -> dict[str, Any]:
    rank = min(len(nest.axes), 3)
    return {
        "tile": tuple(by_dim.get(at, axis.tile) for at, axis in enumerate(real_axes(nest))),
        "bind_thread": nest.block[:rank],
        "bind_block": nest.grid[:rank],
        "unroll": nest.unroll,
        "vector": nest.binding_order[0].vector,
        "cache": nest.cache,
    }


def _on_cores(nest: Nest, cores: Cores) -> dict[str, Any]:
    rows, columns, summed = *nest.outer[-2:], nest.inner[0]
    return {
        "block_tile": (rows.tile, columns.tile, summed.tile),
        "warp_tile": (rows.tile // rows.warps, columns.tile // columns.warps),
        "stages": cores.stages,
        "swizzle": cores.swizzle,
        "split": summed.blocks,
        "epilogue": cores.epilogue,
    }
