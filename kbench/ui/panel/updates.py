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
        # Add the callback on the event loop, because Panel may lose one that another thread adds.
        self._loop.call_soon_threadsafe(self._schedule, change)

    def close(self) -> None:
        self._closed = True

    def _schedule(self, change: Callable[[], object]) -> None:
        if not self._closed:
            self._document.add_next_tick_callback(partial(self._apply, change))

    def _apply(self, change: Callable[[], object]) -> None:
        # While the document is held, Bokeh sends the changes. Panel's own queue would leave unsent
        # any change that arrives while it is flushing.
        self._document.hold("collect")
        try:
            change()
        finally:
            self._document.unhold()
