import codecs

import numpy as np
import pytest

import kbench as kb

CUDA = """// COMMENT
__global__ void shift(const float* x, float* y) {
    /* COMMENT */
    y[threadIdx.x] = x[threadIdx.x + 1];  // COMMENT
}
"""
PTX = """// COMMENT
.version 8.0
.target sm_80
.address_size 64
.visible .entry shift(.param .u64 x, .param .u64 y) {
    .reg .u64 from, to;  /* COMMENT */
    .reg .f32 value;
    ld.param.u64 from, [x];
    ld.param.u64 to, [y];
    ld.global.f32 value, [from+4];  // COMMENT
    st.global.f32 [to], value;
    ret;
}
"""
SAVED = {
    "plain": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "accents": lambda text: text.replace("COMMENT", "décalé à côté").encode(),
    "Chinese": lambda text: text.replace("COMMENT", "向右移动一位").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("load", "text", "suffix", "line"),
    [(kb.from_cuda, CUDA, "cu", 4), (kb.from_ptx, PTX, "ptx", 10)],
    ids=["cu", "ptx"],
)
def test_a_file_as_people_save_it_gives_the_same_finding(saved, load, text, suffix, line, tmp_path):
    path = tmp_path / "mes noyaux é" / f"my shift.{suffix}"
    path.parent.mkdir()
    path.write_bytes(SAVED[saved](text))
    run = kb.run(load(path), np.ones(1, "f4"), kb.out(1, "f4"), grid=1, block=1)
    assert [(found.kind, found.file, found.line) for found in run.findings] == [
        ("out-of-bounds", str(path), line)
    ]
