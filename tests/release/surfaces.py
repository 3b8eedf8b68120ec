"""The names that a release offers. `python surfaces.py > surface_X_Y.json` records them at each release."""

import contextlib
import importlib
import inspect
import io
import json
import re
import tomllib
from pathlib import Path

import kbench as kb
from kbench.cli import main

IR = {
    "graph.nodes": "Graph Node",
    "ir.program": "Program Nest",
    "ir.expressions": "Const Var Load Call Buffer all_of conjuncts subexpressions substitute",
    "ir.statements": "Let Declare Assign AtomicAdd Copy For While If Jump Print Barrier Exchange "
    "Each Tiles Reduce Contract Combine",
    "ir.tiles": "Instruction Staged Fetch Multiply Finish",
    "ir.traversal": "walk find accesses reads writes rewrite_statements rewrite_expressions "
    "index_definitions",
    "ir.indices": "linear bounds simplified",
}
"""What the manual names of `kbench.compiler`."""
WITHOUT_CONSTRUCTOR = (
    "Kernel",
    "Run",
    "Finding",
    "Error",
    "CompileError",
    "ScheduleError",
    "UnsupportedError",
)


def parameters(function):
    """As in a signature without types, such as ["run", "index", "output=0", "*", "progress=None"]."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.findall(r"[^, ][^,]*", text[1:-1])


def functions():
    names = (name for name in kb.__all__ if name not in WITHOUT_CONSTRUCTOR)
    return {name: getattr(kb, name) for name in names if callable(getattr(kb, name))}


def _of_the_ir():
    for module, names in IR.items():
        with contextlib.suppress(ModuleNotFoundError):
            held = vars(importlib.import_module(f"kbench.compiler.{module}"))
            yield from ((f"{module}.{name}", held[name]) for name in names.split() if name in held)


def _help(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    return printed.getvalue()


def _flags(*words):
    spellings = re.findall(r"^  (-\S.*?)(?:  |$)", _help(*words), re.MULTILINE)
    return [
        f"{' '.join(words)} {flag}".strip() for flag in re.findall(r"(?<!\S)-[-\w]+", " ".join(spellings))
    ]


def surface():
    commands = re.findall(r"^    (\w+) ", _help(), re.MULTILINE)
    methods = {f"Workbench.{name}": each for name, each in vars(kb.Workbench).items() if name[0] != "_"}
    callables = functions() | dict(_of_the_ir()) | {name: f for name, f in methods.items() if callable(f)}
    project = tomllib.loads((Path(kb.__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    return {
        "names": [*kb.__all__, *methods],
        "passes": [step.__name__ for step in kb.PIPELINE],
        "flags": [*_flags(), *(flag for command in commands for flag in _flags(command))],
        "extras": [name for name in project["optional-dependencies"] if name not in ("test", "lint")],
        "signatures": {name: ", ".join(parameters(each)) for name, each in callables.items()},
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
