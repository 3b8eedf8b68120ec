"""Holds bulk and tensor copies to what a GPU made of them."""

import os

import numpy as np
import pytest

import kbench as kb
from kbench.core.tensor_maps import TensorMap
from tests.emulator.copies import recording
from tests.emulator.copies.cases import TYPES, cases

CASES, RECORDED = cases(), recording.load()
MISTAKES = {
    "bulk load of 24 bytes": "a bulk copy of 24 bytes",
    "bulk load to 8": "destination in shared memory is 8 bytes past a multiple of 16",
    "bulk load from 8": "source in global memory is 8 bytes past a multiple of 16",
    "load to 64": "box in shared memory is 64 bytes past a multiple of 128",
    "load from column 3": "innermost coordinate 3,",
    "store before the first row": "at the coordinate -1,",
    "load with too few coordinates": "in 1D with a tensor map of rank 2",
    "load with no map": "no tensor map",
    "load with a map in shared memory": "tensor map in shared memory",
    "multicast beyond the cluster": "the mask 0b111",
    "reduce min float32": "reduces by `min`",
    "built with an empty tensor": "globalDim[1] is 0",
    # A GPU drops the bits of these that it has no room for, and copies something else than was asked.
    "built with 257 rows": "boxDim[1] is 257",
    "built with an element stride of 9": "elementStrides[1] is 9",
    "built with a stride of 200": "a stride of 200 bytes",
    "built with a negative stride": "a stride of -256 bytes",
}
SAMPLE = {*list(CASES)[::5], *MISTAKES}
CHOSEN = [name for name in CASES if name in SAMPLE or os.environ.get("KBENCH_RECORDING")]


def described(map):
    choices = map.interleave, map.swizzle, 0, map.nan, tuple(zip(*map.corners, strict=True))
    return TensorMap(TYPES.index(map.type), 0, map.shape, map.strides, map.box, map.element_strides, *choices)


def emulated(case, counted):
    tensor, shared = case.memories()
    encoded = np.frombuffer(described(case.map).encoded() if case.map else bytes(128), np.uint8)
    arrays = map(kb.inout, (tensor, encoded, shared, np.array(counted, np.int32)))
    return kb.run(kb.from_ptx(case.ptx), *arrays, grid=case.blocks, block=32)


@pytest.mark.parametrize("name", CHOSEN)
def test_a_copy_does_what_it_did_on_the_gpu(name):
    case, recorded = CASES[name], RECORDED[name]
    if case.map:
        assert bool(described(case.map).problem()) == ("refused" in recorded)
    if "strided rows" in name:
        with pytest.raises(kb.UnsupportedError, match="an element stride on the first axis"):
            emulated(case, recorded["counted"])
    elif "fault" in recorded or name in MISTAKES:
        (finding,) = emulated(case, [0] * case.blocks).findings
        assert finding.kind == "crash" and MISTAKES.get(name, "") in finding.message
        assert "cp." in case.ptx.split("\n")[finding.line - 1]
    elif "refused" not in recorded:
        run = emulated(case, recorded["counted"])
        run.assert_ok()
        assert recording.changes(case, run.outputs[0], run.outputs[2]) == recorded["changes"]


def test_a_map_survives_its_encoding():
    maps = [described(case.map) for case in CASES.values() if case.map]
    assert [TensorMap.decoded(map.encoded()) for map in maps] == maps
