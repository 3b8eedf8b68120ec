"""Programs and ops in a browser."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import kbench as kb
from kbench.core.findings import Origin
from kbench.core.program import Program
from kbench.ui.snapshots import snapshot
from tests.ui.browsing import edit
from tests.ui.programs import checked_op, failed_test, pipeline, timing_loop
from tests.ui.runs import MARKUP

pytestmark = pytest.mark.browser


@pytest.fixture
def show(visit, tmp_path):
    """The report is of a saved file, so that both are tested at once."""

    def show(shown):
        loaded = kb.load(kb.save(shown, tmp_path / "saved.kbench"))
        return visit.open(kb.report(loaded, tmp_path / "report.html").as_uri())

    return show


def row(page, launch):
    return page.locator(f"tr[data-launch='{launch}']").last


def source(page):
    return page.get_by_role("group", name="Source", exact=True)


def verdict(page):
    return page.get_by_label("Verdict")


def test_a_report_opens_on_the_first_fault_and_leads_to_each_launch(show):
    page = show(pipeline())
    expect(page.get_by_label("Program").locator(".finding").first).to_contain_text("freed before")
    expect(row(page, 1)).to_have_attribute("aria-current", "true")
    expect(row(page, 1)).to_contain_text("y from cudaMemcpy")
    expect(source(page).locator(".row.bad")).to_contain_text("y[i + 1]")

    page.locator(".step", has_text="library op").click()
    page.get_by_role("button", name="launch 0, scale").click()
    expect(verdict(page).locator(".badge")).to_have_text("Passed")
    expect(page.locator(".chip.thread")).to_have_text("block 1, thread 31")
    expect(source(page).locator(".linked")).to_contain_text("a * x[i]")

    expect(row(page, 2)).to_contain_text("y in part")
    row(page, 2).click()
    expect(verdict(page)).to_contain_text("1 still unwritten of 64")
    row(page, 2).get_by_role("button", name="scale").press("ArrowDown")
    page.keyboard.press("Enter")
    expect(verdict(page)).to_contain_text("wrote to no array")
    page.get_by_role("tab", name="Stepper").click()
    expect(page.locator(".moment")).to_contain_text("of idle")
    page.get_by_role("button", name="Next fault").click()
    expect(page.locator(".moment")).to_contain_text("of smooth")


def test_a_loop_folds_and_the_report_says_what_it_lacks(show, monkeypatch):
    monkeypatch.setattr(snapshot, "FOR_SOUND", replace(snapshot.FOR_SOUND, size=0))
    page = show(timing_loop())
    assert page.locator("tbody tr").count() < 10
    expect(row(page, 599)).to_have_attribute("aria-current", "true")
    expect(page.get_by_label("Program")).to_contain_text("views of launches 0 to 598")
    page.get_by_label("Pass").first.fill("7")
    page.keyboard.press("Enter")
    expect(row(page, 13)).to_contain_text("x from launch 12")
    expect(row(page, 13)).to_contain_text("data dropped")
    page.get_by_label("Go to launch").fill("301")
    page.keyboard.press("Enter")
    expect(row(page, 301)).to_have_attribute("aria-current", "true")
    expect(page.get_by_text("left out of this copy. kb.Workbench")).to_be_visible()


def test_a_list_with_no_loop_has_pages(show, monkeypatch):
    monkeypatch.setattr(snapshot, "FOR_SOUND", replace(snapshot.FOR_SOUND, size=0))
    runs = []
    for number, run in enumerate(timing_loop().runs[:250]):
        launch = replace(run.job.launches[0], origin=Origin("main.cu", number + 1))
        runs.append(replace(run, job=replace(run.job, log=(*run.job.log[:-1], launch))))
    page = show(Program(runs=runs))
    expect(verdict(page)).to_contain_text("no longer has its arrays")
    expect(source(page)).to_contain_text("a * x[i]")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("button", name="Earlier").click()
    expect(row(page, 100)).to_contain_text("main.cu:101")


def test_a_program_that_stopped_before_any_launch_and_its_text_stays_text(show):
    page = show(Program(name=MARKUP, error=MARKUP, unchecked=[MARKUP]))
    expect(page.locator(".badge")).to_have_text("Stopped")
    expect(page.get_by_text(MARKUP)).to_have_count(3)
    expect(page.get_by_label("Launches")).to_have_count(0)


def test_the_views_of_an_op_follow_the_launch_of_the_selected_step(show):
    page = show(checked_op())
    expect(row(page, 0)).to_contain_text("no finding")
    expect(source(page).locator(".row.bad")).to_contain_text("a * x[i]")
    page.locator(".step", has_text="launch 1, shift").click()
    expect(row(page, 1)).to_have_attribute("aria-current", "true")
    expect(source(page).locator(".linked")).to_contain_text("z[i] = moved")
    expect(source(page).locator(".row.bad")).to_have_count(0)
    expect(page.locator(".caption")).to_contain_text("launch 1, shift")
    page.get_by_role("tab", name="Stepper").click()
    expect(page.locator(".locals")).to_contain_text("moved")
    page.get_by_role("tab", name="Passes").click()
    row(page, 0).click()
    expect(page.get_by_role("group", name="The stage's text")).to_contain_text("void scale")


def test_a_failed_test_is_the_heatmap_of_all_that_lies_behind_it(show):
    page = show(failed_test())
    expect(verdict(page)).to_contain_text("64 of 64 elements wrong")
    expect(page.get_by_label("Launches").last).to_contain_text("aten.neg")
    expect(page.locator(".threadmap .key").first).to_contain_text("not by a kernel")
    expect(page.locator(".story")).to_contain_text("aten.neg")


def test_an_edit_in_a_live_program_reruns_one_launch_and_says_so(live):
    page = live("pipeline")
    edit(page, "float next", "float next = y[i];")
    expect(page.get_by_text("Run repeats only launch 1")).to_be_visible()
    expect(verdict(page)).to_contain_text("launch 1 alone, run again")
    expect(verdict(page).locator(".badge")).to_have_text("Passed")
    expect(page.get_by_label("Program").locator(".badge")).to_have_text("Failed")
    row(page, 3).click()
    expect(source(page)).to_contain_text("negative")
    expect(page.locator(".draft")).to_be_hidden()
    expect(page.get_by_label("grid", exact=True)).to_have_value("1")
    row(page, 1).click()
    expect(source(page)).to_contain_text("float next = y[i];")


def test_an_edit_in_a_live_op_reruns_all_of_it(live):
    page = live("checked_op")
    expect(page.locator(".story")).to_be_visible()
    row(page, 1).click()
    expect(source(page)).to_contain_text("void shift")
    edit(page, "float moved", "float moved = y[i] + 2;")
    expect(verdict(page).locator(".badge")).to_have_text("Passed")
    expect(page.get_by_text("Run calls three_launches again")).to_be_visible()
    expect(page.locator(".cm-content")).to_contain_text("y[i] + 2")
    expect(page.locator("tr.choice .tag.good")).to_have_count(3)
