"""The workbench as a Panel page, for one browser tab."""

from collections.abc import Callable
from functools import partial
from typing import Any

import panel
import param
from panel.custom import JSComponent

from kbench.ui.assets import asset, views_module
from kbench.ui.live.controller import STATE
from kbench.ui.live.controls import PROBE_MEANING, SPACE_MEANING, SWEEP_MEANING, Control, example_space
from kbench.ui.live.messages import Switchboard
from kbench.ui.panel.tabs import Tabs
from kbench.ui.panel.updates import Updates

FIELD_WIDTH, LETTER_WIDTH, HELP_WIDTH = 108, 8, 24
"""In pixels. A field grows to fit its label."""


class KbenchViews(JSComponent):
    _esm = views_module("renderInPanel")

    tab = param.String()
    run_json = param.String()
    status_json = param.String()
    history_json = param.String()
    trials_json = param.String()
    palettes_json = param.String()
    drafts_json = param.String()
    program_json = param.String()
    located_json = param.String()


class Page:
    """Make one while Panel sets up a session. It lives as long as that session."""

    def __init__(self, tabs: Tabs) -> None:
        document = panel.state.curdoc
        assert document is not None
        updates = Updates(document)
        tab = tabs.enter(b"".join(panel.state.session_args.get("tab", ())).decode(errors="replace"))
        self._controller = controller = tab.controller
        experiments = tab.experiments

        def listener(key: str, text: str) -> None:
            updates.later(partial(self._mirror, key, text))

        # A run may be under way from before a reload, so listen before reading the state.
        controller.observe(listener)
        document.on_session_destroyed(
            lambda _: controller.unobserve(listener), lambda _: updates.close(), lambda _: tabs.leave(tab)
        )
        state = {f"{key}_json": controller.state[key] for key in STATE}
        self._views = KbenchViews(sizing_mode="stretch_width", margin=0, tab=tab.key, **state)  # type: ignore[no-untyped-call]
        switchboard = Switchboard(
            controller, experiments, lambda text: updates.later(partial(self._views._send_msg, text))
        )
        self._views.on_msg(lambda event: switchboard.receive(event.data))
        self._fields: dict[str, Any] = {}
        self._showing = False
        self._more = self._widget(panel.widgets.Toggle, "More", 64)
        self._rows = [panel.FlexBox(gap="6px 8px", align_items="end", margin=(0, 0, 10, 0)) for _ in range(2)]  # type: ignore[no-untyped-call]
        self._rows[1].visible = False
        self._more.param.watch(lambda _: updates.later(self._show_more), "value")
        space = self._widget(panel.widgets.TextInput, "sweep over", 400, description=SPACE_MEANING)
        sweep = self._widget(panel.widgets.Button, "Sweep", 70, description=SWEEP_MEANING)
        sweep.on_click(lambda _: experiments.sweep(space.value_input or space.placeholder))
        probe = self._widget(panel.widgets.Button, "Probe", 70, description=PROBE_MEANING)
        probe.on_click(lambda _: experiments.probe())
        self._space = space
        self._experiments = [space, sweep, probe]
        self._refresh()
        self.layout = panel.Column(*self._rows, self._views, sizing_mode="stretch_width")

    def _show_more(self) -> None:
        self._rows[1].visible = self._more.value and self._more.visible

    def _mirror(self, key: str, text: str) -> None:
        if key in STATE:
            setattr(self._views, f"{key}_json", text)
        else:
            self._refresh()

    def _refresh(self) -> None:
        controls = self._controller.controls()
        self._more.visible = bool(controls)
        self._showing = True
        try:
            if controls:
                self._space.placeholder = example_space(self._controller.run)
            for control in controls:
                if control.name not in self._fields:
                    self._fields[control.name] = self._field(control)
                field = self._fields[control.name]
                if control.choices:
                    field.options = control.menu
                else:
                    field.placeholder = control.default
                field.value = control.value
        finally:
            self._showing = False
        first = [*(self._fields[each.name] for each in controls if each.primary), self._more]
        second = [self._fields[each.name] for each in controls if not each.primary] + self._experiments
        for row, fields in zip(self._rows, (first, second), strict=True):
            if row.objects != fields:
                row.objects = fields
        self._show_more()

    def _field(self, control: Control) -> Any:
        kind = (
            partial(panel.widgets.Select, options=control.menu)
            if control.choices
            else panel.widgets.TextInput
        )
        width = max(FIELD_WIDTH, LETTER_WIDTH * len(control.label) + HELP_WIDTH)
        field = self._widget(kind, control.label, width, value=control.value, description=control.meaning)
        field.param.watch(partial(self._changed, control.name), "value")
        return field

    def _changed(self, control: str, event: Any) -> None:
        if not self._showing:
            self._controller.change(control, event.new)

    def _widget(self, kind: Callable[..., Any], label: str, width: int, **options: Any) -> Any:
        return kind(label=label, margin=0, width=width, stylesheets=[asset("panel.css")], **options)
