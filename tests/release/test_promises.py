"""Programs that were written for a release run unchanged. Its programs and records are never edited."""

import json
import re
import runpy
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from tests.release.surfaces import functions, parameters, surface

HERE = Path(__file__).parent


@pytest.mark.filterwarnings("ignore:Nothing in kernel.cu uses 'UNUSED'")
@pytest.mark.parametrize("program", sorted(HERE.glob("programs_*/*.py")), ids=lambda path: path.stem)
def test_a_program_that_passed_on_its_release_still_does(program, tmp_path, monkeypatch):
    if "import triton" in program.read_text("utf-8"):
        pytest.importorskip("triton")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(program))


def test_a_schedule_that_is_chosen_anew_says_so_and_a_written_one_is_still_refused():
    a = np.ones((32, 32), "float16")
    copy = {**kb.build(np.matmul, a, a).attrs, "unroll": 2}
    assert "your unroll" in kb.build(np.matmul, a, a, attrs=copy).hints[-1].message
    with pytest.raises(kb.ScheduleError, match="no meaning on the tensor cores"):
        kb.build(np.matmul, a, a, attrs={"pragma_enable_tensor_core": True, "unroll": 2})


def positional(listed):
    return list(takewhile(lambda each: not each.startswith("*"), listed))


@pytest.mark.parametrize("record", sorted(HERE.glob("surface_*.json")), ids=lambda path: path.stem)
def test_a_release_keeps_its_names_flags_and_signatures(record):
    then, now = json.loads(record.read_text("utf-8")), surface()
    for kind in ("names", "flags", "extras"):
        assert set(then[kind]) <= set(now[kind])
    assert [name for name in now["passes"] if name in then["passes"]] == then["passes"]
    for name, text in then["signatures"].items():
        old, new = text.split(", "), now["signatures"][name].split(", ")
        assert positional(new)[: len(positional(old))] == positional(old), name
        assert set(old) <= set(new), name
        assert all("=" in added or added.startswith("*") for added in set(new) - set(old)), name


def test_the_api_page_has_each_signature_and_no_other_name():
    page = (HERE.parents[1] / "docs/reference/api.md").read_text("utf-8")
    for name, function in functions().items():
        signature = ", ".join(parameters(function)).replace("'", '"').replace(str(2**30), "2**30")
        assert f"`kb.{name}({signature})`" in page
    assert set(re.findall(r"\bkb\.(\w+)", page)) == set(kb.__all__) == set(dir(kb))
