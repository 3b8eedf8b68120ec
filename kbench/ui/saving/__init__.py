"""`.kbench` files. docs/file-format.md describes them."""

from kbench.ui.saving.runs import load, save

__all__ = ["load", "save"]
