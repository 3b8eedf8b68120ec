"""Times the workbench in a real JupyterLab, from a key press to the frame that shows its result.

    python -m benchmarks.workbench    # needs the test extra, and chromium and nvcc on the PATH

The peers are what one would do by hand: compile the changed kernel with nvcc, and zoom with matplotlib.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from playwright.sync_api import expect

import kbench as kb
from kbench.ui.workbench import STILL_AFTER
from tests.ui.browsing import Visit, chromium, jupyter, run_all_cells, write_notebook
from tests.ui.runs import built_softmax

SIDE = 4096
THREADS = (32, 64, 96, 128, 192, 256, 384, 512, 640, 768)
# In only: on the way out, the browser would have every answer already.
ZOOMS = "+++++++"

# Resolves to the seconds from the next key press until a frame is drawn in which `views` have all changed.
STOPWATCH = """(views, attribute) => {
  const before = views.map((view) => view.dataset[attribute]);
  window.timing = new Promise((resolve) => {
    addEventListener("keydown", ({ timeStamp }) => {
      const watcher = new MutationObserver(() => {
        if (views.some((view, at) => view.dataset[attribute] === before[at])) return;
        watcher.disconnect();
        // A task that is queued in a frame's callback runs once that frame is drawn.
        requestAnimationFrame(() => setTimeout(() => resolve((performance.now() - timeStamp) / 1000)));
      });
      for (const view of views) watcher.observe(view, { attributes: true });
    }, { capture: true, once: true });
  });
}"""


def timed_update(page, views, attribute, key):
    page.locator(views).evaluate_all(STOPWATCH, attribute)
    page.keyboard.press(key)
    return page.evaluate("window.timing")


def open_workbench(visit, address, folder, name, run):
    source = f"import kbench as kb\nfrom tests.ui.runs import *\nkb.Workbench({run})"
    write_notebook(folder / "kbench-notebooks" / f"{name}.ipynb", source)
    page = visit.open(address(f"lab/workspaces/{name}/tree/{name}.ipynb"))
    run_all_cells(page)
    expect(page.locator(".threadmap canvas")).to_have_attribute("data-run", "1", timeout=300_000)
    expect(page.locator(".workbench [aria-busy=true]")).to_have_count(0, timeout=300_000)
    return page


def processor_clock(page):
    """Counts the processor time of Jupyter's server, of its kernel and of the page's main thread."""
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})
    pythons = [each for each in psutil.Process().children(recursive=True) if "python" in each.name()]

    def clock():
        metrics = {each["name"]: each["value"] for each in browser.send("Performance.getMetrics")["metrics"]}
        return metrics["TaskDuration"] + sum(sum(each.cpu_times()[:2]) for each in pythons)

    return clock


def time_changes(page):
    """By the clock on the wall, and by the processors', which a busy machine does not inflate."""
    clock = processor_clock(page)
    for threads in THREADS:
        page.get_by_label("bind_thread", exact=True).fill(str(threads))
        time.sleep(STILL_AFTER + 1)
        before = clock()
        yield timed_update(page, ".map canvas, .code[aria-label=Source]", "run", "Enter"), clock() - before


def time_zooms(page):
    """Until both maps show fresh elements from Python. They stretch the old ones at once."""
    page.locator(".heatmap canvas").focus()
    for key in ZOOMS:
        yield timed_update(page, ".map canvas", "loaded", key)


def time_nvcc(folder):
    for threads in THREADS:
        source = folder / "softmax.cu"
        source.write_text(built_softmax().kernel.revised(attrs={"bind_thread": threads}).source)
        started = time.perf_counter()
        subprocess.run(["nvcc", "-cubin", source, "-o", folder / "softmax.cubin"], check=True)
        yield time.perf_counter() - started


def time_matplotlib():
    canvas = FigureCanvasAgg(Figure(figsize=(4.3, 2)))
    axes = canvas.figure.add_subplot()
    axes.imshow(np.random.default_rng(0).random((SIDE, SIDE), np.float32), aspect="auto")
    span = SIDE
    for _ in ZOOMS:
        span /= 2
        started = time.perf_counter()
        axes.set(xlim=(0, span), ylim=(span, 0))
        canvas.draw()
        yield time.perf_counter() - started


def show(label, seconds, peer, peer_seconds):
    beside = f"; {median(seconds) / median(peer_seconds):.2f} times {peer} ({median(peer_seconds):.3f} s)"
    print(f"{label}: median {median(seconds):.3f} s, slowest {max(seconds):.3f} s of {len(seconds)}{beside}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # An empty cache, so that every change is really compiled.
        os.environ["KBENCH_CACHE_DIR"] = str(folder / "cache")
        with chromium() as browser, jupyter(folder) as address:
            visit = Visit(browser, width=1300)
            page = open_workbench(visit, address, folder, "small", "built_softmax()")
            # Each is timed in turn with its peer, so that both meet the same load.
            changes, nvcc = zip(*zip(time_changes(page), time_nvcc(folder), strict=True), strict=True)
            page = open_workbench(
                visit, address, folder, "large", f"scaled(({SIDE}, {SIDE}), spoiled=9_999_999)"
            )
            zooms, redraws = zip(*zip(time_zooms(page), time_matplotlib(), strict=True), strict=True)
            visit.context.close()
        waits, work = zip(*changes, strict=True)
        show("change bind_thread, softmax 1x1001", waits, "nvcc -cubin", nvcc)
        print(f"  its processor time: median {median(work):.3f} s; load average {os.getloadavg()[0]:.1f}")
        show(f"zoom {SIDE}x{SIDE}", zooms, "matplotlib", redraws)

        noise = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
        large = kb.run(kb.build(lambda x: np.exp(x), noise), noise)
        for label, run in (("softmax 1x1001", built_softmax()), (f"exp {SIDE}x{SIDE}", large)):
            started = time.perf_counter()
            size = kb.report(run, folder / "report.html").stat().st_size
            print(f"report, {label}: {size / 1e6:.2f} MB in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
