"""A run or a program as one HTML file that works offline."""

import base64
import hashlib
import html
import os
from pathlib import Path

from kbench.core.errors import Error
from kbench.core.files import replacing
from kbench.core.misuse import as_path
from kbench.core.program import Program, require_run_or_program
from kbench.core.run import Run
from kbench.core.summary import verdict
from kbench.ui.assets import asset
from kbench.ui.snapshots.snapshot import take_snapshot

PAGE_STYLE = """
:root { color-scheme: light dark; background: #f3f5f8; }
@media (prefers-color-scheme: dark) { :root { background: #0f1115; } }
body { max-width: 1400px; margin: 0 auto; padding: 16px; }
"""

_START = """
const bytes = Uint8Array.from(atob(document.getElementById("snapshot").text), (c) => c.charCodeAt(0));
const summary = document.getElementById("summary");
kbench.mountSnapshot(summary.parentElement, bytes).then(() => summary.remove());
"""

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main><pre id="summary">{summary}</pre></main>
<script id="snapshot" type="text/plain">{snapshot}</script>
<script>{script}</script>
</html>
"""


def report(run: Run | Program, path: str | os.PathLike[str]) -> Path:
    """Write the workbench's read-only views of a run or a program to one HTML file, and return its path."""
    require_run_or_program(run, "report")
    target = as_path(path)
    page = report_page(run)
    try:
        with replacing(target) as file:
            file.write(page.encode(errors="replace"))
    except OSError as error:
        raise Error(f"Cannot write the report to {target}: {error.strerror}. Choose another path.") from error
    return target


def report_page(run: Run | Program) -> str:
    script = asset("views.js") + _START
    return _PAGE.format(
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        title=html.escape(run.verdict if isinstance(run, Program) else verdict(run)),
        style=PAGE_STYLE,
        summary=html.escape(str(run)),
        snapshot=base64.b64encode(take_snapshot(run)).decode(),
        script=script,
    )
