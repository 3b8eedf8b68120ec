import json
import queue

import pytest

from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments
from kbench.ui.live.messages import Switchboard
from kbench.ui.protocol import requests
from kbench.ui.protocol.wire import request_key
from tests.ui.runs import scaled


@pytest.fixture(scope="module")
def send():
    controller, replies = Controller(scaled((4, 32), spoiled=70)), queue.Queue()
    switchboard = Switchboard(controller, Experiments(controller), replies.put)

    def send(text):
        switchboard.receive(text)
        return json.loads(replies.get(timeout=60))

    return send


def enveloped(request):
    return json.dumps({"view": "a", "id": 7, "request": request})


def test_an_answer_goes_back_to_the_view_that_asked(send):
    reply = send(enveloped({"type": "block", "run": 1, "array": 0, "launch": 0, "block": 1}))
    assert (reply["view"], reply["id"], "error" in reply) == ("a", 7, False)
    assert reply["answer"]["wrong"] == [int(thread == 6) for thread in range(64)]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"type": "values"}, "missing required field `array`"),
        ({"type": "values", "array": "0"}, "Expected `int`, got `str` - at `$.array`"),
        ({"type": "values", "array": -1}, "Expected `int` >= 0"),
        ({"type": "values", "array": 0, "colour": 1}, "unknown field `colour`"),
        ({"type": "authors"}, "Invalid value 'authors'"),
        ([], "Expected `object`"),
        ({"type": "values", "array": 9}, "no array 9 among 2 arrays"),
        ({"type": "values", "array": 0, "region": {"index": [4, 0]}}, "has no element [4, 0]"),
        ({"type": "values", "array": 0, "region": {"at": [0, 0], "row": 5}}, "axis 5 down"),
        ({"type": "scale", "array": 0, "field": "status"}, "but not 'status'"),
        ({"type": "document", "document": "x"}, "no text called 'x'"),
        ({"type": "block", "array": 0, "launch": 3, "block": 0}, "no launch 3"),
        ({"type": "explain", "run": 2, "array": 0, "index": [0, 0]}, "Run 2 is no longer on show"),
        ({"type": "open", "trial": 0}, "no trial 0"),
    ],
)
def test_a_bad_request_is_refused_by_name(send, sent, words):
    reply = send(enveloped(sent))
    assert (reply["id"], "answer" in reply) == (7, False)
    assert words in reply["error"]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"request": {"type": "stop"}}', None])
def test_a_message_with_no_sender_is_refused(send, text):
    assert "cannot read this message" in send(text)["error"]


def test_answers_keep_the_names_that_saved_snapshots_use():
    assert request_key(requests.Values(0, run=3)) == '{"array":0,"type":"values"}'
    assert request_key(requests.Accesses(0, 1, 2)) == '{"block":1,"launch":0,"thread":2,"type":"accesses"}'
