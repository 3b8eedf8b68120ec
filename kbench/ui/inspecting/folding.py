"""Finds the loops in a list of launches, so that a thousand passes take the room of one."""

from collections.abc import Hashable, Sequence

from kbench.ui.protocol.launch_list import Fold

LEAST_PASSES = 3
MOST_PERIODS = 128
"""How many lengths of a loop's body are tried at each place. It keeps a list with no loops quick."""


def find_folds(items: Sequence[Hashable]) -> list[Fold]:
    """From the start on, each fold is the one that covers the most items. Its body is folded in turn."""
    codes: dict[Hashable, int] = {}
    sequence = [codes.setdefault(item, len(codes)) for item in items]
    following = _next_occurrences(sequence)
    folds, start = [], 0
    while start < len(sequence):
        period, passes = _longest_repeat(sequence, following, start)
        if passes > 1:
            folds.append(Fold(start, period, passes, find_folds(sequence[start : start + period])))
        start += period * passes
    return folds


def _next_occurrences(sequence: list[int]) -> list[int]:
    """For each position, the next one that holds the same item, or else the length of the sequence."""
    following = [len(sequence)] * len(sequence)
    latest: dict[int, int] = {}
    for position, item in enumerate(sequence):
        if item in latest:
            following[latest[item]] = position
        latest[item] = position
    return following


def _longest_repeat(sequence: list[int], following: list[int], start: int) -> tuple[int, int]:
    """The period and the passes, or (1, 1) if nothing repeats from `start` on."""
    best, again = (1, 1), start
    for _ in range(MOST_PERIODS):
        again = following[again]
        period = again - start
        if start + LEAST_PASSES * period > len(sequence):
            break
        if sequence[again - 1] != sequence[again + period - 1]:
            continue
        body, passes = sequence[start:again], 1
        while sequence[start + passes * period : again + passes * period] == body:
            passes += 1
        if passes >= LEAST_PASSES and period * passes > best[0] * best[1]:
            best = period, passes
    return best
