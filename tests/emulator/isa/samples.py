"""Operands for the cases: edge values and random ones, the same on every machine and in every NumPy."""

import hashlib
import math

import ml_dtypes
import numpy as np

FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}

_COUNTS = (*range(35), 47, 48, 63, 64, 65, 127, 255, 256, 257, 264, 1 << 31, -1, -2, -5, -31, -32)
# Which two of four places a sparse matrix fills. A tf32 number takes two places.
_PLACES = {
    "ordered": (4, 8, 9, 12, 13, 14),
    "unordered": (1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14),
    "paired": (4, 14),
}
_NUMBERS = (
    0.25,
    0.5,
    1,
    1.5,
    2,
    2.5,
    3,
    math.pi,
    127.5,
    128,
    255.5,
    448,
    464,
    32767.5,
    65519,
    65520,
    65535.5,
)


def width(kind):
    """In bits. A kind is a PTX type, perhaps packed (`f16x2`) or with a range (`f16:whole`)."""
    name, _, count = kind.partition(":")[0].partition("x")
    if name in FLOATS:
        return 8 * np.dtype(FLOATS[name]).itemsize * int(count or 1)
    return 1 if name == "pred" else int(name[1:]) * int(count or 1)


@np.errstate(all="ignore")
def samples(kind, seed, count):
    """Bit patterns, as uint64. Asking for more leaves the first ones as they were."""
    packed, _, spread = kind.partition(":")
    name, _, parts = packed.partition("x")
    words = np.zeros(count, np.uint64)
    for part in range(int(parts or 1)):
        noise = hashlib.shake_128(f"{name} {seed} {part}".encode()).digest(24 * count)
        choice, first, second = np.frombuffer(noise, "<u8").reshape(count, 3).T
        drawn = (_floats if name in FLOATS else _integers)(name, spread, choice, first, second)
        if not spread:
            edges = _float_edges(name) if name in FLOATS else _integer_edges(width(name))
            drawn = np.where(choice % 16 < 7, edges[first % len(edges)], drawn)
            if seed == part == 0:
                drawn[: len(edges)] = edges[:count]
        words |= (drawn & (1 << width(name)) - 1) << part * width(name)
    return words


def _words(numbers):
    return np.array([number % (1 << 64) for number in numbers], np.uint64)


def _integer_edges(bits):
    powers = [1 << n for n in (0, 1, 7, 8, 15, 16, 23, 24, 31, 32, 53, 63) if n < bits]
    return _words(
        dict.fromkeys(sign * power + step for power in powers for sign in (1, -1) for step in (-1, 0, 1))
    )


def _integers(name, spread, choice, first, second):
    if spread == "count":
        return _words(_COUNTS)[first % len(_COUNTS)]
    if spread in _PLACES:
        return _words(_PLACES[spread])[first % len(_PLACES[spread])]
    if spread.isdigit():
        return first % int(spread)
    shortened = (first.view(np.int64) >> (second % 64).astype(np.int64)).view(np.uint64)
    return first if spread == "any" else np.where(choice % 16 < 11, first, shortened)


def _bits(numbers, name):
    return np.asarray(numbers, np.float64).astype(FLOATS[name]).view(f"u{width(name) // 8}").astype(np.uint64)


def _float_edges(name):
    limits, sign = ml_dtypes.finfo(FLOATS[name]), 1 << width(name) - 1
    powers = [2.0**n for n in (-150, -127, -126, -25, -24, -14, -10, 31, 32, 63, 64, 127, 128)]
    sizes = [0, 1, sign - 1, *_bits([math.inf, math.nan, *_NUMBERS, *powers], name).tolist()]
    for centre in _bits([limits.smallest_normal, 1, limits.max], name).tolist():
        sizes += [centre - 1, centre, centre + 1]
    return _words(size & sign - 1 | negative for size in dict.fromkeys(sizes) for negative in (0, sign))


def _floats(name, spread, choice, first, second):
    unit = first.view(np.int64) / 2.0**63
    if spread in ("one", "tiny"):
        centre = 1 if spread == "one" else ml_dtypes.finfo(FLOATS[name]).smallest_normal
        return _bits([centre], name) + first % 9 - 4
    if spread == "underflow":
        return _bits(2.0**-126 * (1 + np.rint(unit * 8) * 2.0**-26), name)
    if spread.startswith("2^"):
        # Sizes that fall away from this one, among zeros of both signs.
        return _bits(np.ldexp(unit, int(spread[2:]) - (second % 10).astype(int)) * (choice % 3 > 0), name)
    if spread == "spiked":
        edges = _float_edges(name)
        return np.where(choice % 8 == 0, edges[second % len(edges)], _bits(np.rint(unit * 2) / 2, name))
    if spread:
        return _bits(np.rint(3 * unit) if spread == "whole" else unit, name)
    scaled = _bits(
        np.ldexp(
            unit, np.where(choice % 16 < 12, second % 8, second % 64).astype(int) - (choice % 16 > 13) * 40
        ),
        name,
    )
    # Trailing zeros make the ties and exact results that tell rounding modes apart.
    zeros = (second >> 8) % (ml_dtypes.finfo(FLOATS[name]).nmant + 1) * (second >> 16 & 1)
    return np.where(choice % 16 < 9, first, scaled) >> zeros << zeros
