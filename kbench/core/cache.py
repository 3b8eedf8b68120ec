"""A disk cache of bytes. It only ever saves time: whatever goes wrong with it, the value is made afresh."""

import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

MAX_BYTES = 512 << 20

# Entries are spread over 16 folders by their first hex digit, so that a write tidies only one of them.
_FOLDERS = 16
_OUR_NAME = re.compile("[0-9a-f]{64}")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, or else those from `make`. `key` must hold all that they depend on."""
    path = _path(key)
    value = _read(path)
    if value is None:
        value = make()
        with suppress(OSError):
            _replace(path, _checksum(path, value) + value)
            _drop_least_recently_used(path.parent)
    return value


def is_cached(key: str) -> bool:
    return os.path.exists(_path(key))  # noqa: PTH110  # Unlike `Path.exists`, this never raises.


def kept_file(name: str, text: str) -> Path:
    """A file that holds `text`, at the same path each time, for a compiler whose output is cached by path."""
    data = text.encode(errors="surrogateescape")
    digest = hashlib.sha256(data).hexdigest()
    path = _root() / digest[0] / f"{digest}.{name}"
    try:
        if not (path.exists() and path.read_bytes() == data):
            _replace(path, data)
    except OSError:
        path = Path(tempfile.mkdtemp(prefix="kbench"), name)
        path.write_bytes(data)
    return path


def _path(key: str) -> Path:
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return _root() / name[0] / name


def _root() -> Path:
    return Path(os.environ.get("KBENCH_CACHE_DIR") or platformdirs.user_cache_dir("kbench"))


def _checksum(path: Path, value: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + value).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    value = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(path, value):
        return None
    with suppress(OSError):
        os.utime(path)
    return value


def _replace(path: Path, data: bytes) -> None:
    # Private to the user, because entries include native code.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _drop_least_recently_used(folder: Path) -> None:
    # KBENCH_CACHE_DIR may name a folder that holds other things, so only our own names are touched.
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.name) for entry in listing if _OUR_NAME.match(entry.name)]
    excess = sum(status.st_size for status, _ in entries) - MAX_BYTES // _FOLDERS
    for status, name in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        (folder / name).unlink(missing_ok=True)
        excess -= status.st_size
