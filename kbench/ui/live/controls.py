"""What the user can change about a run, as text that any host's widgets can hold."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from kbench.compiler.attributes import ATTRIBUTES, FOR_TENSOR_CORES, Attribute
from kbench.core.errors import Error
from kbench.core.job import Blocks
from kbench.core.joined import JoinedKernel
from kbench.core.run import Backend, Run
from kbench.running.presets import PRESETS
from kbench.ui.inspecting.reruns import can_rerun
from kbench.ui.live.history import Entry

PRIMARY_ATTRIBUTES = ("tile", "bind_block", "bind_thread", "unroll")
PRIMARY_ON_TENSOR_CORES = ("block_tile", "warp_tile", "stages", "swizzle")
PRIMARY_DEFINES = 3
LAUNCH = {
    "grid": "Blocks in the grid, 'x y z'.",
    "block": "Threads in a block, 'x y z'.",
    "shared": "Bytes of dynamic shared memory.",
    "cluster": "Blocks in a cluster, 'x y z'.",
}
TOLERANCES = {"rtol": "Relative tolerance.", "atol": "Absolute tolerance."}
SPACE_MEANING = "Values to try, with commas between them and semicolons between attributes."
SWEEP_MEANING = "Check and time every combination."
PROBE_MEANING = "Look for inputs that fail."
OPTIONS = (*LAUNCH, *TOLERANCES, "backend", "preset", "blocks")
YIELDING_OPTIONS = ("cluster", "blocks")
"""In release 0.1 a control of such a name was a define's. It still is, if the kernel has that define."""
BLOCKS_MEANING = (
    "The blocks to emulate: 'sample', linear ids such as '0, -1', or coordinates such as '(1, 2)'."
)
BACKEND_MEANING = "Where the kernel runs. A built kernel is printed in that backend's language."
_LISTED_VALUE = re.compile(r"(?:\([^)]*\)|\[[^]]*\]|[^,])+")
"""A comma within brackets does not end it."""


@dataclass(frozen=True, slots=True)
class Control:
    name: str
    """An option of `kb.rerun`, or an attribute or define."""
    meaning: str
    value: str
    """Empty for the default."""
    default: str = ""
    choices: tuple[str, ...] = ()
    primary: bool = False

    @property
    def label(self) -> str:
        return label_of(self.name)

    @property
    def menu(self) -> dict[str, str]:
        """Maps the text of each choice to its value."""
        return {choice or self.default: choice for choice in self.choices}


def label_of(name: str) -> str:
    return "inputs" if name == "preset" else name


def _options(run: Run) -> list[str]:
    return [name for name in OPTIONS if not (name in YIELDING_OPTIONS and name in run.kernel.attrs)]


def controls_for(first: Run, entry: Entry) -> list[Control]:
    """`first` is the run whose defines are the defaults."""
    run = entry.run
    if not can_rerun(run):
        return []
    built = run.kernel.rebuildable
    own = _schedule(built.asked, run.kernel.attrs) if built else _defines_and_launch(first, run)
    plain = "as probed" if entry.is_probed else "as given"
    preset = Control("preset", "Hostile but valid inputs.", entry.preset or "", plain, ("", *PRESETS), True)
    return [
        # An op launches its kernels itself, and makes their inputs.
        *(() if isinstance(run.kernel, JoinedKernel) else (*own, preset)),
        Control("backend", BACKEND_MEANING, run.settings.backend, "", get_args(Backend), True),
        *([_blocks_control(run.settings.blocks)] if "blocks" in _options(run) else []),
        *(
            Control(name, meaning, _text(getattr(run.settings, name)), "default")
            for name, meaning in TOLERANCES.items()
        ),
    ]


def _blocks_control(blocks: Blocks | None) -> Control:
    text = blocks if isinstance(blocks, str) else ", ".join(map(str, blocks or ()))
    return Control("blocks", BLOCKS_MEANING, text, "all", primary=blocks is not None)


def _read_blocks(text: str) -> Any:
    """The `blocks=` option that `text` spells. `kb.rerun` checks it further."""
    text = text.strip().strip("'\"")
    if text in ("", "all", "sample"):
        return text if text == "sample" else None
    # Spaces separate numbers as commas do, like in the other controls.
    listed = re.sub(r"(?<=[\d)])\s+(?=[-\d(])", ", ", text.removeprefix("[").removesuffix("]"))
    try:
        return ast.literal_eval(f"[{listed}]")
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise Error(f"Cannot read {text!r} as blocks. {BLOCKS_MEANING}") from None


def _schedule(given: Mapping[str, Any], attrs: Mapping[str, Any]) -> Iterator[Control]:
    def control(attribute: Attribute, name: str, primary: bool) -> Control:
        spellings = (name,) if "@" in name else (attribute.name, attribute.alias or name)
        asked, chosen = (
            _text(next((of[key] for key in spellings if key in of), None)) for of in (given, attrs)
        )
        # A product's launch need not be the first, and a plain name holds for it all the same.
        chosen = chosen or _text(next((attrs[key] for key in attrs if key.startswith(f"{name}@")), None))
        if attribute.kind == "flag":
            state = asked and str(asked.lower() in ("true", "1"))
            return Control(name, attribute.help, state, "default", ("", "True", "False"), primary)
        if attribute.choices:
            return Control(
                name, attribute.help, asked, "default", ("", *map(str, attribute.choices)), primary
            )
        return Control(name, attribute.help, asked, chosen, primary=primary)

    tiling = "dim" if "dim" in given else "tile"
    by_name = {attribute.name: attribute for attribute in ATTRIBUTES}
    primary = [tiling if name == "tile" else name for name in PRIMARY_ATTRIBUTES]
    hidden: frozenset[str] = frozenset()
    if any(name.startswith("block_tile") for name in attrs):
        primary = list(PRIMARY_ON_TENSOR_CORES)
    else:
        hidden = FOR_TENSOR_CORES - given.keys()
    yield from (control(by_name[name], name, True) for name in primary)
    others = [each for each in ATTRIBUTES if each.name not in (*primary, *hidden)]
    yield from (control(each, each.alias or each.name, False) for each in others)
    yield from (control(by_name[name.partition("@")[0]], name, False) for name in attrs if "@" in name)


def _defines_and_launch(first: Run, run: Run) -> Iterator[Control]:
    if run.kernel.brings_launch:  # A built kernel from a saved file has lost its function, and its schedule.
        return
    for position, (name, value) in enumerate(run.kernel.attrs.items()):
        unique = f"-D{name}" if name in _options(run) else name
        default = str(first.kernel.attrs.get(name, ""))
        yield Control(unique, f"The define {name}.", str(value), default, primary=position < PRIMARY_DEFINES)
    for name, meaning in LAUNCH.items():
        if name not in _options(run):
            continue
        given, resolved = getattr(run.settings, name), _text(getattr(run.job.launches[0], name))
        resolved = resolved.removesuffix(" 1").removesuffix(" 1")
        follows = given is None or callable(given)
        yield Control(name, meaning, "" if follows else resolved, resolved, primary=name in ("grid", "block"))


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    return "" if value is None else value.__name__ if isinstance(value, type) else str(value)


def literal(text: str) -> Any:
    """Parse a control's text as a number, a bool or sizes such as "32 4". Other text is kept."""
    words = text.strip("()[] ").replace(",", " ").split()
    if len(words) > 1 and all(word.isdecimal() for word in words):
        return tuple(map(int, words))
    try:
        value = ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        value = None
    return value if isinstance(value, int | float) else text.strip() or None


def rerun_options(first: Run, run: Run, typed: Mapping[str, str]) -> dict[str, Any]:
    """The options of `kb.rerun` for what was typed. An emptied define or size goes back to `first`'s."""
    options: dict[str, Any] = {}
    for name, text in typed.items():
        if name in _options(run):
            value = _read_blocks(text) if name == "blocks" else literal(text)
            options[name] = getattr(first.settings, name) if name in LAUNCH and value is None else value
        else:
            name = name.removeprefix("-D")
            is_reset = literal(text) is None and not run.kernel.rebuildable
            given = first.kernel.attrs.get(name) if is_reset else attribute_value(run, text)
            options.setdefault("attrs", {})[name] = given
    return options


def attribute_value(run: Run, text: str) -> Any:
    value = literal(text)
    # A define keeps its exact text, since "1, 2", 0x10u and 010 mean other things in C than in Python.
    is_verbatim = not run.kernel.rebuildable and str(value) != text.strip()
    return text.strip() or None if is_verbatim else value


def read_space(run: Run, text: str) -> dict[str, list[Any]]:
    """A sweep's space, from "bind_thread = 32, 64 2, (128, 1); inputs = large, tiny"."""
    space = {}
    for clause in filter(str.strip, text.split(";")):
        name, _, values = (part.strip() for part in clause.partition("="))
        if name == label_of("preset") and name not in run.kernel.attrs:
            name = "preset"
        texts = [value for value in _LISTED_VALUE.findall(values) if value.strip()]
        space[name] = [
            literal(each) if name in _options(run) else attribute_value(run, each) for each in texts
        ]
    if not space or not all(space.values()):
        raise Error(f"Write what to sweep as '{example_space(run)}', with ';' between attributes.")
    return space


def example_space(run: Run) -> str:
    if any(name.startswith("block_tile") for name in run.kernel.attrs) and run.kernel.rebuildable:
        return "block_tile = 64 64 64, 128 128 64; stages = 2, 4"
    if run.kernel.rebuildable:
        return "bind_thread = 64, 128, 256; unroll = 1, 4"
    return f"{next(iter(run.kernel.attrs), 'block')} = 64, 128, 256"
