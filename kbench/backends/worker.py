"""A child process that holds a driver, so that whatever happens to the driver leaves the notebook alive."""

import atexit
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

from kbench.backends.messages import channel, receive, send
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.platforms import require_linux

PATIENCE = 300.0
"""The seconds that a driver may take over anything but a kernel: starting, building or copying."""
POLL = 0.05
MOST_OUTPUT = 1 << 20

Message = tuple[Literal["result", "error", "fault", "launched", "finished", "ended"], Any]


class WorkerLost(Exception):
    """The worker did not survive a request. The next request starts another."""

    def __init__(
        self, cause: str, is_hang: bool = False, in_kernel: bool = False, launch: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.is_hang = is_hang
        self.in_kernel = in_kernel
        self.launch = launch
        """The number of the launch that was running, if it ran alone."""
        self.printed = ""
        self.log = ""


class Worker:
    """Calls the functions of one module in a child process, one call at a time."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._child: _Child | None = None
        self._lock = threading.RLock()
        atexit.register(self._end)

    def call(
        self, function: str, *arguments: Any, timeout: float = PATIENCE, progress: Progress | None = None
    ) -> tuple[Any, str]:
        """The result, and what was printed meanwhile. `timeout` applies to each launch of a kernel."""
        with self._lock:
            if self._child is None or not self._child.is_usable():
                self._end()
                self._child = _Child(self._module)
            child = self._child
            try:
                kind, value = child.exchange((function, arguments), timeout, progress)
            except BaseException as error:
                child.kill()
                if isinstance(error, WorkerLost):
                    error.printed, error.log = child.drain()
                self._end()
                raise
            printed, _ = child.drain()
        if kind == "error":
            raise value
        return value, printed

    def ask(self, function: str, *arguments: Any) -> Any:
        """For calls that launch no kernel, where a lost worker is nobody's finding."""
        try:
            return self.call(function, *arguments)[0]
        except WorkerLost as lost:
            raise driver_failure(lost) from None
        except Error:
            self.stop()  # A driver looks for devices once, and the user may now go and install one.
            raise

    def stop(self) -> None:
        with self._lock:
            self._end()

    def _end(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()


def driver_failure(lost: WorkerLost) -> Error:
    said = f"\nIts last words:\n{lost.log[-2000:].strip()}" if lost.log.strip() else ""
    return Error(f"The driver {lost.cause}, before any kernel ran. The next run starts it afresh.{said}")


class _Child:
    def __init__(self, module: str) -> None:
        require_linux()
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="kbench-"))
        self._streams = [self._folder / "printed", self._folder / "log"]
        paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
        # A plain subprocess, unlike multiprocessing's, does not import the user's main script again.
        ours, theirs = channel()
        with theirs, self._streams[1].open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kbench.backends.serve", module, self._folder],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
                start_new_session=True,
            )
        with ours:  # Its two files keep it open.
            self._requests, replies = ours.makefile("wb"), ours.makefile("rb")
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(replies, self._messages), daemon=True).start()

    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def exchange(self, request: Any, timeout: float, progress: Progress | None) -> Message:
        with suppress(OSError):  # A dead child is reported below, with its exit status.
            send(request, self._requests)
        launch: int | None = None
        allowed, since, is_running, has_run = PATIENCE, time.monotonic(), False, False
        while True:
            try:
                kind, value = self._messages.get(timeout=POLL)
            except queue.Empty:
                if time.monotonic() - since > allowed:
                    raise WorkerLost(
                        f"did not finish within {allowed:g} s", is_running, has_run, launch
                    ) from None
                if progress:
                    progress(0.0)
                continue
            if kind in ("result", "error"):
                return kind, value
            if kind in ("fault", "ended"):
                raise WorkerLost(value or self._cause_of_death(), in_kernel=has_run, launch=launch)
            is_running, has_run, launch = kind == "launched", True, value
            allowed, since = timeout if is_running else PATIENCE, time.monotonic()

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        if status is not None and -status in signal.valid_signals():
            return f"died of {signal.Signals(-status).name}"
        return f"ended with status {status}"

    def drain(self) -> tuple[str, str]:
        """What the child has written to its standard output and error since the last time."""
        texts = []
        for path in self._streams:
            with path.open("a+b") as file:
                file.seek(0)
                texts.append(file.read(MOST_OUTPUT).decode(errors="replace"))
                file.truncate(0)
        return texts[0], texts[1]

    def kill(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)

    def close(self) -> None:
        if self._owner != os.getpid():  # Inherited through a fork, and still in its owner's use.
            return
        self.kill()
        with suppress(OSError):
            self._requests.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _listen(stream: IO[bytes], messages: queue.SimpleQueue[Message]) -> None:
    with stream, suppress(Exception):  # However the stream breaks off, it means that the child is gone.
        while True:
            messages.put(receive(stream))
    messages.put(("ended", None))
