"""A Jupyter server extension that works out the views of a .kbench file when JupyterLab opens it.

That replays a kernel which may come from anyone, so it happens in a process of its own, with a time limit.
The server imports this module as it starts, so the rest of kbench is imported only in that process.
"""

import asyncio
import subprocess
import sys
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, path_regex
from jupyter_server.utils import ensure_async, to_os_path, url_path_join
from tornado import web

from kbench.core.errors import Error

MOST_SECONDS = 120
MOST_PROCESSES = 2


class ViewsHandler(APIHandler):
    auth_resource = "contents"

    def initialize(self, processes: asyncio.Semaphore) -> None:
        self._processes = processes
        self._work: asyncio.Future[bytes] | None = None

    @web.authenticated
    @authorized("read")  # type: ignore[untyped-decorator]
    async def post(self, path: str) -> None:
        """Answers with a gzipped snapshot, or with JSON whose `message` says why this file has none.

        It is a POST so that Jupyter refuses it from other sites.
        """
        # The contents manager refuses a path that is hidden, or outside the server's folder.
        await ensure_async(self.contents_manager.get(path, content=False))  # type: ignore[no-untyped-call]
        file = to_os_path(path, self.contents_manager.root_dir)  # type: ignore[arg-type]
        self._work = asyncio.ensure_future(self._snapshot(file))
        try:
            snapshot = await self._work
        except Error as error:
            await self.finish({"message": str(error)})
        except asyncio.CancelledError:
            return
        else:
            await self.finish(snapshot, set_content_type="application/octet-stream")

    def on_connection_close(self) -> None:
        if self._work:
            self._work.cancel()

    async def _snapshot(self, file: str) -> bytes:
        async with self._processes:
            return await snapshot_in_process(file)


async def snapshot_in_process(file: str, seconds: float = MOST_SECONDS) -> bytes:
    # With -P, Python imports nothing from the current folder, where a stranger's files may lie.
    command = (sys.executable, "-P", "-c", f"from {__name__} import main; main()", file)
    # On Windows, Jupyter's event loop cannot start a process, so a thread waits for this one.
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
    ending = asyncio.ensure_future(asyncio.to_thread(process.communicate))
    try:
        snapshot, complaint = await asyncio.wait_for(asyncio.shield(ending), seconds)
    except TimeoutError:
        raise Error(f"Working them out took more than {seconds:g} s.") from None
    finally:
        process.kill()
        await ending
    if process.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(last_line or f"The process that works them out ended with status {process.returncode}.")
    return snapshot


def main() -> None:
    from kbench.storage import load
    from kbench.ui.snapshots.snapshot import take_snapshot

    try:
        sys.stdout.buffer.write(take_snapshot(load(sys.argv[1])))
    except Error as error:
        sys.exit(str(error))


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    route = url_path_join(server.base_url, f"kbench/views{path_regex}")
    server.web_app.add_handlers(
        ".*", [(route, ViewsHandler, {"processes": asyncio.Semaphore(MOST_PROCESSES)})]
    )
