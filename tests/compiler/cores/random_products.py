"""Seeded products and attentions, each with a shape, a layout and a schedule of its own."""

import random
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

import kbench as kb

DTYPES = (np.float16, ml_dtypes.bfloat16)


@dataclass
class Case:
    function: Any
    inputs: list
    attrs: dict

    def build(self):
        return kb.build(self.function, *self.inputs, attrs=self.attrs)

    def __str__(self):
        return (
            f"{self.function.__name__} {self.inputs[0].dtype} {[x.shape for x in self.inputs]} {self.attrs}"
        )


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _size(pick, most):
    return pick.choice(
        [pick.randint(16, most), pick.randint(2, most // 8) * 8, pick.randint(1, most // 64) * 64]
    )


def _arrays(seed, dtype, shapes):
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def _schedule(pick, warp_tile, teams, depth):
    block_tile = warp_tile[0] * teams[0], warp_tile[1] * teams[1], depth
    return {
        "block_tile": block_tile,
        "warp_tile": warp_tile,
        "stages": pick.randint(2, 4),
        "swizzle": pick.choice([0, 32, 64, 128, 128]),
        **pick.choice([{"split": pick.randint(2, 3)}, {"split": 1, "epilogue": "shared"}, {"split": 1}]),
    }


def product(seed, arch):
    pick = random.Random(f"product {seed} {arch}")
    rows, columns, depth = _size(pick, 160), _size(pick, 160), _size(pick, 200)
    turns = pick.random() < 0.4, pick.random() < 0.4
    batches = pick.choice([((), ()), ((), ()), ((2,), (2,)), ((3,), ()), ((2, 1), (2,))])
    before, after = pick.choice(["", "", "relu", "scale"]), pick.choice(["", "bias", "transpose"])

    def multiply(a, b, bias):
        a, b = (x.mT if turn else x for x, turn in zip((a, b), turns, strict=True))
        c = (np.maximum(a, 0) if before == "relu" else a) @ (b * bias if before == "scale" else b)
        return np.maximum(c + bias, 0) if after == "bias" else c.mT if after == "transpose" else c

    sides = (rows, depth), (depth, columns)
    shapes = [
        batch + side[:: -1 if turn else 1] for batch, side, turn in zip(batches, sides, turns, strict=True)
    ]
    dtype = pick.choice([*DTYPES, *DTYPES, np.float32])
    attrs = {"arch": arch, "tf32": dtype is np.float32}
    if pick.random() < 0.75:
        sizes = ([64, 128], [8, 24, 32, 64]) if arch == "sm_90" else ([16, 32, 48], [16, 32, 48])
        teams = pick.choice([(1, 1), (2, 1), (1, 2)])
        attrs |= _schedule(
            pick, tuple(map(pick.choice, sizes)), teams, pick.choice([16, 32, 48, 64]) // (1 + attrs["tf32"])
        )
    return Case(multiply, _arrays(seed, dtype, [*shapes, (columns,)]), attrs)


def attention(seed, arch):
    pick = random.Random(f"attention {seed} {arch}")
    queries = _size(pick, 160)
    keys, head = pick.choice([queries, max(queries, _size(pick, 200))]), pick.choice([16, 20, 32, 40, 64])
    width, batch = pick.choice([head, head, 24]), pick.choice([(), (2,)])
    mask = pick.choice(["", "causal", "added", "window", "bias"])

    def attend(q, k, v, bias):
        s = q @ k.mT * head**-0.5
        if mask == "causal":
            s = np.where(np.tri(queries, keys, keys - queries, dtype=bool), s, -np.inf)
        elif mask == "added":
            s = s + np.triu(np.full((queries, keys), -np.inf, s.dtype), 1)
        elif mask == "window":
            i, j = np.zeros_like(q, int, shape=(queries, 1)) + np.arange(queries)[:, None], np.arange(keys)
            s = np.where((j <= i) & (i - j < 40), s, -np.inf)
        elif mask == "bias":
            s = np.tanh(s) + bias
        return softmax(s.astype(np.result_type(q.dtype, "float32"))).astype(q.dtype) @ v

    shapes = [(*batch, queries, head), (*batch, keys, head), (*batch, keys, width), (queries, keys)]
    attrs = {"arch": arch}
    if pick.random() < 0.75:
        rows = 64 if arch == "sm_90" else pick.choice([16, 32])
        attrs |= _schedule(
            pick, (rows, pick.choice([16, 32, 64])), (pick.randint(1, 3), 1), pick.choice([16, 32, 48, 64])
        )
    return Case(attend, _arrays(seed, pick.choice(DTYPES), shapes), attrs)
