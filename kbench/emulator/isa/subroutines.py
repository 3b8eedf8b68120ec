"""Writes the functions that stand for instructions with loops in them, such as a tensor copy.

An expansion calls one as it would a library function. So it is lowered once, findings name the caller's line,
and the analyses of the user's own loops do not see it.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from kbench.emulator.isa.rewriting import Rewriter, Written, as_operand
from kbench.ptx.syntax import Address, Function, Group, Instruction, Register, Symbol, Variable

FIELD = "ld.const"
"""Loads a field of a descriptor, which histories leave out."""
FILL = "kbench.fill"
"""Makes the value of an element that lies outside its tensor, as histories then say."""

SUBROUTINES: dict[str, Function] = {}
"""Those written so far, by name."""


class Subroutine(Rewriter):
    def __init__(self, name: str) -> None:
        self.function = Function(name, is_entry=False, ptx_line=0)
        super().__init__(Instruction("", (), None, None, 0), self._declare, self.function.registers)
        self.function.body = self.instructions

    def _declare(self, type_name: str, name: str = "", /) -> Register:
        name = name or f"%{len(self.types)}"
        self.function.registers[name] = type_name
        return Register(name)

    def parameter(self, type_name: str) -> Register:
        return self._passed(type_name, self.function.parameters)

    def result(self, type_name: str) -> Register:
        return self._passed(type_name, self.function.returns)

    def _passed(self, type_name: str, variables: list[Variable]) -> Register:
        register, size = self.fresh(type_name), int(type_name[1:]) // 8
        variables.append(Variable(register.name, "reg", type_name, (), size, size))
        return register

    def field(self, address: Address, size: int) -> Register:
        return self.compute(f"{FIELD}.b{8 * size}", address)

    def _label(self) -> Symbol:
        label = Symbol(f"${len(self.function.labels)}")
        self._place(label)
        return label

    def _place(self, label: Symbol) -> None:
        self.function.labels[label.name] = len(self.instructions)

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        after = self._label()
        self.emit("bra", after, guard=negated(condition))
        yield
        self._place(after)

    @contextmanager
    def counting(self, start: Written, stop: Written, step: Written = 1) -> Iterator[Register]:
        """Loop as over a `range` of unsigned 32-bit numbers."""
        counter = self.compute("mov.b32", start)
        with self.when(self.compute("setp.lt.u32", counter, stop)):
            top = self._label()
            yield counter
            self.emit("add.u32", counter, counter, step)
            self.emit("bra", top, guard=self.compute("setp.lt.u32", counter, stop))

    def abort_if(self, condition: Register, deed: str, value: Written = 0) -> None:
        """End the thread with a finding. `deed` follows "line 7", and `{}` in it stands for `value`."""
        self.emit("kbench.abort", Symbol(deed), value, guard=condition)

    def refuse(self, feature: str) -> None:
        """Stop the run, since the emulator lacks this."""
        self.emit("kbench.refuse", Symbol(feature))


def negated(condition: Register) -> Register:
    return condition._replace(negated=not condition.negated)


def subroutine(write: Callable[..., None], *variant: Hashable) -> Function:
    """The function that `write(code, *variant)` writes."""
    name = " ".join([write.__module__, write.__name__, *map(repr, variant)])
    if name not in SUBROUTINES:
        code = Subroutine(name)
        write(code, *variant)
        SUBROUTINES[name] = code.function
    return SUBROUTINES[name]


def call(code: Rewriter, function: Function, *arguments: Written, results: tuple[Written, ...] = ()) -> None:
    given, taken = (Group("(", tuple(map(as_operand, each))) for each in (arguments, results))
    code.emit("call", taken, Symbol(function.name), given)
