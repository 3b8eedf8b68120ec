"""Carries an estimate of the rounding error along a history, kept apart by where the error comes from.

Each rounding adds an independent error, and each operation scales the errors of its operands by its slopes.
The estimate is what the types of these steps allow, whatever error happened to arise in this run.
"""

from enum import IntEnum, auto

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import real
from kbench.emulator.native.primitives import shift_in_zeros
from kbench.replay.history.graph import Graph, Meaning
from kbench.replay.history.nodes import PROBES, SOURCES, Estimate, Node, Operand, Role
from kbench.replay.history.operations import Accuracy
from kbench.replay.history.rounding.aligning import last_place
from kbench.replay.history.rounding.rules import (
    MATRIX_PRODUCT,
    NUMBERS,
    SAME,
    applied,
    magnitude,
    square_root,
)
from kbench.replay.numbers import FIRST_FLOAT, Format


class Source(IntEnum):
    """Each indexes `Estimate.variances`."""

    DOUBLE = 0
    SINGLE = auto()
    NARROW = auto()
    """Rounding an operand or a result to 16 bits or fewer, or to TF32."""
    NARROW_SUM = auto()
    """Rounding a sum that has been rounded so SHORT_SUM times already, as an accumulator is."""
    LONG_NARROW_SUM = auto()
    """Likewise, after LONG_SUM times."""
    CANCELLED = auto()
    """Not a further error: the part of all the others that a needless cancellation has magnified."""


SHORT_SUM = 3
LONG_SUM = 16

_ADD, _SUB, _MUL, _FMA = (NUMBERS[name] for name in ("add", "sub", "mul", "fma"))
_RINT, _ROUND, _TRUNC, _FLOOR, _CEIL = (NUMBERS[name] for name in ("rint", "round", "trunc", "floor", "ceil"))
_NEG, _ABS, _MIN, _MAX, _COPYSIGN = (NUMBERS[name] for name in ("neg", "abs", "min", "max", "copysign"))

_ROUNDOFF_F64, _ROUNDOFF_F32, _ROUNDOFF_F16, _ROUNDOFF_BF16, _ROUNDOFF_E4M3, _ROUNDOFF_E5M2 = (
    2.0**-digits for digits in (53, 24, 11, 8, 4, 3)
)
_UNDERFLOW_F16 = 2.0**-25
_LEAST_ROUNDING_F16 = _UNDERFLOW_F16 / 32
_LEAST_STEP = 2.0**-30

_VALUE_CANCELS = 256
_PROBES_CANCEL = 10
"""By these factors a difference, and its response to the inputs, must both shrink to count as needless."""
_UNWARRANTED_WEIGHT = 100.0
"""In the choice of a site to blame, so that a narrow sum is named before the roundings that were meant."""


@inlined
def _roundoff(form: int) -> float:
    if form >= Format.F32:
        return _ROUNDOFF_F32 if form == Format.F32 else _ROUNDOFF_F64
    if form >= Format.F16:
        return _ROUNDOFF_F16 if form == Format.F16 else _ROUNDOFF_BF16
    return _ROUNDOFF_E4M3 if form == Format.E4M3 else _ROUNDOFF_E5M2


@inlined
def _draw(key: int, probe: int) -> float:
    """From -1 to 1, and always the same for one key."""
    bits = (key + probe * 0x632BE59BD9B4E019) * 0x2545F4914F6CDD1D
    mixed: int = (bits ^ shift_in_zeros(bits, 29)) * 0x5851F42D4C957F2D
    return (2 * _ROUNDOFF_F32) * real(mixed >> 40)  # type: ignore[no-any-return]


@inlined
def probe_input(node: Node, estimate: Estimate) -> None:
    """Move an element of an input by about float32's roundoff, in a way that depends only on its address."""
    if node.role == Role.INPUT and node.format >= FIRST_FLOAT:
        size = estimate.exact * _ROUNDOFF_F32
        for probe in range(PROBES):
            estimate.probes[probe] = size * _draw(node.address, probe)


@inlined
def _is_made_whole(form: int, value: float) -> bool:
    """Whether floats of this size are 1 apart. An inlined `exp` adds such a one to round to a whole number.

    The sum is an exact integer in disguise, and moving it by a roundoff would change the result by half.
    """
    return (
        form >= Format.F32
        and magnitude(value) * _roundoff(form) >= 0.5
        and magnitude(value) * _roundoff(form) < 1
    )


@inlined
def forget_rounding(estimate: Estimate, node: Node) -> None:
    """For a float that is pinned to its recorded value. Its error stays in all that is made of it."""
    estimate.kept = estimate.drift if estimate.drift > estimate.kept else estimate.kept
    estimate.roundings = 0
    estimate.narrow_bound = 0.0
    estimate.truncated = 0.0
    estimate.blame = 0.0
    for source in range(SOURCES):
        estimate.variances[source] = 0.0
    size = 0.0 if _is_made_whole(node.format, estimate.exact) else estimate.exact * _ROUNDOFF_F32
    for probe in range(PROBES):
        estimate.probes[probe] = size * _draw(node.bits, probe)


@inlined
def _is_inexact_constant(g: Graph, node: Node, operand: Operand, value: float) -> bool:
    """One such as `0.1f` uses up its digits. A float constant in a float64 step is the kernel's own fault."""
    maker = g.makers[operand.reference >> 3]
    if operand.format < FIRST_FLOAT or (node.format == Format.F64 and operand.format != Format.F64):
        return False
    if maker and g.nodes[maker].role not in (Role.CONSTANT, Role.PARAMETER):
        return False
    last_digits = 3 if operand.size < 4 else 0x7FFF if operand.size == 4 and magnitude(value) < 1 else 0xFF
    return operand.bits & last_digits != 0 and not _is_made_whole(operand.format, value)


@inlined
def _is_from_library(g: Graph, meaning: Meaning, operand: Operand) -> bool:
    """Whether a float is put together as inlined functions do it: from bits, or from a sign and a limit.

    So `tanhf` gives exactly 1 from some point on, which is as far from the truth as a rounded value is.
    """
    maker = g.nodes[g.makers[operand.reference >> 3]]
    is_from_bits = maker.format < FIRST_FLOAT and maker.operand_count > 0 and maker.role <= Role.MIXED
    return operand.format >= Format.F32 and (is_from_bits or meaning.rule == _COPYSIGN)


@inlined
def _uncertainty(constant: Operand) -> float:
    """As a share of it. One that is folded from a difference, as `1 - 0.999f` is, ends in lost digits."""
    lost: float = real(max((constant.bits & -constant.bits) // 8, 1))
    return (
        lost * _ROUNDOFF_F32 if constant.format == Format.F32 else _roundoff(min(constant.format, Format.F32))
    )


@inlined
def _jumps(rule: int) -> bool:
    return rule in (_RINT, _ROUND, _TRUNC, _FLOOR, _CEIL)


@native
def _slope(g: Graph, meaning: Meaning, count: int, position: int, recorded: float, exact: float) -> float:
    """How far the result moves for each unit that an operand does. `g.values` holds the exact operands."""
    rule = meaning.rule
    if not meaning.clamp:
        if rule in (_ADD, SAME) or (rule == _FMA and position == 2):
            return 1.0
        if rule == _SUB:
            return -1.0 if position else 1.0
        if rule in (_MUL, _FMA):
            # A factor that is exactly 0 may not have been so as recorded, as in the variance of a constant.
            other = g.values[1 - position]
            return (
                other
                if magnitude(other) * 2 >= magnitude(g.factors[1 - position])
                else g.factors[1 - position]
            )
        if rule == MATRIX_PRODUCT:
            return g.values[position + 1 if position & 1 else position - 1] if position else 1.0
    if _jumps(rule):
        return 0.0
    # The secant towards the recorded operand also sees a kink between the two, as that of a maximum.
    value = g.values[position]
    step = recorded - value
    if magnitude(step) < magnitude(value) * _LEAST_STEP:
        step = value * _LEAST_STEP
    g.values[position] = value + step
    slope = (applied(rule, meaning.clamp, g.values, count) - exact) / step
    g.values[position] = value
    return slope if magnitude(slope) < 1e300 else 0.0


@native
def weigh_operand(
    g: Graph, node: Node, estimate: Estimate, position: int, given: Estimate, recorded: float, exact: float
) -> None:
    """Add what one operand brings. `given` is its maker's estimate, or node 0's if it stands for no float."""
    operand = g.operands[node.first_operand + position]
    meaning = g.meanings[node.site]
    is_from_library = _is_from_library(g, meaning, operand)
    is_constant = is_from_library or _is_inexact_constant(g, node, operand, recorded)
    if not (is_constant or given.error > 0 or given.blame > 0 or given.probes[0] != 0):
        return
    slope = _slope(g, meaning, node.operand_count, position, recorded, exact)
    for probe in range(PROBES):
        shift = given.probes[probe]
        if is_constant:
            share = _ROUNDOFF_F32 if is_from_library else _uncertainty(operand)
            shift += recorded * share * _draw(operand.bits, probe)
        estimate.probes[probe] += slope * shift
        g.probe_squares += slope * shift * slope * shift
    if not (
        given.error > 0
        or given.blame > 0
        or given.variances[Source.SINGLE] + given.variances[Source.DOUBLE] > 0
    ):
        return
    g.rounded_operands += 1
    estimate.roundings = max(estimate.roundings, given.roundings)
    for source in range(SOURCES):
        estimate.variances[source] += slope * slope * given.variances[source]
    estimate.narrow_bound += magnitude(slope) * given.narrow_bound
    estimate.truncated += magnitude(slope) * given.truncated
    if given.blame > 0:
        _blame(g, estimate, given.blamed_site, slope * slope * given.blame)
    is_term = meaning.rule in (_ADD, _SUB, _MUL, _FMA, SAME, _NEG) or (
        meaning.rule == MATRIX_PRODUCT and not position
    )
    maker = g.nodes[g.makers[operand.reference >> 3]]
    if g.meanings[maker.site].launch != meaning.launch:
        # What one launch hands to the next has the type of an array. It is no accumulator, and may underflow.
        if maker.format == Format.F16 and magnitude(given.exact) * _ROUNDOFF_F16 <= _LEAST_ROUNDING_F16:
            bound = magnitude(slope) * _UNDERFLOW_F16
            estimate.variances[Source.NARROW] += bound * bound / 4
            estimate.narrow_bound += bound
    elif is_term:
        estimate.narrow_sums = max(estimate.narrow_sums, given.narrow_sums)
        estimate.holds_sum |= given.holds_sum


@inlined
def _blame(g: Graph, estimate: Estimate, site: int, variance: float) -> None:
    """Keep the line that has brought most. What one line brings by several ways adds up."""
    if estimate.blame > 0 and g.meanings[estimate.blamed_site].line == g.meanings[site].line:
        estimate.blame += variance
    elif variance > estimate.blame:
        estimate.blame = variance
        estimate.blamed_site = site


@native
def weigh_result(g: Graph, node: Node, estimate: Estimate, first: float, recorded: float) -> None:
    """Add the node's own rounding, once its operands are weighed. `first` is the first one, as recorded."""
    meaning = g.meanings[node.site]
    rule = meaning.rule
    estimate.is_tipped |= _jumps(rule) and estimate.error > 0
    estimate.holds_sum |= rule in (_ADD, _SUB, _FMA, MATRIX_PRODUCT)
    if rule in (_ADD, _SUB, _FMA) and g.rounded_operands > 1:
        _note_cancellation(g, node, estimate)
    is_exact = estimate.error == 0 and not g.rounded_operands
    if is_exact or _jumps(rule) or rule in (_NEG, _ABS, _MIN, _MAX) or (rule == SAME and first == recorded):
        return
    estimate.roundings += 1
    error = magnitude(estimate.exact) * _roundoff(node.format)
    if meaning.accuracy == Accuracy.ELEVEN_BITS and node.format == Format.F32:
        _add_narrow(g, node, estimate, magnitude(estimate.exact) * _ROUNDOFF_F16)
    elif node.format < Format.F32:
        # Below its smallest normal number, float16 loses digits. Losing them all is no longer rounding.
        least = _UNDERFLOW_F16 if node.format == Format.F16 and error > _LEAST_ROUNDING_F16 else 0.0
        _add_narrow(g, node, estimate, error if error > least else least)
    else:
        source = Source.SINGLE if node.format == Format.F32 else Source.DOUBLE
        deviation = error * (2.0 if meaning.accuracy == Accuracy.APPROXIMATE else 0.5)
        estimate.variances[source] += deviation * deviation
    if rule == MATRIX_PRODUCT and node.format != Format.F64:
        _weigh_matrix_product(g, node, estimate, meaning)


@inlined
def _add_narrow(g: Graph, node: Node, estimate: Estimate, bound: float) -> None:
    source: int = Source.NARROW
    if estimate.holds_sum:
        estimate.holds_sum = False
        estimate.narrow_sums = min(estimate.narrow_sums, LONG_SUM) + 1
        source += (estimate.narrow_sums > SHORT_SUM) + (estimate.narrow_sums > LONG_SUM)
    estimate.variances[source] += bound * bound / 4
    estimate.narrow_bound += 0.0 if source == Source.LONG_NARROW_SUM else bound
    _blame(
        g, estimate, node.site, bound * bound / 4 * (1.0 if source == Source.NARROW else _UNWARRANTED_WEIGHT)
    )


@native
def _weigh_matrix_product(g: Graph, node: Node, estimate: Estimate, meaning: Meaning) -> None:
    """A tensor core cuts each term towards zero. So far as they have one sign, their errors add up."""
    squares = 0.0
    total = 0.0
    signed = 0.0
    for term in range(node.operand_count // 2):
        product = g.values[2 * term + 1] * g.values[2 * term + 2]
        squares += product * product
        total += magnitude(product)
        signed += product
    unit = last_place(g, node)
    most = unit * real(node.operand_count // 2)
    most = most if most < total else total
    lean = signed / total if total > 0 else 0.0
    drift = most / 2 * lean * lean
    variance = (most + unit) * unit / 3
    estimate.truncated += (magnitude(g.values[0]) + total) * _ROUNDOFF_F32
    if meaning.accuracy == Accuracy.SHORT_SUM:
        # The drift adds to the deviation and not to its square. Six deviations then hold it twice.
        deviation = square_root(estimate.variances[Source.NARROW])
        variance += drift / 3 * (2 * deviation + drift / 3)
        _add_narrow_product(g, node, estimate, variance, most + 2 * unit)
        return
    estimate.truncated += drift
    estimate.variances[Source.SINGLE] += variance
    if meaning.accuracy == Accuracy.TF32_PRODUCT:
        _add_narrow_product(
            g, node, estimate, squares * 2 * _ROUNDOFF_F16 * _ROUNDOFF_F16, total * 4 * _ROUNDOFF_F16
        )


@inlined
def _add_narrow_product(g: Graph, node: Node, estimate: Estimate, variance: float, bound: float) -> None:
    estimate.variances[Source.NARROW] += variance
    estimate.narrow_bound += bound
    _blame(g, estimate, node.site, variance)


@native
def _note_cancellation(g: Graph, node: Node, estimate: Estimate) -> None:
    """A difference of two rounded values is needless if they are nearly the same function of the inputs.

    That is so for the mean of the squares and the square of the mean. Where two unrelated values happen to
    be close, the result responds to the inputs as strongly as they do, and no formula could do better.
    """
    response = 0.0
    for probe in range(PROBES):
        response += estimate.probes[probe] * estimate.probes[probe]
    term = magnitude(g.values[node.operand_count - 1])
    if (
        magnitude(estimate.exact) * _VALUE_CANCELS < term
        and response * _PROBES_CANCEL * _PROBES_CANCEL < g.probe_squares
    ):
        variance = 0.0
        for source in range(Source.CANCELLED):
            variance += estimate.variances[source]
        estimate.variances[Source.CANCELLED] = variance
        if estimate.exact != 0:
            _blame(g, estimate, node.site, variance * _UNWARRANTED_WEIGHT)
