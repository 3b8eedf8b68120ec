from kbench.compiler.ir.cleanup import tidy
from kbench.compiler.ir.program import Program


def simplify_loops(program: Program) -> Program:
    """Fold indices, and drop the guards, paths and values that can never matter."""
    return program.with_bodies(lambda nest: tidy(nest, nest.body))
