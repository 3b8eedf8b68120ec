"""What an op should give: its reference on float64 copies of its arguments, or fixed values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.capturing.checking.arrays import in_float64, library_of, on_host, with_values
from kbench.capturing.checking.calling import Invocation, gradients, results_in
from kbench.capturing.checking.performing import Performance, unrecorded, with_gradients
from kbench.capturing.options import Options
from kbench.core.comparison import Floats, widened
from kbench.core.errors import Error
from kbench.core.wording import counted

Values = dict[str, NDArray[Any]]

_STEP = 2.0**-12
"""Large enough to show in a reference that works in float32."""
_DRAWS = 4


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    op: Invocation
    users_parameters: Mapping[str, Any]
    """If the op is a module, the user's own, which a reference that is a plain function may refer to."""
    differentiated: Sequence[str]
    done: Performance
    options: Options

    @cached_property
    def values(self) -> Values:
        """By the names of the op's outputs. A gradient is missing if the reference has no such tensor."""
        return self._evaluate(in_float64)

    def with_inputs(self, changed: Mapping[str, NDArray[Any]]) -> Values:
        """`values`, once some of the op's arrays or of the cotangents hold other values."""
        arrays = self.op.arrays() | {f"{name}.grad": each for name, each in self.done.cotangents.items()}
        new = {id(arrays[name]): values for name, values in changed.items()}

        def widen(array: Any) -> Any:
            wide = in_float64(array)
            return with_values(wide, new[id(array)]) if id(array) in new else wide

        return self._evaluate(widen)

    def sensitivity(self, name: str) -> Floats:
        """How far an output moves for each unit of random relative error in the inputs."""
        moves = [np.abs(widened(each[name]) - widened(self.values[name])) for each in self._disturbed]
        return np.asarray(np.sqrt(np.mean(np.square(moves), 0)) / _STEP)

    @cached_property
    def _disturbed(self) -> list[Values]:
        random = np.random.default_rng(0)
        widen = partial(in_float64, noise=lambda shape: 1 + _STEP * random.standard_normal(tuple(shape)))
        return [self._evaluate(widen) for _ in range(_DRAWS)]

    def _evaluate(self, widen: Callable[[Any], Any]) -> Values:
        with unrecorded(self.options), with_gradients(bool(self.differentiated)), np.errstate(all="ignore"):
            own = replace(self.op, function=self.function).with_arrays(widen)
            by = self._counterparts(own)
            try:
                results = matched(own.results(), self.done.returned, self.op.name, "The reference returned")
                found = self._gradients(results, by, widen) if self.differentiated else {}
            except Error:
                raise
            except Exception as error:
                raise Error(
                    f"The reference raised {type(error).__name__}: {error}. It got the arguments of "
                    f"{self.op.name}, with the floating arrays in float64."
                ) from error
            return {name: on_host(each) for name, each in (results | found).items()}

    def _counterparts(self, own: Invocation) -> dict[str, Any]:
        """The reference's tensor for each that is differentiated by. It may name its parameters otherwise."""
        arguments = dict(
            zip(
                self.op.arguments(), replace(own, function=self.op.function).arguments().values(), strict=True
            )
        )
        ours, theirs = self.op.parameters(), own.parameters()
        if own.module is None:
            theirs = dict(self.users_parameters)
        elif [each.shape for each in ours.values()] == [each.shape for each in theirs.values()]:
            theirs = theirs if ours.keys() == theirs.keys() else dict(zip(ours, theirs.values(), strict=True))
        found = theirs | arguments
        return {name: found[name].requires_grad_() for name in self.differentiated if name in found}

    def _gradients(
        self, results: Mapping[str, Any], by: Mapping[str, Any], widen: Callable[[Any], Any]
    ) -> dict[str, Any]:
        rooted = [
            name
            for name in self.done.cotangents
            if library_of(results[name]) == "torch" and results[name].requires_grad
        ]
        if not rooted:
            raise Error(
                "backward=True, but nothing that the reference returns requires a gradient. Write it with "
                "PyTorch's own ops, and without detach() or numpy()."
            )
        outputs = [results[name] for name in rooted]
        given = [widen(self.done.cotangents[name]).reshape(results[name].shape) for name in rooted]
        found = gradients(outputs, [each.to(output) for each, output in zip(given, outputs, strict=True)], by)
        is_unknown = {name for name in self.users_parameters if found.get(name) is None}
        return {
            f"{name}.grad": by[name].new_zeros(by[name].shape) if each is None else each
            for name, each in found.items()
            if name not in is_unknown
        }


def fixed_values(expected: Any, done: Performance, op: str) -> Values:
    """They are for what the op returns, and may go on to the gradients."""
    if isinstance(expected, list) and not any(map(library_of, results_in(expected).values())):
        expected = np.asarray(expected)
    given, names = results_in(expected), [each.view.name for each in done.outputs]
    wanted = names if len(given) > len(done.returned) else done.returned
    return {name: on_host(each) for name, each in matched(given, wanted, op, "expected= gives").items()}


def matched(given: dict[str, Any], names: Sequence[str], op: str, source: str) -> dict[str, Any]:
    """`given` under the names of the op's outputs: by key where they have the same, and else in order."""
    if given.keys() >= set(names):
        return {name: given[name] for name in names}
    if len(given) != len(names):
        raise Error(
            f"{source} {counted(len(given), 'array')}, but {op} has {counted(len(names), 'output')} "
            f"({', '.join(names)}). Give one for each, or wrap {op} in a function that returns fewer."
        )
    return dict(zip(names, given.values(), strict=True))
