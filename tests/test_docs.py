import doctest
import re
import runpy
from pathlib import Path

import nbformat
import pytest

import kbench as kb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
SEPARATOR = "-- the end of an example --"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda p: p.name
)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    for library in re.findall(r"^import (torch|triton)$", text_of(page), re.MULTILINE):
        pytest.importorskip(library)
    script = tmp_path / f"{page.stem}.py"
    examples = EXAMPLE.findall(text_of(page))
    script.write_text("".join(f"{code}print({SEPARATOR!r})\n" for code, _ in examples), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    *outputs, _ = capsys.readouterr().out.split(SEPARATOR)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for (_, shown), printed in zip(examples, outputs, strict=True):
        assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if path not in text_of(PAGES[0])] == []


@pytest.mark.parametrize("name", kb.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(kb, name) is not None
    assert re.search(rf"kb\.{name}\b", text_of(ROOT / "docs/reference/api.md"))


def test_the_first_steps_show_the_program_that_the_tour_runs():
    cells = nbformat.read(ROOT / "notebooks/01_tour.ipynb", 4).cells
    (program,) = (cell.source.partition("\n")[2] for cell in cells if cell.source.startswith("%%writefile"))
    assert f"```py\n{program}\n```" in text_of(ROOT / "docs/start/first-steps.md")
