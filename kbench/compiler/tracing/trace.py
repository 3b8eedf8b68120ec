"""Runs a NumPy function on stand-ins, and collects what it did as a graph."""

import inspect
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import kbench.compiler.tracing.shorthands  # noqa: F401  (It completes the table of NumPy functions.)
from kbench.compiler.attributes import Options
from kbench.compiler.front_end import (
    Argument,
    Entry,
    FrontEnd,
    definition,
    function_code,
    function_name,
    python_listing,
)
from kbench.compiler.graph.nodes import Graph, Node
from kbench.compiler.graph.text import graph_listing
from kbench.compiler.rebinding import float_type, with_limits
from kbench.compiler.tracing.recorder import RECORDER, Recorder, is_library
from kbench.compiler.tracing.traced import Traced, last_node, node_of
from kbench.core.errors import Error
from kbench.core.findings import Origin
from kbench.core.python_files import file_name


def enter(function: Callable[..., Any], arguments: Sequence[Argument], options: Options) -> Entry:
    """Through the function's own front end, or else by tracing it."""
    bound = partial(function)
    if isinstance(bound.func, FrontEnd):
        return bound.func.enter(arguments, options, *bound.args, **bound.keywords)
    return trace(function, arguments, options)


def trace(function: Callable[..., Any], arguments: Sequence[Argument], options: Options) -> Entry:
    started = time.perf_counter()
    origin = definition(function)
    inputs = tuple(
        Node(
            "scalar" if each.by_value else "input",
            each.dtype,
            each.shape,
            (),
            at,
            name=each.name,
            origin=origin,
        )
        for at, each in enumerate(arguments)
    )
    recorder = Recorder(origin, last_node)
    if code := function_code(function):
        recorder.functions[code] = None
    token = RECORDER.set(recorder)
    try:
        stand_ins = [
            Traced(node, each.weak, is_array=not each.by_value)
            for node, each in zip(inputs, arguments, strict=True)
        ]
        outputs = _call(function, stand_ins, recorder)
    finally:
        RECORDER.reset(token)
    graph = Graph(function_name(function), inputs, outputs, options, tuple(recorder.hints))
    names = iter([recorder.names.get(node) for node in graph.nodes[len(inputs) :]])
    graph = graph.rewritten(lambda node: replace(node, name=next(names)))
    traced = graph_listing(graph).stage("trace", time.perf_counter() - started, "ir", graph)
    reference = with_limits(function, float_type(arguments))
    return Entry((python_listing(recorder.functions).stage("python", 0.0, "python"), traced), reference)


def _call(function: Callable[..., Any], stand_ins: list[Traced], recorder: Recorder) -> tuple[Node, ...]:
    recorder.caller = inspect.currentframe()
    try:
        result = function(*stand_ins)
    except Error:
        raise
    except Exception as error:
        if isinstance(error.__cause__, Error):  # NumPy wraps what a conversion to a number raises.
            raise error.__cause__ from None
        frames = [(f, line) for f, line in traceback.walk_tb(error.__traceback__) if not is_library(f)]
        place = (
            Origin(file_name(frames[-1][0].f_code.co_filename), frames[-1][1]) if frames else recorder.origin
        )
        raise Error(
            f"{place}: {type(error).__name__}: {str(error).strip().rstrip('.')}. "
            "The function must run in NumPy on arguments like the examples."
        ) from error
    recorder.look()
    results = result if isinstance(result, tuple | list) else [result]
    if not results or any(each is None or isinstance(each, dict | str | tuple | list) for each in results):
        raise Error(
            f"{definition(function)}: {function_name(function)} returned {result!r}. "
            "Return an array, or a flat tuple of arrays."
        )
    return tuple(map(node_of, results))
