"""The schedule attributes: their table, and how what the user wrote is checked and read."""

import difflib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kbench.compiler.dtypes import FLOATS, DType
from kbench.core.errors import ScheduleError
from kbench.core.findings import Origin

MAX_UNROLL = 64


@dataclass(frozen=True, slots=True)
class Attribute:
    name: str
    kind: Literal["sizes", "count", "flag", "choice", "device"]
    help: str
    choices: tuple[Any, ...] = ()
    per_launch: bool = False
    """Whether `name@N` sets it for launch N alone."""
    alias: str | None = None


ATTRIBUTES = (
    Attribute("tile", "sizes", "Tile size for each axis of the nest, outermost first.", per_launch=True),
    Attribute("dim", "sizes", "Another spelling of tile: groups of 'launch axis tile inner_tile'."),
    Attribute(
        "bind_thread", "sizes", "Threads in a block, 'x y z', x on the innermost axis.", per_launch=True
    ),
    Attribute(
        "bind_block", "sizes", "Blocks in the grid, 'x y z', x on the innermost axis.", per_launch=True
    ),
    Attribute("unroll", "count", "Steps that a thread takes under one bounds check.", per_launch=True),
    Attribute("vector", "choice", "Elements per load and store.", (1, 2, 4, 8, 16), per_launch=True),
    Attribute(
        "cache",
        "choice",
        "Where reused values live.",
        ("registers", "cluster", "shared", "none"),
        per_launch=True,
    ),
    Attribute(
        "enable_akg_reduce_lib", "flag", "A reduction may spread over threads.", alias="thread_reduction"
    ),
    Attribute("enable_atomic_add", "flag", "Blocks may add up a sum with atomics.", alias="atomic_reduction"),
    Attribute(
        "accumulate", "choice", "The type that sums are kept in.", tuple(dtype.name for dtype in FLOATS)
    ),
    Attribute("fast_math", "flag", "Use approximate float32 division, exp, log, sin and cos."),
    Attribute(
        "pragma_enable_tensor_core",
        "flag",
        "Multiply 16-bit matrices on the tensor cores.",
        alias="tensor_cores",
    ),
    Attribute(
        "tf32", "flag", "Multiply float32 matrices on the tensor cores too, with 11 bits of precision."
    ),
    Attribute("arch", "choice", "The GPUs whose tensor cores and clusters to use.", ("sm_80", "sm_90")),
    Attribute(
        "block_tile", "sizes", "A block's tile on the tensor cores, 'rows columns summed'.", per_launch=True
    ),
    Attribute(
        "warp_tile",
        "sizes",
        "The part of it for a warp, or on sm_90 a warpgroup, 'rows columns'.",
        per_launch=True,
    ),
    Attribute("stages", "count", "How many tiles of each operand shared memory holds.", per_launch=True),
    Attribute(
        "swizzle",
        "choice",
        "The bytes over which a tile's rows are shuffled.",
        (0, 32, 64, 128),
        per_launch=True,
    ),
    Attribute("split", "count", "How many blocks share the summed axis.", per_launch=True),
    Attribute(
        "epilogue", "choice", "Where the results are stored from.", ("fragments", "shared"), per_launch=True
    ),
    Attribute("target", "choice", "The language to print.", ("cuda", "opencl")),
)
FOR_THREADS = frozenset({"tile", "dim", "bind_thread", "bind_block", "unroll", "vector", "cache"})
"""These schedule the launches that do not use the tensor cores."""
FOR_TENSOR_CORES = frozenset({"block_tile", "warp_tile", "stages", "swizzle", "split", "epilogue"})
_DEVICE = Attribute("device", "device", "Set by kb.run, to fit a kernel to an OpenCL device.")
_DEVICE_KEYS = {"name", "max_threads", "max_block", "max_shared", "extensions"}
_BY_NAME = {name: each for each in (*ATTRIBUTES, _DEVICE) for name in (each.name, each.alias) if name}
_FLAGS = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True, slots=True)
class Request:
    """What the user asked of one launch. None leaves the choice to the compiler."""

    tile: tuple[int, ...] | None = None
    dim: Mapping[int, int] = field(default_factory=dict)
    """Tile sizes by axis."""
    bind_thread: tuple[int, ...] | None = None
    bind_block: tuple[int, ...] | None = None
    unroll: int | None = None
    vector: int | None = None
    cache: str | None = None


@dataclass(frozen=True, slots=True)
class Options:
    """The validated attributes. They are stored in the IR, so that a pass needs no other argument."""

    common: Mapping[str, Any] = field(default_factory=dict)
    by_launch: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    thread_reduction: bool = True
    atomic_reduction: bool = False
    accumulate: DType | None = None
    fast_math: bool = False
    tensor_cores: bool = True
    tf32: bool = False
    arch: str = "sm_90"
    target: str = "cuda"
    device: Mapping[str, Any] | None = None
    """The limits and extensions of the OpenCL device that the kernel is for."""

    @property
    def for_opencl(self) -> bool:
        """Also true for an OpenCL kernel's CUDA twin, which must go through the passes in the same way."""
        return self.target == "opencl" or self.device is not None

    @property
    def schedules_threads(self) -> bool:
        """Whether the user gave any attribute of `FOR_THREADS`, for any launch."""
        return any(FOR_THREADS & each.keys() for each in (self.common, *self.by_launch.values()))

    def key(self, name: str, launch: int) -> str:
        """The key under which the user set the attribute that applies to this launch."""
        return f"{name}@{launch}" if name in self.by_launch.get(launch, {}) else name


def impossible(origin: Origin, cause: str, cure: Mapping[str, Any]) -> ScheduleError:
    """Make the error for a schedule that cannot exist.

    `cure` gives attributes that fix it; None removes one.
    """
    return ScheduleError(f"{origin}: {cause}. Try attrs={dict(cure)!r}.")


def read_options(attrs: Mapping[str, Any]) -> Options:
    values: dict[tuple[str, int | None], Any] = {}
    for key, given in attrs.items():
        attribute, launch = _look_up(key)
        value = _read(attribute, key, given)
        if values.setdefault((attribute.name, launch), value) != value:
            raise ScheduleError(
                f"{attribute.name} is given twice, once as {key}, and the two differ. Remove one."
            )
    plain = {name: value for (name, launch), value in values.items() if launch is None}
    by_launch: dict[int, dict[str, Any]] = {}
    tensor_cores = _wants_tensor_cores(plain, {name for name, _ in values})
    for (name, launch), value in values.items():
        # The same attributes must serve when the kernel is built again for a device without tensor cores.
        if launch is not None and (tensor_cores or name in FOR_THREADS):
            by_launch.setdefault(launch, {})[name] = value
    groups = plain.get("dim", ())
    for launch, axis, size in zip(groups[::4], groups[1::4], groups[2::4], strict=True):
        by_launch.setdefault(launch, {}).setdefault("dim", {})[axis] = size
    return Options(
        common={name: value for name, value in plain.items() if _BY_NAME[name].per_launch},
        by_launch=by_launch,
        thread_reduction=plain.get("enable_akg_reduce_lib", True),
        atomic_reduction=plain.get("enable_atomic_add", False),
        accumulate=np.dtype(plain["accumulate"]) if "accumulate" in plain else None,
        fast_math=plain.get("fast_math", False),
        tensor_cores=tensor_cores,
        tf32=plain.get("tf32", False),
        arch=plain.get("arch", "sm_90"),
        target=plain.get("target", "cuda"),
        device=plain.get("device"),
    )


def _wants_tensor_cores(plain: Mapping[str, Any], names: set[str]) -> bool:
    """A schedule for threads turns them off, unless another attribute asks for them."""
    if (
        plain.get("target") == "opencl"
        or "device" in plain
        or plain.get("accumulate", "float32") != "float32"
    ):
        return False
    is_implied = bool(names & FOR_TENSOR_CORES or plain.get("tf32")) or not names & FOR_THREADS
    return bool(plain.get("pragma_enable_tensor_core", is_implied))


def merged(asked: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes` to `asked`.

    A value of None removes an attribute, and an alias replaces its other name.
    """

    def meaning(key: str) -> tuple[str, int | None]:
        attribute, launch = _look_up(key)
        return "tile" if attribute.name == "dim" else attribute.name, launch

    changed = {meaning(key) for key in changes}
    kept = {key: value for key, value in asked.items() if meaning(key) not in changed}
    return kept | {key: value for key, value in changes.items() if value is not None}


def spelled_out(attrs: Iterable[str]) -> set[str]:
    """The keys in `attrs`, with each alias under its attribute's name."""
    return {_BY_NAME[key].name if key in _BY_NAME else key for key in attrs}


def _look_up(key: str) -> tuple[Attribute, int | None]:
    name, at, launch = str(key).partition("@")
    if name not in _BY_NAME:
        nearest = difflib.get_close_matches(name.lower(), _BY_NAME, n=1, cutoff=0.5)
        cure = f"Did you mean {nearest[0]!r}?" if nearest else f"The attributes are {', '.join(_BY_NAME)}."
        raise ScheduleError(f"Unknown attribute {key!r}. {cure}")
    if not at:
        return _BY_NAME[name], None
    if not _BY_NAME[name].per_launch:
        raise ScheduleError(f"{key!r}: {name} holds for the whole kernel. Write {name!r}.")
    if not launch.isdecimal():
        raise ScheduleError(f"{key!r}: a launch's number must follow the @, as in '{name}@1'.")
    return _BY_NAME[name], int(launch)


def _read(attribute: Attribute, key: str, value: Any) -> Any:
    def refuse(expected: str) -> ScheduleError:
        return ScheduleError(f"{key}={value!r} is not valid. Give {expected}.")

    if attribute.kind == "device":
        if not isinstance(value, Mapping) or not value.keys() >= _DEVICE_KEYS:
            raise refuse("it to kb.run instead, as device=")
        return value
    if attribute.kind == "flag":
        if str(value).lower() not in _FLAGS:
            raise refuse("True or False")
        return _FLAGS[str(value).lower()]
    if attribute.kind == "choice":
        spelled = value.__name__ if isinstance(value, type) else str(value)
        for choice in attribute.choices:
            if str(choice) == spelled:
                return choice
        raise refuse(f"one of {', '.join(map(repr, attribute.choices))}")
    numbers = _whole_numbers(value)
    if attribute.kind == "count":
        if len(numbers) != 1 or not 1 <= numbers[0] <= MAX_UNROLL:
            raise refuse(f"a whole number from 1 to {MAX_UNROLL}")
        return numbers[0]
    if attribute.name == "dim":
        if not numbers or len(numbers) % 4 or min(numbers) < 0 or 0 in numbers[2::4] + numbers[3::4]:
            raise refuse("groups of 'launch axis tile inner_tile' with positive tiles, such as '0 0 32 1'")
    elif not numbers or min(numbers) < 1:
        raise refuse("positive whole numbers, such as (32, 4) or '32 4'")
    elif attribute.name == "block_tile" and len(numbers) != 3:
        raise refuse("three sizes, 'rows columns summed'")
    elif attribute.name == "warp_tile" and len(numbers) != 2:
        raise refuse("two sizes, 'rows columns'")
    elif attribute.name != "tile" and len(numbers) > 3:
        raise refuse("at most three sizes, 'x y z'")
    return numbers


def _whole_numbers(value: Any) -> tuple[int, ...]:
    """The numbers in `value`, or none if it holds anything else."""
    try:
        if isinstance(value, str):
            return tuple(int(word) for word in value.strip("()[] ").replace(",", " ").split())
        return tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))
    except (TypeError, ValueError):
        return ()
