"""How many threads kbench keeps busy at once. No result depends on the number."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from kbench.core.errors import Error

MOST_THREADS = 64

_IS_ALONE = ContextVar("is_alone", default=False)


def thread_count() -> int:
    """`KBENCH_THREADS`, or else the CPUs that this process may use."""
    if _IS_ALONE.get():
        return 1
    given = os.environ.get("KBENCH_THREADS", "").strip()
    if given and not (given.isdecimal() and int(given)):
        raise Error(
            f"KBENCH_THREADS is {given!r}. Set it to a number from 1 up, or unset it to use every CPU."
        )
    return min(int(given) if given else _usable_cpus(), MOST_THREADS)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For the task of an executor, whose other workers already fill the CPUs."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


def _usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _container_quota())


@cache
def _container_quota() -> int:
    """A container often sees all the host's CPUs, but gets the time of only a few."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return MOST_THREADS
