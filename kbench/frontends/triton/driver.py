"""Lends Triton a GPU to compile for, and puts back all that this changes."""

import copy
import hashlib
import linecache
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kbench.frontends.triton.functions import is_jit, path_of, reachable

# Triton's active driver and linecache belong to the whole process.
_LOCK = threading.RLock()


class _ForThisThread:
    """Is one driver to the thread that made it. Other threads keep the driver that they had."""

    def __init__(self, own: Any, displaced: Any) -> None:
        self._thread, self._own, self._displaced = threading.get_ident(), own, displaced

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own if threading.get_ident() == self._thread else self._displaced.active, name)


@contextmanager
def driving(own: Any) -> Iterator[None]:
    """Meanwhile `own` is Triton's driver in all threads."""
    from triton.runtime import driver

    # Reading `driver.active` would start the real driver, or fail where there is no GPU.
    displaced = dict(vars(driver))
    driver.set_active(own)
    try:
        yield
    finally:
        vars(driver).update(displaced)


@contextmanager
def targeting(own: Any) -> Iterator[None]:
    """Meanwhile, in this thread, the launcher, `tl.target_info` and the user's heuristics all see `own`."""
    from triton.runtime import driver

    with _LOCK, driving(_ForThisThread(own, copy.copy(driver))), caching_by_file():
        yield


@contextmanager
def caching_by_file() -> Iterator[None]:
    """Triton's cache ignores file names, and would give the lines of another copy of the same kernel."""
    from triton.compiler import ASTSource

    previous = ASTSource.hash
    # A kernel gets the same key however many of these contexts are open.
    tritons_own = getattr(previous, "tritons_own", previous)

    def with_paths(source: Any) -> str:
        functions = filter(is_jit, (source.fn, *source.constants.values()))
        paths = sorted({path_of(each) for function in functions for each in reachable(function)})
        return hashlib.sha256(f"{tritons_own(source)} {paths!a}".encode()).hexdigest()

    vars(with_paths)["tritons_own"] = tritons_own
    ASTSource.hash = with_paths
    try:
        yield
    finally:
        ASTSource.hash = previous


@contextmanager
def showing(texts: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile Triton, which reads source through linecache, finds these texts under these paths."""
    with _LOCK:
        saved = {path: linecache.cache[path] for path in texts if path in linecache.cache}
        for path, text in texts.items():
            linecache.cache[path] = (len(text), None, [f"{line}\n" for line in text.split("\n")], path)
        try:
            yield
        finally:
            for path in texts:
                linecache.cache.pop(path, None)
            linecache.cache.update(saved)


@contextmanager
def unregistered() -> Iterator[None]:
    """Newer versions list jit functions by name. One that kbench makes must not displace the user's."""
    from triton.runtime.jit import JITFunction

    registry = JITFunction.run.__globals__.get("_triton_jit_function_registry", {})
    with _LOCK:
        saved = dict(registry)
        try:
            yield
        finally:
            registry.update(saved)
            for name in registry.keys() - saved.keys():
                del registry[name]
