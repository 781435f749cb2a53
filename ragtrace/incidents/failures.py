"""The record that a fixture was seen to fail on a target.

It is a file of its own beside the fixture, so running a fixture never changes it, nor its format's version.
"""

from datetime import UTC, datetime
from pathlib import Path

from ragtrace._util.files import read_text, write_atomically
from ragtrace._util.structured import parse_structured
from ragtrace.contract.errors import InputError
from ragtrace.incidents.fixture import FixtureFile, encode

_VERSION = 1
_SUFFIX = ".failed"


def record_failure(file: FixtureFile) -> Path:
    path = _record_of(file)
    # Nobody named this path, so it must not lead to some other file.
    if path.is_symlink():
        raise InputError(path, "", "is a link, and is not written through")
    today = datetime.now(UTC).date().isoformat()
    write_atomically(path, encode({"version": _VERSION, "fixture": file.digest, "on": today}))
    return path


def was_seen_to_fail(file: FixtureFile) -> bool:
    """With the content that it has now. A record that is absent or unreadable vouches for nothing."""
    path = _record_of(file)
    try:
        record = parse_structured(read_text(path), path)
    except InputError:
        return False
    return (
        isinstance(record, dict)
        and str(record.get("version")) == str(_VERSION)
        and record.get("fixture") == file.digest
    )


def _record_of(file: FixtureFile) -> Path:
    return file.path.with_name(file.path.name + _SUFFIX)
