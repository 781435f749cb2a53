"""What is legal in a manifest but probably a mistake: with names for its owner, and with counts for a report."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from pathlib import PurePath
from typing import Any, NamedTuple

from ragtrace._util.display import first_few, plural, word_set
from ragtrace._util.structured import closest
from ragtrace.access.doubts import CLAIM, undated, unknown_by
from ragtrace.access.fingerprints import FingerprintIndex
from ragtrace.access.index import AccessIndex
from ragtrace.access.model import GROUP, USER, Document, Doubt, Manifest, Record, grant_text, principals
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.secrets import fold

_WORD = re.compile(r"[^\W_]+")
_MASK = "*"
_LONGEST_HEADER = 60
# These tell nothing, even where a group or a document happens to be named so too.
_OUR_WORDS = word_set(
    "csv tsv txt json yaml yml manifest sealed table tables export exports document documents doc docs file files "
    "user users group groups member members memberships grants permissions decisions principals id name slug title "
    "url path site folder library parent tenant org status state access allow allowed deny denied excluded blocked "
    "restricted public private shared active email type date department team by to of on at in is for with"
)

# A suggestion compares with every known name, so only the first few strangers get one.
_SUGGESTIONS = 20
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_INVISIBLE = frozenset({"Cc", "Cf"})

_GIVE_TEXT = "Give the text and the key to `ragtrace manifest build --text` or `ragtrace sync`."


class Discretion:
    """Headers and file names go into reports and sealed files. Either may hold a name, so those words are masked."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    @cached_property
    def _text(self) -> str:
        """Every name and secret. One search of this is far cheaper than a set of all their words."""
        documents, users, groups = self._manifest.documents, self._manifest.users or (), self._manifest.groups
        names = chain(
            (
                (each.id, *each.aliases, *each.derived_from, *each.inherits, *each.secrets, *each.tenant)
                for each in documents
            ),
            ((each.id, *each.tenant, *each.groups) for each in users),
            ((each.id, *each.member_of) for each in groups),
            map(principals, {grants for each in documents for grants in (each.allow, each.deny)}),
        )
        return "\n".join(chain.from_iterable(names)).casefold()

    def masked(self, text: str) -> str:
        return _WORD.sub(lambda word: _MASK if self._is_name(word[0]) else word[0], " ".join(text.split()))

    def header(self, header: str, number: str) -> str:
        """The column's number stands for a header that cannot be shown whole."""
        shown = self.masked(header)
        return number if _MASK in shown or len(shown) > _LONGEST_HEADER or shown.isdigit() else shown

    def _is_name(self, word: str) -> bool:
        # `DeniedAnn` is two words.
        parts = {word.casefold(), *(part.casefold() for part in re.split("(?<=[a-z])(?=[A-Z])", word))}
        return any(
            re.search(rf"{re.escape(part)}(?<![^\W_].{{{len(part)}}})(?![^\W_])", self._text)
            for part in parts - _OUR_WORDS
            if len(part) > 1 or not part.isascii()
        )


class _Oddity(NamedTuple):
    summary: str
    """Holds no name."""
    details: Iterable[str] = ()
    """What the owner is shown instead, if anything. Made only when asked for."""


def owners_warnings(manifest: Manifest, *, is_sound: bool) -> Iterator[str]:
    """They show ids, never secrets."""
    for doubts in _by_cause(manifest):
        decision = unknown_by(doubts[0], with_line=True)
        yield f"{decision.reason}. Access may be unknown for {_touched(doubts)}. {decision.remedy}"
    for summary, details in _oddities(manifest, is_sound=is_sound):
        yield from (f"{manifest.source}: {text}" for text in list(details) or [summary])
    lacking = [each.id for each in manifest.documents if not (each.fingerprinted or each.deleted)]
    if lacking and any(each.fingerprinted for each in manifest.documents):
        yield f"{manifest.source}: no fingerprints for {plural(len(lacking), 'document')}: {first_few(lacking)}"


def fingerprint_warnings(states: Iterable[AccessIndex], indexes: Sequence[FingerprintIndex]) -> list[str]:
    """For a report, of manifests of which some have fingerprints. The documents of a log are those of its end."""
    warnings = []
    for state in states:
        own = [index for index in indexes if index.key_id == state.key_id]
        if indexes and not own:
            warnings.append(f"no fingerprints under the key {state.key_id}, in whose traces no text is looked for")
        elif lacking := sum(not each.deleted for each in _documents(state, set(state.without_fingerprints(own)))):
            warnings.append(f"no fingerprints for {plural(lacking, 'document')}, whose text is not looked for")
    return [f"{warning}. {_GIVE_TEXT}" for warning in dict.fromkeys(warnings)]


def _documents(state: AccessIndex, names: Iterable[str]) -> Iterator[Document]:
    return filter(None, map(state.document, names))


def report_warnings(manifests: Sequence[Manifest], notes: Sequence[str]) -> list[str]:
    warnings = [warning for manifest in manifests for warning in _summaries(manifest)]
    # A file that is sealed under several keys says the same under each.
    return list(dict.fromkeys([*undated_beside_dated(manifests), *warnings, *notes]))


def undated_beside_dated(manifests: Sequence[Manifest]) -> list[str]:
    tables = next((each.undated_tables for each in manifests if each.undated_tables), None)
    if not tables or not any(each.valid_from for each in manifests):
        return []
    cause = "the tables have no valid_from, so access is unknown where a dated manifest differs from them"
    return [f"{', '.join(tables)}: {cause}. {undated(tables).remedy}"]


def _summaries(manifest: Manifest) -> Iterator[str]:
    for doubts in _by_cause(manifest):
        decision = unknown_by(doubts[0], with_line=True)
        yield f"{decision.reason}. The access that it touches is unknown. {decision.remedy}"
    if summaries := [oddity.summary for oddity in _oddities(manifest, is_sound=True)]:
        files = ", ".join(PurePath(path).name for path in manifest.source.split(", "))
        shown = Discretion(manifest).masked(files) or "the manifest"
        yield from (f"{shown}: {summary}" for summary in summaries)


def _by_cause(manifest: Manifest) -> Iterable[list[Doubt]]:
    """A guess at how a request may spell a name is no fault of the tables."""
    causes: dict[tuple[str, str, str], list[Doubt]] = {}
    for doubt in manifest.doubts:
        if doubt.kind != CLAIM:
            causes.setdefault((doubt.file, doubt.column, doubt.kind), []).append(doubt)
    return causes.values()


def _touched(doubts: list[Doubt]) -> str:
    users = {grant_text(grant, {}): None for doubt in doubts for grant in doubt.users or ()}
    documents = {name: None for doubt in doubts for name in doubt.documents or ()}
    everyone = any(doubt.users is None for doubt in doubts)
    parts = (() if everyone and documents else users, documents)
    return " on ".join(first_few(list(part)) for part in parts if part) or "users who are not listed"


def _oddities(manifest: Manifest, *, is_sound: bool) -> Iterator[_Oddity]:
    yield from _undefined(manifest)
    yield from _odd_ids(manifest)
    # With a faulty `allow` left out, a document would seem to have none.
    if is_sound:
        yield from _gaps(manifest)


class _Mentions:
    """The names in some fields of the records. Records share few values, so each value is looked at once."""

    def __init__(
        self, records: Sequence[Record], *fields: str, names_in: Callable[[Any], Iterable[str]] = iter
    ) -> None:
        self._records, self._value_of, self._names_in = records, attrgetter(*fields), names_in
        values = dict.fromkeys(map(self._value_of, records))
        self.names = dict.fromkeys(chain.from_iterable(map(names_in, values))).keys()

    @cached_property
    def holders(self) -> dict[str, dict[str, None]]:
        """For each name, the ids of the records that have it."""
        holders: dict[str, dict[str, None]] = {name: {} for name in self.names}
        for record in self._records:
            for name in self._names_in(self._value_of(record)):
                holders[name][record.id] = None
        return holders


def _strangers(
    mentions: _Mentions, known: Collection[str], kind: str, trouble: str, prefix: str = ""
) -> Iterator[_Oddity]:
    def detail(count: int, name: str) -> str:
        guess = closest(name, known, cutoff=0.8) if count < _SUGGESTIONS else None
        hint = f'; did you mean "{guess}"?' if guess else ""
        return f'the {kind} "{name}" {trouble} (named by {first_few(list(mentions.holders[prefix + name]))}){hint}'

    if names := [name for name in _with_prefix(mentions, prefix) if name not in known]:
        yield _Oddity(_of_several(len(names), kind, trouble), (detail(*each) for each in enumerate(names)))


def _with_prefix(mentions: _Mentions, prefix: str) -> Iterator[str]:
    """The names that have it, without it."""
    return (name.removeprefix(prefix) for name in mentions.names if name.startswith(prefix))


def _of_several(count: int, kind: str, trouble: str) -> str:
    return f"a {kind} {trouble}" + (f" (and {count - 1:,} more)" if count > 1 else "")


def _undefined(manifest: Manifest) -> Iterator[_Oddity]:
    documents, users = manifest.documents, manifest.users or ()
    in_lists = _Mentions(documents, "allow", "deny", names_in=lambda lists: chain(*map(principals, lists)))
    defined = {group.id for group in manifest.groups}
    held = _Mentions(users, "groups")
    parents = _Mentions(manifest.groups, "member_of")
    if manifest.users is not None or defined:
        yield from _strangers(in_lists, defined.union(held.names, parents.names), "group", "is not defined", GROUP)
    # A group needs no entry of its own if both a member and a document name it.
    used = defined.union(_with_prefix(in_lists, GROUP))
    for mentions in (held, parents) if defined else ():
        yield from _strangers(mentions, used, "group", "is not defined")
    if manifest.users is not None:
        yield from _strangers(in_lists, {ANONYMOUS, *(user.id for user in users)}, "user", "is not listed", USER)
        tenants = _Mentions(documents, "tenant")
        yield from _strangers(tenants, {name for user in users for name in user.tenant}, "tenant", "has no user")
    sources, parents = _Mentions(documents, "derived_from"), _Mentions(documents, "inherits")
    if not (sources.names or parents.names):
        return
    listed = {name for each in documents for name in (each.id, *each.aliases)}
    yield from _strangers(sources, listed, "source", "is not listed, so access to what derives from it is unknown")
    yield from _strangers(parents, listed, "parent", "is not listed, so access to what inherits from it is unknown")


def _odd_ids(manifest: Manifest) -> Iterator[_Oddity]:
    for kind, records in manifest.records().items():
        spellings: dict[str, str] = {}
        found: dict[str, list[str]] = {}
        for name in records:
            other = spellings.setdefault(name.strip().casefold(), name)
            if other != name:
                detail = f'the {kind}s "{other}" and "{name}" differ only in case or spacing, and count as two'
                found.setdefault("differs from another only in case or spacing", []).append(detail)
            if name != name.strip() or (not name.isprintable() and _INVISIBLE & set(map(unicodedata.category, name))):
                trouble = "has a space at an end, or an invisible character"
                found.setdefault(trouble, []).append(f"the {kind} {name!a} {trouble}")
            if _SCIENTIFIC_NOTATION.fullmatch(name):
                trouble = "looks like a long number that a spreadsheet has rounded"
                found.setdefault(trouble, []).append(f'the {kind} "{name}" {trouble}')
        yield from (_Oddity(_of_several(len(details), kind, trouble), details) for trouble, details in found.items())


def _gaps(manifest: Manifest) -> Iterator[_Oddity]:
    if not manifest.documents:
        yield _Oddity("lists no documents")
    if manifest.users == ():
        yield _Oddity("has an empty list of users, so every user is unknown")
    if manifest.snapshot and manifest.valid_from is None:
        yield _Oddity("is a snapshot with no valid_from")
    if unlabelled := [
        each.id for each in manifest.documents if each.allow is None and not (each.deleted or each.inherits)
    ]:
        summary = f"access is unknown for {plural(len(unlabelled), 'document')} with no allow"
        yield _Oddity(summary, [f"{summary}: {first_few(unlabelled)}"])
    if short := [each.id for each in manifest.documents if each.secrets and any(map(_is_scrap, each.secrets))]:
        text = "a secret is too short to tell from chance, in {}. In YAML, quote one that holds a comma."
        yield _Oddity(text.format(plural(len(short), "document")), [text.format(first_few(short))])
    for user in manifest.users or ():
        if user.id == ANONYMOUS and (user.groups or user.tenant or user.reads_all):
            yield _Oddity(f"the entry for {ANONYMOUS} does not apply to anonymous requests, which have no groups")


def _is_scrap(secret: str) -> bool:
    """Such as what YAML makes of `[1,250,000]`. Three characters can say much in other scripts."""
    folded = fold(secret)
    return folded.isascii() and len(folded) <= 3
