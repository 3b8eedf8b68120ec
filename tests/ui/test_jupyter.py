import base64

import nbformat
import pytest
from playwright.sync_api import expect

from tests.ui.browsing import (
    PATIENCE,
    Line,
    assert_markup_stays_text,
    choose_theme,
    click_map,
    edit,
    picture,
    run_all_cells,
    type_into,
    write_notebook,
)

pytestmark = pytest.mark.browser


def wait_for_run(bench, number):
    for view in (".heatmap canvas", ".threadmap canvas", ".code[aria-label=Source]"):
        expect(bench.locator(view)).to_have_attribute("data-run", str(number))


def test_the_tour_in_jupyterlab(visit, lab):
    _, address = lab
    page = visit.open(address("lab/workspaces/tour/tree/01_tour.ipynb"))
    run_all_cells(page)
    benches = page.locator(".kbench-workbench")
    built = benches.filter(has=page.get_by_label("bind_thread", exact=True))
    faulty = benches.filter(has=page.get_by_label("BLOCK", exact=True)).last
    built.wait_for(timeout=3 * PATIENCE * 1000)  # It is the last of the tour's cells.
    built.scroll_into_view_if_needed()
    wait_for_run(built, 1)
    source = built.get_by_role("group", name="Source", exact=True)

    def look():
        return source.inner_text(), *map(picture, built.locator("canvas").all())

    before = look()
    type_into(built, "bind_thread", "64")
    wait_for_run(built, 2)
    assert all(old != new for old, new in zip(before, look(), strict=True))
    expect(built.locator(".meta")).to_contain_text("block 64")

    type_into(built, "bind_thread", "5000")
    expect(built.get_by_role("alert")).to_contain_text("ScheduleError")
    expect(built.locator(".meta")).to_contain_text("block 64")

    for threads in (32, 96, 128, 160, 256):
        type_into(built, "bind_thread", str(threads))
    expect(built.locator(".meta")).to_contain_text("block 256")
    expect(built.locator(".progress")).to_be_hidden()
    expect(built.get_by_role("alert")).to_be_hidden()
    expect(built.get_by_label("bind_thread", exact=True)).to_have_value("256")

    # A result that arrives while the next value is being typed must leave that text alone.
    type_into(built, "bind_thread", "352")
    built.get_by_label("bind_thread", exact=True).fill("38")
    expect(built.locator(".meta")).to_contain_text("block 352")
    expect(built.locator(".progress")).to_be_hidden()
    assert built.get_by_label("bind_thread", exact=True).input_value() == "38"

    faulty.scroll_into_view_if_needed()
    wait_for_run(faulty, 1)
    click_map(faulty.locator(".heatmap canvas"), 0.41, 0.95)
    expect(faulty.locator(".chip.thread")).to_contain_text("block 15")
    # The arrow keys and "d" belong to the workbench here, not to the notebook.
    for key in ("ArrowUp", "d", "d"):
        page.keyboard.press(key)
    expect(faulty.locator(".chip.thread")).to_contain_text("block 14")
    selected = faulty.locator(".trail .name").inner_text()
    reader = page.locator(".jp-CodeCell", has_text="hunt.selection")
    reader.locator(".cm-content").click()
    page.keyboard.press("Control+Enter")
    expect(reader.locator(".jp-OutputArea")).to_contain_text(f"({selected[2:-1]}) (")

    light = faulty.locator(".threadmap canvas").evaluate_handle("canvas => [canvas, canvas.toDataURL()]")
    choose_theme(page, "Dark")
    page.wait_for_function("([canvas, before]) => canvas.toDataURL() !== before", arg=light)
    choose_theme(page, "Light")

    edit(faulty, "warp < 3", "if (lane == 0) {")
    expect(faulty.locator(".badge")).to_have_text("Passed")


def test_fields_hear_enter_and_an_outage_is_told(visit, lab):
    folder, address = lab
    write_notebook(folder / "outage.ipynb", "from tests.ui.runs import *\nkb.Workbench(scaled((3, 4, 64)))")
    line = Line(visit.context, "**/api/kernels/*/channels*")
    page = visit.open(address("lab/workspaces/outage/tree/outage.ipynb"))
    run_all_cells(page)
    bench = page.locator(".kbench-workbench")
    wait_for_run(bench, 1)
    type_into(bench, "Block", "5")
    expect(bench.locator(".trail .name")).to_contain_text("y[1, 1, ")
    (field := bench.get_by_label("BLOCK", exact=True)).hover()
    expect(field).to_have_attribute("title", "The define BLOCK.")

    line.cut()
    expect(bench.get_by_role("alert")).to_contain_text("connection to Python is lost")
    bench.get_by_role("tab", name="Stepper").click()
    line.is_cut = False
    expect(bench.locator(".moment")).to_contain_text("block 5")
    expect(bench.get_by_role("alert")).to_be_hidden()

    page.evaluate("() => { jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    expect(bench.get_by_role("alert")).to_contain_text("run the notebook's cells again")
    expect(bench.locator(".verdict.outdated")).to_be_visible()
    expect(bench.locator(".kbench-controls").first).to_have_attribute("inert", "")
    bench.get_by_role("tab", name="Memory").click()
    expect(bench.locator(".memory")).to_contain_text("Python was restarted")


def test_notebook_7_and_the_saved_picture(visit, lab):
    folder, address = lab
    pytest.importorskip("notebook")
    opening = (
        "import kbench as kb\nfrom tests.ui.runs import marked_up\nbench = kb.Workbench(marked_up())\nbench"
    )
    write_notebook(folder / "saved.ipynb", opening)
    page = visit.open(address("notebooks/saved.ipynb"))
    run_all_cells(page)
    assert_markup_stays_text(page)
    still = page.locator(".jp-RenderedImage img")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()

    first = still.get_attribute("src")
    type_into(page, "block", "2")
    expect(still).not_to_have_attribute("src", first)
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    outputs = nbformat.read(folder / "saved.ipynb", 4).cells[0].outputs
    assert "FAILED (" in outputs[-1].data["text/plain"] and "block 2" in outputs[-1].data["text/plain"]
    assert "of the workbench, with block = 2." in outputs[-1].data["text/plain"]
    assert base64.b64decode(outputs[-1].data["image/png"]).startswith(b"\x89PNG")

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(still).to_be_visible()
    # Notebook 7 logs errors of its own at every start, with or without a workbench.
    visit.errors[:] = [error for error in visit.errors if "/static/notebook/" not in error]
