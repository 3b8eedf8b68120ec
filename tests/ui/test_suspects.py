import pytest
from playwright.sync_api import expect

import kbench as kb
from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments
from tests.ui.runs import short_sums


def check_what_was_found(page):
    expect(page.locator(".suspect .chip").first).to_have_text("kernel.cu:3")
    expect(page.locator(".source [data-line='3'] .remark")).to_contain_text("suspect")
    repair = page.locator(".repair").first
    expect(repair).to_contain_text("This edit makes it pass, on the given inputs, 3 fresh inputs")
    expect(repair.locator(".removed")).to_contain_text("int tiles = cols / TILE;")
    expect(repair.locator(".added")).to_contain_text("(cols + TILE - 1) / TILE")
    expect(page.locator(".overlay p").last).to_have_text("8 needed, not usedwithin x[21, 32:40]")
    page.get_by_role("tab", name="Explanation").click()
    expect(page.locator(".reasons .step")).to_have_count(0)
    page.locator(".step", has_text="32 passes").first.get_by_role("button", name="why").click()
    expect(page.locator(".reasons .step", has_text="t < tiles")).to_contain_text("2 >= 2")
    page.get_by_role("tab", name="Suspects").click()


@pytest.mark.browser
def test_the_line_is_found_and_kept_in_the_report_and_its_repair_passes(visit, live, tmp_path):
    page = live("short_sums")
    page.get_by_role("button", name="Find the line").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save report").click()
    download.value.save_as(tmp_path / "found.html")
    check_what_was_found(page)
    page.get_by_role("button", name="Try it").first.click()
    expect(page.locator(".badge")).to_have_text("Passed")
    expect(page.locator(".editor")).to_contain_text("(cols + TILE - 1) / TILE")
    page.get_by_role("button", name="Back to run 1").click()
    expect(page.locator(".repair").first).to_be_visible()
    check_what_was_found(visit.open((tmp_path / "found.html").as_uri()))


def test_stop_keeps_what_was_found_and_so_does_a_saved_file(tmp_path):
    controller = Controller(run := short_sums())
    controller.observe(
        lambda key, text: '"isSearching":true' in text and "hunks" in text and controller.stop()
    )
    Experiments(controller).locate()
    assert controller.wait(120)
    shown = controller.state["located"]
    assert '"isSearching":false' in shown and "hunks" in shown
    assert Controller(kb.load(kb.save(run, tmp_path / "found.kbench"))).state["located"] == shown
