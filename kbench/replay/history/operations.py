"""Names each instruction and library function, and picks the rule that redoes it without rounding."""

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache

from kbench.emulator.isa.conversions import TO_WHOLE
from kbench.emulator.lowering.steps import Reg, Routine
from kbench.replay.history.rounding.rules import FUNCTIONS, NEGATE, RELATIONS, RELU, SATURATE


class Accuracy(IntEnum):
    ROUNDED = 0
    APPROXIMATE = auto()
    """Off by a few units in the last place."""
    ELEVEN_BITS = auto()
    """A float32 result with the precision of a float16 one."""
    TF32_PRODUCT = auto()
    """Its float32 factors are cut to TF32 first."""
    SHORT_SUM = auto()
    """A `wgmma` on 8-bit floats, which keeps 14 bits of its sum."""


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    rule: str
    """Its name in `rules`, or "" if the operation has no meaning but on bits."""
    clamp: int = 0
    accuracy: Accuracy = Accuracy.ROUNDED

    def spelled(self, operands: list[str]) -> str:
        if self.name in _SPELLINGS:
            return _SPELLINGS[self.name].format(*operands, "", "")
        return f"{self.name}({', '.join(operands)})" if len(operands) < 4 else self.name


_ARITHMETIC = {
    **{name: name for name in ("add", "sub", "mul", "neg", "abs", "min", "max", "mma")},
    "mad": "fma",
    "wmma": "mma",
}
_FLOATING = {
    **_ARITHMETIC,
    **{name: name for name in ("sin", "cos", "tanh", "rsqrt", "div", "fma", "rcp", "sqrt", "copysign")},
    "ex2": "exp2",
    "lg2": "log2",
}
_SPELLINGS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{}/{}",
    "rcp": "1/{}",
    "fma": "{} * {} + {}",
    "mad": "{} * {} + {}",
    "cvt": "converting {}",
    "mma": "a matrix product",
    "wmma": "a matrix product",
}


def _is_fast(power: Routine) -> bool:
    """`__powf`, or what `--use_fast_math` makes of `powf`: it has no case for a negative base."""
    return not any(
        step.name.startswith("setp") or (step.callee and not _is_fast(step.callee)) for step in power.steps
    )


def library_function(routine: Routine) -> Operation | None:
    """If it is one of CUDA's mathematical functions, under its C name."""
    name = routine.function.name
    stem = name.removeprefix("__nv_").removeprefix("__")
    rule = next((known for known in (stem, stem.removesuffix("f")) if known in FUNCTIONS), "")
    if stem == "powf" and _is_fast(routine):
        rule = "fast_pow"
    homes = (*routine.parameters, *routine.returns)
    is_plain = len(routine.returns) == 1 and all(isinstance(home, Reg) for home in homes)
    if not (rule and routine.is_library and is_plain):
        return None
    accuracy = max(Accuracy.APPROXIMATE, *(_accuracy(step.name) for step in routine.steps))
    return Operation(name, rule, accuracy=accuracy)


@cache
def instruction(opcode: str) -> Operation:
    name, *words = opcode.split(".")
    if name in ("atom", "red"):
        name = next((word[:3] for word in words if word[:3] in ("add", "min", "max")), name)
    floats = [word for word in words if word.startswith(("f", "bf", "tf", "e4", "e5")) and word[-1].isdigit()]
    if name in ("setp", "set"):
        return _comparison(name, words)
    if name == "cvt":
        whole = next((TO_WHOLE[word] for word in words if word in TO_WHOLE), None)
        name, rule = whole or name, whole or "same"
    elif not floats:
        return Operation(name, "" if {"hi", "cc", "sat", "popc"} & {*words} else _ARITHMETIC.get(name, ""))
    elif name not in _FLOATING or "xorsign" in words:
        return Operation(name, "")
    else:
        rule = f"{name}imum" if "NaN" in words else _FLOATING[name]
    saturates = "sat" in words and (not opcode.startswith("cvt") or words[-2] in floats)
    return Operation(name, rule, RELU if "relu" in words else SATURATE if saturates else 0, _accuracy(opcode))


def _accuracy(opcode: str) -> Accuracy:
    if ".tf32" in opcode:
        return Accuracy.ELEVEN_BITS if opcode.startswith("cvt") else Accuracy.TF32_PRODUCT
    if opcode.startswith("mma.warpgroup") and (".e4m3" in opcode or ".e5m2" in opcode):
        return Accuracy.SHORT_SUM
    if opcode.startswith("tanh.approx"):
        return Accuracy.ELEVEN_BITS
    return Accuracy.APPROXIMATE if ".approx" in opcode or ".full" in opcode else Accuracy.ROUNDED


def _comparison(name: str, words: list[str]) -> Operation:
    if {"and", "or", "xor"} & {*words}:
        return Operation(name, "")
    gives_all_ones = name == "set" and words[-2][0] not in "fb"
    return Operation(name, next(word for word in words if word in RELATIONS), NEGATE * gives_all_ones)
