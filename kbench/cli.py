"""The `kbench` command."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from kbench.core.errors import Error


def demo(arguments: argparse.Namespace) -> int:
    from kbench.ui.demo import faulty_softmax
    from kbench.ui.report import report

    run = faulty_softmax()
    print(f"This softmax has a bug, on purpose. kbench ran it on the CPU and found:\n\n{run}\n")
    print(f"Open {report(run, arguments.output).resolve()} in a browser, and click an element.")
    return 0


def lab(arguments: argparse.Namespace) -> int:
    from jupyterlab.labapp import LabApp

    first = copy_notebooks(arguments.folder)[0]
    LabApp.launch_instance([str(first), f"--ServerApp.root_dir={first.parent}", *arguments.jupyter])  # type: ignore[no-untyped-call]
    return 0


def copy_notebooks(folder: Path) -> list[Path]:
    """Give the user a copy of each shipped notebook that `folder` lacks, and return all their paths."""
    package = Path(__file__).parent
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kbench", description="Find out why a GPU kernel gives wrong numbers."
    )
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("demo", help="debug a faulty softmax and write its report")
    command.add_argument(
        "-o", "--output", type=Path, default=Path("kbench-demo.html"), help="default: %(default)s"
    )
    command.set_defaults(handler=demo)

    command = commands.add_parser(
        "lab",
        help="open the tour in JupyterLab",
        epilog="Other options, such as --port=8890, go to JupyterLab.",
    )
    command.add_argument(
        "--folder",
        type=Path,
        default=Path("kbench-notebooks"),
        help="where your copy of the notebooks goes; none is ever overwritten (default: %(default)s)",
    )
    command.set_defaults(handler=lab)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    arguments.jupyter = others
    if arguments.jupyter and arguments.handler is not lab:
        parser.error(f"unrecognized arguments: {' '.join(arguments.jupyter)}")
    try:
        return int(arguments.handler(arguments))
    except Error as error:
        print(f"kbench: {error}", file=sys.stderr)
        return 2
