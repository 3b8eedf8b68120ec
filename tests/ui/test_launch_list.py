"""What the views are told of a program, with no browser."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

import kbench as kb
from kbench.core.program import Program
from kbench.ui.inspecting import launch_list
from kbench.ui.inspecting.folding import find_folds
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.programs import describe_program
from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments
from kbench.ui.protocol import requests
from kbench.ui.protocol.launch_list import Fold
from kbench.ui.snapshots import snapshot
from tests.capturing.host import empty, upload
from tests.frontends.compiling import embedded_kernel
from tests.ui.programs import SCALE, SMOOTH, X, checked_op, failed_test, kernel, pipeline, timing_loop, values


@pytest.mark.parametrize(
    ("items", "folds"),
    [
        ("", []),
        ("abab", []),
        ("xaaaay", [Fold(1, 1, 4, [])]),
        ("abababXababab", [Fold(0, 2, 3, []), Fold(7, 2, 3, [])]),
        (("s" + "ab" * 12 + "e") * 500, [Fold(0, 26, 500, [Fold(1, 2, 12, [])])]),
    ],
    ids=len,
)
def test_loops_fold(items, folds):
    assert find_folds(items) == folds


def flows(rows):
    return [(row.name, [(each.name, *each.sources) for each in row.gets]) for row in rows]


def test_the_list_has_the_ops_that_connect_two_launches_and_no_others():
    assert flows(describe_program(pipeline()).launches.rows) == [
        ("scale", [("x", "cudaMemcpy")]),
        ("cudaMemcpy", [("", 0)]),
        ("smooth", [("y", "cudaMemcpy")]),
        ("aten.neg", [("", 0)]),
        ("scale", [("x", "aten.neg")]),
        ("idle", [("z", "cudaMemcpy")]),
    ]


def test_an_array_comes_from_the_last_writers_of_its_own_bytes_and_never_from_a_trial():
    scale = kernel(SCALE)
    with kb.capture() as program:
        x, y = upload(X), empty(64)
        low, high = (replace(y, address=y.address + offset, shape=(32,)) for offset in (0, 128))
        for half in (low, high, low, low):
            scale(x, half, 2.0, 32)
        scale(y, empty(64), 1.0, 64)
        scale(high, empty(64), 1.0, 32)
    program.runs[3] = replace(trial := program.runs[3], captured=replace(trial.captured, is_trial=True))
    rows = describe_program(program).launches.rows
    assert flows(rows[4:]) == [("scale", [("x", 2, 1)]), ("scale", [("x", 1)])]
    assert rows[3].note == "autotuning"


def test_only_what_ran_to_its_end_and_was_checked_is_green():
    sound = Program(runs=pipeline().runs[:1])
    sampled = replace(sound.runs[0], unchecked=("all but 16 blocks",))
    programs = [sound, Program(), replace(sound, error="KeyError"), replace(sound, unchecked=["launch 1"])]
    assert [(each.verdict, each.tone) for each in map(describe_program, programs)] == [
        ("Passed", "good"),
        ("Nothing checked", "hint"),
        ("Stopped", "bad"),
        ("Partly checked", "hint"),
    ]
    assert describe_program(Program(runs=[sampled])).launches.rows[0].tone == "hint"


def test_a_long_list_ends_but_keeps_its_faults(monkeypatch):
    monkeypatch.setattr(launch_list, "MOST_ROWS", 1)
    listed = describe_program(pipeline()).launches
    assert ([row.number for row in listed.rows], listed.omitted) == ([0, 1], 2)


def test_a_report_with_no_room_keeps_the_first_fault_and_names_the_rest(monkeypatch):
    monkeypatch.setattr(snapshot, "FOR_SOUND", replace(snapshot.FOR_SOUND, size=0))
    taken = json.loads(gzip.decompress(snapshot.take_snapshot(pipeline())))
    assert list(taken["runs"]) == ["1"]
    assert "launches 0, 2 to 3," in taken["state"]["program"]["leftOut"]


def test_each_launch_keeps_its_own_reruns():
    bench = kb.Workbench(pipeline())
    controller = bench._controller
    assert bench.run is pipeline().runs[1] and "4 launches" in repr(bench)
    controller.edit(SMOOTH.replace("i < n", "i + 1 < n"))
    assert bench.wait().ok
    controller.show(0)
    assert bench.wait() is pipeline().runs[0] and len(bench.history) == 1
    controller.show(1)
    assert bench.wait().ok and len(bench.history) == 2
    bench.close()


def test_an_edit_of_a_failed_test_reruns_that_kernel_alone():
    bench = kb.Workbench(failed_test())
    assert bench.controls == {}
    bench._controller.edit(SCALE.replace("a * x", "a + x"), 0)
    np.testing.assert_array_equal(bench.wait().outputs[0], X + 2)
    assert "launch 1 alone" in bench._controller.state["run"]
    bench.close()


def test_the_python_of_edits_to_two_kernels_repeats_both():
    bench = kb.Workbench(run := checked_op())
    for position, (old, new) in enumerate([("a * x[i]", "x[i] * a"), ("+ 1;", "+ 2;")]):
        bench._controller.edit(run.kernel.runs[position].kernel.source.replace(old, new), position)
        bench.wait()
    exec(bench._controller.history.current.recipe.python(), names := {"kb": kb, "run": run})
    assert names["again"].ok and "x[i] * a" in names["again"].kernel.source
    bench.close()


def test_a_program_with_no_launch_or_no_data_has_a_workbench():
    bench = kb.Workbench(Program())
    with pytest.raises(kb.Error, match="launched no kernel"):
        bench.run  # noqa: B018
    bench.close()
    bench = kb.Workbench(timing_loop())
    bench._controller.show(0)
    assert bench.wait().is_dropped and bench.controls == {}
    bench.close()


def test_a_launch_from_a_gpu_is_saved_and_reported_without_emulating_its_whole_grid(tmp_path):
    with kb.capture() as program:
        kernel(SCALE)(upload(X), empty(64), 2.0, 64, grid=100)
    [run] = program.runs
    settings, gap = replace(run.settings, backend="cuda", device=0), "all but 16 blocks"
    program.runs[0] = replace(run, settings=settings, device="H100", unchecked=(gap,))
    loaded = kb.load(kb.save(program, tmp_path / "gpu.kbench"))
    taken = json.loads(gzip.decompress(snapshot.take_snapshot(loaded)))
    shown = taken["runs"]["0"]["run"]
    assert shown["isPartlyChecked"] and shown["unchecked"] == [gap] and "H100" in shown["setting"]
    assert taken["state"]["program"]["tone"] == "hint"
    assert any("all 100 blocks" in reply.get("error", "") for reply in taken["replies"])


def test_source_in_a_string_is_shown_at_the_lines_that_its_findings_name():
    source = """
    __global__ void stray(float* y) {
        y[threadIdx.x + 1] = 1;
    }"""
    embedded = embedded_kernel(source, "stray")
    run = kb.run(embedded, kb.out(1, "float32"), grid=1, block=1)
    line = Inspector(run).answer(requests.Document("source")).lines[2]
    assert line.number == run.findings[0].line > 100 and line.places[0] == f"{line.number}:{__file__}"


def test_a_sampled_op_runs_the_block_of_an_element_and_takes_an_edit_of_a_header(tmp_path):
    (header := tmp_path / "factor.h").write_text("#define FACTOR 3\n")
    scale = kernel(f'#include "{header}"\n' + SCALE.replace("a * x", "FACTOR * x"))

    def doubled(x):
        scale(upload(x), y := empty(64), 0.0, 64, grid=8, block=8)
        return values(y)

    controller = Controller(kb.check(doubled, X, reference=lambda x: 2 * x, backend="emulator", blocks=[0]))
    Experiments(controller).extend(requests.Extend(index=(43,)))
    assert controller.wait(60) and controller.run.settings.blocks == (0, 5) and not controller.run.ok
    controller.edit(None, 0, {str(header): "#define FACTOR 2\n"})
    assert controller.wait(60) and controller.run.ok
