import pytest
from playwright.sync_api import expect

import kbench as kb
from tests.emulator.hopper.gemm import line_of
from tests.ui.browsing import edit
from tests.ui.runs import hung_pipeline

pytestmark = pytest.mark.browser


def check_the_hang(page):
    expect(page.locator(".hang .stuck").first).to_contain_text("waits for phase 0 of full[0]")
    expect(page.locator(".hang .stuck", has_text="phase 0 of empty[0]")).to_contain_text("warp 8")
    page.locator(".hang .got .deed", has_text="copies 4,096 bytes").click()
    source = page.get_by_role("group", name="Source", exact=True)
    expect(source.locator(".linked")).to_have_attribute("data-line", str(line_of("load(a_tiles")))


def test_a_hang_opens_on_who_waits_for_what_and_its_repair_shows_every_phase(visit, live, tmp_path):
    check_the_hang(visit.open(kb.report(hung_pipeline(), tmp_path / "report.html").as_uri()))
    check_the_hang(page := live("hung_pipeline"))
    edit(page, "expect(&full", "expect(&full[s], 4608);")
    expect(page.locator(".badge")).to_have_text("Passed")
    page.get_by_role("tab", name="By stage").click()
    expect(page.locator(".phase", has_text="full[1], phase 2")).to_contain_text("expects 4,608 bytes")
    expect(page.locator(".stuck")).to_have_count(0)
