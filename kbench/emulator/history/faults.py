"""Finds the memory and synchronisation faults that lie on a history."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kbench.emulator.findings.strikes import Strike
from kbench.emulator.history.history import IN_MEMORY, History
from kbench.emulator.history.nodes import Role
from kbench.emulator.machine.code import SPACE_SHIFT, WINDOW_SHIFT, Kind, Space
from kbench.emulator.machine.state import FaultKind

_READS = (Role.INPUT, Role.LOADED, Role.UNSET)


def faults_on(history: History, strikes: Sequence[Strike]) -> list[tuple[Strike, int]]:
    """Each such strike, with the first node that it left undefined, or else the last it may have spoiled."""
    found = []
    for strike in strikes:
        if len(spoiled := np.flatnonzero(_spoiled(history, strike))):
            undefined = spoiled[np.isin(history.roles[spoiled], (Role.UNSET, Role.STRAY))]
            found.append((strike, int(undefined[0] if len(undefined) else spoiled[-1])))
    return found


def _spoiled(history: History, strike: Strike) -> NDArray[np.bool_]:
    roles, sites, addresses = history.roles, history.nodes["site"], history.nodes["address"]
    here = sites == strike.site
    in_area = addresses >> WINDOW_SHIFT == (strike.area.start >> WINDOW_SHIFT if strike.area else -1)
    match strike.kind:
        case FaultKind.OUT_OF_BOUNDS:
            spoiled = here & (roles == Role.STRAY)
        case FaultKind.UNDEFINED_MEMORY | FaultKind.ABSENT_LANE:
            spoiled = here & (roles == Role.UNSET)
        case FaultKind.UNDEFINED_REGISTER:
            spoiled = _in_launch(history, strike, (roles == Role.UNSET) & (addresses == strike.offset))
        case FaultKind.RACE:
            # A write that races with reads alone still leaves the right value.
            kinds = {strike.sites.step(site).kind for site in (strike.site, strike.other_site)}
            victims = np.isin(roles, _READS if Kind.LOAD in kinds else IN_MEMORY)
            spoiled = (here | (sites == strike.other_site)) & in_area & victims
        case _ if (
            strike.kind in (FaultKind.MISALIGNED, FaultKind.WRONG_SPACE) or strike.step.kind > Kind.SYNC_WARP
        ):
            spoiled = here
        case _ if strike.step.kind in (Kind.BARRIER, Kind.SYNC_WARP):
            is_shared = addresses >> SPACE_SHIFT == Space.SHARED
            spoiled = _in_launch(history, strike, is_shared & np.isin(roles, _READS))
        case _:
            spoiled = np.zeros_like(here)
    return np.asarray(spoiled)


def _in_launch(history: History, strike: Strike, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    sites = history.nodes["site"]
    own = [site for site in np.unique(sites[chosen]).tolist() if strike.sites.launch(site) is strike.loaded]
    return np.asarray(chosen & np.isin(sites, own))
