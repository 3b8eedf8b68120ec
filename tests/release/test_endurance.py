import sys

import pytest

from tests.release.processes import output_of, start


def test_importing_kbench_loads_nothing_heavy(tmp_path):
    heavy = "{'anywidget', 'cupy', 'ipywidgets', 'llvmlite', 'matplotlib', 'panel', 'pyopencl'}"
    assert output_of(start(f"import sys; print({heavy} & sys.modules.keys())", tmp_path)) == "set()\n"


def test_two_processes_share_a_cache_and_a_third_survives_its_damage(tmp_path):
    def fresh(name):
        return start("print(scaled().ok)", tmp_path, name, KBENCH_CACHE_DIR=str(tmp_path / "cache"))

    assert [output_of(process) for process in [fresh("one.py"), fresh("two.py")]] == ["True\n"] * 2
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert output_of(fresh("three.py")) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_five_hundred_reruns_leak_nothing(tmp_path):
    code = """
    import gc, os, pathlib, threading

    def holdings():
        gc.collect()
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        children = pathlib.Path(f"/proc/self/task/{os.getpid()}/children").read_text()
        files = len(os.listdir("/proc/self/fd"))
        return pages * os.sysconf("SC_PAGE_SIZE"), files, threading.active_count(), children

    def churn(run, turns):
        for turn in turns:
            run = kb.rerun(run, attrs={"SCALE": turn // 5})
        return run

    # The first turns fill the caches of compiled code, which are bounded.
    run = churn(scaled(), range(15, 215))
    before = holdings()
    run = churn(run, range(215, 715))
    after = holdings()
    print(after[0] - before[0] < 8 << 20, after[1:] == before[1:], before, after)
    """
    assert output_of(start(code, tmp_path)).startswith("True True")
