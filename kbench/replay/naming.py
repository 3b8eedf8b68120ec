"""Names memory and variables as the user knows them."""

from collections.abc import Sequence
from dataclasses import replace

from kbench.core.faults import Space
from kbench.core.spots import Spot as Spot
from kbench.core.spots import in_view, index_at, nearest_view
from kbench.emulator.device.heap import Allocation, allocation_near
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.isa.semantics import Flow
from kbench.emulator.lowering.layout import DYNAMIC_SHARED
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.state.code import Kind
from kbench.ptx.naming import plain_name
from kbench.ptx.symbols import Type


def spot(loaded: LoadedLaunch, area: Area, offset: int, pcs: Sequence[int] = ()) -> Spot:
    """The `pcs` of an access and of its calls tell which of several slices its pointer came from."""
    if area.extent is None:
        return in_view(nearest_view(loaded.views.of(loaded.buffer_of(area), pcs), offset), offset)
    if block := allocation(loaded, area, offset):
        made = f" from line {block.made_at.line}" if block.made_at else ""
        name = f"the allocation{made}"
        return Spot(name, f"byte {offset - block.start:,} of {name}", f"that has {block.size:,} bytes", 0)
    name, kind = plain_name(area.extent.name), area.extent.type
    bounds = f"{name} has {area.size:,} bytes"
    if area.space == Space.SHARED and area.number == DYNAMIC_SHARED:
        bounds = f"the launch gives it shared={area.size} bytes"
    if kind and kind.kind == "array" and kind.element and kind.element.size:
        strides = [kind.element.size]
        for extent in reversed(kind.shape[1:]):
            strides.insert(0, strides[0] * max(extent, 1))
        if kind.shape[0] * strides[0] == area.size and area.size and "launch" not in bounds:
            bounds = f"it is declared as {name}{_brackets(kind.shape)}"
        # Just before the start is `[0][-1]` rather than `[-1][7]`.
        is_near = strides[1:] and -strides[-2] <= 2 * offset < 0
        index = (*[0] * len(strides[1:]), offset // strides[-1]) if is_near else index_at(offset, strides)
        return Spot(name, name + _brackets(index), bounds, kind.element.size)
    whole = kind is not None and offset == 0 and area.size > 0
    return Spot(name, name if whole else f"byte {offset:,} of {name}", bounds, 0)


def member_spot(loaded: LoadedLaunch, area: Area, offset: int, pcs: Sequence[int] = ()) -> Spot:
    """Like `spot`, but in a struct it names the member."""
    found = spot(loaded, area, offset, pcs)
    kind = area.extent and area.extent.type
    if kind and kind.kind == "struct" and 0 <= offset < area.size:
        path, member = member_at(kind, offset, 1)
        shown = path.partition(".__barrier.")[0]  # The rest is the inside of a `cuda::barrier`.
        return replace(found, element=found.array + shown, item_size=member.size) if path else found
    return found


def allocation(loaded: LoadedLaunch, area: Area, offset: int) -> Allocation | None:
    """In the heap, the nearest that `malloc` made, as it is at the end of the launch."""
    entries = loaded.heaps.get(area.number) if area.is_heap else None
    return allocation_near(entries, loaded.program.ptx, offset) if entries is not None else None


def member_at(kind: Type, offset: int, size: int) -> tuple[str, Type]:
    """The innermost element or member that holds some bytes, and the way to it."""
    if kind.kind == "array" and kind.element and kind.element.size:
        position, offset = divmod(offset, kind.element.size)
        path = ""
        for extent in reversed(kind.shape[1:]):
            position, last = divmod(position, max(extent, 1))
            path = f"[{last}]{path}"
        rest, kind = member_at(kind.element, offset, size)
        return f"[{position}]{path}{rest}", kind
    is_one_number = kind.name.rpartition(" ")[2].startswith("__") and kind.size <= 2  # Such as `__half`.
    for name, start, member in () if is_one_number else kind.members:
        if start <= offset and offset + size <= start + member.size:
            rest, kind = member_at(member, offset - start, size)
            return f".{name}{rest}", kind
    return "", kind


def _brackets(index: tuple[int, ...]) -> str:
    return "".join(f"[{position}]" for position in index)


def unassigned_variable(program: LoweredKernel, number: int) -> str | None:
    """The variable that an undefined register stands for. Often only a copy of it has a name."""
    for routine in program.routines:
        undefined = [step.results[0] for step in routine.steps if step.kind == Kind.UNDEFINE]
        copies = [register for register in undefined if register.number == number]
        function = program.names.functions.get(routine.function.name)
        if copies and function is None:
            return copies[0].name
        for register in copies:
            for variable in function.variables if function else ():
                if register.name in variable.registers:
                    return variable.name
            copies += [
                step.results[0]
                for step in routine.steps
                if step.semantics and step.semantics.flow == Flow.COPY
                if step.sources[0] is register and step.results[0] not in copies
            ]
    return None
