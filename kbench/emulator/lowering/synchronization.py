"""Lowers barriers, fences and the instructions that a warp's lanes do together."""

from kbench.emulator.lowering.agents import poll
from kbench.emulator.lowering.mbarriers import arrive_after_copies
from kbench.emulator.lowering.scope import CannotLowerError, Scope, flattened
from kbench.emulator.machine.copies import EVERY_GROUP
from kbench.emulator.native.values import PRED, U32, U64
from kbench.emulator.state.code import ALL_LANES, Flag, Kind, Mode
from kbench.ptx.syntax import Instruction, Literal

# For each opcode: its kind, its modes, and its number of sources, the mask included.
_COLLECTIVES = {
    "shfl": (Kind.SHUFFLE, ("up", "down", "bfly", "idx"), 4),
    "vote": (Kind.VOTE, ("all", "any", "uni", "ballot"), 2),
    "match": (Kind.MATCH, ("all", "any"), 2),
    "redux": (Kind.REDUCE, ("add", "min", "max", "and", "or", "xor"), 2),
    "elect": (Kind.ELECT, (), 1),
}


def collective(scope: Scope, instruction: Instruction) -> None:
    name, *words = instruction.opcode.split(".")
    kind, modes, count = _COLLECTIVES[name]
    mode = next((Mode[word.upper()] for word in words if word in modes), Mode.NONE)
    known = {"sync", "pred", "b32", "b64", "u32", "s32", *modes}
    if "sync" not in words or not known.issuperset(words) or len(instruction.operands) != count + 1:
        raise CannotLowerError
    target, value, *others = instruction.operands
    results = tuple(scope.result(operand, U32) for operand in flattened(target)[:2])
    sources = (
        scope.source(value, U64 if "b64" in words else U32),
        *(scope.source(other, U32) for other in others),
    )
    scope.emit(kind, results, sources, mode=mode, flags=Flag.SIGNED if "s32" in words else 0)


def converge(scope: Scope, instruction: Instruction) -> None:
    """The pseudo-instruction `kbench.converge`, which expansions use."""
    scope.emit(Kind.CONVERGE, (), (scope.constant(ALL_LANES),))


def active_mask(scope: Scope, instruction: Instruction) -> None:
    if len(instruction.operands) != 1:
        raise CannotLowerError
    scope.emit(Kind.ACTIVE_MASK, (scope.result(instruction.operands[0], U32),))


def barrier(scope: Scope, instruction: Instruction) -> None:
    name, *words = instruction.opcode.split(".")
    operands = list(instruction.operands)
    if words == ["warp", "sync"] and len(operands) == 1:
        scope.emit(Kind.SYNC_WARP, (), (scope.source(operands[0], U32),))
        return
    if words[:1] == ["cluster"] and not operands:
        _cluster_barrier(scope, set(words) - {"cluster", "aligned"})
        return
    reduces = "red" in words
    known = {"cta", "sync", "aligned", "arrive", "red", "popc", "and", "or", "u32", "pred"}
    if not known.issuperset(words) or len(operands) - 2 * reduces not in (1, 2):
        raise CannotLowerError
    results = (scope.result(operands.pop(0), U32),) if reduces else ()
    vote = (scope.source(operands.pop(), PRED),) if reduces else ()
    number, count = (scope.source(operand, U32) for operand in [*operands, Literal(0)][:2])
    mode = next((Mode[word.upper()] for word in words if word in ("arrive", "popc", "and", "or")), Mode.NONE)
    flags = Flag.ALIGNED if name == "bar" or "aligned" in words else 0
    scope.emit(Kind.BARRIER, results, (number, count, *vote), mode=mode, flags=flags)


def _cluster_barrier(scope: Scope, words: set[str]) -> None:
    if words in ({"arrive"}, {"arrive", "release"}, {"arrive", "relaxed"}):
        scope.emit(Kind.CLUSTER_ARRIVE, flags=0 if "relaxed" in words else Flag.RELEASES)
    elif words in ({"wait"}, {"wait", "acquire"}):
        poll(scope, Kind.CLUSTER_TEST)
    else:
        raise CannotLowerError


def fence(scope: Scope, instruction: Instruction) -> None:
    words = set(instruction.opcode.split("."))
    if "proxy" in words:
        # The emulator has no cache of tensor maps, and no aliased addresses, so their fences do nothing.
        if "async" in words:
            scope.emit(Kind.PROXY_FENCE)
    else:
        flags = 0 if "release" in words else Flag.ACQUIRES
        flags |= 0 if "acquire" in words else Flag.RELEASES
        scope.emit(Kind.FENCE, flags=flags | (Flag.BLOCK_SCOPE if words & {"cta", "cluster"} else 0))


def copy_group(scope: Scope, instruction: Instruction) -> None:
    match instruction.opcode, instruction.operands:
        case "cp.async.commit_group", ():
            scope.emit(Kind.COMMIT_COPIES)
        case "cp.async.wait_all", ():
            scope.emit(Kind.AWAIT_COPIES, offset=EVERY_GROUP)
        case "cp.async.wait_group", (Literal(int(groups)),) if 0 <= groups < 2**32:
            scope.emit(Kind.AWAIT_COPIES, offset=groups)
        case "cp.async.bulk.commit_group", ():
            scope.emit(Kind.COMMIT, mode=Mode.IN_BULK_GROUP)
        case "cp.async.bulk.wait_group", (Literal(int(groups)),) if 0 <= groups < 2**32:
            scope.emit(Kind.AWAIT, mode=Mode.IN_BULK_GROUP, offset=groups)
        case "cp.async.bulk.wait_group.read", (Literal(int(groups)),) if 0 <= groups < 2**32:
            scope.emit(Kind.AWAIT, mode=Mode.READ_BY_BULK_GROUP, offset=groups)
        case opcode, _ if opcode.startswith("cp.async.mbarrier.arrive"):
            arrive_after_copies(scope, instruction)
        case _:
            raise CannotLowerError
