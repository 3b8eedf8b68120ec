"""Captured programs and joined runs in files."""

import json
import random
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

import kbench as kb
from kbench.capturing.device import device
from kbench.core.joined import JoinedKernel
from kbench.ui.inspecting.programs import describe_program
from tests.capturing.host import launcher, pointer, upload
from tests.storage.altering import altered
from tests.storage.test_foreign_files import places
from tests.ui.programs import SCALE, X, checked_op, failed_test, kernel, pipeline, timing_loop


def plain(value):
    """All the data of a value, so that a field which a file forgets fails the comparison."""
    if isinstance(value, kb.Kernel):
        return value.name, value.file, value.source, plain(getattr(value, "runs", ()))
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if is_dataclass(value):
        left_out = ("provenance", "located", "crossed", "program", "reference", "signatures", "sparse")
        left_out += ("reference_seconds",)
        return {
            each.name: plain(getattr(value, each.name)) for each in fields(value) if each.name not in left_out
        }
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return list(map(plain, value)) if np.iterable(value) and not isinstance(value, str | bytes) else value


def reloaded(shown, folder):
    return kb.load(kb.save(shown, folder / "saved.kbench"))


def with_tables_and_variables():
    source = """__device__ int calls = 5;
    __global__ void bump(float** table, float* gone) { table[blockIdx.x][threadIdx.x] += ++calls + *gone; }"""
    with kb.capture() as program:
        x, gone = upload(X), upload(X)
        table = upload(np.array([x.address, x.address + 128], np.uint64))
        launcher(source)(pointer(table), gone, block=1)
        bump = launcher(source)
        bump(pointer(table), gone, block=1)
        device().free(gone.address)
        bump(pointer(table), gone, block=1)
        bump(pointer(table), gone, block=1)
        device().unchecked("something")
        with suppress(kb.UnsupportedError):
            device().refuse("cudaGraphLaunch")
    return program


@pytest.mark.parametrize("make", [pipeline, timing_loop, checked_op, failed_test, with_tables_and_variables])
def test_everything_comes_back_and_is_explained_as_before(make, tmp_path):
    original = make()
    loaded = reloaded(reloaded(original, tmp_path), tmp_path)
    assert plain(loaded) == plain(original)
    assert str(loaded) == str(original)
    pairs = zip(*(getattr(each, "runs", [each])[-4:] for each in (loaded, original)), strict=True)
    for ours, theirs in pairs:
        if theirs.outputs:
            assert str(kb.explain(ours, 0)) == str(kb.explain(theirs, 0))
        if theirs.outputs and not isinstance(theirs.kernel, JoinedKernel):
            assert plain(kb.rerun(ours).comparisons) == plain(kb.rerun(theirs).comparisons)


def test_a_history_crosses_the_launches_of_a_loaded_program(tmp_path):
    loaded = reloaded(pipeline(), tmp_path)
    assert {step.launch for step in kb.explain(loaded.runs[1], 3).steps} == {0, None, 1}
    edited = kb.rerun(loaded.runs[0], source=SCALE.replace("a * x", "a + x"))
    np.testing.assert_array_equal(edited.outputs[0], X + 2)


def test_launches_share_their_arrays_and_modules(tmp_path):
    x = np.random.default_rng(0).random(1 << 15, np.float32)
    with kb.capture() as program:
        y = upload(x)
        for _ in range(30):
            kernel(SCALE)(upload(x), y, 1.0, 64)
    first, *_, last = reloaded(program, tmp_path).runs
    assert (tmp_path / "saved.kbench").stat().st_size < 1.2 * x.nbytes
    assert np.shares_memory(first.outputs[0], last.job.buffers[0].contents)
    assert first.kernel is last.kernel and first.job.launches[0].module is last.job.launches[0].module


def test_a_dropped_launch_says_so_and_one_launch_can_be_saved_alone(tmp_path):
    with pytest.raises(kb.Error, match="launches=0"):
        kb.explain(reloaded(timing_loop(), tmp_path).runs[0], 0)
    alone = reloaded(pipeline().runs[1], tmp_path)
    assert str(alone) == str(pipeline().runs[1]) and kb.explain(alone, 63).verdict == "fault"
    assert reloaded(replace(pipeline(), runs=[]), tmp_path).findings == pipeline().findings


def test_a_kernel_in_python_keeps_its_ptx_and_refuses_an_edit(tmp_path):
    run = pipeline().runs[0]
    run = replace(run, job=replace(run.job, kernel=replace(run.kernel, language="python")))
    loaded = reloaded(kb.rerun(reloaded(run, tmp_path)), tmp_path)
    np.testing.assert_array_equal(kb.rerun(loaded).outputs[0], 2 * X)
    with pytest.raises(kb.UnsupportedError, match="capture the program again"):
        kb.rerun(loaded, source=SCALE + "\n")


def load_altered(path, change):
    def of_members(_, members):
        change(program := json.loads(members["program.json"]))
        members["program.json"] = json.dumps(program)

    return kb.load(altered(path, path.with_name("altered.kbench"), of_members))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return kb.save(failed_test(), tmp_path_factory.mktemp("program") / "program.kbench")


def joined(program):
    return program["runs"][program["launches"][-1]]


def first_buffer(program):
    return program["runs"][0]["arguments"]["buffers"][0]


ARRAY = {"name": "", "buffer": 0, "offset": 0, "dtype": "float32", "shape": [64], "strides": [4]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda program: program["launches"].reverse(), "out of order"),
        (lambda program: program["runs"][0].update(captured=None), "no place"),
        (lambda program: program["runs"][0]["captured"].update(allocations=[]), "one allocation for each"),
        (lambda program: first_buffer(program).update(pointers=[[250, ARRAY]]), "pointer does not fit"),
        (lambda program: first_buffer(program).update(pointers=[[0, ARRAY | {"offset": 4}]]), "does not fit"),
        (lambda program: first_buffer(program).update(undefined="texts/0"), "texts/0"),
        (lambda program: program["operations"][0]["writes"][0].update(offset=1), "does not fit"),
        (lambda program: program["operations"][0].update(is_copy=True, reads=[]), "lacks its source"),
        (lambda program: joined(program)["parts"].pop(), "launches of its parts"),
        (lambda program: joined(program).update(own=program["launches"][-1]), "damaged"),
        (
            lambda program: joined(program)["job"]["launch_arrays"].append(ARRAY | {"shape": [65]}),
            "does not fit",
        ),
    ],
)
def test_a_program_must_be_one_that_a_capture_could_have_made(saved, change, words):
    with pytest.raises(kb.Error, match=words):
        load_altered(saved, change)


def test_any_wrong_field_gives_an_error_or_a_program_that_is_listed(saved):
    rng, refused = random.Random(0), 0

    def change(program):
        node, key = rng.choice(list(places({**program, "runs": program["runs"][-2:], "kernels": []}))[14:])
        alike = {int: [0, -1, 7, 1 << 61], str: ["", "S4", "texts/0"], list: [[], [1 << 30] * 2]}
        node[key] = rng.choice([None, *alike.get(type(node[key]), [{}, True])])

    for _ in range(100):
        try:
            loaded = load_altered(saved, change)
        except kb.Error:
            refused += 1
        else:
            assert str(loaded) and describe_program(loaded).launches.rows
    assert 30 < refused < 100
