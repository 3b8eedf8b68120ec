import gzip
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import kbench as kb
from kbench.ui.demo import faulty_softmax
from kbench.ui.snapshots import snapshot
from tests.ui.browsing import ROOT, assert_markup_stays_text, click_map, picture
from tests.ui.runs import built_softmax, marked_up, miscompiled_softmax, overrunning, scaled

pytestmark = pytest.mark.browser


@pytest.fixture
def show(visit, tmp_path):
    def show(run):
        page = visit.open(kb.report(run, tmp_path / "report.html").as_uri())
        expect(page.locator(".verdict")).to_be_visible()
        return page

    return show


def heatmap(page):
    canvas = page.locator(".heatmap canvas")
    expect(canvas).to_have_attribute("data-run", "1")
    return canvas


def test_it_opens_on_the_answer(show):
    run = faulty_softmax()
    page = show(run)
    expect(page.locator(".badge")).to_have_text("Failed")
    expect(page.locator(".cause .text")).to_have_text(run.findings[0].message.replace("`", ""))
    expect(page.locator(".trail")).to_contain_text("y[0, 96] = NaN")
    marked = page.get_by_role("group", name="Source", exact=True).locator(".row.bad.linked")
    expect(marked).to_have_attribute("data-line", "24")
    expect(marked).to_be_in_viewport()
    expect(page.get_by_role("tab", name="Pipeline")).to_have_count(0)
    click_map(heatmap(page), 0.4, 0.9)
    expect(page.locator(".trail")).to_contain_text("NaN")
    expect(page.locator(".explanation")).to_contain_text("is NaN too, and was also written on line 24")
    expect(page.locator(".step.suspicious").last).to_contain_text("never written")


def test_a_fault_that_spoils_no_element_is_in_every_view(show):
    page = show(overrunning())
    expect(page.locator(".concern")).to_contain_text("is right, but the run failed. out-of-bounds")
    expect(page.locator(".caption")).to_contain_text("64 of 64 threads wrote to y")
    page.get_by_role("button", name="Step to it").click()
    expect(page.locator(".moment")).to_contain_text("pass 601 of 700")
    page.get_by_role("button", name="Next pass").click()
    expect(page.locator(".moment")).to_contain_text("pass 602 of 700")
    (counter := page.locator(".local", has=page.get_by_text("j", exact=True))).click()
    expect(counter).to_have_text("j602")
    page.get_by_role("tab", name="Memory").click()
    expect(page.locator(".footprint").first).to_contain_text("out of bounds: 100 reads from x[600] to x[699]")
    expect(page.locator(".footprint", has_text="shared float[32, 32]")).to_contain_text("31 bank conflicts")
    page.get_by_role("tab", name="Details").click()
    page.locator(".cause").click()
    expect(page.locator(".concern")).to_contain_text("reads x[600]")


def test_the_stepper_opens_on_the_pass_that_made_the_element(show):
    kernel = kb.from_cuda(
        "__global__ void k(int* y) {\n  for (int j = 0; j < 900; j++)\n    y[j] = j == 700;\n}"
    )
    page = show(kb.run(kernel, kb.out(900, "int32"), grid=1, block=1, expected=np.zeros(900, "int32")))
    page.get_by_role("tab", name="Stepper").click()
    expect(page.locator(".local.changed")).to_have_text("y[700]1")


def test_a_click_leads_from_element_to_thread_to_line(show):
    page = show(scaled((8, 32), spoiled=7))
    click_map(heatmap(page), 0.97, 0.95)
    expect(page.locator(".trail .name")).to_have_text("y[7, 31]")
    expect(page.locator(".chip.thread")).to_have_text("block 3, thread 63")
    expect(page.get_by_role("option", selected=True).and_(page.locator("i"))).to_have_attribute(
        "title", "thread 63: wrote 1 element, 0 wrong"
    )
    source = page.get_by_role("group", name="Source", exact=True)
    expect(source.locator(".linked")).to_have_attribute("data-line", "4")

    page.locator(".threads i").nth(2).click()
    expect(page.locator(".trail .name")).to_have_text("y[6, 2]")
    heatmap(page).press("ArrowUp")
    expect(page.locator(".chip.thread")).to_have_text("block 2, thread 34")


def test_hover_gives_exact_values(show):
    run = scaled((8, 32), spoiled=255)
    page = show(run)
    click_map(heatmap(page), 0.97, 0.95)
    value, reference = page.get_by_role("tooltip").locator("dd").all_inner_texts()[:2]
    assert np.float32(value) == run.outputs[0][7, 31]
    assert float(reference) == run.comparisons[0].expected[7, 31]


def test_python_ir_cuda_and_ptx_are_linked(show, tmp_path):
    page = show(built_softmax())
    assert (tmp_path / "report.html").stat().st_size < 1_000_000
    page.get_by_role("tab", name="Side by side").click()
    page.get_by_role("tablist", name="Source", exact=True).get_by_text("Python").click()
    page.get_by_role("group", name="Source", exact=True).locator(".row", has_text="e.sum").click()
    for language, division in {"IR": "/", "CUDA": "/", "PTX": "div"}.items():
        page.get_by_role("tablist", name="Second source").get_by_text(language, exact=True).click()
        linked = page.get_by_role("group", name="Second source").locator(".linked", has_text=division)
        expect(linked.first).to_be_attached()


def test_any_axes_can_be_chosen_and_sliced(show):
    page = show(scaled((3, 4, 5, 6), spoiled=np.ravel_multi_index((2, 1, 3, 4), (3, 4, 5, 6))))
    expect(page.get_by_label("axis 0 at")).to_have_value("2")
    before = picture(heatmap(page))
    page.get_by_label("axis 1 at").fill("3")
    page.get_by_label("Rows").select_option("axis 0")
    click_map(heatmap(page), 0.97, 0.15)
    expect(page.locator(".trail .name")).to_have_text("y[0, 3, 3, 5]")
    assert picture(heatmap(page)) != before
    page.get_by_role("button", name="Worst").click()
    expect(page.get_by_label("axis 1 at")).to_have_value("1")


def test_a_large_output_keeps_its_worst_element_and_says_what_is_left_out(show, monkeypatch):
    monkeypatch.setattr(snapshot, "FULL", replace(snapshot.FULL, cells=1024))
    page = show(scaled((128, 128), skipped=128 * 77 + 13))
    expect(page.locator(".trail")).to_contain_text("y[77, 13] is unwritten")
    expect(page.locator("footer")).to_contain_text("worst element in each box of 4\N{MULTIPLICATION SIGN}4")


@pytest.mark.parametrize(("shape", "text"), [((), "y = "), ((0, 4), "no elements")])
def test_scalar_and_empty_outputs(show, shape, text):
    expect(show(scaled(shape)).locator(".maps")).to_contain_text(text)


def test_markup_stays_text(show):
    assert_markup_stays_text(show(marked_up()))


def test_the_explanation_opens_step_by_step_and_the_source_follows(show):
    run = built_softmax()
    page = show(run)
    page.get_by_role("tab", name="Explanation").click()
    total = next(
        step for step in kb.explain(run, run.comparisons[0].worst).steps[0].children if "sum" in step.name
    )
    steps = page.locator(".step")
    expect(steps.first).to_be_visible()
    closed = steps.count()
    page.locator(".step", has=page.locator(".fact", has_text=total.name)).click()
    expect(steps).to_have_count(closed + len(total.children))
    source = page.get_by_role("group", name="Source", exact=True)
    expect(source.locator(".linked")).to_have_attribute("data-line", str(total.line))


def test_the_stepper_walks_a_thread_both_ways(show):
    page = show(scaled(100, spoiled=70))
    page.get_by_role("tab", name="Stepper").click()
    line = page.get_by_role("group", name="Source", exact=True).locator(".linked")
    expect(page.locator(".moment")).to_contain_text("block 1, thread 6, after line 4")
    expect(page.locator(".local.changed")).to_contain_text("y[70]")
    page.get_by_role("button", name="Back").click()
    expect(line).to_have_attribute("data-line", "3")
    expect(page.locator(".local", has=page.get_by_text("i", exact=True))).to_have_text("i70")
    page.get_by_role("button", name="Forward").click()
    expect(line).to_have_attribute("data-line", "4")


def test_accesses_and_efficiency(show):
    page = show(scaled((4, 32), spoiled=70))
    page.get_by_role("tab", name="Memory").click()
    expect(page.locator(".footprint").nth(0)).to_contain_text("reads 1[2, 6]")
    expect(page.locator(".footprint").nth(1)).to_contain_text("writes 1[2, 6]")
    page.get_by_role("button", name="Efficiency").click()
    expect(page.locator("[data-line='2'] .count").first).to_have_text("100%")


def test_each_output_and_each_launch_has_its_own_writers(show):
    x = np.random.default_rng(0).standard_normal((40, 64)).astype("float32")
    run = kb.run(kb.build(lambda x: (x.sum(0), x.max(1)), x), x)
    assert len(run.job.launches) > 1
    page = show(run)
    for output, comparison in enumerate(run.comparisons):
        page.get_by_label("Array").select_option(comparison.name)
        writer = kb.explain(run, comparison.worst, output)
        threads = np.prod(run.job.launches[writer.launch].block)
        expect(page.locator(".chip.place")).to_have_text(f"line {writer.line}")
        expect(page.locator(".threads i")).to_have_count(int(threads))


def test_structs_show_every_member(show):
    pair = np.dtype([("key", "int32"), ("weight", "float32")])
    source = "struct P { int k; float w; }; __global__ void fill(P* y) { y[threadIdx.x] = {7, 0.5f}; }"
    expected = np.array([(7, 0.5), (7, 0.25)], pair)
    run = kb.run(kb.from_cuda(source), kb.out(2, pair), grid=1, block=2, reference=lambda: expected)
    expect(show(run).locator(".trail")).to_contain_text("y[1] = (7, 0.5)expected(7, 0.25)")


def test_the_guilty_pass_is_marked_and_stages_can_be_searched(show):
    page = show(miscompiled_softmax())
    page.get_by_role("tab", name="Passes").click()
    expect(page.locator(".stage", has_text="first wrong")).to_contain_text("promote_again")
    expect(page.locator(".passes .row.added").first).to_contain_text("copy")
    (second := page.locator(".stage", has_text="simplify_loops").nth(1)).click()
    expect(second).to_have_attribute("aria-current", "true")
    page.get_by_role("searchbox").fill("keepdims")
    expect(page.locator(".stage[aria-current=true] .name")).to_have_text("python")
    expect(page.locator(".row.found")).to_have_count(2)


def test_one_wrong_element_shows_in_the_last_corner_of_a_large_output(show):
    page = show(scaled((1 << 18) + 1, spoiled=1 << 18))
    click_map(heatmap(page), 0.5, 0.5)
    expect(page.locator(".trail .wrong")).to_have_count(0)
    pixels = heatmap(page).evaluate(
        "canvas => Array.from(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data)"
    )
    # The wrong element itself has less blue in it than the ring round it.
    red, _, blue, alpha = np.reshape(pixels, (-1, 4)).T
    assert np.count_nonzero((red > 150) & (blue < 35) & (alpha == 255)) >= 6


def test_a_store_in_a_header_leads_to_the_header(show, tmp_path):
    (tmp_path / "put.h").write_text("__device__ void put(float* y) {\n  y[threadIdx.x] = 1;\n}\n")
    (tmp_path / "fill.cu").write_text('#include "put.h"\n\n\n__global__ void fill(float* y) { put(y); }\n')
    page = show(kb.run(kb.from_cuda(tmp_path / "fill.cu"), kb.out(8, "float32"), grid=1, block=8))
    source = page.get_by_role("group", name="Source", exact=True)
    expect(source.locator(".linked")).to_contain_text("y[threadIdx.x] = 1")


@pytest.mark.parametrize("name", ["autotuned", "loops"])
def test_the_views_that_release_0_1_stored_in_a_file_still_show(name, show, monkeypatch):
    """JupyterLab gives these to today's views. The first has an unwritten element."""
    path = ROOT / f"tests/storage/samples/version_1_{name}.kbench"
    with zipfile.ZipFile(path) as archive:
        stored = gzip.compress(archive.read(json.loads(archive.read("run.json"))["views"]))
    monkeypatch.setattr("kbench.ui.report.take_snapshot", lambda _: stored)
    page = show(kb.load(path))
    heatmap(page)
    for tab in page.get_by_role("tablist", name="Views").get_by_role("tab").all():
        tab.click()
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.locator(".trail")).to_contain_text("y[")
