import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.ui.browsing import (
    PATIENCE,
    Line,
    Visit,
    assert_markup_stays_text,
    click_map,
    edit,
    retype,
    type_into,
)
from tests.ui.runs import SCALE

pytestmark = pytest.mark.browser


@pytest.fixture
def url(browser, panel_url):
    return panel_url


def test_it_asks_for_the_token(browser, url):
    profile = Visit(browser)
    page = profile.open(f"http://{urlsplit(url).netloc}/")
    page.get_by_label("Token").fill("wrong")
    with page.expect_response("**/login?*") as refusal:
        page.keyboard.press("Enter")
    assert refusal.value.status == 401
    page.get_by_label("Token").fill(url.partition("token=")[2])
    page.keyboard.press("Enter")
    expect(page.locator(".badge")).to_have_text("Failed")
    profile.context.close()


def test_no_session_opens_without_the_token(url):
    script = f"from bokeh.client import pull_session; pull_session(url='http://{urlsplit(url).netloc}/')"
    client = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE)
    assert client.returncode != 0 and "403" in client.stderr.splitlines()[-1]


def test_tabs_share_no_state(visit, url):
    first, second = visit.open(url), visit.open(url)
    type_into(first, "SPOILED", "-1")
    expect(first.locator(".badge")).to_have_text("Passed")
    type_into(second, "BLOCK", "128")
    expect(second.locator(".meta")).to_contain_text("block 128")
    expect(second.locator(".badge")).to_have_text("Failed")
    expect(first.locator(".meta")).to_contain_text("block 64")


def test_zooming_a_large_array_fetches_its_elements(visit, url):
    page = visit.open(url)
    expect(page.locator(".trail .name")).to_have_text("y[117, 48]")
    canvas = page.locator(".heatmap canvas")
    expect(canvas).to_have_attribute("data-run", "1")
    assert canvas.get_attribute("data-step") != "1,1"
    for _ in range(4):
        canvas.press("+")
    expect(canvas).to_have_attribute("data-step", "1,1")
    click_map(canvas, 0.5, 0.5)
    expect(page.locator(".trail .name")).not_to_have_text("y[117, 48]")
    row, column = map(int, page.locator(".trail .name").inner_text()[2:-1].split(","))
    block, thread = divmod(row * 256 + column, 64)
    expect(page.locator(".chip.thread")).to_have_text(f"block {block}, thread {thread}")


def test_an_edit_survives_its_error_and_the_history_compares_and_restores(visit, url):
    page = visit.open(url)
    edit(page, "SPOILED", "y[i] = 2 * oops[i];")
    expect(page.get_by_role("alert")).to_contain_text("oops")
    expect(page.locator(".cm-line.bad")).to_contain_text("oops")

    type_into(page, "BLOCK", "32")
    expect(page.locator(".meta")).to_contain_text("block 32")
    expect(page.locator(".draft")).to_be_visible()
    page.locator(".cm-line", has_text="oops").click()
    for key in ("End", *["Backspace"] * len("oops[i];")):
        page.keyboard.press(key)
    page.keyboard.insert_text("x[i];")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".badge")).to_have_text("Passed")

    page.get_by_role("tab", name="Runs").click()
    page.get_by_role("row", name="as given").get_by_text("Diff").click()
    expect(page.locator(".row.added")).to_contain_text("y[i] = 2 * x[i];")
    page.get_by_role("tab", name="Runs").click()
    page.get_by_role("row", name="as given").get_by_text("Restore").click()
    expect(page.locator(".badge")).to_have_text("Failed")
    expect(page.get_by_label("BLOCK", exact=True)).to_have_value("64")


def test_a_click_opens_a_result_of_a_sweep(visit, url):
    page = visit.open(url)
    page.get_by_role("button", name="More").click()
    type_into(page, "sweep over", "SPOILED = 5, -1")
    page.get_by_role("button", name="Sweep").click()
    # Each click is answered by a burst of updates, all of which must arrive.
    for spoiled, verdict in [(-1, "Passed"), (5, "Failed")] * 4:
        page.get_by_role("button", name=f"SPOILED={spoiled}").click()
        expect(page.locator(".badge")).to_have_text(verdict)
        expect(page.locator(".progress")).to_be_hidden()


def test_markup_stays_text(live):
    page = live("marked_up")
    assert_markup_stays_text(page)


def test_a_comparison_is_a_view_and_never_the_reference(live):
    page = live()
    type_into(page, "SPOILED", "-1")
    expect(page.locator(".badge")).to_have_text("Passed")
    page.get_by_role("tab", name="Runs").click()
    page.get_by_role("row", name="as given").get_by_text("Outputs").click()
    expect(page.locator(".headline")).to_contain_text("Differs from run 1scale1 of 51,200 elements differ")
    type_into(page, "BLOCK", "32")
    expect(page.locator(".headline")).to_contain_text("Passedscale51,200 of 51,200 match the reference")
    type_into(page, "SPOILED", "")
    expect(page.locator(".badge")).to_have_text("Failed")
    expect(page.get_by_label("SPOILED", exact=True)).to_have_value("30000")


def test_runs_and_edits_outlast_a_reload_and_a_lost_connection_and_can_be_taken_along(visit, live, tmp_path):
    line = Line(visit.context, "**/ws*")
    page = live()
    page.set_viewport_size({"width": 1280, "height": 500})
    edit(page, "SPOILED", "y[i] = oops;")
    expect(page.locator(".echo")).to_contain_text("oops")
    expect(page.locator(".echo")).to_be_in_viewport()
    retype(page, "oops", "y[i] = 2 * x[i];")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".outcome")).to_have_text("Passed")
    retype(page, "int i", "int i = blockIdx.x * BLOCK + threadIdx.x;  // before the reload")
    page.reload()
    expect(page.locator(".badge")).to_have_text("Passed")
    page.get_by_role("button", name="Show edit").click()
    expect(page.locator(".cm-content")).to_contain_text("before the reload")

    page.route("**/login", lambda route: route.fulfill(status=503) if line.is_cut else route.continue_())
    line.cut()
    expect(page.get_by_role("alert")).to_contain_text("connection to Python is lost")
    retype(page, "int i", "int i = blockIdx.x * BLOCK + threadIdx.x;  // while offline")
    with page.expect_event("load"):
        line.is_cut = False
    expect(page.get_by_role("tab", name="Runs")).to_have_text("Runs2")
    visit.errors[:] = [error for error in visit.errors if "503" not in error]

    taken = {}
    for what in ("source", "diff"):
        with page.expect_download() as download:
            page.get_by_role("combobox", name="Export").select_option(f"Download {what}")
        taken[what] = download.value.path().read_text()
    (tmp_path / "kernel.cu").write_text(SCALE)
    subprocess.run(["git", "apply", "-p0"], input=taken["diff"], text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "kernel.cu").read_text() == taken["source"] and "while offline" in taken["source"]


def test_a_probed_input_says_so_and_a_bad_setting_keeps_its_error_through_a_sweep(live):
    page = live("absolute")
    page.get_by_role("button", name="More").click()
    page.get_by_role("button", name="Probe").click()
    page.get_by_role("button", name="negative").first.click()
    expect(page.get_by_label("inputs").locator("option:checked")).to_have_text("as probed")
    type_into(page, "BLOCK", "5000")
    expect(page.get_by_role("alert")).to_contain_text("5,000")
    type_into(page, "sweep over", "block = (64, 1), (32, 1); inputs = tiny")
    page.get_by_role("button", name="Sweep").click()
    expect(page.locator(".trials .title")).to_contain_text("0 of 2 configurations passed")
    expect(page.get_by_role("alert")).to_contain_text("5,000")


def test_a_header_that_holds_the_fault_is_edited_and_the_edit_outlasts_a_define(live):
    page = live("with_faulty_header")
    expect(page.locator(".row.bad")).to_contain_text("threadIdx.x + 1")
    edit(page, "threadIdx.x + 1", "y[threadIdx.x] = ONE")
    expect(page.locator(".cm-line[data-remark^=error]")).to_be_visible()
    retype(page, "ONE", "y[threadIdx.x] = ONE;")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".badge")).to_have_text("Passed")
    type_into(page, "ONE", "2")
    expect(page.locator(".trail")).to_contain_text("= 2")
    expect(page.locator(".badge")).to_have_text("Passed")
