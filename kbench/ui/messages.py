"""Routes the messages of web/hosts/live.js: questions to the inspector, commands to the controller."""

import json
from collections.abc import Callable
from typing import Any

from kbench.core.errors import Error
from kbench.ui.assets import asset
from kbench.ui.controller import Controller
from kbench.ui.experiments import Experiments
from kbench.ui.inspector import MAPPING, QUICK, REPLAYS, refusal
from kbench.ui.selection import reported_selection
from kbench.ui.worker import Worker


class Switchboard:
    def __init__(self, controller: Controller, experiments: Experiments, post: Callable[[str], None]) -> None:
        self._controller, self._experiments, self._post = controller, experiments, post
        # Three workers, so that neither map waits for an explanation, nor the heatmap for any replay.
        self._quick = Worker("kbench-views")
        self._slow = dict.fromkeys(MAPPING, Worker("kbench-map")) | dict.fromkeys(
            REPLAYS, Worker("kbench-replay")
        )

    def receive(self, text: str) -> None:
        message = json.loads(text)
        request = message.pop("request")
        kind = request.pop("type")
        self._slow.get(kind, self._quick).submit(lambda: self._reply(message, kind, request))

    def _reply(self, address: dict[str, Any], kind: str, request: dict[str, Any]) -> None:
        try:
            text = json.dumps({**address, "answer": self._answer(kind, request)}, allow_nan=False)
        except Exception as error:
            text = json.dumps(address | refusal(error))
        self._post(text)

    def _answer(self, kind: str, request: dict[str, Any]) -> Any:
        controller, history = self._controller, self._controller.history
        number = request.pop("run", None)
        if kind in self._slow and number != history.number:
            raise Error(f"Run {number} is no longer on show.")
        if kind in QUICK or kind in self._slow:
            return getattr(history.inspector(number), kind)(**request)
        match kind:
            case "diff":
                return history.inspector(number).diff(
                    old=history.inspector(request.pop("old_run")), **request
                )
            case "python":
                return history.entry(number).recipe.python()
            case "editor":
                return asset("editor.js")
            case "select":
                if number == history.number:
                    controller.selection = reported_selection(history.entry(number).run, request)
            case "draft":
                controller.publish("draft", request["text"])
            case "edit":
                controller.edit(request["text"])
            case "restore":
                controller.restore(number)
            case "compare":
                self._experiments.compare(number)
            case "open":
                self._experiments.open(request["trial"])
            case "stop":
                controller.stop()
            case _:
                raise Error(f"The workbench has no request {kind!r}. Reload the page.")
        return None
