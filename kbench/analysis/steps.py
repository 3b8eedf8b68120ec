"""The steps of an explanation: a tree of source statements, built as it is opened."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, TypeAlias

from kbench.analysis.sources import source_of_input
from kbench.core.findings import Dim3, Origin
from kbench.core.sources import Source
from kbench.core.terminal import printable
from kbench.replay.history.influence import Effect
from kbench.replay.history.nodes import Role
from kbench.replay.history.statements import LEAST_PASSES, Statements
from kbench.replay.numbers import Format, Number, brief

StepKind: TypeAlias = Literal[
    "statement", "loop", "group", "input", "constant", "condition", "undefined", "address", "mask", "bound"
]

_MOST_CHILDREN = 40
_LEAVES: dict[int, tuple[StepKind, str]] = {
    Role.INPUT: ("input", ""),
    Role.PARAMETER: ("input", ""),
    Role.UNSET: ("undefined", "never written"),
    Role.STRAY: ("undefined", "out of bounds"),
    Role.CONDENSED: ("group", "its steps are condensed"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """A source statement, as one thread ran it once; or several such, folded into one."""

    kind: StepKind
    file: str
    line: int
    text: str
    name: str
    """The variable or element that holds `value`, if any does."""
    value: Number | None
    launch: int | None
    """None for a copy or a sum that a library did. Its `note` names the op."""
    block: Dim3
    thread: Dim3
    origin: Origin | None
    """The line of Python behind a built kernel's statement."""
    suspicious: bool
    count: int = 1
    """The passes of a loop, or the steps in a group."""
    note: str = ""
    depth: int = 0
    """How far below the first step it lies."""
    _open: Callable[[], Sequence["Step"]] = field(repr=False)
    _ask: Callable[[], Sequence["Step"]] = field(repr=False, default=tuple)
    _weigh: Callable[[], Effect | None] = field(repr=False, default=lambda: None)

    @cached_property
    def children(self) -> tuple["Step", ...]:
        """What it was made from, or a loop's passes. The suspicious one comes first."""
        return tuple(replace(child, depth=self.depth + 1) for child in self._open())

    @cached_property
    def why(self) -> tuple["Step", ...]:
        """Its addresses, masks and loop bounds. The first question about a thread replays its block."""
        return tuple(replace(reason, depth=self.depth + 1) for reason in self._ask())

    @cached_property
    def effect(self) -> Effect | None:
        """What became of its value on the way to the element. None for a group, and below a `why`."""
        return self._weigh()

    @property
    def result(self) -> str:
        """Such as `sum = 2.5 (256 passes)`."""
        value = "" if self.value is None or self.kind == "undefined" else brief(self.value)
        return " ".join(
            filter(None, [" = ".join(filter(None, [self.name, value])), self.note and f"({self.note})"])
        )

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.result} | {self.text}")


def as_group(last: Step, count: int, note: str, children: Callable[[], Sequence[Step]]) -> Step:
    """A group at the place of its last step."""
    return replace(
        last,
        kind="group",
        count=count,
        note=note,
        suspicious=False,
        _open=children,
        _ask=tuple,
        _weigh=lambda: None,
    )


def grouped(
    indices: range,
    make: Callable[[int], Step],
    sketch: Callable[[int], Step],
    suspect: int,
    noun: str,
    skipped: int = 0,
) -> list[Step]:
    """The steps at `indices`, in groups if they are many. A group looks like the `sketch` of its last."""
    size = 1
    while len(indices) > size * _MOST_CHILDREN:
        size *= 10
    parts = sorted(
        (indices[i : i + size] for i in range(0, len(indices), size)), key=lambda p: suspect not in p
    )

    def group(part: range) -> Step:
        last = sketch(part[-1]) if noun == "passes" else replace(sketch(part[-1]), name="", value=None)
        note = f"{noun} {skipped + part.start + 1:,} to {skipped + part.stop:,}"
        children = partial(grouped, part, make, sketch, suspect, noun, skipped)
        return replace(as_group(last, len(part), note, children), suspicious=suspect in part)

    return [group(part) if part[1:] else make(part[0]) for part in parts]


class StepMaker:
    def __init__(self, statements: Statements, sources: Sequence[Source] = ()) -> None:
        self._statements, self._history, self._sources = statements, statements.history, sources

    def _plain(self, head: int, since: int = 0) -> Step:
        h = self._history
        place, (name, value) = h.place(head), h.described(head)
        kind: StepKind = "condition" if h.formats.item(head) == Format.TRUTH and not name else "statement"
        if h.is_constant(head) and all(
            h.formats.item(other) == Format.TRUTH for other in self._statements.ingredients(head)
        ):
            kind = "constant"
        kind, note = _LEAVES.get(h.roles[head], (kind, ""))
        if kind == "undefined" and place.operation.name == "shfl":
            note = "from a lane that was not there"
        elif h.roles[head] == Role.STRAY and "[-" in name:
            note = "out of bounds, before the start"
        elif place.fills:
            note = "filled in, outside the tensor"
        elif source := source_of_input(h, head, self._sources):
            note = f"from {source}"
        elif h.roles[head] == Role.STORED:
            note = place.loaded.launch.operation or ""
        block, thread = h.coordinates(head)
        return Step(
            kind=kind,
            file=place.origin.file,
            line=place.origin.line,
            text=place.text,
            name=name,
            value=value,
            launch=place.number,
            block=block,
            thread=thread,
            origin=place.python_origin,
            suspicious=head in self._statements.on_path,
            note=note,
            _open=partial(self._ingredients, head, since),
        )

    def step(self, head: int, since: int = 0) -> Step:
        """For a statement inside a pass of a loop, `since` is the head of the pass before."""
        if head == since:
            return replace(self._plain(head), note="from the pass before", suspicious=False, _open=tuple)
        passes = self._statements.passes(head, since)
        condensed = self._statements.condensed_passes(passes[0]) if not since else 0
        if len(passes) + condensed < LEAST_PASSES:
            return self._plain(head, since)
        return replace(
            self._plain(head),
            kind="loop",
            count=len(passes) + condensed,
            note=f"{len(passes) + condensed:,} passes",
            _open=partial(self._passes, passes, since, condensed),
        )

    def _ingredients(self, head: int, since: int) -> list[Step]:
        heads = self._statements.ingredients(head)
        suspect = 0 if heads and heads[0] in self._statements.on_path else -1
        return grouped(
            range(len(heads)),
            lambda i: self.step(heads[i], since),
            lambda i: self._plain(heads[i]),
            suspect,
            "values",
        )

    def _passes(self, passes: list[int], since: int, condensed: int) -> list[Step]:
        """`condensed` passes came before those that still have their steps."""
        on_path = self._statements.on_path
        suspect = next((index for index, head in enumerate(passes) if head in on_path), -1)

        def one(index: int) -> Step:
            step = self._plain(passes[index], passes[index - 1] if index else since)
            return replace(step, note=f"pass {condensed + index + 1:,}", suspicious=index == suspect)

        steps = grouped(
            range(len(passes)), one, lambda i: self._plain(passes[i]), suspect, "passes", condensed
        )
        if condensed:
            steps.insert(suspect >= 0, self._condensed(passes[0], condensed))
        return steps

    def _condensed(self, first_kept: int, count: int) -> Step:
        last = replace(self._plain(first_kept), name="", value=None)
        return as_group(last, count, f"passes 1 to {count:,}, condensed", tuple)

    def outline(self) -> tuple[Step, ...]:
        """Each statement once, depth first, with the suspicious path first."""
        statements, steps = self._statements, list[Step]()
        suspects = statements.heads_on_path()
        following = dict(pairwise(suspects))
        reserved = {statements.identity(head): head for head in suspects}
        seen, lines = set[Hashable](), set[Hashable]()

        def walk(start: int, depth: int) -> None:
            pending = [(start, depth)]
            while pending:
                head, depth = pending.pop()
                identity = statements.identity(head)
                if identity in seen or reserved.get(identity, head) != head:
                    continue
                seen.add(identity)
                lines.add(self._history.place(head).frames)
                steps.append(replace(self.step(head), depth=depth))
                below = [following[head]] if head in following else []
                below += statements.ingredients(head)
                if steps[-1].kind == "loop":
                    below += statements.ingredients(statements.passes(head, 0)[0])
                pending += [(child, depth + 1) for child in reversed(below)]

        for root in sorted(self._history.roots, key=lambda root: root not in statements.on_path):
            walk(root, 0)
        for head in statements.one_for_each_line():
            if self._history.place(head).frames not in lines:
                walk(head, 1)
        return tuple(steps)
