"""When the emulator's result counts as the GPU's: to the bit, but for what the ISA leaves open."""

import math

import ml_dtypes
import numpy as np

from tests.emulator.isa.samples import FLOATS, width

# The ISA's bounds on the approximate instructions, as (units in the last place, relative, absolute).
_BOUNDS = {
    "rcp.f32": (1, 0, 0),
    "div.f32": (2, 0, 0),
    "sqrt.f32": (0, 2**-23, 0),
    "rsqrt.f32": (0, 2**-22.9, 0),
    "ex2.f32": (2, 0, 0),
    "ex2.f16": (0, 2**-9.9, 0),
    "ex2.bf16": (0, 2**-7, 0),
    "lg2.f32": (0, 2**-22, 0),
    "sin.f32": (0, 0, 2**-20.5),
    "cos.f32": (0, 0, 2**-20.5),
    "tanh.f32": (0, 2**-11, 0),
    "tanh.f16": (0, 0, 2**-10.987),
    "tanh.bf16": (0, 0, 2**-8),
    "rsqrt.f64": (1, 0, 0),  # The ISA gives none for this one.
    # These two give only the upper word.
    "rcp.ftz.f64": (2**32, 0, 0),
    "rsqrt.ftz.f64": (2**32, 0, 0),
}


def numbers(words, kind):
    """As float64, with a last axis for the numbers packed in each word."""
    name = kind.partition(":")[0].partition("x")[0]
    packed = np.ascontiguousarray(words.astype(f"<u{width(kind) // 8}")[..., None])
    return packed.view(FLOATS[name]).astype(np.float64)


@np.errstate(all="ignore")
def disagreements(case, operands, ours, theirs):
    """Which of the results differ by more than they may."""
    differs, kind = ours != theirs, case.results[0]
    is_approximate = ".approx" in case.name or ".full" in case.name
    if not (is_approximate or kind.startswith("f64")):
        return differs
    got, wanted = numbers(ours, kind), numbers(theirs, kind)
    # Which NaN an f64 operation passes on is the one thing about it that we leave to the CPU.
    agrees = np.isnan(got) & np.isnan(wanted) & kind.startswith("f64")
    if is_approximate:
        agrees |= _approximates(case, numbers(operands[0], case.sources[0]), got, wanted)
    return differs & ~agrees.all(-1)


def _spacing(name, x):
    limits = ml_dtypes.finfo(FLOATS[name])
    return 2.0 ** (np.floor(np.log2(np.maximum(abs(x), float(limits.smallest_normal)))) - limits.nmant)


def _approximates(case, x, got, wanted):
    function, name = case.name.partition(".")[0], case.results[0].removesuffix("x2")
    places, relative, absolute = _BOUNDS[f"{function}{'.ftz' * ('.ftz.f64' in case.name)}.{name}"]
    if function == "lg2":
        absolute = np.where((x > 0.5) & (x < 2), 2**-22, 0)
    if function in ("sin", "cos"):
        absolute = np.select([abs(x) <= 2 * math.pi, abs(x) <= 100 * math.pi], [absolute, 2**-14.7], 2)
    # The bounds are on the distance from the true value, which the emulator has to round as well.
    allowed = (places + 1) * _spacing(name, wanted) + relative * abs(wanted) + absolute
    both_nan = np.isnan(got) & np.isnan(wanted)
    return both_nan | (got == wanted) | np.isfinite(wanted) & (abs(got - wanted) <= allowed)
