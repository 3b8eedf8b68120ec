import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.ui.browsing import PATIENCE, Visit, assert_markup_stays_text, click_map, panel_server, type_into

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def url(browser, tmp_path_factory):
    with panel_server(tmp_path_factory.mktemp("panel"), "scaled((200, 256), spoiled=30000)") as url:
        yield url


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
    page.get_by_role("button", name="Edit", exact=True).click()
    page.locator(".cm-line", has_text="SPOILED").click()
    for key in ("End", "Shift+Home"):
        page.keyboard.press(key)
    page.keyboard.insert_text("y[i] = 2 * oops[i];")
    page.keyboard.press("Control+Enter")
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
    for spoiled, verdict in [(-1, "Passed"), (5, "Failed")] * 10:
        page.get_by_role("button", name=f"SPOILED={spoiled}").click()
        expect(page.locator(".badge")).to_have_text(verdict)
        expect(page.locator(".progress")).to_be_hidden()


def test_markup_stays_text(visit, tmp_path):
    with panel_server(tmp_path, "marked_up()") as url:
        page = visit.open(url)
        assert_markup_stays_text(page)
        page.close()
