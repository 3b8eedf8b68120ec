"""Triton's launches. Triton gets a driver of ours, and its launcher, decorators and hooks run as they are."""

from contextlib import ExitStack

from kbench.capturing.triton.autotuning import tune_without_timing
from kbench.capturing.triton.benchmarks import shorten_benchmarks
from kbench.capturing.triton.cublas import stand_in_for_cublas
from kbench.capturing.triton.launching import stand_in_for_gpu


def enter(stack: ExitStack, owns_process: bool) -> None:
    stand_in_for_gpu(stack, owns_process)
    tune_without_timing(stack)
    shorten_benchmarks(stack)
    stand_in_for_cublas(stack)
