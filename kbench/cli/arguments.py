"""Reads the command line. Each command imports what it needs itself, so that --help is quick."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from kbench.cli import commands, explaining
from kbench.cli.capture_flags import add_flags
from kbench.cli.check import check
from kbench.cli.doctor import doctor
from kbench.cli.results import remarks
from kbench.cli.run import run
from kbench.core.errors import Error

_FILE = "a Python script that calls kb.run, or a .kbench file"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser(wants_json="--json" in (sys.argv if argv is None else argv))
    parsed, others = parser.parse_known_args(argv)
    options = vars(parsed)
    command = options.pop("command")
    if command is commands.lab:
        options["jupyter_options"] = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A finding may quote what the terminal cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(command(**options) or 0)
        sys.stdout.flush()
        if argv is None and options.get("as_json"):  # The program's threads and exit handlers may yet print.
            os.dup2(2, 1)
        return status
    except Error as error:
        print(f"kbench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As with `| head`. Python flushes again at exit, which must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parser(wants_json: bool) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            if wants_json:
                print(
                    json.dumps({"ok": False, "error": message, "runs": [], **remarks((), (), ())}, indent=2)
                )
            super().error(message)

    # Abbreviated flags are refused, because adding a flag with the same prefix would break them.
    parser = Parser(
        prog="kbench", description="Find out why a GPU kernel gives wrong numbers.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"kbench {version('kernel-workbench')}")
    choices = parser.add_subparsers(required=True, metavar="command")

    def add(command: Callable[..., int | None], epilog: str | None = None) -> argparse.ArgumentParser:
        purpose = command.__doc__
        added = choices.add_parser(
            command.__name__, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        added.set_defaults(command=command)
        return added

    add(commands.demo).add_argument(
        "-o", "--output", type=Path, default=Path("kbench-demo.html"), help="default: %(default)s"
    )

    add(commands.lab, "Other options, such as --port=8890, go to JupyterLab.").add_argument(
        "--folder",
        type=Path,
        default=Path("kbench-notebooks"),
        help="where your copy of the notebooks goes; none is ever overwritten (default: %(default)s)",
    )

    each = add(
        run,
        "These options go before the program, and all after it is the program's own. The exit status is 0 if "
        "all launches pass, 1 for findings, and 2 if the program fails or launches nothing.",
    )
    each.add_argument("--json", action="store_true", dest="as_json", help="print the results as JSON")
    each.add_argument("--report", type=Path, metavar="HTML", help="write a report of the launches")
    each.add_argument("--save", type=Path, metavar="FILE", help="save them as a .kbench file")
    each.add_argument("--explain", action="store_true", help=explaining.HELP)
    add_flags(each.add_argument)
    each.add_argument(
        "--nvcc", metavar="OPTIONS", help="for a CUDA C++ program, such as --nvcc='-DN=64 -Ilib'"
    )
    each.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    each.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="PROGRAM",
        help="a Python script or the source files of a CUDA C++ program, and then its arguments",
    )

    each = add(check, "The exit status is 0 if all runs pass, 1 for findings, and 2 if the script fails.")
    each.add_argument("file", type=Path, help=_FILE)
    each.add_argument("--json", action="store_true", dest="as_json", help="print the results as JSON")
    each.add_argument("--report", type=Path, metavar="HTML", help="also write what `kbench report` would")
    each.add_argument("--explain", action="store_true", help=explaining.HELP)

    shown = "Of a script's runs it takes the first that fails, or else the last."
    each = add(commands.report, shown)
    each.add_argument("file", type=Path, help=_FILE)
    each.add_argument("-o", "--output", type=Path, help="default: the file's name with .html, in this folder")

    each = add(commands.serve, shown)
    each.add_argument("file", type=Path, help=_FILE)
    each.add_argument("--port", type=int, default=0, help="default: any that is free")
    each.add_argument("--no-browser", action="store_true", help="only print the address")

    add(doctor, "The exit status is 1 if the emulator does not work.")
    return parser
