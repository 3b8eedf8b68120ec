"""What to call a file of Python in a message."""

import sys


def file_name(path: str) -> str:
    """IPython compiles each cell under a temporary path, which means nothing to the user."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return " ".join((shell and shell.compile.format_code_name(path)) or (path,))
