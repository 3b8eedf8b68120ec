"""Tells in sentences where a NaN or Inf was made, why a value is 0, and which constant beat the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np

from kbench.core.comparison import float_info
from kbench.core.findings import Origin
from kbench.replay.history.clamps import where_written
from kbench.replay.history.history import CALCULATED, IN_MEMORY, History
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.numbers import (
    FIRST_FLOAT,
    FLOATS,
    Format,
    Number,
    brief,
)

_CHOICES = ("min", "max")
_POLES = ("div", "rcp", "rsqrt", "lg2", "log", "pow")
_NEARBY = 24
"""How many operations before a bad one are searched for a telling constant."""


@dataclass(frozen=True, slots=True)
class Birth:
    node: int
    trail: tuple[int, ...]
    related: tuple[int, ...]
    """All nodes whose lines the sentences name, such as the one where an Inf then became a NaN."""
    sentences: tuple[str, ...]
    constant: Origin | None = None
    """Where a starting value was written that beat all the data, and so led to it."""


class Narrator:
    def __init__(self, history: History) -> None:
        self._history = history
        self._file = history.place(history.roots[0]).origin.file
        self._named: list[int] = []
        self._constant: Origin | None = None
        self.trail: list[int] = []
        """The nodes that the sentences so far have given as causes, each a cause of the one before."""

    def line(self, node: int, origin: Origin | None = None) -> str:
        self._named.append(node)
        origin = origin or self._history.place(node).origin
        return f"line {origin.line}" if origin.file == self._file else str(origin)

    def birth(self, root: int, value: float) -> Birth | None:
        """Where the NaN or Inf in `root` was first made. An infinite constant or input counts as meant."""
        h = self._history
        made, turned, given = self._trace_back(root)
        node = next(filterfalse(self._is_spelled_out, (*made, *turned)), given)
        if h.roles.item(node) in (Role.CONDENSED, Role.UNSET, Role.STRAY):
            return None
        self.trail.append(node)
        word = "Inf" if math.isinf(h.floats[node] if not math.isfinite(h.floats[node]) else value) else "NaN"
        if node not in (*made, *turned) or self._is_spelled_out(node):
            sentences = [f"It is {self._provenance(node)}.", *self.constants_near(root)]
            return Birth(node, tuple(self.trail), tuple(self._named), tuple(sentences[-1:]))
        sentences = [f"The {word} was first made on {self.line(node)}, {self._how(node)}."]
        sentences += self._reasons(node)
        if later := [other for other in turned if other > node and word == "Inf"]:
            sentences.append(f"It turns into NaN on {self.line(min(later))}, as {self.spelled(min(later))}.")
        told = tuple(dict.fromkeys(sentences))
        return Birth(node, tuple(self.trail), tuple(self._named), told, self._constant)

    def _trace_back(self, root: int) -> tuple[list[int], list[int], int]:
        """Follows a NaN or an Inf back through the operands that brought it.

        Returns the nodes that made one from finite numbers, the nodes that turned an Inf into a NaN, and the
        oldest node on the way.
        """
        h = self._history
        values = np.where(h.operand_floats != 0, h.operand_floats, h.floats[h.sources[h.givers]])
        results, is_bad, is_nan = h.floats[h.takers], ~np.isfinite(values), np.isnan(values)
        # An integer `max` or a mask passes on the bits of a float, as in the usual float `atomicMax`.
        keeps_bits = (h.formats[h.takers] < FIRST_FLOAT) & (h.operands["bits"] == h.nodes["bits"][h.takers])
        is_bad |= keeps_bits & (h.givers != 0) & (h.operands["bits"] != 0)
        is_like_result = is_bad & ((values == results) | (is_nan & np.isnan(results)) | keeps_bits)
        has_like = h.having(is_like_result)
        is_cause = np.where(has_like[h.takers], is_like_result, is_bad)
        reached = h.reached([root], is_cause | h.is_passed_on)
        if births := h.births_behind(reached):
            reached |= h.reached(births, is_cause | h.is_passed_on)
        reached &= h.is_maker
        calculated, has_bad = reached & np.isin(h.roles, CALCULATED), h.having(is_bad)
        made, turned = calculated & ~has_bad, calculated & has_bad & ~has_like & np.isnan(h.floats)
        oldest = reached & (h.roles != Role.CONDENSED) if births else reached
        return np.flatnonzero(made).tolist(), np.flatnonzero(turned).tolist(), int(oldest.argmax())

    def _is_spelled_out(self, node: int) -> bool:
        """Whether a reader sees a computed node as one constant, as `-INFINITY` or `__float2half(lowest)`."""
        h = self._history
        makers = h.sources[h.inputs(node)].tolist()
        is_local = all(
            h.roles[m] == Role.CONSTANT and h.place(m).origin == h.place(node).origin for m in makers
        )
        return h.is_constant(node) and (is_local or h.place(node).operation.name in ("neg", "cvt"))

    def spelled(self, node: int) -> str:
        h = self._history
        operation, values = h.place(node).operation, [_operand(h.operand_value(i)) for i in h.span(node)]
        if operation.name in ("add", "sub", "mul", "div", "fma", "mad"):
            values[1:] = [f"({value})" if value.startswith("-") else value for value in values[1:]]
        return operation.spelled(values)

    def _how(self, node: int) -> str:
        h = self._history
        at_pole = any(name in h.place(node).operation.name for name in _POLES) and any(
            not h.operand_floats[i] for i in h.span(node)
        )
        if h.formats.item(node) < FIRST_FLOAT:
            return "from the bits of an integer"
        if math.isnan(h.floats[node]) or at_pole:
            return f"as {self.spelled(node)}"
        dtype = FLOATS[Format(h.formats.item(node))]
        largest = brief(float(float_info(dtype).max))
        return f"where {self.spelled(node)} overflows {dtype}, which ends at {largest}"

    def _reasons(self, node: int) -> Iterator[str]:
        """Why the operands that did the harm are what they are. A divisor comes first."""
        h = self._history
        name, told = h.place(node).operation.name, set[str]()
        for operand in reversed(h.span(node)):
            value, maker = h.operand_floats[operand], h.maker(operand)
            subject = self._name(operand) or (
                "the divisor" if name in ("div", "rcp") and not told else "an operand"
            )
            if not maker or h.operands["format"][operand] < FIRST_FLOAT:
                continue
            if not math.isfinite(value):
                winner, _ = self._chosen(maker)
                yield f"{_capital(subject)} is {brief(float(value))}, {self._provenance(winner)}."
            elif value == 0 and not told and (math.isnan(h.floats[node]) or name not in ("add", "fma")):
                told.add(subject)
                yield from self._why_zero(_capital(subject), maker)
            elif value < 0 and math.isnan(h.floats[node]) and h.roles[maker] in CALCULATED:
                yield f"{_capital(subject)} is negative: it is {self.spelled(maker)} on {self.line(maker)}."
        if not told and np.isfinite(h.operand_floats[h.span(node)]).all():
            yield from self.constants_near(node)

    def _name(self, operand: int) -> str:
        h = self._history
        node = int(h.givers[operand])
        while node:
            if (name := h.described(node)[0]) and not (
                h.place(node).is_in_library and h.roles.item(node) in set(IN_MEMORY) - {Role.INPUT}
            ):
                return f"`{name}`"
            is_same = h.sources[node] != node or self._converts_exactly(node)
            node = int(h.givers[h.span(node)[0]]) if is_same else 0
        return ""

    def _converts_exactly(self, node: int) -> bool:
        h = self._history
        is_conversion = h.roles.item(node) in CALCULATED and h.place(node).operation.name == "cvt"
        return is_conversion and h.operand_value(h.span(node)[0]) == h.described(node)[1]

    def _provenance(self, node: int) -> str:
        h = self._history
        if h.roles.item(node) in (Role.INPUT, Role.PARAMETER):
            return f"the input {h.described(node)[0] or 'parameter'}, read on {self.line(node)}"
        if h.place(node).fills:
            return f"what the copy on {self.line(node)} fills in outside its tensor"
        if h.is_constant(node) and math.isinf(h.floats[node]) and h.place(node).operation.name == "cvt":
            constant, dtype = h.operand_value(h.span(node)[0]), FLOATS[Format(h.formats.item(node))]
            if math.isfinite(constant):
                return f"the constant {brief(constant)} on {self.line(node)}, which overflows {dtype}"
        if h.is_constant(node) or (
            h.place(node).operation.name in _CHOICES and not all(h.givers[h.span(node)])
        ):
            return f"the constant on {self.line(node)}"
        return f"from {self.line(node)}"

    def _chosen(self, node: int) -> tuple[int, int]:
        """The node whose value won every `min` and `max` on the way here, and the first of those, or 0.

        A literal that won has no node, so the contest that it won stands for it.
        """
        h, contest = self._history, 0
        node = int(h.sources[node])
        while h.roles.item(node) in CALCULATED and h.place(node).operation.name in (*_CHOICES, "cvt"):
            value = h.floats[node] if h.formats.item(node) >= FIRST_FLOAT else h.described(node)[1]
            winners = [h.maker(i) for i in h.span(node) if h.operand_value(i) == value]
            contest = node if winners and h.place(node).operation.name in _CHOICES else contest
            if not any(winners):
                break
            node = min(filter(None, winners), key=h.is_constant)
        return node, contest

    def _why_zero(self, subject: str, start: int) -> Iterator[str]:
        h = self._history
        is_float, makes_float = h.operands["format"] >= FIRST_FLOAT, h.formats[h.takers] >= FIRST_FLOAT
        is_zero = np.where(is_float, h.operand_floats == 0, makes_float & (h.operands["bits"] == 0))
        is_zero &= h.operands["format"] != Format.ADDRESS
        reached = h.reached([start], is_zero | h.is_passed_on) & h.is_maker
        # In `a * b + c`, a zero for `c` does not explain the product.
        is_factor = np.arange(len(is_zero)) - h.nodes["first_operand"][h.takers] < 2
        varies = h.nodes["traits"] & Trait.VARIES != 0
        is_condensed = reached & (h.roles == Role.CONDENSED)
        ends = np.flatnonzero(reached & varies & ~is_condensed & ~h.having(is_zero & is_factor))
        if not len(ends):
            yield f"{subject} is 0, {self._provenance(int(reached.argmax()))}."
            return
        ways = h.nodes["site"][ends] << 2 | h.having(is_zero)[ends] << 1
        ways |= h.having(~np.isfinite(h.operand_floats))[ends]
        _, firsts, inverse = np.unique(ways, return_index=True, return_inverse=True)
        of_way = [self._kind_of_zero(node) for node in ends[firsts].tolist()]
        kinds = {kind: ends[np.array([other == kind for other in of_way])[inverse]] for kind in of_way}
        kind, alike = max(kinds.items(), key=lambda item: len(item[1]))
        count, node = len(alike), int(alike[0])
        name, _, happened = kind
        self.trail.append(node)
        which = ("the" if count == 1 else "every") if len(kinds) == 1 else f"{count:,} times the"
        if is_condensed.any() and h.roles.item(node) in CALCULATED:
            example = f"such as {self.spelled(node)}; its earlier steps are condensed"
            yield f"{subject} is 0, and the latest `{name}` on {self.line(node)} {happened} ({example})."
            yield from self.constants_near(node)
        elif h.roles.item(node) in CALCULATED:
            example = self.spelled(node) if count == 1 else f"{count:,} of them, such as {self.spelled(node)}"
            yield f"{subject} is 0 because {which} `{name}` on {self.line(node)} {happened} ({example})."
            yield from self.constants_near(node)
        elif len(ends) == 1 and not is_condensed.any():
            yield f"{subject} is 0, {self._provenance(node)}."
        else:
            yield f"{subject} is 0 because it is made of zeros, such as {self._provenance(node)}."

    def _kind_of_zero(self, node: int) -> tuple[str, int, str]:
        h = self._history
        place, values = h.place(node), h.operand_floats[h.span(node)]
        name = place.operation.name
        shrinks = name.lstrip("_").startswith(("ex", "mul", "div", "cvt", "pow", "fma"))
        underflows = shrinks and np.isfinite(values).all() and values[:2].all() and not values[2:].any()
        return name, place.origin.line, "underflowed" if underflows else "gave 0"

    def constants_near(self, start: int, *, but_clamps: bool = False) -> Iterator[str]:
        """Names a value, shortly before `start`, that was compared with data and stayed a constant."""
        h, nodes = self._history, [start]
        for node in nodes:
            for operand in h.span(node):
                giver, name = int(h.givers[operand]), self._name(operand)
                if not giver or h.operands["format"][operand] == Format.ADDRESS:
                    continue
                winner, contest = self._chosen(giver)
                is_constant = h.is_constant(winner) or winner == contest
                if is_constant and (
                    (contest and not h.is_constant(giver)) or (name and self._is_compared(winner))
                ):
                    written = where_written(h, winner, contest)
                    if not written.is_clamp or (name and not but_clamps):
                        self.trail.append(winner)
                        self._constant = None if written.is_clamp else written.origin
                        subject = name or f"The `{h.place(contest).operation.name}` on {self.line(giver)}"
                        value, line = brief(h.described(giver)[1]), self.line(winner, written.origin)
                        yield f"{subject} is {value}, which is the constant on {line} and none of the inputs."
                        return
                if len(nodes) < _NEARBY and not contest:
                    nodes.append(winner)

    def _is_compared(self, constant: int) -> bool:
        h = self._history
        compared = h.sources[h.givers[h.formats[h.takers] == Format.TRUTH]]
        return bool(np.any(h.nodes["site"][compared] == h.nodes["site"][constant]))


def _operand(value: Number) -> str:
    """`acos` and others are undefined past 1, so a number just beside 1 must not be printed as 1."""
    return str(value) if brief(value) in ("1", "-1") and abs(value) != 1 else brief(value)


def _capital(subject: str) -> str:
    return subject[0].upper() + subject[1:]
