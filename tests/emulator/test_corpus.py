"""Faulty kernels and their repaired twins. Each has the mechanism of a public bug report.

The expected kinds and lines are model-labelled. Every repaired kernel matched its reference on an H200.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest

import kbench as kb

pytestmark = pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in (Path(__file__).parent / "corpus").glob("*/case.py")),
    ids=lambda folder: folder.name,
)


def marked(argument):
    match argument:
        case tuple(("out", shape, dtype)):
            return kb.out(shape, dtype)
        case tuple(("inout", array)):
            return kb.inout(array)
    return argument


def run_case(folder, variant, **settings):
    case = runpy.run_path(str(folder / "case.py"))
    settings |= {"grid": case["GRID"], "block": case["BLOCK"], "shared": case["SHARED"]}
    settings |= {"reference": case["reference"], "rtol": case["RTOL"], "atol": case["ATOL"]}
    if variant == "fixed":
        settings |= case.get("FIXED_LAUNCH", {})
    arguments = map(marked, case["arguments"](np.random.default_rng(0)))
    return case, kb.run(kb.from_cuda(folder / f"{variant}.cu", case["NAME"]), *arguments, **settings)


def test_the_first_finding_locates_the_fault(folder):
    case, run = run_case(folder, "buggy")
    assert not run.ok
    assert run.findings[0].kind == case["KIND"], str(run)
    assert not case["LINES"] or run.findings[0].line in case["LINES"], str(run)


@pytest.mark.parametrize("optimized", [False, True], ids=["debug", "optimized"])
def test_the_repair_is_clean_and_right(folder, optimized):
    case, run = run_case(folder, "fixed", optimized=optimized)
    assert run.ok, str(run)
    arguments = case["arguments"](np.random.default_rng(0))
    inputs = [
        a[1] if isinstance(a, tuple) else a for a in arguments if not (isinstance(a, tuple) and a[0] == "out")
    ]
    expected = case["reference"](*inputs)
    for output, wanted in zip(
        run.outputs, expected if isinstance(expected, tuple) else (expected,), strict=True
    ):
        np.testing.assert_allclose(
            output.astype(np.float64).ravel(), np.ravel(wanted), case["RTOL"], case["ATOL"]
        )
