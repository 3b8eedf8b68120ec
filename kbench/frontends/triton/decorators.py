"""What `@triton.autotune` and `@triton.heuristics` say, and how they are put around a kernel again.

Each run gets decorators of its own, so the user's autotuner never learns a choice that nothing timed.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kbench.core.errors import Error

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True, slots=True)
class Heuristics:
    values: Mapping[str, Callable[[dict[str, Any]], Any]]


@dataclass(frozen=True, slots=True)
class Autotune:
    configs: Sequence[Any]
    reset_to_zero: Sequence[str]
    pre_hook: Callable[..., Any] | None
    early_config_prune: Callable[..., Any] | None
    perf_model: Callable[..., Any] | None
    top_k: float


Decorators: TypeAlias = tuple[Heuristics | Autotune, ...]
"""From the outermost inwards."""


def unwrap(kernel: Any) -> tuple[Any, Decorators]:
    """The jit function within `kernel`, and the decorators around it."""
    found: list[Heuristics | Autotune] = []
    layer = kernel
    while hasattr(layer, "fn") and not hasattr(layer, "params"):
        if hasattr(layer, "configs"):
            hook = layer.pre_hook if layer.user_defined_pre_hook else None
            pruning = layer.early_config_prune, layer.perf_model, layer.configs_top_k
            found.append(Autotune(tuple(layer.configs), tuple(layer.reset_to_zero), hook, *pruning))
        elif hasattr(layer, "values"):
            found.append(Heuristics(dict(layer.values)))
        layer = layer.fn
    if not hasattr(layer, "params"):
        raise Error(
            f"kb.from_triton needs a function decorated with @triton.jit, not {type(kernel).__name__}. "
            "If it is one, unset TRITON_INTERPRET."
        )
    return layer, tuple(found)


def config_values(config: Any) -> dict[str, Any]:
    options = {name: getattr(config, name) for name in _CONFIG_OPTIONS}
    if options["num_ctas"] == 1:
        del options["num_ctas"]
    return {**config.kwargs, **{name: value for name, value in options.items() if value is not None}}


def first_values(decorators: Decorators) -> dict[str, Any]:
    """Those of the first configuration. Pruning needs the arguments, so a run may take another."""
    firsts = (each.configs[0] for each in decorators if isinstance(each, Autotune))
    return {name: value for config in firsts for name, value in config_values(config).items()}


def tuned_names(decorators: Decorators) -> set[str]:
    configs = (config for each in decorators if isinstance(each, Autotune) for config in each.configs)
    return {name for config in configs for name in config.all_kwargs()}


def supplied_names(decorators: Decorators) -> set[str]:
    """The parameters and options that the decorators give values to."""
    computed = (name for each in decorators if isinstance(each, Heuristics) for name in each.values)
    return {*computed, *tuned_names(decorators)}


class Decorated:
    """Triton's own decorators around `innermost`, with `defines` in place of the values that they give.

    The autotuner takes the configuration at `position` among those that its pruning leaves.
    """

    def __init__(
        self, innermost: Any, decorators: Decorators, defines: Mapping[str, Any], position: int
    ) -> None:
        import triton

        self.candidates = 1
        self._position = position
        self._overrides = {name: defines[name] for name in defines.keys() & tuned_names(decorators)}
        self._tuners: list[Any] = []
        defaults = {each.name: each.default for each in unwrap(innermost)[0].params if each.has_default}
        known = defaults | self._overrides
        layer = innermost
        for each in reversed(decorators):
            if isinstance(each, Autotune):
                layer = self._tuner(layer, each)
                self._tuners.append(layer)
            else:
                kept = {
                    name: _with_fallback(rule, known)
                    for name, rule in each.values.items()
                    if name not in defines
                }
                layer = triton.heuristics(kept)(layer)
        self.run = layer.run

    @property
    def chosen(self) -> dict[str, Any]:
        """The values of the configuration that ran."""
        return {
            name: value for each in self._tuners for name, value in config_values(each.best_config).items()
        }

    def _tuner(self, layer: Any, given: Autotune) -> Any:
        import triton

        def make(configs: list[Any], **options: Any) -> Any:
            # All configurations take equally long, so the first one wins.
            made = triton.autotune(configs, [], do_bench=lambda call, quantiles: [1.0] * 3, **options)(layer)
            made.cache_results = False
            return made

        def prune(keywords: dict[str, Any]) -> list[Any]:
            pruning = {"perf_model": given.perf_model, "top_k": given.top_k}
            pruner = make(
                list(map(_copied, given.configs)),
                prune_configs_by=pruning
                | {"early_config_prune": _given_everything(given.early_config_prune)},
            )
            pruner.nargs = tuner.nargs
            if not (left := list(pruner.prune_configs(keywords))):
                raise Error(f"Pruning leaves {tuner.base_fn.__name__} no configuration for these arguments.")
            # Defines that spell out another configuration select it, and so get its pre_hook.
            wanted = self._overridden(left[0]).kwargs
            left.sort(key=lambda config: config.kwargs != wanted)
            self.candidates = len(left)
            return list(map(self._overridden, left[self._position :] + left[: self._position]))

        configs = list(map(self._overridden, given.configs))
        tuner = make(configs, reset_to_zero=given.reset_to_zero, pre_hook=given.pre_hook)
        tuner.prune_configs = prune
        return tuner

    def _overridden(self, config: Any) -> Any:
        changed = _copied(config)
        for name, value in self._overrides.items():
            (vars(changed) if name in _CONFIG_OPTIONS else changed.kwargs)[name] = value
        return changed


def _with_fallback(rule: Callable[[dict[str, Any]], Any], known: Mapping[str, Any]) -> Callable[..., Any]:
    """Triton shows a heuristic only what its caller passed, and a call of `kb.run` may leave more unsaid."""

    class Passed(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            return known[name]

    return lambda passed: rule(Passed(passed))


def _copied(config: Any) -> Any:
    duplicate = copy.copy(config)
    duplicate.kwargs = dict(config.kwargs)
    return duplicate


def _given_everything(prune: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """Triton passes positional arguments in a dict and the others as keywords. `kb.run` has no such split."""
    if prune is None:
        return None
    return lambda configs, named, /, **keywords: prune(configs, named | keywords, **named, **keywords)
