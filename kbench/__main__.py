"""`python -m kbench` is the `kbench` command, for where the environment's scripts are not on the PATH."""

import sys

from kbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
