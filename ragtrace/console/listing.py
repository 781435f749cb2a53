"""A page of judged requests, from the filters that a reader typed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ragtrace.collector.verdicts import read_profile
from ragtrace.console.outdated import Outdated
from ragtrace.console.source import RequestSource, shown_cause
from ragtrace.console.subjects import NOUNS, FilterError, every_token, is_known, token_of_name
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import parse_time
from ragtrace.contract.tokens import sha256_hex
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES
from ragtrace.gates.findings import Cause
from ragtrace.gates.first_wording import first_wording
from ragtrace.store import Query, RequestRow
from ragtrace.store.verdicts import Position

PAGE_SIZE = 50
VERDICTS = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS, Verdict.PENDING)

_CAUSE = re.compile(r"[0-9a-f]{12}")
_CURSOR = re.compile(r"([0-9]{1,19})-([0-9]{1,19})")
# No request has it.
_NO_PROFILE = b""


def cause_id(rule: str, message: str) -> str:
    """What the `cause` filter takes. The message is the one that pages show, and rewording it keeps the id."""
    return sha256_hex(f"{rule}\0{first_wording(message)}")[:12]


@dataclass(frozen=True)
class Filters:
    """As typed. An empty one does not filter."""

    verdict: str = ""
    rule: str = ""
    stage: str = ""
    since: str = ""
    until: str = ""
    user: str = ""
    doc: str = ""
    tenant: str = ""
    incident: str = ""
    cause: str = ""

    def query(self, source: RequestSource) -> Query:
        if self.verdict and self.verdict not in VERDICTS:
            raise FilterError(f"Verdict must be one of {', '.join(VERDICTS)}.")
        if self.stage and self.stage not in STAGES:
            raise FilterError(f"Stage must be one of {', '.join(STAGES)}.")
        if self.cause and not _CAUSE.fullmatch(self.cause):
            raise FilterError("Cause takes the 12 hex digits that the overview's links have.")
        return Query(
            *self.period(),
            users=every_token("user", self.user.strip(), source),
            docs=every_token("doc", self.doc.strip(), source),
            verdict=Verdict(self.verdict) if self.verdict else None,
            rule=self.rule or None,
            leak_stage=self.stage or None,
            tenants=every_token("tenant", self.tenant.strip(), source),
            incident=self.incident.strip() or None,
            profiles=(*self.causes(source), _NO_PROFILE) if self.cause else (),
        )

    def causes(self, source: RequestSource) -> dict[bytes, Cause]:
        """The wanted cause, by each profile that has it."""
        found = {}
        for profile in source.index.all_profiles() if source.index and self.cause else ():
            for each in read_profile(profile).causes:
                cause = shown_cause(source, Cause(each.rule, each.verdict, False, each.message, each.remedy))
                if cause_id(cause.rule, cause.message) == self.cause:
                    found[profile] = cause
        return found

    def period(self) -> tuple[int | None, int | None]:
        try:
            since_ns, until_ns = (parse_time(text) if text.strip() else None for text in (self.since, self.until))
        except (RagtraceError, OverflowError):
            raise FilterError("Since and until take a time such as 2026-12-01T09:00Z, or an age such as 12h.") from None
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise FilterError("Since must be earlier than until.")
        return since_ns, until_ns

    def in_tokens(self, source: RequestSource, names: Mapping[str, str]) -> "Filters":
        """Only for a reader who may see names. `names` maps tokens to them."""
        user, doc, tenant = (token_of_name(kind, getattr(self, kind).strip(), source, names) for kind in NOUNS)
        return replace(self, user=user, doc=doc, tenant=tenant)

    def mistake(self, source: RequestSource, query: Query) -> str | None:
        """Why nothing could have matched."""
        if self.rule and self.rule not in source.gate.rules:
            return "There is no such rule. Pick one from the list."
        for kind, tokens in zip(NOUNS, (query.users, query.docs, query.tenants), strict=True):
            if tokens and not is_known(kind, tokens, source):
                return f"{NOUNS[kind]}: no manifest lists this token, and no request has it."
        if query.incident and source.index and not source.index.holds("incident", query.incident):
            return "No stored request belongs to an incident with this id."
        return None


@dataclass(frozen=True)
class RequestSummary:
    """`user`, `docs` and `tenant` are tokens. `leak_stages` are the stages that any forbidden document reached.

    An `outdated` verdict was reached under a manifest, a policy or a waiver that is no longer in force.
    """

    trace_id: str
    span_id: str
    start_ns: int
    verdict: Verdict
    service: str
    user: str | None
    docs: tuple[str, ...]
    rules: tuple[str, ...]
    leak_stages: tuple[str, ...]
    leaked_docs: tuple[str, ...] = ()
    tenant: str | None = None
    incident: str | None = None
    outdated: bool = False


@dataclass(frozen=True)
class RequestPage:
    """Newest first. `total` and `counts` are of all pages.

    Give `older` as `before`, or `newer` as `after`, for the next page: unlike `page`, they hold while requests arrive.
    """

    requests: list[RequestSummary]
    total: int
    counts: dict[Verdict, int]
    page: int
    pages: int
    older: str | None = None
    newer: str | None = None
    warning: str | None = None


def list_requests(source: RequestSource, query: Query, page: int = 1, before: str = "", after: str = "") -> RequestPage:
    if (page > 1) + bool(before) + bool(after) > 1:
        raise FilterError("Give only one of page, before and after.")
    beyond, index = _position(before or after), source.index
    if index is None:
        return RequestPage([], 0, {}, page, 1)
    counts = index.counts(query)
    total, offset = sum(counts.values()), (page - 1) * PAGE_SIZE
    # Knowing how many are left spares a second search to the end of the index.
    limit = min(PAGE_SIZE + 1, total - offset)
    found = index.page(query, limit, offset, beyond, newer=bool(after)) if limit > 0 else []
    has_more = len(found) > PAGE_SIZE
    found = found[-PAGE_SIZE:] if after else found[:PAGE_SIZE]
    has_older, has_newer = (True, has_more) if after else (has_more, bool(before or offset))
    outdated = Outdated(source.gate, source.inputs)
    return RequestPage(
        summaries(source, (row for _, row in found)),
        total,
        counts,
        page,
        max(1, -(-total // PAGE_SIZE)),
        older="{}-{}".format(*found[-1][0]) if found and has_older else None,
        newer="{}-{}".format(*found[0][0]) if found and has_newer else None,
        warning=outdated.warning(index.profiles(query.since_ns, query.until_ns, query.tenants)[0]),
    )


def _position(cursor: str) -> Position | None:
    if not cursor:
        return None
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise FilterError("Before and after take a cursor that an earlier page gave.")
    return int(parts[1]), int(parts[2])


def newest(source: RequestSource, query: Query, limit: int, offset: int = 0) -> list[RequestSummary]:
    return summaries(source, source.index.find(query, limit, offset) if source.index else ())


def summaries(source: RequestSource, rows: Iterable[RequestRow]) -> list[RequestSummary]:
    outdated = Outdated(source.gate, source.inputs)
    return [
        RequestSummary(
            row.trace_id,
            row.span_id,
            row.start_ns,
            row.verdict,
            source.mask(row.service),
            row.user or None,
            row.docs,
            row.rules,
            tuple(stage for stage in STAGES if stage in row.leak_stages),
            tuple(sorted({doc for doc, _ in row.leaks if doc})),
            row.tenant or None,
            row.incident or None,
            outdated.includes(row),
        )
        for row in rows
    ]
