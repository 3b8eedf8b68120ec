import _thread
import signal
import threading

import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import X, clean, launch, only_finding, source

ENDLESS = """for (unsigned char j = 0; j < 300; j++) { // here
    for (int k = 0; k < 3; k++) y[t] += 1;
    __syncthreads();
}"""


def test_a_hang_names_the_loop_that_does_not_end():
    assert "budget=" in only_finding(launch(ENDLESS, budget=100_000), "hang").message


def test_a_hang_names_the_line_with_the_loops_condition():
    only_finding(launch("while (z[t] < 1) { // here\ny[t] += 1;\n}", budget=10_000), "hang")
    only_finding(launch("do {\ny[t] += 1;\n} while (z[t] < 1); // here", budget=10_000), "hang")


def test_a_larger_budget_lets_a_slow_loop_finish():
    body = "for (int j = 0; j < 50000; j++) z[t] += 1; // here"
    only_finding(launch(body, budget=100_000), "hang")
    assert (clean(launch(body, budget=10_000_000))[1][:64] == 50000).all()


def test_waiting_for_what_nobody_writes_is_a_hang():
    finding = only_finding(launch("while (*(volatile int*)z == 0); // here", grid=3, budget=100_000), "hang")
    assert "no running thread changes" in finding.message


def test_an_interrupt_stops_a_run_and_the_next_one_works():
    def progress(share):
        threading.Thread(target=_thread.interrupt_main).start()

    # A process that was started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(ENDLESS, budget=10**9, progress=progress)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert clean(launch("y[t] = 1;"))[0][0] == 1


def test_a_failed_assertion_is_quoted_and_its_consequences_fold():
    run = launch(
        "assert(t != 5 && x[t] > 0); // here\ny[t] = __shfl_sync(~0u, x[t], 5);", "#include <cassert>"
    )
    finding = only_finding(run, "assert")
    assert "`t != 5 && x[t] > 0`" in finding.message
    assert finding.thread == (5, 0, 0)


def test_a_trap_is_a_crash():
    only_finding(launch("if (t == 1) __trap(); // here"), "crash")


def test_printf_formats_as_c_does():
    body = r"""char local[] = "ok"; if (t < 2) printf("%d|%5.2f|%s|%s|%lld|%#x|%c|%-4u|%*d|%e|100%%\n",
        -t, x[t], "text", local, 1ll << 40, 255, 'A', 7u, 3, 1, 0.5);"""
    tail = "text|ok|1099511627776|0xff|A|7   |  1|5.000000e-01|100%\n"
    assert launch(body).printed == f"0| 1.00|{tail}-1| 2.00|{tail}"


def test_endless_printing_is_cut_short_and_says_so():
    run = launch(r'for (int j = 0; j < 1000; j++) printf("%100d\n", j);')
    assert len(run.printed) < 1.1 * 2**20
    assert any("printed" in hint.message for hint in run.hints)


@pytest.mark.parametrize("optimized", [False, True])
def test_recursion_function_pointers_and_virtual_calls(optimized):
    helpers = """
    __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    __device__ float twice(float v) { return 2 * v; }
    __device__ float negated(float v) { return -v; }
    __device__ float (*table[2])(float) = {twice, negated};
    struct Shape { __device__ virtual int corners() { return 0; } };
    struct Square : Shape { __device__ int corners() override { return 4; } };"""
    body = """Shape round; Square square; Shape* shape = t % 2 ? &square : &round;
    z[t] = fibonacci(t % 8) + 100 * shape->corners(); y[t] = table[t % 2](x[t]);"""
    y, z = clean(launch(body, helpers, optimized=optimized))
    np.testing.assert_array_equal(z[:8], [0, 401, 1, 402, 3, 405, 8, 413])
    np.testing.assert_array_equal(y[:64], X[:64] * np.tile([2, -1], 32))


UNSUPPORTED = {
    "a GPU's texture": ("y[t] = tex1Dfetch<float>(1, t);", "", "texture object"),
    "a layered texture": ("y[t] = tex1DLayered<float>(1, t, 0);", "", "tex.a1d"),
    "another file's function": ("z[t] = f();", 'extern "C" __device__ int f();', "the external function `f`"),
    "deep recursion": ("z[t] = f(500);", "__device__ int f(int n) { return n ? 1 + f(n - 1) : 0; }", "calls"),
}


@pytest.mark.parametrize("case", UNSUPPORTED)
def test_what_cannot_run_is_refused_by_name_and_line(case):
    body, before, word = UNSUPPORTED[case]
    with pytest.raises(kb.UnsupportedError, match=rf'\.cu:[14]: .*{word}.*backend="cuda"'):
        launch(body, before)


GROUPS = "#include <cooperative_groups.h>"
ACROSS_BLOCKS = """y[i] = 2 * x[i]; // here
cooperative_groups::this_grid().sync();
z[i] = y[255 - i];
cooperative_groups::this_grid().sync();
y[i] = z[(i + 64) % 256];"""


def test_a_grid_sync_orders_all_blocks():
    run = launch(ACROSS_BLOCKS, GROUPS, grid=4)
    assert np.array_equal(clean(run)[0], np.roll(2 * X[::-1], -64))
    assert "x[191]" in str(kb.explain(run, 0))
    lacking = launch(ACROSS_BLOCKS.replace("this_grid", "this_thread_block", 1), GROUPS, grid=4)
    assert [finding.kind for finding in lacking.findings] == ["race"]


def test_a_grid_sync_orders_nothing_that_comes_after_it():
    """The last block to arrive is at the next one before the others have seen this one end."""
    body = """y[i] = x[i];
    cooperative_groups::this_grid().sync();
    float mirrored = y[255 - i]; // here
    y[i] = mirrored; // here
    cooperative_groups::this_grid().sync();"""
    assert "put grid.sync() between" in only_finding(launch(body, GROUPS, grid=4), "race").message


def test_a_grid_sync_needs_all_blocks_at_once():
    with pytest.raises(kb.UnsupportedError, match=r"cu:5: `grid.sync\(\)` .* only some"):
        launch(ACROSS_BLOCKS, GROUPS, grid=4, blocks=[0])
    with pytest.raises(kb.UnsupportedError, match="do not all fit"):
        launch("cooperative_groups::this_grid().sync();", GROUPS, grid=5000, block=1)


def test_an_enormous_launch_is_refused_with_its_estimate():
    with pytest.raises(
        kb.UnsupportedError, match=r"2,199,023,254,528 threads.* would take at least [\d,]+ s"
    ):
        launch("y[0] = 1;", grid=2**31 - 1, block=1024)


def test_writers_say_which_thread_and_line_wrote_each_element():
    kernel = kb.from_cuda(source("if (t < 3) y[2 * i] = 1;\nif (t == 3) atomicAdd(y + 2 * i, 1);"))
    run = kb.run(kernel, X, kb.inout(np.zeros(16, "f4")), None, grid=2, block=4)
    who = kb.writers(run)
    np.testing.assert_array_equal(who.block[::2], [0, 0, 0, 0, 1, 1, 1, 1])
    np.testing.assert_array_equal(who.thread[::2], [0, 1, 2, 3, 0, 1, 2, 3])
    np.testing.assert_array_equal(who.line[::2], [4, 4, 4, 5, 4, 4, 4, 5])
    assert (who.line[1::2] == -1).all()


def test_printf_follows_c_where_python_differs():
    template = "%#o %#o %#x [%.0d] %05.3d %+u %a %05f %hhu"
    run = launch(f'printf("{template}", 8, 0, 0, 0, 7, 1u, 1.0, INFINITY, 257);', block=1)
    assert run.printed == "010 0 0 []   007 1 0x1p+0   inf 1"  # As an H200 prints it.
