"""The `%%cuda` cell magic."""

import re
import shlex
from itertools import takewhile

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class

from kbench.core.errors import Error
from kbench.frontends.cuda.loading import from_cuda
from kbench.ui.live.controls import literal

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?<!\S)(?:#|//).*""")
"""Or else quoted text, which is kept."""


@magics_class
class _CudaMagics(Magics):
    _blank_lines = 0

    def note_cell(self, cell: ExecutionInfo) -> None:
        """IPython drops the blank lines above a magic before it calls that."""
        self._blank_lines = len(list(takewhile(str.isspace, (cell.raw_cell or "").splitlines(keepends=True))))

    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """%%cuda [VARIABLE [KERNEL]] [-DNAME=VALUE ...] [OPTION ...]

        Compile the cell with kb.from_cuda, and assign the kernel to VARIABLE, or else to its own name.
        KERNEL picks one of several, or a template's instance. Defines become the kernel's attrs.
        """
        try:
            words = shlex.split(_COMMENT.sub(lambda found: found[1] or "", line))
        except ValueError as error:
            raise UsageError(f"Cannot read the %%cuda line: {error}.") from None
        names = list(takewhile(lambda word: not word.startswith("-"), words))
        if len(names) > 2 or (names and not names[0].isidentifier()):
            raise UsageError(
                'Write a variable, a kernel and options, as in: %%cuda mine "add<float, 4>" -DN=8'
            )
        defines, options = _split_defines(words[len(names) :])
        # A comment stands in for the magic's line, so that findings give the cell's own line numbers.
        source = "\n" * self._blank_lines + f"// %%cuda\n{cell}"
        try:
            kernel = from_cuda(source, names[1] if len(names) > 1 else None, defines=defines, options=options)
        except Error as error:  # A traceback through kbench would bury the compiler's message.
            raise UsageError(str(error)) from None
        variable = names[0] if names else kernel.name.partition("<")[0].rpartition("::")[2]
        assert self.shell is not None
        self.shell.user_ns[variable] = kernel
        print(f"{variable} = {kernel!r}")


def _split_defines(words: list[str]) -> tuple[dict[str, object], list[str]]:
    defines: dict[str, object] = {}
    options, remaining = [], iter(words)
    for word in remaining:
        if word.startswith("-D"):
            name, equals, text = (word[2:] or next(remaining, "")).partition("=")
            # Convert to a number only if that prints as the same text, so that 010 and 1e3 reach C unchanged.
            value = literal(text)
            defines[name] = (
                (value if type(value) in (int, float) and str(value) == text else text) if equals else 1
            )
        else:
            options.append(word)
    return defines, options


def register(shell: InteractiveShell) -> None:
    shell.register_magics(magics := _CudaMagics(shell))
    shell.events.register("pre_run_cell", magics.note_cell)
