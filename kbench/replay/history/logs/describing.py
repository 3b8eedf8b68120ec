"""Says what an item of a thread's log is, in the user's own names."""

import operator
from itertools import islice
from typing import Literal, NamedTuple

from kbench.emulator.lowering.steps import Reg, literal_in
from kbench.emulator.native.values import PRED
from kbench.emulator.state.code import Kind
from kbench.replay.history.logs.log import Log, Operand
from kbench.replay.history.logs.reading import Form, Item, Reading, is_bound, is_copy, scalar_read_by
from kbench.replay.history.parts import scalars_in, width_of
from kbench.replay.naming import member_at, spot
from kbench.replay.numbers import (
    FIRST_FLOAT,
    Format,
    Number,
    Scalar,
    brief,
    decoded,
    named_number,
    scalar_of_type,
)

_MOST_COMPARISONS = 6
_IN_CUDA = {"%tid": "threadIdx", "%ntid": "blockDim", "%ctaid": "blockIdx", "%nctaid": "gridDim"}
_IN_TRITON = {"%ctaid": "program_id", "%nctaid": "num_programs"}
_SYMBOLS = {
    **dict.fromkeys(("eq", "equ"), ("==", "!=", operator.eq)),
    **dict.fromkeys(("ne", "neu"), ("!=", "==", operator.ne)),
    **dict.fromkeys(("lt", "lo", "ltu"), ("<", ">=", operator.lt)),
    **dict.fromkeys(("le", "ls", "leu"), ("<=", ">", operator.le)),
    **dict.fromkeys(("gt", "hi", "gtu"), (">", "<=", operator.gt)),
    **dict.fromkeys(("ge", "hs", "geu"), (">=", "<", operator.ge)),
}
"""For each relation, its symbol, that of its opposite, and its test."""


class Description(NamedTuple):
    kind: Literal["statement", "input", "constant", "condition", "address", "mask", "bound"]
    name: str = ""
    value: Number | None = None
    note: str = ""


def describe(item: Item) -> Description:
    log, entry, position = item.operand
    step = log.step(entry)
    register = (*step.results, *step.reads)[position]
    match item.form:
        case Form.CONDITION:
            kind: Literal["mask", "bound"] = "bound" if is_bound(log, entry) else "mask"
            return Description(kind, note=_comparisons(item, names_ties=kind == "mask"))
        case Form.ADDRESS if step.kind == Kind.SHUFFLE:
            return Description("address", f"lane {log.entries['address'].item(entry) % 32}", note="read")
        case Form.ADDRESS:
            how = {Kind.LOAD: "read", Kind.STORE: "written"}.get(step.kind, "updated")
            return Description(
                "address", _element(log, entry, 0)[0], note=how if log.has_run(entry) else "masked off"
            )
        case Form.GIVEN:
            name, declared = _given(log, register)
            return _valued(Description("input" if name else "constant", name), item, register, declared)
        case Form.FETCHED | Form.SENT if step.kind == Kind.SHUFFLE:
            return _valued(Description("statement", note=f"in lane {log.thread % 32}"), item, register, None)
        case Form.FETCHED | Form.SENT:
            name, declared = _element(log, entry, position - (item.form == Form.SENT))
            is_input = item.form == Form.FETCHED and step.kind == Kind.LOAD
            found = Description("input" if is_input else "statement", name * log.is_users_access(entry))
            return _valued(found, item, register, declared)
    return _result(item, register)


def _result(item: Item, register: Reg) -> Description:
    log, entry, _ = item.operand
    step, variable = log.step(entry), log.variable(item.operand)
    declared = scalar_of_type(variable.type) if variable else None
    if _is_predicate(item.operand):
        # Only a variable's value means anything, since a compiler is free to test the opposite of the source.
        note = _comparisons(item, names_ties=False)
        if not variable:
            return Description("condition", note=note)
        return Description("statement", variable.name, bool(item.operand.field("bits")), note)
    if not declared and (stated := scalars_in(step.name)[:1]) and stated[0][0] >= FIRST_FLOAT:
        declared = stated[0]
    is_constant = is_copy(step) and literal_in(step.sources[0]) is not None
    found = Description("constant" if is_constant else "statement", variable.name if variable else "")
    return _valued(found, item, register, declared)


def _is_predicate(result: Operand) -> bool:
    semantics = result.log.step(result.entry).semantics
    return bool(semantics and semantics.results[result.position :][:1] == (PRED,))


def _valued(found: Description, item: Item, register: Reg, declared: Scalar | None) -> Description:
    """PTX moves numbers as plain bits, so one that is not declared has the type with which it was read."""
    log, bits = item.operand.log, item.operand.field("bits")
    form, size = declared or item.read_as or (Format.SIGNED, width_of(register))
    if form < FIRST_FLOAT and register.wide and (area := log.area_at(bits)):
        return found._replace(note=f"&{spot(log.loaded, area, bits - area.start).element}")
    return found._replace(
        value=decoded(bits, size if declared or size < 4 or form >= FIRST_FLOAT else width_of(register), form)
    )


def _element(log: Log, entry: int, index: int) -> tuple[str, Scalar | None]:
    width = log.step(entry).width
    address = log.entries["address"].item(entry) + index * width
    if (area := log.area_at(address)) is None:
        return f"{address % 2**64:#x}", None
    name, form = named_number(log.loaded, area, address - area.start, width, log.place(entry).pcs)
    return name, None if form is None else (form, width)


def _given(log: Log, register: Reg) -> tuple[str, Scalar | None]:
    launch, uniforms = log.loaded.launch, log.loaded.program.uniforms
    if register.name in uniforms.specials:
        stem, _, axis = register.name.partition(".")
        if launch.module.dialect.manages_threads and stem in _IN_TRITON:
            return f"{_IN_TRITON[stem]}({'xyz'.index(axis)})", (Format.UNSIGNED, 4)
        return f"{_IN_CUDA[stem]}.{axis}" if stem in _IN_CUDA else register.name, (Format.UNSIGNED, 4)
    part = next((part for part, each in uniforms.parameters.items() if each is register), None)
    if part is None:
        return "", None
    signatures = (each for each in launch.module.signatures.values() if each.entry == launch.entry)
    parameters = next((each.parameters for each in signatures), ())
    if part.index >= len(parameters):
        return register.name, None
    name, kind = parameters[part.index].name, parameters[part.index].type
    if kind is None:
        return name, None
    path, member = member_at(kind, part.offset, part.width)
    scalar = scalar_of_type(member)
    return name + path, scalar if scalar and scalar[1] == part.width else None


def _comparisons(item: Item, names_ties: bool) -> str:
    """A few of those behind a condition, each spelled so that it holds."""
    log, items, entries, spelled = item.operand.log, [item], list[int](), []
    for each in islice(items, _MOST_COMPARISONS):
        reading = Reading(each)
        entries += reading.comparisons
        items += [
            value for value in reading.values if value.form == Form.RESULT and _is_predicate(value.operand)
        ]
    for entry in sorted(entries)[-_MOST_COMPARISONS:]:
        step = log.step(entry)
        if (relation := step.name.split(".")[1]) in _SYMBOLS and (scalar := scalar_read_by(step)):
            left, right = (_number(read, scalar) for read in log.reads(entry)[:2])
            symbol, opposite, test = _SYMBOLS[relation]
            is_tie = names_ties and left == right and symbol[0] in "<>"
            sign = "against" if left != left or right != right else symbol if test(left, right) else opposite
            spelled.append(f"{brief(left)} {sign} {brief(right)}{', a tie' * is_tie}")
    return "; ".join(dict.fromkeys(spelled))


def _number(read: Operand, scalar: Scalar) -> Number:
    return decoded(read.field("bits"), scalar[1], scalar[0])
