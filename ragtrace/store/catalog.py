"""All the tables of `inbox.sqlite`. Each concept owns its own; they share a file so as to change together."""

from ragtrace.store import erased, inbox, losses, retention
from ragtrace.store.checksums import keep_checksums
from ragtrace.store.database import Database

TABLES = (
    *(inbox.STATE, inbox.SEGMENT_LIST, inbox.CURSORS),
    *(retention.REMOVED, erased.ERASED, erased.ERASURES, losses.LOSSES),
)


def prepare_to_write(database: Database) -> None:
    """Adds the tables that a store of an earlier release lacks. That release passes over them."""
    with database.writing() as connection:
        for statement in (*inbox.SCHEMA, *retention.SCHEMA, *erased.SCHEMA, *losses.SCHEMA):
            connection.execute(statement)
        keep_checksums(connection, TABLES)
