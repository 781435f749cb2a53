"""Gives stored or saved traces the treatment that the collector gives those it forwards."""

from collections.abc import Iterable, Iterator, Sequence

from ragtrace.access import Manifests
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import Key
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Gate, Policy
from ragtrace.gates.batch.buckets import whole_traces
from ragtrace.gates.engine import is_verdict_span
from ragtrace.gates.verdict_span import verdict_span
from ragtrace.scrub.scrubber import Scrubber
from ragtrace.traces.remote import Sender, SendError
from ragtrace.traces.span import Span
from ragtrace.traces.writer import rebatched


def scrubbed_traces(
    sources: Sequence[str],
    keys: Sequence[Key],
    manifests: Manifests,
    policy: Policy,
    *,
    with_verdicts: bool,
    skipped: list[str] | None = None,
) -> Iterator[list[Span]]:
    """Every file is read before the first trace comes out, so a bad one stops the export before it begins.

    With `skipped`, the faults of unreadable input go there instead.
    """
    # Tokens must be made with the key of a sealed manifest, as the gate's are.
    keys = sorted(keys, key=lambda key: key.id not in manifests.key_ids)
    scrubber = Scrubber(keys, manifests=manifests, policy=policy)
    gate = Gate(manifests, policy, keys) if with_verdicts else None
    for spans, arriving in whole_traces(list(sources), skipped):
        if gate is None:
            yield scrubber.scrub(spans)
        else:
            judgements = gate.judge(spans, arriving)
            verdicts = [verdict_span(one) for one in judgements if one.verdict is not Verdict.PENDING]
            yield scrubber.scrub(span for span in spans if not is_verdict_span(span)) + verdicts


def send_traces(traces: Iterable[list[Span]], sender: Sender) -> int:
    """Returns the number of spans sent."""
    sent = 0
    for batch in rebatched(traces):
        try:
            sender.send(batch)
        except SendError as error:
            raise RagtraceError(f"{error}. Before that, {sent:,} spans were sent.") from None
        sent += len(batch)
    return sent
