"""Patterns in who wrote the wrong elements."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.patterns.chance import is_telling
from kbench.core.device import WARP_SIZE
from kbench.replay.writers import Writers


def thread_pattern(wrong: NDArray[np.bool_], writers: Writers) -> str | None:
    written = writers.thread >= 0
    if not wrong[written].any():
        return None
    among = Writers(writers.block[written], writers.thread[written], writers.line[written])
    phrases = list(_shared_traits(wrong[written], among))
    return f"They were all written {', '.join(phrases)}." if phrases else None


def _shared_traits(wrong: NDArray[np.bool_], writers: Writers) -> Iterator[str]:
    count = int(np.count_nonzero(wrong))
    group = np.ones_like(wrong)
    traits = (
        ("at line {}", writers.line),
        ("in block {}", writers.block),
        ("by warp {}", writers.thread // WARP_SIZE),
        ("by lane {}", writers.thread % WARP_SIZE),
    )
    for phrase, ids in traits:
        theirs = ids[wrong]
        # A trait counts only if it narrows down what the earlier ones left.
        narrowed = group & (ids == theirs[0])
        if (theirs == theirs[0]).all() and is_telling(count, int(narrowed.sum()), int(group.sum())):
            group = narrowed
            yield phrase.format(theirs[0])
    if group.all() and (unit := _all_but_the_first(wrong, writers)):
        yield f"by every {unit} but the first"


def _all_but_the_first(wrong: NDArray[np.bool_], writers: Writers) -> str | None:
    """The mark of a result that only the first block, warp or lane has, and the others use as well."""
    count = int(np.count_nonzero(wrong))
    units = {"block": writers.block, "warp": writers.thread // WARP_SIZE, "lane": writers.thread % WARP_SIZE}
    for unit, ids in units.items():
        later = int(np.count_nonzero(ids))
        if ids[wrong].all() and count >= 0.9 * later and is_telling(count, later, wrong.size):
            return unit
    return None
