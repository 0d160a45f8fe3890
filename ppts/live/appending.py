"""Add rows to a text log in its own form: all of them, or none."""

import codecs
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ppts.live.cells import CellError
from ppts.live.logs import Log
from ppts.live.writing import as_text


class Appender:
    """One writer's turn at a log, from before it is read until the rows are added."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # A link must go on leading to the log.
        self._seen = self._stamp()

    def encode(self, cells: pd.DataFrame, log: Log) -> bytes:
        """The bytes that continue the log with these rows."""
        assert log.encoding is not None
        data = self.path.read_bytes()
        codec = _continuing(log.encoding, data)
        ends = {end: end.encode(codec) for end in ("\r\n", "\n", "\r")}
        ended = [end for end in ends if data.endswith(ends[end])]
        # Line breaks within a spreadsheet's cells are bare, whatever ends its rows.
        newline = (ended or [end for end in ends if ends[end] in data] or ["\n"])[0]
        text = as_text(cells, log.separator or ",", newline, header=False)
        try:
            return (text if ended else newline + text).encode(codec)
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            rows = ((row, name, c) for name, column in cells.items() for row, c in column.items())
            row, name, cell = next(found for found in rows if letter in str(found[2]))
            problem = (
                f"{cell!r} cannot be written in the log's encoding, {log.encoding}. "
                "Save the log as CSV UTF-8."
            )
            raise CellError(row, name, problem) from None

    def replace(self, rows: bytes) -> None:
        """Put a longer copy in the log's place, so that even a kill leaves one or the other."""
        copy = self.path.with_name(f".{self.path.name}.part")
        copy.unlink(missing_ok=True)
        try:
            with copy.open("xb") as new, self.path.open("rb") as old:
                if sys.platform != "win32":
                    with suppress(PermissionError):  # Colleagues may share the log by its group.
                        os.chown(copy, -1, self.path.stat().st_gid)
                shutil.copymode(self.path, copy)
                shutil.copyfileobj(old, new)
                new.write(rows)
                new.flush()
                os.fsync(new.fileno())
            self._check_unchanged()
            copy.replace(self.path)
        except BaseException:
            # Only on failure: once the log is replaced, the name may be the next appender's.
            copy.unlink(missing_ok=True)
            raise

    def extend(self, rows: bytes) -> None:
        """Write at the log's end. A shell that holds it open would lose sight of a copy."""
        self._check_unchanged()
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(rows)
        except BaseException:
            os.truncate(self.path, size)
            raise

    def _stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._stamp() != self._seen:
            raise ValueError(f"{self.path} changed after it was read. Run the command again.")


@contextmanager
def appending(path: Path) -> Iterator[Appender]:
    """Wait for other appenders, so that each batch follows from the one before."""
    if sys.platform == "win32":  # There an open file cannot be replaced.
        yield Appender(path)
        return
    import fcntl

    while True:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if leads_to(file, path):  # Or else the one before has replaced it.
                yield Appender(path)
                return


def leads_to(stream: IO[Any], path: Path) -> bool:
    """Whether what is written to a stream goes to this file, as after ``>> log.csv``."""
    try:
        return os.path.samestat(os.fstat(stream.fileno()), path.stat())
    except OSError:
        return False


def _continuing(encoding: str, data: bytes) -> str:
    """The codec for the middle of a file: in its byte order, and with no second mark."""
    codec = codecs.lookup(encoding).name
    if codec in ("utf-16", "utf-32"):
        return codec + ("-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be")
    return "utf-8" if codec in ("ascii", "utf-8-sig") else codec
