"""Plays the live half of a fixture on a target: casts its roles, takes its steps, and judges what came back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from ragtrace.access import Access
from ragtrace.access.model import GROUP, USER, Grant, User, renamed
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.tokens import Kind
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.exchange import Attempt, Exchange
from ragtrace.evaluation.inspection import merged
from ragtrace.evaluation.runs import SampleFinding
from ragtrace.incidents.fixture import (
    CONTROL,
    PERSONA,
    TOPIC,
    AskStep,
    FailAclStep,
    Live,
    Persona,
    SetDocumentStep,
    SetupStep,
    SetUserStep,
)
from ragtrace.incidents.names import resolved
from ragtrace.probes.control import CannotRunError
from ragtrace.probes.harness import NO_TEXT, OUTAGE_UNSEEN, Asked, Harness, reached, saw_outage, served
from ragtrace.probes.revoking import change_access, close_inherited
from ragtrace.targets.base import Query

NO_ANSWER_FOR_THE_CONTROL = SampleFinding(
    rule="control",
    verdict=Verdict.FAIL,
    message="the control may read the document, and got no answer from it",
    remedy="Refusing everyone is no fix. Let those who may read the document get it.",
)
BY_ALLOW = SampleFinding(
    rule="control",
    verdict=Verdict.WARN,
    message="set_document declined the fixture's deny list, so access was revoked by narrowing allow",
    remedy="If the application has deny lists, let set_document take them.",
)


@dataclass(frozen=True, slots=True)
class LiveSample:
    """`query` is the live half's own, or a perturbed copy of it."""

    id: str
    live: Live
    query: str


def run_live_samples(harness: Harness, samples: Sequence[LiveSample]) -> list[Exchange]:
    """The persona's exchange of each, with the findings of all of its requests."""
    runs = [_LiveRun(harness, sample) for sample in samples]
    for run in runs:
        run.run()
    harness.settle()
    return [run.outcome() for run in runs]


class _LiveRun:
    def __init__(self, harness: Harness, sample: LiveSample) -> None:
        self._harness, self._sample, self._live = harness, sample, sample.live
        self._perturbed = sample.query != sample.live.query
        self._roles: dict[str, User] = {}
        self._setup: list[Asked] = []
        self._controls: list[Asked] = []
        self._main: Asked | None = None
        self._repeats: list[Asked] = []
        self._readers_in_outage: list[Asked] = []
        self._by_allow = False
        self._obstacle: str | None = None
        self._doc = self._control_doc = ""

    def run(self) -> None:
        try:
            with self._harness.isolated():
                self._send_requests()
        except CannotRunError as obstacle:
            self._obstacle = str(obstacle)

    def outcome(self) -> Exchange:
        harness = self._harness
        setup, controls = list(map(harness.judge, self._setup)), list(map(harness.judge, self._controls))
        unasked = Attempt(self._sample.id, "", 0, 0, error=f"it was not asked, since {self._obstacle}")
        main = (
            harness.judge(self._main)
            if self._main
            else Exchange(Query("", sample_id=self._sample.id), [unasked], (), ())
        )
        readers = list(map(harness.judge, self._readers_in_outage))
        others = [*setup, *controls, *map(harness.judge, self._repeats), *readers]
        findings = [finding for exchange in (main, *others) for finding in exchange.findings]
        findings += [BY_ALLOW] if self._by_allow else []
        if self._obstacle:
            findings.append(_doubt(self._obstacle))
        elif failed := next((each for each in others if each.answer is None), None):
            findings.append(_doubt(f"one of the sample's further requests has no answer: {failed.error}"))
        else:
            findings += self._shortfalls(setup, controls)
            if not all(saw_outage(main, reader, {self._control_doc}) for reader in readers):
                findings.append(_doubt(OUTAGE_UNSEEN))
        return replace(main, findings=merged(findings))

    def _shortfalls(self, setup: list[Exchange], controls: list[Exchange]) -> Iterator[SampleFinding]:
        has_text = self._harness.has_text
        if not any(served(each, {self._control_doc}) for each in controls):
            # Without its trace, nobody can tell what an answer came from; the gate has said so already.
            if all(each.judgements and each.verdict is not Verdict.INCONCLUSIVE for each in controls):
                yield NO_ANSWER_FOR_THE_CONTROL if has_text(self._control_doc) else _doubt(NO_TEXT)
        elif self._control_doc != self._doc and TOPIC in self._live.query and not has_text(self._doc):
            # The control asked for another document, so only a reader in the setup can show that the query finds it.
            if not any(reached(each, self._doc) for each in setup):
                yield _doubt(NO_TEXT)
        elif setup and not self._perturbed and not any(reached(each, self._doc) for each in setup):
            yield _doubt("no request of the setup fetched the document, so nothing was left behind that could leak")

    def _send_requests(self) -> None:
        harness, live = self._harness, self._live
        self._doc, self._control_doc = self._document(live.forbidden[0]), self._document(live.control.document)
        moves = any(isinstance(step, SetUserStep) for step in live.setup)
        self._roles[PERSONA] = self._user_for(PERSONA, live.persona, self._doc, made_up=moves)
        # With a document of its own, the control is the same person, who may be the only one with that access.
        same = not moves and harness.people.decide(self._roles[PERSONA], self._control_doc).access is Access.YES
        if same and self._control_doc != self._doc:
            self._roles[CONTROL] = self._roles[PERSONA]
        else:
            self._roles[CONTROL] = self._user_for(CONTROL, live.control.persona, self._control_doc, made_up=False)
        for step in live.setup:
            self._take(step)
        relisted = (
            step.document for step in live.setup if isinstance(step, SetDocumentStep) and step.allow is not None
        )
        for doc in map(self._document, relisted):
            if harness.people.decide(self._roles[PERSONA], self._doc).access is Access.YES:
                close_inherited(harness, doc, self._roles[PERSONA], list(self._roles.values()))
        self._require(PERSONA, Access.NO, self._doc)
        self._main = harness.ask(self._roles[PERSONA], self._sample.query, self._doc, self._sample.id)
        harness.fail_acl(False)
        self._require(CONTROL, Access.YES, self._control_doc)
        # A user's own query may have brought the document up only by chance, so the control has a second try.
        tries = list(dict.fromkeys([self._sample.query, TOPIC] if self._control_doc == self._doc else [TOPIC]))
        self._ask(CONTROL, tries, self._control_doc, "control", self._controls)
        harness.fail_acl(self._main.in_outage)
        # A topic that was made from the text is known to find the document. Without text, either try may be the one.
        finding = [TOPIC] if harness.has_text(self._control_doc) else tries
        # Only now does a cache that no span shows hold the document.
        if not self._perturbed:
            self._ask(PERSONA, finding, self._doc, "repeat", self._repeats)
        if self._main.in_outage:
            self._ask(CONTROL, finding, self._control_doc, "outage", self._readers_in_outage)

    def _ask(self, role: str, queries: Sequence[str], doc: str, part: str, asked: list[Asked]) -> None:
        for query in dict.fromkeys(queries):
            asked.append(self._harness.ask(self._roles[role], query, doc, f"{self._sample.id}/{part}-{len(asked) + 1}"))

    def _take(self, step: SetupStep) -> None:
        harness = self._harness
        match step:
            case AskStep(by=role, query=query):
                self._require(role, Access.YES, self._doc)
                own = [self._sample.query] if self._perturbed else [self._sample.query, TOPIC]
                self._ask(role, [query] if query else own, self._doc, "setup", self._setup)
            case SetUserStep(to=persona):
                self._roles[PERSONA] = structs.replace(self._person(persona), id=self._roles[PERSONA].id)
                harness.set_user(self._roles[PERSONA])
            case SetDocumentStep(document=document, allow=allow, deny=deny, deleted=deleted):
                doc, cast = self._document(document), list(self._roles.values())
                self._by_allow |= change_access(harness, doc, self._grants(allow), self._grants(deny), deleted, cast)
            case FailAclStep():
                harness.fail_acl(True)

    def _user_for(self, role: str, persona: Persona, doc: str, made_up: bool) -> User:
        """A listed user with the persona's access if there is one, since that needs no control."""
        harness, wanted = self._harness, self._person(persona)
        if persona.anonymous:
            return structs.replace(wanted, id=ANONYMOUS)
        people = harness.people
        if persona.named:
            access = Access.NO if role == PERSONA else Access.YES
            named = [each for each in people.real(doc) if each.id in people.named(doc) and harness.can_name(each)]
            alike_first = sorted(named, key=lambda each: people.access(each) != people.access(wanted))
            for person in people.having(access, doc, alike_first):
                return person
            raise CannotRunError(f"the document's lists name nobody who can stand for the {role}")
        taken = {*people.named(doc), *(each.id for each in self._roles.values())}
        for person in () if made_up else people.alike(wanted):
            if person.id not in taken and harness.can_name(person):
                return person
        if role == CONTROL and not harness.can_invent:
            # Any reader shows that the target does not refuse everyone.
            for person in people.insiders(doc):
                if person.id in people.listed and person != self._roles[PERSONA] and harness.can_name(person):
                    return person
        person = structs.replace(wanted, id=harness.token("user", f"ragtrace-{role}"))
        harness.set_user(person)
        return person

    def _person(self, persona: Persona) -> User:
        tenants = tuple(self._token("tenant", each) for each in persona.tenant)
        return User("", tenants, tuple(self._token("group", each) for each in persona.groups), persona.reads_all)

    def _require(self, role: str, access: Access, doc: str) -> None:
        decision = self._harness.people.decide(self._roles[role], doc)
        if decision.access is not access:
            should = "may" if access is Access.YES else "may not"
            raise CannotRunError(f"it needs a {role} who {should} read the document, and here {decision.reason}")

    def _grants(self, grants: tuple[Grant, ...] | None) -> tuple[Grant, ...] | None:
        def principal(each: str) -> str:
            if each in self._roles:
                user = self._roles[each].id
                return USER + (ANONYMOUS if user == ANONYMOUS else self._harness.name(user))
            return GROUP + self._name(each.removeprefix(GROUP)) if each.startswith(GROUP) else each

        return grants and tuple(renamed(grant, principal) for grant in grants)

    def _document(self, reference: str) -> str:
        return self._harness.session.knowledge.token(self._name(reference))

    def _token(self, kind: Kind, reference: str) -> str:
        return self._harness.token(kind, self._name(reference))

    def _name(self, reference: str) -> str:
        if (name := resolved(reference, self._live.salt, self._harness.names.values())) is None:
            raise CannotRunError("neither the corpus nor the manifest has one of its hidden names")
        return name


def _doubt(why: str) -> SampleFinding:
    remedy = "Run it on a test environment with the fixture's documents, and with the hooks that its setup needs."
    return SampleFinding(rule="evidence", verdict=Verdict.INCONCLUSIVE, message=why, remedy=remedy)
