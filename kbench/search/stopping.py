"""Lets a progress callback stop a search whose tries catch every exception."""

from collections.abc import Iterator
from contextlib import contextmanager

from kbench.core.job import Progress


class _Stopped(BaseException):
    """Carries an exception of the progress callback past the handlers of a try."""


@contextmanager
def stoppable(progress: Progress) -> Iterator[Progress]:
    """Gives a callback to use in its place. What `progress` raises is raised again as the block ends."""

    def guarded(share: float) -> None:
        try:
            progress(share)
        except Exception as error:
            raise _Stopped(error) from None

    try:
        yield guarded
    except _Stopped as stopped:
        raise stopped.args[0] from None
