"""What a release saved opens whole. Each `readings_*.json` is what that release read from its own files."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from tests.release.readings import reading

HERE = Path(__file__).parent
SAMPLES = HERE.parent / "storage/samples"
READINGS = {
    name: read
    for record in sorted(HERE.glob("readings_*.json"))
    for name, read in json.loads(record.read_text("utf-8")).items()
}


@cache
def sample(name):
    return kb.load(SAMPLES / f"{name}.kbench")


def as_json(loaded):
    return json.loads(json.dumps(reading(loaded)))


def test_every_sample_has_its_reading():
    assert {path.stem for path in SAMPLES.glob("*.kbench")} == READINGS.keys()


@pytest.mark.parametrize("name", READINGS)
def test_a_file_opens_as_its_release_opened_it_and_can_be_saved_again(name, tmp_path):
    assert as_json(sample(name)) == READINGS[name]
    assert as_json(kb.load(kb.save(sample(name), tmp_path / "again.kbench"))) == READINGS[name]


@pytest.mark.parametrize(
    "name",
    [
        *(f"version_1_{name}" for name in ("arguments", "autotuned", "compared", "edited", "gradient")),
        *(f"version_1_{name}" for name in ("loops", "probed", "race", "rounding")),
        *(f"version_2_{name}" for name in ("arguments", "gradient", "hooked", "hopper", "sampled")),
        "version_2_tensor_cores",
    ],
)
def test_a_rerun_gives_the_saved_results(name):
    """So the arguments, the launch and the tolerances have come back too."""
    saved, again = sample(name), kb.rerun(sample(name))
    assert [each.kind for each in again.findings] == [each.kind for each in saved.findings]
    assert again.printed == saved.printed
    for ours, theirs in zip(again.comparisons, saved.comparisons, strict=True):
        np.testing.assert_array_equal(ours.status, theirs.status)
        np.testing.assert_array_equal(ours.output, theirs.output)


def test_histories_cross_the_launches_of_a_program_and_of_an_op():
    assert {step.launch for step in kb.explain(sample("version_2_program").runs[1], 3).steps} == {0, None, 1}
    assert kb.explain(sample("version_2_checked"), 3).verdict == "logic"
    assert kb.explain(sample("version_2_failed_test").runs[-1], 3).verdict != "correct"


def test_writers_and_repairs_come_back():
    assert sample("version_2_writers").stamps[0].unpacked(13)[1:] == (1, 5)
    located = sample("version_2_located")
    assert kb.rerun(located, source=located.located.value.repairs[0].source).ok
