"""Runs of only some blocks, and runs on a device, in every view."""

import dataclasses
import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgba
from playwright.sync_api import expect

import kbench as kb
from kbench.analysis.block_search import block_that_writes
from kbench.backends.device_provenance import DeviceProvenance
from kbench.core.comparison import Comparison, Status, Tolerance
from kbench.core.run import Cached
from kbench.emulator.device.emulation import Emulation
from kbench.ui.inspecting.arrays import ShownArray
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.palette import palettes
from kbench.ui.inspecting.patches import sample_all, sample_region
from kbench.ui.live.controller import Controller
from kbench.ui.protocol import requests
from kbench.ui.protocol.requests import Region
from kbench.ui.snapshots.snapshot import take_snapshot
from tests.ui.browsing import Line, click_map, type_into
from tests.ui.runs import scaled


def snapshot_of(run):
    return json.loads(gzip.decompress(take_snapshot(run)))


@pytest.fixture
def emulated_blocks(monkeypatch):
    """Collects how many blocks each emulation is given."""
    counts, run = [], Emulation.run

    def counting(self):
        launches = self.job.launches
        counts.append(
            sum(launches[at].block_count if ids is None else len(ids) for at, ids in self.schedule.items())
        )
        return run(self)

    monkeypatch.setattr(Emulation, "run", counting)
    return counts


@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(0, 99), st.data())
def test_pooling_a_sample_keeps_what_pooling_every_element_would(shape, seed, data):
    random = np.random.default_rng(seed)
    output, has_run = random.uniform(0.1, 1, shape), random.random(shape) < 0.3
    rest = np.zeros(shape), np.zeros(shape, bool), Tolerance(atol=0.5)
    sampled = ShownArray(Comparison("y", output, *rest, ran=np.flatnonzero(has_run)), True, False)
    whole = ShownArray(Comparison("y", output * has_run, *rest), True, False)
    column, row, *_ = *data.draw(st.permutations(range(len(shape)))), None
    at = tuple(int(random.integers(extent)) for extent in shape)
    region = Region(row=row, column=column, at=at, fold=4, step=(2, 3), count=(4, 2))
    for pool in (lambda array: sample_all(array, 6), lambda array: sample_region(array, region)):
        kept = pool(sampled).index
        assert np.array_equal(kept, pool(whole).index)
        assert np.array_equal(sampled.status_at(kept) != Status.NOT_RUN, has_run[kept])


def test_the_figures_tell_not_run_from_unwritten():
    bench = kb.Workbench(scaled((8, 32), skipped=195, blocks=[-1]))
    palette = palettes()["light"]
    for figure in (bench.heatmap(), bench.thread_map()):
        image = figure.axes[0].images[0].get_array()
        assert (image[:6] == to_rgba(palette.not_run)).all()
        assert (image[7] != to_rgba(palette.not_run)).any(-1).all()
        assert "not run" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert bench.selection.index[0] >= 6


@pytest.mark.parametrize(
    ("text", "blocks"),
    [("sample", "sample"), ("0 -1", (0, -1)), ("[2]", (2,)), ("(1, 0), 3", ((1, 0), 3)), ("", None)],
)
def test_the_blocks_control_chooses_what_runs(text, blocks):
    controller = Controller(scaled(4096, blocks=[5]))
    controller.change("blocks", text)
    assert controller.wait(60) and controller.run.settings.blocks == blocks
    names = {"kb": kb, "run": controller.history.entry(1).run}
    exec(controller.history.current.recipe.python(), names)
    assert str(names["again"]) == str(controller.run)


@pytest.mark.parametrize(("text", "words"), [("first", "Cannot read 'first' as blocks"), ("64", "64")])
def test_bad_blocks_keep_the_last_run(text, words):
    controller = Controller(first := scaled(4096, blocks=[5]))
    controller.change("blocks", text)
    assert controller.wait(60) and controller.run is first
    assert words in json.loads(controller.state["status"])["error"]["summary"]


def test_the_views_of_a_sample_emulate_no_other_block(emulated_blocks):
    answers = snapshot_of(scaled(1 << 16, spoiled=(1 << 16) - 1, blocks=[0, -1]))["answers"]
    assert [reply["error"] for reply in answers.values() if "error" in reply] == []
    assert any("explain" in key for key in answers) and max(emulated_blocks) == 2


@pytest.mark.parametrize(("size", "is_replayed"), [(256, True), (1 << 16, False)])
def test_the_views_of_a_device_run_emulate_only_a_tiny_grid(emulated_blocks, size, is_replayed):
    run = scaled(size, spoiled=3)
    run = dataclasses.replace(
        run, settings=dataclasses.replace(run.settings, backend="opencl"), provenance=Cached()
    )
    emulated_blocks.clear()
    writers = snapshot_of(run)["answers"]['{"array":0,"type":"writers"}']
    assert bool(emulated_blocks) == is_replayed == ("answer" in writers)
    if not is_replayed:
        assert "all 1,024 blocks" in writers["error"]
        kb.writers(run)
        assert "answer" in snapshot_of(run)["answers"]['{"array":0,"type":"writers"}']


def test_the_views_do_not_emulate_the_grid_when_the_gpu_stops_answering(emulated_blocks):
    class LostGpu:
        def stamps(self, *_):
            raise kb.Error("The GPU is gone.")

    run = scaled(4096, spoiled=3)
    on_gpu = dataclasses.replace(run.settings, backend="cuda")
    run = dataclasses.replace(run, settings=on_gpu, provenance=Cached(DeviceProvenance(run.job, LostGpu())))
    emulated_blocks.clear()
    with pytest.raises(kb.Error, match="all 64 blocks"):
        Inspector(run).answer(requests.Writers(0))
    assert emulated_blocks == []
    assert kb.writers(run).block[-1] == 63


def test_a_saved_sample_shows_as_it_did(tmp_path):
    run = scaled(4096, spoiled=4095, blocks=[3, -1])
    kb.save(run, tmp_path / "run.kbench")
    fresh, loaded = (snapshot_of(each)["answers"] for each in (run, kb.load(tmp_path / "run.kbench")))
    maps = [key for key in fresh if json.loads(key)["type"] in ("scale", "writers", "block")]
    assert len(maps) == 10 and all(loaded[key] == fresh[key] for key in maps)


def test_a_report_on_a_hang_replays_only_the_block_that_hung(emulated_blocks):
    source = "__global__ void k(float* y, int n) { for (int j = 0; j < n;) y[threadIdx.x] = j; }"
    run = kb.run(kb.from_cuda(source), kb.out(32, "float32"), 8, grid=1000, block=32)
    emulated_blocks.clear()
    snapshot = snapshot_of(run)
    asked = [json.loads(key)["type"] for key in snapshot["answers"]]
    assert asked.count("explain") == 1 and "efficiency" not in asked and set(emulated_blocks) == {1}
    assert any("the run hung" in sentence for sentence in snapshot["state"]["leftOut"])


def pixels_of(canvas, colour):
    script = """(canvas, [r, g, b]) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      let count = 0;
      for (let at = 0; at < data.length; at += 4)
        count += data[at] === r && data[at + 1] === g && data[at + 2] === b;
      return count;
    }"""
    return canvas.evaluate(script, list(bytes.fromhex(colour[1:])))


@pytest.mark.browser
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_report_shows_a_small_sample_of_a_large_output(visit, tmp_path, theme):
    page = visit.open(kb.report(scaled((1024, 1024), blocks=[8200]), tmp_path / "report.html").as_uri())
    page.emulate_media(color_scheme=theme)
    expect(page.locator(".workbench")).to_have_attribute("data-theme", theme)
    expect(page.locator(".badge")).to_have_text("Sample passed")
    expect(page.locator(".headline .tally")).to_have_text(
        "64 of 64 match the reference; 1,048,512 more not run"
    )
    expect(page.locator(".specials")).to_have_text("1,048,512 not run")
    expect(page.locator(".chip.thread")).to_contain_text("block 8200")
    expect(page.locator(".threadmap > .key")).to_have_text("block8200not run")
    palette = palettes()[theme]
    for view, ran in ((".heatmap", palette.within[0]), (".threadmap", palette.groups[0])):
        canvas = page.locator(f"{view} canvas")
        expect(canvas).to_have_attribute("data-run", "1")
        assert pixels_of(canvas, palette.not_run) > 10_000 and pixels_of(canvas, ran) > 0
        assert pixels_of(canvas, palette.unwritten) < 50
    canvas.hover(position={"x": 100, "y": 40})
    expect(page.locator(".threadmap .tooltip")).to_contain_text("not run")


@pytest.mark.browser
def test_the_workbench_goes_from_a_sample_to_the_whole_grid(live):
    page = live("sample")
    expect(page.locator(".badge")).to_have_text("Sample passed")
    expect(page.locator(".chip.thread")).to_contain_text("block 0")
    page.locator(".heatmap canvas").press("Shift+ArrowDown")
    expect(page.locator(".trail")).to_contain_text("was not run")
    page.get_by_role("tab", name="Explanation").click()
    expect(page.locator(".explanation .tag")).to_have_text("not run")
    page.get_by_role("button", name="Run its block").click()
    expect(page.locator(".chip.thread")).to_contain_text("block 32,")
    click_map(page.locator(".heatmap canvas"), 0.5, 0.5)
    expect(page.locator(".headline .tally")).to_contain_text("256 of 256 match")
    expect(page.locator(".trail")).to_contain_text("written by")
    type_into(page, "Block", "7")
    page.get_by_role("button", name="Run it", exact=True).click()
    expect(page.locator(".block .caption")).to_contain_text("64 of 64 threads wrote")
    expect(page.get_by_label("Block", exact=True)).to_have_value("7")
    type_into(page, "blocks", "468")
    expect(page.locator(".headline .tally")).to_have_text("1 of 64 elements wrong; 51,136 more not run")
    type_into(page, "blocks", "")
    expect(page.locator(".headline .tally")).to_have_text("1 of 51,200 elements wrong")


@pytest.mark.browser
def test_a_key_that_is_pressed_before_the_first_picture_arrives_is_not_lost(visit, live):
    with Line(visit.context, "**/ws*").stalled_at("values"):
        page = live("sample")
        canvas = page.locator(".heatmap canvas")
        canvas.press("Shift+ArrowDown")
        canvas.press("ArrowRight")
        assert canvas.get_attribute("data-run") is None
    expect(page.locator(".trail")).to_contain_text("y[8, 1]was not run")


@pytest.mark.browser
def test_a_click_on_the_picture_of_an_earlier_sample_adds_to_the_current_one(visit, live):
    line = Line(visit.context, "**/ws*")
    page = live("sample")
    canvas, tally = page.locator(".heatmap canvas"), page.locator(".headline .tally")
    expect(canvas).to_have_attribute("data-run", "1")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    with line.stalled_at("values"):
        type_into(page, "blocks", "0, 1, 2")
        expect(tally).to_contain_text("192 of 192 match")
        click_map(canvas, 0.5, 0.5)
        assert canvas.get_attribute("data-run") == "1"
    expect(tally).to_contain_text("256 of 256 match")


@pytest.mark.browser
@pytest.mark.parametrize("ending", ["Enter", "Tab"])
def test_a_block_number_that_is_being_typed_outlasts_a_late_answer(visit, live, ending):
    line = Line(visit.context, "**/ws*")
    page = live("sample")
    field, caption = page.get_by_label("Block", exact=True), page.locator(".block .caption")
    expect(caption).to_contain_text("64 of 64 threads wrote")
    with line.stalled_at("block"):
        type_into(page, "Block", "3")
        field.fill("1")
    expect(caption).to_contain_text("not run")
    expect(field).to_have_value("1")
    page.keyboard.type("27")
    expect(field).to_have_value("127")
    with line.stalled_at("block"):  # The button is pressed while the view still shows block 3.
        page.keyboard.press(ending)
        page.get_by_role("button", name="Run it", exact=True).click()
    expect(page.locator(".chip.thread")).to_contain_text("block 127,")


@pytest.mark.parametrize(
    ("grid", "tile"),
    [
        ((24, 30), "blockIdx.x, r = blockIdx.y"),
        ((30, 24), "blockIdx.y, r = 29 - blockIdx.x"),
        (720, "blockIdx.x / 30, r = blockIdx.x % 30"),
        (720, "blockIdx.x % 144 / 6, r = blockIdx.x / 144 * 6 + blockIdx.x % 6"),
    ],
    ids=["by rows", "upside down", "by columns", "in groups"],
)
def test_the_block_of_an_element_that_was_not_run_is_found(grid, tile):
    store = "y[(4 * r + threadIdx.y) * 192 + 8 * c + threadIdx.x] = 1;"
    kernel = kb.from_cuda(f"__global__ void k(float* y) {{ int c = {tile}; {store} }}")
    whole = kb.run(kernel, kb.out((120, 192), "float32"), grid=grid, block=(8, 4))
    sample = kb.rerun(whole, blocks=[0])
    for index in np.random.default_rng(0).integers(0, (120, 192), (4, 2)):
        found = block_that_writes(sample, 0, tuple(index), lambda _: None)
        assert found == kb.writers(whole).block[tuple(index)]
