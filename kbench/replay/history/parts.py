"""For each number that an instruction makes or moves, finds the bytes of the sources that it comes from."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa.fragments import Fragment
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.lowering.steps import Reg, Routine, Step, literal_in
from kbench.emulator.native import values
from kbench.replay.history.plans import OWN_LANE
from kbench.replay.numbers import FIRST_FLOAT, FLOATS, Format, Scalar


class Bytes(NamedTuple):
    """See `plans.Part`. Bytes without a register are zeros, and refer to no node."""

    register: Reg | None
    byte: int
    size: int
    format: Format = Format.UNSIGNED
    lane: int = OWN_LANE


Outputs = list[list[Bytes]]
"""Each output, followed by its inputs."""

_FLOAT_NAMES = {form.name.lower(): form for form in FLOATS} | {"tf32": Format.F32}


def scalar_named(word: str) -> Scalar | None:
    """The format and size of one number of a PTX type. `f16x2` gives those of `f16`."""
    if form := _FLOAT_NAMES.get(word.removesuffix("x2")):
        return form, FLOATS[form].itemsize
    if re.fullmatch(r"[bsu]\d+", word):
        return Format.SIGNED if word[0] == "s" else Format.UNSIGNED, max(int(word[1:]) // 8, 1)
    return None


def scalars_in(opcode: str) -> list[Scalar]:
    return [scalar for word in opcode.split(".")[1:] if (scalar := scalar_named(word))]


def width_of(register: Reg) -> int:
    return 8 if register.wide else 4


def constant_registers(routine: Routine) -> dict[Reg, int | None]:
    """For each register that is written, the literal that it holds, if it never holds anything else."""
    found: dict[Reg, int | None] = {}
    for step in routine.steps:
        is_copy = step.semantics and step.semantics.flow == Flow.COPY and not step.guard
        for result in step.results:
            found[result] = literal_in(step.sources[0]) if is_copy and result not in found else None
    return found


def _size(scalar: values.Scalar) -> int:
    return max(scalar.bits // 8, 1)


def moved(step: Step, semantics: Semantics, constants: Mapping[Reg, int | None]) -> Outputs | None:
    """None unless the instruction only moves whole bytes."""
    name = step.name.partition(".")[0]
    sizes = [_size(scalar) for scalar in (*semantics.results, *semantics.sources)]
    results, sources = (
        [(register, byte) for register, size in zip(registers, lengths, strict=False) for byte in range(size)]
        for registers, lengths in ((step.results, sizes), (step.sources, sizes[len(step.results) :]))
    )
    picks = range(len(results)) if name == "mov" else _picks(name, step, sizes, constants)
    if picks is None:
        return None
    outputs: Outputs = []
    for (register, byte), pick in zip(results, picks, strict=True):
        if byte >= width_of(register):
            continue
        is_zero = pick is None or sources[pick][1] >= width_of(sources[pick][0])
        source, start = (None, byte) if is_zero else sources[pick or 0]
        target, origin = outputs[-1] if outputs else (Bytes(None, 0, 0),) * 2
        if target.register is register and origin.register is source and origin.byte + origin.size == start:
            outputs[-1] = [part._replace(size=part.size + 1) for part in outputs[-1]]
        else:
            outputs.append([Bytes(register, byte, 1), Bytes(source, start, 1)])
    return outputs


def _picks(
    name: str, step: Step, sizes: list[int], constants: Mapping[Reg, int | None]
) -> list[int | None] | None:
    """For each byte of the result, its position among those of all sources."""
    size, words = sizes[0], step.name.split(".")[1:]
    literals = [constants.get(source, literal_in(source)) for source in step.sources]

    def field(start: int, length: int, at: int = 0) -> list[int | None] | None:
        if (start | length | at) % 8:
            return None
        kept = range(at // 8, (at + min(length, 8 * sizes[1] - start)) // 8)
        return [byte - kept.start + start // 8 if byte in kept else None for byte in range(size)]

    match name, literals:
        case "cvt", [_] if all(word[0] in "su" and word[1].isdigit() for word in words) and size <= sizes[1]:
            return field(0, 8 * size)
        case "cvt", [_] if words == ["u32", "u16"]:  # How a half gets into a shuffle.
            return field(0, 16)
        case "bfe", [_, int(start), int(length)] if words[0][0] == "u" or length >= 8 * width_of(
            step.results[0]
        ):
            return field(start, length)
        case "shr", [_, int(count)] if words[0][0] != "s":
            return field(count, 8 * size)
        case "shl", [_, int(count)]:
            return field(0, 8 * size, count)
        case "and", [None, int(mask)] if set(mask.to_bytes(8)) <= {0, 0xFF} and words != ["pred"]:
            return [byte if mask >> 8 * byte & 1 else None for byte in range(size)]
        case "bfi", [_, _, int(start), int(length)] if (inserted := field(0, length, start)) is not None:
            return [size + byte if pick is None else pick for byte, pick in enumerate(inserted)]
        case "prmt", [_, _, int(selectors)] if len(words) == 1 and not selectors & 0x8888:
            return [selectors >> 4 * byte & 7 for byte in range(4)]
    return None


def computed(step: Step, semantics: Semantics) -> Outputs:
    floats = [scalar for scalar in scalars_in(step.name) if scalar[0] >= FIRST_FLOAT]
    named = scalars_in(step.name)
    converts = step.name.startswith(("cvt.", "set.")) and len(named) == 2

    def numbers(register: Reg, scalar: values.Scalar, stated: Scalar | None) -> list[Bytes]:
        if scalar == values.PRED:
            return [Bytes(register, 0, 1, Format.TRUTH)]
        size = min(_size(scalar), width_of(register))
        if stated and stated[0] >= FIRST_FLOAT:
            return [Bytes(register, byte, stated[1], stated[0]) for byte in range(0, size, stated[1])]
        plain = {"s": Format.SIGNED, "f": Format.F32 if size == 4 else Format.F64}
        return [Bytes(register, 0, size, plain.get(scalar.kind, Format.UNSIGNED))]

    result_type, source_type = named if converts else [floats[0] if floats else None] * 2
    results = [
        part
        for register, scalar in zip(step.results, semantics.results, strict=True)
        for part in numbers(register, scalar, result_type)
    ]
    sources = [numbers(*pair, source_type) for pair in zip(step.sources, semantics.sources, strict=True)]
    if converts and len(results) == 2 and all(len(parts) == 1 for parts in sources) and floats:
        return [[result, *parts] for result, parts in zip(results, reversed(sources), strict=True)]
    return [
        [result, *(parts[position % len(parts)] for parts in sources)]
        for position, result in enumerate(results)
    ]


def _elements(fragment: Fragment, registers: tuple[Reg, ...]) -> list[Bytes]:
    """The bytes of each element that a lane holds. An element narrower than a byte gets its whole byte."""
    form, size = scalar_named(fragment.type) or (Format.UNSIGNED, 1)
    return [
        Bytes(
            registers[index // fragment.per_register],
            index % fragment.per_register * fragment.bits // 8,
            size,
            form,
        )
        for index in range(len(fragment.slots))
    ]


def mixed_in_warp(
    fragments: tuple[Fragment, ...], results: tuple[Reg, ...], registers: tuple[Reg, ...]
) -> list[Outputs]:
    """For each lane, the outputs of a matrix product, or of a rearrangement."""
    *given, made = fragments
    places: list[dict[tuple[int, ...], Bytes]] = []
    for fragment in given:
        places.append({})
        for slot, part in zip(fragment.slots, _elements(fragment, registers), strict=True):
            for lane, element in enumerate(slot):
                places[-1].setdefault(element, Bytes(*part[:-1], lane))
        registers = registers[fragment.registers :]
    depth = 1 + max(element[1] for element in places[0])

    def inputs(element: tuple[int, ...]) -> list[Bytes]:
        row, column, *matrix = element
        terms = range(depth if len(given) == 3 else 0)
        pairs = ((places[0][row, k, *matrix], places[1][k, column, *matrix]) for k in terms)
        return [places[-1][element], *(factor for pair in pairs for factor in pair)]

    outputs = _elements(made, results)
    return [
        [[result, *inputs(slot[lane])] for slot, result in zip(made.slots, outputs, strict=True)]
        for lane in range(WARP_SIZE)
    ]
