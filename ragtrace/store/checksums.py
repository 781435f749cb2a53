"""Checksums of whole tables. SQLite checks its own structure, but reads a flipped bit in a value as another value.

A table's checksum is the sum of its rows' CRCs. Triggers keep it up to date, so a write costs the same in a table of
any size, and never makes an altered row look right.

Those triggers belong to the connection. Others lie in the file, and count the changes that were not summed: a table
that an earlier release wrote to has no checksum, rather than a wrong one, until it is next opened for writing.
"""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

_SCHEMA = """CREATE TABLE IF NOT EXISTS checksums (
    name TEXT PRIMARY KEY, total INTEGER NOT NULL, unsummed INTEGER NOT NULL) WITHOUT ROWID"""


class AlteredError(sqlite3.DatabaseError):
    """`Database` turns this into an error that names its file."""


class SummedTable(NamedTuple):
    """`columns` are those that the checksum covers, with commas between them."""

    name: str
    columns: str

    def check(self, connection: sqlite3.Connection) -> None:
        query = "SELECT total FROM checksums WHERE name = ? AND unsummed = 0"
        kept = connection.execute(query, (self.name,)).fetchone() if has_table(connection, "checksums") else None
        if kept and kept[0] != self.total(connection):
            raise AlteredError(f"the table {self.name} does not match its checksum")

    def rows(self, connection: sqlite3.Connection) -> list[sqlite3.Row]:
        """Checked. Empty if the file is older than the table."""
        self.check(connection)
        query = f"SELECT {self.columns} FROM {self.name}"
        return connection.execute(query).fetchall() if has_table(connection, self.name) else []

    def fill(self, connection: sqlite3.Connection, rows: list[sqlite3.Row]) -> None:
        places = ", ".join("?" for _ in self.columns.split(","))
        connection.executemany(f"INSERT INTO {self.name} ({self.columns}) VALUES ({places})", rows)

    def total(self, connection: sqlite3.Connection) -> int:
        query = f"SELECT coalesce(sum({self._crc(self.name)}), 0) FROM {self.name}"
        return int(connection.execute(query).fetchone()[0])

    def triggers(self, *, summing: bool) -> Iterator[str]:
        new, old = f"+ {self._crc('new')}", f"- {self._crc('old')}"
        for event, change in {"INSERT": new, "DELETE": old, f"UPDATE OF {self.columns}": f"{new} {old}"}.items():
            name = f"{self.name}_{event.split()[0].lower()}"
            head = f"TEMP TRIGGER sum_{name}" if summing else f"TRIGGER count_{name}"
            values = f"total = total {change}, unsummed = unsummed - 1" if summing else "unsummed = unsummed + 1"
            update = f"UPDATE checksums SET {values} WHERE name = '{self.name}'"
            yield f"CREATE {head} AFTER {event} ON {self.name} BEGIN {update}; END"

    def _crc(self, row: str) -> str:
        values = " || ',' || ".join(f'quote({row}."{column}")' for column in self.columns.split(", "))
        return f"crc32(CAST({values} AS BLOB))"


DEFINITIONS = SummedTable("sqlite_master", "type, name, tbl_name, sql")


def keep_checksums(connection: sqlite3.Connection, tables: tuple[SummedTable, ...]) -> None:
    """Once for each connection that writes."""
    connection.execute(_SCHEMA)
    counting = [trigger for table in tables for trigger in table.triggers(summing=False)]
    present = dict(connection.execute("SELECT sql, quote(name) FROM sqlite_master WHERE type = 'trigger'"))
    if present.keys() != set(counting):
        for statement in [*(f"DROP TRIGGER {name}" for name in present.values()), *counting]:
            connection.execute(statement)
    summed = {name for (name,) in connection.execute("SELECT name FROM checksums WHERE unsummed = 0")}
    for table in tables:
        if table.name not in summed:
            connection.execute("REPLACE INTO checksums VALUES (?, ?, 0)", (table.name, table.total(connection)))
        for trigger in table.triggers(summing=True):
            connection.execute(trigger)
    connection.execute("REPLACE INTO checksums VALUES (?, ?, 0)", (DEFINITIONS.name, DEFINITIONS.total(connection)))


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())
