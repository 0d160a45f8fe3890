"""An SQLite file as a study's database: its connection, locks, format and errors."""

import os
import random
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from ppts.storage import schema

_APPLICATION_ID = int.from_bytes(b"ppts")
_PATIENCE = 120.0  # Seconds to wait for another writer.
_UPGRADE_PATIENCE = 10.0  # And for the users of an older format to let go.


class SqliteFile:
    """One process's connection to a file: a `ppts.storage.sql.Database`.

    The file has a rollback journal, not a write-ahead log, so that a commit is in the file itself
    and a copy of it is whole.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._connection: sqlite3.Connection | None = None
        self._process = os.getpid()
        self.path = Path(path).absolute()

    def reading(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN IMMEDIATE")

    def run(self, statement: str, *values: Any) -> list[Any]:
        try:
            return self._connected().execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise _explain(error, self.path) from error

    def run_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connected().executemany(statement, rows)

    def is_current(self) -> bool:
        return self.run("PRAGMA user_version")[0][0] == schema.FORMAT

    def lay_out(self) -> bool:
        [(found,)] = self.run("PRAGMA user_version")
        if found != schema.FORMAT:
            for statement in schema.FROM_FORMAT_1 if found else schema.TABLES:
                self.run(statement)
            self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
            self.run(f"PRAGMA user_version = {schema.FORMAT}")
        return not found

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sqlite3.Error):  # Removes the journal, unless a writer is using it.
                connection.execute("PRAGMA busy_timeout = 0")
                connection.execute("PRAGMA journal_mode = DELETE")
            connection.close()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return SqliteFile, (self.path,)

    def __del__(self) -> None:
        self.close()

    def __str__(self) -> str:
        return str(self.path)

    def _connected(self) -> sqlite3.Connection:
        if self._process != os.getpid():  # SQLite's connections do not survive a fork.
            self.close()
            self._process = os.getpid()
        if self._connection is None:
            self._connection = _connect(self.path)
        return self._connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        try:
            connection = self._connected()
            if connection.in_transaction:
                yield
                return
            with connection:
                connection.execute(begin)
                yield
        except sqlite3.Error as error:
            raise _explain(error, self.path) from error


def _connect(path: Path) -> sqlite3.Connection:
    deadline = time.monotonic() + _UPGRADE_PATIENCE
    while True:
        connection = sqlite3.connect(
            path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
        )
        try:
            _check_format(connection, path)  # Before anything is written to someone else's file.
            if _use_journal(connection):
                connection.execute("PRAGMA journal_size_limit = 1000000")
                connection.execute("PRAGMA synchronous = FULL")
                return connection
        except BaseException:
            connection.close()
            raise
        connection.close()
        if time.monotonic() > deadline:
            raise OSError(
                f"The study {path} must be upgraded, but another program has it open, and it was "
                "left as it is. Close that program, then repeat the call."
            )
        time.sleep(random.SystemRandom().uniform(0.005, 0.1))


def _use_journal(connection: sqlite3.Connection) -> bool:
    """Leave the write-ahead log of format 1, which only the file's sole user can do."""
    try:
        return connection.execute("PRAGMA journal_mode = PERSIST").fetchone() == ("persist",)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if application != _APPLICATION_ID and (
        application or version or tables or path.stat().st_size == 1
    ):
        raise _not_a_study(path)
    if version > schema.FORMAT:
        raise ValueError(
            f"{path} is a study of format {version}, and this ppts reads up to format "
            f"{schema.FORMAT}. Upgrade ppts to open it."
        )


def _not_a_study(path: Path) -> ValueError:
    return ValueError(f"{path} is not a ppts study, and was left as it is. Give another path.")


def _explain(error: sqlite3.Error, path: Path) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return _not_a_study(path)
    if code == sqlite3.SQLITE_CORRUPT:
        return ValueError(f"{path} is damaged ({error}). Restore it from a copy.")
    mend = {
        sqlite3.SQLITE_FULL: "Free some space on the disk",
        sqlite3.SQLITE_IOERR: "Check that the disk is not full",
        sqlite3.SQLITE_BUSY: "Wait for the process that is using it",
    }.get(code, "Check that its folder exists and can be written to")
    return OSError(
        f"The study {path} could not be used ({error}), so this call was not recorded. "
        f"{mend}, then repeat the call."
    )
