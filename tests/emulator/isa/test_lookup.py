import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbench.emulator.isa.expansions import expand
from kbench.emulator.isa.lookup import atomic, lookup
from kbench.ptx.syntax import Address, Group, Instruction, Literal, Register
from tests.emulator.isa.recording import candidates

OPCODES = sorted({name.split()[0] for name in candidates()})
MODIFIERS = sorted({modifier for opcode in OPCODES for modifier in opcode.split(".")[1:]})
REGISTER = Register("%r")
OPERANDS = st.sampled_from(
    [
        REGISTER,
        Literal(16),
        Literal(0.5),
        Address(REGISTER),
        *(Group("{", (REGISTER,) * n) for n in (2, 4, 8)),
    ]
)


@pytest.mark.parametrize(
    ("opcode", "results", "sources"),
    [
        ("add.rs.f32", 1, 2),
        ("add.f32.f32", 1, 2),
        ("add.f32", 1, 3),
        ("add.rz.f16", 1, 2),
        ("add.rn.f32x2", 1, 2),
        ("fma.rn.oob.f16", 1, 3),
        ("max.abs.f32", 1, 2),
        ("max.f32", 1, 3),
        ("cvt.rn.satfinite.e2m1x2.f32", 1, 2),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 4, 9),
        ("wgmma.fence.sync.aligned", 0, 0),
    ],
)
def test_what_is_not_implemented_is_unknown(opcode, results, sources):
    assert lookup(opcode, results, sources) is None


def test_modifiers_come_in_any_order():
    assert lookup("fma.f32.ftz.rm", 1, 3).sources == lookup("fma.rm.ftz.f32", 1, 3).sources


def test_an_unknown_atomic_is_unknown():
    assert atomic("mul", "u32", False) is None
    assert atomic("max", "f32", False) is None


@given(st.sampled_from(OPCODES), st.integers(1, 4), st.integers(1, 4))
def test_no_modifier_is_ignored(opcode, results, sources):
    assert lookup(f"{opcode}.unheard_of", results, sources) is None


@given(
    st.sampled_from(OPCODES), st.lists(st.sampled_from(MODIFIERS), max_size=2), st.lists(OPERANDS, max_size=5)
)
def test_a_damaged_instruction_is_rewritten_on_its_own_line_or_declined(opcode, extra, operands):
    instruction = Instruction(".".join([opcode, *extra]), tuple(operands), None, None, 7)
    parts = expand(instruction, lambda type_name, name="": Register(name or "%t"), {})
    assert parts is None or {part.ptx_line for part in parts} == {7}
