"""The emulator against a GPU's recorded results.

Each form takes a compilation, so only a sample runs unless KBENCH_RECORDING names a recording to run in full:

    KBENCH_RECORDING=tests/emulator/isa/recording.xz pytest tests/emulator/isa/test_recorded.py
"""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from kbench.emulator.isa.lookup import lookup
from tests.emulator.isa import recording, scalar_cases
from tests.emulator.isa.agreement import disagreements
from tests.emulator.isa.cases import HEADER, TILE_BYTES_PER_THREAD

IN_FULL = os.environ.get("KBENCH_RECORDING")
RECORDED = recording.load(Path(IN_FULL) if IN_FULL else recording.COMMITTED)

# Prime, so that it does not keep step with the modifiers that vary from one form to the next.
SAMPLING_STEP = 7
SURPRISES = re.compile(
    r"bf[ei]\..64|rcp\.rz\.ftz\.f64|vadd\.u32\.u32\.u32\.sat|.*\.ftz.* near underflow|.* in generic shared"
    r"|cvt\.(f32\.b?f(16|32)|rn\.b?f(16|32)\.f64|rp\.ftz\.f16\.f32|rna.*)"
    r"|wgmma.*m64n8k32\.f32\.e4m3\.e4m3 of .*"
)


def sample():
    """Some forms of every instruction in every setting, and those that the ISA's text gets wrong or omits."""
    families = defaultdict(list)
    for name in RECORDED:
        families[re.sub(r"\.\S+", "", name)].append(name)
    chosen = {name for names in families.values() for name in names[::SAMPLING_STEP]}
    return [name for name in RECORDED if name in chosen or SURPRISES.fullmatch(name)]


@pytest.mark.parametrize("name", RECORDED if IN_FULL else sample())
def test_gives_what_the_gpu_gave(name):
    case, theirs = recording.candidates()[name], RECORDED[name]
    threads = theirs.shape[1]
    operands = case.operands(threads)
    run = kb.run(
        kb.from_ptx(HEADER + case.kernel("case")),
        operands,
        kb.out(theirs.shape, np.uint64),
        kb.inout(np.zeros(threads * TILE_BYTES_PER_THREAD, np.uint8)),
        np.uint32(8 * threads),
        grid=threads // case.block,
        block=case.block,
    )
    assert [finding.message for finding in run.findings] == []
    ours = run.outputs[0]
    wrong = [
        f"result {row} of thread {thread}, from {' '.join(map(hex, operands[:4, thread]))}:"
        f" {ours[row, thread]:#x}, but {theirs[row, thread]:#x} on the GPU"
        for row, thread in np.argwhere(disagreements(case, operands, ours, theirs))
    ]
    assert not wrong, f"{len(wrong)} differ, such as {wrong[:4]}"


def test_every_form_that_the_gpu_ran_is_known():
    ran = [case for case in scalar_cases.single_instructions() if case.name in RECORDED]
    assert len(ran) > 1500
    assert [case.name for case in ran if not lookup(case.name, len(case.results), len(case.sources))] == []
