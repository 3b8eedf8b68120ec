"""The `kbench` command."""

from kbench.cli.arguments import main

__all__ = ["main"]
