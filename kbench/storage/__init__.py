"""`.kbench` files. docs/reference/file-format.md describes them."""

from kbench.storage.files import load, save

__all__ = ["load", "save"]
