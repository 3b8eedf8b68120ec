import asyncio
import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

import kbench as kb
from kbench.ui.viewer import snapshot_in_process
from tests.storage.altering import altered
from tests.ui.browsing import ROOT, assert_markup_stays_text, choose_theme, click_map, write_notebook
from tests.ui.programs import pipeline
from tests.ui.runs import MARKUP, marked_up, scaled

EXTENSION = ROOT / "extensions" / "jupyterlab"
PATIENCE = 60_000
"""The milliseconds that the server may take to work out the views."""


def test_it_was_built_from_these_sources():
    sources = [EXTENSION / "core.json", EXTENSION / "package.json", *sorted((EXTENSION / "src").iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    built = (EXTENSION / "built" / "sources.sha256").read_text().strip()
    assert built == digest, "Run `npm ci && npm run build` in extensions/jupyterlab."


def double_click(page, name):
    page.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
    page.locator(".jp-DirListing-item", has_text=name).dblclick()
    expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_have_text(name)
    return page.locator(".kbench-viewer:visible")


def views_in(viewer):
    return viewer.locator("iframe").element_handle(timeout=PATIENCE).content_frame()


def with_views(views, run, members):
    """Stored views that cannot be shown, in a run whose log the server will refuse."""
    run["views"], members["views"] = "views", json.dumps(views)
    run["job"]["log"] = []


def open_lab(visit, address, workspace):
    page = visit.open(address(f"lab/workspaces/{workspace}"))
    expect(page.locator(".jp-Launcher")).to_be_visible()
    return page


@pytest.mark.browser
def test_a_double_click_opens_a_saved_run_with_no_kernel(visit, lab):
    folder, address = lab
    kb.save(scaled((8, 64), spoiled=70), folder / "my run #1.kbench")
    kb.save(marked_up(), folder / "markup.kbench")
    kb.save(pipeline(), folder / "program.kbench")
    shutil.copy(ROOT / "tests/storage/samples" / "version_1_cuda.kbench", folder)
    page = open_lab(visit, address, "viewer")

    views = views_in(double_click(page, "my run #1.kbench"))
    expect(views.locator(".trail .name")).to_have_text("y[1, 6]")
    expect(views.locator(".heatmap canvas")).to_have_attribute("data-run", "1")
    click_map(views.locator(".heatmap canvas"), 0.5, 0.95)
    expect(views.locator(".chip.thread")).to_contain_text("block 7")
    expect(views.locator(".workbench")).to_have_attribute("data-theme", "light")
    choose_theme(page, "Dark")
    expect(views.locator(".workbench")).to_have_attribute("data-theme", "dark")
    choose_theme(page, "Light")
    assert views.evaluate("origin") == "null"
    page.evaluate("jupyterapp.commands.execute('docmanager:save-all')")
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    assert not kb.load(folder / "my run #1.kbench").ok

    assert_markup_stays_text(views_in(double_click(page, "markup.kbench")))
    old = views_in(double_click(page, "version_1_cuda.kbench"))
    expect(old.locator(".trail .name")).to_have_text("y[5]")
    program = views_in(double_click(page, "program.kbench"))
    program.locator("tr[data-launch='0']").click()
    expect(program.get_by_label("Verdict")).to_contain_text("launch 0")
    assert page.evaluate("jupyterapp.shell.currentWidget.context.sessionContext.session") is None


@pytest.mark.browser
def test_the_viewer_follows_its_file_and_saves_a_copy(visit, lab):
    folder, address = lab
    path = kb.save(scaled(8, spoiled=3), folder / "changing.kbench")
    page = open_lab(visit, address, "changing")
    views = double_click(page, path.name).frame_locator("iframe")
    expect(views.locator(".badge")).to_have_text("Failed")
    kb.save(scaled(8), path)
    expect(views.locator(".badge")).to_have_text("Passed")

    (target := folder / "target.kbench").write_text("old")
    page.evaluate("() => { jupyterapp.commands.execute('docmanager:save-as') }")
    page.locator(".jp-Dialog input").fill(target.name)
    page.keyboard.press("Enter")
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.get_by_role("button", name="Overwrite").click()
    assert target.read_bytes() == path.read_bytes()


@pytest.mark.browser
def test_what_the_views_cannot_show_is_told_as_text(visit, lab, tmp_path):
    folder, address = lab
    saved = kb.save(marked_up(), tmp_path / "run.kbench")
    (folder / "cut.kbench").write_bytes(saved.read_bytes()[:1000])
    altered(saved, folder / "newer.kbench", lambda run, _: run.update(version=3))
    for name, views in (("other", {"version": 0}), ("bad", {"version": 1})):
        change = partial(with_views, views)
        altered(saved, folder / f"{name} views.kbench", change)
    page = open_lab(visit, address, "text")
    expect(double_click(page, "cut.kbench")).to_contain_text("damaged")
    expect(double_click(page, "newer.kbench")).to_contain_text("Upgrade")
    for name in ("other views.kbench", "bad views.kbench"):
        viewer = double_click(page, name)
        expect(viewer.locator("p")).to_contain_text("Cannot load", timeout=PATIENCE)
        text = viewer.locator("pre")
        expect(text).to_contain_text("FAILED (assert")
        expect(text).to_contain_text(f"2      // {MARKUP}")
    assert page.evaluate("window.injected") is None


@pytest.mark.browser
def test_the_server_shows_only_its_own_files_to_its_own_user(browser, lab):
    folder, address = lab
    for place in (folder, folder.parent):
        kb.save(scaled(8), place / "guarded.kbench")

    def status(url):
        try:
            with urlopen(Request(url, b"")) as response:
                return response.status
        except HTTPError as error:
            return error.code

    url = address("kbench/views/guarded.kbench")
    assert status(url) == 200
    assert status(url.partition("?")[0]) == 403
    assert status(address("kbench/views/..%2Fguarded.kbench")) == 404


def test_working_out_the_views_has_a_time_limit(tmp_path):
    path = kb.save(scaled(8), tmp_path / "run.kbench")
    # Playwright keeps an event loop running in this thread.
    with ThreadPoolExecutor() as pool, pytest.raises(kb.Error, match=r"more than 0\.01 s"):
        pool.submit(asyncio.run, snapshot_in_process(str(path), seconds=0.01)).result()


@pytest.mark.browser
def test_cuda_cells_are_highlighted_as_they_are_typed(visit, lab):
    folder, address = lab
    body = "__global__ void k() {}  // it's C++"
    write_notebook(folder / "cells.ipynb", f"\n%%cuda k\n{body}", "def f(): pass")
    page = visit.open(address("lab/workspaces/cells/tree/cells.ipynb"))
    first, second = (page.locator(".jp-CodeCell .cm-content").nth(number) for number in range(2))

    def token(cell, text):
        return cell.locator(".cm-line span").get_by_text(text, exact=True)

    expect(token(first, "// it's C++")).to_be_visible()
    assert token(first, "__global__").get_attribute("class") == token(first, "void").get_attribute("class")
    second.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(f"%%cuda\n{body}")
    expect(token(second, "// it's C++")).to_be_visible()
    page.keyboard.press("Control+Home")
    page.keyboard.press("Delete")
    expect(token(second, "// it's C++")).to_have_count(0)
