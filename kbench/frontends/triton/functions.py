"""Questions about jit functions, and copies of them, that work alike in every version of Triton."""

import ast
import copy
import inspect
import linecache
from types import ModuleType
from typing import Any

_TEXT = "kbench_text"


def is_jit(value: Any) -> bool:
    """Whether Triton reads its source. Since 3.5 that holds for a `constexpr_function` too."""
    return any(base.__name__ in ("JITFunction", "JITCallable") for base in type(value).__mro__) and hasattr(
        value, "fn"
    )


def is_gluon(function: Any) -> bool:
    return any(base.__name__ == "GluonJITFunction" for base in type(function).__mro__)


def path_of(function: Any) -> str:
    return str(function.fn.__code__.co_filename)


def text_of(function: Any) -> str:
    """The whole file or cell that defines `function`."""
    return vars(function).get(_TEXT) or "".join(linecache.getlines(path_of(function)))


def keep_text(function: Any, text: str) -> None:
    """For a function that kbench made from `text`, which no file holds."""
    vars(function)[_TEXT] = text


def frozen(function: Any) -> Any:
    """A copy that keeps its text as it is now, though the file may change on disk."""
    duplicate = copy.copy(function)
    keep_text(duplicate, text_of(function))
    return duplicate


def texts_of(function: Any) -> dict[str, str]:
    """By path, the files of `function` and of the functions that it calls."""
    return {path_of(each): text_of(each) for each in reversed(reachable(function))}


def named_in(function: Any) -> dict[str, Any]:
    """The globals and closure variables that the source of `function` names."""
    scope = function.get_capture_scope()
    names = (node.id for node in ast.walk(ast.parse(function.src)) if isinstance(node, ast.Name))
    return {name: scope[name] for name in names if name in scope}


def reachable(function: Any) -> list[Any]:
    """`function`, then the jit functions outside Triton that it calls, directly or not."""
    found = [function]
    for caller in found:
        named = list(named_in(caller).values())
        modules = [each for each in named if isinstance(each, ModuleType)]
        members = {node.attr for node in ast.walk(ast.parse(caller.src)) if isinstance(node, ast.Attribute)}
        for each in (*named, *(vars(module).get(name) for module in modules for name in sorted(members))):
            is_own = is_jit(each) and not str(each.__module__).startswith("triton.")
            if is_own and not any(each is other for other in found):
                found.append(each)
    return found


def options_of(function: Any) -> dict[str, Any]:
    """What `triton.jit` was given for `function`."""
    from triton.runtime.jit import JITFunction

    if not isinstance(function, JITFunction):
        return {}
    names = list(inspect.signature(JITFunction).parameters)[1:]
    return {name: getattr(function, "_repr" if name == "repr" else name) for name in names}
