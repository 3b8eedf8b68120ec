"""Paths and files of the user's, handled so that a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kbench.core.platforms import IS_WINDOWS


def working_folder() -> Path:
    """What relative paths start from. If that has been deleted, a folder that holds nothing either."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path("/kbench/deleted")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`path` gets all that is written, or stays as it was. It keeps its mode, and a link stays a link."""
    if path.exists() and not path.is_file():  # A pipe or a device has no content to lose.
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    is_new = not target.exists()
    if not is_new:
        os.close(os.open(target, os.O_WRONLY))  # A rename alone would replace a read-only file too.
    draft = target.parent / f".kbench-{secrets.token_hex(8)}.part"
    try:
        # What replaces a private file must be private from its first byte.
        mode = 0o666 if is_new else 0o600
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not (is_new or IS_WINDOWS):  # There a file has no mode, and its folder decides who may read it.
            _copy_access(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    # Anyone may choose one of their own groups, but only root may choose the owner.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, owner, group)
    shutil.copymode(old, new)
