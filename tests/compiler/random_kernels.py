"""Draws a NumPy function, awkward inputs and a schedule from a seed, and holds the kernel to NumPy.

To try many: python -m tests.compiler.random_kernels FIRST STOP [BACKEND]
"""

import ast
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import kbench as kb

EXTENTS = [
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    12,
    16,
    17,
    24,
    31,
    32,
    33,
    48,
    64,
    65,
    100,
    127,
    129,
    256,
    257,
    1001,
    4099,
]
FLOATS = ["float32"] * 5 + ["float16", "float16", ml_dtypes.bfloat16, "float64"]
WHOLE = ["int32", "int32", "int64", "int8", "uint8", "int16", "uint32", "bool"]
LONG_EXTENTS = [2, 3, 1030, 33_000, 70_001, 131_072]

# Rounding must not flip a decision, so only arguments are compared, and only smooth functions get floats.
SMOOTH = [
    "np.tanh({})",
    "np.abs({})",
    "np.exp(-np.abs({}))",
    "np.sqrt(np.abs({}) + 1)",
    "np.clip({}, -1, 2)",
    "np.log1p(np.abs({}))",
    "-{}",
    "({}) * 0.5 + 1",
]
EXACT = ["({}) // 3", "({}) % 5", "np.abs({})", "({}) * 3 + 1", "~{}", "({}) >> 1", "np.clip({}, 1, 9)"]
BINARY = ["{} + {}", "{} * {}", "np.maximum({}, {})", "np.minimum({}, {})"]
ALONG_ROWS = [
    "{v} - {v}.max({axes}, keepdims=True)",
    "np.exp({v} - {v}.max({axes}, keepdims=True)) / np.exp({v} - {v}.max({axes}, keepdims=True))"
    ".sum({axes}, keepdims=True)",
    "({v} - {v}.mean({axes}, keepdims=True)) / np.sqrt({v}.var({axes}, keepdims=True) + 1)",
    "{v} / (np.abs({v}).sum({axes}, keepdims=True) + 1)",
]


@dataclass
class Case:
    text: str
    inputs: list
    attrs: dict

    def __str__(self):
        inputs = ", ".join(f"{np.asarray(x).dtype}{list(np.shape(x))}" for x in self.inputs)
        return f"{self.text}\n# on {inputs}\n# attrs={self.attrs}"

    @property
    def function(self):
        namespace = {"np": np, "__name__": "drawn"}
        exec(self.text, namespace)
        return namespace["drawn"]


class Drawing:
    """Writes a function a line at a time, running each line to learn its shape and type."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.whole = self.random.random() < 0.25
        # Now and then rows are too long to keep on chip, and long enough to be split by default.
        self.extents, self.most_elements = (LONG_EXTENTS, 400_000) if seed % 20 == 19 else (EXTENTS, 20_000)
        self.inputs, self.values, self.lines = {}, {}, []

    def extent(self, most):
        return (
            0
            if self.random.random() < 0.01
            else self.random.choice([n for n in self.extents if n <= most] or [1])
        )

    def argument(self, value):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = value
        return name

    def array(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.random.choice(WHOLE if self.whole else FLOATS))
        if dtype.kind in "biu":
            low, high = (0, 2) if dtype.kind == "b" else (0 if dtype.kind == "u" else -9, 10)
            return self.argument(self.rng.integers(low, high, shape).astype(dtype))
        return self.argument(self.rng.standard_normal(shape).astype(dtype))

    def first(self):
        shape = []
        for _ in range(self.random.choice([1, 2, 2, 2, 3, 3, 4])):
            shape.append(self.extent(self.most_elements // max(math.prod(shape), 1)))
        self.random.shuffle(shape)
        return self.array(shape)

    def step(self, v):
        value, pick = np.asarray(self.values[v]), self.random.choice
        kinds = [self.unary, self.binary, self.binary, self.masked]
        if value.ndim:
            kinds += [self.reduction] * 3 + [self.view, self.view, self.product, self.product, self.gather]
            kinds += [self.along_rows] * (0 if self.whole else 4) + [self.joined]
        text = pick(kinds)(v, value)
        try:
            with np.errstate(all="ignore"):
                result = eval(text, {"np": np}, self.values)
        except (
            ValueError,
            TypeError,
            IndexError,
        ):  # NumPy refuses it too, as it does the maximum of nothing.
            return v
        name = f"v{len(self.lines)}"
        self.values[name] = result
        self.lines.append(f"{name} = {text}")
        return name

    def unary(self, v, _):
        if not self.whole and self.random.random() < 0.2:
            return f"{v} * {self.argument(self.random.choice([0.75, np.float32(1.5), 2]))}"
        return self.random.choice(EXACT if self.whole else SMOOTH).format(v)

    def broadcastable(self, value):
        shape = [n if self.random.random() < 0.75 else 1 for n in value.shape]
        return shape[self.random.choice([0, 0, 1]) :]

    def binary(self, v, value):
        shape, dtype = self.broadcastable(value), self.random.choice([value.dtype, value.dtype, None])
        other = (
            f"{self.array(shape[::-1], dtype)}.T" if self.random.random() < 0.3 else self.array(shape, dtype)
        )
        earlier = [
            name for name, each in self.values.items() if np.shape(each) == value.shape and name[0] == "v"
        ]
        if earlier and self.random.random() < 0.3:
            other = self.random.choice(earlier)
        return self.random.choice(BINARY + ["{} // {}", "{} % {}"] * self.whole).format(v, other)

    def masked(self, v, value):
        return f"np.where({self.array(self.broadcastable(value))} > 0, {v}, 1)"

    def axes(self, value):
        count = self.random.choice([1, 1, 1, self.random.randint(1, value.ndim)])
        return tuple(self.random.sample(range(value.ndim), count)) if self.random.random() < 0.6 else -1

    def reduction(self, v, value):
        exact = ["any", "all", "argmax", "argmin"]
        op = self.random.choice(["sum", "sum", "max", "min", *(exact if self.whole else ["mean", "var"])])
        axes = self.random.choice([*range(value.ndim), None]) if op.startswith("arg") else self.axes(value)
        if op in ("mean", "var") and not value.size:
            op = "sum"
        return f"{v}.{op}({axes}, keepdims={self.random.random() < 0.3})"

    def along_rows(self, v, value):
        return self.random.choice(ALONG_ROWS).format(v=v, axes=self.axes(value)) if value.size else v

    def view(self, v, value):
        slices = [":", ":", "1:", ":-1", "::2", "::-1", "1:-1", "-1", "None, :"]
        return self.random.choice(
            [
                f"{v}.transpose({self.random.sample(range(value.ndim), value.ndim)})",
                f"{v}.reshape({value.shape[::-1]})",
                f"{v}.reshape({(value.size,)})",
                f"{v}[{', '.join(self.random.choice(slices) for _ in value.shape)}]",
                f"{v}[..., 1:] + {v}[..., :-1]",
            ]
        )

    def product(self, v, value):
        inner, columns = value.shape[-1], self.extent(min(200_000 // max(value.size, 1), 130))
        if value.size // max(inner, 1) * columns > self.most_elements:
            columns = 3
        shape = self.random.choice([(inner, columns), (*value.shape[:-2], inner, columns), (inner,)])
        if len(shape) == 2 and self.random.random() < 0.3:
            return f"{v} @ {self.array(shape[::-1], value.dtype)}.T"
        return f"{v} @ {self.array(shape, value.dtype)}"

    def gather(self, v, value):
        axis = self.random.randrange(value.ndim)
        if not (extent := value.shape[axis]):
            return v
        index = self.rng.integers(-extent, extent, self.extent(2 * extent)).astype(
            self.random.choice(["i4", "i8"])
        )
        return f"np.take({v}, {self.argument(index)}, {axis})"

    def joined(self, v, value):
        axis = self.random.randrange(value.ndim)
        forms = [f"np.concatenate([{v}, -{v}], {axis})", f"np.roll({v}, 2, {axis})", f"np.pad({v}, (1, 0))"]
        return self.random.choice(forms) if value.size < self.most_elements // 2 else v

    def attributes(self, rank):
        pick = self.random.choice
        choices = {
            "tile": lambda: tuple(pick([1, 2, 3, 4, 8, 16, 20, 32, 64, 100, 256]) for _ in range(rank)),
            "bind_thread": lambda: (
                pick([1, 2, 3, 8, 16, 24, 32, 64, 96, 100, 512]),
                pick([1, 1, 2, 3, 4, 8]),
                pick([1, 1, 1, 2]),
            ),
            "bind_block": lambda: (pick([1, 1, 2, 3, 7]), pick([1, 2, 5]), pick([1, 1, 2, 6])),
            "unroll": lambda: pick([1, 2, 3, 4, 8]),
            "vector": lambda: pick([1, 2, 4, 4, 8, 16]),
            "cache": lambda: pick(["registers", "shared", "none"]),
            "enable_akg_reduce_lib": lambda: self.random.random() < 0.6,
            "enable_atomic_add": lambda: True,
            "accumulate": lambda: "float64",
        }
        share = pick([0, 0.2, 0.4, 0.4, 0.7])
        return {name: choose() for name, choose in choices.items() if self.random.random() < share}


def draw(seed):
    drawing = Drawing(seed)
    value = drawing.first()
    rank = np.ndim(drawing.values[value])
    for _ in range(drawing.random.choice([1, 1, 2, 2, 3, 4, 5])):
        value = drawing.step(value)
    outputs = [value]
    if drawing.random.random() < 0.25:
        outputs.append(
            drawing.random.choice(
                [name for name in drawing.values if np.ndim(drawing.values[name])] or [value]
            )
        )
    lines = [f"def drawn({', '.join(drawing.inputs)}):", *drawing.lines, f"return {', '.join(outputs)}"]
    return Case("\n    ".join(lines), list(drawing.inputs.values()), drawing.attributes(rank))


def cure_of(error):
    """The attributes that a ScheduleError suggests."""
    return ast.literal_eval(str(error).rpartition("Try attrs=")[2].removesuffix("."))


def build_with_cures(function, inputs, attrs):
    """The kernel, and how many refusals it took. No cure may lead back to the same refusal."""
    refusals = []
    while True:
        try:
            return kb.build(function, *inputs, attrs=attrs), len(refusals)
        except kb.ScheduleError as error:
            assert str(error) not in refusals, f"The cure does not work: {error}"
            refusals.append(str(error))
            attrs = attrs | cure_of(error)


def check(seed, backend="emulator"):
    case = draw(seed)
    try:
        kernel, refusals = build_with_cures(case.function, case.inputs, case.attrs)
        run = kb.run(kernel, *case.inputs, backend=backend)
        run.assert_ok()
        with np.errstate(all="ignore"):
            natural = case.function(*case.inputs)
        for output, expected in zip(
            run.outputs, natural if isinstance(natural, tuple) else [natural], strict=True
        ):
            assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{case}")
        raise
    return refusals


if __name__ == "__main__":
    tally = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            tally["right after a cure" if check(seed, *sys.argv[3:]) else "right"] += 1
        except Exception as error:
            tally["WRONG"] += 1
            print(
                f"{type(error).__name__}: {str(error)[:500]}",
                *getattr(error, "__notes__", ()),
                "",
                sep="\n",
                flush=True,
            )
    print(dict(tally))
