"""Expands the instructions that make or change a tensor map on the device."""

from kbench.core.tensor_maps import MARK, MOST_DIMENSIONS, SIZE, TYPE_NAMES, Field
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import LANE, Rewriter, Written, displaced, expect, take_space
from kbench.ptx.syntax import Address, Literal

_TYPES_IN_PTX = (*TYPE_NAMES[:8], "float32_ftz", "float64", "bfloat16", "tfloat32", "tfloat32_ftz")
"""`tensormap.replace` numbers the types otherwise than the driver does."""
_NUMBERED = {
    "box_dim": Field.BOX,
    "global_dim": Field.SHAPE,
    "element_stride": Field.ELEMENT_STRIDES,
    "global_stride": Field.STRIDES,
}
_SINGLE = {
    "global_address": Field.ADDRESS,
    "rank": Field.RANK,
    "elemtype": Field.ELEMENT_TYPE,
    "interleave_layout": Field.INTERLEAVE,
    "swizzle_mode": Field.SWIZZLE,
    "fill_mode": Field.FILL,
}


def _replace(opcode: Opcode, code: Rewriter) -> None:
    opcode.take("tile")
    opcode.take("b1024")
    name, space = opcode.take(*_NUMBERED, *_SINGLE), take_space(opcode, "global")
    size = int(opcode.take("b32", "b64")[1:]) // 8
    address, *position, given = code.operands(3 if name in _NUMBERED else 2)
    axis = int(expect(position[0], Literal).value) if position else 0
    require(0 <= axis < MOST_DIMENSIONS)
    value: Written = given
    if name == "elemtype":
        number = int(expect(given, Literal).value)
        require(0 <= number < len(_TYPES_IN_PTX))
        value = TYPE_NAMES.index(_TYPES_IN_PTX[number])
    elif name == "global_address":
        code.emit(f"st{space}.b32", displaced(address, Field.MARK), MARK)
    elif name == "global_stride" and axis == MOST_DIMENSIONS - 1:
        return  # CUTLASS sets a stride for every dimension, although the outermost has none.
    elif name in _NUMBERED and name != "global_stride":
        value = code.compute("sub.u32", given, 1)
    code.emit(f"st{space}.b{8 * size}", displaced(address, (_NUMBERED | _SINGLE)[name] + axis * size), value)


def _publish(opcode: Opcode, code: Rewriter) -> None:
    """Expand `tensormap.cp_fenceproxy`, with which a warp copies a map from shared to global memory."""
    for modifier in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        opcode.take(modifier)
    scope = opcode.take("cta", "cluster", "gpu", "sys")
    target, source, size = code.operands(3)
    require(size == Literal(SIZE))
    code.emit("kbench.converge")
    code.emit("bar.warp.sync", -1)
    has_word, word = code.compute("setp.lt.u32", LANE, SIZE // 8), code.fresh("b64")
    own = code.compute("mad.lo.u32", LANE, 8, code.pointer(source, ".shared"))
    code.emit("ld.shared.b64", word, Address(own), guard=has_word)
    own = code.compute("mad.wide.u32", LANE, 8, code.pointer(target, ".global"))
    code.emit("st.global.b64", Address(own), word, guard=has_word)
    code.emit("bar.warp.sync", -1)
    code.emit(f"fence.release.{scope}")


def edit(opcode: Opcode, code: Rewriter) -> None:
    (_replace if opcode.take("replace", "cp_fenceproxy") == "replace" else _publish)(opcode, code)
