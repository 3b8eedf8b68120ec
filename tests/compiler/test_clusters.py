"""Rows that are too long for one block, kept in the registers of a cluster."""

import numpy as np
import pytest

import kbench as kb
from tests.backends.devices import BACKENDS, require
from tests.compiler.functions import checked, layernorm, normal, softmax
from tests.compiler.random_kernels import cure_of


def run_in_clusters(function, *inputs, backend, **attrs):
    require(backend)
    run = kb.run(kb.build(function, *inputs, attrs={"arch": "sm_90", **attrs}), *inputs, backend=backend)
    run.assert_ok()
    assert not run.findings
    assert "__cluster_dims__" in run.kernel.source
    return run


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_long_row_is_read_once_even_with_infinities(backend):
    x = normal(5, 50_001)
    x[0] -= 1e4
    x[1, :40_000] = x[2] = -np.inf
    x[3, 77], x[4, -1] = np.inf, np.nan
    kernel = run_in_clusters(softmax, x, backend=backend).kernel
    assert len(kernel.plan.launches) == 1
    assert next(stage for stage in kernel.stages if stage.name == "promote_rows").text.count(" x[i, j]") == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_results_of_every_width_cross_the_cluster(dtype, backend):
    def function(x):
        low = x.min(1, keepdims=True)
        return low, (x == low).argmax(1), (x > low).all(1), np.maximum(x, low // 2)

    x = (normal(7, 203) * 20).astype(dtype)
    run_in_clusters(function, x, backend=backend, cache="cluster", bind_thread="16 2", bind_block="3 4")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cluster_can_keep_columns(backend):
    def centred(x):
        return x - x.mean(0)

    run_in_clusters(
        centred, normal(99, 20), backend=backend, cache="cluster", bind_thread="8 4", bind_block="3 4"
    )


@pytest.mark.parametrize(
    "attrs", [{"arch": "sm_80"}, {"target": "opencl"}, {"bind_thread": "256"}, {"thread_reduction": False}]
)
def test_no_cluster_is_chosen_against_the_attributes(attrs):
    assert "cluster" not in kb.build(softmax, normal(2, 50_001), attrs=attrs).attrs.values()


def test_every_stage_of_a_clusters_kernel_runs():
    x = normal(2, 150)
    kernel = kb.build(
        softmax, x, attrs={"cache": "cluster", "arch": "sm_90", "bind_thread": 32, "bind_block": "2 2"}
    )
    for position, stage in enumerate(kernel.stages):
        if stage.name in ("promote_rows", "tile_loops", "bind_loops"):
            kb.run(kernel.runnable_stage(position), x).assert_ok()


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"arch": "sm_80"}, "need CUDA and sm_90"),
        ({"bind_block": "9 3"}, "may have 8 blocks along 'j', not 9"),
        ({"bind_block": "4 3", "bind_thread": 2}, "may have 2 blocks"),
        ({"bind_block": "2 1"}, "one tile of rows"),
        ({"tile": "1 64"}, "whole row"),
    ],
)
def test_an_impossible_cluster_names_its_cause_and_a_cure_that_works(attrs, cause):
    inputs, attrs = (normal(3, 500), normal(500), normal(500)), {"cache": "cluster", "arch": "sm_90"} | attrs
    with pytest.raises(kb.ScheduleError, match=cause) as refusal:
        kb.build(layernorm, *inputs, attrs=attrs)
    checked(layernorm, *inputs, **attrs | cure_of(refusal.value))
