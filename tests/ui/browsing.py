"""A real Chromium, and real servers on loopback for it to visit."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.ui.runs import MARKUP

ROOT = Path(__file__).parents[2]
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 60

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


class Visit:
    """A browser profile that notes its errors, and blocks and notes requests to other machines."""

    def __init__(self, browser, width=1000, height=1200, **options):
        self.errors, self.outside = [], []
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.context.set_default_timeout(PATIENCE * 1000)
        self.context.on("weberror", lambda failure: self.errors.append(failure.error.stack or ""))
        self.context.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.context.route(re.compile(r"^https?://(?!(localhost|127\.0\.0\.1)[:/])"), self._block)

    def _block(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def open(self, url):
        page = self.context.new_page()
        page.goto(url)
        return page


@contextmanager
def serving(arguments, folder, **variables):
    """Runs Python with `arguments`, and gives the first address with a token that it prints."""
    log = folder / "server.log"
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (
            found := re.search(r"http://(localhost|127\.0\.0\.1):\d+/\S*token=\S+\s", log.read_text())
        ):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        address = urlsplit(found[0].strip())
        while not _listens(address.hostname, address.port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield found[0].strip()
    finally:
        server.terminate()
        try:
            server.wait(10)
        except subprocess.TimeoutExpired:  # Jupyter waits for ever on a kernel that was still starting.
            server.kill()
            server.wait()


def _listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def install_extension(home):
    """Puts the checkout's files where the wheel would. An editable install has them as they once were."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    for source, target in project["tool"]["hatch"]["build"]["targets"]["wheel"]["shared-data"].items():
        copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copyfile
        place = home / target.replace("share/jupyter", "DATA").replace("etc/jupyter", "CONFIG")
        place.parent.mkdir(parents=True, exist_ok=True)
        copy(ROOT / source, place)


@contextmanager
def jupyter(folder):
    """Runs `kbench lab` with no settings but its own, and gives a function from a path to its address."""
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    homes = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = ["-c", "from kbench.cli import main; main()", "lab", *options]
    install_extension(folder)
    homes |= {"JUPYTER_PATH": str(folder / "DATA"), "IPYTHONDIR": str(folder / "ipython")}
    with serving(command, folder, **homes) as url:
        parts = urlsplit(url)
        yield lambda path: f"http://{parts.netloc}/{path}?{parts.query}"


def write_notebook(path, *sources):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


def run_all_cells(page):
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")


def picture(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def click_map(canvas, across, down):
    """Clicks at a share of the canvas's width and height, once there is a picture to click on."""
    expect(canvas).to_have_attribute("data-run", re.compile("."))
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] * across, "y": box["height"] * down})


def assert_markup_stays_text(page):
    """Opens every tab of a workbench on `marked_up()`."""
    views = page.locator(".workbench").last
    expect(views.locator("h2")).to_have_text("b<img>")
    expect(views.locator(".cause")).to_contain_text(MARKUP)
    expect(views.get_by_role("group", name="Source", exact=True)).to_contain_text(MARKUP)
    for tab in views.get_by_role("tablist", name="Views").get_by_role("tab").all():
        tab.click()
        expect(views.locator("[aria-busy=true]")).to_have_count(0)
    expect(views.locator(".printed")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)
    assert page.evaluate("window.injected") is None


def type_into(bench, control, text):
    field = bench.get_by_label(control, exact=True)
    field.fill(text)
    field.press("Enter")


def retype(bench, old, new):
    """Replaces the line of the open editor that has `old`."""
    bench.locator(".cm-line", has_text=old).click()
    keyboard = getattr(bench, "page", bench).keyboard
    for key in ("End", "Shift+Home"):
        keyboard.press(key)
    keyboard.insert_text(new)


def edit(bench, old, new):
    bench.get_by_role("button", name="Edit", exact=True).click()
    retype(bench, old, new)
    getattr(bench, "page", bench).keyboard.press("Control+Enter")


class Line:
    """Stands between a page and its server's websockets, and can be stalled or cut."""

    def __init__(self, context, pattern):
        self.is_cut, self._sockets = False, []
        self._stalls_at, self._held = None, []
        context.route_web_socket(pattern, self._connect)

    def _connect(self, socket):
        if self.is_cut:
            socket.close(code=4000)
        else:
            self._sockets += [socket, server := socket.connect_to_server()]
            socket.on_message(lambda message: self._pass_on(server, message))

    def _pass_on(self, server, message):
        if self._held or (self._stalls_at and self._stalls_at in message):
            self._held.append((server, message))
        else:
            server.send(message)

    @contextmanager
    def stalled_at(self, request):
        """Holds back the page's next request of this type, and all that it sends after that."""
        self._stalls_at = rf"\"type\":\"{request}\""
        yield
        assert self._held, f"The page never asked for {request}."
        held, self._stalls_at, self._held = self._held, None, []
        for server, message in held:
            server.send(message)

    def cut(self):
        self.is_cut = True
        while self._sockets:
            self._sockets.pop().close(code=4000)


def choose_theme(page, name):
    """JupyterLab keeps it for the tests that follow."""
    page.evaluate(
        f"() => {{ jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {name}'}}) }}"
    )
    expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
