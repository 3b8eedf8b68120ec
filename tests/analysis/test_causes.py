"""One mistake gives one finding, and of the right kind, in whatever order its effects were met."""

import pytest

from tests.emulator.launching import launch, only_finding

CAUSES = {
    "a racy index that overruns": (
        "race",
        """__shared__ int s[64]; s[t] = 1000; __syncthreads();
        s[t] = t; // here
        y[t] = x[s[63 - t]]; // here""",
    ),
    "a racy bound of a loop with a barrier": (
        "race",
        """__shared__ int count; if (t == 63) count = 3; // here
        for (int j = 0; j < count; j++) // here
            __syncthreads();
        y[t] = 1;""",
    ),
    "a barrier skipped round a racy comparison": (
        "sync",
        """__shared__ float s[64]; s[t] = x[t]; __syncthreads();
        for (int h = 32; h; h /= 2) if (t < 16) {
            if (s[t + h] > s[t]) s[t] = s[t + h];
            __syncthreads(); // here
        }""",
    ),
    "one barrier missing for two arrays": (
        "race",
        """__shared__ float a[64], b[64]; a[t] = b[t] = x[t]; // here
        y[t] = a[63 - t] * b[63 - t]; // here""",
    ),
    "a row that is too short": (
        "out-of-bounds",
        "__shared__ float s[8][4]; s[t / 8][t % 8] = x[t]; // here",
    ),
    "one guard missing for three arrays": ("out-of-bounds", "y[200 + t] = x[200 + t] + z[200 + t]; // here"),
    "a stray loop bound": (
        "out-of-bounds",
        "unsigned end = z[193 + t]; // here\nfor (unsigned j = 0; j < end; j++) y[t] += x[j];",
    ),
    "a vector that does not divide the row": (
        "misaligned",
        "float4 v = *(const float4*)(x + 2 + 4 * t); y[t] = v.x + v.y + v.z + v.w; // here",
    ),
}


@pytest.mark.parametrize("case", CAUSES)
def test_consequences_fold_into_their_cause(case):
    kind, body = CAUSES[case]
    only_finding(launch(body, budget=100_000), kind)


def test_independent_mistakes_stay_apart():
    run = launch("y[t] = x[t - 1];\nz[200 + t] = 1;\n__shared__ int s; s = t;")
    assert [finding.line for finding in run.findings] == [4, 6, 5]


def test_a_lost_update_asks_for_an_atomic_and_not_a_barrier():
    assert "use an atomic" in only_finding(launch("y[t % 4] += x[t]; // here"), "race").message


CURES = {
    "a scan": (
        "Put __syncthreads()",
        """__shared__ float s[64]; s[t] = x[t]; __syncthreads();
        for (int d = 1; d < 64; d *= 2) { float v = t >= d ? s[t - d] : 0; s[t] += v; __syncthreads(); }""",
    ),
    "two tiles, of which only the second is read by other warps": (
        "Put __syncthreads()",
        """__shared__ float a[64], b[64];
        for (int j = 0; j < 2; j++) {
            a[t] = x[t + j];
            b[t] = x[t + j];
            __syncthreads();
            y[t] += a[t ^ 1] * b[t ^ 32];
        }""",
    ),
    "a word that all read and the last rewrites": (
        "Put __syncthreads()",
        """__shared__ float s; if (!t) s = 1; __syncthreads();
        y[t] = s;
        if (t == 63) s = 2;""",
    ),
    "neighbours in a warp": (
        "put __syncwarp()",
        "__shared__ float s[64]; s[t] = x[t];\ny[t] = s[t ^ 1];",
    ),
}


@pytest.mark.parametrize(("cure", "body"), CURES.values(), ids=CURES)
def test_the_cure_of_a_race_holds_for_all_its_threads(cure, body):
    (finding,) = launch(body).findings
    assert cure in finding.message


def test_no_barrier_is_offered_where_blocks_race_too():
    (finding,) = launch("float left = y[i];\ny[i + 1] = left + x[i];", grid=2).findings
    assert "Blocks run in any order" in finding.message


def test_what_a_stray_value_decides_folds_into_it():
    body = "y[t] = 1; if (!(x[193 + t] > 0)) y[t] = 2; // here"
    run = launch(body, reference=lambda x, y, z: (1.0 * (x <= 64), z))
    assert "This spoils 1 of the 256" in only_finding(run, "out-of-bounds").message


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ("threadIdx.x - 1", "is -1, as if a negative index became unsigned"),
        ("t * 0x7fffffff - t * 0x7fffffffLL", "is 0, as if 32-bit arithmetic overflowed"),
    ],
)
def test_an_index_that_wrapped_round(index, words):
    assert words in only_finding(launch(f"y[t] = x[{index}]; // here"), "out-of-bounds").message


def test_a_member_of_a_struct_is_named():
    body = "__shared__ Tiles tiles; tiles.b[t] = x[t]; y[t] = tiles.b[63 - t]; // here"
    finding = only_finding(launch(body, "struct Tiles { float a[64], b[64]; };"), "race")
    assert "tiles.b[" in finding.message
