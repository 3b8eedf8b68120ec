"""One Panel server for all tests. A new tab shows what its key names."""

from kbench.ui.demo import faulty_softmax
from kbench.ui.panel import server
from kbench.ui.panel.tabs import Tabs
from tests.ui import programs, runs

SHOWN = {
    "": lambda: runs.scaled((200, 256), spoiled=30000),
    "sample": lambda: runs.scaled((200, 256), spoiled=30000, blocks=[0, -1]),
    "demo": faulty_softmax,
}


class AnyTabs(Tabs):
    def enter(self, key):
        if key not in self._tabs:
            self._shown = (vars(runs) | vars(programs) | SHOWN)[key]()
        return super().enter(key)


if __name__ == "__main__":
    server.Tabs = AnyTabs
    server.serve(None)
