"""A kernel's texts, as lines of highlighted tokens that know where they came from (web/links.js)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, cached_property, lru_cache, partial
from pathlib import PurePath
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from kbench.backends import replaying
from kbench.core.findings import Origin
from kbench.core.kernel import Kernel, Language, Stage
from kbench.core.run import Run
from kbench.ptx.listing import ptx_stage
from kbench.ui.protocol.answers import Change, ListedLine, Listing

MOST_LINES = 20_000
KEPT_TEXTS = 32
"""The launches of a program show the same few texts again and again."""
TITLES = {"python": "Python", "ir": "IR", "cuda": "CUDA", "opencl": "OpenCL", "ptx": "PTX"}
LEXERS = {"python": "python", "ir": "python", "cuda": "cuda", "opencl": "c", "ptx": "ptx"}
# The highlighting class of each family of tokens. The first match wins.
KINDS: tuple[tuple[Any, str], ...] = (
    (Token.Comment.Preproc, "meta"),
    (Token.Comment.PreprocFile, "string"),
    (Token.Comment, "comment"),
    (Token.Keyword.Type, "type"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Number, "number"),
    (Token.String, "string"),
    (Token.Name.Function, "function"),
    (Token.Name.Builtin, "type"),
    (Token.Name.Decorator, "meta"),
)


@dataclass(frozen=True)
class Document:
    id: str
    title: str
    file: str | None
    """The file name that findings use. None for an excerpt of a Python file, which keeps its line numbers."""
    load: Callable[[], Stage]
    secondary: bool = False
    """Shown only when asked for, or when the selection moves into it."""

    @cached_property
    def stage(self) -> Stage:
        return self.load()

    @property
    def lines(self) -> list[str]:
        return self.stage.text.removesuffix("\n").split("\n")[:MOST_LINES]


def place(origin: Origin) -> str:
    return f"{origin.line}:{origin.file}"


def origin_at(place: str) -> Origin:
    line, _, file = place.partition(":")
    return Origin(file, int(line))


def source_stage(kernel: Kernel) -> Stage:
    same = (stage for stage in reversed(kernel.stages) if stage.language == kernel.language)
    return next(same, Stage("source", kernel.source, 0.0, kernel.language))


def source_origins(kernel: Kernel) -> list[str | None]:
    """For each line of a generated source, the place of the Python that it came from."""
    return [place(at) if at and at.file != kernel.file else None for at in source_stage(kernel).origins]


def stage_documents(kernel: Kernel) -> list[Document]:
    def file_of(number: int, stage: Stage) -> str | None:
        if stage.text == kernel.source:
            return kernel.file
        return None if number == 0 and stage.origins else f"<{stage.name}>"

    return [
        Document(f"stage {number}", TITLES[stage.language], file_of(number, stage), _given(stage))
        for number, stage in enumerate(kernel.stages)
    ]


def main_documents(run: Run, emulated: Kernel) -> list[Document]:
    """One text in each language, from the user's own down to PTX, then the user's headers."""
    kernel = run.kernel
    chosen: dict[Language, Document] = {}
    for document in stage_documents(kernel):
        if document.stage.language != "python" or "python" not in chosen:
            chosen[document.stage.language] = document
    own = partial(source_stage, kernel)
    file = None if is_embedded(run) else kernel.file
    chosen[kernel.language] = source = Document("source", TITLES[kernel.language], file, own)
    if emulated is not kernel:
        chosen["cuda"] = Document("twin", "CUDA twin", emulated.file, partial(source_stage, emulated), True)
    if run.job.launches[0].module.is_replayable and chosen.get("ptx") is not source:
        chosen["ptx"] = Document("ptx", "PTX", "<ptx>", partial(_emulated_ptx, run))
    headers = [
        Document(f"file {name}", PurePath(name).name, name, _given(Stage(name, text, 0.0, "cuda")), True)
        for name, text in kernel.headers.items()
    ]
    return [*chosen.values(), *headers]


def is_embedded(run: Run) -> bool:
    """Whether its source was a string in one of the user's files, whose lines findings then name."""
    ptx = run.job.launches[0].module.ptx
    return bool(ptx and ptx.embedding and ptx.embedding.name == run.kernel.file)


def _emulated_ptx(run: Run) -> Stage:
    ptx = replaying.emulated(run).launches[0].module.ptx
    assert ptx is not None
    return ptx_stage(ptx, 0.0)


def _given(stage: Stage) -> Callable[[], Stage]:
    return lambda: stage


def listing(document: Document, ancestors: Mapping[str, list[str | None]]) -> Listing:
    """`ancestors` has the `source_origins` of each generated file."""
    stage, texts = document.stage, document.lines
    lines = []
    for number, tokens in enumerate(highlighted("\n".join(texts), stage.language), 1):
        origin = stage.origins[number - 1] if number <= len(stage.origins) else None
        own = origin if origin and document.file is None else Origin(document.file or "<python>", number)
        places = [place(own), place(origin) if origin else None]
        if origin and origin.file in ancestors:
            places += ancestors[origin.file][origin.line - 1 : origin.line]
        lines.append(ListedLine(own.line, list(dict.fromkeys(filter(None, places))), tokens))
    return Listing(lines, omitted=stage.text.removesuffix("\n").count("\n") + 1 - len(texts))


@cache
def _kind_of(token: Any) -> str:
    return next((name for family, name in KINDS if token in family), "")


@lru_cache(maxsize=KEPT_TEXTS)
def highlighted(text: str, language: Language) -> list[list[tuple[str, str]]]:
    lines, line = [], list[tuple[str, str]]()
    for _, token, value in get_lexer_by_name(LEXERS[language]).get_tokens_unprocessed(text + "\n"):
        kind = _kind_of(token)
        for position, piece in enumerate(value.split("\n")):
            if position:
                lines.append(line)
                line = []
            if line and line[-1][0] == "keyword" and line[-1][1].isalpha() and piece[:1].isalpha():
                # Pygments takes the start of PTX's "retval0" for the keyword "ret".
                piece = line.pop()[1] + piece
            if line and line[-1][0] == kind:
                piece = line.pop()[1] + piece
            if piece:
                line.append((kind, piece))
    return lines


def changes(old: Document, new: Document) -> list[Change]:
    return _changes(tuple(old.lines), tuple(new.lines))


@lru_cache(maxsize=KEPT_TEXTS)
def _changes(old: tuple[str, ...], new: tuple[str, ...]) -> list[Change]:
    return list(SequenceMatcher(None, old, new).get_opcodes())
