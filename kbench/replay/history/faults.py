"""Finds the memory and synchronisation faults that lie on a history."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import FaultKind, Space
from kbench.core.grids import first_of_cluster
from kbench.core.job import Progress
from kbench.emulator.state.code import SPACE_SHIFT, WINDOW_SHIFT, Kind
from kbench.emulator.state.sightings import block_place, byte_place
from kbench.replay.faults import Fault
from kbench.replay.history.history import IN_MEMORY, History
from kbench.replay.history.nodes import Role
from kbench.replay.instances import ANYWHERE, instance_at
from kbench.replay.survey import Survey

_READS = (Role.INPUT, Role.LOADED, Role.UNSET)
_WIDEST_GRANULE = 8


def faults_on(history: History, survey: Survey) -> list[tuple[Fault, int]]:
    """Each such fault, with the first node that it left undefined, or else the last it may have spoiled."""
    found = []
    for fault in survey.faults:
        if len(spoiled := _where_sighted(history, survey, fault, np.flatnonzero(_spoiled(history, fault)))):
            undefined = spoiled[np.isin(history.roles[spoiled], (Role.UNSET, Role.STRAY))]
            found.append((fault, int(undefined[0] if len(undefined) else spoiled[-1])))
    return found


def instance_on(
    history: History, survey: Survey, fault: Fault, node: int, progress: Progress
) -> Fault | None:
    """A fault as it happened at one of the nodes that it spoiled. None if that cannot be told."""
    block, thread = history.author(node)
    offset = history.nodes["address"].item(node) - (fault.area.start if fault.area else 0)
    if fault.kind in (FaultKind.OUT_OF_BOUNDS, FaultKind.UNDEFINED_MEMORY):
        return replace(fault, block=block, thread=thread, offset=offset)
    if fault.kind == FaultKind.UNDEFINED_REGISTER:
        return replace(fault, block=block, thread=thread)
    if fault.kind == FaultKind.ABSENT_LANE:
        return None
    if not fault.area:
        return instance_at(survey, fault, block, ANYWHERE, progress)
    own = range(offset, offset + history.sizes.item(node))
    # A race is noted at the start of its granule, which may be wider than the number that was read.
    wider = range(offset - offset % _WIDEST_GRANULE, own.stop)
    found = instance_at(survey, fault, block, own, progress)
    return found or (instance_at(survey, fault, block, wider, progress) if wider != own else None)


def _where_sighted(
    history: History, survey: Survey, fault: Fault, nodes: NDArray[np.intp]
) -> NDArray[np.intp]:
    """An instruction may be at fault in one block or at one address only.

    A condensed node stands for all the others of its instruction, so it is always kept.
    """
    blocks = history.nodes["block"][nodes].astype(np.int64)
    faulting_blocks, raced_bytes = survey.sightings
    if fault.is_race and fault.area:
        launch = fault.loaded.launch
        owners = np.full_like(blocks, -1)
        if fault.area.space == Space.SHARED:
            owners = first_of_cluster(blocks % launch.block_count, launch.grid, launch.cluster)
        offsets = history.nodes["address"][nodes] - fault.area.start
        sighted = raced_bytes[byte_place(fault.launch, fault.region, owners, offsets)]
    else:
        sighted = faulting_blocks[block_place(fault.slot, blocks)]
    is_undefined = np.isin(history.roles[nodes], (Role.UNSET, Role.STRAY)) & (not fault.is_race)
    return np.extract((sighted != 0) | is_undefined | (nodes < history.settled), nodes)


def _spoiled(history: History, fault: Fault) -> NDArray[np.bool_]:
    roles, sites, addresses = history.roles, history.nodes["site"], history.nodes["address"]
    site, other_site = (
        each and history.sites.matching(fault.sites, each) for each in (fault.site, fault.other_site)
    )
    here = sites == (site or -1)
    in_area = addresses >> WINDOW_SHIFT == (fault.area.start >> WINDOW_SHIFT if fault.area else -1)
    match fault.kind:
        case FaultKind.OUT_OF_BOUNDS:
            spoiled = here & (roles == Role.STRAY) & (in_area | (fault.area is None))
        case FaultKind.UNDEFINED_MEMORY | FaultKind.ABSENT_LANE:
            spoiled = here & (roles == Role.UNSET)
        case FaultKind.UNDEFINED_REGISTER:
            spoiled = _in_launch(history, fault, (roles == Role.UNSET) & (addresses == fault.offset))
        case _ if fault.is_race:
            # A write that races with reads alone still leaves the right value.
            kinds = {fault.sites.step(site).kind for site in (fault.site, fault.other_site)}
            victims = np.isin(roles, _READS if Kind.LOAD in kinds else IN_MEMORY)
            spoiled = (here | (sites == (other_site or -1))) & in_area & victims
        case _ if (
            fault.kind in (FaultKind.MISALIGNED, FaultKind.WRONG_SPACE) or fault.step.kind > Kind.SYNC_WARP
        ):
            spoiled = here
        case _ if fault.step.kind in (Kind.BARRIER, Kind.SYNC_WARP):
            is_shared = addresses >> SPACE_SHIFT == Space.SHARED
            spoiled = _in_launch(history, fault, is_shared & np.isin(roles, _READS))
        case _:
            spoiled = np.zeros_like(here)
    return np.asarray(spoiled)


def _in_launch(history: History, fault: Fault, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    sites = history.nodes["site"]
    own = [
        site
        for site in np.unique(sites[chosen]).tolist()
        if history.sites.launch(site).number == fault.launch
    ]
    return np.asarray(chosen & np.isin(sites, own))
