"""The controls, as ipywidgets."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets

from kbench.ui.live.controller import Controller
from kbench.ui.live.controls import PROBE_MEANING, SPACE_MEANING, SWEEP_MEANING, Control, example_space
from kbench.ui.live.experiments import Experiments


class Toolbar:
    def __init__(self, controller: Controller, experiments: Experiments) -> None:
        self._controller = controller
        self._made: list[Any] = []
        self.fields: dict[str, Any] = {}
        self._menus: dict[str, dict[str, str]] = {}
        self._more = self._make(ipywidgets.ToggleButton, description="More", tooltip="Show all controls")
        self._rows = [self._make(ipywidgets.Box) for _ in range(2)]
        for row in self._rows:
            row.add_class("kbench-controls")
        space = self._make(ipywidgets.Text, **_labelled("sweep over", SPACE_MEANING))
        space.add_class("kbench-wide")
        sweep = self._make(ipywidgets.Button, description="Sweep", tooltip=SWEEP_MEANING)
        sweep.on_click(lambda _: experiments.sweep(space.value or space.placeholder))
        probe = self._make(ipywidgets.Button, description="Probe", tooltip=PROBE_MEANING)
        probe.on_click(lambda _: experiments.probe())
        self._space = space
        self._experiments = [space, sweep, probe]
        self._more.observe(self._fold, "value")
        self._fold(None)
        self.box = self._make(ipywidgets.VBox, children=self._rows)
        self.refresh()

    def refresh(self) -> None:
        """Set the widgets to the controller's values. It ignores the change events that follow."""
        controls = self._controller.controls()
        self.box.layout.display = None if controls else "none"
        if controls and not self._space.value:
            self._space.placeholder = example_space(self._controller.run)
        for control in controls:
            # New options would reset a Dropdown's value, which could not be told from the user's doing so.
            if self._menus.get(control.name) != control.menu:
                self.fields[control.name], self._menus[control.name] = self._field(control), control.menu
            field = self.fields[control.name]
            # Any change to a Text wipes what is being typed, so set the placeholder only where it would show.
            if not control.choices and not control.value:
                field.placeholder = control.default
            field.value = control.value
        self._rows[0].children = [*(self.fields[each.name] for each in controls if each.primary), self._more]
        self._rows[1].children = [
            *(self.fields[each.name] for each in controls if not each.primary),
            *self._experiments,
        ]

    def close(self) -> None:
        for widget in self._made:
            for part in (widget.layout, getattr(widget, "style", widget), widget):
                part.close()

    def _fold(self, _: Any) -> None:
        self._rows[1].layout.display = None if self._more.value else "none"

    def _field(self, control: Control) -> Any:
        common = {**_labelled(control.label, control.meaning), "value": control.value}
        if control.choices:
            field = self._make(ipywidgets.Dropdown, options=control.menu, **common)
        else:
            field = self._make(ipywidgets.Text, continuous_update=False, **common)
        field.observe(lambda change: self._controller.change(control.name, change.new), "value")
        return field

    def _make(self, kind: Callable[..., Any], **options: Any) -> Any:
        self._made.append(widget := kind(**options))
        return widget


def _labelled(label: str, meaning: str) -> dict[str, Any]:
    """A field that has a label ignores its own tooltip, so the label carries it."""
    description = f'<span title="{html.escape(meaning)}">{html.escape(label)}</span>'
    return {"description": description, "description_allow_html": True}
