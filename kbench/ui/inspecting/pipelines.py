"""A block's pipeline as its view draws it: one track for all the warps that did the same."""

from kbench.analysis.pipeline import Event, Pipeline
from kbench.replay.handshakes import Deed as Kind
from kbench.ui.inspecting.documents import place
from kbench.ui.protocol.pipeline import Deed, PipelineInfo, Track


def describe_pipeline(pipeline: Pipeline, block: int, shows_barriers: bool) -> PipelineInfo:
    """Where a compiler places the block's barriers, as Triton does, they would only bury the rest."""
    by_warp: dict[tuple[int, int], list[Deed]] = {}
    for event in pipeline.events:
        if shows_barriers or event.is_stuck or event.deed != Kind.SYNC:
            by_warp.setdefault((event.block, event.warp), []).append(_deed(event))
    alike: dict[tuple[int, tuple[Deed, ...]], list[int]] = {}
    for (owner, warp), deeds in sorted(by_warp.items(), key=lambda pair: (pair[0][0] != block, pair[0])):
        alike.setdefault((owner, tuple(deeds)), []).append(warp)
    tracks = [Track(owner, warps, deeds) for (owner, deeds), warps in alike.items()]
    return PipelineInfo(pipeline.barriers, tracks, pipeline.left_out)


def _deed(event: Event) -> Deed:
    kind = event.deed.name.lower()
    return Deed(kind, event.text, place(event.origin), event.barrier, event.phase, event.is_stuck)
