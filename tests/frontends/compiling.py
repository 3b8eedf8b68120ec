"""A kernel's code, without a run."""

from pathlib import Path

from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.frontends.cuda.loading import load_program
from kbench.frontends.cuda.sources import gather_program
from kbench.frontends.embedding.finding import find_embedding


def compile_ptx(kernel, *, optimized=False, symbols=()):
    return kernel.compile(Arguments((), (), dict.fromkeys(symbols)), Target(optimized)).module.ptx


def compile_cubin(kernel, architecture):
    return kernel.compile(Arguments((), ()), Target(architecture=architecture)).module.machine_code.image


def embedded_kernel(source, name):
    """As CuPy's way in loads a string that stands in the caller's file."""
    embedding = find_embedding(source, name)
    program = gather_program(source, embedding.name, Path.cwd(), ())
    return load_program(program, None, {}, (), Path.cwd(), embedding)
