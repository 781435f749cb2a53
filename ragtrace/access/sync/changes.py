"""What a read adds to the log: which entries, with which times, and whether so much may go at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import asdict, replace

from ragtrace._util.display import first_few
from ragtrace.access.model import Document, Group, Record, User, grant_text
from ragtrace.access.sources.connectors.source import Changed, Listing
from ragtrace.access.sources.log import Change

Name = tuple[str, str]
"""`document`, `user` or `group`, and an id."""

# A smaller loss is an ordinary day in a small system.
_FEWEST_LOST = 10


class Edit(NamedTuple):
    kind: str
    old: Record | None
    new: Record
    gone: bool = False

    def steps(self) -> Iterator[tuple[str, str, object]]:
        """Each key that differs, with `+` or `-` and an entry of its list, or with `=` and its value."""
        before = asdict(self.old or type(self.new)(self.new.id))
        for key, value in asdict(self.new).items():
            was = before[key]
            if isinstance(value, tuple) and (was is not None or value):
                old, new = set(was or ()), set(value)
                yield from ((key, "+", entry) for entry in value if entry not in old)
                yield from ((key, "-", entry) for entry in was or () if entry not in new)
            elif value != was:
                yield key, "=", value

    def describe(self, shown: Mapping[str, str]) -> str:
        """With the names that `shown` has for tokens. Never a secret."""
        title = f"{self.kind} {shown.get(self.new.id, self.new.id)}"
        if self.gone:
            return f"- {title}"
        parts: dict[str, list[str]] = {}
        for key, sign, value in self.steps():
            if key in ("secrets", "chunks"):
                parts[key] = ["changed"]
            elif key == "fingerprinted":
                parts["text"] = ["changed" if value else "unknown"]
            elif sign == "=":
                parts[key] = [{None: "unknown", (): "nobody"}.get(value, str(value).lower())]  # type: ignore[call-overload]
            else:
                parts.setdefault(key, []).append(sign + grant_text(value, shown))  # type: ignore[arg-type]
        detail = "; ".join(f"{key} {first_few(texts)}" for key, texts in parts.items())
        return f"{'~' if self.old else '+'} {title}" + (f": {detail}" if detail else "")


def find_edits(old: Mapping[Name, Record], new: Mapping[Name, Record], has_directory: bool) -> list[Edit]:
    """Without a directory, a user who is no longer mentioned may still have an account."""
    edits = [Edit(name[0], old.get(name), record) for name, record in new.items() if old.get(name) != record]
    missing = [(name[0], record) for name, record in old.items() if name not in new]
    documents = (record for record in new.values() if isinstance(record, Document)) if missing else ()
    taken = {name for document in documents for name in (document.id, *document.aliases)}
    gone = []
    for kind, record in missing:
        left: Record
        if isinstance(record, Document):
            # Its aliases, secrets and text stay, so that an index that still serves it is found out.
            aliases = tuple(alias for alias in record.aliases if alias not in taken)
            left = Document(
                record.id,
                deleted=True,
                aliases=aliases,
                secrets=record.secrets,
                chunks=record.chunks,
                fingerprinted=record.fingerprinted,
            )
        elif isinstance(record, User):
            left = replace(record, disabled=True) if has_directory else replace(record, groups=())
        else:
            left = Group(record.id)
        if left != record:
            gone.append(Edit(kind, record, left, gone=has_directory or kind != "user"))
    return gone + edits


@dataclass(frozen=True, slots=True)
class Window:
    """The times of one read, in nanoseconds."""

    previous: int | None
    """When the last whole read began. A change that it did not see is later than this."""
    earliest: int
    """The log takes no earlier `at`."""
    ended: int

    def change(self, edit: Edit, times: Changed | None, last_written: int | None) -> Change:
        """`times` are what the source says, and `last_written` the `at` of the entry's previous line."""
        now = max(self.ended, self.earliest)
        # A time that the entry's previous line already covers is not that of this change, and nor is a future one.
        if self.previous is None or times is None or not (last_written or 0) < times.last_ns <= now:
            return Change(now, self.previous, edit.new)
        # The time is that of the last change. Of several, the others may have come earlier.
        changed, is_only_change = times.last_ns, times.previous_ns is not None and times.previous_ns <= self.previous
        is_exact = is_only_change or edit.old is None or len(list(edit.steps())) == 1
        since = changed if is_exact else min(changed, self.previous)
        if changed < self.earliest:
            return Change(now, since, edit.new)
        return Change(changed, since if since < changed else None, edit.new)


def sizes(listing: Listing) -> dict[str, int]:
    members: list[tuple[str, ...]] = [user.groups for user in listing.users]
    members += [group.member_of for group in (*listing.groups, *listing.open_groups)]
    return {
        "documents": len(listing.documents),
        "users": len(listing.users),
        "grants": sum(len(document.allow or ()) for document in listing.documents),
        "denials": sum(len(document.deny) for document in listing.documents),
        "memberships": sum(map(len, members)),
    }


def shrank(before: int, now: int, share: float) -> bool:
    return before - now >= _FEWEST_LOST and before - now > share * before


def is_live(record: Record) -> bool:
    return not (record.deleted if isinstance(record, Document) else isinstance(record, User) and record.disabled)
