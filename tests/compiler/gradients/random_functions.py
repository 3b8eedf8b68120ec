"""Random small functions. `python -m tests.compiler.gradients.random_functions 0 200` checks more."""

import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import kbench as kb

ROWS, COLUMNS = 3, 4
UNARY = [
    "np.sin({})",
    "np.tanh({})",
    "np.arctan({})",
    "abs({})",
    "np.sqrt(1 + ({}) ** 2)",
    "np.exp(np.cos({}))",
    "(-{})",
    "np.maximum({}, 0.1)",
]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + np.sin({})))", "np.minimum({}, {})"]
ON_ARRAYS = [
    "({} - {}.sum(0))",
    "({} * {}.mean(1, keepdims=True))",
    "({} + {}.max(-1, keepdims=True))",
    "({} + np.cos({}).prod(0))",
    "({}[::-1] * {})",
    "({}[picks] + {})",
    "({}[:, 1:2] * {}[0])",
    "({} @ {}.T @ b / 8)",
    "np.where(a > 0.2, {}, {})",
    "np.concatenate([{}[:, 1:], {}[:, :1]], 1)",
    "({}.T.reshape(3, 4) + np.roll({}, 1, 0))",
    "({} * w + {}.std(0))",
]
HEAD = """import numpy as np
import kbench as kb

def leaky(value, slope):
    if value > 0:
        return value
    for step in range(3):
        if value > -0.4 * step:
            return value * slope
        slope = slope * 0.5
    return np.sin(value)
"""


def traced_text(chance):
    names, lines = ["a", "b"], []
    for number in range(chance.randint(2, 5)):
        form = chance.choice(chance.choice([UNARY, BINARY, ON_ARRAYS, ON_ARRAYS]))
        lines.append(f"    t{number} = {form.format(names[-1], chance.choice(names))}")
        names.append(f"t{number}")
    result = chance.choice(["{}", "{}.sum()", "{}.sum(1), {}"]).format(names[-1], chance.choice(names))
    return "\n".join(["def function(a, b, w, picks):", *lines, f"    return {result}"])


class LoopWriter:
    """Statements over the variables `s` and `t`, within a parallel loop over `i`."""

    def __init__(self, chance):
        self.chance, self.arrays, self.shared, self.loops = chance, ["a", "b"], [], 0

    def value(self, columns, depth=2):
        pick = self.chance.choice
        if depth and self.chance.random() < 0.7:
            form = pick(
                UNARY + BINARY * 2 + ["max({}, {})", "leaky({}, w[1])", "({} if a[i, 2] > 0 else {})"]
            )
            return form.format(self.value(columns, depth - 1), self.value(columns, depth - 1))
        row, column = pick(["i", "i", "i - 1", "picks[i]", "0"]), pick(columns)
        return pick(["s", "t", f"{pick(self.arrays)}[{row}, {column}]", f"w[{column}]", "0.5", *self.shared])

    def block(self, target, columns, depth, leave=()):
        lines = []
        for _ in range(self.chance.randint(1, 3)):
            lines += self.statement(target, columns, depth, leave)
        return ["    " + line for line in lines]

    def statement(self, target, columns, depth, leave):
        pick, value = self.chance.choice, self.value(columns)
        kind = pick(["scalar", "scalar", "store", *["if", "for", "for", "while"] * (depth > 0), *leave])
        test = f"{pick('ab')}[i, {pick(columns)}] > {pick([-0.5, 0.3])}"
        if kind == "scalar":
            return [
                pick(["{0} += {1}", "{0} = np.sin({1})", "{0} *= np.cos({1})", "{0} -= {1}"]).format(
                    pick("st"), f"np.tanh({value})"
                )
            ]
        if kind == "store":
            return [f"{target[0]}[{pick(target[1])}, {pick(columns)}] {pick(target[2])} {value}"]
        if kind in leave:
            return [f"if {test}:", f"    {kind}"]
        if kind == "if":
            arms = [self.block(target, columns, depth - 1, leave) for _ in range(2)]
            return [f"if {test}:", *arms[0], *pick([[], ["else:", *arms[1]]])]
        self.loops += 1
        index = f"j{self.loops}"
        body = self.block(target, [index, *columns], depth - 1, ["break", "continue"])
        if kind == "while":
            return [
                f"{index} = -1",
                f"while {index} < {pick(['2', 'picks[i]'])}:",
                f"    {index} += 1",
                *body,
            ]
        limits = pick(["4", "1, 4", "3, -1, -1", "0, 4, 2", "i + 1", "picks[i]", "3, i, -2"])
        return [f"for {index} in range({limits}):", *body]


def loops_text(chance):
    writer, lines = LoopWriter(chance), []
    for number in range(chance.randint(1, 2)):
        name = f"y{number}"
        # Either each iteration owns a row, or all may add anywhere.
        target = chance.choice([(name, ["i"], ["=", "+="]), (name, ["i", "picks[i]", "1"], ["+=", "-="])])
        lines += [f"{name} = np.zeros_like(a)", f"sum{number} = w[0] * 0.5", "for i in range(3):"]
        lines += ["    s = a[i, 0]", "    t = b[i, 1]", *writer.block(target, ["0", "3"], 2, ["continue"])]
        lines += [f"    {name}[i, 1] += s * t", f"    sum{number} += np.sin(s)"]
        writer.arrays.append(name)
        writer.shared.append(f"sum{number}")
    lines.append(f"return {chance.choice([name, f'y0, sum{number}'])}")
    return "\n".join(["@kb.kernel", "def function(a, b, w, picks):", *("    " + line for line in lines)])


def check(seed, write, folder):
    """The function and its gradient must pass, and a gradient that is 1% too large must not."""
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    path = Path(folder) / f"{write.__name__}_{seed}.py"
    path.write_text(f"{HEAD}\n{write(chance)}\n")
    function = runpy.run_path(str(path))["function"]

    def normal(shape):
        return np.asarray(numbers.standard_normal(shape), np.float32)

    inputs = [
        normal((ROWS, COLUMNS)),
        normal((ROWS, COLUMNS)),
        normal(COLUMNS),
        numbers.integers(ROWS, size=ROWS),
    ]
    forward = kb.run(kb.build(function, *inputs), *inputs)
    assert forward.ok, f"{path.read_text()}\n{forward}"
    arguments = [*inputs, *(normal(output.shape) for output in forward.outputs)]
    run = kb.run(kb.build(kb.grad(function), *arguments), *arguments)
    assert run.ok, f"{path.read_text()}\n{run}"
    largest = max(np.abs(output).max() for output in run.outputs)
    if largest > 0.01 and not run.unchecked:
        assert any((np.abs(each.output) / 100 > each.allowed).any() for each in run.comparisons), (
            path.read_text()
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in range(int(sys.argv[1]), int(sys.argv[2])):
            check(each, traced_text, scratch)
            check(each, loops_text, scratch)
