import hashlib
import json
from pathlib import Path

import pytest

UI = Path(__file__).parents[2] / "kbench" / "ui"


def sources():
    return sorted((path for path in (UI / "web").rglob("*") if path.suffix in (".js", ".css")), key=str)


@pytest.mark.parametrize("name", ["views.js", "editor.js"])
def test_the_bundle_was_built_from_these_sources(name):
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources())).hexdigest()
    assert digest in (UI / "static" / name).read_text("utf-8")[:200], "Run `npm ci && npm run build`."


def test_no_view_can_turn_text_into_markup():
    sinks = ("innerHTML", "outerHTML", "insertAdjacentHTML", "document.write", "setHTMLUnsafe")
    assert [path.name for path in sources() if any(sink in path.read_text("utf-8") for sink in sinks)] == []


def test_node_does_not_take_the_scripts_of_a_venv_in_the_checkout_for_modules():
    assert "type" not in json.loads((UI.parents[1] / "package.json").read_text("utf-8"))
