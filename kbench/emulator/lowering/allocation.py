"""Numbers the registers, and marks those that a function might read before it writes them."""

from itertools import pairwise

from kbench.emulator.lowering.steps import ENDS_A_BLOCK, Reg, Routine, Step
from kbench.emulator.state.code import Kind


class RegisterFile:
    def __init__(self) -> None:
        self.slots = 1
        """How many slots of 32 words are in use. Slot 0 is reserved to mean "no register"."""

    def assign(self, register: Reg) -> None:
        if not register.number:
            register.number = 2 * self.slots + register.wide
            self.slots += 1 + register.wide


def allocate(routine: Routine, file: RegisterFile) -> None:
    """Assign register numbers, reusing those of short-lived registers, which abound in debug builds."""
    steps = routine.steps
    blocks = basic_blocks(steps)
    undefined, last_use = _analyse(routine, blocks)
    free: tuple[list[int], list[int]] = ([], [])
    for index, step in enumerate(steps):
        operands = (*step.results, *step.reads)
        for register in operands:
            if not register.number and register in last_use and free[register.wide]:
                register.number = free[register.wide].pop()
            file.assign(register)
        for register in dict.fromkeys(operands):
            if last_use.get(register) == index:
                free[register.wide].append(register.number)
    for register in undefined:
        file.assign(register)
    steps[:0] = [Step(Kind.UNDEFINE, steps[0].instruction, (register,)) for register in undefined]


def basic_blocks(steps: list[Step]) -> list[range]:
    starts = {0, len(steps)}
    for index, step in enumerate(steps):
        if step.kind == Kind.JOIN:
            starts.add(index)
        elif step.kind in ENDS_A_BLOCK:
            starts.add(index + 1)
    return [range(start, stop) for start, stop in pairwise(sorted(starts))]


def _analyse(routine: Routine, blocks: list[range]) -> tuple[list[Reg], dict[Reg, int]]:
    """Return the registers live on entry, and the last use of each register local to one basic block."""
    steps = routine.steps
    returns = tuple(home for home in routine.returns if isinstance(home, Reg))
    bits: dict[Reg, int] = {}
    home_block: dict[Reg, range | None] = {}
    last_use: dict[Reg, int] = {}
    needs, defines = [], []
    for block in blocks:
        needed, defined = 0, set[Reg]()
        for index in block:
            step = steps[index]
            for register in (*step.reads, *returns) if step.kind == Kind.RETURN else step.reads:
                if register not in defined and (not register.pinned or register in returns):
                    needed |= bits.setdefault(register, 1 << len(bits))
            for register in (*step.results, *step.reads):
                last_use[register] = index
                if home_block.setdefault(register, block) != block:
                    home_block[register] = None
            if not step.guard:
                defined.update(step.results)
        needs.append(needed)
        defines.append(defined)
    kills = [sum(bits[register] for register in defined if register in bits) for defined in defines]
    live = _live_on_entry(routine, blocks, needs, kills)
    short_lived = {
        r: index for r, index in last_use.items() if home_block[r] and not r.pinned and r not in bits
    }
    return [register for register, bit in bits.items() if live & bit], short_lived


def _live_on_entry(routine: Routine, blocks: list[range], needs: list[int], kills: list[int]) -> int:
    starting_at = {block.start: number for number, block in enumerate(blocks)}
    labels = routine.label_indices()
    successors = []
    for number, block in enumerate(blocks):
        last = routine.steps[block[-1]]
        targets = [starting_at[labels[last.label]]] if last.kind == Kind.BRANCH else []
        successors.append([*targets, number + 1] if last.guard or last.kind not in ENDS_A_BLOCK else targets)
    live = list(needs)
    changed = True
    while changed:
        changed = False
        for number in reversed(range(len(blocks))):
            before = live[number]
            for successor in successors[number]:
                live[number] |= live[successor] & ~kills[number]
            changed |= live[number] != before
    return live[0]
