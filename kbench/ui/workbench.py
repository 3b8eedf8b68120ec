"""The workbench in JupyterLab and Notebook 7."""

import threading
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle
from matplotlib.figure import Figure

from kbench.core.errors import Error
from kbench.core.program import Program
from kbench.core.run import Run
from kbench.core.summary import verdict
from kbench.ui import figures
from kbench.ui.assets import asset, views_module
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.live.controller import STATE, Controller
from kbench.ui.live.experiments import Experiments
from kbench.ui.live.messages import Switchboard
from kbench.ui.live.selection import Selection
from kbench.ui.toolbar import Toolbar

STILL_AFTER = 1.0
"""Seconds of quiet before the saved picture is drawn again, so that it never delays the views."""


class _Views(anywidget.AnyWidget):
    _esm = views_module("renderInJupyter")
    _css = asset("jupyter.css")


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """Linked views of a run or a program, with controls that run it again. Show it as a cell's last value."""

    def __init__(self, run: Run | Program) -> None:
        self._controller: Controller | None = None
        controller = Controller(run)
        self._views = _Views()
        self._views.add_traits(
            **{f"{key}_json": traitlets.Unicode(controller.state[key]).tag(sync=True) for key in STATE}
        )
        experiments = Experiments(controller)
        switchboard = Switchboard(controller, experiments, self._views.send)
        self._receive = lambda _widget, text, _buffers: switchboard.receive(text)
        self._views.on_msg(self._receive)
        self._toolbar = Toolbar(controller, experiments)
        self._stills: list[DisplayHandle] = []
        self._redraw = threading.Timer(STILL_AFTER, self._update_stills)
        super().__init__([self._toolbar.box, self._views])
        self.add_class("kbench-workbench")
        self._controller = controller
        controller.observe(self._mirror)

    @property
    def run(self) -> Run:
        """The run on show."""
        return self._open().run

    @property
    def history(self) -> tuple[Run, ...]:
        """The runs so far, oldest first."""
        return tuple(entry.run for entry in self._open().history.entries.values())

    @property
    def selection(self) -> Selection:
        """The chosen `output`, `index`, `launch`, `block`, `thread`, `file`, `line` and `finding`."""
        return self._open().selection

    @property
    def controls(self) -> dict[str, Any]:
        """The controls' ipywidgets by name. Setting the `value` of one is the same as typing it."""
        return {each.name: self._toolbar.fields[each.name] for each in self._open().controls()}

    def wait(self, timeout: float | None = None) -> Run:
        """The run on show, once all changes have been run."""
        if not self._open().wait(timeout):
            raise TimeoutError(f"The workbench is still running after {timeout} seconds.")
        return self.run

    def heatmap(self, output: int = 0, field: str | None = None) -> Figure:
        """`field` is "ratio" (error / tolerance), "absolute", "relative", "ulp", "value" or "reference"."""
        return figures.heatmap(self._inspector(), output, field)

    def thread_map(self, output: int = 0, by: str = "block") -> Figure:
        """The output, coloured `by` the "block", "warp", "lane" or "line" that wrote each element."""
        return figures.thread_map(self._inspector(), output, by)

    def close(self) -> None:
        """Remove the workbench from the notebook, stop its work and let go of its runs."""
        controller, self._controller = self._controller, None
        if controller:
            controller.close()
            self._redraw.cancel()
            self._views.on_msg(self._receive, remove=True)
            self._toolbar.close()
            for widget in (self._views.layout, self._views, self.layout):
                widget.close()
            del self._toolbar, self._receive
            self.children = ()
        super().close()

    def __repr__(self) -> str:
        if self._controller is None:
            return "<Workbench closed>"
        shown = self._controller.shown
        return f"<Workbench {shown.verdict if isinstance(shown, Program) else verdict(self.run)}>"

    def _ipython_display_(self) -> None:
        # The picture is a separate output. With no kernel, JupyterLab shows only an error for the widget's.
        DisplayHandle().display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]
        self._stills.append(handle := DisplayHandle())  # type: ignore[no-untyped-call]
        handle.display(self._still(), raw=True)  # type: ignore[no-untyped-call]

    def _open(self) -> Controller:
        if self._controller is None:
            raise Error("This workbench is closed. Make another with kb.Workbench(run).")
        return self._controller

    def _inspector(self) -> Inspector:
        history = self._open().history
        return history.inspector(history.number)

    def _mirror(self, key: str, text: str) -> None:
        if key in STATE:
            setattr(self._views, f"{key}_json", text)
        else:
            self._toolbar.refresh()
        if key == "run" and self._stills:
            self._redraw.cancel()
            self._redraw = threading.Timer(STILL_AFTER, self._update_stills)
            self._redraw.daemon = True
            self._redraw.start()

    def _still(self) -> dict[str, Any]:
        controller = self._open()
        shown = controller.shown
        if controller.histories.is_empty:
            return {"text/plain": str(shown)}
        history = controller.history
        headings = [shown.verdict] if isinstance(shown, Program) else []
        text = str(shown if isinstance(shown, Program) else self.run)
        if history.number > 1:
            # The cell above the picture still has the code of the first run.
            recipe = history.current.recipe
            changed = [
                f"As the notebook has it: {verdict(history.entry(1).run)}",
                f"Below is run {history.number} of the workbench, with {recipe.in_words()}.",
            ]
            headings += changed
            text = "\n".join([*changed, str(self.run), "", recipe.python()])
        return {"image/png": figures.still(self._inspector(), *headings), "text/plain": text}

    def _update_stills(self) -> None:
        still = self._still()
        for handle in self._stills:
            handle.update(still, raw=True)  # type: ignore[no-untyped-call]
