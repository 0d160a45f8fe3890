"""A folder of blobs that is bounded in size and safe to share between processes.

A blob's name is the hash of all that it depends on, so there is no index to fall out of step, and
two processes that write one name write the same thing. What cannot be read or written is simply
not kept.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2**29
_SUFFIX = ".code"


class Disk:
    """Blobs by name, of which the least recently used go when the folder outgrows ``limit``."""

    def __init__(self, folder: Path, limit: int = MAX_BYTES) -> None:
        self.folder, self._limit = folder, limit
        self._room = 0

    def read(self, name: str) -> bytes | None:
        """Return a blob, unless it is missing or damaged."""
        path = self.folder / f"{name}{_SUFFIX}"
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        checksum, blob = stored[:32], stored[32:]
        return blob if hashlib.sha256(blob).digest() == checksum else None

    def write(self, name: str, blob: bytes) -> None:
        """Keep a blob, whole or not at all."""
        stored = hashlib.sha256(blob).digest() + blob
        # A draft that a crash leaves is never read, so in time it is trimmed like the rest.
        draft = self.folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(stored)
                draft.replace(self.folder / f"{name}{_SUFFIX}")
            finally:
                draft.unlink(missing_ok=True)
            self._room -= len(stored)
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        """Make room for a sixteenth of the limit, so that the folder is seldom listed."""
        self._room = total = self._limit // 16
        files = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):  # Another process is trimming too.
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > self._limit:
                path.unlink(missing_ok=True)
