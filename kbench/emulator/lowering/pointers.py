"""Works out which arrays and variables each load and store may reach: a points-to analysis.

It ignores the order of the instructions, so it may name too many, and it follows only the arithmetic that
compilers do on addresses. A pointer that is forged in another way escapes it. The machine allows for that.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from kbench.core.faults import Space
from kbench.core.garbage import without_collecting
from kbench.core.job import Launch, View
from kbench.core.ptx import KERNELS_CACHED
from kbench.emulator.lowering.layout import GRID_WORKSPACE
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import Reg, Step, literal_in
from kbench.emulator.lowering.uniforms import WORKSPACE_ADDRESS
from kbench.emulator.state.code import REGIONS_PER_SPACE, SPACE_SHIFT, WINDOW_SHIFT, Kind

_KEEP_ADDRESSES = frozenset("add addc and cvta lop3 mad max min mov or prmt selp slct sub subc xor".split())  # noqa: SIM905
_WIDENS = "cvt.u64.u32"
"""Triton takes the address of a tensor map among the parameters in 32 bits, and widens it."""


@dataclass(frozen=True, slots=True)
class Variable:
    """A region that the code names by its address."""

    space: Space
    number: int


@dataclass(frozen=True, slots=True)
class Passed:
    """Whatever the pointers within some bytes of a parameter point to."""

    parameter: int
    offsets: range

    def views(self, launch: Launch) -> list[View]:
        pointers = launch.parameters[self.parameter].pointers.items()
        return [view for offset, view in pointers if self.offsets.start - 8 < offset < self.offsets.stop]


@dataclass(frozen=True, slots=True)
class Stored:
    """Whatever a pointer that was found in global or constant memory points to, which may be any array."""


Target = Variable | Passed | Stored
Targets = frozenset[Target]

CROWD = Variable(Space.LOCAL, -1)
"""Stands for many local variables at once.

In a debug build of templates, thousands of them pass through one helper. Keeping those apart would take time
that grows with the cube of their number.
"""
_MOST_LOCALS_APART = 32
"""That one pointer may name."""
_MOST_LOCALS_TRIED = 1024
"""In a kernel with more, all of them start in the crowd, which saves many rounds."""


@dataclass(frozen=True, slots=True)
class Pointers:
    addresses: dict[Step, Targets]
    """For each load, store and atomic. It is empty for a 32-bit shared address."""
    crowd: frozenset[Variable]
    """The variables that `CROWD` stands for."""
    arguments: dict[Step, Targets]
    """For each call, those of all the arguments that it passes in registers."""
    escaped: Targets
    """Those to which a pointer may be stored in memory, from where any function may fetch it."""
    by_kind: dict[Kind, set[Target]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for step, found in self.addresses.items():
            self.by_kind.setdefault(step.kind, set()).update(found)

    def reached_by(self, *kinds: Kind) -> set[Target]:
        return set[Target]().union(*(self.by_kind.get(kind, ()) for kind in kinds))


@lru_cache(maxsize=KERNELS_CACHED)
@without_collecting()
def find_pointers(kernel: LoweredKernel) -> Pointers:
    return find_pointers(kernel.original) if kernel.original else _Analysis(kernel).solve()


class _Analysis:
    """Registers and the contents of variables each have a set of targets, which grows until none changes."""

    def __init__(self, kernel: LoweredKernel) -> None:
        self._kernel = kernel
        self._targets: dict[Reg | Target, set[Target]] = defaultdict(set)
        self._readers: dict[Reg | Target, dict[Step, None]] = defaultdict(dict)
        self._changed: set[Reg | Target] = set()
        count = len(kernel.layout.extents[Space.LOCAL])
        self._crowd = {Variable(Space.LOCAL, n) for n in range(count) if count > _MOST_LOCALS_TRIED}

    def solve(self) -> Pointers:
        kernel = self._kernel
        for step in kernel.steps:
            for register in _address_sources(step):
                self._readers[register][step] = None
        for register in kernel.uniforms.constants.values():
            address = kernel.uniforms.short_parameters.get(register) or literal_in(register) or 0
            if Space.NULL < address >> SPACE_SHIFT <= Space.LOCAL:
                number = (address >> WINDOW_SHIFT) % REGIONS_PER_SPACE
                self._add(register, [Variable(Space(address >> SPACE_SHIFT), number)])
        for name in kernel.uniforms.specials.keys() & WORKSPACE_ADDRESS:
            number = (kernel.layout.address(GRID_WORKSPACE) >> WINDOW_SHIFT) % REGIONS_PER_SPACE
            self._add(kernel.uniforms.specials[name], [Variable(Space.GLOBAL, number)])
        for part, register in kernel.uniforms.parameters.items():
            self._add(register, [Passed(part.index, range(part.offset, part.offset + part.width))])
        names = [parameter.name for parameter in kernel.routines[0].function.parameters]
        for number, extent in enumerate(kernel.layout.extents[Space.PARAM]):
            assert extent.variable is not None
            whole = Passed(names.index(extent.variable.name), range(extent.size))
            self._add(Variable(Space.PARAM, number), [whole])
        order = {step: pc for pc, step in enumerate(kernel.steps)}
        while self._changed:
            steps = {step for holder in self._changed for step in self._readers[holder]}
            self._changed = set()
            for step in sorted(steps, key=order.__getitem__):
                self._follow(step)
        accesses = (step for step in kernel.steps if step.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC))
        addresses = {step: frozenset(self._merged(self._targets[step.sources[0]])) for step in accesses}
        escaped = frozenset(self._targets[Variable(Space.SHARED, 0)])  # Every store adds to it.
        return Pointers(addresses, frozenset(self._crowd), dict(self._arguments()), escaped)

    def _arguments(self) -> Iterator[tuple[Step, Targets]]:
        """A call comes right after the steps that copy its arguments into the callee's parameters."""
        given: dict[Reg, set[Target]] = {}
        for step in self._kernel.steps:
            if step.callee:
                homes = (home for home in step.callee.parameters if isinstance(home, Reg))
                yield (
                    step,
                    frozenset[Target]().union(*(given.get(home, self._targets[home]) for home in homes)),
                )
                given.clear()
            elif step.kind == Kind.COMPUTE and step.results:
                given[step.results[0]] = set[Target]().union(*(self._targets[each] for each in step.sources))

    def _merged(self, targets: Iterable[Target]) -> set[Target]:
        found = set(targets)
        return found if self._crowd.isdisjoint(found) else found - self._crowd | {CROWD}

    def _add(self, holder: Reg | Target, targets: Collection[Target]) -> None:
        holder = CROWD if holder in self._crowd else holder
        before = self._targets[holder]
        if before.issuperset(targets):
            return
        held = self._merged([*before, *targets])
        own = {each for each in held if isinstance(each, Variable) and each.space == Space.LOCAL}
        if CROWD in own or len(own) > _MOST_LOCALS_APART:
            self._crowd |= own - {CROWD}
            # Their loads and stores are followed again, and then use the contents of the crowd.
            self._changed |= own - {CROWD}
            held = held - own | {CROWD}
        if held != before:
            self._targets[holder] = held
            self._changed.add(holder)

    def _follow(self, step: Step) -> None:
        sources = [self._targets[register] for register in _address_sources(step)]
        if step.kind not in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
            found = set[Target]().union(*sources)
            if step.name == _WIDENS:  # Otherwise it is an index.
                found = {each for each in found if isinstance(each, Variable) and each.space == Space.PARAM}
            for result in step.results:
                self._add(result, found)
            return
        for memory in dict.fromkeys(_memories(self._merged(sources[0]))):
            self._add(memory, set[Target]().union(*sources[1:]))
            self._readers[memory][step] = None
            is_outside = isinstance(memory, Stored)
            loaded = [Stored()] * (step.width == 8) if is_outside else list(self._targets[memory])
            for result in step.results:
                self._add(result, loaded)


def _memories(targets: set[Target]) -> Iterator[Target]:
    """Where the contents of some targets are tracked. All shared memory counts as one variable."""
    yield Variable(Space.SHARED, 0)
    for target in targets:
        if not isinstance(target, Variable) or target.space in (Space.GLOBAL, Space.CONST):
            yield Stored()
        elif target.space != Space.SHARED:
            yield target


def _address_sources(step: Step) -> tuple[Reg, ...]:
    """The operands from which a step may take an address. An index that is scaled is none."""
    if step.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        return step.sources
    if step.kind == Kind.SHUFFLE or step.name == _WIDENS:
        return step.sources[:1]
    name, _, suffixes = step.name.partition(".")
    if step.kind != Kind.COMPUTE or name not in _KEEP_ADDRESSES or suffixes.endswith(("f16", "f32", "f64")):
        return ()
    return step.sources[-1:] if name == "mad" else step.sources
