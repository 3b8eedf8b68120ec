"""The commands that show something. Their docstrings are their help."""

import shutil
from pathlib import Path

import kbench
from kbench.cli.scripts import require_other, run_to_show
from kbench.core.errors import Error


def demo(output: Path) -> None:
    """Debug a faulty softmax and write its report."""
    from kbench.ui.demo import faulty_softmax

    run = faulty_softmax()
    print(f"This softmax has a bug, on purpose. kbench ran it on the CPU and found:\n\n{run}\n")
    print(f"Open {kbench.report(run, output).resolve()} in a browser, and click an element.")


def lab(folder: Path, jupyter_options: list[str]) -> None:
    """Open the tour in JupyterLab."""
    from jupyterlab.labapp import LabApp

    first = copy_notebooks(folder)[0]
    # As the default page, the tour is also where the printed address leads, on a machine with no browser.
    start = [f"--LabApp.default_url=/lab/tree/{first.name}", f"--ServerApp.root_dir={first.parent}"]
    LabApp.launch_instance([*start, *jupyter_options])  # type: ignore[no-untyped-call]


def report(file: Path, output: Path | None) -> None:
    """Write the views of a run to one HTML file."""
    target = output or Path(f"{file.stem}.html")
    require_other(target, file)
    print(f"Wrote {kbench.report(run_to_show(file), target).resolve()}")


def serve(file: Path, port: int, no_browser: bool) -> None:
    """Open the live workbench on a run, without a notebook."""
    if not 0 <= port < 1 << 16:
        raise Error(f"There is no port {port}. Choose one up to 65535, or leave out --port.")
    run = run_to_show(file)
    from kbench.ui.panel import server

    server.serve(run, port=port, open_browser=not no_browser)


def copy_notebooks(folder: Path) -> list[Path]:
    """Give the user a copy of each shipped notebook that `folder` lacks, and return all their paths."""
    package = Path(kbench.__file__).parent
    # A wheel has them inside the package, and a checkout beside it.
    shipped = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    copies = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in sorted(shipped.glob("*.ipynb")):
            copies.append(copy := folder.resolve() / notebook.name)
            if not copy.exists():
                shutil.copyfile(notebook, copy)
    except OSError as error:
        raise Error(
            f"Cannot copy the notebooks to {folder}: {error.strerror}. Choose another --folder."
        ) from error
    return copies
