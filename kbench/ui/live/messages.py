"""Routes the messages of web/hosts/live.js: questions to the inspector, commands to the controller."""

from collections.abc import Callable
from typing import assert_never

from msgspec.structs import replace

from kbench.core.errors import Error
from kbench.ui.assets import asset
from kbench.ui.inspecting.kernels import unified_diff
from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments
from kbench.ui.live.selection import reported_selection
from kbench.ui.live.worker import Worker
from kbench.ui.protocol import requests
from kbench.ui.protocol.answers import Answer, Reply
from kbench.ui.protocol.wire import Envelope, decode_envelope, decode_request, encode, refusal
from kbench.ui.report import report_page


class Switchboard:
    def __init__(self, controller: Controller, experiments: Experiments, post: Callable[[str], None]) -> None:
        self._controller, self._experiments, self._post = controller, experiments, post
        # With three workers, the thread map never waits for an explanation, and the heatmap for neither.
        self._quick = Worker("kbench-views")
        self._mapping = Worker("kbench-map")
        self._replaying = Worker("kbench-replay")

    def receive(self, text: str) -> None:
        envelope = None
        try:
            envelope = decode_envelope(text)
            request = decode_request(envelope)
        except Error as error:
            self._post(_addressed(refusal(error), envelope))
        else:
            self._worker_for(request).submit(lambda: self._reply(envelope, request))

    def _worker_for(self, request: requests.Request) -> Worker:
        if isinstance(request, requests.WriterQuestion):
            return self._mapping
        return (
            self._replaying if isinstance(request, requests.ReplayQuestion | requests.Report) else self._quick
        )

    def _reply(self, envelope: Envelope, request: requests.Request) -> None:
        try:
            text = _addressed(Reply(answer=self._answer(request)), envelope)
        except Exception as error:
            text = _addressed(refusal(error), envelope)
        self._post(text)

    def _answer(self, request: requests.Request) -> Answer:
        history = self._controller.history
        if isinstance(request, requests.Command):
            self._obey(request)
            return None
        match request:
            case requests.Diff():
                return history.inspector(request.run).diff(request, history.inspector(request.old_run))
            case requests.Python():
                start = "" if history.position is None else f"run = program.runs[{history.position}]\n"
                return start + history.entry(request.run).recipe.python()
            case requests.Unified():
                return unified_diff(history.entry(1).run, request.file, request.text)
            case requests.Report():
                return report_page(history.entry(request.run).run)
            case requests.Editor():
                return asset("editor.js")
        if request.run != history.number and not isinstance(request, requests.QuickQuestion):
            raise Error(f"Run {request.run} is no longer on show.")
        return history.inspector(request.run).answer(request)

    def _obey(self, command: requests.Command) -> None:
        controller, history = self._controller, self._controller.history
        match command:
            case requests.Select():
                if command.run == history.number:
                    controller.selection = reported_selection(history.entry(command.run).run, command)
            case requests.Draft():
                controller.keep_draft(command.text, command.name)
            case requests.Edit():
                controller.edit(command.text, command.kernel, command.headers)
            case requests.Show():
                controller.show(command.position)
            case requests.Restore():
                controller.restore(command.run)
            case requests.Compare():
                self._experiments.compare(command.run)
            case requests.Extend():
                self._experiments.extend(command)
            case requests.Open():
                self._experiments.open(command.trial)
            case requests.Locate():
                self._experiments.locate(command.seconds)
            case requests.Stop():
                controller.stop()
            case _:
                assert_never(command)


def _addressed(reply: Reply, envelope: Envelope | None) -> str:
    return encode(replace(reply, view=envelope.view, id=envelope.id) if envelope else reply)
