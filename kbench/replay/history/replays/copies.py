"""The copies from the host in the middle of a job. A history ends at the bytes that they bring."""

from collections.abc import Iterator
from dataclasses import replace

from kbench.core.job import Copy, Job, Launch
from kbench.core.memory import Rows


def copies_between(job: Job, earlier: int, later: int) -> Iterator[Copy]:
    """Those after one launch and before another, by their positions. `later` may be one past the last."""
    begun = 0
    for command in job.log:
        begun += isinstance(command, Launch)
        if isinstance(command, Copy) and earlier < begun <= later:
            yield command


def copied_rows(copy: Copy) -> list[Rows]:
    """The bytes that a copy changes, within its buffer."""
    return [replace(rows, offset=copy.offset + rows.offset) for rows in copy.source.parts]
