"""One block's copies, products, arrivals and waits."""

from msgspec import Struct


class Deed(Struct, rename="camel", frozen=True, omit_defaults=True):
    kind: str
    text: str
    place: str
    barrier: int | None = None
    """A position in `PipelineInfo.barriers`."""
    phase: int | None = None
    is_stuck: bool = False


class Track(Struct):
    """Warps of one block that did the same, in the same order."""

    block: int
    warps: list[int]
    deeds: tuple[Deed, ...]


class PipelineInfo(Struct, rename="camel"):
    barriers: tuple[str, ...]
    tracks: list[Track]
    left_out: int
