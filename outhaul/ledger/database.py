"""Opening the ledger, and its transactions."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from outhaul.errors import NewerFormat, OuthaulError
from outhaul.home import Home
from outhaul.ledger.schema import FORMAT, TABLES

BUSY_SECONDS = 120

# Without an adapter, the module searches for one at each NULL, which doubles the cost of storing a row.
sqlite3.register_adapter(type(None), lambda nothing: nothing)

encode = json.JSONEncoder(separators=(",", ":")).encode


class LedgerError(OuthaulError):
    """The ledger cannot be read or written. What it held before is intact."""


def storable(text: str | None) -> str | None:
    """SQLite refuses the lone surrogates that stand for a file name's undecodable bytes."""
    if text is None or text.isascii():
        return text
    return text.encode("utf-8", "backslashreplace").decode()


class Ledger:
    """One connection to a home's ledger, for one thread at a time."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.folder() / "ledger.db"
        with self._explained():
            # Closing any other descriptor of the file would drop this process's SQLite locks.
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(
                self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        (found,) = self.rows("PRAGMA user_version")[0]
        if found > FORMAT:
            raise NewerFormat(str(self.path), found, FORMAT)
        self.rows("PRAGMA synchronous = FULL")
        if found:
            return
        self._enter_wal_mode()
        with self.transaction() as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                for statement in TABLES.split(";\n"):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {FORMAT}")

    def _enter_wal_mode(self) -> None:
        # This one statement does not wait for another process's lock.
        deadline = time.monotonic() + BUSY_SECONDS
        with self._explained():
            while True:
                try:
                    self._db.execute("PRAGMA journal_mode = WAL")
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise LedgerError(
                f"{self.path}: the ledger cannot be used: {error}\n"
                "Check that its disk has room and that you may write to it."
            ) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on the disk when it ends."""
        with self._explained():
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield self._db
                self._db.execute("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, values).fetchall()

    def scan(self, query: str, *values: object) -> Iterator[Any]:
        with self._explained():
            yield from self._db.execute(query, values)

    def write(self, statement: str, *values: object) -> None:
        with self.transaction() as db:
            db.execute(statement, values)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
