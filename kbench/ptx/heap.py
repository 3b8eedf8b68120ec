"""The variable that a module gains if its kernels allocate."""

from kbench.core import heap
from kbench.ptx.syntax import Module, Variable

HEAP = Variable(heap.NAME, "global", "b8", (heap.SIZE,), heap.SIZE, heap.ALIGNMENT)


def has_heap(module: Module) -> bool:
    return any(
        name in module.functions and module.functions[name].body is None for name in ("malloc", "free")
    )
