"""Runs the bucket job on a Dask cluster. Workers get tokens only: no key, no name and no secret."""

import pickle
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

from ragtrace.contract.errors import MissingExtraError, RagtraceError
from ragtrace.gates.batch.buckets import Buckets
from ragtrace.gates.batch.job import BucketJob
from ragtrace.gates.engine import Gate
from ragtrace.gates.foreign import with_digested_names
from ragtrace.gates.plaintext import PlaintextScanner, secret_finder, why_unsearched
from ragtrace.gates.policy import Policy
from ragtrace.gates.report import Tally
from ragtrace.gates.selection import Selection
from ragtrace.gates.waivers import Waivers

_DISTRIBUTION = "ragtrace-otel"
_PATIENCE_SECONDS = 60
_GRACE_SECONDS = 2

_last_gate: dict[str, Gate] = {}
# Judging holds the interpreter's lock anyway, so a worker's threads lose nothing by taking turns.
_turn = threading.Lock()


@dataclass(frozen=True)
class SealedJob:
    """All that a worker is sent. The manifests stay pickled, to be unpacked once for each worker."""

    id: str
    release: str
    manifests: bytes
    policy: Policy
    waivers: Waivers
    wants_texts: bool
    unsearched: str | None
    buckets: Buckets
    selection: Selection
    with_digest: bool


def seal_job(job: BucketJob) -> SealedJob:
    gate = job.gate
    policy = with_digested_names(gate.policy, gate.keys)
    # Built-in rules read only the tags that sealing keeps; a custom rule may read any.
    sealed = gate.manifests.sealed(keep_tags=bool(policy.custom_rules))
    return SealedJob(
        id=secrets.token_hex(8),
        release=version(_DISTRIBUTION),
        manifests=pickle.dumps(sealed),
        policy=policy.changed(waivers=[], custom_rules=[file.absolute() for file in policy.custom_rules]),
        waivers=gate.waivers,
        wants_texts=bool(gate.manifests.plain_secrets()),
        unsearched=why_unsearched(gate.manifests),
        buckets=replace(job.buckets, _readers={}),
        selection=job.selection,
        with_digest=job.with_digest,
    )


def judge_on_cluster(job: BucketJob, scheduler: str) -> Iterator[Tally]:
    """Workers cannot look for secrets, so they return the few texts that a store has kept, to be searched here."""
    find = secret_finder(job.gate.manifests, job.gate.keys)
    for number, tally, texts in _results(seal_job(job), scheduler):
        yield job(number) if find is not None and any(map(find, texts)) else tally


def _results(job: SealedJob, scheduler: str) -> Iterator[tuple[int, Tally, set[str]]]:
    try:
        import distributed
    except ImportError:
        raise MissingExtraError("--scheduler", "cluster") from None
    dask: Any = distributed

    try:
        client = dask.Client(scheduler)
    except (OSError, ValueError):
        raise RagtraceError(f"no Dask scheduler answers at {scheduler}") from None
    with client:
        # A task and not scattered data, so that the scheduler can make it again if its worker dies.
        sent = client.submit(pickle.loads, pickle.dumps(job), key=f"ragtrace-job-{job.id}")
        waiting = set(client.map(_judge, range(job.buckets.count), job=sent, key=f"ragtrace-bucket-{job.id}"))
        try:
            while waiting:
                client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
                try:
                    done, _ = dask.wait(waiting, timeout=_GRACE_SECONDS, return_when="FIRST_COMPLETED")
                    # A result is lost with its worker. If that was the last one, Dask would wait for it for ever.
                    gather = partial(client.gather, list(done), asynchronous=True)
                    results = client.sync(gather, callback_timeout=_PATIENCE_SECONDS)
                except TimeoutError:
                    continue
                waiting -= done
                yield from results
        except TimeoutError:
            raise RagtraceError(f"the cluster at {scheduler} has had no worker for {_PATIENCE_SECONDS} s") from None
        except ImportError:
            raise RagtraceError(f"a worker of {scheduler} lacks ragtrace. Install this release on each.") from None
        except dask.KilledWorker:
            raise RagtraceError(f"one bucket killed several workers of {scheduler}. Give them more memory.") from None
        except (OSError, dask.CancelledError):
            raise RagtraceError(f"the connection to the Dask scheduler at {scheduler} was lost") from None


def _judge(number: int, job: SealedJob) -> tuple[int, Tally, set[str]]:
    if version(_DISTRIBUTION) != job.release:
        raise RagtraceError(f"a worker has ragtrace {version(_DISTRIBUTION)}, and this command is {job.release}")
    texts: set[str] = set()

    def note(text: str) -> list[str]:
        texts.add(text)
        return []

    with _turn:
        if job.id not in _last_gate:
            _last_gate.clear()
            _last_gate[job.id] = Gate(pickle.loads(job.manifests), job.policy)
        gate = _last_gate[job.id]
        gate.waivers = job.waivers
        gate.plaintext = PlaintextScanner(note if job.wants_texts else None, job.unsearched)
        # A copy, since Dask may pickle the job for another worker at any moment, and an open file cannot be.
        with closing(replace(job.buckets, _readers={})) as buckets:
            return number, BucketJob(gate, buckets, job.selection, job.with_digest)(number), texts
