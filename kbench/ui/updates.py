"""Carries changes from any thread to one tab's Bokeh document, in order and with none lost."""

import asyncio
from collections.abc import Callable
from functools import partial

from bokeh.document import Document


class Updates:
    """Make one on the server's event loop."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._loop = asyncio.get_running_loop()
        self._closed = False

    def later(self, change: Callable[[], object]) -> None:
        # Adding a callback is an event of the document too. Panel may drop one from another thread.
        self._loop.call_soon_threadsafe(self._schedule, change)

    def close(self) -> None:
        self._closed = True

    def _schedule(self, change: Callable[[], object]) -> None:
        if not self._closed:
            self._document.add_next_tick_callback(partial(self._apply, change))

    def _apply(self, change: Callable[[], object]) -> None:
        # Panel leaves a held document for Bokeh to write. Its own queue strands what arrives during a flush.
        self._document.hold("collect")
        try:
            change()
        finally:
            self._document.unhold()
