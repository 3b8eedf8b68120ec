import math

import numpy as np
import pytest

import kbench as kb
from tests.compiler.opencl.running import checked, normal, softmax
from tests.compiler.random_kernels import build_with_cures, check, cure_of, draw

SMALL = {"max_threads": 48, "max_block": (32, 16, 4), "max_shared": 4096}


@pytest.mark.opencl
@pytest.mark.parametrize("seed", range(12))
def test_a_random_function_and_schedule_agree_with_numpy(seed):
    check(seed, "opencl")


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (softmax, [(3, 5000)]),
        (lambda a, b: a @ b, [(70, 90), (90, 80)]),
        (lambda a: a.T + 1, [(200, 130)]),
        (lambda a: a.argmax(0), [(3000, 7)]),
    ],
)
def test_defaults_fit_a_small_device(pretend, function, shapes):
    pretend(**SMALL)
    run = checked(function, *(normal(shape, "float16") for shape in shapes))
    for launch in run.job.launches:
        assert math.prod(launch.block) <= 48 and np.all(np.less_equal(launch.block, SMALL["max_block"]))


@pytest.mark.opencl
@pytest.mark.parametrize("attrs", [{"bind_thread": "1001 1"}, {"cache": "shared"}], ids=str)
def test_a_schedule_that_the_device_cannot_hold_is_refused_with_a_cure(pretend, attrs):
    pretend(**SMALL)
    x = normal((1, 1001), "float16")
    with pytest.raises(kb.ScheduleError, match=r"48|4096") as refusal:
        checked(softmax, x, **attrs)
    checked(softmax, x, **attrs | cure_of(refusal.value))


def test_printing_needs_no_device_and_each_line_knows_its_origin():
    kernel = kb.build(softmax, normal((3, 1001)), attrs={"target": "opencl"})
    assert (kernel.language, kernel.file) == ("opencl", "softmax.cl")
    assert "__local float" in kernel.source and "barrier(CLK_LOCAL_MEM_FENCE);" in kernel.source
    origins = dict(zip(kernel.source.splitlines(), kernel.stages[-1].origins, strict=True))
    (line,) = {origin.line for text, origin in origins.items() if " exp(" in text}
    assert line == softmax.__code__.co_firstlineno + 1


@pytest.mark.parametrize("seed", range(100, 140))
def test_the_twin_has_each_statement_on_the_same_line(seed):
    case = draw(seed)
    device = {"name": "Small", "extensions": ("cl_khr_fp64", "cl_khr_int64_base_atomics"), **SMALL}
    attrs = case.attrs | {"target": "opencl", "device": device}
    kernel, _ = build_with_cures(case.function, case.inputs, attrs)
    assert outline(kernel) == outline(kernel.revised(attrs={"target": "cuda"}))


def outline(kernel):
    """The number, depth and origin of each line from the first kernel on."""
    lines = kernel.source.splitlines()
    first = next(at for at, line in enumerate(lines) if line.startswith("// grid"))
    depths = (len(line) - len(line.lstrip()) for line in lines)
    return list(enumerate(zip(depths, kernel.stages[-1].origins, strict=True)))[first:]


@pytest.mark.opencl
def test_threads_that_sit_out_a_loop_with_barriers_do_not_mislead_the_driver():
    attrs = {"tile": (7, 32, 16), "bind_thread": (8, 8), "vector": 4, "unroll": 16, "cache": "shared"}
    checked(lambda a, b: a @ b, normal((7, 32)), normal((32, 32)), **attrs)


@pytest.mark.parametrize(("rows", "pragma"), [(4, "#pragma unroll"), (100, "#pragma unroll 1")])
def test_only_a_few_branches_are_unrolled(rows, pragma):
    attrs = {"target": "opencl", "tile": (rows, 8), "bind_thread": (8, 1), "vector": 1}
    lines = kb.build(lambda x: x.min(1), normal((rows, 6)), attrs=attrs).source.splitlines()
    assert [line.strip() for line in lines if "#pragma" in line][1] == pragma
