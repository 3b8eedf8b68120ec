import gc
import json
import threading
import weakref

import ipywidgets
import numpy as np
import pytest

import kbench as kb
from kbench.ui.demo import SOURCE, faulty_softmax
from kbench.ui.live import experiments, history
from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments
from tests.ui.runs import SCALE, absolute, built_softmax, scaled

REPAIRED = SOURCE.replace(" && warp < 3", "")


def state(controller, key):
    assert controller.wait(60)
    return json.loads(controller.state[key])


def test_a_control_rebuilds_and_reruns():
    bench = kb.Workbench(built_softmax())
    assert isinstance(bench.controls["bind_thread"], ipywidgets.Text)
    bench.controls["bind_thread"].value = "64"
    run = bench.wait()
    assert run.ok and run.job.launches[0].block == (64, 1, 1)
    assert bench.history == (built_softmax(), run)


def test_the_latest_change_wins_and_none_is_dropped():
    entered, release = threading.Event(), threading.Event()
    release.set()

    def block(BLOCK):
        entered.set()
        release.wait()
        return BLOCK

    controller = Controller(scaled(100, block=block))
    entered.clear(), release.clear()
    controller.change("BLOCK", "32")
    assert entered.wait(60)
    controller.change("SPOILED", "5")
    for size in ("96", "128"):
        controller.change("BLOCK", size)
    release.set()
    assert len(state(controller, "history")) == 2
    assert controller.run.kernel.attrs == {"BLOCK": 128, "SPOILED": 5, "SKIPPED": -1}


def test_a_bad_setting_shows_its_error_and_keeps_the_last_good_run():
    controller = Controller(built_softmax())
    controller.change("bind_thread", "5000")
    assert state(controller, "status")["error"]["title"] == "ScheduleError"
    assert controller.run is built_softmax()
    assert {control.name: control.value for control in controller.controls()}["bind_thread"] == "5000"
    controller.change("bind_thread", "32")
    assert state(controller, "status")["error"] is None
    assert controller.run.job.launches[0].block == (32, 1, 1)


def test_an_edit_outlives_an_error_and_a_control():
    controller = Controller(faulty_softmax())
    broken = REPAIRED.replace("0.0f;", "0.0f", 1)
    controller.edit(broken)
    error = state(controller, "status")["error"]
    assert (error["title"], error["source"]) == ("CompileError", broken)
    assert error["line"] in (7, 8)
    controller.change("BLOCK", "256")
    assert state(controller, "drafts") == {"kernel.cu": broken}
    controller.edit(REPAIRED)
    controller.change("BLOCK", "160")
    assert state(controller, "run")["ok"]
    assert controller.run.kernel.source == REPAIRED


def test_the_python_of_each_run_reproduces_it():
    first = scaled(100)
    controller = Controller(first)
    steps = [
        lambda: controller.change("SPOILED", "7"),
        lambda: controller.change("preset", "negative"),
        lambda: controller.edit(SCALE.replace("2 *", "3 *") + "// ''' \\n\n"),
        lambda: controller.change("preset", "tiny"),
        lambda: controller.change("grid", "1"),
        lambda: controller.change("preset", ""),
        lambda: controller.change("grid", ""),
        lambda: Experiments(controller).compare(2),
        lambda: controller.change("preset", "large"),
    ]
    for number, step in enumerate(steps, 2):
        step()
        assert state(controller, "run")["id"] == number
        names = {"kb": kb, "run": first}
        exec(controller.history.current.recipe.python(), names)
        assert str(names["again"]) == str(controller.run)


def test_a_sweep_result_opens_and_an_earlier_run_is_restored():
    controller = Controller(first := scaled(100))
    experiments = Experiments(controller)
    experiments.sweep("SPOILED = -1, 3; BLOCK = 32, 2048")
    rows = state(controller, "trials")["rows"]
    assert [row["status"] for row in rows] == ["ok", "refused", "wrong", "refused"]
    experiments.open(2)
    assert state(controller, "run")["arrays"][0]["worst"] == [3]
    controller.restore(1)
    assert state(controller, "run")["id"] == 1 and controller.run is first


def test_a_full_history_keeps_the_first_run_and_the_edits(monkeypatch):
    monkeypatch.setattr(history, "MOST_RUNS", 3)
    controller = Controller(scaled(100))
    controller.edit(SCALE + "\n")
    for tolerance in ("0.1", "0.2", "0.3"):
        controller.wait()
        controller.change("rtol", tolerance)
    assert [row["id"] for row in state(controller, "history")] == [1, 2, 5]


def test_it_opens_with_the_worst_element_and_the_cause_selected():
    run = faulty_softmax()
    selection = kb.Workbench(run).selection
    assert (selection.index, selection.line, selection.finding) == ((0, 96), 24, run.findings[0])


def test_closing_frees_the_run_and_every_widget():
    before = set(ipywidgets.widgets.widget._instances)
    bench = kb.Workbench(scaled(100))
    run = weakref.ref(bench.run)
    bench.close()
    gc.collect()
    assert run() is None
    assert set(ipywidgets.widgets.widget._instances) == before
    with pytest.raises(kb.Error, match="closed"):
        bench.wait()


def test_the_figures_show_the_wrong_element_and_its_writer():
    bench = kb.Workbench(scaled((4, 32), spoiled=70))
    red, _, blue, _ = np.moveaxis(bench.heatmap().axes[0].images[0].get_array(), -1, 0)
    assert np.argwhere(red > blue).tolist() == [[2, 6]]
    blocks = bench.thread_map(by="block").axes[0].images[0].get_array()
    assert (blocks[0] == blocks[1]).all() and (blocks[1] != blocks[2]).any()
    with pytest.raises(kb.Error, match="can show ratio, absolute"):
        bench.heatmap(field="colour")


@pytest.mark.parametrize("show", [kb.Workbench, lambda run: kb.report(run, "unused.html")])
def test_only_a_run_can_be_shown(show):
    with pytest.raises(kb.Error, match="takes a Run, not a CudaKernel"):
        show(faulty_softmax().kernel)


def test_a_probe_waits_for_the_change_before_it_and_its_result_opens():
    controller = Controller(first := scaled(100))
    experiments = Experiments(controller)
    controller.edit(SCALE.replace("2 * x[i]", "2 * fabsf(x[i])"))
    experiments.probe()
    assert state(controller, "run")["ok"]
    assert "negative" in state(controller, "trials")["rows"][0]["label"]
    experiments.open(0)
    assert not state(controller, "run")["ok"]
    names = {"kb": kb, "run": first}
    exec(controller.history.current.recipe.python(), names)
    assert str(names["again"]) == str(controller.run)


def test_a_saved_built_kernel_offers_only_what_can_still_change(tmp_path):
    kb.save(built_softmax(), tmp_path / "run.kbench")
    bench = kb.Workbench(kb.load(tmp_path / "run.kbench"))
    assert set(bench.controls) == {"preset", "backend", "blocks", "rtol", "atol"}
    bench.controls["rtol"].value = "0.1"
    assert bench.wait().settings.rtol == 0.1


@pytest.mark.parametrize(
    ("space", "words"),
    [("threads = 1, 2", "Nothing in kernel.cu uses 'threads'"), ("BLOK = 32", "Did you mean 'BLOCK'")],
)
def test_a_sweep_that_would_change_nothing_is_refused(space, words):
    controller = Controller(scaled(100))
    Experiments(controller).sweep(space)
    assert words in state(controller, "status")["error"]["summary"]


def test_a_sweep_takes_inputs_backends_and_the_macros_of_libraries():
    assert [trial.status for trial in kb.sweep(absolute(), {"preset": [None, "negative"]})] == ["ok", "wrong"]
    assert [trial.status for trial in kb.sweep(absolute(), {"backend": ["opencl"]})] == ["refused"]
    asserting = kb.rerun(scaled(100), source=SCALE.replace("int i =", "assert(n < 0); int i ="))
    assert kb.sweep(asserting, {"NDEBUG": [1]})[0].status == "ok"


def test_an_edited_built_kernel_is_not_swept_without_its_edit():
    edited = kb.rerun(built_softmax(), source=built_softmax().kernel.source + "\n")
    controller = Controller(edited)
    Experiments(controller).sweep("unroll = 1, 2")
    assert "without the edit" in state(controller, "status")["error"]["summary"]
    with pytest.warns(UserWarning, match="without the edit"):
        assert "without the edit" in str(kb.sweep(edited, {"unroll": [1]}))


def test_stop_keeps_the_trials_that_are_done(monkeypatch):
    monkeypatch.setattr(experiments, "PROGRESS_SECONDS", 0)

    def block(BLOCK):
        if BLOCK == 128:
            controller.stop()
        return BLOCK

    controller = Controller(scaled(100, block=block))
    Experiments(controller).sweep("BLOCK = 32, 64, 128, 256")
    assert state(controller, "trials")["title"].endswith("passed; stopped with 1 untried")


def test_taking_back_a_bad_value_changes_nothing_else():
    controller = Controller(first := kb.rerun(built_softmax(), attrs={"tile": "1 1001"}))
    controller.change("dim", "7")
    assert state(controller, "status")["error"]
    controller.change("dim", "")
    assert state(controller, "status")["error"] is None and controller.run is first
