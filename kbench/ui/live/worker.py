"""A background thread that lives only while there is work."""

import threading
from collections import deque
from collections.abc import Callable


class Worker:
    """Runs jobs one at a time, in order. Its thread is a daemon, and never keeps Python from exiting."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must not raise."""
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) == 1:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether all jobs were done in time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._jobs, timeout)

    def _work(self) -> None:
        while True:
            self._jobs[0]()
            with self._changed:
                self._jobs.popleft()
                if not self._jobs:
                    self._changed.notify_all()
                    return
